"""Two-way fixed effects: each group's mean, net of the other factor of a crossing."""

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components


class Crossing:
    """Rows that each have an `own` and an `other` group, both numbered from 0 with no gaps.

    `island` (own groups,) is equal where two groups are linked by a chain of shared others.
    """

    def __init__(self, own: np.ndarray, other: np.ndarray) -> None:
        self._counts = scipy.sparse.csr_array((np.ones(len(own)), (own, other)))
        self._shares = self._counts @ scipy.sparse.diags_array(1 / np.bincount(other))
        self.island = connected_components(self._shares @ self._counts.T, directed=False)[1]

    def net_means(self, own_sums: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
        """a (own groups, d) of the least-squares fit y = a[own] + b[other], from y's sums by group.

        An island's level cannot be divided between a and b, and goes to a. So a group that shares
        no other with anyone keeps its plain mean.
        """
        sizes = self._counts.sum(axis=1)
        same_island = self.island[:, None] == self.island
        levels = same_island * (sizes[:, None] / np.bincount(self.island, sizes)[self.island])
        # The normal equations of a, plus the condition that b sums to 0 over each island's rows.
        normal = np.diag(sizes) - (self._shares @ self._counts.T).toarray() + levels * sizes
        totals = own_sums - self._shares @ other_sums + levels @ own_sums
        return scipy.linalg.solve(normal, totals, assume_a="pos", check_finite=False)

    def other_effects(self, net_means: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
        """b (other groups, d) of the same fit, given its a."""
        return (other_sums - self._counts.T @ net_means) / self._counts.sum(axis=0)[:, None]
