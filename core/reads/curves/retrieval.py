"""`retrieval`: whether a row's predicted answer picks out its real one among many others."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from core.fits.linear.ridge_fits import answer_basis
from core.fits.linear.row_pass import summed
from core.numerics.device import Array
from core.numerics.linear.moments import Moments
from core.numerics.linear.whitening import whitening
from core.reads.curves.gates import repeated_queries_by_arm
from core.scoring.map_gates import (
    prediction_gates,
    prediction_seconds,
    seen_inputs,
)
from core.scoring.predictions import map_kind
from core.scoring.retrieval import (
    METRICS,
    RETRIEVAL_RANKS,
    Search,
    at_most_drawn,
    chance_accuracy,
    distinct_answers,
)
from core.scoring.store_gates import fold_gates
from core.study.gate import SIGNAL
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import MapSettings
from core.study.states import batches
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study
from data import Refusal

MOST_POOL = 100_000
MOST_SOUGHT_PER_FOLD = 1000
# Each fold whitens the whole pool anew, so folds are taken only until they hold this many rows.
ENOUGH_ROWS = 10_000
# A prediction is a mixture of its map's training answers, and so is drawn to them. With this many
# training rows for each dimension, that adds at most 5% to the variance of their scores, and other
# folds' answers may join the pool.
LEAST_ROWS_PER_DIM = 20
HUBS = 10


class RetrievalSettings(MapSettings):
    pools: tuple[Annotated[int, Field(ge=2, le=MOST_POOL)], ...] = Field(
        (),
        max_length=30,
        title="Pools",
        description="Sizes of pool to score, beside 10, 20, 50, 100 and so on.",
    )


@dataclass(frozen=True)
class Ranked:
    """One fold's search. `within` and `beyond` count the answers that outrank the own one, among
    the fold's `n_within` and the other folds' `n_beyond`. They and `retrieved`, the store row that
    ranks first within the fold, are (map and identity, arms, metrics, sought)."""

    sought: np.ndarray
    within: np.ndarray
    beyond: np.ndarray
    retrieved: np.ndarray
    n_within: int
    n_beyond: int

    def hits(self, pool: int) -> np.ndarray:
        """(..., sought, ranks): the chance of each rank or better, over all pools of this size. A
        pool is drawn from the fold's own answers until there are no more."""
        room = np.array(RETRIEVAL_RANKS) - 1
        if pool <= self.n_within:
            return at_most_drawn(self.within, self.n_within - 1, pool - 1, room)
        left = room - self.within[..., None]
        return at_most_drawn(self.beyond, self.n_beyond, pool - self.n_within, left)


def _tasks(study: Study) -> list[Task]:
    kinds = map_kind(study.settings.map), map_kind("identity")
    return [task for kind in kinds for arm in study.arms for task in kind.tasks(study, arm)]


@read(
    "retrieval",
    question="curves",
    asks="Does a predicted answer pick out the real one among many others?",
    settings=RetrievalSettings,
    version=2,
    builds_on=_tasks,
    seconds=prediction_seconds,
    outputs={
        "accuracy": Output(
            "Retrieval accuracy",
            "How often a row's own answer is among the `top` nearest to its prediction, averaged "
            "over all pools of that size",
        ),
        "identity_accuracy": Output("Accuracy of identity", "The same, for the input plus a bias"),
        "chance": Output("Chance", "`top` / `pool`"),
        "fold_pool": Output(
            "Answers in a fold", "The largest pool that holds none of a map's training answers"
        ),
        "sought_row": Output("Row", "The store position of each row whose answer was sought"),
        "rank": Output("Rank", "Of that row's own answer among its fold's. Above 1, the row fails"),
        "retrieved_row": Output("Retrieved row", "The row of its fold whose answer ranks first"),
        "hub_row": Output(
            "Hub", "The rows whose answers are most often retrieved wrongly; -1 past the last"
        ),
        "hub_count": Output("Times retrieved wrongly", "For how many other rows a hub ranks first"),
    },
)
def retrieval(study: Study) -> Findings:
    sizes = np.array([len(test) for test in study.split.test])
    used = np.flatnonzero((sizes > 1) & (np.cumsum(sizes) - sizes < ENOUGH_ROWS)).tolist()
    pools = {fold: _pool(study, fold) for fold in used}
    folds = [_ranked(study, fold, *pool) for fold, pool in pools.items() if len(pool[0]) > 1]
    if not folds:
        raise Refusal("No fold holds two different answers, so there is nothing to tell apart.")
    fold_pool = min(one.n_within for one in folds)
    scored = _pool_sizes(study, fold_pool, min(one.n_within + one.n_beyond for one in folds))
    sought = np.concatenate([one.sought for one in folds])
    hits = [np.concatenate([one.hits(pool) for one in folds], axis=-2) for pool in scored]
    by_row = np.moveaxis(np.stack(hits, axis=-2), -3, 0)
    bootstrap = Bootstrap.over(study, sought)
    counts = bootstrap.sums(np.ones(len(sought))).reshape(-1, *[1] * (by_row.ndim - 1))
    accuracy = by_row.mean(axis=0)
    bounds = bootstrap.interval(bootstrap.sums(by_row) / np.where(counts > 0, counts, np.nan))
    within, retrieved = (
        np.concatenate([getattr(one, part)[0] for one in folds], axis=-1)
        for part in ("within", "retrieved")
    )
    dims, per_row = ("arm", "metric", "pool", "top"), ("arm", "metric", "sought")
    result = xr.Dataset(
        {
            "accuracy": (dims, accuracy[0]),
            "accuracy_interval": with_bounds(dims, bounds[0]),
            "identity_accuracy": (dims, accuracy[1]),
            "identity_accuracy_interval": with_bounds(dims, bounds[1]),
            "chance": (("pool", "top"), chance_accuracy(np.array(scored))),
            "fold_pool": fold_pool,
            "sought_row": ("sought", sought),
            "rank": (per_row, within + 1),
            "retrieved_row": (per_row, retrieved),
            **_hubs(retrieved, within > 0),
        },
        {
            "arm": list(study.arms),
            "metric": list(METRICS),
            "pool": scored,
            "top": list(RETRIEVAL_RANKS),
        },
    )
    # A map can retrieve with an R² below 0, so the gates on ridge's R² do not bind this read.
    if study.settings.map != "ridge":
        gates = [one for one in prediction_gates(study) if one.name != SIGNAL]
    else:
        gates = [*fold_gates(study), *(seen_inputs(study, arm) for arm in study.arms)]
    return result, [*gates, *repeated_queries_by_arm(study)]


