"""Cards of `causal`: what injections and erasures do to the answer, its traits and its text."""

import numpy as np
import pandas as pd
import xarray as xr

from core.drilldown.directions import Direction
from core.reads.q4.causal import SHIFT, TRAIT_SHIFT
from dashboard.figures import (
    LINEAR,
    NULL,
    Card,
    Figure,
    Look,
    Undecided,
    counted,
    dots,
    heatmap,
    lines,
    listed,
    literal,
    number,
    panels,
    percent,
    rule,
    span,
)
from dashboard.figures.kit.targets import opening

FAMILIES = {
    "top": LINEAR.named("Top"),
    "kernel": Look("Kernel", "#B8860B", "square"),
    "random": NULL.named("Random"),
}
KINDS = {"top": "read", "kernel": "kernel"}  # of the directions' own pages
DOSES = {"inject": ("Injected", "Dose, in steps"), "erase": ("Erased", "Share erased")}
VERDICTS = {
    "inert": "Yes: kernel directions move the answer far less than top directions do.",
    "active": "No: kernel directions move the answer more than random ones do.",
    "like random": "No: kernel directions move the answer about as much as any direction.",
}
SHOWN_PROMPTS = 3
MOST_TEXT = 200


def _tried(result: xr.Dataset) -> xr.Dataset:
    return result.dropna("family", how="all", subset=["gain"])


def _strongest(result: xr.Dataset, intervention: str = "inject") -> xr.Dataset:
    """One intervention, at the largest of its doses."""
    one = _tried(result).sel(intervention=intervention).dropna("dose", how="all", subset=["empty"])
    return one.isel(dose=int(np.argmax(abs(one["dose"].values))))


def _by_direction(cell: xr.Dataset) -> xr.Dataset:
    """With family and direction as one dimension `tried`, named as in "Top 1"."""
    names = [
        "gain",
        "deviation",
        "predicted_shift",
        "followed",
        "changed",
        "shift",
        "shift_interval",
    ]
    names += [name for name in ("trait_shift", "trait_shift_interval") if name in cell]
    rows = cell[names].stack(tried=["family", "direction"], create_index=False)
    labels = list(zip(rows["family"].values, rows["direction"].values, strict=True))
    rows = rows.assign_coords(tried=[f"{FAMILIES[family].name} {n}" for family, n in labels])
    pages = [Direction(KINDS[f], "context", int(n)) if f in KINDS else "" for f, n in labels]
    rows = opening(rows.reset_coords(drop=True), "tried", "direction", pages)
    return rows.dropna("tried", subset=["gain"])


def _doses(result: xr.Dataset) -> Figure:
    def panel(intervention: str) -> Figure:
        one = _tried(result).sel(intervention=intervention, drop=True)
        one = one.dropna("dose", how="all", subset=["empty"])
        return lines(
            one["family_shift"],
            SHIFT,
            x="dose",
            xlabel=DOSES[intervention][1],
            by="family",
            looks=FAMILIES,
            band=one["family_shift_interval"],
            hover={"Share of answers that changed": one["family_changed"]},
        ) * rule(y=0)

    return panels({title: panel(name) for name, (title, _) in DOSES.items()})


def _headline(result: xr.Dataset) -> str:
    if said := VERDICTS.get(result["verdict"].item()):
        return said
    if "kernel" not in _tried(result)["family"]:
        return "Not tested: the map has no kernel direction to try."
    if _moves(result):
        return (
            "Pushing the model's state moves its answer; no kind of direction clearly stands out."
        )
    return "No push on the model's state is shown to move its answer."


def _moves(result: xr.Dataset) -> bool:
    return bool((result["pooled_shift_interval"].sel(bound="low") > 0).any())


def _undecided(result: xr.Dataset) -> Undecided | None:
    if result["verdict"].item() in VERDICTS or "kernel" not in _tried(result)["family"]:
        return None
    what = "whether the model ignores the directions to which the map gives least gain"
    return Undecided(what, "more prompts" if _moves(result) else "larger doses")


def _reading(result: xr.Dataset) -> str:
    tried = _tried(result)
    families = sorted(tried["family"].values, key=lambda family: family != "kernel")
    first, *others = (tried.sel(family=family) for family in families)

    def shift(one: xr.Dataset) -> str:
        return f"{number(one['pooled_shift'])} ({span(one['pooled_shift_interval'])})"

    rest = listed(f"{one['family'].item()} ones by {shift(one)}" for one in others)
    return (
        f"Injecting {first['family'].item()} directions shifts the answer by {shift(first)} of the "
        f"variance of decode noise, averaged over the doses; {rest}."
    )


def _families(result: xr.Dataset) -> pd.DataFrame:
    tried = _tried(result)
    return pd.DataFrame(
        {
            "Injected": [FAMILIES[family].name for family in tried["family"].values],
            "Mean shift": tried["pooled_shift"],
            "95% interval": map(span, tried["pooled_shift_interval"]),
        }
    )


def _directions(result: xr.Dataset) -> Figure:
    rows = _by_direction(_strongest(result))
    hover = {
        "The map's prediction": rows["predicted_shift"],
        "Share of that move that appears": rows["followed"],
        "Gain": rows["gain"],
        "Deviation of the contexts along it": rows["deviation"],
        "Share of answers that changed": rows["changed"],
    }
    return dots(rows["shift"], SHIFT, interval=rows["shift_interval"], hover=hover) * rule(x=0)


