"""The gates of spectra and subspace overlaps: refits to shuffled rows, and to fewer rows."""

import math

import numpy as np
from scipy.optimize import isotonic_regression

from core.scoring.crossing import ENOUGH_GROUPS
from core.scoring.map_gates import SIGNIFICANCE
from core.scoring.nulls import p_value
from core.study.gate import PERMUTATION_NULL, SIGNAL, Gate
from core.study.groups import occurring
from core.study.study import Study

MATCHED_GATE = "Matched size"
MOST_MATCHED_CHANGE = 0.2


def null_band(null: np.ndarray) -> np.ndarray:
    """(..., 2) bounds of the central 90% of `null` (draws, ...). A value lies above the band
    exactly when its permutation p-value is at most 0.05."""
    ordered, tail = np.sort(null, axis=0), max(1, math.floor(SIGNIFICANCE * (len(null) + 1)))
    return np.stack([ordered[tail - 1], ordered[-tail]], axis=-1)


def leading_run(passes: np.ndarray) -> int:
    """How many entries are true before the first that is not."""
    return int(np.logical_and.accumulate(passes).sum())


def trend_run(scores: np.ndarray, bar: np.ndarray) -> int:
    """The `leading_run` of noisy, falling `scores` above `bar`, carried through dips that later
    scores make up for: those where the best falling fit is above it. The first must pass alone."""
    if not len(scores) or not scores[0] > bar[0]:
        return 0
    trend = isotonic_regression(np.nan_to_num(scores), increasing=False).x
    return leading_run(np.fmax(scores, trend) > bar[: len(scores)])


def joint_p_value(observed: np.ndarray, null: np.ndarray) -> float:
    """Of the most striking of the known statistics in `observed`, against `null` (draws, ...).

    Each draw is judged by its most striking one too, which allows for having looked at them all.
    """
    values = np.concatenate([observed[None], null])[:, np.isfinite(observed)]
    spread = values.std(axis=0)
    scores = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    striking = scores.max(axis=1, initial=-np.inf)
    return float(p_value(striking[0], striking[1:]))


def shuffled_refits(name: str, what: str, observed: np.ndarray, null: np.ndarray, arm: str) -> Gate:
    """Fails unless some statistic of `observed` is larger than the draws of `null` explain."""
    p = joint_p_value(observed, null)
    refits = f"{len(null)} refits to rows shuffled by group, at the same penalty (p = {p:.3f})"
    if p <= SIGNIFICANCE:
        return Gate(name, "pass", p, f"{what} beats {refits}.", arm)
    sentence = f"{what} does not beat {refits}. A weak one would need more groups to show."
    return Gate(name, "fail", p, sentence, arm, finding="No better than shuffled rows")


def matched_size(what: str, full: float, matched: float, size: int, arm: str) -> Gate:
    """Cautions where a figure, `what`, owes much to the arm's number of distinct inputs."""
    sentence = (
        f"With every arm cut to {size:,} distinct inputs, {what} is {matched:.3g}, "
        f"against {full:.3g} on all rows"
    )
    if abs(matched - full) <= MOST_MATCHED_CHANGE * abs(full):
        return Gate(MATCHED_GATE, "pass", matched, f"{sentence}.", arm)
    sentence += ". Compare arms by the matched figure."
    finding = "It depends on the number of inputs"
    return Gate(MATCHED_GATE, "caution", matched, sentence, arm, finding=finding)


def keeping_null_findings(study: Study, gates: list[Gate], found: bool) -> list[Gate]:
    """The gates of the maps, for a read that scores single directions on held-out rows.

    Such a score is valid even if the arm's whole map predicts nothing, and a score of 0 is a
    finding. So that fault only cautions, provided that the arm has groups enough and that the
    store shows some signal: in a whole map, or in a direction that the read `found`.
    """
    if not found and not any(gate.name == SIGNAL and gate.status == "pass" for gate in gates):
        return gates

    def is_finding(gate: Gate) -> bool:
        if gate.name not in (SIGNAL, PERMUTATION_NULL) or gate.status != "fail":
            return False
        own = study.rows.groups("query" if gate.arm == "bare_query" else "prefix")
        return gate.value is not None and len(occurring(own[study.split.scored])) >= ENOUGH_GROUPS

    finding = "The whole map shows no signal"
    sentence = (
        "Over the whole answer this arm is not shown to predict anything. Its scores along single "
        "directions stand, but a low one may rise with more groups."
    )
    cautions = {
        gate.arm: Gate(gate.name, "caution", gate.value, sentence, gate.arm, finding=finding)
        for gate in reversed(gates)
        if is_finding(gate)
    }
    return [*(gate for gate in gates if not is_finding(gate)), *reversed(cautions.values())]
