"""`direction-gains`: what each arm's map does to each of a family of directions."""

import numpy as np
import xarray as xr

from core.numerics.device import to_numpy
from core.numerics.spectral.subspaces import shares_outside
from core.operators import fates
from core.operators.column_scales import scaled_operator, scales_of, scales_task
from core.operators.operator import ambient, ambient_gates, singular_tasks
from core.operators.sampling_noise import Probe, noise_seconds
from core.reads.foundation.families import (
    LEAST_GAIN,
    FamilySettings,
    family_of,
    family_tasks,
    of_operator,
)
from core.study.gate import certified
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study

CURVE_POINTS = 48
RUN = 512


def _tasks(study: Study) -> list[Task]:
    return [*singular_tasks(ambient(of_operator(study))), scales_task(study), *family_tasks(study)]


@read(
    "direction-gains",
    question="foundation",
    asks="Can the map write each direction, and what does it do to it as an input?",
    settings=FamilySettings,
    version=6,
    outputs=fates.OUTPUTS
    | {
        "fraction": Output(
            "Share outside", "Of v, outside the top k written directions, at up to 48 values of k"
        ),
        "random_fraction": Output("Share of a random direction outside", "1 - k/d, up to the rank"),
        "half_written_at": Output("Half written at", "The least k with a share of a half or less"),
        "to_trait": Output("Gain onto the trait", "t·Wv for each unit trait t"),
        "from_trait": Output("Gain from the trait", "v·Wt for each unit trait t"),
    },
    uses=TRAITS,
    seconds=lambda study: noise_seconds(study, products=5),
    builds_on=_tasks,
)
def direction_gains(study: Study) -> Findings:
    """For a unit direction v: its co-kernel curve and its fate, as a trait has them."""
    family, gates = family_of(study), ambient_gates(of_operator(study))
    study = ambient(of_operator(study))
    ks = np.unique(np.geomspace(1, study.store.dim, CURVE_POINTS).round().astype(int))
    runs = np.array_split(family.vectors, -(-len(family.numbers) // RUN), axis=1)
    probes = (Probe(study, arm) for arm in study.each(study.arms))
    per_arm = [xr.concat([_of_run(one, run, ks) for run in runs], "direction") for one in probes]
    result = xr.concat(per_arm, "arm").assign_coords(
        arm=list(study.arms), direction=family.numbers, k=ks
    )
    ranks = np.array([scaled_operator(study, arm).rank for arm in study.arms])
    result["random_fraction"] = ("arm", "k"), 1 - np.minimum(ks, ranks[:, None]) / study.store.dim
    if len(names := study.traits[0]):
        result = result.assign_coords(trait=names)
    gates += [*scales_of(study).gates(), *family.gates]
    result["verdict"] = result["verdict"].where(certified(result, gates), "withheld")
    return result, gates


def _of_run(probe: Probe, directions: np.ndarray, ks: np.ndarray) -> xr.Dataset:
    study, scales = probe.study, scales_of(probe.study)
    operator, chosen = scaled_operator(study, probe.arm), study.settings.kind != "component"
    least_gain = LEAST_GAIN * operator.typical_gain
    result = fates.fates_of(probe, directions, "direction", least_gain, chosen)
    vectors, traits = (scales.directions(columns) for columns in (directions, study.traits[1]))
    curves = shares_outside(to_numpy(operator.written).astype(np.float64), vectors)
    halved = curves <= 0.5
    first_halved = np.where(halved.any(axis=1), halved.argmax(axis=1), np.nan)
    result["half_written_at"] = "direction", first_halved
    result["fraction"] = ("direction", "k"), curves[:, ks].astype(np.float32)
    if traits.shape[1]:
        moved, moved_traits = (
            to_numpy(operator @ study.device.put(scales.as_inputs(one)))
            for one in (vectors, traits)
        )
        result["to_trait"] = ("direction", "trait"), (moved.T @ traits).astype(np.float32)
        result["from_trait"] = ("direction", "trait"), (vectors.T @ moved_traits).astype(np.float32)
    return result
