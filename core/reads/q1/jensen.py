"""`jensen`: how far mapping a prefix's contexts and then averaging is from the reverse order."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads its slow `stats` only on use
import xarray as xr
from pydantic import Field

from core.fits.linear.answer_components import top_components
from core.fits.linear.basis import basis_gates, outside_basis
from core.fits.linear.ridge_fits import fitted_components
from core.fits.nonlinear.rungs import LINEAR_PART, tuning_task
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.numerics.signs import signed
from core.scoring import gains
from core.scoring.costs import rung_seconds
from core.scoring.curvature import (
    NEGLIGIBLE_GAIN,
    Evidence,
    answer_weightings,
    missing_power,
    more_inputs,
)
from core.scoring.gains import Gain
from core.scoring.gaps import Clouds, fitted_floor
from core.scoring.imported_gates import imported_gates
from core.scoring.map_gates import prediction_gates, prediction_tasks
from core.scoring.predictions import held_out, map_kind, scored
from core.study.arms import unseen_folds
from core.study.gate import Gate, Remedy, certified
from core.study.imported import has_new_rows, imported_card
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import ChosenMap, DrawSettings
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study
from data import Refusal

BEST_RUNG = "the ladder's best rung"
ARM = "context"
MOST_COMPONENTS = 32
# Of the answers' deviation.
ROUNDING = {"float32": 1e-4, "float64": 1e-9}
# The floor is one refit, and as uncertain as the gap, so a gap within this many floors is chance.
FLOOR_FACTOR = 2.0
# A mean gap below this share of the answers' deviation is no finding.
LEAST_GAP = 0.01
AFFINE = ("identity", "ridge")
OUTPUTS = {
    "gap": Output(
        "Jensen gap", "Of f. NaN unless two of the prefix's contexts are held out together"
    ),
    "linear_gap": Output("Ridge's gap", "The zero control"),
    "floor": Output("Floor", "The gap of f refitted to linear answers"),
    "gap_share": Output(
        "Gap over the answers' deviation", "`mean_gap` over `answer_deviation`: the one to quote"
    ),
    "floor_share": Output("Floor over the answers' deviation", "The same of `mean_floor`"),
    "gap_share_scaled": Output(
        "Gap share, massive columns scaled",
        "`gap_share` with massive answer columns scaled down; NaN without any",
    ),
    "mean_gap": Output("Mean gap", "Over prefixes, in the answers' units"),
    "mean_floor": Output("Mean floor", "Over prefixes, in the answers' units"),
    "excess": Output("Gap less floor", "Their paired difference"),
    "answer_deviation": Output("Answers' deviation", "Their root mean square, for scale"),
    "gap_component": Output(
        "Gap along a component", "The gap vector along the top 32 answer components of all fit rows"
    ),
    "floor_component": Output("Floor along a component", "The same of the floor"),
    "component_deviation": Output("Deviation along a component", "The answers' own"),
    "gap_trait": Output("Gap along a trait", "Along the unit trait; NaN outside the `basis`"),
    "floor_trait": Output("Floor along a trait", "The same of the floor"),
    "trait_deviation": Output("Deviation along a trait", "The answers' own"),
    "spread": Output("Spread", "The root mean square distance of its contexts from their mean"),
    "length": Output("Length of the prefix", "Its `prefix_tokens`, or else its characters"),
    "n_rows": Output("Rows", "Of the prefix, that enter its gap"),
    "spread_correlation": Output("Correlation with spread", "Spearman's ρ with the gap"),
    "length_correlation": Output("Correlation with length", "Spearman's ρ with the gap"),
    "gain_unseen": Output("Gain on unseen inputs", "f's R² less ridge's, as in `ladder`"),
    "gain_curvature": Output(
        "Gain from curvature", "The same, over the linear part of the ladder's best rung"
    ),
    "verdict": Output("Verdict", "`curved`, `none`, `inconclusive` or `withheld`"),
    "would_decide": Output("What would decide it", "For `inconclusive`; otherwise empty"),
}


class JensenSettings(DrawSettings, ChosenMap):
    own_arms = (ARM,)

    map: str = Field("mlp", title="Map", description="The context map whose gap is measured.")


def _is_affine(study: Study) -> bool:
    return (
        imported_card(study).kind if study.settings.imported_map else study.settings.map
    ) in AFFINE


def _tasks(study: Study) -> list[Task]:
    rung, unseen = study.settings.map, study.unseen(ARM)
    curved = [fitted_floor.task(study, rung)] if rung in CURVED_RUNGS else []
    if curved or study.settings.imported_map:
        curved += [scored.task(unseen, ARM, kind) for kind in ("ridge", rung)]
    if rung in CURVED_RUNGS:
        linear_part = gains.scored_correction.task(unseen, ARM, LINEAR_PART, False)
        curved += [tuning_task(unseen, ARM), linear_part]
    return [
        *prediction_tasks(study.having(arms=(ARM,))),
        scored.task(study, ARM, "ridge"),
        *curved,
        fitted_components.task(study.having(basis="ambient"), True),
    ]


def _seconds(study: Study) -> float:
    unseen = study.having(folds=unseen_folds(study.store, ARM))
    fits = rung_seconds(unseen, ARM) + 2 * rung_seconds(study, ARM, study.settings.map)
    return fits if study.settings.map in CURVED_RUNGS else fits / 10


@read(
    "jensen",
    question="q1",
    asks="Does averaging over a prefix's queries commute with the map?",
    settings=JensenSettings,
    version=3,
    outputs=OUTPUTS,
    needs=("prefix_id",),
    uses=(*TRAITS, "prefix_tokens"),
    builds_on=_tasks,
    seconds=_seconds,
)
def jensen(study: Study) -> Findings:
    """gap = ‖mean f(c) - f(mean c)‖ over a prefix's held-out rows, which is 0 for any affine f."""
    clouds, rung = Clouds.of(study), study.settings.map
    if len(clouds.prefixes) < 2:
        raise Refusal(
            "A Jensen gap needs prefixes that have two contexts held out together, and these rows "
            f"have {len(clouds.prefixes)}. Hold out prefixes, and give each several queries."
        )
    vectors = {
        name: clouds.gaps(map_kind(kind).maps(study, ARM))
        for name, kind in [("gap", rung), ("linear_gap", "ridge")]
    }
    vectors["floor"] = np.full_like(vectors["gap"], 0 if _is_affine(study) else np.nan)
    if rung in CURVED_RUNGS:
        vectors["floor"] = fitted_floor(study, rung)["gaps"]
    deviation = np.sqrt(held_out(study, ARM).errors.sst.mean())
    rounding = ROUNDING[study.device.precision] * deviation
    vectors |= {name: _above(rounding, vectors[name]) for name in ("gap", "floor")}
    norms = {name: np.linalg.norm(vector, axis=1) for name, vector in vectors.items()}
    against = {"spread": clouds.spreads(), "length": _lengths(study, clouds)}
    per_prefix = xr.Dataset(
        {name: ("prefix", values) for name, values in (norms | against).items()}
        | {"n_rows": ("prefix", clouds.counts)}
        | _projections(study, vectors)
    )
    result = _by_label(study, clouds, per_prefix).assign(_summary(study, clouds, norms, against))
    result["answer_deviation"] = deviation
    gates = _gates(study, result)
    weighings = [_Weighing.of(study, clouds, vectors, scale) for scale in answer_weightings(study)]
    result = result.assign(_shares_and_gains(weighings))
    verdict, wanted = _verdict(study, weighings) if certified(result, gates) else ("withheld", "")
    result["verdict"], result["would_decide"] = verdict, wanted
    if "trait" in result.dims:
        outside = outside_basis(study, study.traits[1])
        gates += basis_gates(study, study.traits[0], outside)
        inside = xr.DataArray(~outside, dims="trait")
        result = result.assign(result[["gap_trait", "floor_trait"]].where(inside))
    unit = "tokens" if "prefix_tokens" in study.store.row_variables else "characters"
    return result.assign_attrs(
        floor_factor=FLOOR_FACTOR,
        least_gap=LEAST_GAP,
        least_gain=gains.LEAST_GAIN,
        negligible_gain=NEGLIGIBLE_GAIN,
        length_unit=unit,
        imported_kind=imported_card(study).kind if study.settings.imported_map else "",
    ), gates


