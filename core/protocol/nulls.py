"""Permutation nulls: the same fit, at the same penalty, to answers that are shuffled by group."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from core.numerics.device import Array, sum_by, to_numpy
from core.protocol.arms import Inputs
from core.protocol.fits import answer_basis, answer_sketch, coordinates, ridge_fits
from core.protocol.folds import disjoint_parts
from core.protocol.scores import r_squared
from core.protocol.states import batches, memory_budget
from core.protocol.study import Study

NULL_COLUMNS = 8


def p_value(observed: np.ndarray | float, null: np.ndarray) -> np.ndarray:
    """(1 + hits)/(1 + draws), where a hit is a draw of `null` (draws, ...) that is as large."""
    hits = (~(null < observed)).sum(axis=0)  # an undefined value is no evidence
    return (1 + hits) / (1 + len(null))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment over all the entries, of any shape. NaN is no test, and stays NaN."""
    flat = np.array(p_values, float).ravel()
    rising = np.argsort(flat)[: np.isfinite(flat).sum()]
    flat[rising] = np.maximum.accumulate(flat[rising] * np.arange(len(rising), 0, -1)).clip(max=1)
    return flat.reshape(np.shape(p_values))


def group_permutation(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A permutation of entries that keeps each group together, in a random order within it.

    Where sizes differ, a group's entries land on the places of several groups. Those are drawn
    at random: groups with neighbouring codes tend to have like inputs, which would predict them.
    """
    by_group = np.argsort(rng.permutation(codes.max() + 1)[codes], kind="stable")
    shuffled = np.argsort(rng.permutation(codes.max() + 1)[codes] + rng.random(len(codes)))
    permutation = np.empty(len(codes), np.int64)
    permutation[by_group] = shuffled
    return permutation


def shuffled_rows(study: Study, arm: str, draws: int) -> Iterator[np.ndarray]:
    """Per draw, for each store row, the fit row whose answer it is given instead of its own.

    Rows move with the groups that the folds hold out; under `both`, with the arm's own.
    """
    fit, rng = study.rows.fit, study.rng("shuffle", arm)
    own = "query" if arm == "bare_query" else "prefix"
    codes = study.units[own if own in study.units else next(iter(study.units))][fit]
    for _ in range(draws):
        source = np.arange(study.store.n_rows)
        source[fit] = fit[group_permutation(codes, rng)]
        yield source


def input_products(inputs: Inputs, rows: np.ndarray, values: Array) -> Array:
    """Σ xᵢ vᵢᵀ (dim, k) over `rows`, where `values` (store rows, k) holds each row's v."""
    device = inputs.tables[0].device
    total = device.zeros(inputs.dim, values.shape[1])
    for batch in batches(rows, max(inputs.dim, values.shape[1])):
        distinct, inverse = inputs.distinct(batch)
        total += inputs.take(distinct).T @ sum_by(values[device.put(batch)], inverse, len(distinct))
    return total


def shuffled_r2(study: Study, arm: str, draws: int) -> np.ndarray:
    """Held-out R² (draws,) of refits to shuffled answers, on a few random answer directions."""
    device, xp = study.device, study.device.xp
    sketch = answer_sketch(study, answer_basis(study, 0), NULL_COLUMNS, "null")
    answers = xp.concat(
        [y @ sketch for _, y in study.answers.blocks(np.arange(study.store.n_rows))]
    )
    sources = shuffled_rows(study, arm, draws)
    step = max(1, memory_budget() // (64 * len(answers) * sketch.shape[1]))
    scores = []
    for start in range(0, draws, step):
        source = np.stack([next(sources) for _ in range(min(step, draws - start))], axis=1)
        shuffled = xp.reshape(answers[device.put(source)], (len(answers), -1))
        sums = _refit_errors(study, arm, shuffled).reshape(2, source.shape[1], -1).sum(axis=2)
        scores.append(r_squared(*sums))
    return np.concatenate(scores)


def _refit_errors(study: Study, arm: str, answers: Array) -> np.ndarray:
    """Held-out (SSE, SST) for each column of other `answers` (store rows, k)."""
    device, xp = study.device, study.device.xp
    inputs, split, fits = study.inputs(arm), study.split, ridge_fits(study, arm)
    answers = answers - xp.mean(answers[device.put(split.scored)], axis=0)
    parts, makeup = disjoint_parts(split.train)
    products = [input_products(inputs, part, answers) for part in parts]
    totals = [xp.sum(answers[device.put(part)], axis=0) for part in parts]
    errors = np.zeros((2, answers.shape[1]))
    for fold in study.each(range(len(split))):
        fit, total = fits[fold], sum(totals[index] for index in makeup[fold])
        product = sum(products[index] for index in makeup[fold]) - fit.mean_x[:, None] * total
        refit = replace(fit, mean_y=total / fit.n, cross=fit.loadings.T @ product)
        for rows in batches(split.test[fold], max(inputs.dim, answers.shape[1])):
            truth = answers[device.put(rows)]
            residual = truth - refit.from_coordinates(coordinates(fit, inputs, rows))
            errors += [to_numpy(xp.sum(y**2, axis=0, dtype=xp.float64)) for y in (residual, truth)]
    return errors
