"""`kernel`: the input directions that vary, and that a map is shown to ignore."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from core.fits.linear.ridge_fits import fitted_ridge, whole_fit
from core.geometry.canonical import unit_columns
from core.numerics.device import Array, squared_norms, to_numpy
from core.numerics.lapack import svd
from core.numerics.linear.moments import spectrum_of
from core.numerics.linear.patterns import column_variance, covariance_root, patterns
from core.numerics.spectral.singular import qr
from core.operators.column_scales import scaled_operator, scaled_tasks, scales_of
from core.operators.noise_terms import Products, Terms
from core.operators.operator import (
    GainSettings,
    ambient,
    ambient_gates,
    is_imported,
    singular_tasks,
)
from core.operators.sampling_noise import Probe, noise_seconds
from core.scoring.imported_gates import no_refits
from core.study.gate import Gate, certified
from core.study.imported import imported_card
from core.study.per_fold import PerFold, pieces_of
from core.study.settings import ChosenOperator
from core.study.steps import TRAITS, Findings, Output, Pieces, Task, read, shared_fit
from core.study.study import Study

LISTED_DIRECTIONS = 32
KINDS = {"kept": "read", "ignored": "ignored", "undecided": "inconclusive"}
INPUTS_GATE = "More inputs than dimensions"
REACH_GATE = "Penalty reach"

OUTPUTS = {
    "n_kept": Output("Directions read", "Their fitted gain is above `threshold`, and beyond noise"),
    "n_ignored": Output("Directions ignored", "Their `most_gain` is below `threshold` too"),
    "n_undecided": Output("Directions undecided", "The others along which the inputs vary"),
    "n_candidates": Output("Candidates", "The undecided whose fitted gain is below `threshold`"),
    "n_unseen": Output("Directions that never vary", "By more than the store's rounding"),
    "threshold": Output("Low gain", "`least_gain` times ‖W‖_F/√d"),
    "ignored_variance_share": Output("Input variance ignored", "The ignored directions' share"),
    "undecided_variance_share": Output("Input variance undecided", "The undecided ones' share"),
    "gain": Output("Fitted gain", "‖Wv‖ of each of the operator's singular directions v"),
    "most_gain": Output(
        "Most that the true gain could be",
        "From a fit with next to no penalty, allowing for its noise and for what it has not seen",
    ),
    "reach": Output("Fitted gain of an exact copy", "v·Wv, had the true map been the identity"),
    "zero_gain": Output("Fitted gain of zero", "‖Wv‖ from the real residuals' noise alone"),
    "variance_share": Output("Share of input variance", "Along each v"),
    "verdict": Output("Verdict", "`read`, `ignored`, `inconclusive` or `withheld`, for each v"),
    "ignored_reach": Output("Copy's gain along the ignored", "The mean `reach` of the ignored"),
    "ignored_direction": Output(
        "Kernel direction",
        "Up to 32 unit directions: the ignored ones by falling variance, and then candidates, "
        "whose fitted gain is as low",
    ),
    "direction_verdict": Output("Verdict", "Of each: `ignored`, or `inconclusive` for a candidate"),
    "direction_variance_share": Output("Share of input variance", "Along each of those"),
    **{
        f"trait_{part}_share": Output(
            f"Share of the trait {words}", f"A unit trait's squared length in the {part} part"
        )
        for part, words in {
            "kept": "read",
            "ignored": "ignored",
            "undecided": "undecided",
            "unseen": "that never varies",
        }.items()
    },
}


@dataclass(frozen=True)
class Seen:
    """An operator on the r directions along which its inputs vary, in scaled coordinates.

    `directions` (d, r) are orthonormal, and it maps them to orthogonal vectors of falling length
    `gain`. The inputs' covariance along them is spreadᵀ spread.
    """

    directions: Array
    gain: Array
    spread: Array


def _above_rounding(study: Study, arm: str) -> Array:
    """A mask of the fit's components that vary by more than storage and arithmetic round."""
    fit, stored = whole_fit(study, arm), "context" if arm == "query_averaged" else arm
    mean = fit.mean_x + study.device.put(study.inputs(arm).origin)
    step = float(np.finfo(study.store.dtype(stored)).eps)
    rounding = fit.n * step**2 * ((mean**2 + column_variance(fit)) @ fit.loadings**2)
    return fit.spectrum > rounding + 4 * fit.resolution


@shared_fit(
    "seen directions",
    version=2,
    settings=ChosenOperator,
    builds_on=lambda study, arm: [fitted_ridge.task(study, arm, True), *scaled_tasks(study, arm)],
)
def fitted_seen(study: Study, arm: str) -> Pieces:
    fit, singular = Probe(study, arm).ridge, scaled_operator(study, arm)
    varies = _above_rounding(study, arm)
    directions, gain, count = singular.read, singular.values, int(to_numpy(varies).sum())
    if min(singular.rank, count) < study.store.dim:
        span, _ = qr(patterns(fit)[:, varies])
        padding = study.device.zeros(max(0, count - singular.rank), count)
        within = study.device.xp.concat([gain[:, None] * (directions.T @ span), padding])
        _, gain, turn = svd(within)
        directions = span @ turn.T
    yield from pieces_of(0, Seen(directions, gain, covariance_root(fit)[:, varies].T @ directions))


