"""Cards of `channels`: each arm's held-out spectrum, and its first channel and count by layer."""

import pandas as pd
import xarray as xr

from core.protocol.spectrum_gates import MOST_MATCHED_CHANGE
from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    across_layers,
    arm_phrase,
    counted,
    lines,
    listed,
    name_of,
    number,
    panels,
    per_arm,
    rule,
    span,
)

LEAST_DRAWN = -0.25
MATCHED = NULL.named("At matched size", marker="circle", hollow=True)


def _spectrum(arm: xr.Dataset) -> Figure:
    count = int(arm["count"])
    arm = arm.isel(component=slice(max(12, count + count // 2 + 1)))
    r2, matched = arm["channel_r2"], arm["matched_channel_r2"]
    figure = lines(
        r2,
        "Held-out R²",
        x="component",
        null=arm["null_band"],
        null_name="Shuffled refits",
        hover={"At matched size": matched},
        least=LEAST_DRAWN,
    )
    if not matched.equals(r2):
        cut = lines(matched, "Held-out R²", x="component", look=MATCHED, least=LEAST_DRAWN)
        figure = cut * figure
    return figure * rule(x=count + 0.5, look=CEILING.named("End of the count"))


def _reading(result: xr.Dataset) -> str:
    first, *others = (result.sel(arm=arm) for arm in result["arm"].values)
    sentence = (
        f"{name_of(first['arm'])} determines {counted(first['count'], 'independent channel')} of "
        f"the answer, the first with held-out R² {number(first['rho1_squared'])}"
    )
    rest = [
        f"{int(arm['count']):,} ({number(arm['rho1_squared'])}) for {arm_phrase(arm['arm'])}"
        for arm in others
    ]
    sentence += f", against {listed(rest)}" if rest else ""
    if abs(first["matched_count"] - first["count"]) > MOST_MATCHED_CHANGE * first["count"]:
        sentence += (
            f"; cut to {result.attrs['matched_size']:,} distinct inputs, as the smallest arm has, "
            f"{arm_phrase(first['arm'])} shows {int(first['matched_count']):,}"
        )
    return f"{sentence}."


def _table(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Arm": map(name_of, result["arm"].values),
            "Channels": result["count"].astype(int),
            "At matched size": result["matched_count"].astype(int),
            "First channel's R² (ρ₁²)": result["rho1_squared"],
            "95% interval": map(span, result["rho1_squared_interval"].values),
            "Whole answer's R²": result["r2"],
        }
    )


def _layers(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> Figure:
    rho, interval, count, matched = (
        across_layers(layers, name)
        for name in ("rho1_squared", "rho1_squared_interval", "count", "matched_count")
    )
    figures = {
        "First channel": lines(rho, "Held-out R² (ρ₁²)", x="layer", by="arm", band=interval),
        "Count": lines(count, "Channels", x="layer", by="arm", hover={"At matched size": matched}),
    }
    return panels(figures, shared=False)


def _layers_reading(result: xr.Dataset, layers: dict[int, xr.Dataset]) -> str:
    arm = result["arm"].values[0]
    rho, count = (across_layers(layers, name).sel(arm=arm) for name in ("rho1_squared", "count"))
    if rho.count() < 2:
        return f"Only layer {result.attrs['settings']['layer']} has channels so far."
    return (
        f"Of the {int(rho.count())} layers computed, {arm_phrase(arm)} has its best first channel "
        f"at layer {int(rho.idxmax())} (R² {number(rho.max())}), and the most channels at layer "
        f"{int(count.idxmax())} ({int(count.max()):,})."
    )


CARDS = [
    Card(
        name="channels",
        read="channels",
        asks="How many independent things about the answer does each input determine?",
        draw=lambda result: per_arm(result, _spectrum, shared=False),
        reading=_reading,
        table=_table,
        note="The curves are scored on unseen inputs, and ρ₁² on the chosen folds. The count stops "
        "at the first component that is not above both 0.01 and the grey band. Scores below −0.25 "
        "are drawn at −0.25.",
        answers=True,
        order=5,
        wide=True,
    ),
    Card(
        name="channels-layers",
        read="channels",
        asks="At which layer does each input determine the most?",
        draw=_layers,
        reading=_layers_reading,
        order=6,
        wide=True,
    ),
]
