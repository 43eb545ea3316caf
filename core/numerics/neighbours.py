"""Nearest-neighbour regression."""

import numpy as np

from core.numerics.device import Array, like, squared_norms, to_numpy

BLOCK_DISTANCES = 2**23


def nearest(queries: Array, table: Array, count: int) -> np.ndarray:
    """The positions (queries, count) of each query's nearest rows of `table`, nearest first."""
    half_norms = like(squared_norms(table) / 2, table)
    step, found = max(1, BLOCK_DISTANCES // len(table)), []
    for start in range(0, len(queries), step):
        distance = to_numpy(half_norms - queries[start : start + step] @ table.T)
        near = np.argpartition(distance, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(distance, near, axis=1), axis=1)
        found.append(np.take_along_axis(near, order, axis=1))
    return np.concatenate(found)


def neighbour_sum(values: Array, neighbours: np.ndarray) -> Array:
    """Σⱼ values[neighbours[:, j]], as (queries, m)."""
    total = values[like(neighbours[:, 0], values)]
    for column in neighbours.T[1:]:
        total += values[like(column, values)]
    return total
