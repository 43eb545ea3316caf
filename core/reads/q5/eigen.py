"""`eigen`: the operator's eigenvalues, and which are steady and predictive enough to read."""

from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.bootstrap_refits import Factored, hull, map_refits, refit_interval
from core.fits.linear.frames import frame_of, frame_task
from core.fits.linear.ridge_fits import answer_basis, fitted_ridge, whole_fit
from core.numerics.device import squared_norms, to_numpy
from core.numerics.linear.patterns import copying_response
from core.numerics.spectral.eigen import conjugates
from core.operators import truncation as truncations
from core.operators.column_scales import scales_of
from core.operators.fates import MOST_GAIN_CHANGE
from core.operators.modes import (
    GATE_THRESHOLDS,
    MOST_MOVE,
    Modes,
    Stability,
    eigen_gates,
    mode_tasks,
    stabilities,
)
from core.operators.operator import basis_kept, is_imported, operator_gates, operator_of
from core.operators.truncation import SIZES, SubspaceSettings, Truncation, sizes_of
from core.reads.q5.mode_scores import copy_eigenvalues, residuals, unseen_slopes
from core.scoring.map_gates import directions_gate
from core.study.gate import Gate, certified
from core.study.intervals import with_bounds
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study

LEAST_MODE_R2 = 0.05
FOLLOWED_BY_SIZE = 4
# The pseudospectrum's grid, in spectral radii. The lower half-plane mirrors the upper.
GRID_REAL = np.linspace(-1.4, 1.4, 49)
GRID_IMAG = np.linspace(0, 1.4, 25)

OUTPUTS = truncations.OUTPUTS | {
    "subspace_passed": Output("Passes the gate", "Whether the map whose modes are given does"),
    "subspace_change": Output("Change between refits", "That map's ‖ΔW P‖₂ in the median refit"),
    "eigenvalue_real": Output("Real part", "Of each mode of that map, by falling modulus"),
    "eigenvalue_imag": Output("Imaginary part", "Modes past `rank` are 0"),
    "copy_eigenvalue": Output(
        "Eigenvalue of an exact copy", "What the fit would give the mode if the map were I"
    ),
    "unseen_real": Output("Real part on unseen inputs", "Of the slope of Yg on Xg there"),
    "unseen_imag": Output("Imaginary part on unseen inputs", "Near 0 where noise made the pair"),
    "move": Output("Move", "A mode's median distance from its match in the refits"),
    "residual": Output("Residual", "‖Yg - λXg‖/‖Xg‖ on held-out rows. Part of it is noise"),
    "mode_r2": Output("Held-out R²", "1 - ‖Yg - λXg‖²/‖Yg‖² on those rows"),
    "verdict": Output(
        "Verdict", "`copied`, `re-weighted`, `flipped`, `rotated`, `inconclusive` or `withheld`"
    ),
    "certified": Output(
        "Certified",
        "No gate fails, `move` < |λ|/10, `mode_r2` > 0.05, the mode holds on unseen inputs, and "
        "if it is complex, it is shown to rotate",
    ),
    "n_steady": Output("Steady modes", "Those that meet all of that but the last"),
    "n_rotating_pairs": Output("Rotating pairs", "Conjugate pairs whose verdict is `rotated`"),
    "rank": Output("Rank", "How many modes are not 0"),
    "spectral_radius": Output("Spectral radius", "The largest modulus"),
    "leading_modes": Output("Leading modes", "Those with at least half of it"),
    "positive_real_mass": Output("Positive-real mass", "The share of Σ|λ| with a real part over 0"),
    "pseudospectrum": Output(
        "Least singular value of zI − W",
        "At z = `spectral_radius` × (`grid_real` + i `grid_imag`), approached from above",
    ),
    "real_by_size": Output("Real part", "Of the top 4 modes of the map truncated to each `k`"),
    "imag_by_size": Output("Imaginary part", "Likewise. NaN where the whole operator is given"),
    "ratio_by_size": Output("Move over move allowed", "`median_ratio` at each `k` tried"),
    "gate_passed": Output("Whole operator passes", "`median_ratio` < 1"),
    "median_ratio": Output("Move over move allowed", "In the worse of the two middle refits"),
    "gate_ratio": Output("Move over move allowed", "Of the whole operator, in each refit (`bag`)"),
    "leading_move": Output("Largest leading move", "Of the whole operator, in each refit"),
    "operator_change": Output("Change in the operator", "‖ΔW‖₂ of each refit"),
    "copying": Output("Copying score", "trace(W)/d of the whole operator, which ridge shrinks"),
    "copy_copying": Output("Copying score of an exact copy", "The same if the map were I"),
    "zero_copying_band": Output("Copying score of zero", "The 95% range that noise alone gives"),
    "relative_copying": Output(
        "Copying, as a share of an exact copy's", "`copying` over `copy_copying`: 1 for a copy"
    ),
    "normality_gap": Output("Normality gap", "‖WWᵀ - WᵀW‖_F/‖W‖_F²; 0 for a normal operator"),
    "symmetric_share": Output(
        "Symmetric share",
        "‖(M + Mᵀ)/2‖²/‖M‖² for M = Σ^-½ W Σ^½, Σ being the input's Ledoit-Wolf covariance; "
        "about ½ for a random M",
    ),
    "singular_value": Output("Singular value", "Of the whole operator"),
}


