"""`fit_frame`, `canonical_angle`, `skew_test` and `canonical`, each in a process of its own.

python -m benchmarks.geometry [frame angle skew traits] [--rows N] [--dim D] [--decay P]

Activations are float32, and their k-th principal variance is k^-decay. Making them is not timed,
but they count towards peak memory. Past a decay of about 1.1 at the default size, float32 cannot
resolve the smallest variance, and `fit_frame` fits again in float64.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg

import core
from benchmarks.harness.measure import measured
from core.geometry import canonical_angle, fit_frame, skew_test
from data import write_store
from data.demo.worlds import crossed_world

Sizes = argparse.Namespace
Timed = tuple[float, Any]


def activations(n: int, sizes: Sizes) -> np.ndarray:
    """The cosine transform mixes the components, so that no column is one of them."""
    rng, rows = np.random.default_rng(0), np.empty((n, sizes.dim), np.float32)
    deviations = np.arange(1, sizes.dim + 1, dtype=np.float32) ** (-sizes.decay / 2)
    for block in np.array_split(rows, 1 + n // 2048):
        block[:] = scipy.fft.dct(rng.standard_normal(block.shape, "f4") * deviations, norm="ortho")
    return rows


def component(k: int, sizes: Sizes) -> np.ndarray:
    """The direction along which the k-th component, from 0, has unit variance."""
    axis = np.arange(sizes.dim, dtype=np.float32) == k
    return scipy.fft.dct(axis * np.float32((k + 1) ** (sizes.decay / 2)), norm="ortho")


def timed(work: Callable[[], Any]) -> Timed:
    started = time.perf_counter()
    value = work()
    return time.perf_counter() - started, value


def our_frame(sizes: Sizes) -> Timed:
    rows = activations(sizes.rows, sizes)
    seconds, frame = timed(lambda: fit_frame(rows))
    meta = frame.estimator_meta
    return seconds, f"shrinkage {meta['shrinkage_intensity']:.6f}, in {meta['arithmetic']}"


def peer_frame(sizes: Sizes, plain: bool) -> Timed:
    """Plainly called, or tuned: with no precision matrix, and the fastest `eigh` in float32."""
    from sklearn.covariance import LedoitWolf

    rows = activations(sizes.rows, sizes)

    def work() -> str:
        fit = LedoitWolf(store_precision=plain).fit(rows)
        if plain:
            np.linalg.eigh(fit.covariance_)
        else:
            scipy.linalg.eigh(fit.covariance_.astype(np.float32), driver="evd")
        return f"shrinkage {fit.shrinkage_:.6f}"

    return timed(work)


def angle(sizes: Sizes, refit: bool) -> Timed:
    """With `refit`, the time of a few draws that each call `fit_frame`, scaled to all of them."""
    rows, rng = activations(sizes.rows, sizes), np.random.default_rng(1)
    a, b = rng.standard_normal((2, sizes.dim))
    if not refit:
        frame = fit_frame(rows)
        seconds, found = timed(lambda: canonical_angle(a, b, frame, rows, draws=sizes.draws))
        return seconds, f"cosine {found.cosine:.4f}, interval {np.round(found.interval, 4)}"
    resamples = rng.integers(len(rows), size=(sizes.peer_draws, len(rows)))
    seconds, cosines = timed(
        lambda: [canonical_angle(a, b, fit_frame(rows[each])).cosine for each in resamples]
    )
    note = f"estimated from {sizes.peer_draws} draws, with cosines {np.round(cosines, 4)}"
    return seconds * sizes.draws / sizes.peer_draws, note


def skew(sizes: Sizes) -> Timed:
    """A score along one component, a cycle in the plane of two others, and logistic noise."""
    rows, rng = activations(sizes.items or sizes.rows, sizes), np.random.default_rng(1)
    first = rng.integers(len(rows), size=sizes.pairs)
    pairs = np.stack([first, (first + rng.integers(1, len(rows), sizes.pairs)) % len(rows)], 1)
    x, y = (rows @ np.stack([component(k, sizes) for k in (1, 4, 9)], axis=1))[pairs.T]
    logit = x[:, 0] - y[:, 0] + 2 * (x[:, 1] * y[:, 2] - x[:, 2] * y[:, 1])
    won = logit + rng.logistic(size=len(pairs)) > 0
    pairs = np.where(won[:, None], pairs, pairs[:, ::-1])
    seconds, found = timed(lambda: skew_test(rows, pairs, sizes.rank))
    return seconds, (
        f"scalar {found.scalar_accuracy:.3f}, skew {found.skew_accuracy:.3f} at rank {found.rank}, "
        f"true logit {(won == (logit > 0)).mean():.3f}"
    )


def many_traits(sizes: Sizes) -> Timed:
    """The read, from an empty results folder, on a store so small that its traits are the work."""
    world, rng = crossed_world(30, 10, 8), np.random.default_rng(0)
    traits = {f"trait {index}": rng.standard_normal(8) for index in range(sizes.traits)}
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store.zarr"
        write_store(world.dataset(world.context + world.noise(), traits), store)
        core.compute(store, "frame", results=f"{folder}/other")  # so that no import is timed
        seconds, _ = timed(lambda: core.compute(store, "canonical", results=folder))
    return seconds, f"{sizes.traits} traits, 300 rows x 8"


BENCHMARKS: dict[str, dict[str, tuple[Any, ...]]] = {
    "frame": {
        "fit_frame": (our_frame,),
        "LedoitWolf, eigh": (peer_frame, True),
        "the same, tuned": (peer_frame, False),
    },
    "angle": {"canonical_angle": (angle, False), "a refit per draw": (angle, True)},
    "skew": {"skew_test": (skew,)},
    "traits": {"canonical": (many_traits,)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS), help=", ".join(BENCHMARKS))
    defaults = {
        "rows": 8192,
        "dim": 3584,
        "draws": 200,
        "peer-draws": 2,
        "pairs": 50_000,
        "rank": 4,
        "traits": 300,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--items", type=int, help="the rows that the pairs are among (--rows)")
    parser.add_argument("--decay", type=float, default=1.0)
    sizes = parser.parse_args()
    for name in sizes.names:
        ours = None
        for label, (function, *options) in BENCHMARKS[name].items():
            (seconds, note), _, gigabytes = measured(function, sizes, *options)
            ours = ours or seconds
            print(f"{label:17}{seconds:9.2f} s {seconds / ours:7.1f}x {gigabytes:6.2f} GB  {note}")


if __name__ == "__main__":
    main()