def _above(rounding: float, gaps: np.ndarray) -> np.ndarray:
    """0 for a gap that is only rounding, which must neither rank prefixes nor have correlates."""
    return np.where(np.linalg.norm(gaps, axis=1, keepdims=True) < rounding, 0.0, gaps)


def _lengths(study: Study, clouds: Clouds) -> np.ndarray:
    """Each prefix's length in tokens, else in characters, else NaN."""
    store, rows = study.store, np.concatenate(clouds.rows)
    first = rows[np.unique(clouds.at[rows], return_index=True)[1]]
    if "prefix_tokens" in store.row_variables:
        return store.row_values("prefix_tokens")[first].astype(float)
    if "prefix_text" in store:
        return np.array([len(text) for text in store.row_values("prefix_text")[first]], float)
    return np.full(len(first), np.nan)


def _projections(study: Study, vectors: dict[str, np.ndarray]) -> dict[str, Any]:
    """The gap and floor vectors along the top answer components and along the traits, beside the
    answers' own deviation along each. Components only describe the gap, so all fit rows give them.
    """
    held, names = held_out(study, ARM), study.traits[0]
    components = signed(top_components(study, MOST_COMPONENTS))
    frames = {"component": (np.arange(components.shape[1]), components)}
    frames |= {"trait": (names, study.traits[1])} if len(names) else {}
    found: dict[str, Any] = {}
    for dim, (labels, directions) in frames.items():
        deviation = np.sqrt(held.errors_along(directions).sst.mean(axis=0))
        found[f"{dim}_deviation"] = xr.DataArray(deviation, {dim: labels})
        for name in ("gap", "floor"):
            found[f"{name}_{dim}"] = (("prefix", dim), vectors[name] @ directions)
    return found


