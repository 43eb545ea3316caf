"""True and predicted answers along directions, and the examples of them that a page can show."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.basis import outside_basis
from core.numerics.device import Array, squared_norms, sum_by, to_numpy
from core.numerics.lazy import cached_property
from core.scoring.predictions import held_out
from core.scoring.scores import Errors, HeldOut, rounding_variance
from core.study.states import is_held, memory_budget, spilt
from core.study.study import Study

EXTREMES = 20
ENDS = ("highest", "lowest")
SAMPLED_ROWS = 800
RUN_LIMITS = (4, 384)
BUDGET_PER_VALUE = 400  # bytes for each row and direction, of which about half are used


def runs_of(study: Study, count: int) -> list[slice]:
    """`count` directions in runs so short that their projections fit the memory budget."""
    size = int(np.clip(memory_budget() // (BUDGET_PER_VALUE * study.store.n_rows), *RUN_LIMITS))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def projected_runs(
    study: Study, directions: Callable[[int], Array], count: int
) -> Iterator[tuple[slice, "Projections"]]:
    """Along each run of the `count` columns that `directions` gives for a fold. The rows are read
    once for all runs, and along a direction that lies outside the basis,
    truth and prediction are 0."""
    held = [held_out(study, arm, study.settings.map) for arm in study.arms]
    tables = [_projected(held[0].with_whole_truth(), directions, count, predicted=False)]
    tables += [_projected(one, directions, count, predicted=True) for one in held]
    total, inside = float(held[0].errors.sst.sum()), ~outside_basis(study, directions)
    for run in study.each(runs_of(study, count)):
        values = np.empty((len(tables), len(held[0].rows), run.stop - run.start))
        for own, table in zip(values, tables, strict=True):
            table.read(run, own)
        values[..., ~inside[run]] = 0
        yield run, Projections(study, values[0], values[1:], total)


class ByColumns:
    """Blocks (rows, count) of the scored rows, to be read a run of columns at a time. If there are
    many, they wait in an unnamed file."""

    def __init__(self, study: Study, blocks: Iterable[np.ndarray], count: int) -> None:
        n_rows, sizes = len(study.split.scored), []
        if is_held((5 * n_rows, count), study.device):
            self._blocks = list(blocks)
            return

        def by_columns() -> Iterator[np.ndarray]:
            for block in blocks:
                sizes.append(block.size)
                yield block.T

        flat = spilt(by_columns(), (n_rows, count), study.bank.scratch).ravel()
        self._blocks = [one.reshape(count, -1).T for one in np.split(flat, np.cumsum(sizes)[:-1])]

    def read(self, run: slice, out: np.ndarray | None = None) -> np.ndarray:
        return np.concatenate([block[:, run] for block in self._blocks], out=out)


def _projected(
    held: HeldOut, directions: Callable[[int], Array], count: int, predicted: bool
) -> ByColumns:
    study = held.study

    def blocks() -> Iterator[np.ndarray]:
        for fold, own in groupby(held.blocks(), lambda block: block[0]):
            along = study.device.put(directions(fold))
            for _, _, *pair in own:
                study.progress(study.label, fold / len(study.split))
                yield to_numpy(pair[predicted] @ along)

    return ByColumns(study, blocks(), count)


@dataclass(frozen=True)
class Projections:
    """Of the scored rows: `truth` (n, k) and `predicted` (arms, n, k), less the mean answer.

    `total` is the answers' squared deviations, summed over all rows and dimensions.
    """

    study: Study
    truth: np.ndarray
    predicted: np.ndarray
    total: float

    @cached_property
    def varies(self) -> np.ndarray:
        rounding = rounding_variance(self.study, self.study.settings.target, self.total)
        return squared_norms(self.truth.T) > rounding

    def errors(self) -> list[Errors]:
        """Per arm."""
        sst = self.truth**2 * self.varies
        return [Errors((self.truth - predicted) ** 2, sst) for predicted in self.predicted]

    def examples(self, dim: str, every: Collection[str] = ()) -> xr.Dataset:
        """A seeded sample of rows, and the rows and prefixes at both ends of each direction.

        Values are in standard deviations of the true ones. `every` names the tables, `row` or
        `prefix`, whose every entry is kept too.
        """
        study, rows = self.study, self.study.split.scored
        deviation = np.where(self.varies, np.sqrt((self.truth**2).mean(axis=0)), np.nan)
        values = np.concatenate([self.truth[None], self.predicted]) / deviation
        sample = study.rng("sample").permutation(len(rows))[:SAMPLED_ROWS]
        found = {"deviation": (dim, deviation), "n_scored": len(rows)}
        found |= _pair("sample", values[:, sample].astype(np.float16), ("sample", dim))
        found |= _extremes("row", values, rows, dim)
        if "row" in every:
            spread = np.full((len(values), study.store.n_rows, len(deviation)), np.nan, np.float16)
            spread[:, rows] = values
            found |= _pair("row", spread, ("row", dim))
        coordinates = {"sample_row": ("sample", rows[sample]), "end": list(ENDS)}
        if "prefix_id" in study.store:
            labels, codes = study.store.labels("prefix"), study.store.entries("prefix")[rows]
            present, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
            means = np.stack([sum_by(one, codes, len(present)) for one in values]) / counts[:, None]
            found |= _extremes("prefix", means, present, dim)
            if "prefix" in every:
                found |= _pair("prefix", means.astype(np.float32), ("prefix", dim))
                coordinates["prefix"] = labels[present]
        return xr.Dataset(found, coordinates)


def joined_runs(study: Study, runs: list[xr.Dataset], dim: str, labels: Any) -> xr.Dataset:
    result = xr.concat(runs, dim, data_vars="minimal", coords="minimal", compat="override")
    return result.assign_coords({"arm": list(study.arms), dim: labels})


def _pair(name: str, values: np.ndarray, dims: tuple[str, ...]) -> dict[str, Any]:
    """`values` holds the truth, and then each arm's prediction."""
    return {f"{name}_true": (dims, values[0]), f"{name}_predicted": (("arm", *dims), values[1:])}


def _extremes(table: str, values: np.ndarray, positions: np.ndarray, dim: str) -> dict[str, Any]:
    """The entries of highest and of lowest true value, the most extreme first. None is in both."""
    count = max(1, min(EXTREMES, len(positions) // 2))
    along = np.ascontiguousarray(values[0].T)
    parted = np.argpartition(along, [count - 1, len(positions) - count], axis=1)
    near = np.sort(np.concatenate([parted[:, :count], parted[:, -count:]], axis=1), axis=1)
    rising = np.argsort(np.take_along_axis(along, near, axis=1), axis=1, kind="stable")
    order = np.take_along_axis(near, rising, axis=1).T
    ends, dims = np.stack([order[::-1][:count], order[:count]]), ("end", f"{table}_place", dim)
    at_ends = values[:, ends, np.arange(values.shape[2])].astype(np.float32)
    chosen = {f"extreme_{table}": (dims, positions[ends].astype(np.int32))}
    return chosen | _pair(f"extreme_{table}", at_ends, dims)
