"""How much of the prefix-end map is the doing of the queries that each prefix happened to meet."""

from typing import Any

import numpy as np
import scipy.sparse

from core.fits.linear.ridge_fits import answer_basis, coordinates, ridge_fits
from core.numerics.device import Array, to_numpy
from core.numerics.linear.effects import BetweenGroups
from core.numerics.linear.projection import rows_within
from core.numerics.linear.ridge import Ridge
from core.numerics.ratios import ratio
from core.scoring.predictions import held_out
from core.study.intervals import Bootstrap, with_bounds
from core.study.states import batches
from core.study.study import Study


def query_effects(study: Study, query: Ridge) -> tuple[np.ndarray, np.ndarray]:
    """(2, distinct queries, d): B q, and the prediction of the bare-query map itself; and each
    store row's place among those queries.

    B is the bare-query map `query` refitted with an intercept for each prefix. So it is learnt
    within prefixes, and can take up nothing of theirs. It is hardly shrunk, since that would hide
    confounding, while its noise is unrelated to prefix end. But B is blind to whatever all of a
    prefix's queries share, such as a topic, which only the plain map sees.
    """
    fit, inputs = study.rows.fit, study.inputs("bare_query")
    distinct, place = inputs.distinct(np.arange(study.store.n_rows))
    z = to_numpy(coordinates(query, inputs, distinct)).astype(np.float64)
    _, prefix = np.unique(study.rows.prefix, return_inverse=True)
    shape = int(prefix.max()) + 1, len(distinct)
    met = scipy.sparse.csr_array((np.ones(len(fit)), (prefix[fit], place[fit])), shape)
    sizes, sums = met.sum(axis=1)[:, None], met @ z
    answers = to_numpy(study.answers.sum_by(np.sort(fit), prefix, shape[0]))
    answers = (answers - sizes * to_numpy(query.mean_y)) / sizes.clip(1)
    if (basis := answer_basis(study, 0, whole=True)) is not None:
        answers = answers @ to_numpy(basis) @ to_numpy(basis).T
    spectrum = to_numpy(query.spectrum)
    penalty = min(query.penalty, np.median(spectrum) / 10) if len(spectrum) else 0
    normal = np.diag(spectrum + penalty) - sums.T @ (sums / sizes.clip(1))
    within = np.linalg.solve(normal, to_numpy(query.cross) - sums.T @ answers)
    plain = to_numpy(query.cross) / (spectrum + query.penalty)[:, None]
    return z @ np.stack([within, plain]), place


def confounding(study: Study, query: Ridge, divisors: np.ndarray) -> dict[str, Any]:
    """`borrowed` = Σ ŷ·g / Σ ŷ·y and `imbalance` = (g's variance between prefixes) / Σ ŷ·y, with
    intervals. ŷ is prefix end's prediction for a held-out prefix, less its fold's training mean,
    and g the effect of the row's query: B q or, for `imbalance`, whichever of `query_effects` gives
    more. The answers' columns are divided by `divisors` (d,). The folds must hold out prefixes."""
    held, fits = held_out(study, "prefix_end"), ridge_fits(study, "prefix_end")
    both, place = query_effects(study, query)
    both -= (np.bincount(place[held.rows], minlength=both.shape[1]) @ both)[:, None] / len(
        held.rows
    )
    device, parts = study.device, np.zeros((study.store.n_rows, 3))

    def products(first: Array, second: Array) -> np.ndarray:
        return to_numpy((first * second) @ device.put(divisors**-2.0))

    for fold, rows, truth, predicted in held.blocks(in_order=False):
        level, basis = fits[fold].mean_y - held.centre, answer_basis(study, fold)
        predicted = predicted - rows_within(basis, level)
        parts[rows, 0] = products(predicted, truth)
        parts[rows, 1] = products(predicted, device.put(both[0, place[rows]]))
    between = BetweenGroups(study.rows.prefix[held.rows], study.rows.groups("query")[held.rows])
    spreads = np.zeros((2, len(held.rows)))
    for spread, effects in zip(spreads, both, strict=True):
        for columns in batches(np.arange(study.store.dim), len(held.rows)):
            scaled = effects[:, columns] / divisors[columns]
            spread += between.parts(scaled[place[held.rows]]).sum(axis=1)
    parts[held.rows, 2] = max(spreads, key=np.sum)
    parts[:, 2] *= ratio(np.array(1.0), between.counted.mean())

    bootstrap = Bootstrap.over(study, held.rows)
    sums = np.vstack([parts[held.rows].sum(axis=0), bootstrap.sums(parts[held.rows])])
    # A share of something that may be nothing has no interval.
    shares = ratio(sums[:, 1:], sums[:, :1] * (bootstrap.interval(sums[1:, 0])[0] > 0))
    shares = shares.round(9)  # on a complete crossing they are 0, but for rounding
    # A prefix's queries also shape the predictions for the others, which resampling does not see.
    # That at most doubles the variance of `borrowed`.
    shares[:, 0] = shares[0, 0] + (shares[:, 0] - shares[0, 0]) * np.sqrt(2)
    found: dict[str, Any] = {}
    for name, values in zip(("borrowed", "imbalance"), shares.T, strict=True):
        found[name] = values[0]
        found[f"{name}_interval"] = with_bounds((), bootstrap.interval(values[1:]))
    return found
