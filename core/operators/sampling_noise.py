"""The sampling noise in what a fitted operator does to given directions.

For a true map M, ridge gives Wv = M S v + Σᵢ aᵢ eᵢ. S is what the fit makes of an exact copy, aᵢ is
the weight that it gives row i, and eᵢ is that row's noise. `Probe` all but removes the penalty, so
that S v is near v, and measures the last term with a cluster-robust (sandwich) estimate. Rows that
share a prefix or a query may share their noise, so the estimate is by prefix plus by query less by
both (Cameron, Gelbach and Miller 2011, Robust Inference with Multiway Clustering).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from core.fits.linear.ridge_fits import coordinates, whole_fit
from core.numerics.device import Array, column_dots, namespace, to_numpy
from core.numerics.lapack import eigh
from core.numerics.lazy import cached_property
from core.numerics.linear.patterns import copying_response, let_through
from core.numerics.linear.ridge import Ridge
from core.numerics.row_array import RowArray
from core.operators.column_scales import input_rounding, scaled_fit, scales_of
from core.operators.operator_nulls import own_groups
from core.scoring.costs import LARGE_FLOPS
from core.study import groups
from core.study.intervals import LEVEL
from core.study.row_arrays import stored
from core.study.states import batch_size, batches
from core.study.study import Study

PENALTY_SHARE = 0.01
# The rest of the distinct inputs' degrees of freedom are left to measure the noise with.
MOST_FREEDOM_USED = 2 / 3
SAMPLED_GROUPS = 256
# Past this many rows, the noise is measured on a sample of the groups that holds about as many.
MOST_ROWS = 2**16
LEAST_GROUPS = 4
BISECTIONS = 50


class Terms(NamedTuple):
    """For rows (...), whose noise in direction j is weights[..., j] times a vector.

    `vectors` holds that vector (..., any) in each subspace of interest. `scalars` holds its
    component (..., k) along a line that is direction j's own.
    """

    weights: Array
    vectors: list[Array]
    scalars: list[Array]


@dataclass(frozen=True)
class SamplingNoise:
    """The expected squared length of the noise in each of k estimated vectors.

    A fit hides part of its own rows' noise, and errs more on a group that it has not met. So the
    fit's residuals give `low`, those with each group left out give `high`, and their product gives
    `middle`, which is unbiased where rows are independent. `concentration` is tr V²/(tr V)² for the
    noise's covariance V, and `n_groups` is how many equal groups the estimate is worth.
    """

    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray
    concentration: float
    n_groups: np.ndarray

    @property
    def t(self) -> np.ndarray:
        return scipy.special.stdtrit(np.maximum(self.n_groups, LEAST_GROUPS), (1 + LEVEL) / 2)

    def plus(self, other: "SamplingNoise", sign: int = 1) -> "SamplingNoise":
        """With that of an orthogonal subspace, or without that of a part."""
        sums = (
            (getattr(self, name) + sign * getattr(other, name)).clip(0)
            for name in ("low", "middle", "high")
        )
        low, middle, high = np.sort(list(sums), axis=0)
        return SamplingNoise(low, middle, high, self.concentration, self.n_groups)

    def length(self, squares: np.ndarray) -> np.ndarray:
        """The true vectors' lengths, from the estimates' squared lengths."""
        return np.sqrt((squares - self.middle).clip(0))

    def length_interval(self, squares: np.ndarray, along: np.ndarray) -> np.ndarray:
        """(k, 2) true lengths that could give these squared lengths, whose noise has the variance
        `along` their own lines. The sum of squares is taken to be a scaled χ² of the same mean and
        variance, with Wilson and Hilferty's quantiles."""
        noise, sides = np.stack([self.high, self.low]), np.array([[1], [-1]])
        observed = np.stack([squares, np.maximum(squares, self.middle)])
        spread = 2 * self.concentration * np.stack([self.high, self.middle]) ** 2
        below, above = np.zeros_like(noise), np.sqrt(observed) + 4 * self.t * np.sqrt(self.high)
        for _ in range(BISECTIONS):
            tried = (below + above) / 2
            mean = tried**2 + noise + np.finfo(float).tiny
            w = (4 * tried**2 * along + spread) / mean / mean / 9
            short = mean * (1 - w + sides * self.t * np.sqrt(w)) ** 3 < observed
            below, above = np.where(short, tried, below), np.where(short, above, tried)
        return below.T