def _tasks(study: Study) -> list[Task]:
    tasks = [*mode_tasks(study), *(frame_task(study, arm) for arm in study.arms)]
    splittable = () if is_imported(study) else (a for a in study.arms if study.unseen(a).can_split)
    return [*tasks, *(fitted_ridge.task(study.unseen(arm), arm, False) for arm in splittable)]


@read(
    "eigen",
    question="q5",
    asks="Which directions does the map copy, flip or rotate?",
    settings=SubspaceSettings,
    version=5,
    outputs=OUTPUTS,
    builds_on=_tasks,
    seconds=lambda study: 3 + study.store.dim**2 * (2.6e-10 * study.store.n_rows + 1.2e-5),
)
def eigen(study: Study) -> Findings:
    per_arm, gates = [], [*operator_gates(study), *basis_kept(study), *scales_of(study).gates()]
    if study.can_split and not is_imported(study):
        gates.append(directions_gate(study.split, "eigenvectors"))
    for arm in study.each(study.arms):
        given, tried = stabilities(study, arm)
        whole = (
            tried[0] if tried[0].truncation.is_whole else Stability.of(Truncation.whole(study, arm))
        )
        parts = _of_given(given) | _per_mode(given) | _by_size(given, tried) | _of_whole(whole)
        per_arm.append(xr.Dataset(parts | _copying(study, arm)))
        gates += [*eigen_gates(given), *([_modes_followed(given)] if given.refitted else [])]
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(
        arm=list(study.arms),
        mode=np.arange(study.store.dim),
        component=np.arange(study.store.dim),
        k=list(SIZES),
        grid_real=GRID_REAL,
        grid_imag=GRID_IMAG,
    )
    permitted = certified(result, gates)
    result["verdict"] = result["verdict"].where(permitted, "withheld")
    result["certified"] &= permitted
    result["n_steady"] *= permitted
    result["n_rotating_pairs"] = (result["verdict"] == "rotated").sum("mode") // 2
    return result.assign_attrs(GATE_THRESHOLDS, least_mode_r2=LEAST_MODE_R2), gates


