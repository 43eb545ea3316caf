"""`tokens`: the tokens that directions favour, and those that the fixed point stands for."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from core.fits.linear.ridge_fits import answer_components
from core.model.source import PREFIXES, is_normed
from core.numerics.device import to_numpy
from core.numerics.signs import signed
from core.operators.truncation import WHOLE_MAP_GATE
from core.reads.live import ModelSettings, model_of, model_read
from core.reads.q4.kernel import INPUTS_GATE, REACH_GATE, kernel
from core.reads.q5.fixed_point import CLEAR_GATE, STEADY_GATE, fixed_point
from core.reads.q5.singular import NULL_GATE, SingularSettings, singular
from core.scoring.spectrum_gates import MATCHED_GATE
from core.study.gate import Gate, certified, gates_of, inherited
from core.study.steps import Findings, Output, Task
from core.study.study import Study

if TYPE_CHECKING:
    from core.model.lens.vocabulary import Decoder

SOURCES = (singular, kernel, fixed_point)
# The gates that bind the tokens of one of those reads only.
OWN_GATES = {
    "singular": (NULL_GATE, MATCHED_GATE),
    "kernel": (INPUTS_GATE, REACH_GATE),
    "point": (CLEAR_GATE, STEADY_GATE, WHOLE_MAP_GATE),
}
TYPICAL_OF = 512
LENS_TOLERANCE = 0.01  # nats: at the last layer both lenses are exact, but for rounding

DECODED = {
    "read": "each of the first `k` directions that the map reads, those of W Σ^½",
    "written": "each direction that it writes in turn",
    "kernel": "each direction of `kernel`, with its largest entry positive",
    "component": "each of the answers' principal components",
    "trait": "each trait",
}
OUTPUTS = {
    **{
        f"{name}_{part}": output
        for name, along in DECODED.items()
        for part, output in {
            "tokens": Output("Tokens", f"The ten that gain (+) and lose (-) most along {along}."),
            "slope": Output("Slope", "Their change in log-probability per unit of length."),
        }.items()
    },
    "point_tokens": Output("Tokens", "The likeliest next tokens at the fixed point."),
    "point_probability": Output("Probability", "Their probabilities."),
    "typical_tokens": Output("Tokens", "The likeliest next tokens at the typical answer."),
    "typical_probability": Output("Probability", "Their probabilities."),
    "point_contrast_tokens": Output(
        "Tokens", "Those most likelier (+) and less likely (-) at the fixed point than there."
    ),
    "point_contrast_log_ratio": Output("Log ratio", "Of their probabilities at the two states."),
    **{
        f"{kind}_certified": Output("Certified", f"False where a gate of `{read}` withholds them.")
        for kind, read in zip(OWN_GATES, ("singular", "kernel", "fixed-point"), strict=True)
    },
}


class TokenSettings(SingularSettings, ModelSettings):
    """Those of `singular`, and where the model is."""


def _tasks(study: Study) -> list[Task]:
    return [source.task(study) for source in SOURCES]


@model_read(
    "tokens",
    question="q5",
    asks="Which tokens do the map's directions, the traits and the fixed point stand for?",
    settings=TokenSettings,
    outputs=OUTPUTS,
    version=2,
    uses=("lens_digest", *PREFIXES, *(name for source in SOURCES for name in source.uses)),
    builds_on=_tasks,
    completes=("singular", "trait-gain", "fixed-point"),
)
def tokens(study: Study) -> Findings:
    (model, *_), same_model = model_of(study)
    from core.model.lens.vocabulary import Decoder

    decoder, found = Decoder.of(model, study.store, study.layer), [read(study) for read in SOURCES]
    top, ignored, points = found
    answers = _typical(study.answers.raw(study.answers.take(_some(study.rows.fit))))
    arms = [_of_arm(study, arm, decoder, answers, top, ignored, points) for arm in study.arms]
    result = xr.merge(
        [
            xr.concat(arms, "arm", data_vars="all").assign_coords(arm=list(study.arms)),
            _of_answers(study, decoder, answers),
        ],
        join="exact",
    )
    own = {name for names in OWN_GATES.values() for name in names}
    shared = [gate for gate in inherited(top) if gate.name not in own]
    apart = [gate for one in found for gate in gates_of(one) if gate.name in own]
    store = study.store
    kl = store.column("lens_kl")[store.layer_index(study.layer)] if "lens_digest" in store else None
    gates = [same_model, *([] if is_normed(store, study.layer) else [lens_gate(kl)]), *shared]
    for kind, names in OWN_GATES.items():
        binding = [*gates, *(gate for gate in apart if gate.name in names)]
        result[f"{kind}_certified"] = certified(result, binding)
    return result.assign_attrs(model.describe(), lens=decoder.name), [*gates, *apart]


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // TYPICAL_OF]


def _typical(states: np.ndarray) -> np.ndarray:
    """The median: one start token among prefix ends would be most of their mean."""
    return np.median(states, axis=0)


def _numbered(study: Study, directions: np.ndarray) -> xr.DataArray:
    """(k, dim), with NaN where there are fewer than k."""
    numbers = {"direction": np.arange(1, len(directions) + 1)}
    labelled = xr.DataArray(directions, numbers, ("direction", "dim"))
    return labelled.reindex(direction=np.arange(1, min(study.settings.k, study.store.dim) + 1))


def _of_arm(
    study: Study,
    arm: str,
    decoder: "Decoder",
    answers: np.ndarray,
    top: xr.Dataset,
    ignored: xr.Dataset,
    points: xr.Dataset,
) -> xr.Dataset:
    """What is read is decoded among the arm's inputs, and what is written among the answers."""
    inputs = study.inputs(arm)
    distinct = inputs.distinct(study.rows.fit)[0]
    given = _typical(to_numpy(inputs.take(_some(distinct))) + inputs.origin)
    sides = {
        "read": (top["weighted_read_direction"].sel(arm=arm).values, given),
        "written": (top["weighted_written_direction"].sel(arm=arm).values, answers),
        "kernel": (signed(ignored["ignored_direction"].sel(arm=arm).values.T).T, given),
    }
    parts = [
        decoder.directions(name, _numbered(study, directions), at)
        for name, (directions, at) in sides.items()
    ]
    point = points["point"].sel(arm=arm).values
    parts += [decoder.state("point", point), decoder.contrast("point_contrast", point, answers)]
    return xr.merge(parts, join="exact")