@dataclass(frozen=True)
class Probe:
    """An arm's fit on all fit rows, in scaled coordinates: at its own penalty, as `ridge`, and at
    the least that still leaves residuals, as `fit`. Its study has no basis."""

    study: Study
    arm: str

    @cached_property
    def ridge(self) -> Ridge:
        return scaled_fit(self.study, self.arm)

    @cached_property
    def fit(self) -> Ridge:
        ridge, spectrum = self.ridge, to_numpy(self.ridge.spectrum).astype(float)
        room = MOST_FREEDOM_USED * (self.study.inputs(self.arm).n_distinct(self.study.rows.fit) - 1)

        def excess(share: float) -> float:
            return (spectrum / (spectrum + share * ridge.penalty)).sum() - room

        share = PENALTY_SHARE
        if excess(share) > 0:
            share = 1 if excess(1) >= 0 else scipy.optimize.brentq(excess, share, 1)
        return ridge.at(max(share * ridge.penalty, ridge.resolution))

    @cached_property
    def unseen_gain(self) -> float:
        """The gain allowed along what the fit has not seen: 1, as of a copy, or the map's typical
        gain along what it has, if that is larger."""
        fit, xp = self.ridge, self.study.device.xp
        seen = float(xp.sum(let_through(fit) ** 2))
        return max(1, (float(xp.sum(fit.weight**2)) / (seen or 1)) ** 0.5)

    def images(self, fit: Ridge, directions: np.ndarray) -> np.ndarray:
        """`fit`'s W times the columns of `directions`, as float64 on the host."""
        along = fit.loadings.T @ self.study.device.put(directions)
        images = fit.cross.T @ (along / (fit.spectrum + fit.penalty)[:, None])
        return to_numpy(images).astype(float)

    def copies(self, fit: Ridge, directions: np.ndarray) -> np.ndarray:
        """`images`, had the true map been the identity and the answers free of noise."""
        return to_numpy(copying_response(fit, self.study.device.put(directions))).astype(float)

    def unseen(self, directions: np.ndarray) -> np.ndarray:
        """(k,) how far Mv may be moved by what `fit` has not seen of each direction: the part along
        which the inputs do not vary, and what their rounding has `blurred`."""
        missed = directions - self.copies(self.fit, directions)
        return self.unseen_gain * np.linalg.norm(missed, axis=0) + self.blurred(directions)

    def blurred(self, directions: np.ndarray) -> np.ndarray:
        """(k,) how far the rounding of the inputs may move Mv. With its variance R, and the inputs'
        covariance Σ, it takes R Σ⁻¹ v off a copy of v."""
        fit, rounding = self.fit, input_rounding(self.study, self.arm)
        along = fit.loadings.T @ self.study.device.put(directions)
        solved = fit.n * to_numpy(fit.loadings @ (along / (fit.spectrum + fit.penalty)[:, None]))
        return self.unseen_gain * np.linalg.norm(rounding[:, None] * solved, axis=0)

    def row_weights(self, fit: Ridge, directions: Array) -> Array:
        """(r, k), from the coordinates that `noise` hands out to the rows' weights in `images`."""
        scale = (self.fit.spectrum + self.fit.penalty) ** 0.5 / (fit.spectrum + fit.penalty)
        return scale[:, None] * (fit.loadings.T @ self.study.device.put(directions))

    def noise(self, terms_of: Callable[[Array, Array], Terms]) -> list[SamplingNoise]:
        """For each of the terms' `vectors`, and then for each of their `scalars`.

        `terms_of` takes rows' coordinates (..., r) and residuals (..., d). Its weights must be
        linear in one of the two, and the rest linear in the other.
        """
        rows = self.study.rows
        codings = [rows.prefix[rows.fit]]
        if rows.query is not None:
            codings += [rows.query[rows.fit], groups.pair_codes(codings[0], rows.query[rows.fit])]
        sums, squares, concentrations = zip(
            *(self._by_group(codes, terms_of) for codes in self.study.each(codings)), strict=True
        )
        total = sums[0]
        if len(sums) > 1:
            total = np.maximum(sums[0] + sums[1] - sums[2], np.maximum(sums[0], sums[1]))
        low, middle, high = np.sort(total.clip(0), axis=0)
        n_groups = high**2 / np.maximum(np.max(squares, axis=0), np.finfo(float).tiny)
        concentration = np.max(concentrations, axis=0)
        return [
            SamplingNoise(*one)
            for one in zip(low, middle, high, concentration, n_groups, strict=True)
        ]

    def noise_alone(self) -> Ridge:
        """`ridge`, refitted to the residuals with a random sign for each of the arm's groups, and
        enlarged by the share of the noise that the fit hid."""
        study, fit = self.study, self.fit
        codes = study.rows.groups(own_groups(study, self.arm))[study.rows.fit]
        signs = study.rng("noise alone", self.arm).choice([-1.0, 1.0], codes.max() + 1)[codes]
        cross = study.device.zeros(*fit.cross.shape)
        for run in batches(np.arange(len(signs)), study.store.dim):
            z, residuals = self._take(run)
            cross += z[:, :-1].T @ (residuals * study.device.put(signs[run, None]))
        left = 1 - fit.degrees_of_freedom / study.inputs(self.arm).n_distinct(study.rows.fit)
        cross *= ((fit.spectrum + fit.penalty) / left)[:, None] ** 0.5
        return replace(self.ridge, cross=cross)

    @cached_property
    def _rows(self) -> RowArray:
        """Of each fit row, side by side: z (r + 1), with the intercept last, such that `fit`'s hat
        matrix is z zᵀ; and its residual (d). Those of a long store are made when asked for."""
        study, fit, xp = self.study, self.fit, self.study.device.xp
        raw, inputs, rows = whole_fit(study, self.arm), study.inputs(self.arm), study.rows.fit
        root = (fit.spectrum + fit.penalty) ** 0.5
        scale, cross = study.device.put(scales_of(study).answers), fit.cross / root[:, None]

        def made(run: np.ndarray) -> Array:
            z = coordinates(raw, inputs, rows[run]) / root
            residuals = study.answers.take(rows[run]) / scale - fit.mean_y - z @ cross
            return xp.concat([z, study.device.zeros(len(run), 1) + fit.n**-0.5, residuals], axis=1)

        width = len(root) + 1 + inputs.dim
        if len(rows) > MOST_ROWS:
            return RowArray((len(rows), width), made)
        return stored(study, map(made, batches(np.arange(len(rows)), width)), len(rows))

    def _take(self, positions: np.ndarray) -> tuple[Array, Array]:
        """z and the residuals of these positions among the fit rows, which may have any shape."""
        both = self.study.device.xp.reshape(self._rows[positions.ravel()], (*positions.shape, -1))
        return both[..., : -self.study.store.dim], both[..., -self.study.store.dim :]

    def _groups(self, codes: np.ndarray) -> Iterator[tuple[Array, Array, float]]:
        """z and the residuals as (groups, size, ...), for groups of one size at a time, and how
        many groups each stands for."""
        counts, order = np.bincount(codes), np.argsort(codes, kind="stable")
        starts, rng = np.cumsum(counts) - counts, self.study.rng("noise groups")
        for size in np.unique(counts[counts > 0]).tolist():
            own = starts[counts == size]
            wanted = math.ceil(len(own) * max(MOST_ROWS, SAMPLED_GROUPS * size) / len(codes))
            members = order[rng.permutation(own)[:wanted, None] + np.arange(size)]
            stands_for = len(own) / len(members)
            if size > len(self.fit.spectrum) + 1:
                yield from ((*self._reduced(one), stands_for) for one in members)
                continue
            step = max(1, batch_size(4 * self.study.store.dim) // size)
            for some in np.split(members, range(step, len(members), step)):
                yield *self._take(some), stands_for

    def _reduced(self, members: np.ndarray) -> tuple[Array, Array]:
        """A large group, as no more rows than z has columns, with the same zᵀz and zᵀe."""
        xp = self.study.device.xp
        gram: Array = 0
        cross: Array = 0
        for z, residuals in map(self._take, batches(members, 2 * self.study.store.dim)):
            gram, cross = gram + z.T @ z, cross + z.T @ residuals
        values, vectors = eigh(gram)
        kept = values > len(values) * xp.finfo(values.dtype).eps * values[-1]
        root, vectors = values[kept][:, None] ** 0.5, vectors[:, kept].T
        return (root * vectors)[None], (vectors @ cross / root)[None]

    def _by_group(
        self, codes: np.ndarray, terms_of: Callable[[Array, Array], Terms]
    ) -> tuple[np.ndarray, np.ndarray, list[float]]:
        """Over these groups: the sums (3, parts, k) that are low, middle and high; the sums of the
        squares (parts, k) of the last; and each part's concentration."""
        device, xp = self.study.device, self.study.device.xp
        sums: Array = 0
        squares: Array = 0
        sampled, n_groups = [], len(groups.occurring(codes))
        for z, residuals, stands_for in self._groups(codes):
            weights, vectors, scalars = _in_groups(terms_of, z[..., :-1], residuals)
            # Leaving a group out multiplies its residuals by (I - H)⁻¹. The weights take that.
            margin = 1 + float(xp.finfo(z.dtype).eps) ** 0.5
            without = xp.linalg.inv(margin * device.eye(z.shape[1]) - z @ z.mT) @ weights
            found = [_summed(*one) for one in _estimates(weights, without, vectors, scalars)]
            sums = sums + stands_for * np.stack([one[:3] for one in found], axis=1)
            squares = squares + stands_for**2 * np.stack([one[3] for one in found])
            every = math.ceil(n_groups / stands_for / SAMPLED_GROUPS)
            mixed = xp.sum(without[::every], axis=2)[:, None]
            sampled.append([to_numpy((mixed @ one[::every])[:, 0]) for one in vectors])
        concentrations = [_concentration(np.concatenate(own)) for own in zip(*sampled, strict=True)]
        return sums, squares, concentrations + [1.0] * len(scalars)


def _in_groups(terms_of: Callable[[Array, Array], Terms], z: Array, residuals: Array) -> Terms:
    """The terms of (groups, size, ...) arrays. Their rows go in as one matrix, since NumPy would
    multiply a stack of small ones each by itself."""
    xp, (count, size, _) = namespace(z), z.shape
    terms = terms_of(*(xp.reshape(one, (count * size, one.shape[2])) for one in (z, residuals)))

    def grouped(rows: Array) -> Array:
        return xp.reshape(rows, (count, size, rows.shape[1]))

    return Terms(grouped(terms.weights), *(list(map(grouped, part)) for part in terms[1:]))


def _estimates(
    weights: Array, without: Array, vectors: list[Array], scalars: list[Array]
) -> Iterator[tuple[Array, Array, Array]]:
    """For each part, the low, middle and high estimate (groups, k) of each group's noise."""
    xp = namespace(weights)
    dots = partial(xp.einsum, "gik,gik->gk")
    for vector in vectors:
        gram = vector @ vector.mT
        moved = gram @ weights
        yield dots(weights, moved), dots(without, moved), dots(without, gram @ without)
    for scalar in scalars:
        inside, outside = dots(weights, scalar), dots(without, scalar)
        yield inside * inside, inside * outside, outside * outside


def _summed(*estimates: Array) -> np.ndarray:
    """(4, k): the three estimates' sums over the groups, and that of the last one's squares."""
    low, middle, high = (to_numpy(one).astype(float, copy=False) for one in estimates)
    return np.stack(
        [low.sum(axis=0), middle.sum(axis=0), high.sum(axis=0), column_dots(high, high)]
    )


def noise_seconds(study: Study, products: int) -> float:
    """Roughly what two CPU cores take over the study's arms, if the terms of all d directions take
    this many products of a row with a d x d matrix."""
    rows = min(study.store.n_rows, MOST_ROWS)
    return 1 + 6 * (products + 1) * len(study.arms) * rows * study.store.dim**2 / LARGE_FLOPS


def _concentration(draws: np.ndarray) -> float:
    """tr V²/(tr V)², from independent rows whose covariances are multiples of V."""
    products = draws.astype(float) @ draws.T
    lengths, apart = np.diagonal(products), ~np.eye(len(draws), dtype=bool)
    pairs = np.outer(lengths, lengths)[apart].sum()
    return float((products[apart] ** 2).sum() / pairs) if pairs > 0 else 1.0
