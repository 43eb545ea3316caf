"""`trait-r2`: which traits of the answer each arm predicts, and so when each can be monitored."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special
import xarray as xr

from core.fits.linear.answer_components import components_task, n_components
from core.fits.linear.probes import fitted_probes, probe_predictions
from core.fits.linear.ridge_fits import answer_components
from core.numerics.device import Array, squared_norms, sum_by, to_numpy
from core.numerics.linear.matched import matched_directions
from core.reads.q3.trait_verdicts import (
    DECIDING,
    VERDICT_OUTPUTS,
    is_predicted,
    verdict_evidence,
    with_verdicts,
)
from core.scoring.decode_noise import noise_gate, scored_noise, trait_ceilings
from core.scoring.map_gates import (
    directions_gate,
    prediction_gates,
    prediction_seconds,
    prediction_tasks,
)
from core.scoring.predictions import held_out
from core.scoring.projections import Projections, runs_of
from core.scoring.scores import Errors, HeldOut, r_squared, rounding_variance
from core.scoring.spectrum_gates import keeping_null_findings
from core.study.gate import Gate
from core.study.intervals import LEVEL, Bootstrap, with_bounds
from core.study.settings import MapSettings
from core.study.steps import DRAWS, TRAITS, Findings, Output, Task, read
from core.study.study import Study

DIRECTIONS_AT_ONCE = 3200
OUTPUTS = {
    "r2": Output(
        "Held-out R²", "Of the arm's map, on rows. NaN for a trait along which answers do not vary"
    ),
    "r2_tuned": Output(
        "Held-out R² of the trait's probe",
        "At a ridge penalty chosen for this trait alone; verdicts rest on it. With a given "
        "`penalty` or another `map`, it is `r2`",
    ),
    "r2_fold": Output("R² in one fold", "`r2` within each fold"),
    "r2_prefix": Output(
        "R² on prefix means",
        "Each prefix counts once. Its mean also holds the effects of the few queries that it met",
    ),
    "r2_random": Output(
        "R² along random directions",
        "The median of `r2` over `draws` random directions of the trait's variance. Its "
        "interval is their central 95%",
    ),
    "stands_out": Output(
        "Stands out",
        "`r2` is beyond the random directions, allowing for all arms and traits, and the "
        "interval of `r2` is above their median",
    ),
    "variance": Output("Variance", "Of the held-out answers along the trait"),
    "ceiling": Output("Noise ceiling", "The best R² open to any predictor; NaN without draws"),
    "r2_drawn": Output("R² on drawn rows", "On the rows that are both drawn and scored"),
    "ceiling_scored": Output("Noise ceiling on scored rows", "On the same rows as `r2_drawn`"),
    **VERDICT_OUTPUTS,
}


def _probing(study: Study) -> Study:
    return study.having(basis="ambient", map="ridge")


def _is_probed(study: Study) -> bool:
    """Whether verdicts rest on the traits' own probes, and not on the whole map."""
    return study.settings.map == "ridge" and study.settings.penalty == "chosen"


def _tasks(study: Study) -> list[Task]:
    probes = [fitted_probes.task(_probing(study), arm) for arm in study.arms]
    return [*prediction_tasks(study.having(basis="ambient")), *probes, components_task(study)]


def trait_projections(study: Study) -> Iterator[tuple[slice, Projections]]:
    """The answers and each arm's predictions along each run of the traits, whatever the `basis`."""
    study, traits = study.having(basis="ambient"), study.traits[1]
    held = [held_out(study, arm, study.settings.map) for arm in study.arms]
    for run in study.each(runs_of(study, traits.shape[1])):
        along = traits[:, run]
        predicted = [one.projected(along)[1] for one in held]
        truth, total = held[0].projected(along)[0], float(held[0].errors.sst.sum())
        yield run, Projections(study, truth, np.stack(predicted), total)


def trait_gates(study: Study, result: xr.Dataset) -> list[Gate]:
    """The gates of the maps of `trait_projections`, whose `r2` and its interval `result` has."""
    gates = prediction_gates(study.having(basis="ambient"))
    return keeping_null_findings(study, gates, bool(is_predicted(result).any()))


def _probed(held: HeldOut, arm: str, run: slice) -> np.ndarray:
    centre = to_numpy(held.centre) @ held.study.traits[1][:, run]
    return probe_predictions(_probing(held.study), arm, held.rows, run) - centre


