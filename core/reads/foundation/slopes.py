"""The slope of a prefix arm's predictions on context's, beside an exact copy's and zero's."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import scipy.special
import xarray as xr

from core.fits.linear.ridge_fits import (
    answer_basis,
    coordinates,
    ridge_fits,
)
from core.numerics.device import Array, add_by, squared_norms, sum_by, to_numpy
from core.numerics.linear.effects import Crossing
from core.numerics.linear.moments import column_mean
from core.numerics.linear.patterns import copying_response
from core.numerics.linear.projection import columns_within, rows_within
from core.numerics.ratios import ratio
from core.scoring.agreement import (
    cosine_of,
    row_products,
)
from core.scoring.predictions import held_out
from core.study import groups
from core.study.intervals import LEVEL, Bootstrap, with_bounds
from core.study.steps import Output
from core.study.study import Study

# Netting out the queries holds the sums of every prefix and query at once.
MOST_NETTED_GROUPS = 10_000
MOST_PROBED_PREFIXES = 2000
NOISE_COLUMNS = 64

OUTPUTS = {
    "slope": Output("Slope on the context arm's predictions", "Σ p·c / Σ c·c, at each `grain`"),
    "slope_r2": Output("Share that one slope explains", "Of the prefix arm's predictions p"),
    "context_variance": Output("Variance of context's predictions", "The mean c·c, at each grain"),
    "copy_slope": Output(
        "Slope of an exact copy",
        "What the same fits would give if the prefix's whole effect were a copy of the arm's input",
    ),
    "zero_slope_band": Output(
        "Slope of zero", "The 95% range of the slope on prefix means that noise alone gives"
    ),
    "verdict": Output(
        "Verdict",
        "At the first grain: `below a copy` if the slope's interval, widened by that range, lies "
        "below the copy's; else `inconclusive`, or `withheld`",
    ),
}


def slopes_of(study: Study, arm: str) -> xr.Dataset:
    """The one number s for which the arm's predictions are nearest to s times context's."""
    scored, grains = study.split.scored, {}
    prefix = np.unique(study.rows.prefix[scored], return_inverse=True)[1]
    prefixes = np.arange(prefix.max() + 1)
    by_prefix, query = (
        Bootstrap.over(study, prefixes, {"prefix": prefixes}),
        _queries(study, prefix),
    )
    if query is not None:
        crossing, sums = Crossing(prefix, query), _sums(study, arm, scored, prefix, query)
        effects = crossing.net_means(*sums)
        grains["prefix effect"] = _slope(lambda: [effects], by_prefix)
    grains["prefix mean"] = _slope(partial(_prefix_means, study, arm), by_prefix)
    grains["row"] = _slope(
        lambda: (pair for _, pair in _paired(study, arm)), Bootstrap.over(study, scored)
    )
    result = xr.concat(list(grains.values()), "grain").assign_coords(grain=list(grains))

    # Context's predictions also vary by what no prefix arm could know, which dilutes any slope.
    dim, counts, variance = study.store.dim, np.bincount(prefix), result["context_variance"]
    squares = sum(squared_norms(pair[:, dim:]).sum() for _, pair in _paired(study, arm))
    between = np.concatenate([squared_norms(m[:, dim:]) for m in _prefix_means(study, arm)])
    within = (squares - counts @ between) / max(len(prefix) - len(counts), 1)
    noise = within * (1 / counts).mean()
    if query is not None:
        both = effects, crossing.other_effects(effects, sums[1])
        fitted = sum((one * total)[:, dim:].sum() for one, total in zip(both, sums, strict=True))
        noise = _effect_noise(study, prefix, query, within, squares - fitted)
    knowable = xr.full_like(variance, max(variance.values[0] - noise, 0))
    if arm == "query_averaged":
        means = variance.sel(grain="prefix mean").item()
        knowable = knowable.where(result["grain"] == "prefix effect", means)
    share, copy = knowable / variance.where(variance > 0), _copy_slope(study, arm)
    result = result.assign(
        copy_slope=share * copy["slope"],
        copy_slope_interval=share * copy["slope_interval"],
        zero_slope_band=_zero_slopes(study, arm, prefix),
    )
    first = result.isel(grain=0)
    below = (
        first["slope_interval"][1] + first["zero_slope_band"][1]
        < first["copy_slope_interval"].values[0]
    )
    return result.assign(verdict=np.array("below a copy" if below else "inconclusive", object))


def _queries(study: Study, prefix: np.ndarray) -> np.ndarray | None:
    """The scored rows' queries, numbered from 0. None without queries, or with too many groups."""
    if study.rows.query is None:
        return None
    query = np.unique(study.rows.query[study.split.scored], return_inverse=True)[1]
    return query if prefix.max() + query.max() + 2 <= MOST_NETTED_GROUPS else None


def _effect_noise(
    study: Study, prefix: np.ndarray, query: np.ndarray, within: float, unfitted: float
) -> float:
    """The variance that queries and single rows add to the prefixes' estimated effects.

    `within` is the variance of rows within a prefix, and `unfitted` the two-way fit's residual sum
    of squares. White noise of each kind is passed through that fit, to see how much gets in.
    """
    crossing, rng = Crossing(prefix, query), study.rng("effect noise")
    sizes = [int(codes.max()) + 1 for codes in (prefix, query)]
    freedom = len(prefix) - sum(sizes) + len(np.unique(crossing.island))
    of_rows = min(unfitted / freedom, within) if freedom > 0 else within
    white = np.sqrt(max(of_rows, 0)) * rng.standard_normal((len(prefix), NOISE_COLUMNS))
    white += (
        np.sqrt(max(within - of_rows, 0)) * rng.standard_normal((sizes[1], NOISE_COLUMNS))[query]
    )
    effects = crossing.net_means(sum_by(white, prefix, sizes[0]), sum_by(white, query, sizes[1]))
    return float(effects.var(axis=0).mean())


