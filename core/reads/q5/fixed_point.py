"""`fixed-point`: the one state that the affine map sends to itself, x* = (I - W)⁻¹b."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import components_task
from core.fits.linear.bootstrap_refits import (
    Factored,
    fitted_refits,
    hull,
    map_refits,
    n_refits,
    refit_interval,
)
from core.fits.linear.ridge_fits import answer_components, whole_fit
from core.numerics.device import squared_norms, to_numpy
from core.numerics.lapack import svd
from core.numerics.linear.patterns import let_through, patterns
from core.numerics.signs import signed
from core.numerics.spectral.eigen import product_norm
from core.operators import truncation as truncations
from core.operators.column_scales import input_rounding, scales_of
from core.operators.operator import (
    basis_kept,
    gate_tasks,
    is_imported,
    operator_gates,
    operator_of,
    unseen_context_gates,
    unseen_context_tasks,
)
from core.operators.sampling_noise import Probe
from core.operators.truncation import (
    SubspaceSettings,
    Truncation,
    candidates,
    input_components,
)
from core.scoring.baselines import PENALTY_FACTORS
from core.scoring.imported_gates import no_refits
from core.study.gate import Gate
from core.study.intervals import with_bounds
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study
from data import Refusal

# Without noise, rounding alone decides how near to 1 an eigenvalue of 1 comes.
LEAST_REACH = 0.01
MOST_SHIFT = 0.5  # in answer radii
NEIGHBOURS = 5
SHOWN_ANSWERS = 600

CLEAR_GATE, STEADY_GATE = "Spectrum clear of 1", "Steady fixed point"
OUTPUTS = truncations.OUTPUTS | {
    "point": Output("Fixed point", "x*, in the store's coordinates"),
    "margin": Output(
        "Least change that makes 1 an eigenvalue", "σ_min(I - W), within the kept directions"
    ),
    "reach": Output(
        "Error of the fit",
        "The median refit's change, weighed by how near to singular I - W is along each direction, "
        "plus `shrinkage`; at least 0.01",
    ),
    "shrinkage": Output("Shrinkage", "What the fit would take off an exact copy, weighed alike"),
    "condition_number": Output("Condition number", "Of I - W, within the kept directions"),
    "spread": Output("Move between refits", "The median distance of a refit's x* from x*"),
    "penalty_shift": Output("Move with the penalty", "At a tenth of it, and at ten times it"),
    "distance_from_mean": Output("Distance from the mean answer", "Of x*, in answer radii"),
    "nearest_row": Output("Nearest rows", "The five fit rows whose answers are nearest to x*"),
    "nearest_distance": Output("Distance", "From x* to each of those answers"),
    "nearest_text": Output("Nearest answers", "Their texts, if the store has them"),
    "answer_radius": Output("Answer radius", "An answer's root-mean-square distance from the mean"),
    "position": Output("Position", "Of x*: along the first answer component, and away from it"),
    "bag_position": Output("Position in each refit", "The same for each refit's x*"),
    "answer_position": Output("Position of an answer", "The same for up to 600 answers"),
}


def _operator(study: Study, arm: str) -> Factored:
    imported = is_imported(study)
    return Factored.of(operator_of(study, arm).as_fit if imported else whole_fit(study, arm))


def _conditioning(truncation: Truncation) -> dict[str, float]:
    """Whether the true map could have an eigenvalue of 1, within the kept directions.

    If it had, with W = M S + noise, then ‖noise R‖₂ + ‖(I - S) R‖₂ ≥ 1 for R = (I - W)⁻¹. `reach`
    is that sum times `margin`, 1/‖R‖₂. The store's own refits stand in for an imported one's.
    """
    study, arm, fit = truncation.study, truncation.arm, whole_fit(truncation.study, truncation.arm)
    kept = None if truncation.is_whole else to_numpy(truncation.vectors)

    def transposed(raw: Factored) -> np.ndarray:
        """(I - W)ᵀ."""
        own = truncation.of(raw)
        matrix = to_numpy(own.loadings @ own.coefficients) if kept is None else own.core
        return np.eye(len(matrix), dtype=matrix.dtype) - matrix

    sides, values, _ = svd(transposed(_operator(study, arm)))
    # Up to a rotation, which changes no norm, this is the margin times Rᵀ.
    inverse = (sides * (values[-1] / np.maximum(values, np.finfo(values.dtype).tiny))).T
    copy = Factored(fit.loadings, (patterns(fit) * let_through(fit)).T, None)
    shrinkage = 0.0 if is_imported(study) else product_norm(inverse, transposed(copy))
    if not is_imported(study):
        shrinkage += product_norm(inverse, _blur(study, arm, kept))
    if kept is None:
        first = inverse @ to_numpy(truncation.of(copy).loadings)
        noise = truncation.map_changes(lambda moved: product_norm(first, moved))
    else:
        noise = truncation.map_changes(lambda moved: product_norm(inverse, moved @ kept))
    return {
        "margin": float(values[-1]),
        "condition_number": float(values[0] / values[-1]) if values[-1] else np.inf,
        "shrinkage": shrinkage,
        "reach": max(float(np.median(noise)) + shrinkage, LEAST_REACH),
    }


def _blur(study: Study, arm: str, kept: np.ndarray | None) -> np.ndarray:
    """Σ⁻¹R, within the kept directions: what rounding of variance R takes off a copy's Wᵀ."""
    fit = Probe(study.having(basis="ambient"), arm).fit
    loadings, spectrum = to_numpy(fit.loadings), to_numpy(fit.spectrum)
    blur = fit.n * (loadings / (spectrum + fit.penalty)) @ loadings.T * input_rounding(study, arm)
    return blur if kept is None else kept.T @ blur @ kept