def _of_given(stability: Stability) -> dict[str, Any]:
    """Of the map whose modes are given, be it whole or truncated."""
    modes, study = stability.modes, stability.truncation.study
    moduli, shifts = np.abs(modes.values), modes.radius * (GRID_REAL + 1j * GRID_IMAG[:, None])
    start = study.rng("pseudospectrum").standard_normal(study.store.dim)
    least = modes.schur.least_singular_values(shifts.ravel(), start).reshape(shifts.shape)
    return stability.truncation.variables() | {
        "subspace_passed": stability.passed,
        "subspace_change": np.median(stability.changes),
        "spectral_radius": modes.radius,
        "rank": len(moduli),
        "leading_modes": modes.leading.sum(),
        "positive_real_mass": moduli[modes.values.real > 0].sum() / (moduli.sum() or np.nan),
        "pseudospectrum": (("grid_imag", "grid_real"), least),
    }


def _of_whole(stability: Stability) -> dict[str, Any]:
    whole, modes = stability.truncation, stability.modes
    singular = to_numpy(whole.singular.values).astype(float)
    return {
        "gate_passed": stability.passed,
        "median_ratio": _finite(np.array(stability.median_ratio)),
        "gate_ratio": ("bag", _finite(stability.ratios)),
        "leading_move": ("bag", stability.leading_moves),
        "operator_change": ("bag", stability.changes),
        "normality_gap": modes.schur.commutator_norm / ((singular**2).sum() or np.nan),
        "symmetric_share": _symmetric_share(whole.study, whole.arm),
        "singular_value": ("component", _padded(singular, whole.size, 0)),
    }


def _by_size(given: Stability, tried: list[Stability]) -> dict[str, Any]:
    """How the top modes move as more input directions are kept."""
    study, arm = given.truncation.study, given.truncation.arm
    values = np.full((len(SIZES), FOLLOWED_BY_SIZE), complex(np.nan, np.nan))
    for size in () if given.truncation.is_whole else sizes_of(study, arm):
        top = Modes.of(Truncation(study, arm, size)).values[:FOLLOWED_BY_SIZE]
        values[SIZES.index(size), : len(top)] = top
    ratios = {one.truncation.size: one.median_ratio for one in tried if not one.truncation.is_whole}
    return {
        "real_by_size": (("k", "place"), values.real),
        "imag_by_size": (("k", "place"), values.imag),
        "ratio_by_size": ("k", _finite(np.array([ratios.get(k, np.nan) for k in SIZES]))),
    }


def _copying(study: Study, arm: str) -> dict[str, Any]:
    """trace(W)/d, beside what the same fit gives for the identity and for zero."""
    dim, singular = study.store.dim, operator_of(study, arm).singular
    copying, copy = float(to_numpy(singular.values @ singular.cosines)) / dim, np.nan
    deviations = spread = np.array([np.nan])

    def score(refit: Factored) -> float:
        return float(study.device.xp.sum(refit.loadings.T * refit.coefficients)) / dim

    if not is_imported(study):
        fit, basis = whole_fit(study, arm), answer_basis(study, 0, whole=True)
        copy = fit.degrees_of_freedom / dim
        if basis is not None:
            copy = float(study.device.xp.sum(basis * copying_response(fit, basis))) / dim
        deviations = np.array(list(map_refits(study, arm, score))) - copying
        # A refit has fewer distinct inputs, and is shrunk more. That is no noise.
        spread = deviations - deviations.mean()
    return {
        "copying": copying,
        "copying_interval": with_bounds((), refit_interval(copying, deviations)),
        "copy_copying": copy,
        "zero_copying_band": with_bounds((), refit_interval(0, spread)),
        "relative_copying": copying / (copy or np.nan),
        "relative_copying_interval": with_bounds(
            (), refit_interval(copying, spread) / (copy or np.nan)
        ),
    }


