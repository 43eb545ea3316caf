"""Each row's terms in the sampling noise of a fitted operator, and their sums over groups."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from core.numerics.device import Array, namespace


class Terms(NamedTuple):
    """For rows (...), whose noise in direction j is weights[..., j] times a vector.

    `vectors` holds that vector (..., any) in each subspace of interest. `scalars` holds its
    component (..., k) along a line that is direction j's own.
    """

    weights: Array
    vectors: list[Array]
    scalars: list[Array]

    def grouped(self, count: int, size: int) -> "Terms":
        """From (count · size, any) to (count, size, any)."""

        def split(rows: Array) -> Array:
            return namespace(rows).reshape(rows, (count, size, rows.shape[1]))

        return Terms(split(self.weights), [*map(split, self.vectors)], [*map(split, self.scalars)])


# From rows' coordinates (n, r) and residuals (n, d).
TermsOf = Callable[[Array, Array], Terms]


def group_sums(terms: Terms, without: Array) -> Array:
    """(4, parts, k) in float64, for terms (groups, size, ...) and the weights `without` each group.

    They are the sums over the groups of the low, middle and high estimate of a group's noise, and
    that of the last one's squares.
    """
    xp = namespace(without)

    def summed(low: Array, middle: Array, high: Array) -> Array:
        high = xp.astype(high, xp.float64, copy=False)
        parts = (low, middle, high, high * high)
        return xp.stack([xp.sum(one, axis=0, dtype=xp.float64) for one in parts])

    return xp.stack([summed(*one) for one in _estimates(terms, without)], axis=1)


def _estimates(terms: Terms, without: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each part, the three estimates (groups, k)."""
    xp, weights = namespace(without), terms.weights

    def dots(first: Array, second: Array) -> Array:
        return xp.einsum("gik,gik->gk", first, second)

    for vector in terms.vectors:
        gram = vector @ vector.mT
        moved = applied(gram, weights)
        yield dots(weights, moved), dots(without, moved), dots(without, applied(gram, without))
    for scalar in terms.scalars:
        inside, outside = dots(weights, scalar), dots(without, scalar)
        yield inside * inside, inside * outside, outside * outside


def applied(matrices: Array, columns: Array) -> Array:
    """matrices @ columns for stacks, which NumPy is slow at where the matrices are 1 x 1."""
    return matrices * columns if matrices.shape[-1] == 1 else matrices @ columns


def concentration_of(draws: np.ndarray) -> float:
    """tr V²/(tr V)², from independent rows whose covariances are multiples of V."""
    draws = draws.astype(float)
    products = draws @ draws.T
    lengths, apart = np.diagonal(products), ~np.eye(len(draws), dtype=bool)
    pairs = np.outer(lengths, lengths)[apart].sum()
    return float((products[apart] ** 2).sum() / pairs) if pairs > 0 else 1.0
