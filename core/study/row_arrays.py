"""Wide arrays with an entry per row, within the memory budget: held if small, and else mapped."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from core.numerics.device import Array, to_numpy
from core.numerics.row_array import RowArray
from core.study.arms import Inputs
from core.study.groups import sums_by_group
from core.study.states import States, batches, is_held, spilt
from core.study.study import Study

# About so many tables are in use at once, and together they may take what states may.
TABLES_PER_FOLD = 12
CPU_FOLDS_AT_ONCE = 5


def is_small(study: Study, shape: tuple[int, int]) -> bool:
    tables = TABLES_PER_FOLD * (CPU_FOLDS_AT_ONCE if study.device.name == "cpu" else 1)
    return is_held((tables * shape[0], shape[1]), study.device)


def stored(study: Study, blocks: Iterator[Array], n_rows: int) -> RowArray:
    """The blocks end to end. Unless they are small, they go to an unnamed file, as `States` do."""
    first = next(blocks)
    blocks, shape = chain([first], blocks), (n_rows, first.shape[1])
    if is_small(study, shape):
        return RowArray.of(study.device.xp.concat(list(blocks)))
    mapped = spilt(map(to_numpy, blocks), shape, study.bank.scratch)
    return RowArray.of(mapped).through(study.device.put, shape[1])


def transformed(
    study: Study, states: States | Inputs, rows: np.ndarray, function: Callable[[Array], Array]
) -> RowArray:
    """`function` of the states at these store rows."""
    blocks = (function(states.take(batch)) for batch in batches(rows, states.dim))
    return stored(study, blocks, len(rows))


def means_by(study: Study, values: RowArray, codes: np.ndarray) -> RowArray:
    """The mean of the rows that share a code, for each code that occurs, by rising code."""
    present, width = len(np.unique(codes)), values.shape[1]
    if present == len(codes):
        return values.only(np.argsort(codes))

    def blocks(rows: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
        return ((batch, values[batch]) for batch in batches(rows, width))

    runs = sums_by_group(np.arange(len(codes)), codes, blocks, width, study.device)
    return stored(study, (sums / study.device.put(n[:, None] * 1.0) for n, sums in runs), present)