def _chosen(study: Study, arm: str, cloud: "_AnswerCloud") -> tuple[Truncation, xr.Dataset]:
    """The whole operator if its spectrum is clear of 1. Else the largest truncation whose spectrum
    is, and whose point holds still between refits; or the largest that is just clear."""
    tried, clear = [], []
    for truncation in candidates(study, arm):
        tried.append((truncation, found := _conditioning(truncation)))
        if found["margin"] > found["reach"]:
            clear.append((truncation, _of_arm(truncation, cloud).assign(found)))
            if truncation.is_whole or clear[-1][1]["spread"] <= MOST_SHIFT:
                return clear[-1]
    truncation, found = tried[0]
    return clear[0] if clear else (truncation, _of_arm(truncation, cloud).assign(found))


def _points(truncation: Truncation) -> tuple[np.ndarray, np.ndarray]:
    """In the store's coordinates: one per penalty factor, and one per refit. An imported operator
    has only its own."""
    study, arm = truncation.study, truncation.arm
    fit, scale = whole_fit(study, arm), scales_of(study).answers
    mean_x = to_numpy(fit.mean_x).astype(float) + study.inputs(arm).origin

    def point_of(raw: Factored) -> np.ndarray:
        """x̄ + (I - W)⁻¹(f(x̄) - x̄), which loses nothing to an offset, through the r x r core."""
        operator, step = truncation.of(raw), study.answers.raw(raw.at_mean) - mean_x
        core, along = operator.core.astype(float), step / scale @ to_numpy(operator.loadings)
        try:
            inner = np.linalg.solve(np.eye(len(core)) - core.T, along)
        except np.linalg.LinAlgError:
            return np.full(len(step), np.nan)
        return mean_x + step + inner @ to_numpy(operator.coefficients) * scale

    if is_imported(study):
        point = point_of(_operator(study, arm))
        unknown = np.full((n_refits(study), len(point)), np.nan)
        return np.where(np.equal(PENALTY_FACTORS, 1)[:, None], point, np.nan), unknown
    at_penalty = [point_of(Factored.of(fit.at(by * fit.penalty))) for by in PENALTY_FACTORS]
    return np.array(at_penalty), np.array(list(map_refits(study, arm, point_of)))


def _tasks(study: Study) -> list[Task]:
    steps = [
        step.task(study, arm) for arm in study.arms for step in (fitted_refits, input_components)
    ]
    return [
        *gate_tasks(study),
        *unseen_context_tasks(study),
        *steps,
        components_task(study, whole=True),
    ]


@read(
    "fixed-point",
    question="q5",
    asks="Which state does the map send to itself?",
    settings=SubspaceSettings,
    version=3,
    outputs=OUTPUTS,
    uses=("answer_text",),
    builds_on=_tasks,
    seconds=lambda study: 1 + study.store.dim**2 * (2.6e-10 * study.store.n_rows + 6e-6),
)
def fixed_point(study: Study) -> Findings:
    cloud = _AnswerCloud(study)
    per_arm, gates = (
        [],
        [
            *operator_gates(study),
            *unseen_context_gates(study),
            *basis_kept(study),
            *scales_of(study).gates(),
        ],
    )
    for arm in study.each(study.arms):
        truncation, found = _chosen(study, arm, cloud)
        per_arm.append(found)
        judged = _imported_gates if is_imported(study) else _fitted_gates
        gates += [
            *judged(found.assign_coords(arm=arm)),
            *truncation.gates("fixed point and margin"),
        ]
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(
        arm=list(study.arms), axis=["along", "away"], penalty_factor=list(PENALTY_FACTORS)
    )
    shown = study.rng("shown answers").permutation(study.rows.fit)[:SHOWN_ANSWERS]
    answers = study.answers.raw(study.answers.take(shown))
    result["answer_position"] = ("answer", "axis"), cloud.position(answers)
    result["answer_radius"] = cloud.radius
    thresholds = {"least_reach": LEAST_REACH, "most_shift": MOST_SHIFT}
    return result.assign_attrs(thresholds), gates


