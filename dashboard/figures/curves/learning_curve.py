"""Cards of `learning-curve`: the score against the number of training rows."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr

from dashboard.figures import (
    Card,
    Figure,
    arm_phrase,
    lines,
    name_of,
    number,
    panels,
    percent,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.looks import RUNG_NAMES


def _per_rung(result: xr.Dataset, draw: Callable[[xr.Dataset], Figure]) -> Figure:
    """The baseline comes last."""
    rungs = sorted(result["rung"].values, key=lambda rung: rung == "identity")
    figures = {RUNG_NAMES[rung]: draw(result.sel(rung=rung)) for rung in rungs}
    return panels(figures, 1 if len(figures) <= 2 else 2)


def _lines(one: xr.Dataset, name: str, label: str, **more: Any) -> Figure:
    hover = {"Training groups": one["n_groups"]}
    return lines(
        one[name],
        label,
        x="n_train",
        xlabel="Training rows",
        by="arm",
        logx=True,
        hover=hover,
        **more,
    )


def _scores(result: xr.Dataset) -> Figure:
    """A baseline that lies off the scale is left to the table."""
    best = result["r2"].isel(arm=0).max("n_train")
    drawn = ((result["rung"] != "identity") | (best > LEAST_DRAWN)).values
    return _per_rung(
        result.isel(rung=drawn) if drawn.any() else result,
        lambda one: _lines(one, "r2", "Held-out R²", band=one["r2_interval"], least=LEAST_DRAWN),
    )


def _first(result: xr.Dataset) -> xr.Dataset:
    """The first arm's ridge map or, without ridge, its highest rung."""
    rungs = result["rung"].values.tolist()
    return result.isel(arm=0).sel(rung="ridge" if "ridge" in rungs else rungs[-1])


def _headline(result: xr.Dataset) -> str:
    first = _first(result)
    whose = f"the {arm_phrase(first['arm'])} map"
    if first["verdict"] == "still rising":
        return f"Yes: {whose} still improves with more rows."
    if first["verdict"] == "levelled off":
        return f"Hardly: {whose} has levelled off."
    if not first["r2_interval"].isel(n_train=-1).sel(bound="low") > 0:
        return f"Unknown: {whose} is not yet shown to predict anything."
    return f"Unclear: the last rise of {whose} is too small to call."


def _reading(result: xr.Dataset) -> str:
    last = _first(result).isel(n_train=-1)
    if last["rise_interval"].isnull().any():
        return "The held-out answers do not vary enough to give a curve."
    more = " More held-out groups would narrow that." * (last["verdict"].item() == "inconclusive")
    return (
        f"The last doubling of the rows changed R² by {number(last['rise'], 3, signed=True)} "
        f"({span(last['rise_interval'], 3)}), to {number(last['r2'])} with "
        f"{int(last['n_train']):,} training rows.{more}"
    )


def _table(result: xr.Dataset) -> pd.DataFrame:
    last = result.isel(n_train=-1)
    rungs = [rung for rung in last["rung"].values if rung != "identity"] or ["identity"]
    copied = last["r2"].sel(rung="identity") if "identity" in last["rung"] else None
    return pd.DataFrame(
        {
            "Arm": name_of(arm),
            "Map": RUNG_NAMES[rung],
            "Last R²": float(one["r2"]),
            "Last doubling": float(one["rise"]),
            "95% interval": span(one["rise_interval"], 3),
            "Verdict": one["verdict"].item(),
        }
        | ({} if copied is None else {"Copying": float(copied.sel(arm=arm))})
        for arm in last["arm"].values
        for rung in rungs
        for one in [last.sel(arm=arm, rung=rung)]
    )


def _retrieval(result: xr.Dataset) -> Figure:
    chance = result["retrieval_chance"].broadcast_like(result["n_train"])
    label = "Own answer is nearest"
    return _per_rung(
        result, lambda one: _lines(one, "retrieval", label, null=chance, null_name="Chance")
    )


def _retrieval_headline(result: xr.Dataset) -> str:
    last = _first(result).isel(n_train=-1)
    return (
        f"With all rows, {percent(last['retrieval'])} of {arm_phrase(last['arm'])}'s predictions "
        "are nearest their own answer."
    )


def _retrieval_reading(result: xr.Dataset) -> str:
    first = _first(result).isel(n_train=0)
    return (
        f"With {int(first['n_train']):,} training rows it is {percent(first['retrieval'])}, and "
        f"chance is {percent(result['retrieval_chance'])}."
    )


CARDS = [
    Card(
        name="learning-curve",
        read="learning-curve",
        asks="Would more rows still help?",
        draw=_scores,
        headline=_headline,
        reading=_reading,
        table=_table,
        macros=("rise", "r2"),
        note="Each point is a map fitted and tuned on fewer training groups, and scored on the "
        "same held-out rows; bands are 95% intervals. A line that still climbs at its right end "
        "would gain from more data. Inputs that repeat across folds, as bare queries may, are "
        "flattered.",
        answers=True,
        order=0,
    ),
    Card(
        name="learning-curve-retrieval",
        read="learning-curve",
        asks="Does retrieval improve with more rows?",
        draw=_retrieval,
        headline=_retrieval_headline,
        reading=_retrieval_reading,
        macros=("retrieval", "retrieval_chance"),
        note="How often a prediction is nearer to its own answer than to any other in one pool of "
        "up to 500. Inputs that repeat across folds, as bare queries may, are flattered here.",
        order=1,
    ),
]