def _by_label(study: Study, clouds: Clouds, per_group: xr.Dataset) -> xr.Dataset:
    """One entry per prefix of the store: its group's, or NaN if none of its rows is scored."""
    labels, rows = study.store.labels("prefix"), np.concatenate(clouds.rows)
    position = np.full(len(labels), -1)
    position[study.store.entries("prefix")[rows]] = clouds.at[rows]
    numbered = per_group.assign_coords(prefix=np.arange(len(clouds.prefixes)))
    return numbered.reindex(prefix=position).assign_coords(prefix=labels)


def _summary(
    study: Study, clouds: Clouds, norms: dict[str, np.ndarray], against: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Means over prefixes and rank correlations, with intervals that resample the prefixes."""
    bootstrap = _over_prefixes(study, clouds)
    means = {
        "mean_gap": norms["gap"],
        "mean_floor": norms["floor"],
        "excess": norms["gap"] - norms["floor"],
    }
    found = {
        name: (values.mean(), bootstrap.interval(_resampled_means(values, bootstrap)))
        for name, values in means.items()
    }
    for name, values in against.items():
        found[f"{name}_correlation"] = _rank_correlation(norms["gap"], values, bootstrap)
    return {
        **{name: value for name, (value, _) in found.items()},
        **{f"{name}_interval": with_bounds((), bounds) for name, (_, bounds) in found.items()},
    }


def _resampled_means(values: np.ndarray, bootstrap: Bootstrap) -> np.ndarray:
    """Resamples differ in size where very many prefixes are pooled."""
    sums = bootstrap.sums(np.stack([values, np.ones(len(values))], axis=1))
    return sums[:, 0] / sums[:, 1]


def _rank_correlation(
    first: np.ndarray, second: np.ndarray, bootstrap: Bootstrap
) -> tuple[float, np.ndarray]:
    """Spearman's ρ and its interval; NaN where either side is constant or unknown."""
    x, y = scipy.stats.rankdata([first, second], axis=1)
    terms = np.stack([np.ones(len(x)), x, y, x * x, y * y, x * y], axis=1)
    n, x, y, xx, yy, xy = np.vstack([terms.sum(axis=0), bootstrap.sums(terms)]).T
    spread = (n * xx - x * x) * (n * yy - y * y)
    rho = (n * xy - x * y) / np.sqrt(np.where(spread > 0, spread, np.nan))
    return float(rho[0]), bootstrap.interval(rho[1:])


class _Weighing(NamedTuple):
    """What a verdict rests on, under one weighing of the answers' columns.

    `gap` and `floor` are means over prefixes as shares of the answers' deviation, each as (value,
    low, high). `own` is the evidence of the map's gain, and `best` that of the ladder's.
    """

    gap: np.ndarray
    floor: np.ndarray
    above_floor: bool
    own: Evidence
    best: Evidence

    @classmethod
    def of(
        cls, study: Study, clouds: Clouds, vectors: dict[str, np.ndarray], scale: np.ndarray | None
    ) -> "_Weighing":
        deviation = np.sqrt(gains.scaled_errors(held_out(study, ARM), scale).sst.mean())
        unit = (deviation or np.nan) * (1 if scale is None else scale)
        gap, floor = (np.linalg.norm(vectors[name] / unit, axis=1) for name in ("gap", "floor"))
        bootstrap = _over_prefixes(study, clouds)
        gap, floor, excess = (
            np.append(one.mean(), bootstrap.interval(_resampled_means(one, bootstrap)))
            for one in (gap, floor, gap - floor)
        )
        unseen, rung = study.unseen(ARM), study.settings.map
        own = best = Evidence(Gain.unknown(), Gain.unknown())
        if rung in CURVED_RUNGS:
            own, best = (Evidence.of(unseen, ARM, one, scale is not None) for one in (rung, None))
        elif study.settings.imported_map and has_new_rows(unseen):
            errors = (held_out(unseen, ARM, kind).errors for kind in (rung, "ridge"))
            own = Evidence(Gain.of(unseen, *errors), Gain.unknown())
        return cls(gap, floor, bool(excess[1] > 0), own, best)

    @property
    def curved(self) -> bool:
        return self.own.shown and self.above_floor and self.gap[0] >= LEAST_GAP

    @property
    def flat(self) -> bool:
        """f found the curve, and its gap is surely tiny. Or no rung finds a curve that matters,
        and the gap, which is then f's memory of its queries, is small or near the floor."""
        if self.own.shown:
            return self.gap[2] < LEAST_GAP
        small = self.gap[2] ** 2 < NEGLIGIBLE_GAIN or self.gap[0] < FLOOR_FACTOR * self.floor[0]
        return small and self.best.negligible


def _over_prefixes(study: Study, clouds: Clouds) -> Bootstrap:
    return Bootstrap.over(study, np.arange(len(clouds.prefixes)), {"prefix": clouds.prefixes})


def _shares_and_gains(weighings: list[_Weighing]) -> dict[str, Any]:
    plain, *scaled = weighings
    found = {
        "gap_share": plain.gap,
        "floor_share": plain.floor,
        "gap_share_scaled": scaled[0].gap if scaled else np.full(3, np.nan),
        "gain_unseen": np.append(plain.own.over_ridge.value, plain.own.over_ridge.interval),
        "gain_curvature": np.append(
            plain.own.over_linear_part.value, plain.own.over_linear_part.interval
        ),
    }
    intervals = {f"{name}_interval": with_bounds((), one[1:]) for name, one in found.items()}
    return {name: one[0] for name, one in found.items()} | intervals


def _verdict(study: Study, weighings: list[_Weighing]) -> tuple[str, str]:
    """With what would decide it, if it is inconclusive."""
    if study.settings.map not in CURVED_RUNGS:  # it is then a statement about that one map
        small = _is_affine(study) or all(one.gap[2] < LEAST_GAP for one in weighings)
        return ("none", "") if small else ("inconclusive", "a map that has a floor")
    if any(one.curved for one in weighings):
        return "curved", ""
    missing = missing_power(study.unseen(ARM), ARM)
    if not missing and all(one.flat for one in weighings):
        return "none", ""
    missed = any(one.best.shown and not one.own.shown for one in weighings)
    return "inconclusive", BEST_RUNG if missed else missing or more_inputs(study, ARM)


def _gates(study: Study, result: xr.Dataset) -> list[Gate]:
    own = study.having(arms=(ARM,))
    of_map = imported_gates(own, "fail") if study.settings.imported_map else prediction_gates(own)
    return [*of_map, floor_gate(result)]


def floor_gate(result: xr.Dataset) -> Gate:
    gap, floor = float(result["mean_gap"]), float(result["mean_floor"])
    if np.isnan(floor):
        sentence = "This map has no floor, so its gap may be noise. Choose mlp, rff or nystrom."
        remedy = Remedy("Use the MLP", {"map": "mlp"})
        return Gate("Floor", "caution", None, sentence, finding="No floor", remedy=remedy)
    sentence = f"The mean gap is {gap:.3g}, against {floor:.3g} after a refit to linear answers."
    return Gate("Floor", "pass", floor, sentence)
