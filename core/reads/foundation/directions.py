"""`directions`: how well the answer is predicted along each of a family of directions."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Self

import numpy as np
import xarray as xr

from core.fits.linear.basis import OUTSIDE_BASIS, basis_gates, outside_basis
from core.fits.linear.probes import probes_along
from core.numerics.device import Array, to_numpy
from core.reads.foundation.families import Family, FamilySettings, family_of, family_tasks
from core.reads.foundation.trait_examples import EXAMPLE_OUTPUTS
from core.reads.q3.trait_verdicts import VERDICT_OUTPUTS, verdict_evidence, with_verdicts
from core.scoring.costs import LARGE_FLOPS
from core.scoring.decode_noise import noise_gate, scored_ceilings
from core.scoring.map_gates import (
    directions_gate,
    prediction_gates,
    prediction_seconds,
    prediction_tasks,
)
from core.scoring.predictions import held_out
from core.scoring.projections import ByColumns, Projections, joined_runs, projected_runs
from core.scoring.spectrum_gates import keeping_null_findings
from core.study.gate import Gate
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import FITTED, RUNGS, MapSettings
from core.study.steps import DRAWS, Findings, Output, read
from core.study.study import Study
from data import Refusal, Store

OUTPUTS = {
    "r2": Output("Held-out R²", "Of the answer along it, under the arm's map"),
    "ceiling": Output("Noise ceiling", "The best R² open to any predictor; NaN without draws"),
    "variance_share": Output("Share of variance", "Its part in the answers' variance"),
    "unexplained": Output(
        "Unexplained share", "The squared error along it, over the answers' whole variance"
    ),
    "fold_agreement": Output(
        "Agreement of the folds",
        "The mean size of the cosine between a fold's own direction and that of all fit rows",
    ),
    **VERDICT_OUTPUTS,
    "verdict": Output("Verdict", f"By the rules of `trait-r2`, or `{OUTSIDE_BASIS}`"),
    **EXAMPLE_OUTPUTS,
}


class DirectionSettings(FamilySettings, MapSettings):
    """Any map may be scored along the directions."""

    def fitted_to(self, store: Store) -> Self:
        if self.operator != FITTED and self.map not in (*RUNGS, self.operator):
            raise Refusal("map and operator name two imported maps. Choose one for both.")
        return super().fitted_to(store)


def _seconds(study: Study) -> float:
    """Each arm's truth and prediction are projected on d directions."""
    store = study.store
    return (
        prediction_seconds(study)
        + 8 * (len(study.arms) + 4 * ("draws" in store)) * store.n_rows * store.dim**2 / LARGE_FLOPS
    )


@read(
    "directions",
    question="foundation",
    asks="Along which directions is the answer predicted worst, and on which rows?",
    settings=DirectionSettings,
    version=5,
    uses=DRAWS,
    outputs=OUTPUTS,
    builds_on=lambda study: [*prediction_tasks(study), *family_tasks(study)],
    seconds=_seconds,
)
def directions(study: Study) -> Findings:
    """Scores, verdicts and examples along each direction of a family, as for the traits."""
    family = family_of(study)
    of_fold, agreement = _oriented(study, family)
    bootstrap = Bootstrap.over(study, study.split.scored)
    probed = cache(partial(_probed, study, of_fold, len(family.numbers)))
    runs = [
        _scored(along, bootstrap, run, of_fold, probed)
        for run, along in projected_runs(study, of_fold, len(family.numbers))
    ]
    result = joined_runs(study, runs, "direction", family.numbers)
    result["fold_agreement"] = "direction", agreement
    # Any of so many directions may seem predicted by chance, so only a whole map counts as signal.
    gates = [
        *keeping_null_findings(study, prediction_gates(study), found=False),
        *family.gates,
        _chosen_gate(study, family),
        noise_gate(study),
    ]
    outside = outside_basis(study, of_fold)
    gates += basis_gates(study, family.numbers, outside, "directions")
    result = with_verdicts(result, gates)
    result["verdict"] = result["verdict"].where(~outside, OUTSIDE_BASIS)
    result["undecided"] = result["undecided"].where(~outside, "")
    return result, gates


