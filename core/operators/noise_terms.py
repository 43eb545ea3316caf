"""Each row's terms in the sampling noise of a fitted operator, and their sums over groups."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from core.numerics.device import Array, Device, namespace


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


class Products(NamedTuple):
    """Rows' coordinates and residuals, each times a matrix, and the `residuals` themselves."""

    of_inputs: Array
    of_residuals: Array
    residuals: Array


# Several sets of terms, each with k weights of its own, share one pass over the rows.
TermsOf = Callable[[Products], list[Terms]]


def group_sums(terms: Terms, inverse: Array) -> Array:
    """(4, parts, k) in float64, for terms (groups, size, ...). Leaving a group out multiplies its
    weights by its `inverse` (groups, size, size).

    They are the sums over the groups of the low, middle and high estimate of a group's noise, and
    that of the last one's squares.
    """
    sums = _of_single_rows if inverse.shape[1] == 1 else _of_groups
    return namespace(inverse).stack(list(sums(terms, inverse)), axis=1)


def _of_groups(terms: Terms, inverse: Array) -> Iterator[Array]:
    xp, weights, without = namespace(inverse), terms.weights, inverse @ terms.weights

    def dots(first: Array, second: Array) -> Array:
        return xp.astype(xp.einsum("gik,gik->gk", first, second), xp.float64, copy=False)

    def summed(low: Array, middle: Array, high: Array) -> Array:
        return xp.stack([xp.sum(one, axis=0) for one in (low, middle, high, high * high)])

    for vector in terms.vectors:
        gram = vector @ vector.mT
        moved = gram @ weights
        yield summed(dots(weights, moved), dots(without, moved), dots(without, gram @ without))
    for scalar in terms.scalars:
        inside, outside = dots(weights, scalar), dots(without, scalar)
        yield summed(inside * inside, inside * outside, outside * outside)


def _of_single_rows(terms: Terms, inverse: Array) -> Iterator[Array]:
    """The same where each group is one row, whose three estimates differ only by a factor."""
    xp, exact = namespace(inverse), Device.of(inverse).at("float64").put
    factors, weights = exact(inverse[:, 0, 0]), exact(terms.weights[:, 0]) ** 2

    def summed(lengths: Array, low: Array) -> Array:
        """Each row's low estimates are its `lengths` (rows,) times `low` (rows, k)."""
        scales = xp.stack([lengths, lengths * factors, lengths * factors**2])
        return xp.concat([scales @ low, scales[2:] ** 2 @ (low * low)])

    for vector in terms.vectors:
        yield summed(exact(xp.einsum("gid,gid->g", vector, vector)), weights)
    for scalar in terms.scalars:
        yield summed(xp.ones_like(factors), weights * exact(scalar[:, 0]) ** 2)


def sampled_noise(terms: Terms, inverse: Array, every: int) -> list[Array]:
    """For each part, the noise of some of the groups, summed over the directions. A scalar's has
    one dimension whatever it is, and so is given as ones."""
    xp = namespace(inverse)
    mixed = (inverse[::every] @ xp.sum(terms.weights[::every], axis=2, keepdims=True)).mT
    drawn = [(mixed @ vector[::every])[:, 0] for vector in terms.vectors]
    return drawn + [xp.ones_like(mixed[:, 0, :1])] * len(terms.scalars)


def concentration_of(draws: np.ndarray) -> float:
    """tr V²/(tr V)², from independent rows whose covariances are multiples of V."""
    draws = draws.astype(float)
    products = draws @ draws.T
    lengths, apart = np.diagonal(products), ~np.eye(len(draws), dtype=bool)
    pairs = np.outer(lengths, lengths)[apart].sum()
    return float((products[apart] ** 2).sum() / pairs) if pairs > 0 else 1.0
