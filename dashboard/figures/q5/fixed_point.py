"""Cards of `fixed-point`: where it lies among the answers, and whether it can be pinned down."""

from typing import Any

import pandas as pd
import xarray as xr

from core.study.settings import FITTED
from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Undecided,
    arm_phrase,
    dots,
    literal,
    look_of,
    name_of,
    number,
    percent,
    scatter,
)

AXES = ("Along the first answer component", "Distance from that line")
MOST_TEXT = 140
# By the most answer radii from the mean answer.
PLACES = {
    0.3: "near the mean answer",
    1.5: "among the answers",
    float("inf"): "outside the answers' spread",
}
MEAN = CEILING.named("Mean answer", marker="cross")


def _among_answers(result: xr.Dataset) -> Figure:
    def points(name: str, **options: Any) -> Figure:
        across, up = (result[name].sel(axis=axis, drop=True) for axis in ("along", "away"))
        return scatter(across, up, *AXES, **options)

    refits = {arm: look_of(arm).named("") for arm in result["arm"].values}
    hover = {"From the mean answer": result["distance_from_mean"], "Move": result["spread"]}
    answers = points("answer_position", look=NULL.named("Answers", marker="circle"))
    bags = points("bag_position", by="arm", looks=refits)
    return (
        answers.opts("Scatter", size=4, fill_alpha=0.3, line_alpha=0)
        * bags.opts("Scatter", size=5, fill_alpha=0.45, line_alpha=0)
        * points("position", by="arm", hover=hover).opts("Scatter", size=13)
        * scatter(xr.DataArray([0.0]), xr.DataArray([0.0]), *AXES, look=MEAN)
    )


def _is_truncated(arm: xr.Dataset) -> bool:
    return bool(arm["subspace_size"] < arm.sizes["dim"])


def _headline(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    distance = arm["distance_from_mean"].item()
    where = next(words for most, words in PLACES.items() if distance <= most)
    whose = "On its main inputs, the map" if _is_truncated(arm) else "The map"
    return f"{whose} leaves one state unchanged, {where}."


def _undecided(result: xr.Dataset) -> Undecided | None:
    if not _is_truncated(result.isel(arm=0)):
        return None
    return Undecided("which state the whole map leaves unchanged", "more prefixes and queries")


def _reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    refits = f", and moves {number(arm['spread'])} in the median refit"
    sentence = (
        f"The {arm_phrase(arm['arm'])} map's fixed point lies {number(arm['distance_from_mean'])} "
        f"answer radii from the mean answer{refits if arm['spread'].notnull() else ''}."
    )
    if not _is_truncated(arm):
        return sentence
    return (
        f"{sentence} The map is truncated to its top {int(arm['subspace_size'])} input directions, "
        f"which hold {percent(arm['subspace_share'])} of the input variance."
    )


def _table(result: xr.Dataset) -> pd.DataFrame:
    nearest = result.isel(neighbour=0)
    columns = {
        "Arm": map(name_of, result["arm"].values),
        "Input directions": result["subspace_size"],
        "Input variance": map(percent, result["subspace_share"].values),
        "From the mean": map(number, result["distance_from_mean"].values),
    }
    if result["spread"].notnull().any():
        columns["Move"] = map(number, result["spread"].values)
    columns["Nearest row"] = nearest["nearest_row"].values.astype(str)
    if "nearest_text" in result:
        columns["Its answer"] = [
            literal(text, MOST_TEXT) for text in nearest["nearest_text"].values
        ]
    return pd.DataFrame(columns)


def _conditioning(result: xr.Dataset) -> Figure:
    most = max(result["margin"].max(), result["reach"].max()).item()
    return dots(
        result["margin"],
        "Least change that makes 1 an eigenvalue",
        marks={CEILING.named("Error of the fit"): result["reach"]},
        hover={
            "Condition number of I − W": result["condition_number"],
            "Input directions": result["subspace_size"],
        },
    ).opts(xlim=(-0.03 * most, 1.05 * most))


def _is_imported(result: xr.Dataset) -> bool:
    return result.attrs["settings"]["operator"] != FITTED


def _conditioning_headline(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    if arm["margin"] <= arm["reach"]:
        return "No: the map may copy some direction exactly, and then has no single fixed point."
    if _is_imported(result):
        return "Unknown: an imported map cannot be refitted to measure its error."
    return (
        "Only for the truncated map."
        if _is_truncated(arm)
        else "Yes: the map copies no direction exactly."
    )


def _conditioning_reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    whose = "the error of this store's own fit" if _is_imported(result) else "the fit's error"
    return (
        f"A change of {number(arm['margin'])} would make the {arm_phrase(arm['arm'])} map copy a "
        f"direction exactly, and {whose} is {number(arm['reach'])}."
    )


CARDS = [
    Card(
        name="fixed-point",
        read="fixed-point",
        macros=("distance_from_mean", "subspace_size", "subspace_share"),
        asks="Which state does the map send to itself?",
        draw=_among_answers,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        quotes=True,
        note="Large points are fixed points, small coloured ones are those of bootstrap refits, "
        "and grey ones are answers. Distances are over all dimensions, in answer radii: the "
        "root-mean-square distance of an answer from the mean.",
        answers=True,
        order=80,
    ),
    Card(
        name="fixed-point-conditioning",
        read="fixed-point",
        asks="Can the fixed point be pinned down?",
        draw=_conditioning,
        headline=_conditioning_headline,
        reading=_conditioning_reading,
        note="A fixed point is given where the point lies to the right of its mark.",
        order=62,
        guarded=False,
    ),
]
