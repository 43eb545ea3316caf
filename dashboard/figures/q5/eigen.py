"""Cards of `eigen`: the spectrum in the complex plane, and the gate that it must pass."""

import holoviews as hv
import numpy as np
import pandas as pd
import xarray as xr

from core.operators.fates import MOST_GAIN_CHANGE
from core.operators.modes import EIGEN_GATE
from dashboard.figures import (
    CEILING,
    NULL,
    Card,
    Figure,
    Undecided,
    arm_phrase,
    counted,
    dots,
    lines,
    listed,
    look_of,
    name_of,
    number,
    panels,
    percent,
    rule,
    scatter,
    span,
)
from dashboard.figures.kit.targets import opening_directions

REAL, IMAGINARY = "Real part", "Imaginary part"
VERBS = {"copied": "copies", "re-weighted": "rescales", "flipped": "flips", "rotated": "rotates"}


def _is_truncated(result: xr.Dataset) -> xr.DataArray:
    return result["subspace_size"] < result.sizes["component"]


def _which_map(arm: xr.Dataset) -> str:
    whole = f"{arm_phrase(arm['arm'])} map"
    return (
        f"{whole} on its top {int(arm['subspace_size'])} input directions"
        if _is_truncated(arm)
        else whole
    )


def _spectra(result: xr.Dataset) -> Figure:
    arms = (result.sel(arm=name) for name in result["arm"].values)
    return panels(
        {
            name_of(arm["arm"])
            + f", top {int(arm['subspace_size'])}" * bool(_is_truncated(arm)): _plane(arm)
            for arm in arms
        }
    )


def _plane(arm: xr.Dataset) -> Figure:
    modes, look = arm.isel(mode=slice(arm["rank"].item())), look_of(arm["arm"])
    modes = opening_directions(modes, "mode", "mode", only=modes["certified"])
    looks = {True: look.named(""), False: look.named("", hollow=True)}
    hover = {
        "Verdict": "verdict",
        "Eigenvalue of an exact copy": "copy_eigenvalue",
        "Move": "move",
        "Held-out R²": "mode_r2",
    }
    points = scatter(
        modes["eigenvalue_real"],
        modes["eigenvalue_imag"],
        REAL,
        IMAGINARY,
        by=modes["certified"],
        looks=looks,
        hover={heading: modes[name] for heading, name in hover.items()},
    )
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 121))
    unit = hv.Curve((circle.real, circle.imag), label="Unit circle").opts(
        color=CEILING.color, line_dash=CEILING.dash, line_width=1
    )
    crosses = _intervals(modes.isel(mode=modes["certified"].values)).opts(color=look.color)
    figure = points.opts("Scatter", height=310, aspect="equal") * crosses * unit
    grid = arm["pseudospectrum"].values
    closed = min(grid[-1].min(), grid[:, [0, -1]].min()) > arm["subspace_change"]
    return figure * _pseudospectrum(arm) if closed else figure


def _intervals(modes: xr.Dataset) -> Figure:
    x, y = modes["eigenvalue_real"].values, modes["eigenvalue_imag"].values
    (left, right), (low, high) = (
        modes[f"eigenvalue_{part}_interval"].values.T for part in ("real", "imag")
    )
    return hv.Segments(np.hstack([[left, y, right, y], [x, low, x, high]]).T)


def _pseudospectrum(arm: xr.Dataset) -> Figure:
    """The edge of where a change as large as the median refit's could put an eigenvalue."""
    radius, upper = arm["spectral_radius"].item(), arm["pseudospectrum"].values
    up = radius * arm["grid_imag"].values
    grid = radius * arm["grid_real"].values, np.r_[-up[:0:-1], up], np.r_[upper[:0:-1], upper]
    level = float(arm["subspace_change"])
    paths = hv.operation.contours(hv.Image(grid), levels=[level]).split(datatype="array")
    edge = np.vstack([np.full((1, 2), np.nan), *(path[:, :2] for path in paths)])
    return hv.Curve(edge, label="Pseudospectrum").opts(color=NULL.color, line_width=0.75)


def _was_refitted(result: xr.Dataset) -> bool:
    return bool(result["operator_change"].notnull().any())


def _tally(arm: xr.Dataset, verdict: str) -> int:
    return int((arm["verdict"] == verdict).sum())


