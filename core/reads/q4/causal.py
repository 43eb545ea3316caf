"""`causal`: what the model does when its states are edited.

Its context is moved along the map's top, kernel and random directions, or swapped for another
prompt's, and each trait's direction is added along the answer.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
import xarray as xr
from pydantic import Field, field_validator, model_validator

from core.model.source import PREFIXES, PROMPTS, is_normed
from core.numerics.signs import signed
from core.operators.operator import GainSettings
from core.operators.weighted import weighted_operator
from core.reads.live import ModelSettings, model_of, model_read
from core.reads.q4.causal_effects import effects
from core.reads.q4.causal_trials import Trials
from core.reads.q4.causal_verdicts import dose_size, judged
from core.reads.q4.interventions import InterventionDesign
from core.reads.q4.kernel import INPUTS_GATE, kernel
from core.study.gate import Gate, inherited
from core.study.intervals import Bootstrap
from core.study.settings import DrawSettings
from core.study.steps import Findings, Output
from core.study.study import Study
from data import Refusal

DECODING_FLOPS = 1.2e11
QUICK = {"prompts": 12, "directions": 2, "max_new_tokens": 16}
SHIFT = "Shift, in decode-noise variances"
TRAIT_SHIFT = "Shift, in decode-noise deviations"
OUTPUTS = {
    "verdict": Output("Verdict", "Of the kernel: `inert`, `active` or `like random`."),
    "shift": Output(
        SHIFT,
        "The squared distance that a prompt's mean answer moves. NaN where a dose is not run.",
    ),
    "family_shift": Output(SHIFT, "`shift`, averaged over a family's directions."),
    "pooled_shift": Output(SHIFT, "`family_shift`, averaged over the injections other than 0."),
    "kernel_excess": Output(SHIFT, "The kernel's `pooled_shift`, less a quarter of the top's."),
    "kernel_over_random": Output(SHIFT, "The same, less `factor` times the random family's."),
    "top_excess": Output(SHIFT, "The top family's `pooled_shift`, less the random family's."),
    "predicted_shift": Output("Predicted shift", "‖W · move‖², in the unit of `shift`."),
    "followed": Output(
        "Share of the predicted move that appears",
        "1 if the map is causal, and 0 if it only correlates.",
    ),
    "trait_shift": Output(
        TRAIT_SHIFT,
        "The answer's signed move along each trait. Erasures count as if they moved every row up.",
    ),
    "changed": Output("Share of answers changed", "Those whose text differs under the same seed."),
    "family_changed": Output("Share of answers changed", "`changed`, averaged over directions."),
    "empty": Output("Share of answers empty", "They have no state, and are left out."),
    "steer_verdict": Output("Verdict", "Of each trait: `steers`, `no effect` or `reverses`."),
    "steer_shift": Output(
        TRAIT_SHIFT, "The answer's move along each `trait` while the `steered` one is added."
    ),
    "steer_random": Output(TRAIT_SHIFT, "The same while a random vector, as long, is added."),
    "steer_excess": Output(TRAIT_SHIFT, "A trait's own `steer_shift`, less its `steer_random`."),
    "steer_mean": Output(TRAIT_SHIFT, "`steer_excess`, averaged over the traits."),
    "steer_length": Output("Length of a trait's vector", "`strength` times the contexts' spread."),
    "swap_verdict": Output("Verdict", "Of the swap at each depth: `transfers` or `no transfer`."),
    "swap_share": Output(
        "Share of the way to the donor's answer",
        "0 if the model answers as before, and 1 if as it answers the donor.",
    ),
    "swap_excess": Output("Share of the way", "The context's `swap_share`, less a `control`'s."),
    "edit_shift": Output(SHIFT, "For each kind of edit: an injected family, a swap, the traits."),
    "edit_foreseen": Output(
        "Share of the real shift that the map predicts",
        "The squared cosine of the real and the predicted moves. NaN where no shift is shown.",
    ),
    "edit_followed": Output("Share of the predicted move that appears", "As `followed`."),
    "tested_direction": Output("Direction", "Of unit length. Random ones are the first prompt's."),
    "gain": Output("Gain", "‖Wv‖ for a tested direction v."),
    "deviation": Output("Deviation", "The contexts' standard deviation along it."),
    "move_length": Output("Length of the move", "Its root mean square over the prompts."),
    "step": Output("Step", "The length of an injection of dose 1."),
    "context_length": Output("Length of a context", "The median over the prompts."),
    "decode_noise": Output(
        "Decode noise", "The root-mean-square distance of an answer from its prompt's mean answer."
    ),
    "prompt_row": Output("Row", "Each prompt's position in the store."),
    "donor_row": Output("Donor's row", "That of the prompt whose state is swapped in."),
    "prefix_text": Output("Prefix", "Each prompt's prefix."),
    "query_text": Output("Query", "Each prompt's query."),
    "text_before": Output("Plain answer", "With no edit."),
    "text_after": Output("Answer after a move", "Under the same seeds."),
    "text_steered": Output("Steered answer", "Under the first seed."),
    "text_swapped": Output("Answer after a swap", "Under the first seed."),
    "text_donor": Output("Donor's answer", "The first plain answer of the prompt's donor."),
}


class CausalSettings(GainSettings, DrawSettings, ModelSettings):
    arms: tuple[Literal["context"], ...] = Field(
        ("context",), min_length=1, title="Arms", description="Only the context can be moved."
    )
    prompts: int = Field(32, ge=6, le=2000, title="Prompts", description="Rows to answer again.")
    directions: int = Field(
        3, ge=1, le=32, title="Directions", description="How many of each family to try."
    )
    doses: tuple[Annotated[float, Field(ge=-1000, le=1000)], ...] = Field(
        (1.0, 4.0),
        min_length=1,
        max_length=12,
        title="Doses",
        description="Injections, in steps that by the map move the answer by its decode noise.",
    )
    samples: int = Field(2, ge=2, le=20, title="Samples", description="Answers under each move.")
    span: Literal["context", "onward"] = Field(
        "context", title="Span", description="Move the context alone, or each later token too."
    )
    steered: int = Field(
        8, ge=0, le=64, title="Steered traits", description="How many of the first traits to add."
    )
    strength: float = Field(
        1.0,
        gt=0,
        le=100,
        title="Strength",
        description="The length of an added trait, over a context's distance from the typical one.",
    )
    max_new_tokens: int = Field(32, ge=1, le=1024, title="Tokens", description="Longest answer.")
    temperature: float = Field(0.7, gt=0, le=5, title="Temperature", description="Of sampling.")

    @field_validator("arms", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        """Of several arms, as other reads are given, the context."""
        named = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
        return ["context"] if isinstance(named, list | tuple) and "context" in named else named

    @field_validator("doses", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        return given.split(",") if isinstance(given, str) else np.atleast_1d(given).tolist()

    @field_validator("doses")
    @classmethod
    def _in_order(cls, doses: tuple[float, ...]) -> tuple[float, ...]:
        if not any(doses):
            raise ValueError("give a dose other than 0, which is always run")
        return tuple(sorted(set(doses) - {0}))

    @model_validator(mode="after")
    def _less_when_quick(self) -> Self:
        for name, less in QUICK.items():
            if self.quick and getattr(self, name) == type(self).model_fields[name].default:
                object.__setattr__(self, name, less)
        return self


def _seconds(study: Study) -> float:
    """For a model of a usual depth at the store's width. Each answer is written, then half read."""
    settings, store = study.settings, study.store
    moves = 3 * settings.directions * (len(settings.doses) + 2) + settings.steered + 8
    tokens = 1.5 * settings.prompts * settings.samples * moves * settings.max_new_tokens
    return tokens * 2 * 12 * store.dim**2 * max(24, *store.layers) / DECODING_FLOPS


