"""Cards of `bilinear`: the gain at each rank, and what the channels read and write."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dashboard.figures import (
    CEILING,
    LINEAR,
    NONLINEAR,
    Card,
    Figure,
    Undecided,
    counted,
    heatmap,
    lines,
    look_of,
    number,
    panels,
    percent,
    rule,
    span,
)

GAIN, RANK = "Gain in held-out R²", "Rank of the interaction"
REFERENCES = {
    "mlp": NONLINEAR.named("MLP on prefix and query", dash="dashed"),
    "context": look_of("context").named("Linear map of the context", dash="dotted"),
}
SIDES = {"prefix": "Reads in the prefix", "query": "Reads in the query", "answer": "Writes"}
SMALL_GAIN = 0.1  # as a share of the R² that it adds to
MOST_CHANNELS = 8
LEAST_NAMING_COSINE = 0.5


def _places(gain: xr.DataArray) -> int:
    return 3 if gain >= 0.01 else 4


def _steady(result: xr.Dataset) -> np.ndarray:
    return (result["channel_agreement"] >= result.attrs["least_agreement"]).values


def _share(of: xr.Dataset) -> str:
    """91% (88% to 93%)."""
    low, high = map(percent, of["share_closed_interval"])
    return f"{percent(of['share_closed'])} ({low} to {high})"


def _is_scaled(result: xr.Dataset) -> bool:
    return bool(result["gain_scaled"].notnull().any())


def _sweep(result: xr.Dataset) -> Figure:
    hover = {
        "Held-out R²": result["r2"],
        "Channels in use": result["live_channels"],
        "Seed spread": result["seed_spread"],
    }
    axis: dict[str, Any] = {"x": "rank", "xlabel": RANK, "evenly": True}
    scaled = _is_scaled(result)
    name, label = ("gain_scaled", f"{GAIN}, massive columns scaled") if scaled else ("gain", GAIN)
    figure = lines(
        result[name],
        label,
        band=result[f"{name}_interval"],
        look=LINEAR.named("Bilinear model"),
        hover=hover,
        **axis,
    )
    figure.get(0).opts(yformatter=f"%.{_places(result[name].max())}f")
    chosen = result[name].where(result["rank"] == result["selected_rank"])
    marked = lines(chosen, label, look=CEILING.named("Selected rank", marker="diamond"), **axis)
    figure *= marked.get(1).opts(size=13)
    for reference, look in REFERENCES.items():
        if not scaled and (gain := float(result["reference_gain"].sel(reference=reference))) > 0:
            figure *= rule(y=gain, look=look)
    return figure * rule(y=0)


def _sweep_headline(result: xr.Dataset) -> str:
    rank = int(result["selected_rank"])
    if result["verdict"] != "interaction":
        return "No prefix × query channel is established."
    count, how = counted(rank, "channel"), "slightly " * gain_is_small(result)
    if _has_idle_channels(result):
        return f"The query {how}changes the prefix's effect; the chosen model allows {count}."
    return f"The query {how}changes the prefix's effect, through {count}."


def gain_is_small(result: xr.Dataset) -> bool:
    return bool(result["selected_gain_interval"][1] < SMALL_GAIN * result["r2"].sel(rank=0))


def _has_idle_channels(result: xr.Dataset) -> bool:
    rank = int(result["selected_rank"])
    return round(float(result["live_channels"].sel(rank=rank))) < rank


def _sweep_undecided(result: xr.Dataset) -> Undecided | None:
    if result["verdict"] != "interaction" and result["selected_gain_interval"][0] > 0:
        return Undecided("whether that gain is only memory", "folds that hold out both")
    if result["verdict"] != "interaction":
        return Undecided("whether there is a channel too faint for these rows", "more prefixes")
    if _has_idle_channels(result) or not _steady(result).all():
        return Undecided("the true number of channels, on which the folds differ", "more prefixes")
    return None


def _sweep_reading(result: xr.Dataset) -> str:
    at = result.sel(rank=int(result["selected_rank"]))
    additive = number(result["r2"].sel(rank=0), 3)
    if at["rank"] == 0:
        return f"No channel improves on adding the prefix's map to the query's: R² {additive}."
    mlp, places = at.sel(reference="mlp"), _places(result["selected_gain"])
    bounds = span(result["selected_gain_interval"], places)
    gain = f"{number(result['selected_gain'], places)} ({bounds})"
    if _is_scaled(result):
        return (
            f"With massive columns scaled down, rank {int(at['rank'])} adds {gain} to held-out R²."
        )
    sentence = (
        f"Allowing {counted(at['rank'], 'channel')} adds {gain} to the held-out R² of {additive} "
        "that prefix and query reach by simply adding."
    )
    if not mlp["share_closed"] <= 1:
        return sentence
    return f"{sentence} That is {percent(mlp['share_closed'])} of what an MLP adds."


def _sweep_table(result: xr.Dataset) -> pd.DataFrame:
    at = result.sel(rank=int(result["selected_rank"]))
    closed = [
        _share(one) if one["share_closed"].notnull() else "It has no sure gain"
        for one in (at.sel(reference=name) for name in REFERENCES)
    ]
    return pd.DataFrame(
        {
            "Against": ["Prefix and query added", *(look.name for look in REFERENCES.values())],
            "Held-out R²": [float(result["r2"].sel(rank=0)), *at["reference_r2"].values],
            "Its gain": [0.0, *at["reference_gain"].values],
            f"Closed by rank {int(at['rank'])}": ["", *closed],
        }
    )


def _has_channels(result: xr.Dataset) -> bool:
    return bool(result.sizes["channel"] and result.sizes["trait"])


def _channels(result: xr.Dataset) -> Figure:
    names = np.char.add(result["channel"].values.astype(str), np.where(_steady(result), "", "*"))
    shown = result.assign_coords(channel=names).isel(channel=slice(MOST_CHANNELS))
    hover = {
        "Share of the answers' variance": shown["channel_share"],
        "Agreement across folds": shown["channel_agreement"],
    }
    largest = float(abs(shown["channel_cosine"]).max())
    return panels(
        {
            title: heatmap(
                shown["channel_cosine"].sel(side=side, drop=True),
                "Cosine",
                x="channel",
                y="trait",
                xlabel="Channel",
                hover=hover,
                diverging=True,
                limits=(-largest, largest),
            )
            for side, title in SIDES.items()
        }
    )


def _nearest(result: xr.Dataset) -> xr.DataArray | None:
    """Among the channels that are drawn and recur across folds, the largest cosine with a trait."""
    drawn = result.isel(channel=slice(MOST_CHANNELS))
    cosines = abs(drawn["channel_cosine"].isel(channel=_steady(drawn)))
    return cosines.isel(cosines.argmax(cosines.dims)) if cosines.size else None


def _channels_headline(result: xr.Dataset) -> str:
    if (top := _nearest(result)) is None:
        return "No channel recurs across folds, so none can be named."
    if top < LEAST_NAMING_COSINE:
        return "No channel that recurs across folds lies close to a trait."
    return f"Channel {int(top['channel'])} lies close to the trait “{top['trait'].item()}”."


def _channels_reading(result: xr.Dataset) -> str:
    if (top := _nearest(result)) is None:
        return "Each fold finds other directions. More prefixes and queries would steady them."
    return (
        f"The nearest match is between “{top['trait'].item()}” and what channel "
        f"{int(top['channel'])} {SIDES[top['side'].item()].lower()}, "
        f"at a cosine of size {number(top)}."
    )


CARDS = [
    Card(
        name="bilinear",
        read="bilinear",
        macros=("selected_rank", "selected_gain", "r2"),
        asks="Through how many channels does the query modulate the prefix?",
        draw=_sweep,
        headline=_sweep_headline,
        reading=_sweep_reading,
        undecided=_sweep_undecided,
        table=_sweep_table,
        note="Rank 0 adds a map of the prefix to a map of the query. Each further rank allows one "
        "more channel: here, a product of one prefix direction and one query direction. The band "
        "is a paired 95% interval. A gain is the part of the interaction that can be learned, "
        "which may be far less than its share of the variance. Scores are under the chosen folds, "
        "and so higher than on unseen inputs if queries repeat.",
        answers=True,
        order=0,
    ),
    Card(
        name="bilinear-channels",
        read="bilinear",
        asks="What does each channel read and write?",
        draw=_channels,
        headline=_channels_headline,
        reading=_channels_reading,
        when=_has_channels,
        note="The strongest channels, up to 8, from the most typical fold; * marks one that the "
        "other folds do not find. Flipping two of a channel's three signs changes nothing.",
        order=30,
        wide=True,
    ),
]