def _of_answers(study: Study, decoder: "Decoder", answers: np.ndarray) -> xr.Dataset:
    vectors = signed(answer_components(study, whole=True)[0].vectors[:, : study.settings.k])
    parts = [
        decoder.state("typical", answers),
        decoder.directions("component", _numbered(study, vectors.T), answers),
    ]
    names, traits = study.traits
    if len(names):
        labelled = xr.DataArray(traits.T, {"trait": names}, ("trait", "dim"))
        parts.append(decoder.directions("trait", labelled, answers))
    return xr.merge(parts, join="exact")


def lens_gate(kl: np.ndarray | None) -> Gate:
    """`kl` is the held-out KL of the tuned lens and of the logit lens; None with no tuned one."""
    if kl is None:
        sentence = (
            "The store has no tuned lens, and the logit lens is a poor guide before the last "
            "layers. Train one with eps lens."
        )
        return Gate("Lens", "caution", None, sentence, finding="There is no tuned lens")
    tuned, logit = kl
    if np.isnan(tuned):
        sentence = "The store has no texts on which to measure its lens."
        return Gate("Lens", "caution", None, sentence, finding="The lens is not measured")
    sentence = (
        f"On held-out text the tuned lens is {tuned:.2f} nats from the model's own next token, "
        f"and the logit lens {logit:.2f}."
    )
    if tuned <= logit + LENS_TOLERANCE:
        return Gate("Lens", "pass", tuned, sentence)
    sentence += " Train it again on more text with eps lens."
    return Gate("Lens", "caution", tuned, sentence, finding="The tuned lens is poor")