@model_read(
    "causal",
    question="q4",
    asks="Does the model itself ignore the directions that the map ignores?",
    settings=CausalSettings,
    outputs=OUTPUTS,
    version=4,
    seconds=_seconds,
    needs=PROMPTS,
    uses=(*PREFIXES, *kernel.uses),
    builds_on=lambda study: [kernel.task(study), weighted_operator.task(study, "context")],
)
def causal(study: Study) -> Findings:
    store = study.store
    if is_normed(store, study.layer):
        raise Refusal(
            f"{store.name} holds layer {study.layer} after the final norm, where no edit reaches "
            "a later token. Choose another layer."
        )
    ignored, gates = _kernel(study)
    match, same_model = model_of(study)
    trials = Trials.begun(study, match.required())
    rows, design = trials.rows, InterventionDesign.of(study, ignored, trials.noise)
    each = [trials.observed(design, at) for at in study.each(range(len(rows)))]
    result = effects(xr.concat(each, "prompt", data_vars="all"), Bootstrap.over(study, rows))
    result.update(design.described())
    result["context_length"] = np.median([np.linalg.norm(design.context(row)) for row in rows])
    result["prompt_row"] = "prompt", rows
    for name in ("prefix_text", "query_text"):
        texts = store.row_values(name) if name in store else np.full(store.n_rows, "", object)
        result[name] = "prompt", texts[rows]
    result, gates = judged(result, [same_model, *gates, dose_size(result)])
    return result.assign_attrs(match.model.describe()), gates


def _candidates(count: int) -> list[Gate]:
    sentence = (
        f"Of the kernel directions that were tried, {count} are only the map's weakest: it is not "
        "shown to ignore them, so their effect says less about the map. More rows would decide."
    )
    finding = "The kernel directions are only candidates"
    return [Gate("Kernel to test", "caution", count, sentence, finding=finding)] if count else []


def _kernel(study: Study) -> tuple[np.ndarray, list[Gate]]:
    """The kernel's directions, and the map's gates. Where the kernel is withheld, the other
    families are still worth trying."""
    found = kernel(study)
    gates = inherited(found)
    ignored = signed(found["ignored_direction"].sel(arm="context").values.T).T
    (enough,) = (gate for gate in gates if gate.name == INPUTS_GATE)
    if enough.status != "fail" and len(ignored):
        said = found["direction_verdict"].sel(arm="context").values[: study.settings.directions]
        return ignored, [*gates, *_candidates(int((said == "inconclusive").sum()))]
    reason = enough.sentence if enough.status == "fail" else "The map ignores no direction."
    sentence = f"No kernel direction was tried. {reason}"
    absent = Gate("Kernel to test", "caution", 0, sentence, finding="There is no kernel to test")
    return ignored[:0], [*(gate for gate in gates if gate != enough), absent]
