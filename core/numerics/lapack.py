"""LAPACK at the matrix's own precision, and without the GIL.

`numpy.linalg` works in float64 whatever it is given, and `scipy.linalg` holds the GIL, which would
stall every other thread. The ufuncs behind `numpy.linalg` do neither.
"""

import numpy as np
from numpy.linalg import _umath_linalg as ufuncs

from core.numerics.device import Array, like, namespace
from core.numerics.tridiagonal import tridiagonal_eigh

# Up to this size float64 costs little.
EXACT_SIZE = 1024


@np.errstate(all="ignore", invalid="raise")  # which is how they report a failure
def eigh(symmetric: Array) -> tuple[Array, Array]:
    """Eigenvalues, ascending, and eigenvectors as columns."""
    if not isinstance(symmetric, np.ndarray):
        # CUDA's float32 solver can fail on a low-rank matrix.
        values, vectors = namespace(symmetric).linalg.eigh(symmetric.double())
        return like(values, symmetric), like(vectors, symmetric)
    if len(symmetric) <= EXACT_SIZE:
        return np.linalg.eigh(symmetric, "U")
    values, vectors, reflections = tridiagonal_eigh(symmetric)
    return values, reflections.backward(vectors.T).T


@np.errstate(all="ignore", invalid="raise")
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin (U, s, Vᵀ)."""
    if isinstance(matrix, np.ndarray):
        return ufuncs.svd_s(matrix)
    # CUDA's float32 solver returns vectors that are far from orthonormal.
    parts = namespace(matrix).linalg.svd(matrix.double(), full_matrices=False)
    return like(parts[0], matrix), like(parts[1], matrix), like(parts[2], matrix)


@np.errstate(all="ignore", invalid="raise")
def solve(matrix: Array, columns: Array) -> Array:
    """matrix⁻¹ columns."""
    if not isinstance(matrix, np.ndarray):
        return namespace(matrix).linalg.solve(matrix, columns)
    return ufuncs.solve(matrix, columns)


@np.errstate(all="ignore", invalid="raise")
def eig(matrix: np.ndarray, vectors: bool) -> tuple[np.ndarray, np.ndarray]:
    """The complex eigenvalues of any square matrix on the host, and their vectors or no rows."""
    return ufuncs.eig(matrix) if vectors else (ufuncs.eigvals(matrix), np.empty((0, len(matrix))))
