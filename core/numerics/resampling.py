"""Bootstrap resamples of groups, and the 95% interval that they give."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.special

LEVEL = 0.95


def group_weights(codes: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Per draw, how often each row counts when the groups, coded from 0, are resampled."""
    size = int(codes.max()) + 1
    for _ in range(draws):
        yield np.bincount(rng.integers(size, size=size), minlength=size)[codes].astype(np.float64)


def percentile_interval(samples: np.ndarray, n_groups: int) -> np.ndarray:
    """(..., 2) bounds from a statistic's `samples` (resamples, ...).

    Plain percentiles are too narrow for few groups, so they are moved out to where Student's
    t would put them. Resamples in which the statistic is undefined are left out.
    """
    bounds = np.full((2, *samples.shape[1:]), np.nan)
    defined = np.isfinite(samples).mean(axis=0) > 0.5
    if (n := n_groups) > 1 and defined.any():
        t = scipy.special.stdtrit(n - 1, (1 - LEVEL) / 2)
        tail = scipy.special.ndtr(t * math.sqrt(n / (n - 1)))
        quantiles = np.nanquantile(np.where(defined, samples, 0.0), [tail, 1 - tail], axis=0)
        bounds = np.where(defined, quantiles, np.nan)
    return np.moveaxis(bounds, 0, -1)
