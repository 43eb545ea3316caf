"""Whether a linear fit's residuals still depend on its input: a kernel test with a wild bootstrap.

The measures are the Hilbert–Schmidt independence criterion (HSIC) of Gretton et al., "A Kernel
Statistical Test of Independence" (2007), and the distance correlation (dCor) of Székely, Rizzo and
Bakirov, "Measuring and Testing Dependence by Correlation of Distances" (2007).

Everything here holds a few n x n matrices, and wants float64.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.numerics.device import Array, Device, like, namespace, to_numpy
from core.numerics.lapack import eigh
from core.numerics.lazy import cached_property
from core.numerics.linear.moments import spectrum_of
from core.numerics.linear.ridge import inverse_deviation

# A share of energy that is rounding: above that of float32 storage, and of the solvers here.
NEGLIGIBLE = 1e-10


def principal_scores(x: Array) -> Array:
    """The z-scored rows of x (n, d) on their principal axes, by falling variance: (n, rank)."""
    xp = namespace(x)
    mean = xp.mean(x, axis=0)
    z = (x - mean) * inverse_deviation(xp.var(x, axis=0), mean)
    if len(z) < z.shape[1]:
        spectrum, vectors = spectrum_of(z @ z.T)
        return vectors * xp.sqrt(spectrum)
    return z @ spectrum_of(z.T @ z)[1]


@dataclass(frozen=True)
class Projection:
    """M = I - basis basisᵀ, where `basis` (n, p) has orthonormal columns."""

    basis: Array

    @classmethod
    def off(cls, scores: Array, factors: Sequence[np.ndarray]) -> "Projection":
        """Off the intercept, the indicators of each factor's codes (n,), and the orthogonal
        columns of `scores` (n, k)."""
        xp, device = namespace(scores), Device.of(scores)
        columns = [np.ones((len(scores), 1)), *(f[:, None] == np.unique(f) for f in factors)]
        groups = cls(_span(device.put(np.concatenate(columns, axis=1))))
        return cls(xp.concat([groups.basis, _span(scores, groups)], axis=1))

    def __matmul__(self, columns: Array) -> Array:
        if 2 * min(self.basis.shape[1], columns.shape[1]) > len(self.basis):
            return self.matrix @ columns  # which is then the cheaper
        return columns - self.basis @ (self.basis.T @ columns)

    @cached_property
    def matrix(self) -> Array:
        """M itself."""
        return Device.of(self.basis).eye(len(self.basis)) - self.basis @ self.basis.T

    @property
    def freedom(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]

    def residuals(self, y: Array) -> Array:
        """My, which is exactly 0 where it would be nothing but rounding."""
        xp = namespace(y)
        y = y - xp.mean(y, axis=0)
        left = self @ y
        return left * float(xp.sum(left**2) > NEGLIGIBLE * xp.sum(y**2))


def _span(columns: Array, outside: Projection | None = None) -> Array:
    """An orthonormal basis of the columns, or of their parts that the projection keeps."""
    xp = namespace(columns)
    if not columns.shape[1]:
        return columns
    columns = columns / xp.linalg.vector_norm(columns, axis=0)
    columns = columns if outside is None else outside @ columns
    values, vectors = eigh(columns.T @ columns)
    kept = values > NEGLIGIBLE
    return columns @ (vectors[:, kept] / xp.sqrt(values[kept]))


def distances(points: Array) -> Array:
    """‖xᵢ - xⱼ‖ (n, n) of centred points (n, k)."""
    xp = namespace(points)
    squared = points @ points.T
    norms = xp.asarray(xp.linalg.diagonal(squared), copy=True)
    squared *= -2
    squared += norms
    squared += norms[:, None]
    squared[squared < 0] *= -1
    squared **= 0.5
    return squared


def gaussian_kernel(apart: Array) -> Array:
    """exp(-D²/2σ²), where σ is the median distance between two different points."""
    pairs = to_numpy(apart)[np.tri(len(apart), k=-1, dtype=bool)]
    return namespace(apart).exp(apart**2 / (-2 * (float(np.median(pairs)) or 1.0) ** 2))


def plain_dependence(first: Array, second: Array) -> tuple[float, float]:
    """Of two kernels: HSIC = tr(KHLH)/n², and the root of its normalised form, from 0 to 1.

    Of two distance matrices, these are the squared distance covariance and dCor.
    """
    xp = namespace(first)
    first, second = (xp.reshape(_double_centred(kernel), (-1,)) for kernel in (first, second))
    product, scale = float(first @ second), float((first @ first) * (second @ second)) ** 0.5
    return product / len(first), (max(product, 0) / scale) ** 0.5 if scale else 0.0


def _double_centred(kernel: Array) -> Array:
    xp = namespace(kernel)
    centred = kernel - xp.mean(kernel, axis=0)
    centred -= xp.mean(centred, axis=1, keepdims=True)
    return centred


def hollow_kernels(projection: Projection, kernels: Sequence[Array]) -> list[Array]:
    """A = M(K - diag t)M for each K, where (M∘M)t = diag(MKM), so that A has a zero diagonal.

    Every solution t gives the same A. A kernel that M leaves nothing of gives NaN.
    """
    xp, m = namespace(projection.basis), projection.matrix
    halves = [(projection @ kernel).T for kernel in kernels]
    diagonals = xp.stack([xp.einsum("ij,ij->j", m, half) for half in halves], axis=1)
    # Scaled to a unit diagonal, M∘M needs only the slightest ridge where it is singular.
    scale = _inverse_leverage(projection)[:, None]
    system = m**2 * scale * scale.T
    each = like(np.arange(len(m)), m)
    system[each, each] = 1 + NEGLIGIBLE
    shifts = scale * xp.linalg.solve(system, scale * diagonals)
    del system
    hollow = []
    for index, kernel in enumerate(kernels):
        weights = projection @ (halves.pop(0) - m * shifts[:, index, None])
        weights[each, each] = 0.0
        left = xp.linalg.vector_norm(weights) > NEGLIGIBLE**0.5 / 100 * xp.linalg.vector_norm(
            kernel
        )
        hollow.append(weights if left else weights * np.nan)
    return hollow


def _inverse_leverage(projection: Projection) -> Array:
    """1/Mᵢᵢ, and 0 for a row that the fit explains whatever its answer is."""
    xp = namespace(projection.basis)
    diagonal = 1 - xp.einsum("ij,ij->i", projection.basis, projection.basis)
    kept = diagonal > 100 * NEGLIGIBLE
    return xp.where(kept, 1 / xp.where(kept, diagonal, 1.0), 0.0)


def wild_bootstrap(
    projection: Projection, hollow: Array, residuals: Array, signs: np.ndarray
) -> np.ndarray:
    """Σ Aᵢⱼ rᵢ·rⱼ / n², then the same with rᵢ/√Mᵢᵢ times each column of `signs` (n, draws)."""
    xp = namespace(hollow)
    terms = hollow * (residuals @ residuals.T)
    flips = like(signs, hollow) * xp.sqrt(_inverse_leverage(projection))[:, None]
    null = to_numpy(xp.sum(flips * (terms @ flips), axis=0))
    return np.append(float(xp.sum(terms)), null) / len(terms) ** 2
