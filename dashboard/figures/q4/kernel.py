"""Cards of `kernel`: the gain along each input direction, and each trait's share in the ignored."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    LINEAR,
    NULL,
    Card,
    Figure,
    Look,
    Undecided,
    arm_phrase,
    bars,
    counted,
    name_of,
    panels,
    per_arm,
    percent,
    rule,
    scatter,
)
from dashboard.figures.kit.targets import opening_directions

VERDICTS = {
    "read": LINEAR.named("Read"),
    "ignored": Look("Ignored", "#D8B365", "square"),
    "inconclusive": Look("Undecided", NULL.color, "circle"),
}
PARTS = {
    "trait_kept_share": VERDICTS["read"],
    "trait_ignored_share": VERDICTS["ignored"],
    "trait_undecided_share": VERDICTS["inconclusive"],
    "trait_unseen_share": Look("Never varies", "#DDE1E5"),
}


def _gains(arm: xr.Dataset) -> Figure:
    arm = arm.dropna("component", subset=["gain"])
    return scatter(
        arm["variance_share"],
        arm["gain"],
        "Share of input variance",
        "Fitted gain",
        by=arm["verdict"],
        looks=VERDICTS,
        hover={
            "Most that the true gain could be": arm["most_gain"],
            "Fitted gain of an exact copy": arm["reach"],
            "Fitted gain of noise alone": arm["zero_gain"],
        },
        logx=True,
    ) * rule(y=float(arm["threshold"]), look=NULL.named("Low gain"))


def _widest(arm: xr.Dataset) -> Figure:
    """The kernel's own directions, each of which has a page."""
    arm = arm.dropna("direction", subset=["direction_variance_share"])
    arm = opening_directions(arm, "direction", "kernel")
    return scatter(
        arm["direction"].astype(float),
        arm["direction_variance_share"],
        "Kernel direction",
        "Share of input variance",
        by=arm["direction_verdict"],
        looks=VERDICTS,
    )


def _draw(result: xr.Dataset) -> Figure:
    arms = [result.sel(arm=name) for name in result["arm"].values]
    figures = {f"{name_of(arm['arm'])}: every direction": _gains(arm) for arm in arms}
    figures |= {
        f"{name_of(arm['arm'])}: kernel directions": _widest(arm)
        for arm in arms
        if arm["direction_variance_share"].count()
    }
    return panels(figures, min(len(figures), max(2, len(arms))))


def _headline(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    seen = counted(arm["n_kept"] + arm["n_ignored"] + arm["n_undecided"], "input direction")
    if arm["n_ignored"]:
        at_least = "at least " * bool(arm["n_undecided"])
        return f"The map ignores {at_least}{int(arm['n_ignored']):,} of {seen}."
    if arm["n_undecided"] > arm["n_kept"]:
        return "This store is too small to show which input directions the map ignores."
    if arm["n_undecided"]:
        return f"The map reads at least {int(arm['n_kept']):,} of {seen}."
    return f"The map ignores none of {seen}."


def _reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    name, low = arm_phrase(arm["arm"]), int(arm["n_candidates"])
    if arm["n_ignored"] or not low:
        share = percent(arm["ignored_variance_share"])
        return (
            f"Directions that are shown to be ignored hold {share} of the {name} input's variance."
        )
    return (
        f"The fitted {name} map has a low gain along {low:,} of {int(arm['gain'].count()):,} "
        "directions, but the penalty or noise could explain each of those."
        + " It does read its input, but each of these directions mixes that with noise."
        * (not arm["n_kept"])
    )


def _undecided(result: xr.Dataset) -> Undecided | None:
    arm = result.isel(arm=0)
    if not arm["n_undecided"]:
        return None
    which = "any one direction" if arm["n_undecided"] == arm["gain"].count() else None
    what = f"whether it reads or ignores {which or counted(arm['n_undecided'], 'direction')}"
    return Undecided(
        what, f"several times more prefixes or queries than its {result.sizes['dim']:,} dimensions"
    )


def _table(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Arm": map(name_of, result["arm"].values),
            "Read": result["n_kept"],
            "Ignored": result["n_ignored"],
            "Undecided": result["n_undecided"],
            "Never vary": result["n_unseen"],
            "Variance ignored": map(percent, result["ignored_variance_share"].values),
            "Variance undecided": map(percent, result["undecided_variance_share"].values),
        }
    )


def _trait_shares(arm: xr.Dataset) -> Figure:
    return bars(arm[list(PARTS)].to_dataarray("part"), "Share of the trait", by="part", looks=PARTS)


def _splits_traits(result: xr.Dataset) -> bool:
    """With every direction undecided, each bar would only say so again."""
    decided = result["n_kept"] + result["n_ignored"] + result["n_unseen"]
    return "trait" in result.dims and bool(decided.any())


def _traits_headline(result: xr.Dataset) -> str:
    shares = result["trait_ignored_share"].isel(arm=0)
    if not (count := int((shares > 0.5).sum())):
        return "No trait is shown to be mostly ignored."
    return f"The map ignores most of {count:,} of {counted(shares.size, 'trait')}."


def _traits_reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    if not arm["n_ignored"]:
        return f"The {arm_phrase(arm['arm'])} map has no ignored direction for a trait to lie in."
    most = arm.isel(arm["trait_ignored_share"].argmax(...))
    return (
        f"The {arm_phrase(arm['arm'])} map ignores {percent(most['trait_ignored_share'])} of "
        f"“{most['trait'].item()}”, the most of any trait."
    )


CARDS = [
    Card(
        name="kernel",
        read="kernel",
        macros=("ignored_variance_share", "n_ignored", "n_undecided"),
        asks="Which input directions does the map ignore?",
        draw=_draw,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        note="Gain is how far the answer moves for a unit of input. A singular direction of the "
        "ridge map is ignored only if its true gain is shown to lie below the line, and read only "
        "if its gain is beyond what noise could give. Kernel directions are the mixtures of those "
        "below the line along which the input varies most. Click one to open it.",
        answers=True,
        order=10,
        wide=True,
    ),
    Card(
        name="kernel-traits",
        read="kernel",
        macros=("trait_ignored_share",),
        asks="How much of each trait does the map ignore in its input?",
        draw=lambda result: per_arm(result, _trait_shares, min(2, result.sizes["arm"])),
        headline=_traits_headline,
        reading=_traits_reading,
        when=_splits_traits,
        note="Each bar splits a trait's squared length among the input directions that the map "
        "reads, ignores, leaves undecided, and never sees vary.",
        order=11,
    ),
]
