"""Cards of `channels`: each arm's held-out spectrum, and its first channel and count by layer."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Undecided,
    across_layers,
    arm_phrase,
    counted,
    lines,
    name_of,
    number,
    panels,
    per_arm,
    rule,
    span,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN

STILL_GROWING = 0.8  # of the count, that fewer inputs fall short of
BEST = "rho1_squared_unseen"
MATCHED = NULL.named("At matched size", marker="circle", hollow=True)


def _spectra(result: xr.Dataset) -> Figure:
    shown = slice(max(12, 3 * int(result["trend_count"].max()) // 2 + 1))
    return per_arm(result.isel(component=shown), _spectrum)


def _spectrum(arm: xr.Dataset) -> Figure:
    count, trend = int(arm["count"]), int(arm["trend_count"])
    r2, matched = arm["channel_r2"], arm["matched_channel_r2"]
    figure = lines(
        r2,
        "Held-out R²",
        x="component",
        null=arm["null_band"],
        null_name="Chance",
        hover={"At matched size": matched},
        least=LEAST_DRAWN,
    )
    if not matched.equals(r2):
        cut = lines(matched, "Held-out R²", x="component", look=MATCHED, least=LEAST_DRAWN)
        figure = cut * figure
    figure *= rule(x=trend + 0.5, look=CEILING.named("Estimated count", dash="solid"))
    if trend > count:
        figure *= rule(x=count + 0.5, look=CEILING.named("Lower bound: the first dip to chance"))
    return figure


def _still_grows(arm: xr.Dataset) -> bool:
    return bool(arm["matched_trend_count"] < STILL_GROWING * arm["trend_count"])


def _headline(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    if not first["trend_count"]:
        return f"{name_of(first['arm'])} is not shown to determine anything about the answer."
    count = counted(first["trend_count"], "channel")
    sentence = f"{name_of(first['arm'])} determines about {count}"
    dipped = first["count"] < first["trend_count"]
    sentence += f" (at least {int(first['count']):,})" if dipped else " of the answer"
    if result.sizes["arm"] == 1 or (_still_grows(first) and result["trend_count"][1]):
        return f"{sentence}."  # a count that grows with the inputs is not set beside another
    second = result.isel(arm=1)
    return f"{sentence}, and {arm_phrase(second['arm'])} {int(second['trend_count']) or 'none'}."


def _reading(result: xr.Dataset) -> str:
    first = result.isel(arm=0)
    sentence = (
        f"On unseen inputs, the best direction for {arm_phrase(first['arm'])} has R² "
        f"{number(first[BEST])} ({span(first[f'{BEST}_interval'])})."
    )
    if first["count"] < first["trend_count"]:
        sentence += f" The first {int(first['count']):,} channels each beat chance: a lower bound."
    return sentence


def _undecided(result: xr.Dataset) -> Undecided | None:
    first = result.isel(arm=0)
    if not _still_grows(first):
        return None
    what = (
        f"the true count, which grows with the data: only {int(first['matched_trend_count']):,} "
        f"show in a fit to {result.attrs['matched_size']:,} inputs"
    )
    return Undecided(what, "more prefixes and queries, until it stops growing")


def _table(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Arm": map(name_of, result["arm"].values),
            "Channels, about": result["trend_count"].astype(int),
            "At least": result["count"].astype(int),
            f"With {result.attrs['matched_size']:,} inputs": result["matched_trend_count"].astype(
                int
            ),
            "First channel's R² (ρ₁²)": result[BEST],
            "95% interval": map(span, result[f"{BEST}_interval"].values),
        }
    )


def _layers(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> Figure:
    names = BEST, f"{BEST}_interval", "count", "trend_count", "matched_trend_count"
    rho, interval, count, trend, matched = (across_layers(layers, name) for name in names)
    hover = {"At least": count, "At matched size": matched}
    figures = {
        "First channel": lines(
            rho, "R² on unseen inputs (ρ₁²)", x="layer", by="arm", band=interval
        ),
        "Count": lines(trend, "Channels", x="layer", by="arm", hover=hover),
    }
    return panels(figures, shared=False)


def _of_first_arm(result: xr.Dataset, layers: dict[int, xr.Dataset], name: str) -> xr.DataArray:
    return across_layers(layers, name).sel(arm=result["arm"].values[0])


def _layers_headline(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> str:
    count = _of_first_arm(result, layers, "trend_count")
    if count.count() < 2:
        return f"Only layer {result.attrs['settings']['layer']} has been computed so far."
    return f"{name_of(count['arm'])} has the most channels at layer {int(count.idxmax())}."


def _layers_reading(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> str:
    rho, bounds = (_of_first_arm(result, layers, name) for name in (BEST, f"{BEST}_interval"))
    best = int(rho.idxmax())
    return (
        f"Of {counted(rho.count(), 'layer')}, the first channel of {arm_phrase(rho['arm'])} is "
        f"best at layer {best}, with R² {number(rho.max())} ({span(bounds.sel(layer=best))})."
    )


CARDS = [
    Card(
        name="channels",
        read="channels",
        macros=("trend_count", "count", "matched_trend_count", BEST, "rho1_squared"),
        asks="How many independent things about the answer does each input determine?",
        draw=_spectra,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        note="A channel is an independent direction of the answer that the input predicts. Each "
        "curve scores them on unseen inputs, best first; one direction can be well predicted "
        "though it holds little of the variance. The count ends where the curve as a whole falls "
        "into the grey band of chance, or below 0.01. Counts are rough, so compare arms only with "
        "equally many inputs.",
        answers=True,
        order=5,
        wide=True,
    ),
    Card(
        name="channels-layers",
        uses=("layers",),
        read="channels",
        asks="At which layer does each input determine the most?",
        draw=_layers,
        headline=_layers_headline,
        reading=_layers_reading,
        note="Left: the R² of each arm's best answer direction, with its 95% interval. Right: how "
        "many directions it predicts.",
        order=6,
        wide=True,
    ),
]