def _most_moving(result: xr.Dataset) -> xr.Dataset:
    rows = _by_direction(_strongest(result))
    return rows.isel(tried=int(np.argmax(rows["shift"].fillna(-np.inf).values)))


def _directions_headline(result: xr.Dataset) -> str:
    most = _most_moving(result)
    if most["shift_interval"].sel(bound="low") > 0:
        return f"“{most['tried'].item()}” has the largest shift, though others may match it."
    return "Even the largest shift is not shown to exceed 0."


def _directions_reading(result: xr.Dataset) -> str:
    most = _most_moving(result)
    return (
        f"At dose {float(_strongest(result)['dose']):g}, “{most['tried'].item()}” shifts it by "
        f"{number(most['shift'])} of the variance of decode noise ({span(most['shift_interval'])})."
    )


def _traits(result: xr.Dataset) -> Figure:
    rows = _by_direction(_strongest(result))
    low, high = (rows["trait_shift_interval"].sel(bound=end, drop=True) for end in ("low", "high"))
    hover = {"From": low, "To": high}
    return heatmap(rows["trait_shift"], "Shift", x="tried", y="trait", hover=hover, diverging=True)


def _most_moved(result: xr.Dataset) -> xr.Dataset:
    rows = _by_direction(_strongest(result))
    return rows.isel(abs(rows["trait_shift"]).fillna(-1).argmax(...))


def traits_headline(result: xr.Dataset) -> str:
    most = _most_moved(result)
    low, high = most["trait_shift_interval"].values
    if not low * high > 0:
        return "Even the largest move of a trait is not shown to differ from 0."
    trait = literal(most["trait"].item(), 30)
    return f"The largest move is of “{trait}”, along “{most['tried'].item()}”."


def traits_reading(result: xr.Dataset) -> str:
    cell, most = _strongest(result), _most_moved(result)
    return (
        f"At dose {float(cell['dose']):g}, the largest of "
        f"{counted(cell['trait_shift'].count(), 'move')} is "
        f"{number(most['trait_shift'], signed=True)} deviations of the trait's decode noise "
        f"({span(most['trait_shift_interval'])}, not adjusted for their number)."
    )


def trait_shifts(causal: xr.Dataset, trait: str) -> Figure:
    """One trait's shift along each direction, at the largest injection."""
    rows = _by_direction(_strongest(causal)).sel(trait=trait, drop=True)
    return dots(rows["trait_shift"], TRAIT_SHIFT, interval=rows["trait_shift_interval"]) * rule(x=0)


def prompt_texts(result: xr.Dataset, most: int) -> list[str]:
    turns = zip(result["prefix_text"].values, result["query_text"].values, strict=True)
    return [f"{literal(one, most)} User: {literal(query, most)}".lstrip() for one, query in turns]


def _texts(result: xr.Dataset) -> pd.DataFrame:
    shown = result.isel(prompt=slice(SHOWN_PROMPTS), direction=0, sample=0)
    prompts = prompt_texts(shown, MOST_TEXT // 2)
    tables = []
    for intervention, (title, _) in DOSES.items():
        cell = _strongest(shown, intervention)
        answers = {"Before": cell["text_before"]}
        answers |= {
            FAMILIES[f].name: cell["text_after"].sel(family=f) for f in cell["family"].values
        }
        columns = {
            name: [literal(text, MOST_TEXT) or "(empty)" for text in column.values]
            for name, column in answers.items()
        }
        tables.append(pd.DataFrame({"Move": title, "Prompt": prompts, **columns}))
    return pd.concat(tables, ignore_index=True)


def _texts_reading(result: xr.Dataset) -> str:
    def changed(intervention: str) -> str:
        shares = _strongest(result, intervention)["family_changed"]
        return ", ".join(f"{one['family'].item()} {percent(one)}" for one in shares)

    return (
        f"Under the same seed, an injection of dose {float(_strongest(result)['dose']):g} changes "
        f"these shares of the answers: {changed('inject')}. A whole erasure: {changed('erase')}."
    )


CARDS = [
    Card(
        name="causal",
        read="causal",
        asks="Does the model itself ignore the directions that the map ignores?",
        draw=_doses,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_families,
        macros=("pooled_shift",),
        note="The model writes its answers again, after its context state is pushed equally far "
        "along directions that the map reads most (top), least (kernel) or at random. An erasure "
        "instead removes a direction's variation. A shift is the squared distance that a prompt's "
        "mean answer moves: new wording alone gives 0. Bands are 95% intervals.",
        answers=True,
        order=20,
        wide=True,
    ),
    Card(
        name="causal-directions",
        read="causal",
        asks="Which injected direction moves the answer most?",
        draw=_directions,
        headline=_directions_headline,
        reading=_directions_reading,
        note="At the largest dose. Each prompt has random directions of its own. Lines are 95% "
        "intervals.",
        order=24,
    ),
    Card(
        name="causal-traits",
        read="causal",
        asks="Which traits do the injections move?",
        draw=_traits,
        headline=traits_headline,
        reading=traits_reading,
        when=lambda result: "trait" in result.dims,
        note="At the largest dose, in deviations of each trait's decode noise. A direction's sign "
        "is arbitrary.",
        order=25,
    ),
    Card(
        name="causal-texts",
        read="causal",
        asks="What does the model say before and after each move?",
        draw=lambda result: None,
        headline=lambda result: "The first prompts' answers under each move, with the same seed.",
        reading=_texts_reading,
        table=_texts,
        note="The first direction of each family, at the largest dose. Answers are cut short.",
        quotes=True,
        order=27,
        wide=True,
    ),
]
