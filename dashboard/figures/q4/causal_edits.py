"""Cards of `causal`: steering by traits, swapping contexts, and what the map foresees of each."""

import numpy as np
import pandas as pd
import xarray as xr

from core.reads.q4.causal import TRAIT_SHIFT
from dashboard.figures import (
    LINEAR,
    NULL,
    Card,
    Figure,
    Look,
    counted,
    dots,
    literal,
    number,
    percent,
    rule,
    span,
)
from dashboard.figures.kit.targets import opening
from dashboard.figures.q4.causal import MOST_TEXT, prompt_texts

SWAPS = {
    "context": LINEAR.named("The donor's context"),
    "other token": Look("Another of its tokens", "#B8860B", "square"),
    "unrelated donor": NULL.named("An unrelated prompt's context"),
}
EDITS = {
    "top": "Top directions",
    "kernel": "Kernel directions",
    "random": "Random directions",
    "one layer": "Swap at one layer",
    "all layers": "Swap at all layers",
    "traits": "Traits along the answer",
}
SHARE = "Share of the way to the donor's answer"
FORESEEN = "Share of the real shift that the map predicts"


def _own(result: xr.Dataset, name: str) -> xr.DataArray:
    """Each steered trait's own entry."""
    return result[name].sel(trait=result["steered"]).drop_vars("trait")


def _steering(result: xr.Dataset) -> Figure:
    excess = result["steer_excess"]
    hover = {
        "With the trait added": _own(result, "steer_shift"),
        "With a random vector added": _own(result, "steer_random"),
    }
    excess = opening(excess, "steered", "trait", list(excess["steered"].values))
    return dots(excess, TRAIT_SHIFT, interval=result["steer_excess_interval"], hover=hover) * rule(
        x=0
    )


def _steering_headline(result: xr.Dataset) -> str:
    said, count = result["steer_verdict"], result.sizes["steered"]
    if steers := int((said == "steers").sum()):
        traits = counted(count, "trait")
        return f"Yes, for {steers} of {traits}: adding its direction moves answers along it."
    if (said == "no effect").all():
        return "No: adding a trait's direction does not move the answers along it."
    return "No single trait is shown to steer; more prompts or strength would decide."


def _steering_reading(result: xr.Dataset) -> str:
    return (
        f"On average a trait's direction moves the answer {number(result['steer_mean'])} "
        f"deviations of its decode noise ({span(result['steer_mean_interval'])}) further along "
        "that trait than a random vector of the same length does."
    )


def _steering_table(result: xr.Dataset) -> pd.DataFrame:
    rows = zip(
        result["steered"].values,
        result["steer_excess"].values,
        result["steer_excess_interval"].values,
        result["steer_verdict"].values,
        strict=True,
    )
    mean = "Mean", result["steer_mean"].item(), result["steer_mean_interval"].values, ""
    return pd.DataFrame(
        [(name, shift, span(bounds), said) for name, shift, bounds, said in [*rows, mean]],
        columns=["Trait", "Shift", "95% interval", "Verdict"],
    )


def _swaps(result: xr.Dataset) -> Figure:
    named = result.assign_coords(depth=[f"At {depth}" for depth in result["depth"].values])
    share, interval = named["swap_share"], named["swap_share_interval"]
    return dots(share, SHARE, by="swap", looks=SWAPS, interval=interval) * rule(x=0)


def _best_swap(result: xr.Dataset) -> xr.Dataset:
    """At one layer if that transfers, since it is the map's own input; else at all."""
    one = result.sel(depth="one layer")
    return one if one["swap_verdict"] == "transfers" else result.sel(depth="all layers")


def _swaps_headline(result: xr.Dataset) -> str:
    best = _best_swap(result)
    if best["swap_verdict"] == "transfers":
        return f"Yes: swapped at {best['depth'].item()}, it moves the answer towards the donor's."
    if (result["swap_verdict"] == "no transfer").all():
        return "No: it moves the answer no more that way than an unrelated state does."
    return "Not shown: more prompts would decide."


def _swaps_reading(result: xr.Dataset) -> str:
    best = _best_swap(result)
    if best["swap_share"].isnull().any():
        return "The prompts' answers are too alike for there to be a way from one to another."
    own, other, unrelated = (best.sel(swap=swap) for swap in SWAPS)
    return (
        f"At {best['depth'].item()}, the answer goes {number(own['swap_share'])} of the way to the "
        f"donor's ({span(own['swap_share_interval'])}). Swapping another token gives "
        f"{number(other['swap_share'])}, and an unrelated prompt's context "
        f"{number(unrelated['swap_share'])}."
    )


