"""Cards of `maps`: each arm's held-out R², and what stands behind it."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Look,
    across_layers,
    arm_phrase,
    dots,
    lines,
    name_of,
    number,
    percent,
    rule,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN

R2 = "Held-out R²"
NEGLIGIBLE = 0.01
SCORES = {
    "r2_unseen": Look("On unseen inputs", ""),
    "r2": Look("Held out, though inputs may repeat", "", hollow=True),
}


def _scores(result: xr.Dataset) -> Figure:
    intervals = result[[f"{score}_interval" for score in SCORES]].to_dataarray("score")
    return dots(
        result[list(SCORES)].to_dataarray("score"),
        R2,
        by="score",
        looks=SCORES,
        interval=intervals.assign_coords(score=list(SCORES)),
        folds=result["r2_fold"].expand_dims(score=["r2"]),
        marks={
            NULL.named("Shuffled answers"): result["r2_shuffled"],
            NULL.named("Copy the input", marker="cross"): result["r2_identity"],
            CEILING: result["ceiling"],
        },
        limits=(LEAST_DRAWN, None),
    ) * rule(x=0)


def _quotable(result: xr.Dataset) -> tuple[xr.Dataset, str] | None:
    """The first certified arm, and its score on unseen inputs unless groups are too few for one."""
    shown = result.isel(arm=result["certified"].values)
    if not shown.sizes["arm"]:
        return None
    first = shown.isel(arm=0)
    return first, "r2_unseen" if first["r2_unseen"].notnull() else "r2"


def _scores_headline(result: xr.Dataset) -> str:
    if (found := _quotable(result)) is None:
        return "No input is shown to predict held-out answers."
    arm, score = found
    if not arm[f"{score}_interval"].sel(bound="low") > 0:
        return f"{name_of(arm['arm'])} is shown to predict answers only to inputs that it has seen."
    prompts = "unseen" if score == "r2_unseen" else "held-out"
    return (
        f"{name_of(arm['arm'])} predicts {percent(arm[score])} of the answer's variance on "
        f"{prompts} prompts."
    )


def _scores_reading(result: xr.Dataset) -> str:
    if (found := _quotable(result)) is None:
        return "No arm's held-out R² is clear of zero and of shuffled answers."
    arm, score = found
    sentence = f"R² is {number(arm[score])} ({span(arm[f'{score}_interval'])})"
    if score == "r2":
        return f"{sentence}; the groups are too few to score wholly unseen inputs."
    if number(arm["r2"]) == number(arm[score]):
        return f"{sentence} on unseen inputs."
    return f"{sentence} on unseen inputs, and {number(arm['r2'])} where parts of them may repeat."


def _scores_table(result: xr.Dataset) -> pd.DataFrame:
    columns = {
        "R², unseen inputs": result["r2_unseen"],
        "R², inputs may repeat": result["r2"],
        "Prefix means, noise included": result["r2_prefix_means"],
        "Evaluation rows": result["r2_eval_only"],
        "Penalty": result["penalty"].median("fold"),
        "Degrees of freedom": result["df"].mean("fold"),
    }
    known = {name: column.values for name, column in columns.items() if column.notnull().any()}
    return pd.DataFrame({"Arm": map(name_of, result["arm"].values), **known})


def _retrieval(result: xr.Dataset) -> Figure:
    return lines(
        result["retrieval"],
        "Share of held-out rows",
        x="top",
        xlabel="The true answer is among this many nearest",
        by="arm",
        null=result["retrieval_chance"],
        null_name="Chance",
    )


def _retrieval_headline(result: xr.Dataset) -> str:
    first = result.isel(arm=0, top=0)
    return (
        f"{name_of(first['arm'])}'s prediction is nearest to its own answer "
        f"{percent(first['retrieval'])} of the time."
    )


def _retrieval_reading(result: xr.Dataset) -> str:
    return f"Chance is {percent(result['retrieval_chance'].isel(top=0))}."


def _layer_score(layers: dict[int, xr.Dataset]) -> str:
    return "r2_unseen" if across_layers(layers, "r2_unseen").notnull().all() else "r2"


def _layers(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> Figure:
    score = _layer_score(layers)
    return lines(
        across_layers(layers, score),
        "R² on unseen inputs" if score == "r2_unseen" else R2,
        x="layer",
        by="arm",
        band=across_layers(layers, f"{score}_interval"),
        least=LEAST_DRAWN,
    )


def _first_arm_by_layer(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> xr.DataArray:
    scores = across_layers(layers, _layer_score(layers))
    return scores.sel(arm=result["arm"].values[0]).dropna("layer")


def _layers_headline(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> str:
    if (r2 := _first_arm_by_layer(result, layers)).size < 2:
        return f"Only layer {result.attrs['settings']['layer']} has a score so far."
    if not (across_layers(layers, "certified").sel(arm=r2["arm"]) == 1).any():
        return f"{name_of(r2['arm'])} is not shown to predict the answer at any layer."
    best = int(r2.idxmax())
    return f"{name_of(r2['arm'])} scores highest at layer {best}, of {r2.size} computed."


def _layers_reading(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> str:
    if (r2 := _first_arm_by_layer(result, layers)).size < 2:
        return "Compute the maps at another layer to compare them."
    return (
        f"Its R² is {number(r2.max())} there, and lowest at layer {int(r2.idxmin())}, with "
        f"{number(r2.min())}."
    )


def _grouping(result: xr.Dataset) -> Figure:
    other = str(result["grouping"].values[1])
    looks = {
        "content": Look("Grouped by content", ""),
        other: Look("Grouped by id" if other == "id" else "The given split", "", hollow=True),
    }
    scores = result["r2_by_grouping"]
    return dots(scores, R2, by="grouping", looks=looks, limits=(LEAST_DRAWN, None)) * rule(x=0)


def _grouping_headline(result: xr.Dataset) -> str:
    content, other = result["r2_by_grouping"]
    if abs(other - content).max() < NEGLIGIBLE:
        return "Hardly: either way of grouping gives about the same scores."
    return "Yes: the scores change with the way in which rows are grouped."


def _grouping_reading(result: xr.Dataset) -> str:
    content, other = result["r2_by_grouping"]
    arm = abs(other - content).idxmax().item()
    how = "Grouping by id" if other["grouping"] == "id" else "The given split"
    return (
        f"{how} moves {arm_phrase(arm)} the most: its R² is {number(other.sel(arm=arm), 3)}, "
        f"against {number(content.sel(arm=arm), 3)} when equal texts are held out together."
    )


CARDS = [
    Card(
        name="maps",
        read="maps",
        macros=("r2", "r2_unseen", "r2_prefix_means", "ceiling", "df"),
        asks="How well does each input predict the answer?",
        draw=_scores,
        headline=_scores_headline,
        reading=_scores_reading,
        table=_scores_table,
        note="R² is the share of the answers' variance that a map predicts. Quote and compare the "
        "filled points, for which no part of the input was met in training. Hollow points may "
        "reward a remembered query. Lines are 95% intervals, and small points are folds. "
        "Copying the input scores far below 0 where it varies much more than the answers do.",
        answers=True,
        order=0,
        wide=True,
        guarded=False,
    ),
    Card(
        name="maps-layers",
        uses=("layers",),
        read="maps",
        asks="At which layer is the answer most predictable?",
        draw=_layers,
        headline=_layers_headline,
        reading=_layers_reading,
        note="Each line is one input, with its 95% interval, at the layers computed so far.",
        order=10,
        guarded=False,
    ),
    Card(
        name="maps-retrieval",
        read="maps",
        asks="Does a prediction pick out its own answer?",
        draw=_retrieval,
        headline=_retrieval_headline,
        reading=_retrieval_reading,
        macros=("retrieval", "retrieval_chance"),
        note="A line shows how often a held-out row's own answer is among those nearest to its "
        "prediction. Inputs that repeat across folds, as bare queries may, are flattered here.",
        order=11,
        guarded=False,
    ),
    Card(
        name="maps-grouping",
        read="maps",
        asks="Does it matter how rows are grouped into folds?",
        draw=_grouping,
        headline=_grouping_headline,
        reading=_grouping_reading,
        when=lambda result: "r2_by_grouping" in result,
        note="Filled points hold out equal texts together, whatever their ids. Both kinds "
        "may meet queries that they trained on, so quote the score on unseen inputs instead.",
        order=90,
        guarded=False,
    ),
]
