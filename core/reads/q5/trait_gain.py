"""`trait-gain`: what each operator does to each trait's direction."""

import numpy as np
import xarray as xr

from core.numerics.device import to_numpy
from core.numerics.subspaces import loewdin
from core.protocol.gate import Gate, certified
from core.protocol.operator import GainSettings, operator_gates, operator_of, singular_tasks
from core.protocol.steps import TRAITS, Findings, read
from core.protocol.study import Study

LEAST_COSINE = 0.7
MOST_GAIN_CHANGE = 0.25
# Half precision rounds a unit trait by about a third of this.
LEAST_INDEPENDENCE = 1e-3


@read(
    "trait-gain",
    question="q5",
    asks="Does each trait pass from input to answer unchanged?",
    settings=GainSettings,
    needs=("traits",),
    uses=TRAITS,
    builds_on=singular_tasks,
)
def trait_gain(study: Study) -> Findings:
    """G = UᵀWU, where U is the symmetric orthonormalisation of the unit traits."""
    names, traits = study.traits
    independence = independent_traits(traits)
    frame = loewdin(traits) if independence.status == "pass" else np.full_like(traits, np.nan)
    per_arm = [_of_arm(study, arm, traits, frame) for arm in study.each(study.arms)]
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(
        arm=list(study.arms), trait=names, trait_out=names, trait_in=names
    )
    gates = [*operator_gates(study), independence]
    result["verdict"] = result["verdict"].where(certified(result, gates), "withheld")
    return result.assign_attrs(
        least_gain=study.settings.least_gain,
        least_cosine=LEAST_COSINE,
        most_gain_change=MOST_GAIN_CHANGE,
    ), gates


def independent_traits(traits: np.ndarray) -> Gate:
    """Judges the shortest combination of the unit traits, with coefficients of unit length."""
    dim, n_traits = traits.shape
    least = float(np.linalg.svdvals(traits)[-1]) if n_traits <= dim else 0.0
    if least >= LEAST_INDEPENDENCE:
        return Gate("Independent traits", "pass", least, "No trait is a combination of the others.")
    sentence = (
        "Some trait is a combination of the others, so there is no gain matrix, and rotated "
        "cannot be told from re-encoded. Remove the redundant traits."
    )
    return Gate("Independent traits", "caution", least, sentence)


def fates(
    gain: np.ndarray, cosine: np.ndarray, others: np.ndarray, outside: np.ndarray, least_gain: float
) -> np.ndarray:
    """Each direction's verdict: the first rule that holds. `least_gain` is a gain, not a share."""
    rules = {
        "discarded": (gain < least_gain) | (gain == 0),
        "maintained": (cosine >= LEAST_COSINE) & (np.abs(gain - 1) <= MOST_GAIN_CHANGE),
        "re-weighted": np.abs(cosine) >= LEAST_COSINE,
        "rotated": others > outside,
        "re-encoded": others <= outside,
    }
    return np.select(list(rules.values()), list(rules), "inconclusive")


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def _of_arm(study: Study, arm: str, traits: np.ndarray, frame: np.ndarray) -> xr.Dataset:
    operator = operator_of(study, arm)
    moved, moved_frame = (
        to_numpy(operator.singular @ study.device.put(columns)).astype(np.float64)
        for columns in (traits, frame)
    )
    gain, matrix = np.linalg.norm(moved, axis=0), frame.T @ moved_frame
    cosine = _share((traits * moved).sum(axis=0), gain)
    energy = (moved_frame**2).sum(axis=0)
    outside = _share(((moved_frame - frame @ matrix) ** 2).sum(axis=0), energy)
    others = _share((matrix**2).sum(axis=0) - np.diagonal(matrix) ** 2, energy)
    least_gain = study.settings.least_gain * operator.typical_gain
    return xr.Dataset(
        {
            "gain_matrix": (("trait_out", "trait_in"), matrix),
            "outside_share": ("trait", outside),
            "other_traits_share": ("trait", others),
            "cosine": ("trait", cosine),
            "gain": ("trait", gain),
            "verdict": ("trait", fates(gain, cosine, others, outside, least_gain)),
            "typical_gain": operator.typical_gain,
            "discarded_below": least_gain,
        }
    )
