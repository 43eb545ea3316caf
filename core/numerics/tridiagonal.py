"""A wide symmetric matrix as A = Q Z Λ Zᵀ Qᵀ, where Qᵀ A Q is tridiagonal.

These are the first steps of LAPACK's eigensolver. Its last, the product Q Z, is faster in large
blocks, and need not be made at all where only a few rows are to go through it. SciPy's routines for
Cython are called, since its Python ones hold the GIL.
"""

import ctypes

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

BLOCK = 192

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Reflections:
    """Q, the product of the reflections I - τ v vᵀ that `sytrd` leaves in `packed` and `factors`.

    A block of them is I - V T Vᵀ, where T⁻¹ has 1/τ on its diagonal, and VᵀV above it.
    """

    def __init__(self, packed: np.ndarray, factors: np.ndarray) -> None:
        self._blocks = []
        for start in range(0, len(factors), BLOCK):
            own = factors[start : start + BLOCK]
            v = np.tril(packed[start + 1 :, start : start + len(own)], -1)
            np.fill_diagonal(v, 1)
            system = np.eye(len(own)) + own[:, None] * np.triu(v.T @ v, 1)
            t = np.linalg.solve(system, np.diag(own)).astype(v.dtype)
            self._blocks.append((start + 1, v, t))

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """rows @ Q, in place."""
        for start, v, t in self._blocks:
            rows[:, start:] -= rows[:, start:] @ v @ t @ v.T
        return rows

    def backward(self, rows: np.ndarray) -> np.ndarray:
        """rows @ Qᵀ, in place."""
        for start, v, t in reversed(self._blocks):
            rows[:, start:] -= rows[:, start:] @ v @ t.T @ v.T
        return rows


def tridiagonal_eigh(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray, Reflections]:
    """Λ, rising; Z; and Q."""
    size, kind = len(symmetric), symmetric.dtype
    packed, work = np.array(symmetric.T, order="F"), np.empty(size * (size + 64) + 1, kind)
    values, beside, factors = np.empty((3, size), kind)
    _call("sytrd", b"L", size, packed, size, values, beside, factors, work, len(work))
    if not np.isfinite(values).all():
        raise np.linalg.LinAlgError("The matrix has values that are not finite.")
    reflections, places = Reflections(packed, factors[:-1]), np.empty(5 * size + 3, np.intc)
    _call("stevd", b"V", size, values, beside, packed, size, work, len(work), places, len(places))
    return values, packed, reflections


def _call(routine: str, *arguments: bytes | int | np.ndarray) -> None:
    """At the precision of its first array. LAPACK takes every argument by its address."""
    first = next(one for one in arguments if isinstance(one, np.ndarray))
    name = {"float32": "s", "float64": "d"}[first.dtype.name] + routine
    found = LowLevelCallable.from_cython(cython_lapack, name)
    function = ctypes.CFUNCTYPE(None)(_pointer_in(found.function, found.signature.encode()))
    status = np.zeros((), np.intc)
    arrays = [np.asarray(one, np.intc if isinstance(one, int) else None) for one in arguments]
    function(*(ctypes.c_void_p(one.ctypes.data) for one in (*arrays, status)))
    if status:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with the code {status}.")
