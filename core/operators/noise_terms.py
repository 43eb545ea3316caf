"""Each row's terms in the sampling noise of a fitted operator, and their sums over groups."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from core.numerics.device import Array, namespace
from core.numerics.lazy import cached_property
from core.numerics.row_array import RowArray
from core.study.row_arrays import stored
from core.study.states import batches
from core.study.study import Study


class Terms(NamedTuple):
    """For rows (...), whose noise in direction j is weights[..., j] times a vector.

    `vectors` holds that vector (..., any) in each subspace of interest. `scalars` holds its
    component (..., k) along a line that is direction j's own.
    """

    weights: Array
    vectors: list[Array]
    scalars: list[Array]

    @property
    def arrays(self) -> list[Array]:
        return [self.weights, *self.vectors, *self.scalars]

    def holding(self, arrays: list[Array]) -> "Terms":
        """With these in place of its `arrays`."""
        split = 1 + len(self.vectors)
        return Terms(arrays[0], arrays[1:split], arrays[split:])

    def grouped(self, count: int, size: int) -> "Terms":
        """From (count · size, any) to (count, size, any)."""
        reshape = namespace(self.weights).reshape
        return self.holding([reshape(one, (count, size, one.shape[1])) for one in self.arrays])


# From rows' coordinates (n, r) and residuals (n, d).
TermsOf = Callable[[Array, Array], Terms]


class TermTable:
    """The terms of all `n_rows`, worked out on first use, and once for every way of grouping them.

    `take` gives the coordinates and residuals at some positions.
    """

    def __init__(
        self,
        study: Study,
        terms_of: TermsOf,
        take: Callable[[np.ndarray], tuple[Array, Array]],
        n_rows: int,
    ) -> None:
        self._study, self._terms_of, self._take, self._n_rows = study, terms_of, take, n_rows

    def at(self, positions: np.ndarray, residuals: Array) -> Terms:
        """Of these rows, whose `residuals` are given, since the table does not repeat them."""
        layout, edges, table = self._made
        values = table[positions]
        spans = zip(layout.arrays, pairwise(edges), strict=True)
        return layout.holding(
            [residuals if one is None else values[:, a:b] for one, (a, b) in spans]
        )

    @cached_property
    def _made(self) -> tuple[Terms, list[int], RowArray]:
        layout = self._worked_out(np.arange(1))
        widths = (0 if one is None else one.shape[1] for one in layout.arrays)
        edges, join = list(accumulate(widths, initial=0)), self._study.device.xp.concat
        runs = batches(np.arange(self._n_rows), max(edges[-1], 2 * self._study.store.dim))
        parts = (self._worked_out(run).arrays for run in runs)
        blocks = (join([one for one in own if one is not None], axis=1) for own in parts)
        return layout, edges, stored(self._study, blocks, self._n_rows)

    def _worked_out(self, positions: np.ndarray) -> Terms:
        """With None for a term that is the residuals themselves."""
        z, residuals = self._take(positions)
        terms = self._terms_of(z, residuals)
        return terms.holding([None if one is residuals else one for one in terms.arrays])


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
