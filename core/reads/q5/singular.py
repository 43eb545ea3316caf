"""`singular`: the directions that each operator reads and writes most strongly."""

import numpy as np
import xarray as xr
from pydantic import Field

from core.numerics.device import Array, to_numpy
from core.protocol.gate import Gate
from core.protocol.intervals import with_bounds
from core.protocol.map_gates import map_gates
from core.protocol.operator import operator_of, singular_tasks
from core.protocol.operator_nulls import (
    KEPT,
    matched_operator_size,
    matched_operators,
    own_groups,
    shuffle_task,
    shuffled_operators,
)
from core.protocol.settings import ArmDrawSettings
from core.protocol.spectrum_gates import matched_size, null_band, shuffled_refits
from core.protocol.steps import TRAITS, Findings, Task, read
from core.protocol.study import Study


class SingularSettings(ArmDrawSettings):
    k: int = Field(
        16, ge=1, le=128, title="Directions", description="How many top directions to describe."
    )


def _tasks(study: Study) -> list[Task]:
    shuffles = [shuffle_task(study, arm, own_groups(study, arm)) for arm in study.arms]
    return [*singular_tasks(study), *shuffles]


@read(
    "singular",
    question="q5",
    asks="Which directions does the map read, and which does it write?",
    settings=SingularSettings,
    uses=TRAITS,
    builds_on=_tasks,
)
def singular(study: Study) -> Findings:
    per_arm, gates = [], map_gates(study)
    for arm in study.each(study.arms):
        spectrum, own = _spectrum(study, arm)
        per_arm.append(spectrum.merge(_directions(study, arm)))
        gates += own
    result = xr.concat(per_arm, "arm", data_vars="all", join="outer")
    result = result.assign_coords(arm=list(study.arms))
    return result.assign_attrs(matched_size=matched_operator_size(study)), gates


def _padded(values: Array, size: int, fill: float) -> np.ndarray:
    """The first axis, lengthened to `size`."""
    known = to_numpy(values)
    return np.concatenate([known, np.full((size - len(known), *known.shape[1:]), fill)])


def _spectrum(study: Study, arm: str) -> tuple[xr.Dataset, list[Gate]]:
    operator, dim = operator_of(study, arm), study.store.dim
    values = _padded(operator.singular.values, dim, 0)
    cuts = [_padded(cut.values, dim, 0) for cut in matched_operators(study, arm)]
    matched = np.median(cuts or [values], axis=0)
    refits = shuffled_operators(study, arm, own_groups(study, arm)).values
    refits = refits[:, : operator.singular.rank]
    reduced, band = refits[0], null_band(refits[1:])
    variables = {
        "singular_value": ("component", values),
        "reduced_singular_value": ("component", _padded(reduced, dim, np.nan)),
        "null_band": with_bounds("component", _padded(band, dim, np.nan)),
        "matched_singular_value": ("component", matched),
        "rank": operator.singular.rank,
        "typical_gain": operator.typical_gain,
    }
    top, size = refits[:, :KEPT], matched_operator_size(study)
    return xr.Dataset(variables, {"component": np.arange(1, dim + 1)}), [
        shuffled_refits("Spectrum null", "The top of the spectrum", top[0], top[1:], arm),
        matched_size("the largest singular value", values[0], matched[0], size, arm),
    ]


def _directions(study: Study, arm: str) -> xr.Dataset:
    """W v = gain · u, for each top read direction v and its written direction u."""
    top, (names, traits) = operator_of(study, arm).singular.top(study.settings.k), study.traits
    result = xr.Dataset(
        {
            "gain": ("direction", to_numpy(top.values)),
            "cosine": ("direction", to_numpy(top.cosines)),
        },
        {"direction": np.arange(1, top.rank + 1)},
    )
    for side, columns in {"read": top.read, "written": top.written}.items():
        directions = to_numpy(columns).T
        result[f"{side}_direction"] = (("direction", "dim"), directions)
        if len(names):
            result[f"{side}_cosine"] = (("direction", "trait"), directions @ traits)
    return result.assign_coords(trait=names) if len(names) else result
