"""The card of `chain`: four paths to a prefix's mean answer."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Undecided,
    dots,
    look_of,
    number,
    rule,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.words import with_interval

PATH_NAMES = {
    "direct": "Prefix end, directly",
    "linear_chain": "Linear chain",
    "nonlinear_chain": "Nonlinear chain",
    "averaged": "Query-averaged",
}
HEADLINES = {
    "readout": "Prefix end holds the information, in a form that a linear map misses.",
    "state": "Prefix end lacks some of what the averaged context knows about the answer.",
    "none": "Prefix end holds nearly all that the averaged context knows about the answer.",
}


def _paths(result: xr.Dataset) -> Figure:
    named = result.assign_coords(path=[PATH_NAMES[path] for path in result["path"].values])
    references = {
        CEILING.named("With unlimited prefixes"): result["linear_limit"].sel(
            target="answer", drop=True
        ),
        NULL.named("If prefix end held the whole answer"): result["r2_copy"],
    }
    return dots(
        named["r2"],
        "Held-out R² of a prefix's lasting effect on the answer",
        interval=named["r2_interval"],
        look=look_of("prefix_end").named("", marker="circle"),
        marks={
            look: one.expand_dims(path=[PATH_NAMES["direct"]]) for look, one in references.items()
        },
        limits=(LEAST_DRAWN, None),
    ) * rule(x=0)


def deficit_is_small(result: xr.Dataset) -> bool:
    return bool(result["deficit_interval"][1] < result.attrs["most_missed"])


def _headline(result: xr.Dataset) -> str:
    if result["r2"].isnull().all():
        return "The prefixes are not shown to move the answers at all."
    if (verdict := result["verdict"].item()) in HEADLINES:
        return HEADLINES[verdict]
    if deficit_is_small(result):
        return "Prefix end predicts a prefix's effect nearly as well as the averaged context does."
    if result["deficit_interval"][0] > 0:
        return "Prefix end predicts a prefix's effect less well than the averaged context does."
    return "Prefix end is not shown to predict less than the averaged context does."


def _undecided(result: xr.Dataset) -> Undecided | None:
    if result["verdict"] != "inconclusive" or not (needs := result["undecided"].item()):
        return None
    return Undecided("whether prefix end lacks anything that the averaged context holds", needs)


def _score(result: xr.Dataset, name: str, **at: str) -> str:
    return with_interval(result.sel(at), name)


def _reading(result: xr.Dataset) -> str:
    if result["r2"].isnull().all():
        return "Net of their queries, their mean answers differ by no more than sampling noise."
    sentence = (
        "Of a prefix's mean answer, net of sampling noise, prefix end predicts R² "
        f"{_score(result, 'r2', path='direct')} and the averaged context "
        f"{_score(result, 'r2', path='averaged')}."
    )
    if result["verdict"] == "readout":
        return (
            f"{sentence} A nonlinear chain reaches {_score(result, 'r2', path='nonlinear_chain')}."
        )
    if result["verdict"] == "inconclusive" or result["linear_limit"].sel(target="answer").isnull():
        return sentence
    limit = number(result["linear_limit"].sel(target="answer"))
    return f"{sentence} With unlimited prefixes, prefix end would reach {limit}."


def _table(result: xr.Dataset) -> pd.DataFrame:
    rows: dict[str, tuple[str, dict[str, str]]] = {
        "Averaged context less prefix end": ("deficit", {}),
        "The same, with unlimited prefixes": ("lasting_deficit", {}),
        "Gain of the nonlinear chain": ("closed", {}),
        "Prefix end to averaged context, linear": ("r2_context", {"stage": "linear"}),
        "Prefix end to averaged context, nonlinear": ("r2_context", {"stage": "nonlinear"}),
    }
    found = [
        (label, float(result[name].sel(at)), span(result[f"{name}_interval"].sel(at)))
        for label, (name, at) in rows.items()
        if result[name].sel(at).notnull()
    ]
    return pd.DataFrame(found, columns=["Score", "R²", "95% interval"])


CARDS = [
    Card(
        name="chain",
        read="chain",
        macros=("r2", "deficit", "share_closed", "linear_limit"),
        asks="Does prefix end hold all that a prefix does to its answers?",
        draw=_paths,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        note="Each row predicts a prefix's lasting effect: its mean answer over unlimited "
        "queries. These scores differ from the overview's plain prefix means, which include the "
        "noise of each prefix's few queries; the averaged context shares those queries, and gains "
        "by them there. Quote these for a prefix's effect, and the overview's unseen R² for "
        "single answers. A chain predicts the averaged context from prefix end, and the answer "
        "from that. Lines are 95% intervals. The cross is what this many prefixes allow even if "
        "the answer is prefix end itself.",
        answers=True,
        order=10,
    )
]
