"""Cards about one trait, and the same about any other direction."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from core.drilldown.directions import Direction, one_direction, one_trait
from dashboard.figures import (
    CEILING,
    LINEAR,
    NULL,
    Card,
    Figure,
    arm_phrase,
    counted,
    dots,
    heatmap,
    lines,
    name_of,
    number,
    panels,
    per_arm,
    percent,
    rule,
    scatter,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.targets import opening
from dashboard.figures.kit.words import with_interval
from dashboard.figures.q3.trait_r2 import MEANING, NOISE_CEILING, R2
from dashboard.figures.q4.cokernel import DIRECTIONS, LEAST_CONTRAST, OUTSIDE

LEAST_AGREEMENT = 0.9
MOST_POINTS = 200
NO_VERDICT = {
    "inconclusive": "No verdict: the evidence does not show what decides it.",
    "withheld": "No verdict: the arm that it would rest on failed a gate.",
}
SIDES = {"to_trait": "What it writes on each trait", "from_trait": "What each trait writes on it"}


def _scores(one: xr.Dataset) -> Figure:
    marks = {CEILING.named(NOISE_CEILING): one["ceiling"]}
    if "r2_tuned" in one:
        marks[LINEAR.named("Its own probe", marker="triangle", hollow=True)] = one["r2_tuned"]
    if "r2_random" in one:
        marks[NULL.named("Random directions of equal variance")] = one["r2_random"]
    limits = (LEAST_DRAWN, None)
    return dots(one["r2"], R2, interval=one["r2_interval"], marks=marks, limits=limits) * rule(x=0)


def _scores_headline(one: xr.Dataset) -> str:
    verdict = one["verdict"].item()
    if verdict in MEANING:
        return f"It is {verdict}: {MEANING[verdict]}."
    return NO_VERDICT.get(verdict, f"It is {verdict}.")


def _scores_reading(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    if first["r2"].isnull():
        return _unscored(one)
    sentence = (
        f"{name_of(first['arm'])} has held-out R² {number(first['r2'])} "
        f"({span(first['r2_interval'])})"
    )
    if one["ceiling"].notnull():
        sentence += f", where repeated samples allow {number(one['ceiling'])}"
    if "r2_tuned" in one and "prefix_end" in one["arm"]:  # on which its verdict rests
        before = one.sel(arm="prefix_end")
        sentence += (
            f". Its own probe of prefix end has {number(before['r2_tuned'])} "
            f"({span(before['r2_tuned_interval'])})"
        )
    if one.get("fold_agreement", 1) < LEAST_AGREEMENT:
        sentence += ". It differs from fold to fold, so this describes its neighbours too"
    needed = one["undecided"].item() if one["verdict"] == "inconclusive" else ""
    return f"{sentence}." + (f" A verdict needs {needed}." if needed else "")


def _unscored(one: xr.Dataset) -> str:
    if one.attrs["settings"]["basis"] == "ambient":
        return "The answers do not vary along it, so it has no R²."
    return "It has no R² in this basis. Choose all dimensions to score it."


def _fit(one: xr.Dataset) -> Figure | None:
    if one["deviation"].isnull() or one["r2"].isnull().all():
        return None
    rows = one["sample_row"]
    shown = opening(
        one[["sample_true", "sample_predicted"]].astype(float), "sample", "row", rows.values
    )
    return per_arm(
        shown,
        lambda arm: scatter(
            arm["sample_predicted"],
            arm["sample_true"],
            "Predicted",
            "True",
            hover={"Row": rows},
            diagonal=True,
        ),
    )


def _fit_headline(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    if first["r2"].isnull():
        return "It is not scored."
    if first["r2"] <= 0:
        return f"{name_of(first['arm'])} predicts it no better than its mean does."
    return f"{name_of(first['arm'])} predicts {percent(first['r2'])} of its variance."


def _fit_reading(one: xr.Dataset) -> str:
    first, shown = one.isel(arm=0), one.sizes["sample"]
    if first["r2"].isnull():
        return _unscored(one)
    return (f"R² is {number(first['r2'])} over {counted(one['n_scored'], 'held-out row')}") + (
        f", of which a random {shown:,} are drawn." if shown < one["n_scored"] else "."
    )


def _cokernel(one: xr.Dataset) -> Figure:
    axis: dict[str, Any] = {"x": "k", "xlabel": DIRECTIONS, "logx": True}
    one = one.isel(
        k=np.unique(np.geomspace(1, one.sizes["k"], MOST_POINTS).round().astype(int)) - 1
    )
    random = one["random_fraction"].isel(arm=0)
    look = NULL.named(f"A random direction, for {arm_phrase(random['arm'])}")
    figure = lines(one["fraction"], OUTSIDE, by="arm", **axis)
    figure *= lines(random, OUTSIDE, look=look, **axis)
    if "count" in one and (count := float(one["count"][0])) > 0:
        figure *= rule(x=count, look=CEILING.named(f"Channels of {arm_phrase(random['arm'])}"))
    return figure


def _cokernel_headline(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    arm = f"The {arm_phrase(first['arm'])} map"
    if first["fraction"].isnull().all():
        return "It is not measured under these settings."
    if "count" in one and first["fraction_at_count"].notnull():
        if abs(first["zero_fraction_at_count"] - first["copy_fraction_at_count"]) < LEAST_CONTRAST:
            return "Do not quote its share: a perfect map and pure noise would score alike."
        return f"{arm}'s surest channels miss {percent(first['fraction_at_count'])} of it."
    if first["half_written_at"].isnull():
        return f"{arm} cannot write most of it."
    return (
        f"Half of it lies in {arm.lower()}'s top {counted(first['half_written_at'], 'direction')}."
    )


def _cokernel_reading(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    if first["fraction"].isnull().all():
        return "It lies outside the basis. Choose all dimensions to measure it."
    if "count" in one and first["fraction_at_count"].notnull():
        return (
            f"With its {counted(first['count'], 'channel')}, {arm_phrase(first['arm'])} misses "
            f"{percent(first['fraction_at_count'])} of it, and "
            f"{percent(first['random_at_count'])} of a random direction."
        )
    if first["half_written_at"].isnull():
        return f"More than half of it lies outside all that {arm_phrase(first['arm'])} writes."
    return f"A random direction would need half of all {int(one['k'].max()):,}."


def _gains(one: xr.Dataset) -> Figure | None:
    if "to_trait" not in one or one["to_trait"].isnull().all():
        return None
    largest = float(np.abs(one[list(SIDES)].to_dataarray()).max()) or None
    return panels(
        {
            title: heatmap(
                one[name], "Gain", x="arm", y="trait", diverging=True, limits=(None, largest)
            )
            for name, title in SIDES.items()
        }
    )


def _gains_headline(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    arm, verdict = arm_phrase(first["arm"]), first["verdict"].item()
    if verdict == "inconclusive":
        return f"What the {arm} map does to it is not settled."
    return f"Under the {arm} map it is {verdict}."


def _gains_reading(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    if first["gain"].isnull():
        return "It has no gain under these settings."
    said = f"It comes out with gain {with_interval(first, 'gain')}"
    if first["copied"].notnull():
        said += f", and keeps {with_interval(first, 'copied')} of what an exact copy would"
    if first["verdict"] == "inconclusive" and (fates := first["could_be"].item()):
        said += f". It could be any of: {fates}"
    return f"{said}."


def _gains_table(one: xr.Dataset) -> pd.DataFrame:
    arms = [one.sel(arm=arm) for arm in one["arm"].values]
    return pd.DataFrame(
        {
            "Arm": map(name_of, one["arm"].values),
            "Verdict": [verdict.capitalize() for verdict in one["verdict"].values],
            "Gain": [with_interval(arm, "gain") for arm in arms],
            "Cosine": [with_interval(arm, "cosine") for arm in arms],
            "Share of a copy": [with_interval(arm, "copied") for arm in arms],
            "On other traits": map(percent, one["other_traits_share"].values),
            "Outside all traits": map(percent, one["outside_share"].values),
        }
    )


def about_trait(**declared: Any) -> Card:
    return Card(about="trait", query=one_trait, **declared)


def about_direction(card: Card, name: str, read: str, **changes: Any) -> Card:
    """A trait's card, of a direction instead."""
    return replace(
        card,
        name=name,
        read=read,
        about="direction",
        query=one_direction,
        settings=lambda subject: Direction.parse(subject).settings,
        **changes,
    )


