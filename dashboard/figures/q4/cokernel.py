"""Cards of `cokernel`: whether the map writes each trait, and how much of it its channels miss."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Undecided,
    arm_phrase,
    counted,
    heatmap,
    lines,
    name_of,
    number,
    per_arm,
    percent,
    rule,
)

OUTSIDE = "Share outside"
DIRECTIONS = "Top written directions"
MOST_CURVES = 10
LEAST_CONTRAST = 0.1  # between the two controls, for a share to say anything of the map
WORDS = {"written": "Written", "not written": "Not written", "inconclusive": "Undecided"}


def _curves(arm: xr.Dataset) -> Figure:
    axis: dict[str, Any] = {"x": "k", "xlabel": DIRECTIONS, "logx": True}
    figure = lines(
        arm["fraction"],
        OUTSIDE,
        by="trait",
        null=arm["answer_like_band"],
        null_name="Random directions that vary as answers do",
        **axis,
    ) * lines(arm["random_fraction"], OUTSIDE, look=NULL.named("A random direction"), **axis)
    count = float(arm["count"])
    return (
        figure * rule(x=count, look=CEILING.named("Channels that each beat chance"))
        if count
        else figure
    )


def _figure(result: xr.Dataset) -> Figure:
    """Of many traits, just those that lie most and least outside the first arm's channels."""
    if result.sizes["trait"] > MOST_CURVES:
        order = np.argsort(result["fraction_at_count"].values[0], kind="stable")
        result = result.isel(trait=np.r_[order[: MOST_CURVES // 2], order[-MOST_CURVES // 2 :]])
    return per_arm(result, _curves)


def _median_trait(arm: xr.Dataset) -> xr.Dataset:
    order = np.argsort(arm["fraction_at_count"].values, kind="stable")
    return arm.isel(trait=order[len(order) // 2])


def _surely(result: xr.Dataset) -> xr.DataArray:
    """The low end of each gain's interval. An imported operator's gain is exact."""
    return (
        result["written_gain_interval"].sel(bound="low", drop=True).fillna(result["written_gain"])
    )


def _gains(result: xr.Dataset) -> Figure:
    low, high = _surely(result), result["written_gain_interval"].sel(bound="high", drop=True)
    words = xr.apply_ufunc(
        lambda verdict, gain: f"{WORDS[verdict].lower()}: {gain:.2f}",
        result["verdict"],
        low,
        vectorize=True,
        output_dtypes=[object],
    )
    hover = {"Estimate": result["written_gain"], "At most": high}
    return heatmap(low, "Gain, at least", x="arm", y="trait", text=words, hover=hover)


def cokernel_tally(result: xr.Dataset) -> tuple[int, ...]:
    """The first arm's traits that are written, not written and undecided."""
    return tuple(int((result["verdict"].isel(arm=0) == word).sum()) for word in WORDS)


def _gains_headline(result: xr.Dataset) -> str:
    (written, beyond, undecided), traits = (
        cokernel_tally(result),
        counted(result.sizes["trait"], "trait"),
    )
    whose = f"The {arm_phrase(result['arm'][0])} map"
    if not written and not beyond:
        return "These inputs are too few to show which traits the map can write."
    if not beyond and not undecided:
        return f"{whose} can move the answer along every trait."
    if not beyond:
        return f"{whose} moves the answer along at least {written:,} of {traits}."
    verb = "is" if beyond == 1 else "are"
    least = "at least " if undecided else ""
    return f"{whose} writes {least}{written:,} of {traits}; {beyond:,} {verb} beyond it."


def _gains_reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    best = _surely(arm).isel(trait=int(_surely(arm).fillna(-1).argmax("trait")))
    return (
        f"A unit of {arm_phrase(arm['arm'])} input can move “{best['trait'].item()}” by at least "
        f"{number(best)}, the most of any trait. Each map has its own bar for “written”; this "
        f"one's is {number(arm['threshold'])}."
    )


def _gains_undecided(result: xr.Dataset) -> Undecided | None:
    names = result["trait"].values[result["verdict"].values[0] == "inconclusive"]
    if not len(names):
        return None
    which = f"“{names[0]}”" if len(names) == 1 else counted(len(names), "trait")
    return Undecided(f"whether it can write {which}", "more prefixes and queries")


def _gains_table(result: xr.Dataset) -> pd.DataFrame:
    counts = {name: (result["verdict"] == word).sum("trait") for word, name in WORDS.items()}
    arms = map(name_of, result["arm"].values)
    return pd.DataFrame({"Arm": arms, **counts, "Least gain that counts": result["threshold"]})


def _headline(result: xr.Dataset) -> str:
    trait = _median_trait(result.isel(arm=0))
    if not trait["count"] > 0:
        return "The map has no sure channel, so every trait lies outside its channels."
    if abs(trait["zero_fraction_at_count"] - trait["copy_fraction_at_count"]) < LEAST_CONTRAST:
        whose = f"{arm_phrase(trait['arm'])}'s"
        return f"Do not quote {whose} share: a perfect map and pure noise would score alike."
    return (
        f"The map's surest channels miss {percent(trait['fraction_at_count'])} of a typical trait."
    )


def _reading(result: xr.Dataset) -> str:
    trait = _median_trait(result.isel(arm=0))
    copy, zero = (trait[f"{control}_fraction_at_count"] for control in ("copy", "zero"))
    sentence = (
        f"{percent(trait['fraction_at_count'])} of the median trait, “{trait['trait'].item()}”, "
        f"lies outside the {arm_phrase(trait['arm'])} map's top "
        f"{counted(trait['count'], 'direction')}."
    )
    if copy.isnull():
        return sentence
    return (
        f"{sentence} The same fit would give {percent(copy)} if answers copied the input, and "
        f"{percent(zero)} if they were noise."
    )


def _table(result: xr.Dataset) -> pd.DataFrame:
    shares = {
        "Median trait outside": "fraction_at_count",
        "If answers copied the input": "copy_fraction_at_count",
        "If answers were noise": "zero_fraction_at_count",
        "A random direction outside": "random_at_count",
    }
    traits = [_median_trait(result.sel(arm=arm)) for arm in result["arm"].values]
    return pd.DataFrame(
        {
            "Arm": map(name_of, result["arm"].values),
            "Channels, at least": result["count"].astype(int),
            **{
                heading: [percent(trait[name]) for trait in traits]
                for heading, name in shares.items()
                if result[name].notnull().any()
            },
        }
    )


CARDS = [
    Card(
        name="cokernel-gain",
        read="cokernel",
        macros=("written_gain", "threshold"),
        asks="Which traits can the map write into the answer?",
        draw=_gains,
        headline=_gains_headline,
        reading=_gains_reading,
        undecided=_gains_undecided,
        table=_gains_table,
        note="Gain is the most that a unit of input, in any direction, moves the answer along a "
        "trait. Each cell has its verdict and the low end of that gain's 95% interval. A trait is "
        "written if the whole interval lies above the least gain that counts, and not written if "
        "it lies below. That least gain is a fixed share of each map's typical gain. Being written "
        "rules out a blind spot, and does not set a trait above other directions.",
        answers=True,
        order=0,
        wide=True,
    ),
    Card(
        name="cokernel",
        read="cokernel",
        macros=("fraction_at_count", "copy_fraction_at_count", "random_at_count"),
        asks="How much of each trait lies outside the map's channels?",
        draw=_figure,
        headline=_headline,
        reading=_reading,
        table=_table,
        note="Each curve is the share of a trait outside the map's top written directions. Read "
        "it at the dotted line, which is Q3's lower bound on the channels. Any fit, even to "
        "noise, writes along the answers' largest directions, where traits also lie: so the share "
        "means something only where the table's two controls differ. Of more than ten traits, the "
        "five highest and lowest are drawn.",
        order=1,
        wide=True,
    ),
]
