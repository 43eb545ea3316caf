"""Cards of `transfer`: every source against every target, and the corrections of one such cell."""

from itertools import permutations

import numpy as np
import pandas as pd
import xarray as xr

from core.reads.transfer.corrections import CORRECTIONS
from core.reads.transfer.transfer import ENOUGH, NOT_SHOWN
from dashboard.figures import (
    CEILING,
    LINEAR,
    NULL,
    Card,
    Figure,
    Look,
    dots,
    heatmap,
    literal,
    number,
    panels,
    percent,
    rule,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.looks import MUTED
from dashboard.figures.kit.targets import OPENS
from data import Refusal

SHARE = "Share of own R²"
MOST_NAMED_COLUMNS = 4
MOST_TABLE_ROWS = 20
# How each correction ends "It carries over".
PHRASES = {
    "direct": "as it is",
    "context-offset": "once the contexts are shifted",
    "answer-offset": "once the answers are shifted",
    "bias": "with a new bias",
    "scale": "with a new scale and bias",
    "rotation": "once its answers are rotated",
    "context-remap": "once the contexts are remapped",
    "answer-remap": "once the answers are remapped",
    "both-remap": "once contexts and answers are remapped",
}


def _cell_name(source: object, target: object) -> str:
    return f"{source},{target}"


def _pairs(result: xr.Dataset) -> list[tuple[str, str]]:
    return list(permutations(result["fitted_on"].values.tolist(), 2))


def cells_of(result: xr.Dataset) -> dict[str, tuple[str, str]]:
    """Each source and target, by the name that a link or an export gives the two."""
    return {_cell_name(*pair): pair for pair in _pairs(result)}


def _cell(result: xr.Dataset, pair: tuple[str, str]) -> xr.Dataset:
    return result.sel(fitted_on=pair[0], scored_on=pair[1])


def _named(cell: xr.Dataset) -> tuple[str, str]:
    return literal(cell["fitted_on"].item(), 40), literal(cell["scored_on"].item(), 40)


def _others(values: xr.DataArray) -> np.ndarray:
    """The entries off the diagonal, in the order of `_pairs`."""
    return values.values[~np.eye(len(values), dtype=bool)]


def _heatmaps(result: xr.Dataset) -> Figure:
    names, best = result["fitted_on"].values, result["best_share"]
    opens = best.copy(data=[[f"cell={_cell_name(a, b)}" * (a != b) for b in names] for a in names])
    hover = {"Verdict": result["verdict"], "Own R²": result["r2_own"], OPENS: opens}

    def draw(share: xr.DataArray, text: xr.DataArray | None = None, **more: xr.DataArray) -> Figure:
        return heatmap(
            share,
            SHARE,
            x="scored_on",
            y="fitted_on",
            xlabel="Scored on",
            ylabel="Fitted on",
            text=text if len(names) <= MOST_NAMED_COLUMNS else None,
            hover=hover | more,
            limits=(0, 1),
        )

    labelled = np.vectorize(lambda share, name: f"{number(share)} {name}" if name else "none")
    text = best.copy(data=labelled(best.values, result["best_correction"].values))
    return panels(
        {
            "With no correction": draw(result["share"].sel(correction="direct", drop=True)),
            "With the best correction": draw(best, text, Correction=result["best_correction"]),
        }
    )


def _headline(result: xr.Dataset) -> str:
    found = _others(result["sufficient"]).tolist()
    if enough := [name for name in found if name]:
        hardest = PHRASES[max(enough, key=CORRECTIONS.index)]
        if len(enough) == len(found):
            at_worst = ", at worst" * (len(set(found)) > 1)
            return f"Yes: each map carries over{at_worst} {hardest}."
        if len(found) == 2:
            source = literal(_pairs(result)[found.index(enough[0])][0], 40)
            whose = f"the map of {source}" if len(source.split()) == 1 else "one map"
            return f"One way: {whose} carries over {hardest}."
        return f"In part: a map carries over in {len(enough):,} of {len(found):,} pairs."
    if "inconclusive" in _others(result["verdict"]):
        return "Too close to call: no map is yet shown to carry over in full."
    untried = _others(result["r2"].sel(correction="both-remap").isnull())
    if untried.any() and not _others(result["known_prompts_only"]).all():
        return "No map is shown to carry over, but too few rows pair to try remaps."
    if np.isfinite(shares := _others(result["best_share"])).any():
        return (
            f"Only in part: at best {percent(np.nanmax(shares))} of a target's own R² is reached."
        )
    if _others(result["known_prompts_only"]).any():
        return "No map is shown to carry over to new prefixes and queries."
    return "No map is shown to carry over."


def _weakest(result: xr.Dataset) -> xr.Dataset | None:
    shares = _others(result["best_share"])
    return (
        _cell(result, _pairs(result)[np.nanargmin(shares)]) if np.isfinite(shares).any() else None
    )


def _reached(cell: xr.Dataset) -> str:
    """Of a cell that has a best correction."""
    source, target = _named(cell)
    bounds = " to ".join(map(percent, cell["best_share_interval"].values))
    return (
        f"the map of {source} reaches {percent(cell['best_share'])} ({bounds}) of the own R² of "
        f"{target}, {number(cell['r2_own'])}, {PHRASES[cell['best_correction'].item()]}."
    )


def _reading(result: xr.Dataset) -> str:
    recalled = _others(result["known_prompts_only"])
    if (cell := _weakest(result)) is None:
        if recalled.any():
            return _cell_reading(_cell(result, _pairs(result)[recalled.argmax()]))
        return "No correction is shown to do better than it does for an unrelated map."
    if len(shares := _others(result["best_share"])) == 2 and np.isfinite(shares).all():
        better = _cell(result, _pairs(result)[1 - int(shares.argmin())])
        bounds = " to ".join(map(percent, cell["best_share_interval"].values))
        return (
            f"T{_reached(better)[1:]} The other way round it is {percent(cell['best_share'])} "
            f"({bounds}), {PHRASES[cell['best_correction'].item()]}."
        )
    if absent := int(np.isnan(_others(result["best_share"])).sum()):
        pairs = "pair" if absent == 1 else "pairs"
        beaten = "an unrelated map" + " on new prompts" * bool(recalled.any())
        none = f"In {absent:,} {pairs} nothing is shown to beat {beaten}."
        return f"{none} Next worst, {_reached(cell)}"
    return f"At worst, {_reached(cell)}"


def pairs_table(result: xr.Dataset, most: int | None = None) -> pd.DataFrame:
    """A line for each source and target. Of more than `most`, the weakest that have a share."""
    pairs = _pairs(result)
    if most and len(pairs) > most:
        pairs = [pairs[at] for at in np.argsort(_others(result["best_share"]))[:most]]
    return pd.DataFrame(
        {
            "Fitted on": pair[0],
            "Scored on": pair[1],
            "Own R²": float(cell["r2_own"]),
            "R² as it is": float(cell["r2"].sel(correction="direct")),
            "Best correction": cell["best_correction"].item() or "none",
            "Its share": float(cell["best_share"]),
            "95% interval": span(cell["best_share_interval"], 3) * bool(cell["best_correction"]),
            "Verdict": cell["verdict"].item(),
        }
        for pair in pairs
        for cell in [_cell(result, pair)]
    )


def _corrections(cell: xr.Dataset) -> Figure:
    floor = cell["r2_unrelated"]
    figure = dots(
        cell["r2"],
        "Held-out R²",
        interval=cell["r2_interval"],
        look=LINEAR.named("The source's map"),
        marks={NULL.named("An unrelated map"): floor.where(floor > LEAST_DRAWN)},
        hover={SHARE: cell["share"], "An unrelated map": floor},
        limits=(LEAST_DRAWN, None),
    ) * rule(x=0)
    if not (own := float(cell["r2_own"])) > 0:
        return figure
    enough = Look(f"{ENOUGH:.0%} of the own map", MUTED, dash="dashed")
    return (
        figure
        * rule(x=own, look=CEILING.named("The target's own map"))
        * rule(x=ENOUGH * own, look=enough)
    )


def _cell_headline(cell: xr.Dataset) -> str:
    verdict, enough = cell["verdict"].item(), cell["sufficient"].item()
    if enough:
        return f"It carries over {PHRASES[enough]}{'' if verdict == enough else '; less may do'}."
    if verdict != NOT_SHOWN:
        return "Too close to call: more held-out groups would decide whether it carries over."
    if not cell["r2_own_interval"].sel(bound="low") > 0:
        return "The target's own map is not shown to predict, so there is nothing to match."
    if cell["r2"].isnull().all():
        return "No correction can be computed for this pair."
    if cell["known_prompts_only"]:
        return "It is not shown to carry over to new prefixes and queries."
    if cell["r2"].isnull().sel(correction="both-remap"):
        return "Not shown without a remap, and too few rows pair up to try one."
    if cell["best_correction"].item():
        return "It carries over in part: no correction that beats an unrelated map is enough."
    return "No correction is shown to do better than it does for an unrelated map."


def _cell_reading(cell: xr.Dataset) -> str:
    source, target = _named(cell)
    if name := cell["best_correction"].item():
        one = cell.sel(correction=name)
        return (
            f"The map of {source} scores R² {number(one['r2'])} ({span(one['r2_interval'])}) on "
            f"{target} {PHRASES[name]}. The target's own map scores {number(cell['r2_own'])}, and "
            f"an unrelated one {number(one['r2_unrelated'])}."
        )
    if cell["r2_own"].isnull():
        return f"The held-out answers of {target} do not vary."
    if cell["r2"].isnull().all():
        return " ".join(dict.fromkeys(cell["reason"].values.tolist()))
    one = cell.sel(correction=cell["r2"].idxmax().item())
    if cell["known_prompts_only"]:
        unseen = "There are too few to test it on new ones"
        if one["r2_unseen"].notnull():
            unseen = f"On new ones it scores {number(one['r2_unseen'])}"
        return (
            f"The map of {source} scores up to R² {number(one['r2'])} on {target}, but with "
            f"prefixes or queries that it has met. {unseen}."
        )
    return (
        f"The map of {source} scores at most R² {number(one['r2'])} on {target}, where an "
        f"unrelated map scores {number(one['r2_unrelated'])} and the target's own "
        f"{number(cell['r2_own'])}."
    )


def _cell_table(cell: xr.Dataset) -> pd.DataFrame:
    scored = cell["r2"].notnull().values
    columns = {
        "Correction": cell["correction"].values,
        "R²": cell["r2"].values,
        "95% interval": np.where(scored, [span(bounds, 3) for bounds in cell["r2_interval"]], ""),
        "Unrelated map": cell["r2_unrelated"].values,
        "Own map": float(cell["r2_own"]),
        "Share of own": cell["share"].values,
    }
    if cell["r2_unseen"].notnull().any():
        columns["R² on new prompts"] = cell["r2_unseen"].values
    return pd.DataFrame(columns | ({} if scored.all() else {"Why not": cell["reason"].values}))


def _narrowed(result: xr.Dataset, subject: str) -> xr.Dataset:
    if subject not in (pairs := cells_of(result)):
        example = f", as in {next(iter(pairs))}" if pairs else ""
        raise Refusal(f"There is no cell {subject!r:.80}. Name a source and a target{example}.")
    return _cell(result, pairs[subject])


def _first_cell(result: xr.Dataset) -> xr.Dataset:
    return _cell(result, _pairs(result)[0])


def _both_ways(result: xr.Dataset) -> Figure:
    first = _pairs(result)[0]
    cells = [_cell(result, pair) for pair in (first, (first[1], first[0]))]
    return panels({" on ".join(_named(cell)): _corrections(cell) for cell in cells})


def _several(result: xr.Dataset) -> bool:
    return result.sizes["fitted_on"] > 1


CORRECTIONS_NOTE = (
    "The source's map stays fixed, and only the correction is fitted on the target; simpler ones "
    "come first, and lines are 95% intervals. A correction suffices if its point passes the dashed "
    "line and stands clear of its cross, which is what it achieves with an unrelated map. Crosses "
    "far below zero are only in the table."
)
CARDS = [
    Card(
        name="transfer",
        read="transfer",
        asks="Does a map that was fitted in one place hold in another?",
        draw=_heatmaps,
        headline=_headline,
        reading=_reading,
        table=lambda result: pairs_table(result, MOST_TABLE_ROWS),
        when=_several,
        macros=("best_share", "r2_own"),
        note="A cell is the R² of its row's map on its column's held-out rows, as a share of what "
        "that column's own map scores. The best correction is the simplest that reaches 90%, or "
        "else the highest that beats an unrelated map.",
        answers=True,
        order=0,
        wide=True,
    ),
    Card(
        name="transfer-corrections",
        read="transfer",
        asks="What does it take to carry the first map over?",
        draw=_both_ways,
        headline=lambda result: _cell_headline(_first_cell(result)),
        reading=lambda result: _cell_reading(_first_cell(result)),
        table=lambda result: _cell_table(_first_cell(result)),
        when=_several,
        note=CORRECTIONS_NOTE,
        order=10,
        wide=True,
    ),
    Card(
        name="transfer-cell",
        read="transfer",
        about="cell",
        query=_narrowed,
        asks="What does it take to carry this map over?",
        draw=_corrections,
        headline=_cell_headline,
        reading=_cell_reading,
        table=_cell_table,
        macros=("r2", "r2_unrelated", "r2_own"),
        note=CORRECTIONS_NOTE,
        wide=True,
    ),
]
