"""Cards of `interaction`: its energy along the traits, and along the answers' components."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    NULL,
    Card,
    Figure,
    Undecided,
    counted,
    dots,
    lines,
    listed,
    number,
    percent,
    rule,
    span,
)
from dashboard.figures.kit.targets import opening_directions

ENERGY = "Interaction variance along the direction"
SHARE = "Interaction's share of the trait's variance"


def _net(result: xr.Dataset) -> str:
    return "beyond decode noise" if result["noise_removed"] else "with decode noise"


def _traits(result: xr.Dataset) -> Figure:
    ranked = result.sortby("trait_share", ascending=False)
    hover = {ENERGY: ranked["trait_energy"], "Adjusted p": ranked["p_holm"]}
    hover["Persona-bearing"] = xr.where(ranked["persona_bearing"], "yes", "no")
    return dots(
        ranked["trait_share"],
        SHARE,
        interval=ranked["trait_share_interval"],
        marks={NULL.named("Other directions of its variance"): ranked["reference_share"]},
        hover=hover,
        limits=(-0.25, None),
    ) * rule(x=0)


def _traits_headline(result: xr.Dataset) -> str:
    if count := int(result["persona_bearing"].sum()):
        of = counted(result.sizes["trait"], "trait")
        return f"The interaction is persona-bearing: it concentrates on {count:,} of {of}."
    if count := int(result["stands_out"].sum()):
        return f"{counted(count, 'trait')} may hold the interaction, or only more decode noise."
    if result["verdict"] == "inconclusive":
        return "The interaction is not shown to concentrate on any trait."
    return "The interaction is not persona-bearing: it concentrates on no trait."


def _traits_reading(result: xr.Dataset) -> str:
    if result["trait_share"].isnull().all():
        return "The answers do not vary along any trait."
    ranked = result.sortby("trait_share", ascending=False).dropna("trait", subset=["trait_share"])
    top = ranked.isel(
        trait=int((ranked["stands_out"] * 1 + ranked["persona_bearing"]).argmax("trait"))
    )
    low, high = map(percent, top["trait_share_interval"].values)
    return (
        f"It is {percent(top['trait_share'])} ({low} to {high}) of the variance of "
        f"“{top['trait'].item()}” {_net(result)}, against {percent(top['reference_share'])} along "
        "other directions."
    )


def _traits_undecided(result: xr.Dataset) -> Undecided | None:
    if not (needs := result["undecided"].item()):
        return None
    return Undecided("whether some trait holds more than its share of the interaction", needs)


def _traits_table(result: xr.Dataset) -> pd.DataFrame:
    bearing = result["trait"].values[result["persona_bearing"].values]
    overall = f"{percent(result['overall_share'])} of the variance, {_net(result)}"
    rows = {"Persona-bearing traits": listed(bearing, 12), "Interaction, overall": overall}
    return pd.DataFrame(rows.items(), columns=["Finding", "Value"])


def _components(result: xr.Dataset) -> Figure:
    return lines(
        opening_directions(result["component_energy"], "component", "component"),
        ENERGY,
        x="component",
        xlabel="Answer component, by falling variance",
        band=result["component_energy_interval"],
        null=result["component_noise"] if result["noise_removed"] else None,
        null_name="Decode noise, already taken out",
        hover={"Share of its variance": result["component_share"]},
    ) * rule(y=0)


def _largest(result: xr.Dataset) -> xr.Dataset:
    return result.isel(component=int(result["component_energy"].argmax("component")))


def _components_headline(result: xr.Dataset) -> str:
    top = _largest(result)
    if not top["component_energy"] > 0 or not top["component_energy_interval"].sel(bound="low") > 0:
        return "Where its estimate is largest, the interaction is not shown to exceed 0."
    return f"The interaction is largest along answer component {int(top['component'])}."


def _components_reading(result: xr.Dataset) -> str:
    top = _largest(result)
    if not top["component_energy"] > 0:
        return f"Its variance {_net(result)} is 0 along every one."
    return (
        f"Along component {int(top['component'])} its variance {_net(result)} is "
        f"{number(top['component_energy'])} ({span(top['component_energy_interval'])})."
    )


CARDS = [
    Card(
        name="interaction",
        read="interaction",
        macros=("trait_share", "reference_share", "overall_share"),
        asks="Does the interaction lie along the persona traits?",
        draw=_traits,
        headline=_traits_headline,
        reading=_traits_reading,
        undecided=_traits_undecided,
        table=_traits_table,
        when=lambda result: result.sizes["trait"] > 0,
        note="Each point is the share of a trait's variance that needs both prefix and query, with "
        "its 95% interval. A trait far beyond its mark is persona-bearing: how the prefix moves it "
        "depends on the query.",
        answers=True,
        order=20,
    ),
    Card(
        name="interaction-components",
        read="interaction",
        asks="Along which answer components does the interaction lie?",
        draw=_components,
        headline=_components_headline,
        reading=_components_reading,
        note="The curve is the interaction's variance along each principal component of the "
        "answers, and the band its 95% interval.",
        order=21,
    ),
]
