"""Nearest-neighbour regression."""

import numpy as np
import scipy.sparse

from core.numerics.device import Array, like, squared_norms, to_numpy
from core.numerics.row_array import RowArray, spans

BLOCK_DISTANCES = 2**22


def nearest(queries: Array, table: Array, count: int) -> np.ndarray:
    """The positions (queries, count) of each query's nearest rows of `table`, nearest first."""
    half_norms = like(squared_norms(table) / 2, table)
    # A wide table repays each pass over it only with many queries.
    step, found = max(1, BLOCK_DISTANCES // len(table), table.shape[1] // 4), []
    for start in range(0, len(queries), step):
        distance = half_norms - queries[start : start + step] @ table.T
        if not isinstance(distance, np.ndarray):
            found.append(to_numpy(distance.topk(count, largest=False).indices))
            continue
        near = np.argpartition(distance, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(distance, near, axis=1), axis=1)
        found.append(np.take_along_axis(near, order, axis=1))
    return np.concatenate(found)


def neighbour_mean(values: RowArray, neighbours: np.ndarray) -> Array:
    """The mean over j of values[neighbours[:, j]], as (queries, m). Each row is read once."""
    used, columns = np.unique(neighbours.ravel(), return_inverse=True)
    queries = np.repeat(np.arange(len(neighbours)), neighbours.shape[1])
    members = scipy.sparse.csr_array((np.ones(len(queries), np.float32), (queries, columns)))
    parts = (_product(members[:, span], values[used[span]]) for span in spans(len(used)))
    return sum(parts) / neighbours.shape[1]


def _product(sparse: scipy.sparse.csr_array, dense: Array) -> Array:
    return (sparse if isinstance(dense, np.ndarray) else like(sparse.toarray(), dense)) @ dense