class _AnswerCloud:
    """The fit rows' answers. Their `radius` is their root-mean-square distance from their mean."""

    def __init__(self, study: Study) -> None:
        components = answer_components(study, whole=True)[0]
        self.study, self.mean = study, study.answers.raw(components.mean)
        self.radius = float(np.sqrt(to_numpy(components.variance).sum(dtype=float)))
        if not self.radius:
            raise Refusal("The answers do not vary. Choose another target or filter.")
        self.axis = signed(components.vectors[:, :1])[:, 0]

    def position(self, states: np.ndarray) -> np.ndarray:
        """(..., 2) in radii: along the first answer component, and the distance from that line.
        Unlike a projection, this keeps each state's whole distance from the mean."""
        along = (states - self.mean) @ self.axis
        away = self.distance(states, self.mean + along[..., None] * self.axis)
        return np.stack([along / self.radius, away], axis=-1)

    def distance(self, states: np.ndarray, origin: np.ndarray) -> np.ndarray:
        return np.linalg.norm(states - origin, axis=-1) / self.radius

    def nearest(self, point: np.ndarray) -> dict[str, Any]:
        study = self.study
        centred = study.device.put(point - study.answers.origin)
        squares = [squared_norms(y - centred) for _, y in study.answers.blocks(study.rows.fit)]
        distances = np.sqrt(np.concatenate(squares)) / self.radius
        order = np.argsort(distances, kind="stable")[:NEIGHBOURS]
        found = {"nearest_row": study.rows.fit[order], "nearest_distance": distances[order]}
        if "answer_text" in study.store:
            found["nearest_text"] = study.load("answer_text")[found["nearest_row"]]
        return {name: ("neighbour", values) for name, values in found.items()}


def _of_arm(truncation: Truncation, cloud: _AnswerCloud) -> xr.Dataset:
    at_penalty, refits = _points(truncation)
    point, least_shrunk = at_penalty[PENALTY_FACTORS.index(1)], at_penalty[0]
    bounds = hull(*(refit_interval(centre, refits - point) for centre in (point, least_shrunk)))
    return xr.Dataset(
        {
            **truncation.variables(),
            "point": ("dim", point),
            "point_interval": with_bounds("dim", bounds),
            "spread": np.median(cloud.distance(refits, point)),
            "penalty_shift": ("penalty_factor", cloud.distance(at_penalty, point)),
            "distance_from_mean": cloud.distance(point, cloud.mean),
            "position": ("axis", cloud.position(point)),
            "bag_position": (("bag", "axis"), cloud.position(refits)),
            **cloud.nearest(point),
        }
    )


def _fitted_gates(found: xr.Dataset) -> list[Gate]:
    return [_clear_of_one(found), _steady(found)]


def _imported_gates(found: xr.Dataset) -> list[Gate]:
    """The refits of this store's own operator stand in for the imported one's, so they can
    withhold its fixed point but never pass it."""
    clear, arm = _clear_of_one(found), found["arm"].item()
    sentence = (
        f"A change of {found['margin'].item():.2g} would make 1 an eigenvalue. An imported "
        f"operator cannot be refitted; this store's own moves by {found['reach'].item():.2g}."
    )
    if clear.status == "fail":
        sentence += " So the fixed point could be anywhere."
    return [
        replace(clear, status="fail" if clear.status == "fail" else "caution", sentence=sentence),
        no_refits(STEADY_GATE, "caution", "how far its fixed point would move", arm),
    ]


def _clear_of_one(found: xr.Dataset) -> Gate:
    """σ_min(I - W) is the least ‖ΔW‖₂ that makes 1 an eigenvalue."""
    margin, reach, arm = found["margin"].item(), found["reach"].item(), found["arm"].item()
    sentence = (
        f"A change of {margin:.2g} to the operator would make 1 an eigenvalue, and it is known "
        f"to within {reach:.2g}"
    )
    if margin > reach:
        return Gate(CLEAR_GATE, "pass", margin, f"{sentence}.", arm)
    sentence += ", so the fixed point could be anywhere. More groups may help."
    return Gate(CLEAR_GATE, "fail", margin, sentence, arm, finding="1 may be an eigenvalue")


def _steady(found: xr.Dataset) -> Gate:
    spread, shift = found["spread"].item(), found["penalty_shift"].values.max()
    sentence = (
        f"The fixed point moves {spread:.2g} answer radii in the median refit, and up to "
        f"{shift:.2g} at a tenth of the penalty or ten times it"
    )
    worst, arm = np.maximum(spread, shift), found["arm"].item()
    if worst <= MOST_SHIFT:
        return Gate(STEADY_GATE, "pass", worst, f"{sentence}.", arm)
    sentence += ". Quote it with its spread and its penalty."
    return Gate(STEADY_GATE, "caution", worst, sentence, arm, finding="The fixed point moves")
