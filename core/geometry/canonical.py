"""Directions in a frame: their canonical form, and the angle between two of them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import array_api_compat
import numpy as np
import pandas as pd

from core.geometry.frame import Frame
from core.geometry.inputs import NumericsError, generator, host_array, real_array, whole_number
from core.geometry.regret import Regrets
from core.numerics.device import Array, Device, to_numpy
from core.numerics.resampling import group_weights, percentile_interval
from core.numerics.row_array import spans

# A float32 null basis leaves a few rounding steps of a gauge direction outside itself.
GAUGE_TOLERANCE = 32 * float(np.finfo(np.float32).eps)
PAIRS_AT_ONCE = 512


@dataclass(frozen=True)
class CanonicalAngle:
    """`distance` is ‖ã - b̃‖ between the canonical forms. The rest needs activations: `interval`
    is the cosine's, and `Regrets` defines the others, with a as the reward and b as its proxy."""

    cosine: float
    raw_cosine: float
    distance: float
    frame_id: str
    interval: tuple[float, float] | None = None
    disagreement: float | None = None
    mean_regret: float | None = None
    worst_regret: float | None = None
    regret_bound: float | None = None


def canonicalize(w: Array, frame: Frame) -> Array:
    """A direction's canonical form: Σ^½ w at unit length, after w's null part is removed.

    Parameters
    ----------
    w
        A direction (d,), as a NumPy array or a torch tensor.
    frame
        From `fit_frame`.

    Returns
    -------
    array
        (d,) in float32, of the same kind as `w`.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal((2000, 2)) * [10, 1]
    >>> form = geometry.canonicalize(np.ones(2), geometry.fit_frame(x))
    >>> round(float(form[0] / form[1]))
    10
    """
    form = _forms(frame, w=w)[1][:, 0]
    return (
        (Device.of(w) if array_api_compat.is_torch_array(w) else Device()).at("float32").put(form)
    )


def canonical_angle(
    a: Array,
    b: Array,
    frame: Frame,
    activations: Array | None = None,
    groups: Array | None = None,
    *,
    draws: int = 200,
    seed: int = 0,
) -> CanonicalAngle:
    """The cosine of two directions' canonical forms, aᵀΣb / √(aᵀΣa · bᵀΣb), beside their raw one.

    Parameters
    ----------
    a, b
        Directions (d,).
    frame
        From `fit_frame`.
    activations
        The frame's own rows (n, d). With them, the covariance is refitted on resamples for a 95%
        interval, and the regrets are measured.
    groups
        (n,) labels of rows that are resampled together.
    draws, seed
        The number of resamples, and their seed.

    Returns
    -------
    CanonicalAngle
        `cosine`, `raw_cosine` and `distance`; with `activations`, also `interval` and the regrets.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal((2000, 2)) * [10, 1]
    >>> a, b = np.array([[1.0, 1.0], [1.0, -1.0]])
    >>> angle = geometry.canonical_angle(a, b, geometry.fit_frame(x))
    >>> round(angle.cosine, 2), round(abs(angle.raw_cosine), 2)
    (0.98, 0.0)
    """
    raw, forms = _forms(frame, a=a, b=b)
    distance = float(np.linalg.norm(forms[:, 0] - forms[:, 1]))
    angle = CanonicalAngle(
        float(cosines(forms)[0, 1]), float(cosines(raw)[0, 1]), distance, frame.id
    )
    if activations is None:
        if groups is not None:
            raise NumericsError("groups label the rows of activations. Give those too.")
        return angle
    rows = real_array(activations, "activations", ("n", frame.dim))
    codes = _group_codes(groups, len(rows))
    weights = group_weights(codes, whole_number(draws, "draws", 19), generator(seed))
    blocks = (rows[span] for span in spans(len(rows)))
    scores = scores_along(raw, frame, blocks)
    low, high = cosine_intervals(raw, frame, scores, weights, codes.max() + 1)[0, 1]
    regrets = Regrets.of(scores)
    if np.isnan(regrets.mean[0, 1]):
        raise NumericsError("These activations do not vary along a or b. Give the frame's own.")
    return replace(
        angle,
        interval=(float(low), float(high)),
        disagreement=float(regrets.disagreement[0, 1]),
        mean_regret=float(regrets.mean[0, 1]),
        worst_regret=float(regrets.worst[0, 1]),
        regret_bound=float(regrets.bound[0, 1]),
    )


def unit_columns(directions: np.ndarray) -> np.ndarray:
    """Each column at length 1, whatever its scale; NaN for a column of zeros."""
    peak = np.abs(directions).max(axis=0)
    scaled = directions / np.where(peak > 0, peak, np.nan)
    return scaled / np.linalg.norm(scaled, axis=0)


def cosines(units: np.ndarray) -> np.ndarray:
    """(t, t), between the unit columns of `units`."""
    return (units.T @ units).clip(-1, 1)


