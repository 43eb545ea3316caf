"""Cards of `jensen`: each prefix's gap beside its floor, and the directions that it lies along."""

import pandas as pd
import xarray as xr

from core.reads.q1.jensen import BEST_RUNG
from dashboard.figures import (
    NONLINEAR,
    NULL,
    Card,
    Figure,
    Undecided,
    dots,
    lines,
    panels,
    scatter,
)
from dashboard.figures.kit.looks import RUNG_NAMES
from dashboard.figures.kit.targets import opening_directions
from dashboard.figures.kit.words import gain_text, with_interval
from dashboard.figures.q6.ladder import rung_phrase

LOOKS = {
    "gap": NONLINEAR.named("Gap", marker="circle"),
    "floor": NULL.named("Floor: the gap from fitting noise alone"),
}
SHARE = "Gap, as a share of the answers' deviation"
MOST_TRAITS = 16
SMALL_GAP = 0.1  # of the answers' deviation, so 1% of their variance


def _against(result: xr.Dataset, name: str, xlabel: str) -> Figure:
    deviation = result["answer_deviation"].where(result["answer_deviation"] > 0)
    return scatter(
        result[name],
        result[["floor", "gap"]].to_dataarray("series") / deviation,
        xlabel,
        SHARE,
        by="series",
        looks=LOOKS,
        hover={"Rows": result["n_rows"]},
    )


def _spread(result: xr.Dataset, **_: object) -> Figure:
    return _against(result, "spread", "Spread of the prefix's contexts")


def is_affine(result: xr.Dataset) -> bool:
    rung = result.attrs["settings"]["map"]
    return rung in ("identity", "ridge") or result.attrs.get("imported_kind") == "ridge"


def gap_is_small(result: xr.Dataset) -> bool:
    return bool(result["mean_gap"] > 0 and result["gap_share_interval"][1] < SMALL_GAP)


def _headline(result: xr.Dataset, **_: object) -> str:
    if is_affine(result):
        return "A linear map gives the same answer whether queries are averaged before or after."
    if result["verdict"] == "curved":
        how = "slightly changes" if gap_is_small(result) else "changes"
        return f"The map is curved: averaging a prefix's queries first {how} the predicted answer."
    if result["verdict"] == "none":
        return "Averaging a prefix's queries before or after the map makes no real difference."
    if not result["mean_gap"] > 0:
        return "The fitted map is linear here, so averaging queries first changes nothing."
    how = "barely changes" if gap_is_small(result) else "changes"
    return f"Averaging a prefix's queries first {how} the fitted map's prediction."


def _undecided(result: xr.Dataset, ladder: xr.Dataset | None) -> Undecided | None:
    if result["verdict"] != "inconclusive":
        return None
    needs = result["would_decide"].item()
    if needs == BEST_RUNG:
        needs = "the map that scores best in Q6, chosen under Map"
        if ladder is not None and "context" in ladder["arm"]:
            best = RUNG_NAMES[ladder["best_rung_unseen"].sel(arm="context").item()]
            needs = f"the map that scores best in Q6: choose “{best}” under Map"
    return Undecided("whether the model's own map is curved enough to leave a gap", needs)


def _reading(result: xr.Dataset, **_: object) -> str:
    rung = rung_phrase(result.attrs["settings"]["map"])
    if not result["mean_gap"] > 0:
        why = "is linear" if is_affine(result) else "found no curvature to learn"
        return f"The gap is exactly 0, since {rung} {why}."
    sentence = (
        f"Under {rung}, the order of averaging moves the prediction by "
        f"{with_interval(result, 'gap_share', gain_text)} of the answers' standard deviation"
    )
    if result["floor_share"].notnull():
        sentence += f"; fitting noise alone gives {gain_text(result['floor_share'])}"
    if result["gap_share_scaled"].notnull():
        sentence += (
            f"; with massive columns scaled down, by {gain_text(result['gap_share_scaled'])}"
        )
    return f"{sentence}."


def _table(result: xr.Dataset, **_: object) -> pd.DataFrame:
    rows = {
        "gap_share": "Mean gap",
        "floor_share": "Mean floor",
        "gap_share_scaled": "Mean gap, massive columns scaled",
        "gain_unseen": "The map's gain in R² on unseen inputs",
    }
    known = {
        label: with_interval(result, n, gain_text)
        for n, label in rows.items()
        if result[n].notnull()
    }
    return pd.DataFrame({"Measure": list(known), "Value (95% interval)": list(known.values())})


def _has_gap(result: xr.Dataset) -> bool:
    return bool(result["mean_gap"] > result.attrs["least_gap"] * result["answer_deviation"])


