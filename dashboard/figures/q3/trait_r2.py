"""Cards of `trait-r2`: the trait x arm heat map with the co-kernel on it, and its intervals."""

import numpy as np
import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Undecided,
    counted,
    dots,
    heatmap,
    listed,
    look_of,
    name_of,
    number,
    per_arm,
    percent,
    rule,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.words import fixed

R2 = "Held-out R²"
NOISE_CEILING = "Noise ceiling"
PREFIX_SHARE = "Fixed by the prefix"
MOST_ROOMY_ROWS = 24  # with more, a printed cell has room for one number
MEANING = {
    "pre-query": "predictable before the query",
    "query-gated": "predictable mainly once the query is seen",
    "spontaneous": "stable over draws but not predicted",
    "noise-limited": "mostly decode noise",
}


def _heat_map(result: xr.Dataset, cokernel: xr.Dataset | None) -> Figure:
    r2 = result["r2_tuned"]
    outside = r2 * np.nan if cokernel is None else cokernel["fraction_at_count"].reindex_like(r2)
    cells = xr.Dataset(
        {
            "r2": r2,
            "From": result["r2_tuned_interval"].sel(bound="low", drop=True),
            "To": result["r2_tuned_interval"].sel(bound="high", drop=True),
            "At the whole map's penalty": result["r2"],
            "Share in the co-kernel": outside,
        }
    )
    for column, name in ((PREFIX_SHARE, "prefix_share"), (NOISE_CEILING, "ceiling")):
        if result[name].notnull().any():
            cells = cells.reindex(arm=[*cells["arm"].values, column])
            cells["r2"] = cells["r2"].where(cells["arm"] != column, result[name])
    written = cells["Share in the co-kernel"].where(result.sizes["trait"] <= MOST_ROOMY_ROWS)
    text = xr.apply_ufunc(_cell, cells["r2"], written, vectorize=True)
    hover = {str(name): cells[name] for name in cells.data_vars if name != "r2"}
    hover["Verdict"] = result["verdict"]
    figure = heatmap(cells["r2"], R2, x="arm", y="trait", text=text, hover=hover, limits=(0, 1))
    figure.get(0).opts(xrotation=0)
    return figure


def _cell(r2: float, outside: float) -> str:
    return f"{fixed(r2)} ({percent(outside)})" if np.isfinite(outside) else fixed(r2)


def _verdicts_headline(result: xr.Dataset, **_: object) -> str:
    counts, of = (
        result["verdict"].to_series().value_counts(),
        counted(result.sizes["trait"], "trait"),
    )
    early, late = (counts.get(verdict, 0) for verdict in ("pre-query", "query-gated"))
    if early and late:
        return f"Of {of}, {early:,} can be predicted before the query, {late:,} mainly after it."
    if early or late:
        when = "can be predicted before" if early else "are predicted far better after"
        when = when.replace("are ", "is ") if late == 1 else when
        count = "all" if (early or late) == result.sizes["trait"] > 1 else f"{early or late:,}"
        return f"Of {of}, {count} {when} the query."
    if predicted := int(result["predicts"].any("arm").sum()):
        return f"Of {of}, {predicted:,} can be predicted."
    return f"Of {of}, none is shown to be predictable."


def _verdicts_reading(result: xr.Dataset, **_: object) -> str:
    arm = "prefix_end" if "prefix_end" in result["arm"] else result["arm"].values[0]
    own = result.sel(arm=arm).dropna("trait", subset=["r2_tuned"])
    if not own.sizes["trait"]:
        return "The answers do not vary along any trait."
    best = own.isel(trait=int(own["r2_tuned"].argmax("trait")))
    sentence = (
        f"{name_of(arm)} does best on “{best['trait'].item()}”, with R² "
        f"{number(best['r2_tuned'])} ({span(best['r2_tuned_interval'])})"
    )
    if arm == "context" or "context" not in result["arm"]:
        return f"{sentence}."
    context = result.sel(arm="context", trait=best["trait"])
    bounds = span(context["r2_tuned_interval"])
    return f"{sentence}; context has {number(context['r2_tuned'])} ({bounds})."


def _verdicts_undecided(result: xr.Dataset, **_: object) -> Undecided | None:
    needs = result["undecided"].to_series()[result["verdict"].values == "inconclusive"]
    if needs.empty:
        return None
    return Undecided(f"how early {counted(len(needs), 'trait')} can be predicted", needs.mode()[0])