def _headline(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    if not arm["n_steady"]:
        return "No mode is both steady and predictive enough to read."
    said = [f"{verb} {count:,}" for word, verb in VERBS.items() if (count := _tally(arm, word))]
    steady = counted(arm["n_steady"], "reliable direction")
    if said and arm["n_steady"] == 1:
        return f"The map {said[0].removesuffix(' 1')} its one reliable direction."
    return (
        f"Of {steady}, the map {listed(said)}." if said else f"{steady}, too loosely known to name."
    )


def _reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    pairs = arm["n_rotating_pairs"]
    turns = f"has {counted(pairs, 'rotating pair')}" if pairs else "shows no rotation"
    sentence = (
        f"The {_which_map(arm)} scales no mode by more than {number(arm['spectral_radius'])}, its "
        f"spectral radius, and {turns}."
    )
    if not _is_truncated(arm):
        return sentence
    return (
        f"{sentence} Those directions hold {percent(arm['subspace_share'])} of the input variance."
    )


def _undecided(result: xr.Dataset) -> Undecided | None:
    if not _is_truncated(arm := result.isel(arm=0)):
        return None
    what = f"what it does beyond its top {int(arm['subspace_size'])} input directions"
    return Undecided(what, "more prefixes and queries, until refits agree")


def _table(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Arm": map(name_of, result["arm"].values),
            "Input directions": result["subspace_size"],
            "Input variance": map(percent, result["subspace_share"].values),
            "Spectral radius": map(number, result["spectral_radius"].values),
            "Steady modes": result["n_steady"],
            "Rotating pairs": result["n_rotating_pairs"],
            "Positive-real mass": map(percent, result["positive_real_mass"].values),
        }
    )


def _copying(result: xr.Dataset) -> Figure:
    if not _was_refitted(result):
        return dots(result["copying"], "Copying score") * rule(x=0)
    return dots(
        result["relative_copying"],
        "Copying score, as a share of an exact copy's",
        interval=result["relative_copying_interval"],
        marks={CEILING.named("An exact copy"): xr.DataArray(1.0)},
    ) * rule(x=0)


def copying_headline(result: xr.Dataset) -> str:
    if not _was_refitted(result):
        return "An imported map's copying cannot be compared with an exact copy's."
    low, high = result["relative_copying_interval"].values[0]
    if low >= 1 - MOST_GAIN_CHANGE and high <= 1 + MOST_GAIN_CHANGE:
        return "On average the map copies its input almost exactly."
    if high < 0:
        return "On average the map flips its input."
    if low > 1:
        return "On average the map amplifies its input."
    if low > 0:
        return "The map copies " + ("only part" if high < 1 else "some or all") + " of its input."
    return "The map is not shown to copy any of its input."


def _copying_reading(result: xr.Dataset) -> str:
    arm = result.isel(arm=0)
    whose = f"The {arm_phrase(arm['arm'])} map's copying score is"
    if not _was_refitted(result):
        return f"{whose} {number(arm['copying'], 3)}."
    return (
        f"{whose} {number(arm['relative_copying'])} ({span(arm['relative_copying_interval'])}), on "
        "a scale where an exact copy of the input scores 1. That is an average over all "
        "directions: single ones, such as traits, may keep far more."
    )


def _copying_table(result: xr.Dataset) -> pd.DataFrame:
    columns = {"Before scaling": [number(value, 3) for value in result["copying"]]}
    if _was_refitted(result):
        columns["Exact copy"] = [number(value, 3) for value in result["copy_copying"]]
        columns["Noise alone"] = [span(band, 3) for band in result["zero_copying_band"]]
    columns["Normality gap"] = [number(value) for value in result["normality_gap"]]
    columns["Symmetric share"] = [percent(value) for value in result["symmetric_share"]]
    return pd.DataFrame({"Arm": map(name_of, result["arm"].values), **columns})


def _moduli(result: xr.Dataset) -> xr.DataArray:
    """Of the top modes at each size, for the arms that are truncated."""
    moduli = xr.apply_ufunc(np.hypot, result["real_by_size"], result["imag_by_size"])
    moduli = moduli.assign_coords(place=[f"Mode {at + 1}" for at in range(moduli.sizes["place"])])
    return moduli.dropna("arm", how="all").dropna("k", how="all").sortby("k")


def _by_size(result: xr.Dataset) -> Figure:
    def panel(arm: str) -> Figure:
        figure = lines(
            _moduli(result).sel(arm=arm),
            "Modulus of the eigenvalue",
            x="k",
            xlabel="Input directions kept",
            by="place",
            logx=True,
        )
        return figure * rule(
            x=result["subspace_size"].sel(arm=arm).item(), look=CEILING.named("Given")
        )

    return panels({name_of(arm): panel(arm) for arm in _moduli(result)["arm"].values})


def _top_by_size(result: xr.Dataset) -> xr.DataArray:
    return _moduli(result).isel(arm=0, place=0).dropna("k")


