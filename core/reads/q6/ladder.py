"""`ladder`: how much more than ridge a flexible map predicts, and whether on unseen inputs too."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from core.fits.nonlinear.knn import MOST_REFERENCES, reference_gates
from core.fits.nonlinear.rungs import SEED_NAMES, tuning_of
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.reads.foundation.maps import maps
from core.reads.q6.imported_rungs import (
    IMPORTED_OUTPUTS,
    LadderSettings,
    imported_tasks,
    with_imported,
)
from core.scoring import gains
from core.scoring.costs import both_fold_seconds
from core.scoring.curvature import (
    NEGLIGIBLE_GAIN,
    Evidence,
    answer_weightings,
    evidence_tasks,
    gain_over,
    missing_power,
    more_inputs,
)
from core.scoring.decode_noise import noise_gate
from core.scoring.gains import Gain
from core.scoring.map_gates import map_gates, seen_inputs, signal
from core.scoring.predictions import ScoredRows, corrected, held_out, map_kind, scored
from core.scoring.retrieval import RETRIEVAL_RANKS, top_accuracy
from core.scoring.scores import Errors
from core.study.gate import PERMUTATION_NULL, SIGNAL, Gate, certified
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import RUNGS, STITCH
from core.study.steps import DRAWS, Findings, Output, Pieces, Task, read, shared_fit
from core.study.study import Study

OUTPUTS = {
    "r2": Output("Held-out R²", "Under the chosen folds"),
    "r2_unseen": Output("R² on unseen inputs", "Under the folds that hold out the arm's own input"),
    "gain": Output(
        "Gain in R² over ridge",
        "R² of the rung that each fold's inner folds chose, less ridge's. Where ridge scores below "
        "0 it is that rung's own R², and NaN unless its interval is above 0",
    ),
    "gain_unseen": Output("Gain on unseen inputs", "The same on unseen inputs: the one to quote"),
    "gain_curvature": Output(
        "Gain from curvature", "On unseen inputs, the same rung's gain over its own linear part"
    ),
    "gain_scaled": Output(
        "Gain, massive columns scaled",
        "The smaller of the last two with massive answer columns scaled down; NaN without any",
    ),
    "still_rising": Output(
        "Still rising",
        "Whether `gain_unseen` was still rising with capacity, and so is a lower bound",
    ),
    "capacity": Output(
        "Capacity", "The most random features, landmarks or hidden units that a fold had"
    ),
    "exact_kernel": Output("Exact kernel", "Whether every training input was a landmark"),
    "best_rung": Output("Chosen rung", "The rung that most folds chose"),
    "best_rung_unseen": Output("Chosen rung on unseen inputs", "The same, for `gain_unseen`"),
    "r2_seed": Output("R² of one network", "Each of the MLP's three networks alone"),
    "seed_spread": Output("Spread over seeds", "The standard deviation of `r2_seed`"),
    "converged": Output(
        "Converged",
        "False if the inner error was still falling at the last step, the least penalty or the "
        "shortest length",
    ),
    "retrieval": Output("Retrieval", "How often the true answer is among the `top` nearest"),
    "retrieval_chance": Output("Retrieval by chance", "The same for a constant prediction"),
    "ceiling": Output("Ceiling", "As in `maps`. Prefix + query has context's"),
    "row_error": Output("Squared error", "Of each scored row"),
    "row_variance": Output("Squared deviation", "Of each scored row's answer from their mean"),
    "verdict": Output("Verdict", "`nonlinear`, `no gain`, `inconclusive` or `withheld`"),
    "would_decide": Output("What would decide it", "For `inconclusive`; otherwise empty"),
    **IMPORTED_OUTPUTS,
}


def _arms(study: Study) -> tuple[str, ...]:
    stitched = {"prefix_end", "bare_query"} <= set(study.arms)
    return (*study.arms, STITCH) if stitched else study.arms


def _rungs(arm: str) -> tuple[str, ...]:
    return tuple(rung for rung in RUNGS if (arm, rung) != (STITCH, "identity"))


def _before_checks(study: Study, arm: str) -> list[Task]:
    fits = [task for rung in _rungs(arm) for task in map_kind(rung).tasks(study, arm)]
    return [*fits, *(scored.task(study, arm, rung) for rung in _rungs(arm))]


@shared_fit("rung checks", settings=ScoredRows, builds_on=_before_checks)
def checked_rungs(study: Study, arm: str) -> Pieces:
    held = [held_out(study, arm, rung) for rung in _rungs(arm)]
    yield "retrieval", np.array([top_accuracy(one)[0] for one in held])
    yield "r2_seed", np.array([corrected(study, arm, name).errors.r2 for name in SEED_NAMES])


def _arm_tasks(study: Study, arm: str) -> list[Task]:
    """Everything that needs one set of folds' rungs comes together, and is small. The ladder's fits
    can outgrow the cache, and in this order none is needed after the next is made."""
    tasks = []
    for folded in _studies(study, arm):
        tasks += gains.convergence_tasks(folded, arm)
        tasks += [scored.task(folded, arm, rung) for rung in _rungs(arm)]
        tasks += (
            [checked_rungs.task(study, arm)] if folded is study else evidence_tasks(folded, arm)
        )
    return tasks


def _tasks(study: Study) -> list[Task]:
    own = (task for arm in _arms(study) for task in _arm_tasks(study, arm))
    return [maps.task(study), *imported_tasks(study), *own]


@read(
    "ladder",
    question="q6",
    asks="Does a nonlinear map predict more than ridge?",
    settings=LadderSettings,
    version=3,
    outputs=OUTPUTS,
    uses=DRAWS,
    builds_on=_tasks,
    seconds=lambda study: sum(1.2 * both_fold_seconds(study, arm) for arm in _arms(study)),
)
def ladder(study: Study) -> Findings:
    """gain = R² of the rung that each fold's inner folds chose, less ridge's on the same rows."""
    arms, linear = _arms(study), maps(study)
    per_arm = [_of_arm(study, arm) for arm in study.each(arms)]
    result = xr.concat(per_arm, "arm", data_vars="all", join="outer").reindex(rung=list(RUNGS))
    ceiling = linear["ceiling"].reindex(arm=["context" if arm == STITCH else arm for arm in arms])
    result = result.assign(
        ceiling=("arm", ceiling.values),
        retrieval_chance=linear["retrieval_chance"],
        row_variance=linear["row_variance"],
        converged=result["converged"].fillna(True).astype(bool),
    ).assign_coords(arm=list(arms), seed=np.arange(len(SEED_NAMES)), top=list(RETRIEVAL_RANKS))
    gates = _gates(study, result)
    result["verdict"] = result["verdict"].where(certified(result, gates), "withheld")
    result["would_decide"] = result["would_decide"].where(result["verdict"] == "inconclusive", "")
    result, gates = with_imported(study, result, gates)
    return result.assign_attrs(
        least_gain=gains.LEAST_GAIN,
        negligible_gain=NEGLIGIBLE_GAIN,
        massive_columns=int((gains.column_scale(study) > 1).sum()),
        knn_references=MOST_REFERENCES,
    ), gates


def _of_arm(study: Study, arm: str) -> xr.Dataset:
    for task in _arm_tasks(study, arm):
        task.run(study)
    rungs, unseen, checks = _rungs(arm), study.unseen(arm), checked_rungs(study, arm)
    held = [held_out(study, arm, rung) for rung in rungs]
    evidence = [Evidence.of(unseen, arm, scaled=by is not None) for by in answer_weightings(study)]
    found = {
        "gain": gain_over(study, gains.chosen_errors(study, arm), held_out(study, arm).errors),
        "gain_unseen": evidence[0].over_ridge,
        "gain_curvature": evidence[0].over_linear_part,
        "gain_scaled": evidence[1].least if evidence[1:] else Gain.unknown(),
    }
    fitted, missing = tuning_of(study, arm), missing_power(unseen, arm)
    sizes = dict(zip(CURVED_RUNGS, fitted["capacity"].max(axis=0), strict=True))
    done = {rung: gains.converged(_studies(study, arm), arm, rung) for rung in CURVED_RUNGS}
    row_error = [one.per_store_row(one.errors.sse) for one in held]
    variables: dict[str, Any] = {
        **_scores(study, arm, "r2"),
        **_scores(unseen, arm, "r2_unseen"),
        "best_rung": _best_rung(study, arm),
        "best_rung_unseen": _best_rung(unseen, arm),
        "r2_seed": ("seed", checks["r2_seed"]),
        "seed_spread": checks["r2_seed"].std(ddof=1),
        "converged": ("rung", [done.get(rung, True) for rung in rungs]),
        "retrieval": (("rung", "top"), checks["retrieval"]),
        "row_error": (("rung", "row"), np.array(row_error, np.float32)),
        "capacity": ("rung", [float(sizes.get(rung, np.nan)) for rung in rungs]),
        "exact_kernel": bool(fitted["exact"].all()),
        "still_rising": unseen.can_split and gains.still_rising(unseen, arm),
        "verdict": _verdict(evidence, missing),
        "would_decide": missing or more_inputs(study, arm),
    }
    for name, gain in found.items():
        variables |= {name: gain.value, f"{name}_interval": with_bounds((), gain.interval)}
    return xr.Dataset(variables, {"rung": list(rungs)})


def _studies(study: Study, arm: str) -> list[Study]:
    return [folded for folded in (study, study.unseen(arm)) if folded.can_split]


def _scores(study: Study, arm: str, name: str) -> dict[str, Any]:
    r2, bounds = np.full(len(_rungs(arm)), np.nan), np.full((len(_rungs(arm)), 2), np.nan)
    if study.can_split:
        each = [held_out(study, arm, rung).errors for rung in _rungs(arm)]
        errors = Errors(np.stack([e.sse for e in each], 1), np.stack([e.sst for e in each], 1))
        r2, bounds = errors.r2, errors.interval(Bootstrap.over(study, study.split.scored))
    return {name: ("rung", r2), f"{name}_interval": with_bounds("rung", bounds)}


def _best_rung(study: Study, arm: str) -> str:
    """The rung that most folds chose."""
    return Counter(gains.chosen_rungs(study, arm)).most_common(1)[0][0] if study.can_split else ""


def _verdict(evidence: list[Evidence], missing: str) -> str:
    """Curvature counts under any weighing of the columns, and its absence only under all."""
    if any(one.shown for one in evidence):
        return "nonlinear"
    return "no gain" if not missing and all(one.negligible for one in evidence) else "inconclusive"


def _gates(study: Study, result: xr.Dataset) -> list[Gate]:
    """Those of the ridge maps, except that it is the best rung that must predict something."""
    best = dict(zip(_arms(study), result["best_rung"].values.tolist(), strict=True))
    gates = [
        gate
        for gate in map_gates(study)
        if gate.name not in (SIGNAL, PERMUTATION_NULL) or best[str(gate.arm)] == "ridge"
    ]
    for arm, rung in best.items():
        gates += [signal(study, arm, rung)] if rung != "ridge" or arm == STITCH else []
        gates += [seen_inputs(study, arm)] if arm == STITCH else []
        gates += [baseline(result.sel(arm=arm)), gains.convergence(_studies(study, arm), arm)]
        gates += reference_gates(_studies(study, arm), arm)
        if (unseen := study.unseen(arm)).can_split:
            gates.append(gains.capacity_gate(unseen, arm))
    noise = noise_gate(study)  # it guards the ceiling, on which no gain rests
    return [*gates, replace(noise, status="caution") if noise.status == "fail" else noise]


def baseline(of_arm: xr.Dataset) -> Gate:
    ridge, arm = of_arm.sel(rung="ridge"), str(of_arm["arm"].values)
    r2, unseen = float(ridge["r2"]), float(ridge["r2_unseen"])
    if np.isnan(unseen):
        sentence = (
            "These rows cannot be scored on unseen inputs, so a gain may be memorised. "
            "Lower n_folds, or add prefixes and queries."
        )
        finding = "No score on unseen inputs"
        return Gate("Linear baseline", "fail", None, sentence, arm, finding=finding)
    sentence = f"Ridge scores R² {r2:.3f}, and {unseen:.3f} on unseen inputs"
    if min(r2, unseen) >= 0:
        return Gate("Linear baseline", "pass", unseen, f"{sentence}.", arm)
    worst, finding = min(r2, unseen), "Ridge does worse than the mean answer"
    if np.isfinite(of_arm["gain"] + of_arm["gain_unseen"]):
        sentence += ". Where it is below 0, the gain is counted from 0."
        return Gate("Linear baseline", "caution", worst, sentence, arm, finding=finding)
    sentence += ". No rung surely beats the mean there, so no gain is quoted: read their scores."
    return Gate("Linear baseline", "fail", worst, sentence, arm, finding=finding)