def seen_of(study: Study, arm: str) -> Seen:
    return PerFold(Seen, fitted_seen(study, arm), study.device)[0]


@shared_fit(
    "gain bounds",
    version=2,
    settings=ChosenOperator,
    builds_on=lambda study, arm, _: [fitted_seen.task(study, arm)],
)
def gain_bounds(study: Study, arm: str, least_gain: float) -> Pieces:
    """For each seen direction: the `most` that its true gain could be, its `zero` gain and `reach`,
    and the `highest_zero` gain that picking it for its gain could give. NaN if imported.

    A direction is weak because the fit picked it so. Noise on the answer directions that the map
    writes tilts it out of the true kernel, and that is added to its gain. Noise on the others may
    have cancelled a true gain, so the bound is never below the noise itself.
    """
    probe, seen, operator = Probe(study, arm), seen_of(study, arm), scaled_operator(study, arm)
    threshold, directions = least_gain * operator.typical_gain, to_numpy(seen.directions)
    yield "threshold", np.array(threshold)
    if is_imported(study):
        unknown = np.full(len(seen.gain), np.nan)
        yield from dict.fromkeys(("most", "zero", "highest_zero", "reach"), unknown).items()
        return
    written, count = operator.written[:, operator.values >= threshold], len(seen.gain)
    both = [probe.row_weights(fit, directions) for fit in (probe.fit, probe.ridge)]
    weights = study.device.xp.concat(both, axis=1)
    lines = (operator @ seen.directions) / study.device.xp.where(seen.gain > 0, seen.gain, 1)

    def terms(rows: Products) -> list[Terms]:
        on_lines, on_written = rows.of_residuals[:, :count], rows.of_residuals[:, count:]
        return [
            Terms(rows.of_inputs[:, :count], [rows.residuals, on_written], []),
            Terms(rows.of_inputs[:, count:], [rows.residuals], [on_lines]),
        ]

    columns = study.device.xp.concat([lines, written], axis=1)
    whole, tilting, zero, along = probe.noise(weights, columns, terms)
    squares = (probe.images(probe.fit, directions) ** 2).sum(axis=0)
    most = np.sqrt(np.maximum(squares + tilting.middle, whole.high))
    yield "most", most + probe.unseen(directions)
    yield "zero", np.sqrt(zero.middle)
    # In standard errors, the largest singular value of a d x r matrix of noise is √d + √r.
    yield "highest_zero", (study.store.dim**0.5 + count**0.5) * np.sqrt(along.high)
    yield "reach", (directions * probe.copies(probe.ridge, directions)).sum(axis=0)


def bounds_task(study: Study, arm: str) -> Task:
    """What `kernel_directions` builds on."""
    return gain_bounds.task(ambient(study), arm, study.settings.least_gain)


@read(
    "kernel",
    question="q4",
    asks="Which input directions does the map ignore?",
    settings=GainSettings,
    version=3,
    outputs=OUTPUTS,
    uses=TRAITS,
    seconds=lambda study: noise_seconds(study, products=3),
    builds_on=lambda study: [
        *singular_tasks(ambient(study)),
        *(bounds_task(study, arm) for arm in study.arms),
    ],
)
def kernel(study: Study) -> Findings:
    per_arm, gates, study = [], [*ambient_gates(study), *scales_of(study).gates()], ambient(study)
    for arm in study.each(study.arms):
        per_arm.append(_of_arm(study, arm))
        gates += [enough_inputs(study, arm), penalty_reach(study, arm)]
    blank = {"verdict": "", "direction_verdict": ""}
    result = xr.concat(per_arm, "arm", data_vars="all", join="outer", fill_value=blank)
    result = result.assign_coords(arm=list(study.arms))
    permitted = certified(result, gates)
    return result.assign({name: result[name].where(permitted, "withheld") for name in blank}), gates


def _kinds(study: Study, arm: str) -> dict[str, np.ndarray]:
    """Masks of the seen directions: the three `KINDS`, and the `candidates` among the undecided,
    whose fitted gain is below the threshold. A bound that is not known binds nothing."""
    gain, bounds = to_numpy(seen_of(ambient(study), arm).gain), bounds_task(study, arm).run(study)
    weak = (gain < bounds["threshold"]) | (gain == 0)
    ignored = weak & ~(bounds["most"] >= bounds["threshold"])
    kept = ~weak & ~(bounds["highest_zero"] >= gain)
    undecided = ~kept & ~ignored
    return {"kept": kept, "ignored": ignored, "undecided": undecided, "candidates": weak & ~ignored}


