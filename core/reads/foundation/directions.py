"""`directions`: how well the answer is predicted along each of a family of directions."""

from typing import Self

import numpy as np
import xarray as xr

from core.numerics.device import Array, to_numpy
from core.protocol.decode_noise import noise_gate, scored_ceilings
from core.protocol.gains import LARGE_FLOPS
from core.protocol.gate import Gate
from core.protocol.intervals import Bootstrap, with_bounds
from core.protocol.map_gates import (
    directions_gate,
    prediction_gates,
    prediction_seconds,
    prediction_tasks,
)
from core.protocol.projections import Projections, joined_runs, runs_of
from core.protocol.settings import FITTED, RUNGS, MapSettings
from core.protocol.steps import DRAWS, Findings, read
from core.protocol.study import Study
from core.reads.foundation.families import Family, FamilySettings, family_of, family_tasks
from core.reads.q3.trait_r2 import with_verdicts
from data import Refusal, Store


class DirectionSettings(FamilySettings, MapSettings):
    """Any map may be scored along the directions."""

    def fitted_to(self, store: Store) -> Self:
        if self.operator != FITTED and self.map not in (*RUNGS, self.operator):
            raise Refusal("map and operator name two imported maps. Choose one for both.")
        return super().fitted_to(store)


def _seconds(study: Study) -> float:
    """Each arm's truth and prediction are projected on d directions."""
    store = study.store
    return (
        prediction_seconds(study) + 8 * len(study.arms) * store.n_rows * store.dim**2 / LARGE_FLOPS
    )


@read(
    "directions",
    question="foundation",
    asks="Along which directions is the answer predicted worst, and on which rows?",
    settings=DirectionSettings,
    uses=DRAWS,
    builds_on=lambda study: [*prediction_tasks(study), *family_tasks(study)],
    seconds=_seconds,
)
def directions(study: Study) -> Findings:
    family = family_of(study)
    runs = [_of_run(study, family, run) for run in study.each(runs_of(study, len(family.numbers)))]
    result = joined_runs(study, runs, "direction", family.numbers)
    gates = [
        *prediction_gates(study),
        *family.gates,
        _chosen_gate(study, family),
        noise_gate(study),
    ]
    return with_verdicts(result, gates), gates


def _of_run(study: Study, family: Family, run: slice) -> xr.Dataset:
    whole = study.device.put(family.vectors[:, run])

    def agreement(fold: int) -> np.ndarray:
        own = family.of_fold(fold)[:, run] if family.of_fold else whole
        return to_numpy(study.device.xp.sum(own * whole, axis=0))

    cosines = np.array([agreement(fold) for fold in range(len(study.split))])

    def of_fold(fold: int) -> Array:
        if family.of_fold is None:
            return whole
        return family.of_fold(fold)[:, run] * study.device.put(np.copysign(1.0, cosines[fold]))

    along = Projections.along(study, of_fold)
    errors, bootstrap = along.errors(), Bootstrap.over(study, study.split.scored)
    ceiling, ceiling_interval = scored_ceilings(study, of_fold)
    per_arm, intervals = ("arm", "direction"), [one.interval(bootstrap) for one in errors]
    return along.examples("direction").assign(
        r2=(per_arm, [one.r2 for one in errors]),
        r2_interval=with_bounds(per_arm, np.array(intervals)),
        unexplained=(per_arm, np.array([one.sse.sum(axis=0) for one in errors]) / along.total),
        variance_share=("direction", errors[0].sst.sum(axis=0) / along.total),
        ceiling=("direction", ceiling),
        ceiling_interval=with_bounds("direction", ceiling_interval),
        fold_agreement=("direction", np.where(bool(family.of_fold), abs(cosines).mean(0), np.nan)),
    )


def _chosen_gate(study: Study, family: Family) -> Gate:
    if family.of_fold:
        return directions_gate(study.split, "directions")
    sentence = (
        "These directions come from the whole operator, and not from each fold's training rows, so "
        "their R² may be biased. Use it to find examples, and quote Q4 and Q5."
    )
    return Gate("Directions from training rows", "caution", 1.0, sentence)
