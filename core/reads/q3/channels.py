"""`channels`: how many independent things about the answer each arm's input determines."""

import numpy as np
import xarray as xr

from core.fits.linear.matched import common_size, n_inputs
from core.operators.channel_fits import (
    channel_predictions,
    channels_of,
    common_count,
    fitted_channels,
    matched_channels,
    scored_channels,
)
from core.scoring.map_gates import check_tasks, directions_gate, map_gates
from core.scoring.predictions import held_out
from core.scoring.scores import Errors
from core.scoring.spectrum_gates import (
    keeping_null_findings,
    leading_run,
    matched_size,
    null_band,
    trend_run,
)
from core.study.gate import Gate
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import ArmDrawSettings
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study

LEAST_R2 = 0.01
FEW_CHANNELS = 2
NULL_GATE = "Channel null"
COUNTS = ("count", "trend_count", "matched_trend_count")
OUTPUTS = {
    "channel_r2": Output(
        "Held-out R²", "Of each component, on folds that hold out the arm's own input"
    ),
    "null_band": Output(
        "Band of chance",
        "The central 90% of that R² in refits to shuffled rows. Above it, p ≤ 0.05",
    ),
    "count": Output(
        "Channels, at least",
        "Components before the first that is not above both 0.01 and its band. NaN if the arm's "
        "input cannot be held out",
    ),
    "trend_count": Output(
        "Channels",
        "The same, carried through any dip where the best falling fit to `channel_r2` is still "
        "above both. It is at least `count`, and 0 where that is",
    ),
    "rho1_squared_unseen": Output(
        "First channel's R² on unseen inputs", "The first `channel_r2`: the one to compare arms by"
    ),
    "rho1_squared": Output("First channel's R²", "Under the read's own `folds`"),
    "r2": Output("Whole answer's R²", "Under the read's own `folds`"),
    "matched_channel_r2": Output(
        "Held-out R² at matched size", "With every arm cut to `matched_size` distinct inputs"
    ),
    "matched_trend_count": Output("Channels at matched size", "The `trend_count` of that curve"),
}


def _tasks(study: Study) -> list[Task]:
    draws = study.settings.draws
    return [
        *check_tasks(study),
        *(scored_channels.task(study.unseen(arm), arm, draws) for arm in study.arms),
        *(fitted_channels.task(study, arm, False) for arm in study.arms),
    ]


def channel_seconds(study: Study) -> float:
    """Some forty eigendecompositions and a hundred d x d products, and passes over the rows."""
    dim, n_rows = study.store.dim, study.store.n_rows
    return 2.6e-9 * dim**3 + 1e-10 * n_rows * dim**2 + 2e-6 * n_rows * study.settings.draws


@read(
    "channels",
    question="q3",
    asks="How many independent things about the answer does each input determine?",
    settings=ArmDrawSettings,
    version=4,
    outputs=OUTPUTS,
    builds_on=_tasks,
    seconds=channel_seconds,
)
def channels(study: Study) -> Findings:
    """Regularised canonical components of each arm's map, found on training rows and scored on
    held-out ones, beside refits to shuffled rows."""
    sizes = {
        arm: n_inputs(study.unseen(arm), arm, whole=False)
        for arm in study.arms
        if study.unseen(arm).can_split
    }
    size, gates, per_arm = common_size(sizes.values()), [], []
    for arm in study.each(study.arms):
        first, unseen = _first_component(study, arm, "rho1_squared"), study.unseen(arm)
        first |= _first_component(unseen, arm, "rho1_squared_unseen")
        least = float(np.asarray(first["rho1_squared_unseen_interval"])[0])
        spectrum, own = _spectrum(unseen, arm, size, least) if arm in sizes else _untested(arm)
        r2 = float(held_out(study, arm).errors.r2) if study.can_split else np.nan
        per_arm.append(spectrum.assign(first | {"r2": r2}))
        gates += own
    result = xr.concat(per_arm, "arm", data_vars="all", join="outer")
    result = result.assign_coords(arm=list(study.arms))
    found = bool((result["rho1_squared_unseen_interval"].sel(bound="low") > LEAST_R2).any())
    gates = [*keeping_null_findings(study, map_gates(study), found), *gates]
    if study.can_split:
        gates.append(directions_gate(study.split, "channels"))
    return result.assign_attrs(least_r2=LEAST_R2, matched_size=size), gates