def _length(result: xr.Dataset) -> Figure:
    return _against(result, "length", f"Length of the prefix, in {result.attrs['length_unit']}")


def _length_headline(result: xr.Dataset) -> str:
    low, high = result["length_correlation_interval"].values
    if low > 0 or high < 0:
        return f"Longer prefixes have {'larger' if low > 0 else 'smaller'} gaps."
    return "The gap is not shown to follow a prefix's length."


def _correlations(result: xr.Dataset) -> pd.DataFrame:
    against = {"length": "The prefix's length", "spread": "The spread of its contexts"}
    known = [name for name in against if result[f"{name}_correlation"].notnull()]
    values = [with_interval(result, f"{name}_correlation", gain_text) for name in known]
    return pd.DataFrame({"Gap against": map(against.get, known), "Rank correlation": values})


def _length_reading(result: xr.Dataset) -> str:
    correlation = with_interval(result, "length_correlation")
    return f"The gap's rank correlation with length is {correlation}."


def _share(result: xr.Dataset, name: str, dim: str) -> xr.DataArray:
    """The root mean square over prefixes along each direction, over the answers' deviation."""
    deviation = result[f"{dim}_deviation"]
    size = (result[f"{name}_{dim}"] ** 2).mean("prefix") ** 0.5
    return size / deviation.where(deviation > 0)


def _directions(result: xr.Dataset) -> Figure:
    result = result.assign_coords(component=result["component"] + 1)
    result = opening_directions(result, "component", "component")
    figures = {
        "Answer components": lines(
            _share(result, "gap", "component"),
            "Share of the answers' deviation",
            x="component",
            look=LOOKS["gap"],
            null=_share(result, "floor", "component"),
            null_name=LOOKS["floor"].name,
        )
    }
    if "trait" in result.dims:
        gap = _share(result, "gap", "trait")
        figures[
            "Traits" if gap.size <= MOST_TRAITS else f"The {MOST_TRAITS} most curved traits"
        ] = dots(
            gap.sortby(-gap.fillna(0))[:MOST_TRAITS],
            SHARE,
            look=LOOKS["gap"],
            marks={LOOKS["floor"]: _share(result, "floor", "trait")},
        )
    return panels(figures, shared=False)  # their axes are of different things


def _largest(result: xr.Dataset) -> tuple[str, xr.DataArray, xr.DataArray]:
    """The name of the direction with the largest gap, that gap, and its floor."""
    has_trait = "trait" in result.dims and _share(result, "gap", "trait").notnull().any()
    dim = "trait" if has_trait else "component"
    gap, floor = (_share(result, name, dim) for name in ("gap", "floor"))
    top = gap.fillna(0).idxmax().item()
    name = f"the trait “{top}”" if dim == "trait" else f"answer component {int(top) + 1}"
    return name, gap.sel({dim: top}), floor.sel({dim: top})


def _directions_reading(result: xr.Dataset) -> str:
    _, gap, floor = _largest(result)
    against = f", where the floor is {gain_text(floor)}" if floor.notnull() else ""
    return f"There it is {gain_text(gap)} of the answers' standard deviation{against}."


CARDS = [
    Card(
        name="jensen",
        read="jensen",
        uses=("ladder",),
        macros=("gap_share", "floor_share"),
        asks="Does it matter whether a prefix's queries are averaged before or after the map?",
        draw=_spread,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        note="Tests whether the query-averaged map can stand in for the context map. One point per "
        "prefix: the gap between the mean of its mapped contexts and the map of their mean. Any "
        "linear map gives 0. The floor is what the same fit gives on answers that are made linear.",
        answers=True,
        order=0,
    ),
    Card(
        name="jensen-directions",
        read="jensen",
        asks="Along which answer directions does the order of averaging matter?",
        draw=_directions,
        headline=lambda result: f"The gap is largest along {_largest(result)[0]}.",
        reading=_directions_reading,
        when=_has_gap,
        note="The gap along each direction, as a root mean square over prefixes. Only what stands "
        "above the floor can be curvature.",
        order=60,
        wide=True,
    ),
    Card(
        name="jensen-length",
        read="jensen",
        macros=("length_correlation",),
        asks="Is the gap larger for longer prefixes?",
        draw=_length,
        headline=_length_headline,
        reading=_length_reading,
        table=_correlations,
        when=lambda result: _has_gap(result) and bool(result["length_correlation"].notnull()),
        note="One point per prefix. A gap grows with the spread of a prefix's contexts, so a trend "
        "with length may only reflect that.",
        order=55,
    ),
]
