"""The ladder's gain beside that of plain Nyström, a plain torch MLP and exact kernel ridge.

python -m benchmarks.ladder_peers real|generated [--rows N] [--dim D] [--texts FILE] [--ladder]

`real` pairs a language model's state at each token with the mean of the next four, and groups them
by document. `generated` has a 1/k spectrum, and curvature that is written in all directions. A
sixth of the groups is held out. The peers have the advantage: each keeps whichever of its settings
or epochs scores best on those very rows.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.linalg
import torch
import xarray as xr
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

import core
import data
from core.fits.linear.ridge_fits import ridge_fits
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.jobs.request import Request
from core.scoring.gains import chosen_errors, chosen_rungs
from core.scoring.predictions import held_out

BLOCK, AHEAD, MOST_TOKENS = 14, 4, 160
LANDMARKS, WIDTH, EPOCHS = 4096, 2048, 12
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # contexts, answers, groups


def real_pairs(rows: int, texts: Path | None) -> Pairs:
    """From the `messages` of each line of a prefixes file, or else from the demo's answers."""
    from transformers import AutoModel, AutoTokenizer

    demo = data.open_store("demo")
    documents = list(demo.column("answer_text"))
    if texts:
        lines = map(json.loads, texts.read_text().splitlines())
        documents = [" ".join(turn["content"] for turn in line["messages"]) for line in lines]
    tokenizer = AutoTokenizer.from_pretrained(demo.attrs["model"])
    model = AutoModel.from_pretrained(demo.attrs["model"], dtype=torch.float32)
    model.layers, model.norm = model.layers[: BLOCK + 1], torch.nn.Identity()
    found: list[tuple[np.ndarray, np.ndarray, int]] = []
    for group, text in enumerate(filter(None, documents)):
        with torch.no_grad():
            tokens = tokenizer(text, return_tensors="pt").input_ids[:, :MOST_TOKENS]
            states = model(tokens, use_cache=False).last_hidden_state[0].numpy()
        for at in range(1, len(states) - AHEAD):
            found.append((states[at], states[at + 1 : at + 1 + AHEAD].mean(axis=0), group))
        if len(found) >= rows:
            break
    contexts, answers, groups = map(np.array, zip(*found[:rows], strict=True))
    return contexts, answers, groups


def generated_pairs(rows: int, dim: int) -> Pairs:
    rng, spread = np.random.default_rng(0), np.arange(1, dim + 1) ** -0.5

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    x = normal(rows, dim) * (spread / np.linalg.norm(spread)).astype("f4")
    x = x @ np.linalg.qr(normal(dim, dim)).Q
    curved = np.maximum(x @ normal(dim, 2 * dim), 0) @ normal(2 * dim, dim) / (2 * dim) ** 0.5
    y = 0.7 * x @ normal(dim, dim) + 1.5 * curved + 0.5 * normal(rows, dim)
    return x, y, np.arange(rows) // 20


@dataclass(frozen=True)
class Problem:
    """Z-scored inputs and centred answers, with the ridge `penalty` and the kernels to try."""

    x: np.ndarray
    y: np.ndarray
    new_x: np.ndarray
    new_y: np.ndarray
    penalty: float
    lengths: list[float]
    penalties: list[float]

    def gammas(self) -> list[float]:
        return [0.5 / (length**2 * self.x.shape[1]) for length in self.lengths]

    def best(self, peer: Callable[["Problem"], Iterator[np.ndarray]]) -> float:
        return max(r2_score(self.new_y, y, multioutput="variance_weighted") for y in peer(self))


def _solved(matrix: np.ndarray, diagonal: np.ndarray | float, columns: np.ndarray) -> np.ndarray:
    matrix[np.diag_indices_from(matrix)] += diagonal
    factor = scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, columns, check_finite=False)


def nystrom(p: Problem) -> Iterator[np.ndarray]:
    """scikit-learn's features, beside a linear term."""
    count = min(LANDMARKS, len(p.x))
    for gamma in p.gammas():
        features = Nystroem(gamma=gamma, n_components=count, random_state=0).fit(p.x)
        own, new = (np.hstack([x, features.transform(x)]) for x in (p.x, p.new_x))
        own, new = own - own.mean(axis=0), new - own.mean(axis=0)
        gram, cross = own.T @ own, own.T @ p.y
        for penalty in p.penalties:
            diagonal = np.repeat([p.penalty, penalty], [p.x.shape[1], count])
            yield new @ _solved(gram.copy(), diagonal, cross)


