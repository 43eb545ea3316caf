"""Cards of `ladder`: the nonlinear gain of each arm, and every rung behind it."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    Card,
    Figure,
    Look,
    Undecided,
    arm_phrase,
    dots,
    heatmap,
    listed,
    look_of,
    name_of,
    number,
    per_arm,
    percent,
    rule,
)
from dashboard.figures.kit.looks import RUNG_NAMES
from dashboard.figures.kit.words import gain_text, with_interval

RUNG_PHRASES = {
    "identity": "copying the input",
    "knn": "the nearest-neighbour map",
    "ridge": "ridge",
    "rff": "the random-feature map",
    "nystrom": "the kernel map",
    "mlp": "the MLP",
}
LEAST_DRAWN = -0.1
TOP = 10
ALMOST_LINEAR = 0.02
SAME_SHARE = 0.02


def rung_phrase(rung: str) -> str:
    return RUNG_PHRASES.get(rung, f"the imported map “{rung}”")


def _on_all_rows(result: xr.Dataset) -> xr.Dataset:
    """Less the imported maps that are scored on fewer rows, which have a card of their own."""
    if "overlap" not in result:
        return result
    whole = (result["overlap"] == 0) & (result["overlap_unseen"].fillna(1).isin([0, 1]))
    return result.isel(rung=(whole.any("arm") | result["rung"].isin(list(RUNG_NAMES))).values)


def _beside_unseen(result: xr.Dataset, name: str, label: str, **options: Any) -> Figure:
    """A variable under the chosen folds, and its twin on unseen inputs, each with its interval."""
    looks = {
        f"{name}_unseen": Look("On unseen inputs", ""),
        name: Look("Under the chosen folds", "", hollow=True),
    }
    if "rung" in result[name].dims:
        colour = look_of(result["arm"]).color
        looks = {key: look.named(look.name, color=colour) for key, look in looks.items()}
    intervals = result[[f"{score}_interval" for score in looks]].to_dataarray("score")
    return dots(
        result[list(looks)].to_dataarray("score"),
        label,
        by="score",
        looks=looks,
        interval=intervals.assign_coords(score=list(looks)),
        **options,
    )


def _gains(result: xr.Dataset) -> Figure:
    hover = {"Verdict": result["verdict"]}
    return _beside_unseen(result, "gain", "Gain in R² over ridge", hover=hover) * rule(x=0)


def _leading_arm(result: xr.Dataset) -> xr.Dataset:
    """The first arm that is nonlinear, or else the first of all."""
    return result.isel(arm=int((result["verdict"] == "nonlinear").values.argmax()))


def only_when_scaled(one: xr.Dataset) -> bool:
    """Whether the curvature shows only once massive columns are scaled down."""
    plain = one[["gain_unseen", "gain_curvature"]].to_dataarray()
    lows = one[["gain_unseen_interval", "gain_curvature_interval"]].to_dataarray()[:, 0]
    shown = (plain >= one.attrs["least_gain"]).all() and (lows > 0).all()
    return bool(one["verdict"] == "nonlinear" and not shown)


def _gains_headline(result: xr.Dataset) -> str:
    one = _leading_arm(result)
    arm, gain = arm_phrase(one["arm"]), float(one["gain_unseen"])
    if one["verdict"] == "no gain":
        return f"Linear, as far as these rows show: no nonlinear map improves on {arm}."
    if one["verdict"] != "nonlinear":
        return f"No nonlinear map of {arm} is shown to beat a linear one."
    if only_when_scaled(one):
        return f"The map from {arm} is nonlinear outside the answers' massive columns."
    opening = "Almost linear" if gain < ALMOST_LINEAR else "Not linear"
    least = "at least " if one["still_rising"] else ""
    return f"{opening}: a nonlinear map of {arm} adds {least}{gain_text(gain)} R²."


def _gains_undecided(result: xr.Dataset) -> Undecided | None:
    unsure = result.isel(arm=result["verdict"].values == "inconclusive")
    if not unsure.sizes["arm"]:
        return None
    which = listed(map(arm_phrase, unsure["arm"].values), most=5)
    return Undecided(f"whether there is a gain for {which}", unsure["would_decide"].values[0])


def _gains_reading(result: xr.Dataset) -> str:
    one = _leading_arm(result)
    r2 = one["r2_unseen"].sel(rung="ridge")
    start = f"ridge's {number(r2, 3)}" if r2 >= 0 else f"0, since ridge scores {number(r2, 3)}"
    sentence = (
        f"On unseen inputs, the best nonlinear map of {arm_phrase(one['arm'])} changes R² by "
        f"{with_interval(one, 'gain_unseen', gain_text)}, from {start}."
    )
    if only_when_scaled(one):
        scaled = with_interval(one, "gain_scaled", gain_text)
        return f"{sentence} With massive columns scaled down it adds {scaled}."
    if one["still_rising"]:
        return f"{sentence} That is a lower bound: it was still rising with capacity."
    if one["verdict"] != "nonlinear" and one["gain_unseen_interval"][0] > 0:
        return f"{sentence} A better linear map may account for that."
    others = result["arm"].values[result["verdict"].values == "nonlinear"][1:]
    also = listed(map(arm_phrase, others), most=5)
    return f"{sentence} There is also a sure gain for {also}." if len(others) else sentence


def _gains_table(result: xr.Dataset) -> pd.DataFrame:
    arms = [result.sel(arm=arm) for arm in result["arm"].values]
    columns = {
        "Arm": map(name_of, result["arm"].values),
        "Best rung": [RUNG_NAMES[rung] for rung in result["best_rung_unseen"].values],
        "Ridge's R²": result["r2_unseen"].sel(rung="ridge").values,
        "Gain": result["gain_unseen"].values.round(3) + 0.0,
        "From curvature": result["gain_curvature"].values.round(3) + 0.0,
    }
    if result["gain_scaled"].notnull().any():
        columns["Massive columns scaled"] = [
            with_interval(one, "gain_scaled", gain_text) for one in arms
        ]
    return pd.DataFrame(columns | {"Verdict": map(_verdict_cell, arms)})


def _verdict_cell(one: xr.Dataset) -> str:
    if one["verdict"] == "inconclusive":
        return f"Needs {one['would_decide'].item()}"
    return one["verdict"].item().capitalize() + (", a lower bound" if one["still_rising"] else "")


def _named(result: xr.Dataset) -> xr.Dataset:
    result = _on_all_rows(result)
    return result.assign_coords(rung=[RUNG_NAMES.get(rung, rung) for rung in result["rung"].values])


def _rungs_of_arm(of_arm: xr.Dataset) -> Figure:
    seeds = of_arm["r2_seed"].expand_dims(rung=[RUNG_NAMES["mlp"]], score=["r2"])
    figure = _beside_unseen(
        of_arm,
        "r2",
        "Held-out R²",
        folds=seeds,
        hover={"Converged": xr.where(of_arm["converged"], "yes", "no")},
        limits=(LEAST_DRAWN, None),
    ) * rule(x=0)
    ceiling = float(of_arm["ceiling"])
    return figure * rule(x=ceiling, look=CEILING) if np.isfinite(ceiling) else figure


def _top_rung(result: xr.Dataset) -> tuple[xr.Dataset, str | None]:
    """The first arm, and the rung that beats ridge by most on its unseen inputs, if any does."""
    first = _on_all_rows(result).isel(arm=0)
    gains = (first["r2_unseen"] - first["r2_unseen"].sel(rung="ridge")).fillna(0)
    return first, gains.idxmax().item() if gains.max() >= result.attrs["least_gain"] else None


def _rungs_headline(result: xr.Dataset) -> str:
    first, rung = _top_rung(result)
    arm = arm_phrase(first["arm"])
    if first["r2_unseen"].isnull().all():
        return f"No map of {arm} can be scored on unseen inputs."
    if rung is None:
        return f"For {arm}, no map scores higher than ridge on unseen inputs."
    name = RUNG_PHRASES.get(rung, "an imported map")
    return f"For {arm}, {name} scores highest on unseen inputs."


def _rungs_reading(result: xr.Dataset) -> str:
    first, rung = _top_rung(result)
    if first["r2_unseen"].isnull().all():
        return "The answers do not vary, or the groups are too few to hold the inputs out."
    ridge = with_interval(first.sel(rung="ridge"), "r2_unseen", gain_text)
    if rung is None:
        return f"Ridge's R² there is {ridge}."
    own = with_interval(first.sel(rung=rung), "r2_unseen", gain_text)
    return f"There {rung_phrase(rung)} has R² {own}, and ridge {ridge}."


def _retrieval(result: xr.Dataset) -> Figure:
    found = _named(result)["retrieval"].sel(top=TOP, drop=True)
    text = xr.apply_ufunc(percent, found, vectorize=True, output_dtypes=[object])
    return heatmap(found, "Share of rows", x="arm", y="rung", text=text)


def _retrieval_headline(result: xr.Dataset) -> str:
    first = result.isel(arm=0).sel(top=TOP)
    if first["best_rung"] == "ridge":
        return "Most folds chose ridge over every nonlinear map."
    found, ridge = first["retrieval"].sel(rung=[first["best_rung"].item(), "ridge"]).values
    how = "more often than" if found > ridge + SAME_SHARE else "about as often as"
    how = "less often than" if found < ridge - SAME_SHARE else how
    return f"The best nonlinear map finds its own answer {how} ridge."


def _retrieval_table(result: xr.Dataset) -> pd.DataFrame:
    chance = result["retrieval_chance"].sel(top=TOP)
    return pd.DataFrame({"Among the nearest": [TOP], "By chance": [percent(chance)]})


def _retrieval_reading(result: xr.Dataset) -> str:
    first = result.isel(arm=0).sel(top=TOP)
    rung = first["best_rung"].item()
    found, ridge = (percent(first["retrieval"].sel(rung=name)) for name in (rung, "ridge"))
    against = "" if rung == "ridge" else f"{ridge} for ridge and "
    return (
        f"From {arm_phrase(first['arm'])}, {RUNG_PHRASES[rung]} puts the true answer among its "
        f"{TOP} nearest {found} of the time, against {against}"
        f"{percent(first['retrieval_chance'])} by chance."
    )


CARDS = [
    Card(
        name="ladder",
        read="ladder",
        macros=("gain_unseen",),
        asks="Does a nonlinear map predict more than ridge?",
        draw=_gains,
        headline=_gains_headline,
        reading=_gains_reading,
        undecided=_gains_undecided,
        table=_gains_table,
        note="Each point is the best nonlinear map's R² less ridge's, with a paired 95% interval. "
        "Quote the filled ones. Hollow ones include what a flexible map remembers of prefixes or "
        "queries that it has met. In the table, “From curvature” is the gain over that map's own "
        "linear part, and exceeds the gain if that part is worse than ridge.",
        answers=True,
        order=0,
    ),
    Card(
        name="ladder-rungs",
        read="ladder",
        asks="How does each kind of map score, and how far is the ceiling?",
        draw=lambda result: per_arm(_named(result), _rungs_of_arm, columns=3),
        headline=_rungs_headline,
        reading=_rungs_reading,
        note="One panel per input, and one row per kind of map, with 95% intervals. Small points "
        "are the MLP's three networks. A ceiling is the most that any map of that input could "
        "score.",
        order=20,
        wide=True,
        guarded=False,
    ),
    Card(
        name="ladder-retrieval",
        read="ladder",
        asks="Does a nonlinear map pick out its own answer more often?",
        draw=_retrieval,
        headline=_retrieval_headline,
        reading=_retrieval_reading,
        table=_retrieval_table,
        note="Each cell is the share of held-out rows whose true answer is among the ten nearest "
        "to the prediction. It is under the chosen folds, so remembering queries counts too.",
        order=21,
        guarded=False,
    ),
]
