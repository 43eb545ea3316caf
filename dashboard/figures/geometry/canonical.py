"""Cards of `canonical`: raw against canonical cosines."""

import numpy as np
import xarray as xr

from dashboard.figures import (
    Card,
    Figure,
    Look,
    arm_phrase,
    dots,
    heatmap,
    look_of,
    number,
    panels,
    per_arm,
    rule,
    span,
)
from dashboard.figures.kit.words import fixed

CANONICAL, RAW = "Canonical cosine", "Raw cosine"
NOTABLE = 0.1


def _between_traits(result: xr.Dataset) -> Figure:
    others = result["trait"] != result["other_trait"]
    hover = {
        "From": result["cosine_interval"].sel(bound="low", drop=True),
        "To": result["cosine_interval"].sel(bound="high", drop=True),
        "Pairs ordered oppositely": result["disagreement"],
        "Mean regret": result["mean_regret"],
    }
    shown = {RAW: ("raw_cosine", {}), CANONICAL: ("cosine", hover)}
    return panels(
        {
            title: heatmap(
                result[name].where(others),
                title,
                x="other_trait",
                y="trait",
                text=xr.where(others, _written(result[name]), ""),
                hover=tips,
                diverging=True,
                limits=(-1, 1),
            )
            for title, (name, tips) in shown.items()
        }
    )


def _written(cosines: xr.DataArray) -> xr.DataArray:
    return xr.apply_ufunc(fixed, cosines, vectorize=True)


def _most_moved(result: xr.Dataset) -> xr.Dataset | None:
    """The pair of traits whose cosine the frame changes most."""
    moved = abs(result["cosine"] - result["raw_cosine"])
    moved = moved.where(result["trait"] != result["other_trait"])
    if moved.isnull().all():
        return None
    first, second = np.unravel_index(np.nanargmax(moved.values), moved.shape)
    return result.isel(trait=first, other_trait=second)


def _traits_headline(result: xr.Dataset) -> str:
    if (pair := _most_moved(result)) is None:
        return "The answers vary along too few of the traits to compare them."
    low, high = pair["cosine_interval"].values
    if low - NOTABLE <= pair["raw_cosine"] <= high + NOTABLE:
        return "Even the most changed pair is not shown to differ much from its raw cosine."
    return "Raw cosines misjudge how alike some traits are in these answers."


def _traits_reading(result: xr.Dataset) -> str:
    if (pair := _most_moved(result)) is None:
        return "No two traits both have a canonical form."
    return (
        f"The largest change is for {pair['trait'].item()} and {pair['other_trait'].item()}: "
        f"a canonical cosine of {number(pair['cosine'])} ({span(pair['cosine_interval'])}), "
        f"against a raw one of {number(round(float(pair['raw_cosine']), 2))}."
    )


def _arm_reads(result: xr.Dataset) -> Figure:
    looks = {"read_cosine": Look(CANONICAL, ""), "read_raw_cosine": Look(RAW, "", hollow=True)}

    def of_arm(one: xr.Dataset) -> Figure:
        color = look_of(one["arm"]).color
        colored = {name: look.named(look.name, color=color) for name, look in looks.items()}
        cosines = one[list(looks)].to_dataarray("kind")
        return dots(cosines, "Cosine with the trait", by="kind", looks=colored) * rule(x=0)

    return per_arm(result, of_arm)


def _typical(result: xr.Dataset) -> xr.Dataset:
    """The first arm's trait with the middle canonical cosine."""
    first = result.isel(arm=0)
    order = np.argsort(first["read_cosine"].values)
    return first.isel(trait=order[max(int(first["read_cosine"].count()) - 1, 0) // 2])


def _arm_headline(result: xr.Dataset) -> str:
    typical = _typical(result)
    if typical["read_cosine"].isnull():
        return "The input does not vary along the traits."
    what = "that same trait" if typical["read_cosine"] > 0.7 else "other directions too"
    return f"To predict a trait, {arm_phrase(typical['arm'])} typically reads {what}."


def _arm_reading(result: xr.Dataset) -> str:
    typical = _typical(result)
    if typical["read_cosine"].isnull():
        return "No cosine is defined."
    return (
        f"For the median trait, {typical['trait'].item()}, what it reads has a canonical cosine of "
        f"{number(typical['read_cosine'])} with the trait's own direction."
    )


CARDS = [
    Card(
        name="canonical",
        read="canonical",
        asks="How alike are the traits, once the answers' own spread is allowed for?",
        draw=_between_traits,
        headline=_traits_headline,
        reading=_traits_reading,
        when=lambda result: result.sizes["trait"] > 1,
        note="The canonical cosine is, but for shrinkage, the correlation of two traits' scores "
        "over the answers. Hover for its 95% interval.",
        order=10,
        wide=True,
        guarded=False,
    ),
    Card(
        name="canonical-arms",
        read="canonical",
        asks="To predict a trait, does an arm read that same trait in its input?",
        draw=_arm_reads,
        headline=_arm_headline,
        reading=_arm_reading,
        note="Each cosine is taken in the frame of that arm's input. Where an arm does not predict "
        "a trait, what it reads for it is noise.",
        order=20,
        wide=True,
    ),
]