def _swaps_table(result: xr.Dataset) -> pd.DataFrame:
    excess = result.sel(control="unrelated donor")
    return pd.DataFrame(
        {
            "Swapped at": result["depth"],
            "Beyond an unrelated context": excess["swap_excess"],
            "95% interval": map(span, excess["swap_excess_interval"]),
            "Verdict": result["swap_verdict"],
        }
    )


def _real(result: xr.Dataset) -> xr.Dataset:
    """The edits that are shown to shift the answer."""
    names = [f"edit_{name}" for name in ("foreseen", "foreseen_interval", "shift", "followed")]
    edits = result[names].dropna("edit", subset=["edit_foreseen"])
    return edits.assign_coords(edit=[EDITS[edit] for edit in edits["edit"].values])


def _foreseen(result: xr.Dataset) -> Figure:
    edits = _real(result)
    hover = {
        "Real shift, in decode-noise variances": edits["edit_shift"],
        "Share of the predicted move that appears": edits["edit_followed"],
    }
    interval = edits["edit_foreseen_interval"]
    return dots(edits["edit_foreseen"], FORESEEN, interval=interval, hover=hover) * rule(x=0)


def _most_foreseen(result: xr.Dataset) -> xr.Dataset:
    edits = _real(result)
    return edits.isel(edit=int(np.argmax(edits["edit_foreseen"].values)))


def _foreseen_headline(result: xr.Dataset) -> str:
    share = percent(_most_foreseen(result)["edit_foreseen"])
    return f"The map predicts {share} of the shift from the edit that it foresees best."


def _foreseen_reading(result: xr.Dataset) -> str:
    most = _most_foreseen(result)
    return (
        f"It does best on “{most['edit'].item()}”, where {number(most['edit_foreseen'])} of the "
        f"real shift ({span(most['edit_foreseen_interval'])}) lies along the predicted one."
    )


def _texts(result: xr.Dataset) -> pd.DataFrame:
    first = result.isel(prompt=0, sample=0)
    said = {"None": first["text_before"], "None, asked the donor's prompt": first["text_donor"]}
    said |= {
        EDITS[d]: first["text_swapped"].sel(swap="context", depth=d) for d in first["depth"].values
    }
    if "steered" in result.dims:
        said |= {f"More {one['steered'].item()}": one for one in first["text_steered"]}
    answers = [literal(text.item(), MOST_TEXT) or "(empty)" for text in said.values()]
    return pd.DataFrame({"Edit": list(said), "Answer": answers})


def _texts_reading(result: xr.Dataset) -> str:
    own, donor = prompt_texts(result.isel(prompt=[0, 1]), 60)
    return f"The prompt is “{own}”, and its donor is “{donor}”."


CARDS = [
    Card(
        name="causal-steering",
        read="causal",
        asks="Does adding a trait's direction steer the answer?",
        draw=_steering,
        headline=_steering_headline,
        reading=_steering_reading,
        table=_steering_table,
        macros=("steer_mean", "steer_excess"),
        when=lambda result: "steered" in result.dims,
        note="The direction is added at each token of the answer, and the text is then read again "
        "without it. Each point is the move along that trait, less the move under a random "
        "vector. Lines are 95% intervals.",
        guarded=False,
        order=21,
    ),
    Card(
        name="causal-swap",
        read="causal",
        asks="Does another prompt's context state bring its answer with it?",
        draw=_swaps,
        headline=_swaps_headline,
        reading=_swaps_reading,
        table=_swaps_table,
        macros=("swap_share", "swap_excess"),
        note="One token's state is replaced by that of another prompt, the donor. At 0 the model "
        "answers as before, and at 1 as it answers the donor. Any new answer goes part of the "
        "way, so compare with the unrelated prompt. Lines are 95% intervals.",
        guarded=False,
        order=22,
    ),
    Card(
        name="causal-foreseen",
        read="causal",
        asks="How much of an edit's real effect does the map predict?",
        draw=_foreseen,
        headline=_foreseen_headline,
        reading=_foreseen_reading,
        macros=("edit_foreseen",),
        when=lambda result: bool(result["edit_foreseen"].notnull().any()),
        note="At 1 the answer moves just in the direction that the map predicts, whatever the "
        "distance. Edits that shift nothing are left out. Lines are 95% intervals.",
        order=23,
    ),
    Card(
        name="causal-edited-texts",
        read="causal",
        asks="What does the model say when it is steered, or its context is swapped?",
        draw=lambda result: None,
        headline=lambda result: "One prompt's answer under each edit, with the same seed.",
        reading=_texts_reading,
        table=_texts,
        note="These are the first prompt's answers, and were not picked. Answers are cut short.",
        guarded=False,
        quotes=True,
        order=26,
        wide=True,
    ),
]
