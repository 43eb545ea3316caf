"""The gates that bind every read of a fitted ridge map, and the checks behind them."""

from dataclasses import replace
from typing import Any

import numpy as np

from core.fits.linear.ridge_fits import fitted_ridge, ridge_fits
from core.fits.nonlinear.knn import reference_gates
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.numerics.linear.penalty import penalty_limits
from core.scoring.baselines import baseline_r2
from core.scoring.costs import rung_seconds
from core.scoring.gains import convergence, convergence_tasks
from core.scoring.nulls import p_value, shuffled_r2
from core.scoring.predictions import held_out, held_out_score, scored
from core.scoring.retrieval import top_accuracy
from core.scoring.store_gates import (
    MOST_NEAR_SHARE,
    MOST_SEEN_SHARE,
    fold_gates,
    held_out_kinds,
    near_duplicated,
    outlier_cautions,
    too_few_groups,
)
from core.study import folds
from core.study.arms import unseen_folds
from core.study.gate import PERMUTATION_NULL, SIGNAL, Gate, Remedy
from core.study.imported import source_gates
from core.study.intervals import draws_of
from core.study.steps import Pieces, Task, shared_fit
from core.study.study import Study
from data.results.bank import Arrays

SIGNIFICANCE = 0.05
MOST_PENALTY_SWING = 0.05
MOST_FREEDOM_USED = 0.95
CONSTANT_ANSWERS = "The scored answers do not vary, so there is no R². Choose another target."
MORE_GROUPS = Remedy("See what more groups would give", read="learning-curve")


@shared_fit("map checks", builds_on=lambda study, arm, _: [scored.task(study, arm, "ridge")])
def checked_map(study: Study, arm: str, draws: int) -> Pieces:
    held, fits = held_out(study, arm), ridge_fits(study, arm)
    yield from zip(("r2_at", "r2_identity"), baseline_r2(study, arm), strict=True)
    yield from zip(("retrieval", "chance"), top_accuracy(held), strict=True)
    yield "null", shuffled_r2(study, arm, draws)
    yield "penalty", np.array([fit.penalty for fit in fits])
    yield "df", np.array([fit.degrees_of_freedom for fit in fits])
    yield "at_least_penalty", np.array([fit.penalty <= penalty_limits(fit)[0] for fit in fits])


def map_checks(study: Study, arm: str) -> Arrays:
    return checked_map(study, arm, draws_of(study))


def check_tasks(study: Study) -> list[Task]:
    """What `map_gates` builds on, for each of the study's arms."""
    return [checked_map.task(study, arm, draws_of(study)) for arm in study.arms]


def operator_tasks(study: Study) -> list[Task]:
    """What `map_gates` and `whole_fit` build on, for each of the study's arms."""
    return [*check_tasks(study), *(fitted_ridge.task(study, arm, True) for arm in study.arms)]


def map_gates(study: Study) -> list[Gate]:
    """Every gate of the ridge maps of the study's arms. An arm that predicts nothing fails."""
    if not study.can_split:
        return [too_few_groups(study, "fail", "the map is untested")]
    per_arm = (
        signal,
        permutation_null,
        distinct_inputs,
        seen_inputs,
        freedom,
        sensitivity,
        baselines,
    )
    return [*fold_gates(study), *(gate(study, arm) for arm in study.arms for gate in per_arm)]


def prediction_tasks(study: Study) -> list[Task]:
    """What `prediction_gates` and the predictions of the `map` setting build on."""
    if study.settings.map == "ridge":
        return check_tasks(study)
    kind = study.settings.map
    trained = study.arms if kind in CURVED_RUNGS else ()
    tuning = (task for arm in trained for task in convergence_tasks(study, arm, (kind,)))
    return [*(scored.task(study, arm, kind) for arm in study.arms), *tuning]


def prediction_seconds(study: Study) -> float:
    """Roughly what two CPU cores take to train the `map` setting, where it is trained."""
    trained = study.arms if study.settings.map in CURVED_RUNGS else ()
    return sum(rung_seconds(study, arm, study.settings.map) for arm in trained)