def _oriented(study: Study, family: Family) -> tuple[Callable[..., Array], np.ndarray]:
    """Each fold's own directions, pointing as the family's do, and their mean cosine with those."""
    device, own, everything = study.device, family.of_fold, slice(len(family.numbers))
    whole = device.put(family.vectors)
    if own is None:
        return lambda _, run=everything: whole[:, run], np.full(len(family.numbers), np.nan)
    products = (own(fold)[:, everything] * whole for fold in range(len(study.split)))
    cosines = np.array([to_numpy(device.xp.sum(product, axis=0)) for product in products])

    def of_fold(fold: int, run: slice = everything) -> Array:
        return own(fold)[:, run] * device.put(np.copysign(1.0, cosines[fold, run]))

    return of_fold, abs(cosines).mean(axis=0)


def _scored(
    along: Projections,
    bootstrap: Bootstrap,
    run: slice,
    of_fold: Callable[..., Array],
    probed: Callable[[], ByColumns],
) -> xr.Dataset:
    errors = along.errors()
    ceiling, ceiling_interval = scored_ceilings(along.study, partial(of_fold, run=run))
    per_arm, intervals = ("arm", "direction"), [one.interval(bootstrap) for one in errors]
    predicted = dict(zip(along.study.arms, along.predicted, strict=True))
    tuned = (along.study.settings.map, along.study.settings.penalty) == ("ridge", "chosen")
    # Only a probe of its own bounds a read-out, and only a ceiling gives that bound a use.
    bounded = tuned and "context" in predicted and bool(np.isfinite(ceiling).any())
    best = predicted | {"context": probed().read(run)} if bounded else None
    truth = along.truth * along.varies
    evidence = verdict_evidence(along.study, "direction", truth, predicted, best)
    if not bounded:
        evidence = evidence.assign(evidence[["linear_bound", "linear_bound_interval"]] * np.nan)
    return (
        along.examples("direction")
        .assign(evidence)
        .assign(
            r2=(per_arm, [one.r2 for one in errors]),
            r2_interval=with_bounds(per_arm, np.array(intervals)),
            unexplained=(per_arm, np.array([one.sse.sum(axis=0) for one in errors]) / along.total),
            variance_share=("direction", errors[0].sst.sum(axis=0) / along.total),
            ceiling=("direction", ceiling),
            ceiling_interval=with_bounds("direction", ceiling_interval),
        )
    )


def _probed(study: Study, of_fold: Callable[..., Array], count: int) -> ByColumns:
    """(scored rows, k) from context, at each direction's own penalty, less the mean answer."""
    study = study.having(basis="ambient")
    centre = held_out(study, "context").centre

    def probes(fold: int) -> tuple[Array, Array]:
        along = study.device.put(of_fold(fold))
        weight, bias, _ = probes_along(study, "context", fold, along)
        return weight, bias - centre @ along

    def blocks() -> Iterator[np.ndarray]:
        found = study.map(probes, range(len(study.split)))
        for (weight, shift), test in zip(found, study.split.test, strict=True):
            yield from (to_numpy(x @ weight + shift) for _, x in study.contexts.blocks(test))

    return ByColumns(study, blocks(), count)


def _chosen_gate(study: Study, family: Family) -> Gate:
    if family.of_fold:
        return directions_gate(study.split, "directions")
    sentence = (
        "These directions come from the whole operator, and not from each fold's training rows, so "
        "their R² may be biased. Use it to find examples, and quote Q4 and Q5."
    )
    return Gate(
        "Directions from training rows",
        "caution",
        1.0,
        sentence,
        finding="Directions chosen on all rows",
    )
