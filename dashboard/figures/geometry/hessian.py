"""Cards of `hessian`: each trait's curvature, and whether held-out rows bear it out."""

import pandas as pd
import xarray as xr

from dashboard.figures import (
    NONLINEAR,
    NULL,
    Card,
    Figure,
    Look,
    counted,
    dots,
    lines,
    number,
    panels,
    rule,
)
from dashboard.figures.kit.words import gain_text, with_interval

LEAST_SHARE = 1e-5


def _curved(result: xr.Dataset) -> xr.Dataset:
    """The traits that the gate lets through, by falling gain."""
    return result.isel(trait=result["certified"].values).sortby("gain_unseen", ascending=False)


def _spectra(result: xr.Dataset) -> Figure | None:
    shown = _curved(result)
    if not shown.sizes["trait"]:
        return None
    top = lines(
        shown["eigenvalues"],
        "Eigenvalue",
        x="component",
        xlabel="By falling size",
        by="trait",
        hover={"Residual": shown["residual"], "Spread over starts": shown["spread"]},
    )
    density = lines(
        shown["density"],
        "Share of the eigenvalues",
        x="level",
        xlabel="Eigenvalue, over the largest size",
        by="trait",
        logy=True,
        least=LEAST_SHARE,
    )
    return panels({"Top eigenvalues": top * rule(y=0), "Whole spectrum": density}, shared=False)


def _headline(result: xr.Dataset) -> str:
    shown = _curved(result)
    if not shown.sizes["trait"]:
        return "No trait's curvature can be quoted."
    count = counted(max(1, round(float(shown["participation_ratio"][0]))), "direction")
    return f"The most curved trait curves along about {count} of the context."


def _reading(result: xr.Dataset) -> str:
    shown = _curved(result)
    if not shown.sizes["trait"]:
        return "Held-out rows bear out curvature, but the eigensolver did not converge."
    first, others = shown.isel(trait=0), shown.sizes["trait"] - 1
    rest = f" The table has {counted(others, 'more trait')}." if others else ""
    ratio = number(first["participation_ratio"], 1)
    return f"That trait is “{first['trait'].item()}”, with a participation ratio of {ratio}.{rest}"


def _table(result: xr.Dataset) -> pd.DataFrame:
    shown = _curved(result)
    return pd.DataFrame(
        {
            "Trait": shown["trait"].values,
            "Largest eigenvalue": shown["eigenvalues"].isel(component=0).values,
            "Participation ratio, whole spectrum": shown["participation_ratio"].values,
            f"Of the top {shown.sizes['component']}": shown["top_k_participation_ratio"].values,
        }
    )


def _evidence(result: xr.Dataset) -> Figure:
    gains = dots(
        result["gain_unseen"],
        "Network's R² less ridge's, on unseen contexts",
        interval=result["gain_unseen_interval"],
        look=NONLINEAR.named(""),
        hover={"Hessian against ridge's misses": result["quadratic_correlation"]},
    )
    least = Look("Least gain that counts", NULL.color, dash="dashed")
    return gains * rule(x=0) * rule(x=result.attrs["least_gain"], look=least)


def _evidence_headline(result: xr.Dataset) -> str:
    count = int(result["verdict"].isin(["bends", "withheld"]).sum())  # the latter are unsolved
    traits = counted(result.sizes["trait"], "trait")
    if not count:
        return "No trait is shown to be curved; more prefixes and queries could tell."
    return f"Held-out rows bear out curvature in {count} of {traits}."


def _evidence_reading(result: xr.Dataset) -> str:
    if result["gain_unseen"].isnull().all():
        return "No trait can be scored on unseen contexts, so no curvature can be checked."
    best = result.sel(trait=result["gain_unseen"].idxmax())
    return (
        f"On unseen contexts the MLP does best on “{best['trait'].item()}”, where its R² less "
        f"ridge's is {with_interval(best, 'gain_unseen', gain_text)}."
    )


CARDS = [
    Card(
        name="hessian-evidence",
        read="hessian",
        asks="Does any trait curve, or only the network that was fitted to it?",
        draw=_evidence,
        macros=("gain_unseen",),
        headline=_evidence_headline,
        reading=_evidence_reading,
        note="Lines are 95% intervals. A network has some curvature even in a linear world.",
        order=30,
        wide=True,
        guarded=False,
    ),
    Card(
        name="hessian",
        read="hessian",
        asks="Along how many directions of the context does each trait curve?",
        draw=_spectra,
        headline=_headline,
        reading=_reading,
        table=_table,
        note="Eigenvalues of each trait's mean Hessian, in its standard deviations per squared "
        "deviation of the context. A square gives one, and a product a pair of opposite signs.",
        order=31,
        wide=True,
    ),
]
