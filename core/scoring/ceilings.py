"""The best R² open to a predictor: of one draw, and of a row from its prefix or query alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from core.numerics.device import Array, squared_norms, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.ratios import ratio
from core.scoring.scores import HeldOut
from core.study import groups
from core.study.states import States, batches
from core.study.study import Study


@dataclass(frozen=True)
class Draws:
    """The repeated answers of the store `rows`, read a few rows at a time.

    `states` holds all the store's draws, `per_row` of them in a run, and `place` is each store
    row's run. With a `basis` (d, k), they are seen within it.
    """

    rows: np.ndarray
    states: States
    per_row: int
    place: np.ndarray
    basis: Array | None = None

    @classmethod
    def among(cls, study: Study, rows: np.ndarray) -> "Draws | None":
        """The draws of those of `rows` that have some, in that order. None if they cannot give a
        ceiling: too few, or a target or basis other than the one that was drawn."""
        drawn = study.settings.target == "answer" and study.settings.basis == "ambient"
        if not drawn or "draws" not in study.store or study.store.sizes["draw"] < 2:
            return None
        place = np.full(study.store.n_rows, -1)
        place[study.load("drawn_row").astype(int)] = np.arange(study.store.sizes["drawn"])
        rows = rows[place[rows] >= 0]
        if len(rows) < 2:
            return None
        return cls(rows, _all_draws(study), study.store.sizes["draw"], place)

    def of(self, rows: np.ndarray) -> "Draws":
        """The draws of some of these rows, in that order."""
        return replace(self, rows=rows)

    @cached_property
    def mean(self) -> Array:
        return self.states.mean(np.sort(self._entries(self.rows)))

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
        """(some of `rows`, their draws less the `mean` of all: (len(some) · K, d)), in order."""
        for some in batches(rows, self.per_row * self.states.dim):
            values = self.states.take(self._entries(some)) - self.mean
            yield some, values if self.basis is None else values @ self.basis @ self.basis.T

    def by_row(self, values: Array) -> np.ndarray:
        """A block (rows · K, k) as (rows, K, k), in float64 on the host."""
        shape = len(values) // self.per_row, self.per_row, values.shape[1]
        return to_numpy(values).astype(np.float64).reshape(shape)

    def variances(
        self, directions: Array | None = None, rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part in the variance between rows, net of within/K, and its variance within.

        Both are (rows,), or (rows, k) along the columns of `directions`; their means estimate
        the two variances without bias. With `rows`, just those rows' parts are given.
        """
        along, parts = None if directions is None else self.states.device.put(directions), []
        for _, block in self.blocks(self.rows if rows is None else rows):
            values = self.by_row(block if along is None else block @ along)
            part = np.array(variance_parts(values, len(self.rows)))
            parts.append(part.sum(axis=2) if along is None else part)
        between, within = np.concatenate(parts, axis=1)
        return between, within

    def _entries(self, rows: np.ndarray) -> np.ndarray:
        return (self.place[rows, None] * self.per_row + np.arange(self.per_row)).ravel()


def _all_draws(study: Study) -> States:
    store = study.store

    def load() -> States:
        blocks = (block.reshape(-1, store.dim) for _, block in store.blocks("draws", study.layer))
        shape = store.sizes["drawn"] * store.sizes["draw"], store.dim
        return States(blocks, shape, study.device, study.bank.scratch)

    return study.remember(("draws", study.layer, study.device), load)


def variance_parts(values: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Between and within, each (rows, k), of draws (rows, K, k) less the mean of `n_rows` rows'."""
    within = values.var(axis=1, ddof=1)
    return values.mean(axis=1) ** 2 * n_rows / (n_rows - 1) - within / values.shape[1], within


def noise_ceiling(between: np.ndarray, within: np.ndarray) -> np.ndarray:
    """between/(between + within), of sums or means. NaN where nothing varies."""
    between = np.maximum(between, 0)
    return ratio(between, between + within)


def group_ceilings(held: HeldOut, codings: dict[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """Per coding, two shares of the scored answers' variance: that of the groups' own effects,
    and that of their means, which also hold part of the other factor and of the noise.

    The effects' variances come from equating each sum of squares between groups, and the total,
    to its expectation under crossed random effects.
    """
    if not codings:
        return {}
    codes = [np.unique(coding[held.rows], return_inverse=True)[1] for coding in codings.values()]
    between = [_between_groups(held, code) for code in codes]
    sst = held.errors.sst.sum()
    factors = [*codes, np.arange(len(held.rows))]
    expected = np.array([[_expected_square(by, effect) for effect in factors] for by in factors])
    identified = np.linalg.matrix_rank(expected) == len(factors) and sst > 0
    effects = np.full(len(factors), np.nan)
    if identified:
        effects = (expected[-1] * np.linalg.solve(expected, [*between, sst]) / sst).clip(0, 1)
    return {
        name: (float(effects[index]), float(between[index] / sst) if sst > 0 else np.nan)
        for index, name in enumerate(codings)
    }


def _between_groups(held: HeldOut, codes: np.ndarray) -> float:
    """The scored answers' sum of squares between groups, a run of groups at a time. `codes` has
    one for each scored row. A lone row's part is already known."""
    study, lone = held.study, np.bincount(codes)[codes] == 1
    of_row = np.zeros(study.store.n_rows, int)
    of_row[held.rows] = codes
    runs = groups.sums_by_group(
        held.rows[~lone], of_row, held.truth_blocks, study.store.dim, study.device
    )
    shared = sum((squared_norms(sums) / sizes).sum() for sizes, sums in runs)
    return float(held.errors.sst[lone].sum() + shared)


def _expected_square(by: np.ndarray, effect: np.ndarray) -> float:
    """The sum of squares between `by` groups that unit-variance `effect` effects lead to."""
    _, first, counts = np.unique(
        groups.pair_codes(by, effect), return_index=True, return_counts=True
    )
    return float(
        (counts**2 / np.bincount(by)[by[first]]).sum() - (np.bincount(effect) ** 2).sum() / len(by)
    )
