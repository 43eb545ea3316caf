"""How an operator's modes hold on held-out rows.

A mode is a left eigenvector g, with gᵀW = λgᵀ, so it predicts Yg = λXg. The residual of that is
ResDMD's (Colbrook and Townsend 2024, Rigorous data-driven computation of spectral properties of
Koopman operators for dynamical systems, arXiv:2111.14889), taken here on held-out rows.
"""

from collections.abc import Iterator

import numpy as np
import scipy.special

from core.fits.linear.bootstrap_refits import Factored
from core.fits.linear.ridge_fits import answer_basis, ridge_fits, whole_fit
from core.numerics.device import to_numpy
from core.numerics.linear.patterns import covariance_root, let_through
from core.numerics.linear.projection import columns_within
from core.numerics.linear.ridge import Ridge
from core.numerics.ratios import ratio
from core.numerics.spectral.eigen import conjugates
from core.operators.column_scales import input_rounding
from core.operators.modes import Modes
from core.operators.operator import is_imported, operator_of
from core.operators.truncation import SIZES, Truncation
from core.scoring.scores import r_squared
from core.study.imported import has_new_rows
from core.study.intervals import LEVEL, Bootstrap
from core.study.study import Study

MOST_SLOPES = 256
LEAST_COPIED = 1e-6  # eigenvalues are divided by it


def _matched(truncation: Truncation, modes: Modes, fit: Ridge) -> tuple[np.ndarray, np.ndarray]:
    """The fit's own eigenvalue (modes,) and unit g (d, modes) for each mode, in scaled coordinates.
    NaN for a mode that has no match."""
    operator = truncation.of(Factored.of(fit))
    eigen, own = modes.found_in(operator.core, vectors=True)
    loadings, h = to_numpy(operator.loadings), eigen.vectors[:, own[own >= 0]]
    g = np.full((len(loadings), len(own)), np.nan, h.dtype)
    g[:, own >= 0] = loadings @ h.real + 1j * (loadings @ h.imag)
    return np.where(own >= 0, eigen.at(own), np.nan), g * (1 / np.linalg.norm(g, axis=0))


def _projected(
    study: Study, truncation: Truncation, fold: int, fit: Ridge, g: np.ndarray
) -> Iterator[list[np.ndarray]]:
    """Xg and Yg (rows, modes) of the fold's held-out rows, centred on its training means."""
    # Complex columns are held as their real parts beside their imaginary parts.
    read = study.device.put(np.hstack([g.real, g.imag])) / truncation.scale[:, None]
    basis, inputs = answer_basis(study, fold), study.inputs(truncation.arm)
    written = columns_within(basis, read)
    for rows, y in study.answers.blocks(study.split.test[fold]):
        parts = (inputs.take(rows) - fit.mean_x) @ read, (y - fit.mean_y) @ written
        halves = (np.split(to_numpy(part).astype(float), 2, axis=1) for part in parts)
        yield [real + 1j * imag for real, imag in halves]


def residuals(truncation: Truncation, modes: Modes) -> tuple[np.ndarray, np.ndarray]:
    """‖Yg - λXg‖/‖Xg‖ and 1 - ‖Yg - λXg‖²/‖Yg‖² over all folds, for each fold's own λ and g."""
    study, sums = truncation.study, np.full((3, len(modes.values)), np.nan)
    if has_new_rows(study):
        fits = operator_of(study, truncation.arm).fold_fits

        def of_fold(fold: int) -> np.ndarray:
            values, g = _matched(truncation, modes, fits[fold])
            blocks = _projected(study, truncation, fold, fits[fold], g)
            return np.sum([(np.abs([y - values * x, x, y]) ** 2).sum(axis=1) for x, y in blocks], 0)

        sums = np.sum(list(study.map(of_fold, study.split.scoring_folds, on_host=True)), axis=0)
    errors, inputs, answers = sums + sums[:, conjugates(modes.values)]
    return np.sqrt(ratio(errors, inputs)), r_squared(errors, answers)


def copy_eigenvalues(truncation: Truncation, modes: Modes) -> np.ndarray:
    """(modes,) the eigenvalue that the fit would give each mode, had the map been the identity."""
    study = truncation.study
    if is_imported(study):
        return np.full(len(modes.values), np.nan)
    fit = whole_fit(study, truncation.arm)
    root = to_numpy(covariance_root(fit) / truncation.scale[:, None])
    g = _matched(truncation, modes, fit)[1]
    variance = (root.T @ g.real) ** 2 + (root.T @ g.imag) ** 2
    rounding = input_rounding(study, truncation.arm) @ np.abs(g) ** 2
    copied = ratio(to_numpy(let_through(fit)) @ variance - rounding, variance.sum(axis=0))
    return copied.clip(LEAST_COPIED)


def unseen_slopes(
    truncation: Truncation, modes: Modes, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The complex slope of Yg on Xg, on inputs that g was not fitted to, and its margin of error in
    the real and in the imaginary part. NaN but for the first 256 of the `wanted` modes.

    The slope is free of the penalty, and of the noise that g was fitted to: equal eigenvalues that
    noise has split into a complex pair have a real slope. The margins allow for testing every
    mode, at every size of truncation.
    """
    slopes, margins = np.full((2, len(wanted)), complex(np.nan, np.nan))
    chosen = np.flatnonzero(wanted & (modes.values.imag >= 0))[:MOST_SLOPES]
    if not len(chosen) or not (study := truncation.study.unseen(truncation.arm)).can_split:
        return slopes, margins
    fits, partners = ridge_fits(study, truncation.arm), conjugates(modes.values)[chosen]

    def of_fold(fold: int) -> np.ndarray:
        values, g = (part[..., chosen] for part in _matched(truncation, modes, fits[fold]))
        g = np.where((values.imag < 0) & (partners != chosen), g.conj(), g)
        blocks = _projected(study, truncation, fold, fits[fold], g)
        products = (np.stack([x.conj() * y, x.conj() * x], axis=1) for x, y in blocks)
        return np.concatenate(list(products)).astype(np.complex128)

    products = np.concatenate(list(study.map(of_fold, range(len(fits)), on_host=True)))
    parts = np.stack([products[:, 0].real, products[:, 0].imag, products[:, 1].real], axis=1)
    bootstrap, total = Bootstrap.over(study, study.split.scored), parts.sum(axis=0)
    resampled = bootstrap.sums(parts)
    spread = np.nan_to_num(ratio(resampled[:, :2], resampled[:, 2:]) - ratio(total[:2], total[2]))
    tests = len(chosen) * (1 if truncation.is_whole else len(SIZES))
    t = scipy.special.stdtrit(bootstrap.n_groups - 1, 1 - (1 - LEVEL) / tests)
    (real, imag), half = ratio(total[:2], total[2]), t * np.sqrt((spread**2).mean(axis=0))
    slopes[partners], slopes[chosen] = real - 1j * imag, real + 1j * imag * (partners != chosen)
    margins[partners] = margins[chosen] = half[0] + 1j * half[1]
    return slopes, margins