@read(
    "trait-r2",
    question="q3",
    asks="Which traits can be predicted before the query, only after it, or not at all?",
    settings=MapSettings,
    version=4,
    needs=TRAITS,
    uses=DRAWS,
    outputs=OUTPUTS,
    builds_on=_tasks,
    seconds=prediction_seconds,
)
def trait_r2(study: Study) -> Findings:
    """R² of out-of-fold predictions along each unit trait. A `basis` would put another direction in
    the trait's place, so none is applied."""
    study = study.having(basis="ambient")
    runs = [_of_traits(study, run, along) for run, along in trait_projections(study)]
    ceiling, ceiling_interval = trait_ceilings(study)
    result = xr.concat(runs, "trait", data_vars="all")
    result = result.assign_coords(arm=list(study.arms), trait=study.traits[0]).assign(
        ceiling=("trait", ceiling), ceiling_interval=with_bounds("trait", ceiling_interval)
    )
    result["stands_out"] = _stands_out(result)
    gates = [
        *trait_gates(study, result),
        directions_gate(study.split, "random directions"),
        noise_gate(study),
        _deciding_arms(study),
    ]
    return with_verdicts(result, gates), gates


def _stands_out(result: xr.Dataset) -> xr.DataArray:
    """The random directions' band is widened as a normal one would be for so many comparisons."""
    tail, median = (1 - LEVEL) / 2, result["r2_random"]
    widening = scipy.special.ndtri(tail / median.size) / scipy.special.ndtri(tail)
    reach = (result["r2_random_interval"].sel(bound="high", drop=True) - median) * widening
    sure = result["r2_interval"].sel(bound="low", drop=True) > median
    return is_predicted(result) & sure & (result["r2"] > median + reach)


def _of_traits(study: Study, run: slice, along: Projections) -> xr.Dataset:
    held = [held_out(study, arm, study.settings.map) for arm in study.arms]
    traits, truth = study.traits[1][:, run], along.truth * along.varies
    probed = {arm: _probed(held[0], arm, run) for arm in study.arms}
    tuned = (
        replace(along, predicted=np.stack(list(probed.values()))) if _is_probed(study) else along
    )
    predicted = dict(zip(study.arms, tuned.predicted, strict=True))
    errors, bootstrap = tuned.errors(), Bootstrap.over(study, study.split.scored)
    bounds = np.array([one.interval(bootstrap) for one in errors])
    per_arm = [_of_arm(along, *pair) for pair in zip(along.predicted, along.errors(), strict=True)]
    return (
        xr.concat(per_arm, "arm", data_vars="all")
        .assign(
            variance=("trait", (truth**2).mean(axis=0)),
            r2_tuned=(("arm", "trait"), [one.r2 for one in errors]),
            r2_tuned_interval=with_bounds(("arm", "trait"), bounds),
            **_on_drawn_rows(along, traits),
            **random_reference(study, held, traits),
        )
        .assign(verdict_evidence(study, "trait", truth, predicted, probed))
    )


def _of_arm(along: Projections, predicted: np.ndarray, errors: Errors) -> xr.Dataset:
    study, rows = along.study, along.study.split.scored
    n_folds, fold_of = len(study.split), study.split.row_fold(study.store.n_rows)[rows]
    by_fold = r_squared(*(sum_by(part, fold_of, n_folds) for part in (errors.sse, errors.sst)))
    variables = {
        "r2": ("trait", errors.r2),
        "r2_interval": with_bounds("trait", errors.interval(Bootstrap.over(study, rows))),
        "r2_fold": (("trait", "fold"), by_fold.T),
    }
    if "prefix_id" in study.store:
        means = _errors_of_prefix_means(along, predicted)
        prefixes = np.arange(len(means.sse))
        bootstrap = Bootstrap.over(study, prefixes, {"prefix": prefixes})
        variables["r2_prefix"] = ("trait", means.r2)
        variables["r2_prefix_interval"] = with_bounds("trait", means.interval(bootstrap))
    return xr.Dataset(variables, {"fold": np.arange(n_folds)})


