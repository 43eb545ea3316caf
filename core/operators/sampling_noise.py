"""The sampling noise in what a fitted operator does to given directions.

For a true map M, ridge gives Wv = M S v + Σᵢ aᵢ eᵢ. S is what the fit makes of an exact copy, aᵢ is
the weight that it gives row i, and eᵢ is that row's noise. `Probe` all but removes the penalty, so
that S v is near v, and measures the last term with a cluster-robust (sandwich) estimate. Rows that
share a prefix or a query may share their noise, so the estimate is by prefix plus by query less by
both (Cameron, Gelbach and Miller 2011, Robust Inference with Multiway Clustering).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import scipy.special

from core.fits.linear.ridge_fits import coordinates, whole_fit
from core.numerics.device import Array, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.linear.patterns import copying_response, let_through
from core.numerics.linear.ridge import Ridge
from core.numerics.row_array import RowArray
from core.operators.column_scales import input_rounding, scaled_fit, scales_of
from core.operators.noise_rows import MultipliedRows, parted
from core.operators.noise_terms import TermsOf, concentration_of, group_sums, sampled_noise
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

    def noise(
        self, on_inputs: Array, on_residuals: Array, terms_of: TermsOf
    ) -> list[SamplingNoise]:
        """For each set of terms in turn: that of each of its `vectors`, and then of its `scalars`.

        `terms_of` takes the `Products` of rows with `on_inputs` (r, any) and `on_residuals`
        (d, any). Weights must be linear in the inputs and the rest in the residuals, or the
        other way round.
        """
        study, rows = self.study, self.study.rows
        codings = [rows.prefix[rows.fit]]
        if rows.query is not None:
            codings += [rows.query[rows.fit], groups.pair_codes(codings[0], rows.query[rows.fit])]
        shared = len(codings) > 1 and len(rows.fit) <= MOST_ROWS
        multiplied = MultipliedRows(study, self._rows, on_inputs, on_residuals, shared)
        found = (self._by_group(codes, multiplied, terms_of) for codes in study.each(codings))
        sums, squares, concentrations = zip(*found, strict=True)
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
            z, residuals = parted(study, self._rows[run])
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
            distinct, inverse = inputs.distinct(rows[run])
            z, at = coordinates(raw, inputs, distinct) / root, study.device.put(inverse)
            residuals = study.answers.take(rows[run]) / scale - (z @ cross + fit.mean_y)[at]
            z = z[at]
            return xp.concat([z, study.device.zeros(len(run), 1) + fit.n**-0.5, residuals], axis=1)

        width = len(root) + 1 + inputs.dim
        if len(rows) > MOST_ROWS:
            return RowArray((len(rows), width), made)
        order = np.argsort(inputs.distinct(rows)[1], kind="stable")  # an input's rows together
        blocks = study.map(made, list(batches(order, width)))
        return stored(study, blocks, len(rows)).only(np.argsort(order))

    def _groups(self, codes: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """The members (groups, size) of a few groups of one size at a time, and how many groups
        each stands for. One that has more rows than z has columns comes alone."""
        counts, order = np.bincount(codes), np.argsort(codes, kind="stable")
        starts, rng = np.cumsum(counts) - counts, self.study.rng("noise groups")
        for size in np.unique(counts[counts > 0]).tolist():
            own = starts[counts == size]
            wanted = math.ceil(len(own) * max(MOST_ROWS, SAMPLED_GROUPS * size) / len(codes))
            members = order[rng.permutation(own)[:wanted, None] + np.arange(size)]
            large = size > len(self.fit.spectrum) + 1
            step = 1 if large else max(1, batch_size(4 * self.study.store.dim) // size)
            for some in np.split(members, range(step, len(members), step)):
                yield some, len(own) / len(members)

    def _by_group(
        self, codes: np.ndarray, rows: MultipliedRows, terms_of: TermsOf
    ) -> tuple[np.ndarray, np.ndarray, list[float]]:
        """Over these groups: the sums (3, parts, k) that are low, middle and high; the sums of the
        squares (parts, k) of the last; and each part's concentration."""
        device, xp, n_groups = self.study.device, self.study.device.xp, len(groups.occurring(codes))

        def of_some(some: tuple[np.ndarray, float]) -> tuple[Array, Array, list[Array]]:
            members, stands_for = some
            z, products = rows.of_groups(members)
            sets = [terms.grouped(*z.shape[:2]) for terms in terms_of(products)]
            # Leaving a group out multiplies its residuals by (I - H)⁻¹. The weights take that.
            margin = 1 + float(xp.finfo(z.dtype).eps) ** 0.5
            inverse = xp.linalg.inv(margin * device.eye(z.shape[1]) - z @ z.mT)
            found = xp.concat([group_sums(terms, inverse) for terms in sets], axis=1)
            every = math.ceil(n_groups / stands_for / SAMPLED_GROUPS)
            drawn = [one for terms in sets for one in sampled_noise(terms, inverse, every)]
            return stands_for * found[:3], stands_for**2 * found[3], drawn

        sums: Array = 0
        squares: Array = 0
        sampled = []
        for own_sums, own_squares, drawn in self.study.map(of_some, list(self._groups(codes))):
            sums, squares = sums + own_sums, squares + own_squares
            sampled.append(drawn)
        draws = (to_numpy(xp.concat(own)) for own in zip(*sampled, strict=True))
        return to_numpy(sums), to_numpy(squares), list(map(concentration_of, draws))


def noise_seconds(study: Study, products: int) -> float:
    """Roughly what two CPU cores take over the study's arms, if the terms of all d directions take
    this many products of a row with a d x d matrix."""
    rows = min(study.store.n_rows, MOST_ROWS)
    return 1 + 6 * (products + 1) * len(study.arms) * rows * study.store.dim**2 / LARGE_FLOPS