def prediction_gates(study: Study) -> list[Gate]:
    """The gates of the `map` setting. Those that rest on a ridge penalty bind ridge alone."""
    if study.settings.map == "ridge":
        return map_gates(study)
    if (name := study.settings.map) == study.settings.imported_map:
        gates = [*source_gates(study, "fail"), *outlier_cautions(study, study.arms)]
        return [*gates, *(signal(study, arm, name) for arm in study.arms)]
    kind, gates = study.settings.map, fold_gates(study)
    for arm in study.arms:
        gates += [signal(study, arm, kind), distinct_inputs(study, arm), seen_inputs(study, arm)]
        gates += [convergence([study], arm, (kind,))] if kind in CURVED_RUNGS else []
        gates += reference_gates([study], arm) if kind == "knn" else []
    return gates


def directions_gate(split: folds.Split, what: str) -> Gate:
    """For directions that each fold chooses on its `train` rows and scores on its `test` rows."""
    reused = float(np.concatenate([np.isin(test, train) for train, test in split]).mean())
    if not reused:
        sentence = f"Each fold's {what} are chosen on its training rows alone."
        return Gate("Directions from training rows", "pass", reused, sentence)
    sentence = f"{reused:.0%} of the scored rows also chose the {what}. Hold those rows out."
    finding = "Directions chosen on scored rows"
    return Gate("Directions from training rows", "fail", reused, sentence, finding=finding)


def signal(study: Study, arm: str, kind: str = "ridge") -> Gate:
    return _predicts(SIGNAL, "Held-out R²", study, arm, kind)


def _predicts(name: str, score: str, study: Study, arm: str, kind: str) -> Gate:
    r2, (low, high) = held_out_score(study, arm, kind)
    if np.isnan(r2):
        return Gate(name, "fail", None, CONSTANT_ANSWERS, arm, finding="The answers do not vary")
    bounds = "too few groups for an interval"
    if np.isfinite(low):
        bounds = f"95% interval {low:.3f} to {high:.3f}"
    sentence = f"{score} is {r2:.3f} ({bounds})"
    if low > 0:
        return Gate(name, "pass", r2, f"{sentence}.", arm)
    sentence += ", so the map is not shown to predict anything. More groups might show it."
    finding = "No signal shown" + " on unseen inputs" * ("unseen" in name)
    return Gate(name, "fail", r2, sentence, arm, finding=finding, remedy=MORE_GROUPS)


def permutation_null(study: Study, arm: str) -> Gate:
    name, checks = PERMUTATION_NULL, map_checks(study, arm)
    p = float(p_value(held_out(study, arm).errors.r2, checks["null"]))
    refits = f"{len(checks['null'])} refits to shuffled answers at the same penalty (p = {p:.3f})"
    if p <= SIGNIFICANCE:
        return Gate(name, "pass", p, f"The map beats {refits}.", arm)
    sentence = f"The map does not beat {refits}. A weak relation would need more groups to show."
    return Gate(name, "fail", p, sentence, arm, finding="No better than chance", remedy=MORE_GROUPS)


def distinct_inputs(study: Study, arm: str) -> Gate:
    name, inputs = "Distinct inputs", study.inputs(arm)
    least = min(inputs.n_distinct(train) for train in study.split.train)
    counted = f"{least:,} distinct input{'s' * (least > 1)} in {inputs.dim:,} dimensions"
    if least > inputs.dim:
        return Gate(name, "pass", least, f"Each fold trains on at least {counted}.", arm)
    sentence = (
        f"A fold trains on only {counted}, so the map is known only within their span, and its "
        "score may understate what this input holds. More distinct inputs would widen the span."
    )
    details: Any = {"finding": "Fewer inputs than dimensions", "remedy": MORE_GROUPS}
    return Gate(name, "caution", least, sentence, arm, store_wide=True, **details)


def memorisable(study: Study) -> list[str]:
    """The arms whose held-out inputs, under the study's folds, were often trained on too, or have
    near-duplicates that were."""

    def is_memorisable(arm: str) -> bool:
        units = folds.HELD_OUT[unseen_folds(study.store, arm)]
        near = max(near_duplicated(study, unit).mean() for unit in units)
        return _seen_share(study, arm) > MOST_SEEN_SHARE or near > MOST_NEAR_SHARE

    return list(filter(is_memorisable, study.arms)) if study.can_split else []