SCORES = about_trait(
    name="trait-scores",
    read="trait-r2",
    asks="How well is it predicted?",
    draw=_scores,
    headline=_scores_headline,
    reading=_scores_reading,
    note="Each dot is one arm's held-out R² along it, and its line a 95% interval. A probe "
    "is a ridge fit with a penalty chosen for this one direction.",
    order=0,
)
COKERNEL = about_trait(
    name="trait-cokernel",
    read="cokernel",
    asks="Can the maps write it?",
    draw=_cokernel,
    headline=_cokernel_headline,
    reading=_cokernel_reading,
    note="Each curve is the share of it that lies outside a map's strongest output directions. "
    "The sooner one falls, the more strongly that map writes along it.",
    order=1,
)
FIT = about_trait(
    name="trait-fit",
    read="trait-examples",
    asks="How do predictions compare with the truth, row by row?",
    draw=_fit,
    headline=_fit_headline,
    reading=_fit_reading,
    note="Each point is a row, and a perfect prediction lies on the diagonal. Values are in "
    "standard deviations about the mean. Click a point for its row.",
    order=2,
    wide=True,
)
GAINS = about_trait(
    name="trait-gains",
    read="trait-gain",
    asks="What do the maps do to it as an input?",
    draw=_gains,
    headline=_gains_headline,
    reading=_gains_reading,
    table=_gains_table,
    note="A cell is how far one unit along an input moves the predicted answer along an output: "
    "first with this trait as the input, and then as the output.",
    order=3,
    wide=True,
)
CARDS = [
    *(SCORES, COKERNEL, FIT, GAINS),
    about_direction(SCORES, "direction-scores", "directions"),
    about_direction(COKERNEL, "direction-cokernel", "direction-gains"),
    about_direction(FIT, "direction-fit", "directions"),
    about_direction(
        GAINS,
        "direction-gains",
        "direction-gains",
        note="A cell is how far one unit along an input moves the predicted answer along an "
        "output, between this direction and each trait. Traits that overlap share their gains.",
    ),
]