def _of_arm(study: Study, arm: str) -> xr.Dataset:
    seen, (names, traits), kinds = seen_of(study, arm), study.traits, _kinds(study, arm)
    bounds, variance = bounds_task(study, arm).run(study), squared_norms(seen.spread.T)
    shares, ignored = variance / variance.sum(), kinds["ignored"]
    listed_variance, listed = (part[..., :LISTED_DIRECTIONS] for part in _widest(study, arm))
    is_ignored = np.arange(len(listed_variance)) < ignored.sum()
    verdicts = np.select([kinds[kind] for kind in KINDS], list(KINDS.values()), "")
    result = xr.Dataset(
        {
            "gain": ("component", to_numpy(seen.gain)),
            "most_gain": ("component", bounds["most"]),
            "zero_gain": ("component", bounds["zero"]),
            "reach": ("component", bounds["reach"]),
            "variance_share": ("component", shares),
            "verdict": ("component", verdicts.astype(object)),
            "threshold": float(bounds["threshold"]),
            **{f"n_{kind}": kinds[kind].sum() for kind in kinds},
            "n_unseen": study.store.dim - len(shares),
            "ignored_variance_share": shares[ignored].sum(),
            "undecided_variance_share": shares[kinds["undecided"]].sum(),
            "ignored_reach": bounds["reach"][ignored].mean() if ignored.any() else np.nan,
            "ignored_direction": (("direction", "dim"), listed.T),
            "direction_verdict": (
                "direction",
                np.where(is_ignored, "ignored", "inconclusive").astype(object),
            ),
            "direction_variance_share": ("direction", listed_variance / variance.sum()),
        },
        {"component": np.arange(len(shares)) + 1, "direction": np.arange(listed.shape[1]) + 1},
    )
    if not len(names):
        return result
    scaled = study.device.put(unit_columns(traits / scales_of(study).inputs[:, None]))
    along = to_numpy(seen.directions.T @ scaled).astype(np.float64) ** 2
    for kind in KINDS:
        result[f"trait_{kind}_share"] = "trait", along[kinds[kind]].sum(axis=0)
    result["trait_unseen_share"] = "trait", (1 - along.sum(axis=0)).clip(0)
    return result.assign_coords(trait=names)


def kernel_directions(study: Study, arm: str) -> np.ndarray:
    """(d, k): every ignored direction and candidate, of which the result lists the first."""
    return _widest(study, arm)[1]


def _widest(study: Study, arm: str) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of the inputs within the ignored directions, and then within the
    candidates: their variances, and unit columns in the store's coordinates."""
    seen, kinds = seen_of(ambient(study), arm), _kinds(study, arm)
    variances, columns = [np.empty(0)], [np.empty((study.store.dim, 0))]
    for mask in (study.device.put(kinds[k]) for k in ("ignored", "candidates") if kinds[k].any()):
        variance, turn = spectrum_of(seen.spread[:, mask].T @ seen.spread[:, mask])
        variances.append(to_numpy(variance))
        columns.append(to_numpy(seen.directions[:, mask] @ turn))
    raw = np.hstack(columns) * scales_of(study).inputs[:, None]
    return np.concatenate(variances), unit_columns(raw)


def enough_inputs(study: Study, arm: str) -> Gate:
    rows, dim = study.rows.fit, study.store.dim
    if is_imported(study):
        if not (card := imported_card(study)).own:
            sentence = (
                "It is not known on how many distinct inputs the operator was fitted. With no more "
                f"than {dim:,}, it may never have met what it seems to ignore."
            )
            return Gate(
                INPUTS_GATE,
                "caution",
                None,
                sentence,
                arm,
                finding="Training rows unknown",
            )
        rows = np.flatnonzero(card.seen(study.store)["query"])  # on its own store, just its rows
    n = study.inputs(arm).n_distinct(rows)
    sentence = f"The operator was fitted on {n:,} distinct inputs in {dim:,} dimensions"
    if n > dim:
        return Gate(INPUTS_GATE, "pass", n, f"{sentence}.", arm)
    sentence += ", too few to tell what it ignores from what it never met. Add distinct inputs."
    return Gate(INPUTS_GATE, "fail", n, sentence, arm, finding="Too few distinct inputs")


def penalty_reach(study: Study, arm: str) -> Gate:
    """A penalty shrinks the gain along directions of little variance, whatever the true gain."""
    if is_imported(study):
        return no_refits(REACH_GATE, "caution", "how much its penalty made it ignore", arm)
    if not (count := int(_kinds(study, arm)["candidates"].sum())):
        sentence = "Every direction with a low fitted gain is shown to have a low true gain."
        return Gate(REACH_GATE, "pass", 0, sentence, arm)
    sentence = (
        f"The fitted gain is low along {count:,} directions where the penalty or noise could hide "
        "a true gain. They are candidates, and are not counted as ignored. Add distinct inputs."
    )
    return Gate(REACH_GATE, "caution", count, sentence, arm, finding="Some low gains prove nothing")
