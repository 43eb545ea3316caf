"""`features`: how well the answer is predicted along each feature of a sparse autoencoder.

Along a unit encoder direction e, R² = 1 - eᵀ E e / eᵀ T e, where E and T are the (d, d) sums of
squares of the held-out errors and answers. So the rows are read once, however many the features.
"""

from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.answer_components import components_task
from core.numerics.linear.quadratic_forms import root_of_squares, squares_along
from core.reads.q3.trait_r2 import random_reference
from core.scoring.costs import LARGE_FLOPS
from core.scoring.map_gates import prediction_gates, prediction_seconds, prediction_tasks
from core.scoring.predictions import ScoredRows, held_out, scored
from core.scoring.projections import runs_of
from core.scoring.scores import HeldOut, r_squared, rounding_variance
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import MapSettings, Settings
from core.study.steps import Findings, Output, Pieces, Read, Task, read, shared_fit
from core.study.study import Study
from data import Refusal, Store
from data.store import dictionary
from data.store.dictionary import ENCODER

REFERENCE_POINTS = 12  # at even ranks of the features' variance, and as many at even logarithms
RESAMPLED_FEATURES = 256


class DictionaryRead(Read):
    """A read whose default layer is that of the store's dictionary."""

    @classmethod
    def of(cls, declared: Read) -> "DictionaryRead":
        return cls(**{field.name: getattr(declared, field.name) for field in fields(declared)})

    def resolved(self, store: Store, values: dict[str, Any]) -> Settings:
        own = {"layer": dictionary.layer_of(store)} if values.get("layer") is None else {}
        return super().resolved(store, values | own)


@shared_fit(
    "held-out squares",
    settings=ScoredRows,
    builds_on=lambda study, arm, kind, _: [scored.task(study, arm, kind)],
)
def squares_root(study: Study, arm: str, kind: str, part: str) -> Pieces:
    """`root_of_squares` of the scored rows' `error`, or of their `answer`."""
    held = held_out(study, arm, kind).blocks(in_order=False)
    blocks = (truth - guess if part == "error" else truth for *_, truth, guess in held)
    yield "root", root_of_squares(blocks, study.store.dim, study.device)


def _parts(study: Study) -> list[tuple[str, str, str]]:
    """The arguments of `squares_root`: each arm's error, and then the answer."""
    kind = study.settings.map
    return [*((arm, kind, "error") for arm in study.arms), (study.arms[0], kind, "answer")]


def _tasks(study: Study) -> list[Task]:
    study = study.having(basis="ambient")
    roots = [squares_root.task(study, *part) for part in _parts(study)]
    return [*prediction_tasks(study), components_task(study), *roots]


def _seconds(study: Study) -> float:
    store = study.store
    products = (len(study.arms) + 1) * (1.2 * store.sizes["feature"] + 2 * store.n_rows)
    return prediction_seconds(study) + products * store.dim**2 / LARGE_FLOPS


