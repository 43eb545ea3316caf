"""`cokernel`: how much of each trait lies outside the directions that an operator writes most."""

from dataclasses import replace

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import components_task
from core.fits.linear.ridge_fits import answer_components
from core.numerics.device import to_numpy
from core.numerics.linear.patterns import let_through, patterns
from core.numerics.linear.ridge import Ridge
from core.numerics.spectral.eigen import product_norm
from core.numerics.spectral.singular import Singular
from core.numerics.spectral.subspaces import shares_outside
from core.operators.column_scales import scaled_operator, scales_of, scales_task
from core.operators.noise_terms import Products, Terms
from core.operators.operator import (
    GainSettings,
    ambient,
    basis_set_aside,
    is_imported,
    memorising_gates,
    operator_gates,
    singular_tasks,
)
from core.operators.sampling_noise import Probe
from core.reads.q3.channels import channel_seconds, channels
from core.scoring.spectrum_gates import null_band
from core.study.gate import Gate, certified, inherited
from core.study.intervals import with_bounds
from core.study.settings import OperatorSettings
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study

HEAVY = 30  # times the penalty

OUTPUTS = {
    "verdict": Output(
        "Verdict",
        "`written` or `not written` where the interval of `written_gain` lies wholly above or "
        "below `threshold`; else `inconclusive`, or `withheld`",
    ),
    "written_gain": Output(
        "Gain onto the trait", "‖Mᵀt‖: the most of t that the true map M writes for a unit input"
    ),
    "threshold": Output("Not written below", "`least_gain` times ‖W‖_F/√d"),
    "fraction": Output("Share outside", "For k from 1 to the width. It stays level past `rank`"),
    "count": Output("Channels", "The arm's count of [channels](channels.md)"),
    "fraction_at_count": Output("Share outside the channels", "At k = `count`; 1 with no channel"),
    "copy_fraction_at_count": Output(
        "Share outside, for an exact copy",
        "The same, had the answers been the inputs plus the real residuals' noise",
    ),
    "zero_fraction_at_count": Output("Share outside, for zero", "Had they been that noise alone"),
    "rank": Output("Rank", "Of the operator"),
    **{
        f"{name}_{part}": Output(f"Share of {what} outside", f"{which}, for `draws` drawn {how}")
        for name, (what, how) in {
            "random": ("a random direction", "uniformly on the sphere"),
            "answer_like": ("an answer-like direction", "with the answers' covariance"),
        }.items()
        for part, which in {
            "fraction": "The mean at each k",
            "band": "The central 90% at each k",
            "at_count": "The mean at k = `count`",
        }.items()
    },
}


class CokernelSettings(OperatorSettings, GainSettings):
    """`least_gain` parts what is written from what is not."""


def _tasks(study: Study) -> list[Task]:
    study = ambient(study)
    own = [components_task(study, whole=True), scales_task(study)]
    return [channels.task(study), *singular_tasks(study), *own]


@read(
    "cokernel",
    question="q4",
    asks="How much of each trait lies beyond what the map can write?",
    settings=CokernelSettings,
    version=4,
    outputs=OUTPUTS,
    needs=("traits",),
    uses=TRAITS,
    builds_on=_tasks,
    seconds=channel_seconds,
)
def cokernel(study: Study) -> Findings:
    """fraction = 1 - ‖Uₖᵀt‖², for the unit trait t and the top k written directions Uₖ."""
    set_aside, study = basis_set_aside(study), ambient(study)
    counted, references = channels(study), _random_directions(study)
    per_arm = [
        _of_arm(Probe(study, arm), float(counted["count"].sel(arm=arm)), references)
        for arm in study.each(study.arms)
    ]
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(
        arm=list(study.arms), trait=study.traits[0], k=np.arange(1, study.store.dim + 1)
    )
    gates = inherited(counted)
    if is_imported(study):
        gates = [*operator_gates(study), *(_borrowed_count(gates, arm) for arm in study.arms)]
    else:
        gates += memorising_gates(study)
    result["verdict"] = result["verdict"].where(certified(result, gates), "withheld")
    return result.assign(count=counted["count"]), [*gates, *set_aside, *scales_of(study).gates()]


def _borrowed_count(of_count: list[Gate], arm: str) -> Gate:
    """An imported operator has no channel count of its own, since counting takes refits."""
    sentence = "The channel count is that of this store's own ridge map, not the imported one's."
    if failed := [g for g in of_count if g.status == "fail" and g.arm in (arm, None)]:
        return Gate("Channel count", "fail", None, f"{sentence} {failed[0].sentence}", arm)
    return Gate(
        "Channel count",
        "caution",
        None,
        f"{sentence} Read the whole curve.",
        arm,
        finding="Borrowed channel count",
    )


def _random_directions(study: Study) -> dict[str, np.ndarray]:
    """(d, draws) directions: uniform on the sphere, and with the covariance of the answers."""
    shape = (study.store.dim, study.settings.draws)
    uniform = study.rng("random directions").standard_normal(shape)
    answers = answer_components(study, whole=True)[0]
    along = answers.vectors.T @ study.device.put(uniform)
    answer_like = answers.vectors @ (answers.variance[:, None] ** 0.5 * along)
    shaped = scales_of(study).directions(to_numpy(answer_like).astype(np.float64))
    return {"random": uniform, "answer_like": shaped}