def _copy_slope(study: Study, arm: str) -> xr.Dataset:
    """What the penalty and the few prefixes alone make of a slope of 1: each fold's fit to its own
    inputs, against those inputs, on one row of each held-out prefix."""
    fits, inputs, rows, pairs = ridge_fits(study, arm), study.inputs(arm), [], []
    for fold, test in enumerate(study.split.test):
        distinct = study.rng("probes", fold).permutation(inputs.distinct(test)[0])
        rows.append(distinct[:MOST_PROBED_PREFIXES])
        x, basis = inputs.take(rows[-1]), answer_basis(study, fold)
        x = x - column_mean(x)
        both = [copying_response(fits[fold], x.T).T, x]
        both = [rows_within(basis, part) for part in both]
        pairs.append(study.device.xp.concat(both, axis=1))
    bootstrap = Bootstrap.over(study, np.concatenate(rows), {"prefix": study.rows.prefix})
    return _slope(lambda: pairs, bootstrap)


def _zero_slopes(study: Study, arm: str, prefix: np.ndarray) -> xr.DataArray:
    """The range of the slope on prefix means, had the arm been fitted to noise alone.

    That slope is a sum over training prefixes: each adds its mean residual times its weight in the
    held-out predictions. The noise is the held-out residuals, of a sample of the prefixes.
    """
    dim, of_row = study.store.dim, study.rows.prefix
    sample = study.rng("probes").permutation(prefix.max() + 1)[:MOST_PROBED_PREFIXES]
    rows = study.split.scored[np.isin(prefix, sample)]
    ids, first, codes = np.unique(of_row[rows], return_index=True, return_inverse=True)
    counts, place = np.bincount(codes), np.zeros(study.store.n_rows, int)
    context = _sums(study, arm, rows, codes)[0][:, dim:] / counts[:, None]
    context -= context.mean(axis=0)
    residuals, place[rows] = study.device.zeros(len(counts), dim), codes
    for _, some, truth, predicted in held_out(study, arm).blocks(rows):
        add_by(residuals, truth - predicted, place[some])
    products, terms = to_numpy(residuals) @ context.T / counts[:, None], np.zeros(len(counts))
    for fit, sides in zip(ridge_fits(study, arm), study.split, strict=True):
        z = coordinates(fit, study.inputs(arm), rows[first])
        trained, tested = (np.bincount(of_row[own], None, of_row.max() + 1)[ids] for own in sides)
        weights = to_numpy(z / (fit.spectrum + fit.penalty) @ z.T)
        terms += trained * ((weights * products) @ (tested / counts))
    variance = (terms**2).sum() * (prefix.max() + 1) / len(sample)
    half = scipy.special.ndtri((1 + LEVEL) / 2) * np.sqrt(variance) / ((context**2).sum() or np.nan)
    return with_bounds((), np.array([-half, half]))


def _paired(
    study: Study, arm: str, only: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, Array]]:
    """(rows, [the arm's prediction, context's]), less their fold's mean training answer. Both
    hold that mean, which would make two maps that learnt nothing agree."""
    own, context, fits = held_out(study, arm), held_out(study, "context"), ridge_fits(study, arm)
    both = zip(own.blocks(only), context.blocks(only), strict=True)
    for (fold, rows, _, first), (*_, second) in both:
        mean, basis = fits[fold].mean_y - own.centre, answer_basis(study, fold)
        mean = columns_within(basis, mean)
        yield rows, study.device.xp.concat([first - mean, second - mean], axis=1)


def _sums(study: Study, arm: str, rows: np.ndarray, *codings: np.ndarray) -> list[np.ndarray]:
    """`_paired` of these scored rows, summed by each coding of them."""
    sums = [study.device.zeros(int(codes.max()) + 1, 2 * study.store.dim) for codes in codings]
    place = np.zeros(study.store.n_rows, int)
    place[rows] = np.arange(len(rows))
    for some, pair in _paired(study, arm, rows):
        for codes, total in zip(codings, sums, strict=True):
            add_by(total, pair, codes[place[some]])
    return [to_numpy(total).astype(np.float64) for total in sums]


def _prefix_means(study: Study, arm: str) -> Iterator[np.ndarray]:
    rows, blocks, width = study.split.scored, partial(_paired, study, arm), 2 * study.store.dim
    for sizes, sums in groups.sums_by_group(rows, study.rows.prefix, blocks, width, study.device):
        yield to_numpy(sums).astype(np.float64) / sizes[:, None]


def _slope(pairs: Callable[[], Iterable[Array]], bootstrap: Bootstrap) -> xr.Dataset:
    """`pairs` gives, block by block, one entry for each that the bootstrap resamples."""
    parts = [(len(pair), column_mean(pair)) for pair in pairs()]
    centre: Array = sum(n * mean for n, mean in parts) / sum(n for n, _ in parts)
    centred, dim = (pair - centre for pair in pairs()), len(centre) // 2
    products = np.hstack([row_products(pair[:, :dim], pair[:, dim:]) for pair in centred])

    def slope(sums: np.ndarray) -> np.ndarray:
        return ratio(sums[0], sums[2])

    return xr.Dataset(
        {
            "slope": slope(products.sum(axis=1)),
            "slope_interval": with_bounds(
                (), bootstrap.interval(slope(bootstrap.sums(products.T).T))
            ),
            "slope_r2": cosine_of(products.sum(axis=1)) ** 2,
            "context_variance": products[2].mean(),
        }
    )
