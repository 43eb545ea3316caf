"""Shares of a whole that may be nothing."""

import numpy as np


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """part / whole, and NaN where the whole is not above 0."""
    return part / np.where(whole > 0, whole, np.nan)