def _per_mode(stability: Stability) -> dict[str, Any]:
    """Modes beyond the rank are exactly 0, and have no move, interval or residual."""
    truncation, modes = stability.truncation, stability.modes
    values, dim = modes.values, truncation.study.store.dim
    move, (residual, r2) = np.median(stability.moves, axis=0), residuals(truncation, modes)
    steady = stability.passed & (move < MOST_MOVE * np.abs(values)) & (r2 > LEAST_MODE_R2)
    slopes, margins = unseen_slopes(truncation, modes, steady)
    clear = [part(slopes) * np.sign(part(values)) > part(margins) for part in (np.real, np.imag)]
    steady &= clear[0] | clear[1]
    copy, variables, bounds = copy_eigenvalues(truncation, modes), dict[str, Any](), []
    for name, part in (("real", np.real), ("imag", np.imag)):
        squares = np.where(np.isnan(stability.shifts), np.nan, part(stability.shifts) ** 2)
        deviations = np.sqrt((squares + squares[:, conjugates(values)]) / 2)
        fitted, unseen = (refit_interval(part(one), deviations) for one in (values, slopes))
        bounds.append(hull(fitted, fitted / copy[:, None], unseen))
        variables[f"eigenvalue_{name}"] = "mode", _padded(part(values), dim, 0)
        variables[f"eigenvalue_{name}_interval"] = with_bounds("mode", _padded(bounds[-1], dim))
        variables[f"unseen_{name}"] = "mode", _padded(part(slopes), dim)
    rotates = clear[1] & (bounds[1].prod(axis=1) > 0)
    verdicts = np.where(steady, _verdicts(values, rotates, *bounds), "inconclusive")
    per_mode = {"move": _finite(move), "residual": residual, "mode_r2": r2, "copy_eigenvalue": copy}
    return variables | {
        **{name: ("mode", _padded(own, dim)) for name, own in per_mode.items()},
        "verdict": ("mode", _padded(verdicts.astype(object), dim, "inconclusive")),
        "certified": ("mode", _padded(steady & (rotates | (values.imag == 0)), dim, False)),
        "n_steady": steady.sum(),
    }


def _verdicts(
    values: np.ndarray, rotates: np.ndarray, real: np.ndarray, imag: np.ndarray
) -> np.ndarray:
    """From the intervals (modes, 2) of the `real` and `imag` parts."""
    (low, high), straight = real.T, np.abs(imag).max(axis=1) <= MOST_GAIN_CHANGE * np.abs(values)
    least, most = 1 - MOST_GAIN_CHANGE, 1 + MOST_GAIN_CHANGE
    rules = {
        "rotated": rotates,
        "copied": straight & (least <= low) & (high <= most),
        "re-weighted": straight & (low > 0) & ((high < least) | (low > most)),
        "flipped": straight & (high < 0),
    }
    return np.select(list(rules.values()), list(rules), "inconclusive")


def _symmetric_share(study: Study, arm: str) -> float:
    """‖(M + Mᵀ)/2‖²/‖M‖² for M = Σ^(-1/2) W Σ^(1/2), Σ being the covariance of the arm's input."""
    singular, put = operator_of(study, arm).singular, study.device.put
    if not singular.rank:
        return np.nan
    frame = frame_of(study, arm)
    written = put(frame.sigma_inv_sqrt) @ (singular.written * singular.values)
    whitened = written @ (put(frame.sigma_sqrt) @ singular.read).T
    return float(squared_norms(whitened + whitened.T).sum() / squared_norms(2 * whitened).sum())


def _modes_followed(stability: Stability) -> Gate:
    followed, rank = np.isfinite(np.median(stability.moves, axis=0)).sum(), len(stability.moves.T)
    arm = stability.truncation.arm
    if followed == rank:
        sentence = f"All {rank:,} non-zero modes are followed through the refits."
        return Gate("Modes followed", "pass", followed, sentence, arm)
    sentence = (
        f"Of {rank:,} non-zero modes, {followed:,} of the largest are followed through the refits, "
        "enough to decide the gate. The others are listed, but cannot be certified."
    )
    finding = "Small modes are not tested"
    return Gate("Modes followed", "caution", followed, sentence, arm, finding=finding)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _padded(values: np.ndarray, length: int, fill: Any = np.nan) -> np.ndarray:
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), fill)])
