"""Long curves, cut for the screen to the points that give them their outline."""

import holoviews as hv
import numpy as np
import pandas as pd

from dashboard.figures.kit.card import Figure

STRIPS = 256


def thinned(curve: Figure, logx: bool) -> Figure:
    """Keeps the ends, the edges of gaps, and the lowest and highest point of each upright strip."""
    if len(curve) <= 3 * STRIPS:
        return curve
    x = curve.dimension_values(0).astype(float)
    if not (np.diff(x) > 0).all() or (logx and x[0] <= 0):
        return curve
    strip = pd.cut(np.log(x) if logx else x, STRIPS, labels=False)
    kept = [np.array([0, len(x) - 1])]
    for dimension in curve.vdims[: 2 if isinstance(curve, hv.Area) else 1]:
        y = pd.Series(curve.dimension_values(dimension))
        edges, strips = np.flatnonzero(np.diff(y.isna())), y.dropna().groupby(strip[y.notna()])
        kept += [edges, edges + 1, strips.idxmin().to_numpy(int), strips.idxmax().to_numpy(int)]
    return curve.iloc[np.unique(np.concatenate(kept))]
