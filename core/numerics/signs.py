"""Signs of directions that no solver decides."""

import numpy as np

from core.numerics.device import Array, to_numpy


def signed(columns: Array) -> np.ndarray:
    """As float64 on the host, with each column's entry of largest size positive."""
    found = to_numpy(columns).astype(np.float64)
    return found * np.where(found.max(axis=0) + found.min(axis=0) < 0, -1, 1)
