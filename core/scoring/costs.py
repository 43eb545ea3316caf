"""Rough times of the nonlinear fits, from a store's sizes alone."""

import numpy as np

from core.fits.nonlinear.capacity import Capacity
from core.fits.nonlinear.residuals import INNER_FOLDS, MANY_INPUTS
from core.fits.nonlinear.tuning import SEARCH_INPUTS, SEEDS
from core.study import arms
from core.study.settings import STITCH
from core.study.study import Study

# What two cores do a second in large matrix products, and in small ones.
LARGE_FLOPS, SMALL_FLOPS = 2.5e11, 1.2e11


def rung_seconds(study: Study, arm: str, rung: str = "all") -> float:
    """Roughly what two CPU cores take over one arm's curved rungs, under the study's folds. The
    `mlp` is fitted alone, and any other with all of them."""
    store, settings = study.store, study.settings
    table = "query" if arm == "bare_query" else "prefix"
    n = store.n_rows if arm in ("context", STITCH) else len(store.labels(table))
    n *= (1 - 1 / settings.n_folds) ** (2 if settings.folds == "both" else 1)
    rank = min(store.dim, n)
    width = store.dim if settings.basis == "ambient" else min(store.dim, settings.basis)
    sizes = Capacity.of(study, int(n), int(rank))
    k, m = min(sizes.reads, rank), min(sizes.writes, width)
    rank, width = (k, m) if settings.quick else (rank, width)
    fits, epochs, count = 1 + 0.7 * (INNER_FOLDS if n < MANY_INPUTS else 1), 12, sizes.landmarks
    linear = n * store.dim * (3 * rank + 12 * fits * width) + 6 * rank**3 + 10 * width**3
    searched = min(count, np.clip(n / 4, *SEARCH_INPUTS))
    kernel = n * count * ((count / 3 if count >= int(n) else 3 * count) + rank + 2 * width)
    kernel = fits * kernel + 8 * searched**2 * (searched / 3 + 3 * rank + 512)
    features = (
        3 * fits * sizes.features * (n * (sizes.features + 2 * k + 2 * m) + 10 * sizes.features**2)
    )
    network = SEEDS * epochs * n * sizes.units * (4 * k + 6 * m + 600)
    large, small = n * store.dim * (3 * rank + 12 * fits * m) + 6 * rank**3 + 10 * width**3, network
    if rung != "mlp":
        large, small = large + linear + kernel, small + features
    return settings.n_folds * (0.1 + large / LARGE_FLOPS + small / SMALL_FLOPS)


def both_fold_seconds(study: Study, arm: str) -> float:
    """The same, under those folds and the ones that hold out the arm's own input."""
    schemes = {study.settings.folds, arms.unseen_folds(study.store, arm)}
    return sum(rung_seconds(study.having(folds=scheme), arm) for scheme in schemes)
