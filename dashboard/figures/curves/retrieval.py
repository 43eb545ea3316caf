"""The card of `retrieval`: how often a prediction picks out its own answer, by pool and metric."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    LINEAR,
    NONLINEAR,
    Card,
    Figure,
    arm_phrase,
    lines,
    name_of,
    panels,
    percent,
)

METRICS = {
    "euclidean": "Distance",
    "cosine": "Cosine",
    "whitened": "Whitened cosine",
    "whitened-csls": "Whitened CSLS",
}
STANDARD = "whitened-csls"
KINDS = {
    "accuracy": LINEAR.named("The map"),
    "identity_accuracy": NONLINEAR.named("Copy the input, plus a bias", dash="dashed"),
}


def _pools(result: xr.Dataset) -> Figure:
    first = result.isel(arm=0).sel(top=1)
    accuracy = first[list(KINDS)].to_dataarray("kind")
    bounds = first[[f"{kind}_interval" for kind in KINDS]].to_dataarray("kind")
    figures = {
        title: lines(
            accuracy.sel(metric=metric),
            f"Own answer ranks first, from {arm_phrase(first['arm'])}",
            x="pool",
            xlabel="Answers in the pool",
            by="kind",
            looks=KINDS,
            band=bounds.assign_coords(kind=list(KINDS)).sel(metric=metric),
            null=first["chance"],
            null_name="Chance",
            logx=True,
        )
        for metric, title in METRICS.items()
    }
    return panels(figures)


def _quoted(result: xr.Dataset) -> xr.Dataset:
    return result.isel(arm=0).sel(top=1, metric=STANDARD, pool=int(result["fold_pool"]))


def _headline(result: xr.Dataset) -> str:
    one = _quoted(result)
    if not one["accuracy_interval"].sel(bound="low") > one["chance"]:
        return f"No: {arm_phrase(one['arm'])} is not shown to retrieve answers better than chance."
    return (
        f"{name_of(one['arm'])} picks its own answer out of {int(one['pool']):,} in "
        f"{percent(one['accuracy'])} of rows."
    )


def _reading(result: xr.Dataset) -> str:
    one = _quoted(result)
    bounds = " to ".join(map(percent, one["accuracy_interval"].values))
    return (
        f"By whitened CSLS it is {percent(one['accuracy'])} ({bounds}). "
        f"Copying the input reaches {percent(one['identity_accuracy'])}, and chance is "
        f"{percent(one['chance'])}."
    )


def _table(result: xr.Dataset) -> pd.DataFrame:
    pool = result.sel(pool=int(result["fold_pool"]))
    first, standard = pool["accuracy"].sel(top=1), pool.sel(metric=STANDARD)
    return pd.DataFrame(
        {
            f"First of {int(pool['pool']):,}, from": map(name_of, result["arm"].values),
            **{title: first.sel(metric=metric).values for metric, title in METRICS.items()},
            "Whitened CSLS, top 10": standard["accuracy"].sel(top=10).values,
            "Copying, by whitened CSLS": standard["identity_accuracy"].sel(top=1).values,
        }
    )


CARDS = [
    Card(
        name="retrieval",
        read="retrieval",
        asks="Does a predicted answer pick out the real one among many others?",
        draw=_pools,
        headline=_headline,
        reading=_reading,
        table=_table,
        macros=("accuracy", "identity_accuracy", "chance"),
        note="Each panel ranks held-out answers by one measure; bands are 95% intervals. "
        "Whitening evens out the answers' directions, and CSLS discounts answers that lie near "
        "every prediction. Quote an accuracy with its pool and its measure.",
        answers=True,
        order=30,
        wide=True,
    )
]