@DictionaryRead.of
@read(
    "features",
    question="behaviour",
    asks="Which features of a sparse autoencoder can be predicted in the answer?",
    settings=MapSettings,
    needs=(ENCODER,),
    builds_on=_tasks,
    seconds=_seconds,
    outputs={
        "r2": Output(
            "Held-out R² along the feature",
            "Of the answer's mean pre-activation. NaN where the answers do not vary along the "
            "encoder direction",
        ),
        "r2_random": Output(
            "R² of random directions of equal variance",
            "Their median. Its interval is their central 95%",
        ),
        "variance": Output(
            "Variance along the feature", "Of the held-out answers, per unit length"
        ),
        "median_r2": Output("Median R² of the features", "Over the features that have an R²"),
        "median_r2_random": Output("Median R² of random directions", "The median of `r2_random`"),
        "share_above": Output(
            "Share predicted better than random directions",
            "Of the scored features, those above `r2_random_interval`. Random ones give 2.5%",
        ),
        "share_below": Output(
            "Share predicted worse than random directions", "Likewise, those below it"
        ),
        "n_scored": Output("Features scored", "Those that have an R²"),
    },
)
def features(study: Study) -> Findings:
    """R² of the out-of-fold predictions along every encoder direction. A `basis` would put other
    directions in their place, so none is applied."""
    study = study.having(basis="ambient")
    held = [held_out(study, arm, study.settings.map) for arm in study.arms]
    *sse, sst = _squares(study)
    varies = sst > rounding_variance(study, study.settings.target, held[0].errors.sst.sum())
    if not len(known := np.flatnonzero(varies)):
        raise Refusal("The answers vary along no feature. Choose another target or filter.")
    r2 = r_squared(np.array(sse), sst * varies)
    random = np.full((3, *r2.shape), np.nan)  # its median, and its two bounds
    random[:, :, known] = _random_r2(study, held, known, np.log(sst[known]))
    median = np.median([r2[:, known], random[0][:, known]], axis=2)
    bounds = median[0][:, None] + _median_spread(study, held, known)
    per_feature, count = ("arm", "feature"), len(known)
    result = xr.Dataset(
        {
            "r2": (per_feature, r2),
            "r2_random": (per_feature, random[0]),
            "r2_random_interval": with_bounds(per_feature, np.moveaxis(random[1:], 0, -1)),
            "variance": ("feature", sst / len(held[0].rows)),
            "median_r2": ("arm", median[0]),
            "median_r2_interval": with_bounds("arm", bounds),
            "median_r2_random": ("arm", median[1]),
            "share_above": ("arm", (r2 > random[2]).sum(axis=1) / count),
            "share_below": ("arm", (r2 < random[1]).sum(axis=1) / count),
            "n_scored": count,
        },
        {"arm": list(study.arms), "feature": np.arange(len(sst))},
    )
    return result, prediction_gates(study)


def _squares(study: Study) -> np.ndarray:
    """(parts, features): the sum of squares of each of `_parts` along each encoder direction."""
    put, count = study.device.put, study.store.sizes["feature"]
    roots = [put(squares_root(study, *part)["root"]) for part in _parts(study)]
    found = []
    for start, directions in dictionary.unit_rows(study.store, ENCODER):
        study.progress(study.label, start / count)
        along = put(directions)
        found.append([squares_along(along, root) for root in roots])
    return np.concatenate(found, axis=1)


def _random_r2(
    study: Study, held: list[HeldOut], known: np.ndarray, log_variance: np.ndarray
) -> np.ndarray:
    """(3, arms, known): `trait-r2`'s reference at a few features, interpolated in log variance."""
    order = np.argsort(log_variance)
    rising = log_variance[order]
    ranks = np.linspace(0, len(order) - 1, REFERENCE_POINTS).round().astype(int)
    evenly = np.searchsorted(rising, np.linspace(rising[0], rising[-1], REFERENCE_POINTS))
    chosen = order[np.unique([*ranks, *evenly.clip(max=len(order) - 1)])]
    found = random_reference(study, held, dictionary.directions_of(study.store, known[chosen]))
    reference = xr.Dataset(found)
    curves = [reference["r2_random"], *reference["r2_random_interval"].transpose("bound", ...)]
    return np.array(
        [
            [np.interp(log_variance, log_variance[chosen], arm) for arm in one.values]
            for one in curves
        ]
    )


def _median_spread(study: Study, held: list[HeldOut], known: np.ndarray) -> np.ndarray:
    """(arms, 2): how far the interval of a seeded sample's median R² reaches from that median."""
    sample = np.sort(study.rng("features").permutation(known)[:RESAMPLED_FEATURES])
    directions = dictionary.directions_of(study.store, sample)
    bootstrap, spreads = Bootstrap.over(study, held[0].rows), []
    for one in study.each(held):
        runs = (one.errors_along(directions[:, run]) for run in runs_of(study, len(sample)))
        scores = np.hstack([np.vstack([own.r2, own.resampled_r2(bootstrap)]) for own in runs])
        medians = np.nanmedian(scores, axis=1)
        low, high = bootstrap.interval(medians[1:])
        high += (1 - high) / bootstrap.n_groups  # as `Errors.interval` allows
        spreads.append([low - medians[0], high - medians[0]])
    return np.array(spreads)
