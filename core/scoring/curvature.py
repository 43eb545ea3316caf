"""The evidence that an arm's map is curved, and whether its rungs could have found a curve.

Every function takes a study whose folds hold out the arm's own input: `study.unseen(arm)`.
"""

from dataclasses import dataclass

import numpy as np

from core.fits.nonlinear.capacity import Capacity
from core.fits.nonlinear.rungs import LINEAR_PART, tuning_of, tuning_task
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.scoring import gains
from core.scoring.gains import Gain
from core.scoring.predictions import scored
from core.scoring.scores import Errors
from core.study.intervals import Bootstrap
from core.study.steps import Task
from core.study.study import Study

# A gain whose interval ends below this is too small to matter.
NEGLIGIBLE_GAIN = 0.01
# Any function is linear on as many inputs as they span dimensions. Curvature needs more to show.
INPUTS_PER_DIMENSION = 2
MORE_INPUTS = {
    "prefix_end": "prefixes",
    "query_averaged": "prefixes",
    "bare_query": "queries",
}


def gain_over(study: Study, errors: Errors, linear: Errors) -> Gain:
    """Over a `linear` map. Where that scores below 0, predicting the mean would gain on it: the
    gain is then over the mean, and unknown unless the `errors` surely beat that."""
    if linear.r2 >= 0:
        return Gain.of(study, errors, linear)
    bounds = errors.interval(Bootstrap.over(study, study.split.scored))
    return Gain(float(errors.r2), bounds) if bounds[0] > 0 else Gain.unknown()


@dataclass(frozen=True)
class Evidence:
    """A rung's gain on unseen inputs: `over_ridge`, which rules out memory, and over the best
    rung's own linear part, which rules out that it is merely a better linear map."""

    over_ridge: Gain
    over_linear_part: Gain

    @classmethod
    def of(
        cls, study: Study, arm: str, rung: str | None = None, scaled: bool = False
    ) -> "Evidence":
        """Of a curved `rung`, or else of each fold's chosen one; if `scaled`, with massive answer
        columns scaled down."""
        if not study.can_split:
            return cls(Gain.unknown(), Gain.unknown())
        if rung is None:
            errors = gains.chosen_errors(study, arm, scaled)
        else:
            errors = gains.corrected_errors(study, arm, rung, scaled)
        ridge = gains.corrected_errors(study, arm, "ridge", scaled)
        linear = gains.corrected_errors(study, arm, LINEAR_PART, scaled)
        return cls(gain_over(study, errors, ridge), gain_over(study, errors, linear))

    @property
    def shown(self) -> bool:
        return self.over_ridge.shown and self.over_linear_part.shown

    @property
    def negligible(self) -> bool:
        """Whether a gain from curvature of `NEGLIGIBLE_GAIN` or more is ruled out."""
        return not self.shown and self.least.interval[1] < NEGLIGIBLE_GAIN

    @property
    def least(self) -> Gain:
        """The smaller of the two, since curvature must account for both."""
        both = (self.over_ridge, self.over_linear_part)
        return min(both, key=lambda gain: np.nan_to_num(gain.value, nan=-np.inf))


def evidence_tasks(study: Study, arm: str) -> list[Task]:
    """All that `Evidence` and `missing_power` need. After these, neither loads a rung."""
    names = ("ridge", *CURVED_RUNGS)
    return [
        tuning_task(study, arm),
        *(scored.task(study, arm, name) for name in names),
        gains.scored_correction.task(study, arm, LINEAR_PART, False),
        *(gains.scored_correction.task(study, arm, name, True) for name in (*names, LINEAR_PART)),
    ]


def answer_weightings(study: Study) -> list[np.ndarray | None]:
    """The ways to weigh answer columns: as they are and, if any is massive, with those scaled."""
    scale = gains.column_scale(study)
    return [None, scale] if (scale > 1).any() else [None]


def more_inputs(study: Study, arm: str) -> str:
    """Such as "more prefixes": what adds distinct inputs to this arm."""
    crossed = "prefix_id" in study.store and "query_id" in study.store
    return f"more {MORE_INPUTS.get(arm, 'prefixes and queries' if crossed else 'rows')}"


def missing_power(study: Study, arm: str) -> str:
    """What the rungs would need before their finding nothing could count; empty if nothing."""
    if not study.can_split:
        return more_inputs(study, arm)
    found = tuning_of(study, arm)
    inputs, rank = found["shape"].min(axis=0).tolist()
    if inputs < INPUTS_PER_DIMENSION * rank or not found["tunable"].all():
        return more_inputs(study, arm)
    own = Capacity.of(study, inputs, rank)
    usual = Capacity.of(study.having(mlp_width="auto", landmarks="auto"), inputs, rank)
    lowered = own.units < usual.units or own.landmarks < usual.landmarks
    return "more capacity" if lowered or gains.still_rising(study, arm) else ""
