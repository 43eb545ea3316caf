"""Trait probes: an arm's ridge map along each trait, at a penalty chosen for that trait alone.

The map's own penalty serves the whole answer. Most of that is noise to the prefix arms, so it
shrinks away a trait that they could predict almost perfectly.
"""

import numpy as np

from core.fits.linear.ridge_fits import fitted_ridge, holdout_errors, ridge_fits
from core.numerics.device import Array, to_numpy
from core.numerics.linear.penalty import penalty_limits
from core.numerics.linear.ridge import Ridge
from core.study.states import batches
from core.study.steps import TRAITS, Pieces, shared_fit
from core.study.study import Study

GRID_STEPS = 10


def _penalties(fit: Ridge) -> np.ndarray:
    """Falling: from one that leaves only the mean to one that shrinks nothing, and the map's."""
    spectrum, (least, most) = to_numpy(fit.spectrum), penalty_limits(fit)
    if not len(spectrum):
        return np.array([fit.penalty])
    across = np.geomspace(np.median(spectrum) / 30, 3 * spectrum[0], GRID_STEPS)
    return np.unique(np.clip([*across, across[0] / 100, most, fit.penalty], least, most))[::-1]


def probes_along(
    study: Study, arm: str, fold: int, along: Array
) -> tuple[Array, Array, np.ndarray]:
    """One fold's weights (d, k), biases and penalties, for the columns of `along`."""
    fit = ridge_fits(study, arm)[fold]
    grid = _penalties(fit)
    errors = holdout_errors(study, fit, study.inputs(arm), study.split.train[fold], along)
    penalty = grid[errors.by_column(grid.tolist()).argmin(axis=0)]
    weight = fit.loadings @ (
        fit.cross @ along / (fit.spectrum[:, None] + study.device.put(penalty))
    )
    return weight, fit.mean_y @ along - fit.mean_x @ weight, penalty


@shared_fit(
    "trait probes",
    uses=TRAITS,
    builds_on=lambda study, arm: [fitted_ridge.task(study, arm, False)],
    of_training_rows=True,
)
def fitted_probes(study: Study, arm: str) -> Pieces:
    """Per fold: `weight` (traits, d), and `bias` and `penalty` (traits,). The study's basis must be
    ambient. Penalties are chosen as the map's is, by leaving out one training group at a time."""
    fits, traits = ridge_fits(study, arm), study.device.put(study.traits[1])

    def probes(fold: int) -> dict[str, np.ndarray]:
        weight, bias, penalty = probes_along(study, arm, fold, traits)
        return {"weight": to_numpy(weight).T, "bias": to_numpy(bias), "penalty": penalty}

    for found in study.map(probes, range(len(fits))):
        yield from ((name, values[None]) for name, values in found.items())


def probe_predictions(study: Study, arm: str, rows: np.ndarray, traits: slice) -> np.ndarray:
    """Out-of-fold predictions (rows, traits) of some scored rows, in the centred coordinates of
    `Study.answers`."""
    probes, inputs = fitted_probes(study, arm), study.inputs(arm)
    fold_of = study.split.row_fold(study.store.n_rows)[rows]
    predicted = probes["bias"][fold_of, traits].astype(np.float64)
    for fold in np.unique(fold_of):
        weight = study.device.put(np.array(probes["weight"][fold, traits].T))
        for at in batches(np.flatnonzero(fold_of == fold), inputs.dim):
            distinct, inverse = inputs.distinct(rows[at])
            predicted[at] += to_numpy(inputs.take(distinct) @ weight)[inverse]
    return predicted
