"""The fit rows behind an operator's sampling noise, multiplied once and handed out by group."""

import numpy as np

from core.numerics.device import Array
from core.numerics.lapack import eigh
from core.numerics.row_array import RowArray
from core.operators.noise_terms import Products
from core.study.row_arrays import stored
from core.study.states import batches
from core.study.study import Study


def parted(study: Study, rows: Array) -> tuple[Array, Array]:
    """Rows that hold z, with the intercept last, beside their residuals (d): as those two."""
    return rows[:, : -study.store.dim], rows[:, -study.store.dim :]


class MultipliedRows:
    """Such `rows` with their `Products`. Products that several groupings will take are `shared`:
    all are made now, and kept."""

    def __init__(
        self, study: Study, rows: RowArray, on_inputs: Array, on_residuals: Array, shared: bool
    ) -> None:
        self._study, self._rows, self._matrices = study, rows, (on_inputs, on_residuals)
        self._kept: RowArray | None = None
        if shared:
            runs = list(batches(np.arange(len(rows)), rows.shape[1]))
            blocks = study.map(lambda run: self._multiplied(*parted(study, rows[run])), runs)
            self._kept = stored(study, blocks, len(rows))

    def of_groups(self, members: np.ndarray) -> tuple[Array, Products]:
        """z (groups, size, r + 1), and the products with a row each, of `members` (groups, size).
        A group with more rows than z has columns must come alone, and is reduced to no more."""
        study, positions = self._study, members.ravel()
        large = members.shape[1] > self._rows.shape[1] - study.store.dim
        z, residuals = self._reduced(positions) if large else parted(study, self._rows[positions])
        kept = None if large else self._kept
        both = self._multiplied(z, residuals) if kept is None else kept[positions]
        split = self._matrices[0].shape[1]
        products = Products(both[:, :split], both[:, split:], residuals)
        return study.device.xp.reshape(z, (len(members), -1, z.shape[1])), products

    def _multiplied(self, z: Array, residuals: Array) -> Array:
        on_inputs, on_residuals = self._matrices
        parts = [z[:, :-1] @ on_inputs, residuals @ on_residuals]
        return self._study.device.xp.concat(parts, axis=1)

    def _reduced(self, positions: np.ndarray) -> tuple[Array, Array]:
        """Fewer rows with the same zᵀz and zᵀe."""
        study = self._study
        gram: Array = 0
        cross: Array = 0
        for batch in batches(positions, 2 * study.store.dim):
            z, residuals = parted(study, self._rows[batch])
            gram, cross = gram + z.T @ z, cross + z.T @ residuals
        values, vectors = eigh(gram)
        kept = values > len(values) * study.device.xp.finfo(values.dtype).eps * values[-1]
        root, vectors = values[kept][:, None] ** 0.5, vectors[:, kept].T
        return root * vectors, vectors @ cross / root