def exact_kernel(p: Problem) -> Iterator[np.ndarray]:
    """The Gaussian kernel plus the linear one."""
    for gamma in p.gammas():
        for penalty in p.penalties:
            own, new = (rbf_kernel(x, p.x, gamma=gamma) for x in (p.x, p.new_x))
            for kernel, x in ((own, p.x), (new, p.new_x)):
                kernel += (penalty / p.penalty * x) @ p.x.T
            yield new @ _solved(own, penalty, p.y)


def mlp(p: Problem) -> Iterator[np.ndarray]:
    torch.manual_seed(0)
    unit, dim = float(p.y.std()), p.x.shape[1]
    x, y, new = map(torch.from_numpy, (p.x, p.y / unit, p.new_x))
    layers = [torch.nn.Linear(dim, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, dim)]
    network = torch.nn.Sequential(*layers)
    optimiser = torch.optim.AdamW(network.parameters(), 3e-4)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(256):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(x[batch]), y[batch]).backward()
            optimiser.step()
        yield unit * network(new).detach().numpy()


PEERS = {"nystrom": nystrom, "mlp": mlp, "exact": exact_kernel}


def compare(pairs: Pairs, arguments: argparse.Namespace, folder: Path) -> None:
    x, y, groups = pairs
    # At random: the demo's answers take their queries in turn, so every sixth would be no sample.
    held = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 6 == 0
    states = {"context": x, "answer": y}
    variables = {name: (("layer", "row", "dim"), one[None]) for name, one in states.items()}
    rows = {"prefix_id": ("row", groups.astype(str)), "held": ("row", held)}
    store, where = folder / "store.zarr", {"results": folder, "device": arguments.device}
    data.write_store(xr.Dataset(variables | rows, {"layer": [BLOCK]}), store)
    study = Request.of(store, "ladder", folds="held", **where).study()
    ridge = float(held_out(study, "context").errors.r2)
    print(f"{len(x):,} x {x.shape[1]:,}, one fold. Ridge scores {ridge:.4f}.")

    def report(name: str, score: Callable[[], float]) -> None:
        wall, cpu = time.perf_counter(), time.process_time()
        r2 = score()
        times = f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} CPU s"
        print(f"{name}: R² {r2:.4f}, gain {r2 - ridge:+.4f} ({times})", flush=True)

    report("the ladder", lambda: float(chosen_errors(study, "context").r2))
    scores = (f"{rung} {held_out(study, 'context', rung).errors.r2:.4f}" for rung in CURVED_RUNGS)
    print(f"    it chose {chosen_rungs(study, 'context')[0]} from", ", ".join(scores))
    x, y = StandardScaler().fit(x[~held]).transform(x), y - y[~held].mean(axis=0)
    penalty = ridge_fits(study, "context")[0].penalty
    tried = arguments.lengths, arguments.penalties
    problem = Problem(x[~held], y[~held], x[held], y[held], penalty, *tried)
    for name in arguments.peers:
        report(f"peer {name}", lambda peer=PEERS[name]: problem.best(peer))
    if arguments.ladder:
        started = time.perf_counter()
        result = core.compute(store, "ladder", arms="context", **where)
        gain, seconds = result["gain"].item(), time.perf_counter() - started
        print(
            f"`ladder`, six folds: gain {gain:+.4f}, {result['verdict'].item()} ({seconds:.0f} s)"
        )


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__)
    made.add_argument("world", choices=["real", "generated"])
    made.add_argument("--rows", type=int, default=28_000)
    made.add_argument("--dim", type=int, default=1024, help="of the generated world")
    made.add_argument("--texts", type=Path, help="a prefixes file, whose lines are the documents")
    made.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    made.add_argument("--lengths", nargs="+", type=float, default=[0.5, 0.7, 1.0, 1.4])
    made.add_argument("--penalties", nargs="+", type=float, default=[0.1, 1.0])
    made.add_argument("--ladder", action="store_true", help="also time the whole context arm")
    made.add_argument("--device", default="auto")
    return made


if __name__ == "__main__":
    given = parser().parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.world == "real":
            compare(real_pairs(given.rows, given.texts), given, Path(scratch))
        else:
            compare(generated_pairs(given.rows, given.dim), given, Path(scratch))
