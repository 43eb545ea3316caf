"""The best R² open to a predictor: of one draw, and of a row from its prefix or query alone."""

from dataclasses import dataclass

import numpy as np

from core.numerics.device import add_by, squared_norms
from core.protocol import groups
from core.protocol.scores import HeldOut
from core.protocol.study import Study


@dataclass(frozen=True)
class Draws:
    """Repeated answers (rows, K, d) of the store `rows`, less their overall mean, in float64."""

    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def among(cls, study: Study, rows: np.ndarray) -> "Draws | None":
        """The draws of those of `rows` that have some, in that order. None if they cannot give a
        ceiling: too few, or a target or basis other than the one that was drawn."""
        drawn = study.settings.target == "answer" and study.settings.basis == "ambient"
        if not drawn or "draws" not in study.store or study.store.sizes["draw"] < 2:
            return None
        position = np.full(study.store.n_rows, -1)
        position[study.load("drawn_row").astype(int)] = np.arange(study.store.sizes["drawn"])
        rows = rows[position[rows] >= 0]
        if len(rows) < 2:
            return None
        values = study.load("draws")[position[rows]].astype(np.float64)
        return cls(rows, values - values.mean(axis=(0, 1)))

    def of(self, rows: np.ndarray) -> "Draws":
        """The draws of some of these rows, in that order, about their own mean."""
        order = np.argsort(self.rows)
        values = self.values[order[np.searchsorted(self.rows, rows, sorter=order)]]
        return Draws(rows, values - values.mean(axis=(0, 1)))

    def variances(self, directions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part in the variance between rows, net of within/K, and its variance within.

        Both are (rows,), or (rows, k) along the columns of `directions`; their means estimate
        the two variances without bias.
        """
        between, within = variance_parts(
            self.values if directions is None else self.values @ directions
        )
        return (
            (between.sum(axis=1), within.sum(axis=1)) if directions is None else (between, within)
        )


def variance_parts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Between and within, each (rows, k), of centred draws (rows, K, k)."""
    n_rows, n_draws = values.shape[:2]
    within = values.var(axis=1, ddof=1)
    return values.mean(axis=1) ** 2 * n_rows / (n_rows - 1) - within / n_draws, within


def noise_ceiling(between: np.ndarray, within: np.ndarray) -> np.ndarray:
    """between/(between + within), of sums or means. NaN where nothing varies."""
    between = np.maximum(between, 0)
    return between / np.where(between + within > 0, between + within, np.nan)


def group_ceilings(held: HeldOut, codings: dict[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """Per coding, two shares of the scored answers' variance: that of the groups' own effects,
    and that of their means, which also hold the luck of the other factor and of the noise.

    The effects' variances come from equating each sum of squares between groups, and the total,
    to its expectation under crossed random effects.
    """
    if not codings:
        return {}
    codes = [np.unique(coding[held.rows], return_inverse=True)[1] for coding in codings.values()]
    sums = [held.study.device.zeros(int(code.max()) + 1, held.study.store.dim) for code in codes]
    start = 0
    for _, rows, truth, _ in held.blocks():
        for code, total in zip(codes, sums, strict=True):
            add_by(total, truth, code[start : start + len(rows)])
        start += len(rows)
    between = [
        (squared_norms(total) / np.bincount(code)).sum()
        for code, total in zip(codes, sums, strict=True)
    ]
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


def _expected_square(by: np.ndarray, effect: np.ndarray) -> float:
    """The sum of squares between `by` groups that unit-variance `effect` effects lead to."""
    _, first, counts = np.unique(
        groups.pair_codes(by, effect), return_index=True, return_counts=True
    )
    return float(
        (counts**2 / np.bincount(by)[by[first]]).sum() - (np.bincount(effect) ** 2).sum() / len(by)
    )
