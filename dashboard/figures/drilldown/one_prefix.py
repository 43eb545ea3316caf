"""Cards about one prefix or row, and the scatter of any two columns of a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from core.drilldown.directions import prefix_traits, row_traits
from core.drilldown.prefixes import among_prefixes
from dashboard.figures import (
    LINEAR,
    NONLINEAR,
    Card,
    Figure,
    Look,
    arm_phrase,
    counted,
    heatmap,
    histogram,
    literal,
    name_of,
    number,
    rule,
    scatter,
)
from dashboard.figures.kit.targets import opening

LEFT_OUT = Look("Not selected", "#B4BCC4")
THIS = NONLINEAR.named("This prefix", dash="solid")


def column_scatter(
    shown: pd.DataFrame, chosen: np.ndarray, key: str, axes: Sequence[tuple[str, str]]
) -> Figure:
    """A point per line, which opens its entry of the column `key`. `axes` are (column, label)."""
    (x, xlabel), (y, ylabel) = axes
    columns = {"x": shown[x].astype(float), "y": shown[y].astype(float), "chosen": chosen}
    columns["name"] = shown[key].astype(str)
    points = xr.Dataset({name: ("entry", np.asarray(one)) for name, one in columns.items()})
    points = opening(points, "entry", key, shown[key])
    points = points.isel(entry=np.argsort(chosen, kind="stable"))  # the chosen lie on top
    looks = {False: LEFT_OUT, True: LINEAR.named("" if chosen.all() else "Selected")}
    hover = {key.capitalize(): points["name"]}
    return scatter(
        points["x"], points["y"], xlabel, ylabel, by=points["chosen"], looks=looks, hover=hover
    )


def _errors(result: xr.Dataset) -> Figure:
    first = result.isel(arm=0)
    label = f"Error of {arm_phrase(first['arm'])}"
    figure = histogram(first["error"], label, counts="Prefixes")
    own = float(first["own_error"])
    return figure * rule(x=own, look=THIS) if np.isfinite(own) else figure


def _errors_headline(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    if first["own_error"].isnull():
        return "It is not scored."
    if first["n_worse"] == 0:
        return "No prefix is predicted worse."
    others = counted(first["error"].count() - 1, "other prefix", "other prefixes")
    return f"It is predicted better than {int(first['n_worse']):,} of {others}."


def _errors_reading(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    if first["own_error"].isnull():
        return "None of its rows is scored under these settings, so it has no error."
    return (
        f"{name_of(first['arm'])} predicts its {counted(result['own_rows'], 'scored row')} with "
        f"an error of {number(first['own_error'])}, where the median prefix has "
        f"{number(first['median_error'])}."
    )


def _known(one: xr.Dataset) -> bool:
    return "true" in one and bool(one["true"].notnull().any())


def _traits(one: xr.Dataset) -> Figure | None:
    if not _known(one):
        return None
    true = one["true"].expand_dims(arm=np.array(["True"], object))
    cells = xr.concat([true, one["predicted"]], "arm")
    return heatmap(cells, "Deviations", x="arm", y="trait", diverging=True)


def _most_marked(one: xr.Dataset) -> xr.Dataset:
    return one.isel(arm=0).sel(trait=abs(one["true"]).idxmax())


def _traits_headline(one: xr.Dataset) -> str:
    if not _known(one):
        return "It is not scored."
    return f"It stands out most on “{literal(_most_marked(one)['trait'].item(), 40)}”."


def _traits_reading(one: xr.Dataset) -> str:
    if not _known(one):
        return "It has no predicted traits under these settings."
    top = _most_marked(one)
    said = f"It lies {number(top['true'], signed=True)} deviations from the mean there"
    if top["predicted"].isnull():
        return f"{said}."
    return f"{said}, and {arm_phrase(top['arm'])} predicts {number(top['predicted'], signed=True)}."


CARDS = [
    Card(
        name="prefix-errors",
        read="examples",
        about="prefix",
        query=among_prefixes,
        asks="How well is it predicted, among all prefixes?",
        draw=_errors,
        headline=_errors_headline,
        reading=_errors_reading,
        note="The bars count prefixes, and the line is this one. An error of 0 is a perfect "
        "prediction, and 1 is that of guessing the mean answer on an average row.",
    ),
    Card(
        name="prefix-traits",
        read="trait-examples",
        about="prefix",
        query=prefix_traits,
        asks="Which traits do its answers show, and which were predicted?",
        draw=_traits,
        headline=_traits_headline,
        reading=_traits_reading,
        note="The first column is the truth, and each other is one arm's prediction: means over "
        "its rows, in standard deviations of all rows' true values.",
    ),
    Card(
        name="row-traits",
        read="trait-examples",
        about="row",
        query=row_traits,
        asks="Which traits does its answer show, and which were predicted?",
        draw=_traits,
        headline=_traits_headline,
        reading=_traits_reading,
        when=lambda one: "true" in one,
        note="The first column is the truth, and each other is one arm's prediction, in standard "
        "deviations of all rows' true values.",
    ),
]
