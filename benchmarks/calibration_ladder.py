"""How `ladder`, `jensen` and `chain` fare on generated crossed worlds whose truth is known.

python benchmarks/calibration_ladder.py [KIND...] [--worlds N]
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import core
import data
from data.demo.worlds import World, crossed_world

DIM = 8
NOISE = 0.5


def linear_answers(world: World) -> np.ndarray:
    """A random rotation of the context, plus noise."""
    rotation = np.linalg.qr(world.rng.standard_normal((DIM, DIM))).Q
    return world.context @ rotation + NOISE * world.noise()


def linear_world(seed: int) -> xr.Dataset:
    world = crossed_world(96, 96, DIM, per_prefix=16, seed=seed)
    return world.dataset(linear_answers(world))


def memorisable_world(seed: int) -> xr.Dataset:
    """Linear, plus an effect of each prefix and each query. A context all but names its query."""
    world = crossed_world(36, 36, DIM, prefix_weight=0.3, own_weight=0.1, seed=seed)
    effects = 0.3 * world.prefix_effects() + 0.5 * world.query_effects()
    return world.dataset(linear_answers(world) + effects)


def low_rank_world(seed: int) -> xr.Dataset:
    """Linear, in 48 dimensions of which 2 hold signal. One penalty for all suits it badly."""
    world = crossed_world(48, 48, 48, per_prefix=12, own_weight=1, seed=seed)
    return world.dataset(world.context * (np.arange(48) < 2) * 2 + world.noise())


def curved_world(seed: int) -> xr.Dataset:
    """Linear, plus a square and a product of the context's coordinates."""
    world = crossed_world(96, 96, DIM, per_prefix=16, seed=seed)
    answer, x = linear_answers(world), world.context
    answer[:, 0] += 0.5 * x[:, 0] ** 2
    answer[:, 1] += 0.7 * x[:, 1] * x[:, 2]
    return world.dataset(answer)


def prefix_world(seed: int, persona: Callable[[World], np.ndarray], **crossing: Any) -> xr.Dataset:
    """Linear in a context that holds half of prefix end and all of `persona` (prefixes, d)."""
    crossing = {"per_prefix": 8, "prefix_weight": 0.5} | crossing
    world = crossed_world(300, 60, DIM, seed=seed, **crossing)
    world = replace(world, context=world.context + persona(world)[world.prefix])
    return world.dataset(linear_answers(world))


def readout_world(seed: int) -> xr.Dataset:
    """The context also holds the squares of prefix end."""
    return prefix_world(seed, lambda world: 0.4 * world.prefix_end**2)


def state_world(seed: int) -> xr.Dataset:
    """The context also holds something of the prefix that prefix end lacks."""
    return prefix_world(seed, lambda world: 0.5 * world.rng.standard_normal(world.prefix_end.shape))


def lucky_world(seed: int) -> xr.Dataset:
    """Prefix end holds all that lasts, but three queries leave much luck in a prefix's means."""
    return prefix_world(seed, lambda world: 0 * world.prefix_end, per_prefix=3, own_weight=1.0)


LADDER_WORLDS = {
    "linear": linear_world,
    "memorisable": memorisable_world,
    "low-rank": low_rank_world,
    "curved": curved_world,
}
CHAIN_WORLDS = {"readout": readout_world, "state": state_world, "lucky": lucky_world}


def share_of_planted(result: xr.Dataset, suffix: str = "") -> float:
    """The context arm's gain, over that of the true map, whose only error is the noise."""
    context = result.sel(arm="context")
    ceiling = 1 - DIM * NOISE**2 / result["row_variance"].mean()
    return float(context[f"gain{suffix}"] / (ceiling - context[f"r2{suffix}"].sel(rung="ridge")))


def _range(values: list[Any]) -> str:
    low, middle, high = np.nanquantile(np.array(values, float), [0, 0.5, 1])
    return f"{middle:.4f} ({low:.4f} to {high:.4f})"


def _verdicts(results: list[xr.Dataset]) -> dict[str, int]:
    return dict(Counter(result["verdict"].item() for result in results))


def report(folder: Path, kinds: list[str], worlds: int) -> None:
    """Each figure is the median over worlds, with their range."""

    def run(make: Callable[[int], xr.Dataset], read: str, **settings: Any) -> list[xr.Dataset]:
        paths = [folder / f"{make.__name__}{seed}.zarr" for seed in range(worlds)]
        for seed, path in enumerate(paths):
            if not path.exists():
                data.write_store(make(seed), path)
        banks = [path.with_suffix(".results") for path in paths]
        found = [
            core.compute(p, read, results=b, **settings) for p, b in zip(paths, banks, strict=True)
        ]
        print(f"{make.__name__}, {read}: {_verdicts(found)}")
        return found

    def show(name: str, values: list[Any]) -> None:
        print(f"    {name} {_range(values)}", flush=True)

    for make in (LADDER_WORLDS[kind] for kind in kinds if kind in LADDER_WORLDS):
        results = run(make, "ladder", arms="context")
        for name in ("gain", "gain_unseen", "gain_curvature"):
            show(name, [result[name].item() for result in results])
        if make is curved_world:
            for suffix in ("", "_unseen"):
                show(
                    f"share of planted gain{suffix}", [share_of_planted(r, suffix) for r in results]
                )
        results = run(make, "jensen")
        for name in ("mean_gap", "mean_floor"):
            show(name, [result[name] for result in results])
    for make in (CHAIN_WORLDS[kind] for kind in kinds if kind in CHAIN_WORLDS):
        results = run(make, "chain")
        show("deficit", [result["deficit"] for result in results])
        show("closed", [result["closed"] for result in results])
        show(
            "deficit with luck",
            [r["r2_same_queries"] - r["r2"].sel(path="direct") for r in results],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=8, help="of each kind")
    known = [*LADDER_WORLDS, *CHAIN_WORLDS]
    parser.add_argument("kinds", nargs="*", default=known, help=", ".join(known))
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(known):
        parser.error(f"there is no kind {unknown.pop()!r}: choose from {', '.join(known)}")
    with tempfile.TemporaryDirectory() as scratch:
        report(Path(scratch), arguments.kinds, arguments.worlds)
