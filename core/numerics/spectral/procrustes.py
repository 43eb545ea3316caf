"""The rotation that brings one set of rows nearest to another.

Schönemann, "A generalized solution of the orthogonal Procrustes problem" (Psychometrika, 1966).
"""

from collections.abc import Callable

import numpy as np

from core.numerics.device import Array, like, namespace
from core.numerics.lapack import EXACT_SIZE, eigh, svd
from core.numerics.linear.moments import resolution
from core.numerics.spectral.singular import qr
from core.numerics.tridiagonal import tridiagonal_eigh

BLOCK = 128
ROUNDS = 4
# Singular values this many times the block's last have converged, to about GAP^(-2 · ROUNDS).
GAP = 4.0


def procrustes(products: Array) -> Callable[[Array], Array]:
    """From rows p to R p, where R = U Vᵀ minimises Σ ‖y - R p‖², given Σ p yᵀ = V S Uᵀ.

    The rows say nothing of how R turns what lies outside V, so that part is dropped. With M for
    `products`, Rᵀ = (M Mᵀ)^-½ M, which takes a quarter of the time of an SVD. That squares the
    range of S, so in float32 the largest singular values are taken out first.
    Overwrites `products`.
    """
    xp, read, written = namespace(products), products[:, :0], products[:, :0]
    if products.dtype == xp.float32:
        read, values, written = _leading(products)
        products -= (read * values) @ written.T
    products /= max(float(xp.max(products)), -float(xp.min(products))) or 1.0
    whitened = _inverse_root(products @ products.T)

    def turned(rows: Array) -> Array:
        leading = rows @ read
        rest = whitened(rows - leading @ read.T) @ products
        return rest + (leading - rest @ written) @ written.T

    return turned


def _inverse_root(symmetric: Array) -> Callable[[Array], Array]:
    """From rows, which it may overwrite, to rows @ A^-½. That is 0 along eigenvalues that are lost
    in rounding."""
    if isinstance(symmetric, np.ndarray) and len(symmetric) > EXACT_SIZE:
        values, vectors, q = tridiagonal_eigh(symmetric)
    else:
        (values, vectors), q = eigh(symmetric), None
    scale = namespace(values).where(values > resolution(values), values, np.inf) ** -0.5

    def times(rows: Array) -> Array:
        return (rows @ vectors * scale) @ vectors.T

    return times if q is None else lambda rows: q.backward(times(q.forward(rows)))


def _leading(matrix: Array) -> tuple[Array, Array, Array]:
    """(U, s, V) of the singular values that stand well above the others, by subspace iteration."""
    start = np.random.default_rng(0).standard_normal((len(matrix), min(BLOCK, len(matrix))))
    right = like(start, matrix)
    for _ in range(ROUNDS):
        right = qr(matrix.T @ qr(matrix @ right)[0])[0]
    left, values, turn = svd(matrix @ right)
    count = int((values > max(GAP * values[-1], 1e-6 * values[0])).sum())
    return left[:, :count], values[:count], right @ turn[:count].T
