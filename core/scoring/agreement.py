"""Whether two operators agree: their cosine, between a split-half ceiling and a shuffled floor."""

from collections.abc import Iterator
from dataclasses import replace
from operator import call

import numpy as np

from core.fits.linear.decompositions import decompositions
from core.fits.linear.ridge_fits import answer_basis, answer_sketch, whole_fit
from core.numerics.device import Array, namespace, to_numpy
from core.numerics.linear.ridge import Ridge
from core.numerics.ratios import ratio
from core.scoring.nulls import Shuffled, projected_answers, shuffled_rows
from core.study import folds
from core.study.intervals import LEVEL, draws_of
from core.study.study import Study
from data import Refusal

SPLITS = 3
FLOOR_COLUMNS = 32
LEAST_GROUPS = 4


def row_products(first: Array, second: Array) -> np.ndarray:
    """(3, rows): first·second, first·first and second·second of each row."""
    xp = namespace(first)
    pairs = ((first, second), (first, first), (second, second))
    return np.array([to_numpy(xp.sum(a * b, axis=1, dtype=xp.float64)) for a, b in pairs])


def cosine_of(products: np.ndarray) -> np.ndarray:
    """From `row_products` or their sums. NaN where either side is zero."""
    return ratio(products[0], np.sqrt(products[1] * products[2])).clip(-1, 1)


def cosine(first: Array, second: Array) -> float:
    """⟨A, B⟩_F / (‖A‖_F ‖B‖_F)."""
    return float(cosine_of(row_products(first, second).sum(axis=1)))


def n_splits(study: Study) -> int:
    return 1 if study.settings.quick else SPLITS


def half_fits(study: Study, arm: str) -> Iterator[list[Ridge]]:
    """For each split, the arm's map on each of two halves of the prefixes, at the whole fit's
    penalty. Every arm gets the same halves, and one pass over the rows serves all splits."""
    penalty, basis = whole_fit(study, arm).penalty, answer_basis(study, 0, whole=True)
    trains = tuple(half for split in range(n_splits(study)) for half in halves(study, split))
    coming = decompositions(study, study.inputs(arm), trains)
    while coming:
        fits = list(study.map(call, [coming.pop(0), coming.pop(0)]))
        yield [(fit if basis is None else fit.within(basis)).at(penalty) for fit in fits]


def groups_to_halve(study: Study, by: str) -> np.ndarray:
    """The `prefix` or `query` groups that each fit in one fold."""
    codes = study.rows.groups(by)[study.rows.fit]
    return np.unique(codes[~folds.oversized(codes, study.settings.n_folds)])


def halves(study: Study, split: int, by: str = "prefix") -> tuple[np.ndarray, ...]:
    """The fit rows of two random halves of the `prefix` or `query` groups.

    A group that always trains gives half of its rows to each side, so that both halves are
    z-scored as the whole is. It may be an outlier, as the empty prefix is.
    """
    fit, rng = study.rows.fit, study.rng("halves", split)
    codes, what = study.rows.groups(by)[fit], folds.PLURAL[by]
    dealt = rng.permutation(groups_to_halve(study, by))
    large = ~np.isin(codes, dealt)
    if len(dealt) < LEAST_GROUPS:
        raise Refusal(
            f"Comparing halves of the {what} needs {LEAST_GROUPS} that each fit in one fold, "
            f"and these rows have {len(dealt)}. Add {what}, or lower n_folds."
        )
    first = np.where(large, rng.permutation(len(fit)) % 2 == 0, np.isin(codes, dealt[::2]))
    return fit[first], fit[~first]


def shuffled_cosines(study: Study, arm: str, weight: Array) -> np.ndarray:
    """(draws,) cosines between `weight` and the arm's map refitted at its own penalty to answers
    that are shuffled by prefix. Both are seen along a few random answer directions."""
    inputs, fit = study.inputs(arm), whole_fit(study, arm)
    sketch = answer_sketch(study, answer_basis(study, 0, whole=True), FLOOR_COLUMNS, "floor")
    answers, seen = projected_answers(study, sketch, fit.mean_y), weight.T @ sketch
    sources, cosines = shuffled_rows(study.having(folds="prefix"), arm, draws_of(study)), []
    for shuffled in Shuffled.runs(answers, sources, inputs.dim):
        cross = fit.loadings.T @ shuffled.products(inputs, study.rows.fit)[:-1]
        refits = shuffled.apart(replace(fit, cross=cross).weight.T)
        cosines += [cosine(refit, seen) for refit in refits]
    return np.array(cosines)


def central_range(null: np.ndarray) -> np.ndarray:
    """The central 95% of a null's draws."""
    return np.quantile(null, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