def _of_arm(probe: Probe, count: float, references: dict[str, np.ndarray]) -> xr.Dataset:
    study, singular = probe.study, scaled_operator(probe.study, probe.arm)
    traits = scales_of(study).directions(study.traits[1])

    def outside(operator: Singular, directions: np.ndarray) -> np.ndarray:
        return shares_outside(to_numpy(operator.written).astype(np.float64), directions)

    def at_count(curves: np.ndarray) -> np.ndarray:
        return curves[..., int(count)] if np.isfinite(count) else curves[..., 0] * np.nan

    curves, threshold = outside(singular, traits), study.settings.least_gain * singular.typical_gain
    if is_imported(study):
        along = to_numpy(singular.written * singular.values).T @ traits
        gain = low = high = np.linalg.norm(along, axis=0)
        controls, bounds = [gain * np.nan] * 2, np.outer(gain, [np.nan, np.nan])
    else:
        refits = study.map(Singular.of_fit, _controls(probe))
        controls = [at_count(outside(refit, traits)) for refit in refits]
        gain, bounds = _written_gains(probe, traits)
        low, high = bounds.T
    verdicts = np.select(
        [low > threshold, high < threshold], ["written", "not written"], "inconclusive"
    )
    result = xr.Dataset(
        {
            "verdict": ("trait", verdicts.astype(object)),
            "written_gain": ("trait", gain),
            "written_gain_interval": with_bounds("trait", bounds),
            "threshold": threshold,
            "fraction": (("trait", "k"), curves[:, 1:]),
            "fraction_at_count": ("trait", at_count(curves)),
            "copy_fraction_at_count": ("trait", controls[0]),
            "zero_fraction_at_count": ("trait", controls[1]),
            "rank": singular.rank,
        }
    )
    for name, directions in references.items():
        curves = outside(singular, directions)
        result[f"{name}_fraction"] = ("k", curves[:, 1:].mean(axis=0))
        result[f"{name}_band"] = with_bounds("k", null_band(curves[:, 1:]))
        result[f"{name}_at_count"] = at_count(curves).mean()
    return result


def _controls(probe: Probe) -> tuple[Ridge, Ridge]:
    """The arm's fit to its own inputs plus the real residuals' noise, and to that noise alone."""
    zero, scales = probe.noise_alone(), scales_of(probe.study)
    copies = probe.study.device.put(scales.as_answers(to_numpy(patterns(zero) * zero.spectrum)))
    return replace(zero, cross=zero.cross + copies.T), zero


def _written_gains(probe: Probe, traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """‖Mᵀt‖ and its bounds (traits, 2). A fit finds SᵀMᵀt, which is at most ‖S‖₂ times as long.

    So any penalty gives a lower bound, and a heavy one has little noise. The upper bound allows for
    the inputs that are unseen, whether the map copies them or reads them at its typical gain.
    """
    estimate, bounds = _seen_gains(probe, probe.fit, traits)
    shrunk = _seen_gains(probe, probe.ridge.at(HEAVY * probe.ridge.penalty), traits)[1]
    missed = np.eye(len(traits)) - probe.copies(probe.fit, np.eye(len(traits)))
    typical = probe.unseen_gain * np.linalg.norm(missed) / len(missed) ** 0.5
    low = np.maximum(bounds[:, 0], shrunk[:, 0])
    high = bounds[:, 1] + np.maximum(np.linalg.norm(traits.T @ missed, axis=1), typical)
    high = np.maximum(high + probe.blurred(traits), low)
    return estimate.clip(low, high), np.column_stack([low, high])


def _seen_gains(probe: Probe, fit: Ridge, traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """‖Wᵀt‖ of this fit without its noise, and its bounds, of which the lower is over ‖S‖₂."""
    put = probe.study.device.put
    to_inputs, columns = probe.row_weights(fit, np.eye(len(traits))), put(traits)
    rows = fit.loadings @ (fit.cross @ columns / (fit.spectrum + fit.penalty)[:, None])
    squares = (to_numpy(rows).astype(float) ** 2).sum(axis=0)
    lines = to_inputs @ (rows / put(np.sqrt(np.where(squares > 0, squares, 1))))

    def terms(rows: Products) -> list[Terms]:
        dim = len(traits)
        return [Terms(rows.of_residuals, [rows.of_inputs[:, :dim]], [rows.of_inputs[:, dim:]])]

    on_inputs = probe.study.device.xp.concat([to_inputs, lines], axis=1)
    noise, along = probe.noise(on_inputs, columns, terms)
    stretch = product_norm(to_numpy(patterns(fit) * let_through(fit)), to_numpy(fit.loadings.T))
    return noise.length(squares), noise.length_interval(squares, along.high) / [stretch or 1, 1]
