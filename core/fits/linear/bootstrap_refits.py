"""Refits of an arm's operator to bootstrap samples of groups, at its own penalty and z-scoring."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import scipy.special

from core.fits.linear.ridge_fits import answer_basis, coordinates, fitted_ridge, whole_fit
from core.numerics.device import Array, like, sum_by, to_numpy
from core.numerics.lapack import solve
from core.numerics.linear.ridge import Ridge
from core.study.folds import oversized
from core.study.groups import occurring
from core.study.imported import OWN_UNIT
from core.study.intervals import LEVEL
from core.study.states import States, batches
from core.study.steps import Pieces, shared_fit
from core.study.study import Study

T = TypeVar("T")

REFITS = 20
QUICK_REFITS = 7


@dataclass(frozen=True)
class Factored:
    """W = (loadings @ coefficients)ᵀ, with factors (d, r) and (r, d). `at_mean` (d,) is the
    prediction at the mean input of the fit that gave `loadings`, in `Study.answers` coordinates."""

    loadings: Array
    coefficients: Array
    at_mean: Array

    @classmethod
    def of(cls, fit: Ridge) -> "Factored":
        return cls(fit.loadings, fit.cross / (fit.spectrum + fit.penalty)[:, None], fit.mean_y)

    @property
    def core(self) -> np.ndarray:
        """K (r, r) on the host, with W's non-zero eigenvalues. If K h = λh, then g = loadings h
        has gᵀW = λgᵀ. If Kᵀh = λh, then v = coefficientsᵀ h has Wv = λv."""
        return to_numpy(self.coefficients @ self.loadings)

    def __matmul__(self, directions: Array) -> Array:
        """W times the columns of `directions`."""
        return self.coefficients.T @ (self.loadings.T @ directions)


def _resampled_units(study: Study, arm: str) -> dict[str, np.ndarray]:
    """The fit rows' codes for the arm's own groups, and for the other kind where that repeats too.
    A query-averaged input is tied to its prefix's queries, which therefore stay as they are."""
    rows, own = study.rows, OWN_UNIT.get(arm, "prefix")
    units = {own: rows.groups(own)[rows.fit]}
    if rows.query is not None and arm != "query_averaged":
        for unit in ("prefix", "query"):
            codes = rows.groups(unit)[rows.fit]
            units |= {unit: codes} if len(occurring(codes)) < len(codes) else {}
    return units


def row_weights(study: Study, arm: str) -> Iterator[np.ndarray]:
    """Per refit, how often each of the fit rows counts.

    Prefixes and queries are resampled independently, and a row counts as often as the product of
    its two counts (Owen 2007, The pigeonhole bootstrap). A group too large for a fold is in every
    refit, as it is in every training set, and is resampled within.
    """
    rows, n_folds, rng = study.rows, study.settings.n_folds, study.rng("refits", arm)
    units, strata = _resampled_units(study, arm), []
    within = {"prefix": rows.context if rows.query is None else rows.query, "query": rows.prefix}
    for unit, codes in units.items():
        large = oversized(codes, n_folds)
        large &= len(occurring(codes[~large])) >= n_folds
        strata += [(~large, codes), *([(large, within[unit][rows.fit])] if len(units) == 1 else [])]
    for _ in range(n_refits(study)):
        weights = np.ones(len(rows.fit))
        for stratum, codes in strata:
            present, member = np.unique(codes[stratum], return_inverse=True)
            drawn = rng.choice(len(present), len(present))
            weights[stratum] *= np.bincount(drawn, minlength=len(present))[member]
        yield weights


def n_refits(study: Study) -> int:
    return QUICK_REFITS if study.settings.quick else REFITS


class _Refitter:
    """Weighted ridge in the whole fit's coordinates z, which are computed once per input."""

    def __init__(self, study: Study, arm: str) -> None:
        self.study, self.fit = study, whole_fit(study, arm)
        self.basis = answer_basis(study, 0, whole=True)
        inputs = study.inputs(arm)
        distinct, self.entry = inputs.distinct(study.rows.fit)
        runs = list(batches(distinct, inputs.dim))
        blocks = study.map(lambda rows: coordinates(self.fit, inputs, rows), runs)
        shape = (len(distinct), len(self.fit.spectrum))
        self.z = States(map(to_numpy, blocks), shape, study.device, study.bank.scratch)

    def __call__(self, weights: np.ndarray) -> Factored:
        device, fit, n = self.study.device, self.fit, max(weights.sum(), 1)
        drawn = np.flatnonzero(weights)
        runs = list(batches(drawn[np.argsort(self.entry[drawn], kind="stable")], len(fit.mean_y)))
        mean_z, mean_y = device.zeros(self.z.dim), device.zeros(len(fit.mean_y))
        for run in runs:
            mean_z += device.put(weights[run] / n) @ self.z.take(self.entry[run])
        gram, cross = fit.penalty * device.eye(self.z.dim), device.zeros(*fit.cross.shape)
        for run in runs:
            entries, own = np.unique(self.entry[run], return_inverse=True)
            y = self.study.answers.take(self.study.rows.fit[run]) - fit.mean_y
            sums = sum_by(y * device.put(weights[run, None]), own, len(entries))
            z = self.z.take(entries) - mean_z
            cross += z.T @ sums
            mean_y += device.xp.sum(sums, axis=0) / n
            z *= device.put(np.bincount(own, weights[run])[:, None] ** 0.5)
            gram += z.T @ z
        if self.basis is not None:
            cross = cross @ self.basis @ self.basis.T
        coefficients = solve(gram, cross)
        centre = mean_z + like(self.z.origin, mean_z)
        return Factored(fit.loadings, coefficients, fit.mean_y + mean_y - centre @ coefficients)


@shared_fit("bootstrap refits", builds_on=lambda study, arm: [fitted_ridge.task(study, arm, True)])
def fitted_refits(study: Study, arm: str) -> Pieces:
    for refit in study.map(_Refitter(study, arm), list(row_weights(study, arm))):
        yield "coefficients", refit.coefficients[None]
        yield "at_mean", refit.at_mean[None]


def map_refits(study: Study, arm: str, function: Callable[[Factored], T]) -> Iterator[T]:
    """`function` of each bootstrap refit of the fitted operator, on the device. An imported one
    has none. Their task is `fitted_refits.task(study, arm)`."""
    arrays, loadings = fitted_refits(study, arm), whole_fit(study, arm).loadings

    def of_refit(index: int) -> T:
        parts = (study.device.put(arrays[name][index]) for name in ("coefficients", "at_mean"))
        return function(Factored(loadings, *parts))

    return study.map(of_refit, range(n_refits(study)), on_host=True)


def refit_interval(estimate: np.ndarray | float, deviations: np.ndarray) -> np.ndarray:
    """(..., 2) bounds: the estimate ± Student's t times the root mean square of the refits'
    `deviations` (refits, ...) from it. The refits are too few to have a 2.5th percentile."""
    t = scipy.special.stdtrit(len(deviations), (1 + LEVEL) / 2)
    half = t * np.sqrt(np.mean(deviations**2, axis=0))
    return np.stack([estimate - half, estimate + half], axis=-1)


def hull(*intervals: np.ndarray) -> np.ndarray:
    """The least (..., 2) bounds that hold the first interval, and each other that is known."""
    bounds = np.concatenate(intervals, axis=-1)
    widest = np.stack([np.fmin.reduce(bounds, axis=-1), np.fmax.reduce(bounds, axis=-1)], axis=-1)
    return np.where(np.isnan(intervals[0]), np.nan, widest)
