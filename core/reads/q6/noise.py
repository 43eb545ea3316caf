"""`noise`: the best R² open to any predictor of one draw, and how far below it each arm stays."""

from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import component_runs, components_task
from core.scoring.ceilings import Draws
from core.scoring.decode_noise import (
    ambient_draws,
    fit_draws,
    noise_gate,
    noise_of,
    scored_ceilings,
    trait_ceilings,
    want_of_draws,
)
from core.scoring.map_gates import directions_gate, prediction_seconds, seen_inputs
from core.scoring.predictions import held_out, scored
from core.scoring.store_gates import fold_gates
from core.study.gate import Gate
from core.study.imported import source_gates
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import MapSettings
from core.study.steps import DRAWS, TRAITS, Findings, Output, Task, read
from core.study.study import Study
from data import Refusal

OUTPUTS = {
    "ceiling": Output("Noise ceiling", "Over all dimensions, on the fit rows that have draws"),
    "between": Output("Variance between rows", "Of their mean draws, less within/K"),
    "within": Output("Variance within a row", "Among its K draws"),
    "drawn_rows": Output("Drawn rows", "The fit rows that have draws"),
    "draws_per_row": Output("Draws per row", "K"),
    "trait_ceiling": Output(
        "Noise ceiling of a trait", "Along the trait itself, whatever the `basis`"
    ),
    "component_ceiling": Output(
        "Noise ceiling of a component", "Along each fold's training components, on scored rows"
    ),
    "r2_drawn": Output("R² on the drawn rows", "Held out, on the rows that are drawn and scored"),
    "ceiling_scored": Output("Ceiling of those rows", "What `r2_drawn` is to be compared with"),
    "headroom": Output("Headroom", "`ceiling_scored` less `r2_drawn`, with a paired interval"),
}


def _tasks(study: Study) -> list[Task]:
    maps = [scored.task(study, arm, study.settings.map) for arm in study.arms]
    return [*maps, components_task(study)]


@read(
    "noise",
    question="q6",
    asks="How much of an answer could nothing predict?",
    settings=MapSettings,
    version=2,
    outputs=OUTPUTS,
    needs=DRAWS,
    uses=TRAITS,
    builds_on=_tasks,
    seconds=prediction_seconds,
)
def noise(study: Study) -> Findings:
    """ceiling = between/(between + within), where within is the variance among a row's K draws,
    and between is the variance of the rows' mean draws, less within/K."""
    draws = fit_draws(study)
    if draws is None:
        raise Refusal(f"A noise ceiling needs repeated answers. {want_of_draws(study)}")
    overall, gates = noise_of(draws), [noise_gate(study)]
    result = xr.Dataset(
        {
            "ceiling": overall.ceiling,
            "ceiling_interval": with_bounds((), overall.interval(study)),
            "between": max(overall.between.mean(), 0.0),
            "within": overall.within.mean(),
            "drawn_rows": len(draws.rows),
            "draws_per_row": draws.per_row,
            **_of_traits(study),
        }
    )
    if study.can_split and (held_draws := ambient_draws(study, study.split.scored)):
        result = result.assign(_of_components(study) | _of_arms(study, draws, held_draws.rows))
        gates += _gates_of_scores(study)
    return result, gates


def _gates_of_scores(study: Study) -> list[Gate]:
    directions = directions_gate(study.split, "answer components")
    if study.settings.imported_map:
        return [*source_gates(study, "fail"), directions]
    return [*fold_gates(study), directions, *(seen_inputs(study, arm) for arm in study.arms)]


def _of_traits(study: Study) -> dict[str, Any]:
    if "traits" not in study.store:
        return {}
    ceiling, interval = trait_ceilings(study)
    return {
        "trait_ceiling": xr.DataArray(ceiling, {"trait": study.traits[0]}, "trait"),
        "trait_ceiling_interval": with_bounds("trait", interval),
    }


def _of_components(study: Study) -> dict[str, Any]:
    """Along each fold's training components: those of all rows would favour the drawn ones."""
    runs = [scored_ceilings(study, directions) for directions in study.each(component_runs(study))]
    ceiling, interval = map(np.concatenate, zip(*runs, strict=True))
    ranks = {"component": np.arange(1, len(ceiling) + 1)}
    return {
        "component_ceiling": xr.DataArray(ceiling, ranks, "component"),
        "component_ceiling_interval": with_bounds("component", interval),
    }


def _of_arms(study: Study, draws: Draws, rows: np.ndarray) -> dict[str, Any]:
    """Each arm's R² and the ceiling on the same `rows`: those that are both drawn and scored."""
    same = noise_of(draws.of(rows))
    bootstrap = Bootstrap.over(study, rows)
    errors = [held_out(study, arm, study.settings.map).errors_among(rows) for arm in study.arms]
    r2 = xr.DataArray([one.r2 for one in errors], {"arm": list(study.arms)}, "arm")
    resampled = np.stack([one.resampled_r2(bootstrap) for one in errors], axis=1)
    headroom = same.resampled_ceiling(bootstrap)[:, None] - resampled
    return {
        "ceiling_scored": same.ceiling,
        "r2_drawn": r2,
        "r2_drawn_interval": with_bounds("arm", bootstrap.interval(resampled)),
        "headroom": same.ceiling - r2,
        "headroom_interval": with_bounds("arm", bootstrap.interval(headroom)),
    }
