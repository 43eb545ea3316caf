"""`examples`: each row's and prefix's error, and what lies nearest to them."""

from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial.distance import pdist

from core.fits.linear.ridge_fits import answer_bases
from core.numerics.device import Array, squared_norms, to_numpy
from core.numerics.nonlinear.neighbours import nearest
from core.numerics.ratios import ratio
from core.scoring.costs import LARGE_FLOPS
from core.scoring.gaps import Clouds
from core.scoring.map_gates import prediction_gates, prediction_seconds, prediction_tasks
from core.scoring.predictions import held_out
from core.scoring.scores import HeldOut
from core.study.settings import MapSettings
from core.study.states import batches
from core.study.steps import Findings, Output, read
from core.study.study import Study

NEAREST_ANSWERS = 3
NEAREST_PREFIXES = 8
MOST_CANDIDATES = 2**15
TYPICAL_OF = 512  # prefixes, whose distances give the typical one
OUTPUTS = {
    "row_error": Output(
        "Relative error", "Held-out ‖y - ŷ‖² over the scored rows' mean ‖y - ȳ‖²; NaN if not scored"
    ),
    "row_distance": Output("Relative deviation", "‖y - ȳ‖² in the same unit"),
    "nearest_row": Output(
        "Nearest answer",
        "The 3 scored rows whose answers lie nearest to the prediction; -1 if not scored",
    ),
    "n_candidates": Output(
        "Answers searched", "All scored ones, or a seeded 32,768 of them and the row's own"
    ),
    "error": Output("Mean relative error", "Of `row_error` over a prefix's scored rows"),
    "n_scored": Output("Scored rows", "How many a prefix has"),
    "spread": Output("Spread", "Of a prefix's contexts about their mean, as in `jensen`"),
    "nearest_prefix": Output(
        "Nearest prefix", "The positions of the 8 nearest prefixes that the filter keeps"
    ),
    "prefix_distance": Output(
        "Distance", "Over the median distance between two prefixes, which is taken from at most 512"
    ),
    "n_equal": Output("Equal prefixes", "How many other ids are in a prefix's group"),
    "row_prefix": Output("Prefix", "The position of each row's prefix"),
}


def _seconds(study: Study) -> float:
    n, dim = study.store.n_rows, study.store.dim
    return prediction_seconds(study) + 3 * n * min(n, MOST_CANDIDATES) * dim / LARGE_FLOPS


@read(
    "examples",
    question="foundation",
    outputs=OUTPUTS,
    asks="Which prefixes and rows are predicted worst, and what was predicted instead?",
    settings=MapSettings,
    version=2,
    builds_on=prediction_tasks,
    seconds=_seconds,
)
def examples(study: Study[MapSettings]) -> Findings:
    """A row's error is ‖y - ŷ‖² over the mean of ‖y - ȳ‖², so an arm's mean error is 1 - R²."""
    held = [held_out(study, arm, study.settings.map) for arm in study.arms]
    variance = held[0].errors.sst.mean() or np.nan
    errors = np.array([one.per_store_row(one.errors.sse / variance) for one in held])
    distances = held[0].per_store_row(held[0].errors.sst / variance)
    pool = _candidates(study, study.split.scored)
    found = [_nearest_answers(one, arm, pool) for arm, one in zip(study.arms, held, strict=True)]
    result = xr.Dataset(
        {
            "row_error": (("arm", "row"), errors.astype(np.float32)),
            "row_distance": ("row", distances.astype(np.float32)),
            "nearest_row": (("arm", "row", "answer_place"), np.array(found)),
            "n_candidates": len(pool),
        },
        {"arm": list(study.arms)},
    )
    if "prefix_id" in study.store:
        result = result.assign_coords(prefix=study.store.labels("prefix"))
        result = result.assign(_per_prefix(study, errors) | _nearest_prefixes(study))
    return result, prediction_gates(study)


def _candidates(study: Study, entries: np.ndarray) -> np.ndarray:
    """All of them, or a seeded choice of as many as can be searched."""
    if len(entries) <= MOST_CANDIDATES:
        return entries
    return study.rng("candidates").permutation(entries)[:MOST_CANDIDATES]


