"""`facts`: three things that the one-object view predicts of the prefix arms, measured."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from core.fits.linear.ridge_fits import (
    answer_basis,
    fitted_ridge,
    whole_fit,
)
from core.numerics.device import Array, to_numpy
from core.numerics.linear.moments import Moments, column_mean, spectrum_of
from core.numerics.linear.patterns import copying_response
from core.numerics.linear.projection import columns_within
from core.numerics.linear.ridge import Ridge
from core.numerics.ratios import ratio
from core.reads.foundation import slopes
from core.scoring.agreement import (
    central_range,
    cosine,
    half_fits,
    shuffled_cosines,
)
from core.scoring.map_gates import check_tasks, map_gates
from core.scoring.predictions import held_out
from core.study import folds
from core.study.gate import certified
from core.study.intervals import with_bounds
from core.study.settings import ArmDrawSettings
from core.study.steps import Findings, Output, Task, read
from core.study.study import Study

PREFIX_ARMS = ("prefix_end", "query_averaged")
COMPARED_ARMS = ("context", "query_averaged")

OUTPUTS = slopes.OUTPUTS | {
    "operator_cosine": Output("Cosine on the same rows", "The two fits then share their noise"),
    "operator_cosine_across_halves": Output(
        "Cosine across halves",
        "Fitted on opposite halves of the prefixes, at the same penalties. 3 splits; 1 when quick",
    ),
    "operator_ceiling": Output(
        "Split-half ceiling", "The geometric mean of each arm's cosine with itself across those"
    ),
    "operator_copy_cosine": Output(
        "Cosine of one mechanism",
        "The ceiling, times the share of it that the same fits reach for an exact copy",
    ),
    "operator_floor_interval": Output(
        "Shuffled floor",
        "The central 95% of the matrix cosine after refits to answers shuffled by prefix, on 32 "
        "random answer directions",
    ),
    "residual_spectrum": Output(
        "Residual variance, over the mean",
        "The eigenvalues λ of the held-out residuals' covariance",
    ),
    "isotropic_edge": Output("Most that isotropy allows", "(1 + √(d/n))², for n rows of width d"),
    "anisotropy": Output("Anisotropy", "The top eigenvalue over that edge; about 1 if isotropic"),
    "share_beyond_edge": Output("Share beyond the edge", "Of the residual variance"),
    "effective_dimension": Output("Effective dimension", "(Σ λ)² / Σ λ²"),
    "isotropic_dimension": Output("Effective dimension of isotropic noise", "d/(1 + d/n)"),
}


def _compares(study: Study) -> bool:
    return set(COMPARED_ARMS) <= set(study.arms)


def _tasks(study: Study) -> list[Task]:
    whole = [fitted_ridge.task(study, arm, True) for arm in COMPARED_ARMS if _compares(study)]
    return [*check_tasks(study), *whole]


@read(
    "facts",
    question="foundation",
    asks="Are the prefix arms a shrunken, noisier copy of the context map?",
    settings=ArmDrawSettings,
    version=2,
    outputs=OUTPUTS,
    builds_on=_tasks,
)
def facts(study: Study) -> Findings:
    """Each of the three parts is left out where the arms that it compares are."""
    gates = map_gates(study)
    per_arm = list(study.map(partial(_anisotropy, study), study.arms))
    result = xr.concat(per_arm, "arm", data_vars="all").assign_coords(arm=list(study.arms))
    shrunken = [arm for arm in PREFIX_ARMS if arm in study.arms and "context" in study.arms]
    if shrunken:
        found = xr.concat(
            [slopes.slopes_of(study, arm) for arm in shrunken], "arm", data_vars="all"
        )
        found = found.assign_coords(arm=shrunken).reindex(
            arm=list(study.arms), fill_value={"verdict": "not applicable"}
        )
        allowed = certified(result, gates)
        allowed = allowed & allowed.values[study.arms.index("context")]
        result = result.assign(found).assign(verdict=found["verdict"].where(allowed, "withheld"))
    if _compares(study):
        result = result.assign(_averaged_against_context(study))
    return result, gates


def _anisotropy(study: Study, arm: str) -> xr.Dataset:
    """The held-out residuals' eigenvalues over their mean, beside Marchenko and Pastur's law for
    as many independent isotropic rows."""
    held, basis = held_out(study, arm), answer_basis(study, 0, whole=True)
    residuals = (truth - predicted for _, _, truth, predicted in held.blocks(in_order=False))
    scatter = Moments.merge(Moments.of(r if basis is None else r @ basis) for r in residuals).xx
    values, dim = to_numpy(spectrum_of(scatter)[0]).astype(np.float64), len(scatter)
    spectrum = np.pad(values, (0, dim - len(values))) * dim / (values.sum() or np.nan)
    aspect = dim / (len(held.rows) - 1)
    edge = (1 + np.sqrt(aspect)) ** 2
    return xr.Dataset(
        {
            "residual_spectrum": ("component", spectrum),
            "isotropic_edge": edge,
            "anisotropy": spectrum[0] / edge,
            "share_beyond_edge": (spectrum * (spectrum > edge)).sum() / dim,
            "effective_dimension": dim**2 / (spectrum**2).sum(),
            "isotropic_dimension": dim / (1 + aspect),
        },
        {"component": np.arange(1, dim + 1)},
    )


def _averaged_against_context(study: Study) -> dict[str, Any]:
    """Cosines of the two operators, as matrices and as applied to prefixes' mean contexts.

    Fits to the same rows share their noise, so it is the cosine across halves that the ceiling
    bounds: the geometric mean of each arm's cosine with itself.
    """
    probes = _mean_contexts(study)

    def views(weight: Array) -> tuple[Array, Array]:
        return weight, probes @ weight.T

    def cosines(first: tuple[Array, Array], second: tuple[Array, Array]) -> np.ndarray:
        return np.array([cosine(*pair) for pair in zip(first, second, strict=True)])

    def agreement(weights: list[list[Array]]) -> tuple[np.ndarray, np.ndarray]:
        context, averaged = ([views(weight) for weight in halves] for halves in weights)
        across = (cosines(context[0], averaged[1]) + cosines(context[1], averaged[0])) / 2
        return across, np.sqrt(cosines(*context).clip(0) * cosines(*averaged).clip(0))

    def copy_of(fit: Ridge) -> Array:
        weight = copying_response(fit, study.device.eye(study.store.dim))
        return columns_within(basis, weight)

    across, ceiling, of_copy, basis = [], [], [], answer_basis(study, 0, whole=True)
    for fits in zip(*(half_fits(study, arm) for arm in COMPARED_ARMS), strict=True):
        found, most = agreement([[fit.weight for fit in halves] for halves in fits])
        across.append(found)
        ceiling.append(most)
        of_copy.append(most * ratio(*agreement([list(map(copy_of, halves)) for halves in fits])))
    whole = [whole_fit(study, arm).weight for arm in COMPARED_ARMS]
    null = shuffled_cosines(study, "query_averaged", whole[0])
    metrics = {"metric": ["matrix", "prefix means"]}
    return {
        "operator_cosine": xr.DataArray(cosines(*map(views, whole)), metrics, "metric"),
        "operator_cosine_across_halves": (("split", "metric"), across),
        "operator_ceiling": (("split", "metric"), ceiling),
        "operator_copy_cosine": (("split", "metric"), of_copy),
        "operator_floor_interval": with_bounds((), central_range(null)),
    }


def _mean_contexts(study: Study) -> Array:
    """(prefixes, d), centred, of a seeded sample of the prefixes that fit in a fold."""
    fit = study.rows.fit
    ordinary = fit[~folds.oversized(study.rows.prefix[fit], study.settings.n_folds)]
    inputs = study.inputs("query_averaged")
    rows = study.rng("probes").permutation(inputs.distinct(ordinary)[0])[
        : slopes.MOST_PROBED_PREFIXES
    ]
    means = inputs.take(rows)
    return means - column_mean(means)
