"""The complete block of the crossing: fit rows in which every prefix meets every query."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from core.numerics.biclique import largest_block
from core.numerics.device import Array, add_by
from core.numerics.moments import column_mean
from core.protocol.fits import answer_basis
from core.protocol.states import batches
from core.protocol.study import Study


@dataclass(frozen=True)
class CompleteBlock:
    """`prefixes` (P,) and `queries` (Q,) are groups. `rows` are the store rows in the block, by
    rising `cell`, which is p · Q + q. A cell has one row or more."""

    prefixes: np.ndarray
    queries: np.ndarray
    rows: np.ndarray
    cell: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.prefixes), len(self.queries)

    @property
    def counts(self) -> np.ndarray:
        """Rows per cell, (P, Q)."""
        return np.bincount(self.cell).reshape(self.shape)

    def cell_means(self, study: Study) -> Iterator[Array]:
        """Mean answers (some prefixes, Q, d) within the basis, until all prefixes are given."""
        device, dim, n_queries = study.device, study.store.dim, len(self.queries)
        basis, counts = answer_basis(study, 0, whole=True), self.counts.astype(float)
        for run in batches(np.arange(len(self.prefixes)), n_queries * dim):
            first, last = run[0] * n_queries, (run[-1] + 1) * n_queries
            sums = device.zeros(last - first, dim)
            for at in batches(np.arange(*np.searchsorted(self.cell, [first, last])), dim):
                add_by(sums, study.answers.take(self.rows[at]), self.cell[at] - first)
            means = sums / device.put(counts[run].reshape(-1, 1))
            means = means if basis is None else means @ basis @ basis.T
            yield device.xp.reshape(means, (len(run), n_queries, dim))

    def effects(self, study: Study) -> tuple[Array, Array, Array]:
        """The prefixes' (P, d) and the queries' (Q, d) means less the grand mean, and that mean."""
        xp, prefix_means, query_sums = study.device.xp, [], 0.0
        for means in self.cell_means(study):
            prefix_means.append(xp.mean(means, axis=1))
            query_sums += xp.sum(means, axis=0, dtype=xp.float64)
        prefix, query = xp.concat(prefix_means), study.device.put(query_sums / len(self.prefixes))
        mean = column_mean(query)
        return prefix - mean, query - mean, mean

    def interactions(self, study: Study) -> Iterator[Array]:
        """`cell_means`, less both effects and the grand mean."""
        (prefix, query, mean), start = self.effects(study), 0
        for means in self.cell_means(study):
            yield means - prefix[start : (start := start + len(means)), None] - (query + mean)


def complete_block(study: Study) -> CompleteBlock | None:
    """The largest that is found, of at least 2 x 2 groups; None if there is none."""
    if "prefix_id" not in study.store or "query_id" not in study.store:
        return None
    fit = study.rows.fit
    prefix, query = study.rows.prefix[fit], study.rows.groups("query")[fit]
    prefixes, queries = largest_block(prefix, query)
    if not len(prefixes):
        return None
    inside = np.isin(prefix, prefixes) & np.isin(query, queries)
    cell = np.searchsorted(prefixes, prefix[inside]) * len(queries)
    cell += np.searchsorted(queries, query[inside])
    order = np.argsort(cell, kind="stable")
    return CompleteBlock(prefixes, queries, fit[inside][order], cell[order])