def unseen_signal(study: Study, arm: str) -> Gate:
    """A map can score by memorising its inputs, and its operator is then noise."""
    name, unseen = "Signal on unseen inputs", study.unseen(arm)
    if not unseen.can_split:
        gate = too_few_groups(unseen, "fail", "the map is untested on inputs unlike its own")
        return replace(gate, name=name, arm=arm)
    return _predicts(name, "On inputs that it has not met, the map's R²", unseen, arm, "ridge")


def _seen_share(study: Study, arm: str) -> float:
    return folds.seen_share(study.split, study.inputs(arm).content)


def seen_inputs(study: Study, arm: str) -> Gate:
    name, share = "Inputs seen in training", _seen_share(study, arm)
    sentence = f"{share:.0%} of held-out rows have an input that was also trained on"
    if share <= MOST_SEEN_SHARE:
        return Gate(name, "pass", share, f"{sentence}.", arm, store_wide=True)
    sentence += (
        ", which a map can memorise, so this arm's held-out score may be too high. Quote its score "
        "on unseen inputs."
    )
    scheme, remedy = unseen_folds(study.store, arm), None
    if scheme != study.settings.folds:
        kinds = " and ".join(held_out_kinds(study, folds.HELD_OUT[scheme]))
        remedy = Remedy(f"Hold out {kinds}", {"folds": scheme})
    return Gate(name, "caution", share, sentence, arm, remedy=remedy, store_wide=True)


def freedom(study: Study, arm: str) -> Gate:
    name, checks, inputs = "Degrees of freedom", map_checks(study, arm), study.inputs(arm)
    room = np.array([max(inputs.n_distinct(train) - 1, 1) for train in study.split.train])
    df, penalty = float(checks["df"].mean()), float(np.median(checks["penalty"]))
    sentence = f"The fit uses {df:,.1f} degrees of freedom"
    if (checks["df"] / room).mean() > MOST_FREEDOM_USED:
        sentence += (
            ": almost one per distinct input, so it memorises them, and its weights may be mostly "
            "noise. See whether the result holds at a larger penalty."
        )
        larger = float(f"{100 * penalty:.2g}")
        remedy = Remedy(f"Use a penalty of {larger:g}", {"penalty": larger})
        return Gate(name, "caution", df, sentence, arm, finding="Fits every input", remedy=remedy)
    if study.settings.penalty == "chosen" and checks["at_least_penalty"].any():
        sentence += (
            ", at the least penalty that is tried, so a slightly higher score may be possible. "
            "Set a smaller penalty to see."
        )
        return Gate(name, "caution", df, sentence, arm, finding="The least penalty won")
    return Gate(name, "pass", df, f"{sentence}.", arm)


def sensitivity(study: Study, arm: str) -> Gate:
    name, (lower, r2, higher) = "Penalty sensitivity", map_checks(study, arm)["r2_at"]
    if np.isnan(r2):
        return Gate(name, "caution", None, CONSTANT_ANSWERS, arm, finding="The answers do not vary")
    swing = max(abs(lower - r2), abs(higher - r2))
    sentence = f"R² is {lower:.3f} at a tenth of the penalty and {higher:.3f} at ten times it"
    if swing <= MOST_PENALTY_SWING:
        return Gate(name, "pass", swing, f"{sentence}.", arm)
    sentence += f", against {r2:.3f}. State the penalty with the score."
    return Gate(name, "caution", swing, sentence, arm, finding="The score depends on the penalty")


def baselines(study: Study, arm: str) -> Gate:
    checks = map_checks(study, arm)
    r2, identity = checks["r2_at"][1], float(checks["r2_identity"])
    found, chance = checks["retrieval"][-1], checks["chance"][-1]
    sentence = (
        f"The true answer is among the 10 nearest {found:.1%} of the time (chance {chance:.1%})"
    )
    if np.isfinite(identity):
        sentence += f", and copying the input plus a bias scores R² {identity:.3f}"
    if identity >= r2:
        sentence += (
            f", against the map's {r2:.3f}. So the score is no evidence of more than a copy."
        )
        finding = "Copying does as well"
    elif found <= chance < 1:
        sentence += ". So the map is not shown to tell one answer from another."
        finding = "Retrieval at chance"
    else:
        return Gate("Baselines", "pass", identity, f"{sentence}.", arm)
    return Gate("Baselines", "caution", identity, sentence, arm, finding=finding)