def gauge_fixed(directions: np.ndarray, frame: Frame) -> np.ndarray:
    """Unit columns (d, t) without their null part; NaN for one that has no other part."""
    units = unit_columns(directions)
    if frame.null_basis is not None:
        null = to_numpy(frame.null_basis).astype(np.float64)
        for _ in range(2):  # the basis is orthonormal only to float32
            units = units - null @ (null.T @ units)
    return unit_columns(units * (np.linalg.norm(units, axis=0) > GAUGE_TOLERANCE))


def canonical_forms(directions: np.ndarray, frame: Frame) -> np.ndarray:
    """`canonicalize` for the columns of a float64 (d, t) array, with NaN where there is no form."""
    return unit_columns(to_numpy(frame.sigma_sqrt) @ gauge_fixed(directions, frame))


def scores_along(directions: np.ndarray, frame: Frame, blocks: Iterable[Array]) -> np.ndarray:
    """The rows' scores (n, t) along `directions` (d, t) without their null part."""
    fixed = np.nan_to_num(gauge_fixed(directions, frame))
    return np.concatenate([to_numpy(block).astype(np.float64) @ fixed for block in blocks])


def cosine_intervals(
    directions: np.ndarray,
    frame: Frame,
    scores: np.ndarray,
    weights: Iterable[np.ndarray],
    n_groups: int,
) -> np.ndarray:
    """(t, t, 2) bounds, from covariances refitted with each of `weights` (n,) as the rows' counts.

    Shrinkage pulls a cosine towards the raw one, so the bounds span both its interval and that of
    the plain covariance, which covers the true cosine. The intensity is not refitted: repeated
    rows make a resample seem less spherical than it is, and that interval may miss both.
    """
    fixed, meta = np.nan_to_num(gauge_fixed(directions, frame)), frame.estimator_meta
    centred = np.ascontiguousarray((scores - scores.mean(axis=0)).T)
    sphere, kept = meta["shrinkage_floor"] * (fixed.T @ fixed), 1 - meta["shrinkage_intensity"]
    upper = np.triu(np.ones(sphere.shape, bool))
    found = [_correlations(_weighted_covariance(centred, counts), upper) for counts in weights]
    variances = np.stack([own for own, _ in found], axis=1)  # (t, resamples)
    shrunk = _inverse_roots(kept * variances + np.diagonal(sphere)[:, None])
    carried, bounds, start = np.sqrt(kept * variances) * shrunk, np.empty((*sphere.shape, 2)), 0
    # A few directions' pairs at a time, so that their resamples are sorted in the cache.
    for run in np.array_split(np.arange(len(sphere)), -(-upper.sum() // PAIRS_AT_ONCE)):
        a, b = np.nonzero(upper[run])
        a, pairs = run[a], slice(start, start := start + len(a))
        plain = np.ascontiguousarray(np.stack([own[pairs] for _, own in found]).T)
        pulled = np.nan_to_num(plain) * carried[a] * carried[b]
        pulled += sphere[a, b, None] * shrunk[a] * shrunk[b]
        first, second = (
            percentile_interval(one.T.astype(np.float32, copy=False), n_groups)
            for one in (plain, pulled)
        )
        widest = np.stack([np.fmin(first, second)[:, 0], np.fmax(first, second)[:, 1]], axis=-1)
        bounds[a, b] = bounds[b, a] = widest.clip(-1, 1)
    return bounds


def _weighted_covariance(centred: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of scores (t, n)."""
    drawn = np.flatnonzero(counts)
    shares, kept = counts[drawn] / max(counts.sum(), 1), centred[:, drawn]
    weighted = (kept - (kept @ shares)[:, None]) * np.sqrt(shares)
    return weighted @ weighted.T


def _correlations(covariance: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances, and the correlations at this mask in float32. Overwrites `covariance`."""
    variances = np.diagonal(covariance).copy()
    scale = _inverse_roots(variances)
    covariance *= scale
    covariance *= scale[:, None]
    return variances, covariance[entries].astype(np.float32)


def _inverse_roots(variances: np.ndarray) -> np.ndarray:
    return np.where(variances > 0, variances, np.nan) ** -0.5


def _forms(frame: Frame, **named: Array) -> tuple[np.ndarray, np.ndarray]:
    """Users' directions as unit columns, and their canonical forms."""
    if not isinstance(frame, Frame):
        raise NumericsError("Directions have no canonical form without a frame. Use fit_frame.")
    raw = np.stack([host_array(w, name, (frame.dim,)) for name, w in named.items()], axis=1)
    forms = canonical_forms(raw, frame)
    for name, form in zip(named, forms.T, strict=True):
        if np.isnan(form).any():
            raise NumericsError(
                f"{name} is zero or a pure gauge direction: the frame's activations do not vary "
                "along it, so it has no canonical form. Fit the frame on activations that do."
            )
    return unit_columns(raw), forms


def _group_codes(groups: Array | None, n_rows: int) -> np.ndarray:
    labels = np.arange(n_rows) if groups is None else to_numpy(groups)
    if labels.shape != (n_rows,) or pd.isna(labels).any():
        raise NumericsError(f"groups must have the shape ({n_rows}), with a label for every row.")
    codes, distinct = pd.factorize(labels, sort=True)
    if len(distinct) < 2:
        raise NumericsError("Too few rows or groups: an interval needs at least 2 to resample.")
    return codes
