"""The card of `breakdown`: the score for each value of a row variable."""

import pandas as pd
import xarray as xr

from core.reads.curves.breakdown import LEAST_GROUPS
from core.scoring.map_gates import SIGNIFICANCE
from dashboard.figures import (
    NULL,
    Card,
    Figure,
    arm_phrase,
    dots,
    literal,
    number,
    per_arm,
    rule,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN

MOST_TABLE_ROWS = 30


def _levels(result: xr.Dataset) -> Figure:
    def draw(arm: xr.Dataset) -> Figure:
        return dots(
            arm["r2"],
            "Held-out R²",
            interval=arm["r2_interval"],
            marks={NULL.named("All rows", marker="dash"): arm["r2_overall"]},
            hover={"Rows": arm["n_rows"], "Groups": arm["n_groups"]},
            limits=(LEAST_DRAWN, None),
        ) * rule(x=0)

    return per_arm(result, draw)


def _extremes(result: xr.Dataset) -> list[xr.Dataset]:
    """The first arm's best and worst level, of those with groups enough for an interval."""
    first = result.isel(arm=0)
    known = first.isel(level=((first["n_groups"] >= LEAST_GROUPS) & first["r2"].notnull()).values)
    if known.sizes["level"] < 2:
        return []
    ranked = known.sortby("r2")
    return [ranked.isel(level=at) for at in (-1, 0)]


def _name(level: xr.Dataset) -> str:
    """In at most three words, as a headline has few."""
    words = str(level["level"].item()).split()
    kept = words if len(words) <= 3 else [words[0], "…", words[-1]]
    return f"“{literal(' '.join(kept), 40)}”"


def _headline(result: xr.Dataset) -> str:
    if not (extremes := _extremes(result)):
        return "Too few levels have enough held-out groups to compare."
    best, worst = extremes
    if result["p_value"].isel(arm=0) <= SIGNIFICANCE:
        return f"No: {_name(best)} is predicted best, and {_name(worst)} worst."
    return "No level is shown to be predicted better than another."


def _reading(result: xr.Dataset) -> str:
    if not (extremes := _extremes(result)):
        return f"A level needs {LEAST_GROUPS} held-out groups for its interval to mean much."
    best, worst = (f"{number(one['r2'])} ({span(one['r2_interval'])})" for one in extremes)
    by = literal(result.attrs["settings"]["by"] or "fold", 40).replace("_", " ")
    return f"By {by}, the R² of {arm_phrase(extremes[0]['arm'])} runs from {worst} to {best}."


def _table(result: xr.Dataset) -> pd.DataFrame:
    first = result.isel(arm=0)
    if first.sizes["level"] > MOST_TABLE_ROWS:
        first = xr.concat(_extremes(result) or [first.isel(level=0)], "level", data_vars="all")
    return pd.DataFrame(
        {
            "Level": first["level"].values.astype(str),
            "Rows": first["n_rows"].values,
            "Groups": first["n_groups"].values,
            f"R² of {arm_phrase(result['arm'][0])}": first["r2"].values,
            "95% interval": [span(bounds, 3) for bounds in first["r2_interval"]],
        }
    )


CARDS = [
    Card(
        name="breakdown",
        read="breakdown",
        asks="Is the map as good for every kind of row?",
        draw=_levels,
        headline=_headline,
        reading=_reading,
        table=_table,
        macros=("r2",),
        note="One map is fitted on all rows. Each level is scored against its own mean answer, "
        "so telling the levels apart earns nothing, and all of them may lie below the score of all "
        "rows. Lines are 95% intervals.",
        answers=True,
        order=20,
        wide=True,
    )
]