def _spectrum(study: Study, arm: str, size: int, least: float) -> tuple[xr.Dataset, list[Gate]]:
    """Under folds that hold out the arm's own input. `least` is the lower bound of the first R²."""
    scores = scored_channels(study, arm, study.settings.draws)
    r2, null = scores["r2"], scores["null"]
    if not len(r2):
        sentence = "The inputs or the answers never vary, so there is no channel. Use more rows."
        return _no_spectrum(0), [
            Gate(NULL_GATE, "fail", 0, sentence, arm, finding="Nothing varies")
        ]
    band = null_band(null)
    # Components past those that the null refits must clear the highest of its bands.
    beyond = [band[-1, 0], band[:, 1].max()]
    band = np.concatenate([band, np.tile(beyond, (len(r2) - len(band), 1))])
    matched = r2
    if n_inputs(study, arm, whole=False) > size:
        matched = matched_channels(study, arm, size)["r2"][: len(r2)]
    bar = np.maximum(band[:, 1], LEAST_R2)
    # Shuffles part an input from the size of its noise, and then vary too little. So with few
    # others to bear it out, the first channel must also clear its own margin of error.
    if trend_run(r2, bar) <= FEW_CHANNELS:
        bar[0] = np.fmax(bar[0], r2[0] - least)
    # Where the first dip falls is largely chance, so sizes are compared by their trends.
    full, cut = trend_run(r2, bar), trend_run(matched, bar)
    return _dataset(r2, matched, band, (leading_run(r2 > bar), full, cut)), [
        _first_is_real(float(r2[0]), float(bar[0]), arm),
        matched_size("the channel count", full, cut, size, arm),
    ]


def _first_is_real(r2: float, bar: float, arm: str) -> Gate:
    """A count of 0 is a finding, so this never fails."""
    sentence = f"The first channel's R² on unseen inputs is {r2:z.3f}, and must pass {bar:.3f}"
    if r2 > bar:
        return Gate(NULL_GATE, "pass", r2, f"{sentence} to be beyond chance.", arm)
    sentence += ". So no channel is shown; a weak one would need more groups."
    return Gate(NULL_GATE, "caution", r2, sentence, arm, finding="No channel is shown")


def _untested(arm: str) -> tuple[xr.Dataset, list[Gate]]:
    sentence = "There are too few groups to hold out this arm's own input. Lower n_folds."
    return _no_spectrum(np.nan), [
        Gate(NULL_GATE, "fail", None, sentence, arm, finding="Too few groups")
    ]


def _no_spectrum(count: float) -> xr.Dataset:
    return _dataset(np.empty(0), np.empty(0), np.empty((0, 2)), (count,) * len(COUNTS))


def _dataset(
    r2: np.ndarray, matched: np.ndarray, band: np.ndarray, counts: tuple[float, ...]
) -> xr.Dataset:
    matched = np.pad(matched, (0, len(r2) - len(matched)), constant_values=np.nan)
    variables = {
        "channel_r2": ("component", r2),
        "null_band": with_bounds("component", band),
        "matched_channel_r2": ("component", matched),
        **dict(zip(COUNTS, counts, strict=True)),
    }
    return xr.Dataset(variables, {"component": np.arange(1, len(r2) + 1)})


def _first_component(study: Study, arm: str, name: str) -> dict[str, float | xr.DataArray]:
    """ρ₁² under the study's folds, with its interval."""
    rho, interval = np.nan, np.full(2, np.nan)
    if study.can_split and common_count(found := channels_of(study, arm)):
        held = channel_predictions(study, arm)
        truth, predicted = held.projected(lambda fold: found[fold].directions[:, :1])
        errors = Errors((truth - predicted)[:, 0] ** 2, truth[:, 0] ** 2)
        rho, interval = float(errors.r2), errors.interval(Bootstrap.over(study, held.rows))
    return {name: rho, f"{name}_interval": with_bounds((), interval)}