def _nearest_answers(held: HeldOut, arm: str, pool: np.ndarray) -> np.ndarray:
    """(store rows, places): the rows of `pool` whose answers lie nearest to each prediction,
    within the basis."""
    study, xp = held.study, held.study.device.xp
    count = min(NEAREST_ANSWERS, len(pool))
    found = np.full((study.store.n_rows, count), -1, np.int32)
    whole = xp.concat([block - held.centre for _, block in study.answers.blocks(pool)])
    bases = answer_bases(study)

    def within(fold: int, values: Array) -> Array:
        return values if (basis := bases[fold]) is None else values @ basis

    pool_in = lru_cache(1)(lambda fold: within(fold, whole))
    for fold, rows, truth, predicted in held.blocks():
        answers, truth, predicted = pool_in(fold), within(fold, truth), within(fold, predicted)
        study.progress(study.label, fold / len(study.split))
        _, first, inverse = np.unique(
            study.inputs(arm).entry[rows], return_index=True, return_inverse=True
        )
        near = nearest(predicted[study.device.put(first)], answers, count)[inverse]
        found[rows] = pool[near]
        if len(pool) < len(held.rows):
            rivals = (answers[study.device.put(column)] for column in near.T)
            candidates = chain(rivals, [truth])
            distances = np.column_stack([squared_norms(predicted - one) for one in candidates])
            found[rows] = _with_own(found[rows], rows, distances)
    return found


def _with_own(near: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """A row's own answer competes too, in the pool or not. Its distance is the last column."""
    distances[(near == rows[:, None]).any(axis=1), -1] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(np.column_stack([near, rows]), order, axis=1)


def _per_prefix(study: Study, errors: np.ndarray) -> dict[str, Any]:
    entries, rows = study.store.entries("prefix"), study.split.scored
    size = len(study.store.labels("prefix"))
    counts = np.bincount(entries[rows], minlength=size)
    sums = np.array([np.bincount(entries[rows], one[rows], size) for one in errors])
    spread, clouds = np.full(size, np.nan), Clouds.of(study)
    if len(clouds.prefixes):
        within = np.concatenate(clouds.rows)
        spread[entries[within]] = clouds.spreads()[clouds.at[within]]
    return {
        "row_prefix": ("row", entries.astype(np.int32)),
        "n_scored": ("prefix", counts),
        "error": (("arm", "prefix"), ratio(sums, counts)),
        "spread": ("prefix", spread),
    }


def _nearest_prefixes(study: Study) -> dict[str, Any]:
    """Among the prefixes that the filter keeps. Equal ones count once, and never as neighbours.

    Distances are in units of the median distance between two prefixes.
    """
    arm = "prefix_end" if "prefix_end" in study.store else "query_averaged"
    rows = np.concatenate([study.rows.fit, study.rows.eval_only])
    entries, inputs = study.store.entries("prefix"), study.inputs(arm)
    _, first, group = np.unique(study.rows.prefix[rows], return_index=True, return_inverse=True)
    pool = _candidates(study, np.arange(len(first)))
    table, count = inputs.take(rows[first[pool]]), min(NEAREST_PREFIXES, len(pool) - 1)
    typical = np.median(pdist(to_numpy(table[:: 1 + len(pool) // TYPICAL_OF]))) or np.nan
    near, distance = np.empty((len(first), count), int), np.empty((len(first), count))
    for some in batches(np.arange(len(first)), inputs.dim):
        states = inputs.take(rows[first[some]])
        found = nearest(states, table, count + 1)
        others = np.argsort(pool[found] == some[:, None], axis=1, kind="stable")[:, :count]
        near[some] = np.take_along_axis(found, others, axis=1)
        for place, column in enumerate(near[some].T):
            distance[some, place] = np.sqrt(squared_norms(states - table[study.device.put(column)]))
    shape, dims = (len(study.store.labels("prefix")), count), ("prefix", "prefix_place")
    positions, distances = np.full(shape, -1, np.int32), np.full(shape, np.nan, np.float32)
    _, one_each = np.unique(entries[rows], return_index=True)
    at, own = entries[rows[one_each]], group[one_each]
    positions[at], distances[at] = entries[rows[first[pool[near[own]]]]], distance[own] / typical
    equal = np.zeros(shape[0], int)
    equal[at] = np.bincount(own)[own] - 1
    return {
        "nearest_prefix": (dims, positions),
        "prefix_distance": (dims, distances),
        "n_equal": ("prefix", equal),
    }