def _verdicts_table(result: xr.Dataset, **_: object) -> pd.DataFrame:
    rules = {
        "pre-query": "Prefix end predicts it, with surely over half of context's R²",
        "query-gated": "Context predicts it, and nothing about the prefix could do half as well",
        "spontaneous": "It repeats over draws, and no linear read-out could predict most of it",
        "noise-limited": "Its noise ceiling is surely below {least_ceiling}",
        "inconclusive": "Deciding it needs {undecided}",
        "withheld": "An arm that it rests on failed a gate",
    }
    found = result[["verdict", "undecided"]].to_dataframe()
    rows = [
        (
            verdict.capitalize(),
            listed(traits.index, 12),
            rule.format(undecided=undecided, **result.attrs["thresholds"]),
        )
        for verdict, rule in rules.items()
        for undecided, traits in found[found["verdict"] == verdict].groupby("undecided")
    ]
    return pd.DataFrame(rows, columns=["Verdict", "Traits", "Why"])


def _grains(arm: xr.Dataset) -> Figure:
    own = look_of(arm["arm"])
    looks = {"r2": own.named("Rows", marker="circle")}
    if "r2_prefix" in arm:
        looks["r2_prefix"] = own.named("Prefix means", marker="circle", hollow=True)
    intervals = arm[[f"{grain}_interval" for grain in looks]].to_dataarray("grain")
    return dots(
        arm[list(looks)].to_dataarray("grain"),
        R2,
        by="grain",
        looks=looks,
        interval=intervals.assign_coords(grain=list(looks)),
        marks={
            own.named("Its own probe, on rows", marker="triangle", hollow=True): arm["r2_tuned"],
            NULL.named("Random directions, on rows"): arm["r2_random"],
            CEILING.named("Noise ceiling, on rows"): arm["ceiling"],
        },
        limits=(LEAST_DRAWN, None),
    ) * rule(x=0)


def _grains_headline(result: xr.Dataset) -> str:
    count = int(result["stands_out"].any("arm").sum())
    if not count:
        return "No trait is shown to be better predicted than random directions that vary as much."
    traits = counted(count, "trait")
    return f"Some arm predicts {traits} better than random directions of equal variance."


def _grains_reading(result: xr.Dataset) -> str:
    first = result.isel(arm=0).dropna("trait", subset=["r2", "r2_random"])
    if not first.sizes["trait"]:
        return "The answers do not vary along any trait."
    best = first.isel(trait=int((first["r2"] - first["r2_random"]).argmax("trait")))
    sentence = (
        f"{name_of(best['arm'])} comes furthest on “{best['trait'].item()}”: R² "
        f"{number(best['r2'])} ({span(best['r2_interval'])}), against {number(best['r2_random'])} "
        "for a typical random direction."
    )
    if "prefix_end" not in result["arm"]:
        return sentence
    means = result["r2_prefix"].sel(arm="prefix_end")
    if means.isnull().all():
        return sentence
    return f"{sentence} On prefix means, prefix end reaches up to {number(means.max())}."


CARDS = [
    Card(
        name="trait-r2",
        uses=("cokernel",),
        read="trait-r2",
        macros=("r2_tuned", "r2", "prefix_share", "ceiling"),
        asks="Which traits can be predicted before the query, only after it, or not at all?",
        draw=_heat_map,
        headline=_verdicts_headline,
        reading=_verdicts_reading,
        undecided=_verdicts_undecided,
        table=_verdicts_table,
        note="Each cell is the R² of a ridge probe for that trait, under the chosen folds. Prefix "
        "end can predict no more than the share that the prefix fixes, and no arm more than the "
        "noise ceiling; both are estimates. A percentage in brackets is no score: it is the share "
        "of the trait outside that arm's channels, which Q4 sets against its controls.",
        answers=True,
        order=0,
        wide=True,
    ),
    Card(
        name="trait-r2-intervals",
        read="trait-r2",
        asks="Are traits predicted better than other directions, and what of prefix means?",
        draw=lambda result: per_arm(result, _grains),
        headline=_grains_headline,
        reading=_grains_reading,
        note="Points are the whole map's scores along each trait, with 95% intervals. A trait is "
        "special only if its score on rows stands out from the whole range of random directions, "
        "of which a cross is the typical one.",
        answers=True,
        order=1,
        wide=True,
    ),
]