def _pool(study: Study, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows with distinct answers, in a seeded order: those of this fold, and those of others."""
    tests, rng = study.split.test, study.rng("pool", fold)
    others = np.concatenate([tests[fold][:0], *tests[:fold], *tests[fold + 1 :]])
    n_train = study.inputs("context").n_distinct(study.split.train[fold])
    # Other folds' answers trained this map, and kNN's prediction stays near a few of them.
    if study.settings.map == "knn" or n_train < LEAST_ROWS_PER_DIM * study.store.dim:
        others = others[:0]
    rows = np.concatenate([rng.permutation(tests[fold]), rng.permutation(others)])
    rows = distinct_answers(study, rows[:MOST_POOL])
    own = np.isin(rows, tests[fold])
    return rows[own], rows[~own]


def _ranked(study: Study, fold: int, within: np.ndarray, beyond: np.ndarray) -> Ranked:
    answers, basis, sought = study.answers, answer_basis(study, fold), within[:MOST_SOUGHT_PER_FOLD]

    def in_basis(values: Array) -> Array:
        return values if basis is None else values @ basis

    train = study.split.train[fold]
    moments = summed(study, train, lambda rows: Moments.of(in_basis(answers.take(rows))))
    transform = whitening(moments)

    def plain_and_whitened(values: Array) -> tuple[Array, Array]:
        centred = in_basis(values) - moments.mean_x
        return centred, centred @ transform

    searches = [
        Search(*plain_and_whitened(fold_map(study.inputs(arm).take(sought))))
        for kind in (study.settings.map, "identity")
        for arm in study.arms
        for fold_map in [map_kind(kind).maps(study, arm)[fold]]
    ]
    by_key = study.rng("ties").permutation(np.concatenate([within, beyond]))
    key_of = np.zeros(study.store.n_rows, int)
    key_of[by_key] = np.arange(len(by_key))

    def search(blocks: list[np.ndarray]) -> np.ndarray:
        for rows in study.each(blocks):
            block = plain_and_whitened(answers.take(rows))
            for one in searches:
                one.add(key_of[rows], *block)
        return np.array([one.nearer for one in searches])

    width = max(answers.dim, len(sought))
    nearer = search([sought, *batches(np.sort(within[len(sought) :]), width)])
    retrieved = by_key[np.array([one.best for one in searches])]
    further = search(list(batches(np.sort(beyond), width))) - nearer
    shape = (2, len(study.arms), *nearer.shape[1:])
    parts = (part.reshape(shape) for part in (nearer, further, retrieved))
    return Ranked(sought, next(parts), next(parts), next(parts), len(within), len(beyond))


def _pool_sizes(study: Study, fold_pool: int, most: int) -> list[int]:
    if too_large := [size for size in study.settings.pools if size > most]:
        raise Refusal(
            f"A pool of {too_large[0]:,} needs that many different held-out answers, and a fold "
            f"has {most:,}. Choose a smaller pool, or lower n_folds."
        )
    steps = [step * 10**power for power in range(1, 6) for step in (1, 2, 5)]
    return sorted(
        {*(size for size in steps if size < most), *study.settings.pools, fold_pool, most}
    )


def _hubs(retrieved: np.ndarray, failed: np.ndarray) -> dict[str, Any]:
    """From the rows that were retrieved, (arms, metrics, sought), and which of them wrongly."""
    shape = (*retrieved.shape[:2], HUBS)
    hubs, counts = np.full(shape, -1), np.zeros(shape, int)
    for at in np.ndindex(shape[:2]):
        rows, times = np.unique(retrieved[at][failed[at]], return_counts=True)
        top = np.argsort(-times, kind="stable")[:HUBS]
        hubs[at][: len(top)], counts[at][: len(top)] = rows[top], times[top]
    dims = ("arm", "metric", "hub")
    return {"hub_row": (dims, hubs), "hub_count": (dims, counts)}
