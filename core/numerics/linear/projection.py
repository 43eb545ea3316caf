"""Projection on the orthonormal columns of a `basis` (d, k). None stands for all dimensions."""

from core.numerics.device import Array


def rows_within(basis: Array | None, rows: Array) -> Array:
    return rows if basis is None else rows @ basis @ basis.T


def columns_within(basis: Array | None, columns: Array) -> Array:
    return columns if basis is None else basis @ (basis.T @ columns)
