"""Cards of `noise`: each arm against the ceiling, and the ceiling of each trait."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    Card,
    Figure,
    arm_phrase,
    dots,
    number,
    rule,
)
from dashboard.figures.kit.clipping import LEAST_DRAWN
from dashboard.figures.kit.words import gain_text, with_interval

NOISE_CEILING = "Noise ceiling"


def _headroom(result: xr.Dataset) -> Figure:
    if "r2_drawn" not in result:
        overall = result[["ceiling", "ceiling_interval"]].expand_dims(of=["All directions"])
        return dots(overall["ceiling"], NOISE_CEILING, interval=overall["ceiling_interval"])
    return dots(
        result["r2_drawn"],
        "Held-out R² on the drawn rows",
        interval=result["r2_drawn_interval"],
        marks={CEILING.named(NOISE_CEILING): result["ceiling_scored"]},
        hover={"Short of the ceiling by": result["headroom"]},
        limits=(LEAST_DRAWN, None),
    ) * rule(x=0)


def _headroom_headline(result: xr.Dataset) -> str:
    if result["ceiling"].isnull():
        return "The drawn answers do not vary, so there is no ceiling."
    return f"Sampling noise caps any prediction of one answer at R² {number(result['ceiling'])}."


def _headroom_reading(result: xr.Dataset) -> str:
    if result["ceiling"].isnull():
        return "Draw answers for rows that differ."
    sentence = f"The ceiling is {with_interval(result, 'ceiling', gain_text)}."
    if "r2_drawn" not in result or result["headroom"][0].isnull():
        return sentence
    first = result.isel(arm=0)
    arm, room = arm_phrase(first["arm"]), with_interval(first, "headroom", gain_text)
    if first["headroom"] > 0:
        return f"{sentence} On the rows with draws, a better map of {arm} could still add {room}."
    return f"{sentence} On the rows with draws, the map of {arm} already reaches it."


def _headroom_table(result: xr.Dataset) -> pd.DataFrame:
    rows = {"Noise ceiling, all drawn rows": with_interval(result, "ceiling", gain_text)}
    for arm in result["arm"].values if "headroom" in result else ():
        if (one := result.sel(arm=arm))["headroom"].notnull():
            rows[f"Ceiling less R², {arm_phrase(arm)}"] = with_interval(one, "headroom", gain_text)
    return pd.DataFrame({"Measure": list(rows), "Value (95% interval)": list(rows.values())})


def _traits(result: xr.Dataset) -> Figure:
    return dots(
        result["trait_ceiling"],
        NOISE_CEILING,
        interval=result["trait_ceiling_interval"],
        marks={CEILING.named("Over all directions"): result["ceiling"]},
    )


def _noisiest(result: xr.Dataset) -> xr.Dataset:
    return result.sel(trait=result["trait_ceiling"].idxmin())


def _traits_headline(result: xr.Dataset) -> str:
    return f"“{_noisiest(result)['trait'].item()}” changes most from one draw to the next."


def _traits_reading(result: xr.Dataset) -> str:
    ceilings = result["trait_ceiling"].to_series().dropna()
    ceiling = with_interval(_noisiest(result), "trait_ceiling", gain_text)
    sentence = f"No prediction of it can pass R² {ceiling}."
    if len(ceilings) == 1:
        return sentence
    return (
        f"{sentence} The highest ceiling is {number(ceilings.max(), 3)}, of “{ceilings.idxmax()}”."
    )


CARDS = [
    Card(
        name="noise",
        read="noise",
        macros=("ceiling", "headroom"),
        asks="How much of an answer could nothing predict?",
        draw=_headroom,
        headline=_headroom_headline,
        reading=_headroom_reading,
        table=_headroom_table,
        answers=True,
        note="Points are each map's R² on the rows that were answered several times, with 95% "
        "intervals. The ceiling is the share of variance that those repeats agree on.",
        order=30,
    ),
    Card(
        name="noise-traits",
        read="noise",
        asks="Which traits change from one draw to the next?",
        draw=_traits,
        macros=("trait_ceiling",),
        headline=_traits_headline,
        reading=_traits_reading,
        when=lambda result: "trait_ceiling" in result and result["trait_ceiling"].notnull().any(),
        note="A trait with a low ceiling is decided while the answer is sampled.",
        order=31,
    ),
]
