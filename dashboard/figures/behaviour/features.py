"""Cards of a dictionary's features: how well they are predicted, and which name the directions."""

from dataclasses import replace

import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    arm_phrase,
    counted,
    dots,
    name_of,
    number,
    percent,
    rule,
    scatter,
    span,
)
from dashboard.figures.drilldown.one_direction import FIT
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.targets import opening, opening_directions

RANDOM = NULL.named("Random directions of equal variance")
DIRECTIONS_SHOWN = 10
KINDS = {
    "written": "written directions",
    "read": "read directions",
    "mode": "eigenmodes",
    "component": "answer components",
    "kernel": "ignored directions",
}


def _medians(result: xr.Dataset) -> Figure:
    marks, interval = {RANDOM: result["median_r2_random"]}, result["median_r2_interval"]
    label, limits = "Median held-out R² of the features", (LEAST_DRAWN, None)
    return dots(result["median_r2"], label, interval=interval, marks=marks, limits=limits) * rule(
        x=0
    )


def _medians_headline(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    arm = name_of(first["arm"])
    if not first["median_r2_interval"].sel(bound="low") > 0:
        return f"{arm} is not shown to predict a typical feature."
    return f"{arm} predicts {percent(first['median_r2'])} of a typical feature's variance."


def _medians_reading(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    return (
        f"Over {counted(result['n_scored'], 'feature')}, the median R² is "
        f"{number(first['median_r2'])} ({span(first['median_r2_interval'])}). Random directions of "
        f"equal variance have {number(first['median_r2_random'])}."
    )


def _against_random(result: xr.Dataset) -> Figure:
    first = result[["r2", "r2_random"]].isel(arm=0)
    first = opening(first, "feature", "feature", first["feature"].values)
    labels = "R² of random directions of equal variance", "Held-out R² along the feature"
    hover = {"Feature": first["feature"]}
    return scatter(first["r2_random"], first["r2"], *labels, hover=hover, diagonal=True)


def _against_random_headline(result: xr.Dataset) -> str:
    share = percent(result["share_above"][0])
    return f"{share} of the features are predicted better than nearly all random directions."


def _against_random_reading(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    return (
        f"For the {arm_phrase(first['arm'])}, {percent(first['share_above'])} lie above the "
        "central 95% of random directions of their own variance, and "
        f"{percent(first['share_below'])} below it. Chance puts 1 in 40 on each side."
    )


def _shares(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Arm": map(name_of, result["arm"].values),
            "Better than random": map(percent, result["share_above"].values),
            "Worse than random": map(percent, result["share_below"].values),
        }
    )


def _leading(result: xr.Dataset) -> xr.Dataset:
    """The first directions, each with its nearest feature. A direction's sign means nothing."""
    own = result.isel(direction=slice(DIRECTIONS_SHOWN), place=0)
    return own.assign(cosine=abs(own["cosine"]))


def _names(result: xr.Dataset) -> Figure:
    own, settings = _leading(result), result.attrs["settings"]
    size = own["cosine"].assign_coords(arm=settings["source"])
    size = opening_directions(size, "direction", settings["kind"])
    pairs = zip(own["direction"].values, own["nearest_feature"].values, strict=True)
    size = size.assign_coords(direction=[f"{at}: feature {feature}" for at, feature in pairs])
    chance = xr.full_like(size, float(result["chance"]))
    marks = {NULL.named("Reached by 1 random direction in 20"): chance}
    return dots(size, "Absolute cosine with the nearest feature", marks=marks)


def _names_headline(result: xr.Dataset) -> str:
    near = int((_leading(result)["cosine"] > result["chance"]).sum())
    kind = KINDS[result.attrs["settings"]["kind"]]
    total = _leading(result).sizes["direction"]
    have = f"{near} have" if near > 1 else f"{near or 'none'} has"
    return f"Of the first {total} {kind}, {have} a feature nearer than chance."


def _names_reading(result: xr.Dataset) -> str:
    own = _leading(result)
    best = own.isel(direction=int(own["cosine"].values.argmax()))
    return (
        f"The closest pair is direction {best['direction'].item()} and feature "
        f"{best['nearest_feature'].item()}, at absolute cosine {number(best['cosine'])}. One "
        f"random direction in 20 reaches {number(result['chance'])}."
    )


def _names_table(result: xr.Dataset) -> pd.DataFrame:
    own = _leading(result)
    table = pd.DataFrame(
        {
            "Direction": own["direction"].values.astype(str),
            "Nearest feature": own["nearest_feature"].values.astype(str),
            "Absolute cosine": own["cosine"].values,
        }
    )
    texts = own["description"].values
    return table.assign(Description=texts) if any(texts) else table


def _score(one: xr.Dataset) -> Figure | None:
    if one["r2"].isnull().all():
        return None
    marks = {CEILING.named("Noise ceiling"): one["ceiling"], RANDOM: one["r2_random"]}
    limits, interval = (LEAST_DRAWN, None), one["r2_interval"]
    return dots(one["r2"], "Held-out R²", interval=interval, marks=marks, limits=limits) * rule(x=0)


def _score_headline(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    arm = name_of(first["arm"])
    if first["r2"].isnull():
        return "This feature has no score."
    if not first["r2_interval"].sel(bound="low") > 0:
        return f"{arm} is not shown to predict this feature."
    return f"{arm} predicts {percent(first['r2'])} of this feature's variance."


def _score_reading(one: xr.Dataset) -> str:
    first = one.isel(arm=0)
    if first["r2"].isnull():
        return "The answers do not vary along it."
    return (
        f"R² is {number(first['r2'])} ({span(first['r2_interval'])}). Random directions of equal "
        f"variance have {number(first['r2_random'])}."
    )


def _subject(feature: str) -> dict[str, int]:
    return {"feature": int(feature)}


CARDS = [
    Card(
        name="features",
        read="features",
        asks="How well are the dictionary's features predicted in the answer?",
        draw=_medians,
        headline=_medians_headline,
        reading=_medians_reading,
        macros=("median_r2", "median_r2_random", "n_scored"),
        note="A feature is scored along its encoder direction, so this is its mean pre-activation "
        "over the answer, and not how often it fires. Lines are 95% intervals.",
        order=60,
    ),
    Card(
        name="features-random",
        read="features",
        asks="Are features predicted better than any other direction of their size?",
        draw=_against_random,
        headline=_against_random_headline,
        reading=_against_random_reading,
        table=_shares,
        macros=("share_above", "share_below"),
        note="Each point is a feature; click one for its page. Maps predict large directions best, "
        "so only a feature well above the diagonal is special.",
        order=61,
    ),
    Card(
        name="feature-names",
        read="feature-names",
        asks="Which features name the map's leading directions?",
        draw=_names,
        headline=_names_headline,
        reading=_names_reading,
        table=_names_table,
        macros=("chance",),
        note="Each direction is shown with the one feature that lies nearest to it. A cosine far "
        "below 1 means that it mixes many features, so take the description as a hint.",
        order=62,
        quotes=True,
    ),
    Card(
        name="feature-scores",
        read="feature-examples",
        asks="How well is it predicted?",
        draw=_score,
        headline=_score_headline,
        reading=_score_reading,
        note="This is its mean pre-activation over the answer. Lines are 95% intervals.",
        about="feature",
        settings=_subject,
        order=0,
    ),
    replace(
        FIT,
        name="feature-fit",
        read="feature-examples",
        about="feature",
        query=None,
        settings=_subject,
    ),
]
