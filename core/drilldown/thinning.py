"""A few points that stand for very many."""

import numpy as np
import pandas as pd


def representatives(points: np.ndarray, most: int) -> np.ndarray:
    """The positions of at most `most` finite `points` (n, 2), in order: first one from each cell
    of a grid, so that no outlier is lost, and then others at random."""
    known = np.flatnonzero(np.isfinite(points).all(axis=1))
    if len(known) <= most:
        return known
    known, side = np.random.default_rng(0).permutation(known), int((most / 2) ** 0.5)
    within = points[known] - points[known].min(axis=0)
    cells = (within / within.max(axis=0).clip(1e-300) * (side - 1)).round() @ [1, side]
    repeated = pd.Index(cells.astype(int)).duplicated()
    return np.sort(np.concatenate([known[~repeated], known[repeated]])[:most])