def _by_size_headline(result: xr.Dataset) -> str:
    top = _top_by_size(result)
    if top.max() - top.min() <= MOST_GAIN_CHANGE * top.max():
        return "The top eigenvalue's size changes little with the truncation."
    return "The top eigenvalue's size depends on how many input directions are kept."


def _by_size_reading(result: xr.Dataset) -> str:
    top = _top_by_size(result)
    first, last = (f"{number(one)} with {int(one['k'])}" for one in (top[0], top[-1]))
    whose = f"The {arm_phrase(top['arm'])} map's"
    return f"{whose} largest modulus is {first} input directions, and {last}."


def _gate(result: xr.Dataset) -> Figure:
    medians = result[["leading_move", "operator_change"]].median("bag")
    most = 1.05 * np.nanmax(result["gate_ratio"].values, initial=1)
    ratios = dots(
        result["median_ratio"],
        "Largest leading move ÷ move allowed",
        folds=result["gate_ratio"],
        hover={
            "Largest leading move": medians["leading_move"],
            "Change in the operator": medians["operator_change"],
            "Spectral radius": result["spectral_radius"],
        },
    )
    return (ratios * rule(x=1, look=CEILING.named("Gate"))).opts(xlim=(0, most))


def _gate_headline(result: xr.Dataset) -> str:
    whole, given = (int(result[name].sum()) for name in ("gate_passed", "subspace_passed"))
    total = result.sizes["arm"]
    if whole == total:
        return "Yes: the leading eigenvalues hold still."
    if not whole:
        return (
            "Only those of the map on its top input directions do."
            if given
            else "No: the leading eigenvalues move too far."
        )
    return f"The whole map's do for {whole} of {total} arms."


def _gate_reading(result: xr.Dataset) -> str:
    known = result["median_ratio"].dropna("arm")
    ratios = [f"{number(ratio)} for {arm_phrase(ratio['arm'])}" for ratio in known]
    if not ratios:
        return "Every eigenvalue is 0, or every refit is the same."
    return f"As a multiple of what is allowed, the leading eigenvalues move {listed(ratios)}."


CARDS = [
    Card(
        name="eigen",
        read="eigen",
        macros=(
            "spectral_radius",
            "copying",
            "subspace_size",
            "subspace_share",
            "n_steady",
            "n_rotating_pairs",
        ),
        asks="Which directions does the map copy, flip or rotate?",
        draw=_spectra,
        headline=_headline,
        reading=_reading,
        undecided=_undecided,
        table=_table,
        note="Each point is an eigenvalue: near 1 its mode is copied, near 0 discarded, below 0 "
        "flipped, and off the real axis rotated. Filled points are certified, with 95% intervals. "
        "A grey outline, where one fits, encloses wherever a change as large as a refit's could "
        "put one. “Top k” marks a map truncated to its top k input directions.",
        answers=True,
        order=60,
        wide=True,
    ),
    Card(
        name="eigen-copying",
        read="eigen",
        macros=("relative_copying", "copying", "copy_copying"),
        asks="How much of its input does the map copy, on average?",
        draw=_copying,
        headline=copying_headline,
        reading=_copying_reading,
        table=_copying_table,
        note="The copying score is the whole map's mean eigenvalue: how much of a direction comes "
        "back along itself. It does not say whether the rest is dropped or turned. Ridge shrinks "
        "it, so it is drawn as a share of what the same fit gives for an exact copy, with its 95% "
        "interval. The normality gap is 0 if the map's modes are at right angles. A map with no "
        "symmetry has a symmetric share of 50%.",
        answers=True,
        order=-1,
        wide=True,
        despite=(EIGEN_GATE,),
    ),
    Card(
        name="eigen-truncation",
        read="eigen",
        asks="How do the leading modes move as more input directions are kept?",
        draw=_by_size,
        headline=_by_size_headline,
        reading=_by_size_reading,
        when=lambda result: bool(result["real_by_size"].notnull().any()),
        note="Each line follows the largest, second largest and so on of the truncated map's "
        "eigenvalues. The upright line is the size at which modes are given. To its right they "
        "include more noise.",
        order=60,
        wide=True,
    ),
    Card(
        name="eigen-gate",
        read="eigen",
        asks="Do the eigenvalues hold still when the groups are resampled?",
        draw=_gate,
        headline=_gate_headline,
        reading=_gate_reading,
        when=_was_refitted,
        note="Small points are bootstrap refits of the whole map, and the large one is their "
        "median. The move allowed is the smaller of the map's own change and a tenth of its "
        "spectral radius.",
        order=61,
        guarded=False,
    ),
]
