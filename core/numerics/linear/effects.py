"""The effects of one factor of a crossing, net of the other: their values, and their variance."""

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from core.numerics.device import column_dots, sum_by
from data.errors import Refusal

# The factor with fewer groups is solved for, in a dense system of this size at most.
MOST_SOLVED = 10_000
SOLVED_AT_ONCE = 512


class Crossing:
    """Rows that each have an `own` and an `other` group, both numbered from 0 with no gaps.

    `island` (own groups,) is equal where two groups are linked by a chain of shared others.
    """

    def __init__(self, own: np.ndarray, other: np.ndarray) -> None:
        self._counts = counts = scipy.sparse.csr_array((np.ones(len(own)), (own, other)))
        links = scipy.sparse.block_array([[None, counts], [counts.T, None]])
        islands = connected_components(links, directed=False)[1]
        self.island, self._other_island = np.split(islands, [counts.shape[0]])

    def net_means(self, own_sums: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
        """a (own groups, d) of the least-squares fit y = a[own] + b[other], from y's sums by group.

        An island's level cannot be divided between a and b, and goes to a. So a group that shares
        no other with anyone keeps its plain mean.
        """
        counts, (n_own, n_other) = self._counts, self._counts.shape
        if min(n_own, n_other) > MOST_SOLVED:
            raise Refusal(
                f"Parting prefix effects from query effects takes at most {MOST_SOLVED:,} of one "
                f"or the other, and these rows have {n_own:,} and {n_other:,}. Filter them."
            )
        if n_own <= n_other:
            means = _effects(counts, self.island, own_sums, other_sums)
            sizes = np.bincount(self.island, counts.sum(axis=1))
            return means + (sum_by(own_sums, self.island, len(sizes)) / sizes[:, None])[self.island]
        effects = _effects(counts.T.tocsr(), self._other_island, other_sums, own_sums)
        return (own_sums - counts @ effects) / counts.sum(axis=1)[:, None]

    def other_effects(self, net_means: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
        """b (other groups, d) of the same fit, given its a."""
        return (other_sums - self._counts.T @ net_means) / self._counts.sum(axis=0)[:, None]


def _effects(
    counts: scipy.sparse.csr_array, island: np.ndarray, sums: np.ndarray, other_sums: np.ndarray
) -> np.ndarray:
    """The effects of the groups that are the rows of `counts`, with mean 0 over each island."""
    sizes, shares = counts.sum(axis=1), counts @ scipy.sparse.diags_array(1 / counts.sum(axis=0))
    normal, weights = np.diag(sizes), sizes / np.bincount(island, sizes)[island]
    for start in range(0, len(normal), SOLVED_AT_ONCE):
        run = slice(start, start + SOLVED_AT_ONCE)
        # The normal equations, plus the condition on each island's mean.
        normal[run] -= (shares[run] @ counts.T).toarray()
        normal[run] += (island[run, None] == island) * weights[run, None] * sizes
    totals = sums - shares @ other_sums
    return scipy.linalg.solve(normal, totals, overwrite_a=True, check_finite=False, assume_a="pos")


class BetweenGroups:
    """The variance of the `own` groups' effects, in any crossing of them with `other` groups.

    It is the mean product of two rows that share only their own group, less that of two rows that
    share neither. So neither the other factor nor the rows' noise adds to it, however few rows a
    group has. On a complete crossing it is the two-way ANOVA estimate.

    `counted` (rows,) is false for the rows of a group that met a single other.
    """

    def __init__(self, own: np.ndarray, other: np.ndarray) -> None:
        self._own, self._other = (np.unique(c, return_inverse=True)[1] for c in (own, other))
        pairs = self._own * (int(self._other.max()) + 1) + self._other
        _, first, self._cell = np.unique(pairs, return_index=True, return_inverse=True)
        sizes = np.bincount(self._own)
        shares = np.bincount(self._cell) / sizes[self._own[first]]
        self._apart = 1 - np.bincount(self._own[first], shares**2)[self._own]
        self.counted = self._apart > 0

    def parts(self, values: np.ndarray) -> np.ndarray:
        """Each row's part (rows, k) in the estimate for each column of `values`: the estimate is
        their mean over the counted rows, and the others' parts are 0."""
        of_cell = _means(values, self._cell) if self._cell.max() + 1 < len(values) else values
        within = of_cell - _means(values, self._own)
        within *= within
        within /= np.where(self.counted, self._apart, 1)[:, None]
        if of_cell is not values:
            within += (values - of_cell) ** 2
        parts = self.totals(values)
        parts -= within
        parts *= self.counted[:, None]
        return parts

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each row's part (rows, k) in the whole variance. Squares about the rows' own mean fall
        short of it by the mean product of two rows that share no group, which is negative."""
        centred, codings = values - values.mean(axis=0), (self._cell, self._own, self._other)
        sums = (_sums(centred, codes) for codes in codings)
        cell, own, other = (column_dots(one, one) for one in sums)
        n_cell, n_own, n_other = ((np.bincount(codes) ** 2).sum() for codes in codings)
        centred *= centred
        centred -= (cell - own - other) / max(len(values) ** 2 - n_own - n_other + n_cell, 1)
        return centred


def _means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row, the mean of those that share its code."""
    return (_sums(values, codes) / np.bincount(codes)[:, None])[codes]


def _sums(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return sum_by(values, codes, int(codes.max()) + 1)
