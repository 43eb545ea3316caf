"""`trait-gain`: what each arm's map does to each trait's direction."""

import numpy as np
import xarray as xr

from core.numerics.device import to_numpy
from core.numerics.spectral.subspaces import loewdin
from core.operators import fates
from core.operators.column_scales import scaled_operator, scales_of, scales_task
from core.operators.operator import (
    GainSettings,
    ambient,
    ambient_gates,
    is_imported,
    singular_tasks,
)
from core.operators.sampling_noise import Probe
from core.scoring.curvature import more_inputs
from core.scoring.imported_gates import no_refits
from core.study.gate import Gate, certified, named
from core.study.steps import TRAITS, Findings, Output, read
from core.study.study import Study

COPY_GATE = "Copy control"


@read(
    "trait-gain",
    question="q5",
    asks="Does each trait pass from input to answer unchanged?",
    settings=GainSettings,
    version=5,
    outputs=fates.OUTPUTS
    | {
        "gain_matrix": Output(
            "Fitted gain",
            "UᵀWU, where U is the traits made orthonormal: how much of one the ridge map writes "
            "for a unit of another",
        ),
        "copy_gain_matrix": Output(
            "Fitted gain of an exact copy", "What that matrix would be if M were the identity"
        ),
        "typical_gain": Output("Gain of a random direction", "‖W‖_F/√d"),
        "discarded_below": Output("Discarded below", "`least_gain` times that"),
    },
    needs=("traits",),
    uses=TRAITS,
    builds_on=lambda study: [*singular_tasks(ambient(study)), scales_task(study)],
)
def trait_gain(study: Study) -> Findings:
    gates, study = ambient_gates(study), ambient(study)
    names, traits = study.traits[0], scales_of(study).directions(study.traits[1])
    independence = independent_traits(traits)
    frame = loewdin(traits) if independence.status == "pass" else np.full_like(traits, np.nan)
    per_arm = [_of_arm(Probe(study, arm), frame) for arm in study.each(study.arms)]
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(
        arm=list(study.arms), trait=names, trait_out=names, trait_in=names
    )
    gates += [*scales_of(study).gates(), independence]
    gates += [_copy_gate(study, result.sel(arm=arm), arm) for arm in study.arms]
    result["verdict"] = result["verdict"].where(certified(result, gates), "withheld")
    return result.assign_attrs(
        least_gain=study.settings.least_gain,
        least_cosine=fates.LEAST_COSINE,
        most_gain_change=fates.MOST_GAIN_CHANGE,
    ), gates


def independent_traits(traits: np.ndarray) -> Gate:
    """Judges the shortest combination of the unit traits, with coefficients of unit length."""
    dim, n_traits = traits.shape
    least = float(np.linalg.svdvals(traits)[-1]) if n_traits <= dim else 0.0
    if least >= fates.LEAST_INDEPENDENCE:
        return Gate("Independent traits", "pass", least, "No trait is a combination of the others.")
    sentence = (
        "Some trait is a combination of the others, so there is no gain matrix, and rotated "
        "cannot be told from re-encoded. Remove the redundant traits."
    )
    return Gate("Independent traits", "caution", least, sentence, finding="Redundant traits")


def _of_arm(probe: Probe, frame: np.ndarray) -> xr.Dataset:
    """`frame` holds the orthonormal traits, in the answers' scaled coordinates, or NaN."""
    study, scales = probe.study, scales_of(probe.study)
    operator, inputs = scaled_operator(study, probe.arm), scales.as_inputs(frame)
    least_gain = study.settings.least_gain * operator.typical_gain
    result = fates.fates_of(probe, study.traits[1], "trait", least_gain)
    if np.isnan(frame).any():
        off_its_line = result["verdict"].isin(["rotated", "re-encoded"])
        result["verdict"] = result["verdict"].where(~off_its_line, "inconclusive")
        result["could_be"] = result["could_be"].where(~off_its_line, "rotated, re-encoded")
    moved = to_numpy(operator @ study.device.put(inputs))
    copies = moved * np.nan if is_imported(study) else probe.copies(probe.ridge, inputs)
    return result.assign(
        gain_matrix=(("trait_out", "trait_in"), frame.T @ moved),
        copy_gain_matrix=(("trait_out", "trait_in"), frame.T @ scales.as_answers(copies)),
        typical_gain=operator.typical_gain,
        discarded_below=least_gain,
    )


def _copy_gate(study: Study, found: xr.Dataset, arm: str) -> Gate:
    """Cautions where the inputs leave so much of a trait unseen that a copy could not be shown."""
    if is_imported(study):
        return no_refits(COPY_GATE, "caution", "how much of each gain is noise or shrinkage", arm)
    missed = found["trait"].values[found["unseen"].values > fates.MOST_GAIN_CHANGE].tolist()
    if not missed:
        return Gate(
            COPY_GATE, "pass", 0, "The inputs vary along every trait enough to test it.", arm
        )
    sentence = (
        f"The inputs leave so much of {len(missed)} of {found.sizes['trait']} traits unseen "
        f"({named(missed)}) that an exact copy could not be called maintained, and their gains "
        f"may be too low. The intervals allow for that. Add {more_inputs(study, arm)}."
    )
    return Gate(
        COPY_GATE, "caution", len(missed), sentence, arm, finding="Some traits are partly unseen"
    )
