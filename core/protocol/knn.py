"""The kNN rung: the mean answer of the nearest distinct training inputs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from core.numerics.device import Array, squared_norms, sum_by
from core.numerics.neighbours import nearest, neighbour_sum
from core.protocol.fits import SKETCH_COLUMNS, answer_basis, answer_sketch
from core.protocol.residuals import Encoder, along, inner_folds
from core.protocol.rungs import encoder_of, ridge_tasks
from core.protocol.states import batches
from core.protocol.steps import Pieces, shared_fit
from core.protocol.study import Study

NEIGHBOURS = (1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 128)
VALIDATION_ROWS = 512


def _encoded(study: Study, arm: str, encoder: Encoder, rows: np.ndarray) -> Array:
    inputs = study.inputs(arm)
    parts = [encoder(inputs.take(batch)) for batch in batches(rows, inputs.dim)]
    return study.device.xp.concat(parts)


@shared_fit("neighbours", builds_on=ridge_tasks)
def fitted_neighbours(study: Study, arm: str) -> Pieces:
    """Each fold's number of neighbours, chosen on inner folds."""
    for fold in study.each(range(len(study.split))):
        yield "count", np.array([_best_count(study, arm, fold)])


def _best_count(study: Study, arm: str, fold: int) -> int:
    device, train = study.device, study.split.train[fold]
    distinct, entry = study.inputs(arm).distinct(train)
    encoded = _encoded(study, arm, encoder_of(study, arm, fold), distinct)
    sketch = answer_sketch(study, answer_basis(study, fold), SKETCH_COLUMNS, "neighbours")
    answers, errors = along(study.answers, train, sketch.T), np.zeros(len(NEIGHBOURS))
    for part, held in inner_folds(study, train):
        held = study.rng("validation").permutation(held)[:VALIDATION_ROWS]
        present, codes, counts = np.unique(entry[part], return_inverse=True, return_counts=True)
        means = sum_by(answers[device.put(part)], codes, len(present))
        means /= device.put(counts[:, None].astype(float))
        queries, table = (encoded[device.put(at)] for at in (entry[held], present))
        near = nearest(queries, table, min(NEIGHBOURS[-1], len(present)))
        for index, count in enumerate(NEIGHBOURS):
            predicted = neighbour_sum(means, near[:, :count]) / min(count, len(present))
            errors[index] += squared_norms(answers[device.put(held)] - predicted).sum()
    return min(NEIGHBOURS[int(np.argmin(errors))], len(distinct))


def _predict(study: Study, arm: str, fold: int, count: int, x: Array) -> Array:
    train, encoder = study.split.train[fold], encoder_of(study, arm, fold)
    distinct, entry = study.inputs(arm).distinct(train)
    near = nearest(encoder(x), _encoded(study, arm, encoder, distinct), count)
    # Neighbours overlap, so that a run of queries meets far fewer than `count` answers each.
    runs = batches(near, max(1, count // 8) * study.store.dim)
    return study.device.xp.concat([_mean_answers(study, train, entry, run) for run in runs])


def _mean_answers(study: Study, train: np.ndarray, entry: np.ndarray, near: np.ndarray) -> Array:
    """Per row of `near`, the mean over those distinct inputs of their mean answers."""
    used, compact = np.unique(near, return_inverse=True)
    codes = np.zeros(study.store.n_rows, int)
    codes[train] = np.searchsorted(used, entry)
    means = study.answers.sum_by(train[np.isin(entry, used)], codes, len(used))
    means /= study.device.put(np.bincount(entry)[used, None].astype(float))
    return neighbour_sum(means, compact.reshape(near.shape)) / near.shape[1]


def neighbour_maps(study: Study, arm: str) -> list[Callable[[Array], Array]]:
    counts = fitted_neighbours(study, arm)["count"]
    return [partial(_predict, study, arm, fold, int(count)) for fold, count in enumerate(counts)]