def _errors_of_prefix_means(along: Projections, predicted: np.ndarray) -> Errors:
    """(prefixes, traits): mean predictions against mean answers, each prefix counting once."""
    study = along.study
    _, codes, counts = np.unique(
        study.rows.prefix[study.split.scored], return_inverse=True, return_counts=True
    )
    truth, predicted = (
        sum_by(values, codes, len(counts)) / counts[:, None] for values in (along.truth, predicted)
    )
    sst = (truth - truth.mean(axis=0)) ** 2
    rounding = rounding_variance(study, study.settings.target, along.total / len(codes))
    return Errors((truth - predicted) ** 2, sst * (sst.mean(axis=0) > rounding))


def _on_drawn_rows(along: Projections, traits: np.ndarray) -> dict[str, Any]:
    """R² and the ceiling on the very same rows: those that are both drawn and scored."""
    noise = scored_noise(along.study, lambda _: traits)
    if noise is None:
        return {}
    drawn = np.isin(along.study.split.scored, noise.rows)
    truth, predicted = along.truth[drawn], along.predicted[:, drawn]
    scores = r_squared(((truth - predicted) ** 2).mean(axis=1), truth.var(axis=0))
    return {
        "r2_drawn": (("arm", "trait"), np.where(np.isnan(noise.ceiling), np.nan, scores)),
        "ceiling_scored": ("trait", noise.ceiling),
    }


def random_reference(study: Study, held: list[HeldOut], traits: np.ndarray) -> dict[str, Any]:
    """R² along random directions that have each trait's variance: their median and central 95%."""
    step = max(1, DIRECTIONS_AT_ONCE // study.settings.draws)
    runs = np.split(traits, range(step, traits.shape[1], step), axis=1)
    scores = np.concatenate([_random_r2(study, held, run) for run in runs], axis=1)
    low, median, high = np.quantile(scores, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2], axis=2)
    return {
        "r2_random": (("arm", "trait"), median),
        "r2_random_interval": with_bounds(("arm", "trait"), np.stack([low, high], axis=2)),
    }


def _random_r2(study: Study, held: list[HeldOut], traits: np.ndarray) -> np.ndarray:
    """(arms, traits, draws)."""
    answer_components(study)
    put = study.device.put

    def squares_of(fold: int) -> np.ndarray:
        """Each arm's SSE, then SST."""
        directions = _matched_to(study, fold, traits)
        squares = np.zeros((len(held) + 1, directions.shape[1]))
        for blocks in zip(*(one.fold_blocks(fold) for one in held), strict=True):
            _, rows, truth, _ = blocks[0]
            truth = truth @ directions
            for at, (arm, (*_, predicted)) in enumerate(zip(study.arms, blocks, strict=True)):
                entries = study.inputs(arm).entry[rows]  # equal inputs have equal predictions
                _, first, inverse = np.unique(entries, return_index=True, return_inverse=True)
                along = (predicted[put(first)] @ directions)[put(inverse)]
                squares[at] += squared_norms((truth - along).T)
            squares[-1] += squared_norms(truth.T)
        return squares

    squares = np.sum(list(study.map(squares_of, range(len(study.split)))), axis=0)
    return r_squared(squares[:-1], squares[-1]).reshape(len(held), -1, study.settings.draws)


def _matched_to(study: Study, fold: int, traits: np.ndarray) -> Array:
    """(d, traits · draws) unit directions, each with its trait's variance on the training rows."""
    device, found = study.device, answer_components(study)[fold]
    vectors = found.vectors[:, : n_components(study)]
    variance = to_numpy(found.variance[: vectors.shape[1]]).astype(np.float64)
    # Drawn in the store's coordinates, so that the components' arbitrary signs cannot matter.
    normal = study.rng("random traits").standard_normal((study.settings.draws, study.store.dim))
    normal, loadings = (
        to_numpy(device.put(rows) @ vectors).astype(np.float64) for rows in (normal, traits.T)
    )
    targets = loadings**2 @ variance / (loadings**2).sum(axis=1).clip(np.finfo(float).tiny)
    matched = matched_directions(variance, normal, targets)
    return vectors @ device.put(matched.reshape(-1, len(variance))).T


def _deciding_arms(study: Study) -> Gate:
    missing = [arm for arm in DECIDING if arm not in study.arms]
    if not missing:
        return Gate("Arms compared", "pass", 2, "Verdicts compare prefix end with context.")
    sentence = (
        f"Without the {' and '.join(missing).replace('_', ' ')} arm, what is fixed before the "
        "query cannot be told from what is not. Choose both context and prefix end."
    )
    return Gate("Arms compared", "caution", 2 - len(missing), sentence, finding="An arm is missing")
