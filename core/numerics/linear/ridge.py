"""Ridge regression on z-scored inputs, for every penalty from one decomposition."""

from dataclasses import dataclass, replace

import numpy as np

from core.numerics.device import Array, Device, column_dots, like, namespace
from core.numerics.lazy import cached_property
from core.numerics.linear.moments import Moments, spectrum_of


@dataclass(frozen=True)
class Ridge:
    """The fit ŷ = ȳ + z diag(1 / (spectrum + penalty)) cross, where z = (x - x̄) loadings.

    Over the n training rows zᵀz = diag(spectrum) and zᵀ(y - ȳ) = cross. `loadings` (d, r) holds
    the z-scoring, so `penalty` is scikit-learn's `alpha` after its `StandardScaler`. Eigenvalues
    below `resolution` are rounding, and so no smaller penalty means anything.
    """

    n: int
    mean_x: Array
    mean_y: Array
    loadings: Array
    spectrum: Array
    cross: Array
    resolution: float
    penalty: float = 1.0

    def at(self, penalty: float) -> "Ridge":
        return replace(self, penalty=float(penalty))

    def within(self, basis: Array) -> "Ridge":
        """The fit to targets projected on the orthonormal columns of `basis`."""
        return replace(self, cross=self.cross @ basis @ basis.T)

    def coordinates(self, x: Array) -> Array:
        return (x - self.mean_x) @ self.loadings

    def from_coordinates(self, z: Array) -> Array:
        predicted = (z / (self.spectrum + self.penalty)) @ self.cross
        predicted += self.mean_y
        return predicted

    def __call__(self, x: Array) -> Array:
        dim, rank = self.loadings.shape
        if len(x) > dim and 2 * rank > dim:  # one product a row then repays forming W
            return (x - self.mean_x) @ self.weight.T + self.mean_y
        return self.from_coordinates(self.coordinates(x))

    @cached_property
    def weight(self) -> Array:
        """W (d_out, d_in) in raw coordinates, acting on columns: ŷ = W (x - x̄) + ȳ."""
        return self.cross.T @ (self.loadings / (self.spectrum + self.penalty)).T

    @property
    def degrees_of_freedom(self) -> float:
        """df(λ) = Σ s / (s + λ)."""
        return float(namespace(self.spectrum).sum(self.spectrum / (self.spectrum + self.penalty)))


def inverse_deviation(variance: Array, mean: Array) -> Array:
    """1/σ of each column, and 0 for a column that varies by no more than its mean's rounding."""
    xp = namespace(variance)
    deviation = xp.sqrt(variance)
    varies = deviation > 8 * xp.finfo(variance.dtype).eps * xp.abs(mean)
    return xp.where(varies, 1 / xp.where(varies, deviation, 1.0), 0.0)


def ridge_from_moments(moments: Moments) -> Ridge:
    """Decompose the d x d correlation matrix. For more distinct inputs than dimensions."""
    xp = namespace(moments.xx)
    scale = inverse_deviation(xp.linalg.diagonal(moments.xx) / moments.n, moments.mean_x)
    standardised = moments.xx * scale
    standardised *= scale[:, None]
    spectrum, loadings = spectrum_of(standardised)
    loadings *= scale[:, None]
    return Ridge(
        moments.n,
        moments.mean_x,
        moments.mean_y,
        loadings,
        spectrum,
        loadings.T @ moments.xy,
        _resolution(spectrum),
    )


def ridge_from_distinct(inputs: Array, counts: np.ndarray, answer_sums: Array) -> Ridge:
    """Fit m distinct inputs (m, d), each met `counts` times with answers that sum to `answer_sums`.

    Decomposes the smaller of the m x m and d x d matrices, in float64: one outlying input, such
    as the state at a start token, leaves the others' variance below float32's reach.
    """
    xp, exact = namespace(inputs), Device.of(inputs).at("float64")
    n = int(counts.sum())
    x, weights = exact.put(inputs), exact.put(counts.astype(float))
    mean_x = weights @ x / n
    weighted = x - mean_x
    weighted *= xp.sqrt(weights)[:, None]
    scale = inverse_deviation(column_dots(weighted, weighted) / n, mean_x)
    weighted *= scale
    mean_y = like(xp.sum(answer_sums, axis=0, dtype=xp.float64) / n, inputs)
    targets = answer_sums - like(weights, inputs)[:, None] * mean_y
    targets /= like(xp.sqrt(weights), inputs)[:, None]
    if len(x) < x.shape[1]:
        spectrum, scores = spectrum_of(weighted @ weighted.T)
        vectors = weighted.T @ (scores / xp.sqrt(spectrum))
        cross = like(scores * xp.sqrt(spectrum), inputs).T @ targets
    else:
        spectrum, vectors = spectrum_of(weighted.T @ weighted)
        cross = like(vectors.T @ (weighted.T @ exact.put(targets)), inputs)
    vectors *= scale[:, None]
    return Ridge(
        n,
        like(mean_x, inputs),
        mean_y,
        like(vectors, inputs),
        like(spectrum, inputs),
        cross,
        _resolution(spectrum),
    )


def ridge_side_by_side(first: Ridge, second: Ridge, overlap: Array) -> Ridge:
    """The joint fit of two inputs on the same rows, each block at its own fit's penalty.

    `overlap` is z₁ᵀz₂ over those rows. The result's own penalty, 1, multiplies both.
    """
    xp, exact = namespace(overlap), Device.of(overlap).at("float64")
    split = len(first.spectrum)
    spectra = exact.put(xp.concat([first.spectrum, second.spectrum]))
    gram = exact.eye(len(spectra)) * spectra
    gram[:split, split:] = exact.put(overlap)
    gram[split:, :split] = exact.put(overlap).T
    scale = exact.put(
        np.repeat([first.penalty, second.penalty], [split, len(second.spectrum)]) ** -0.5
    )
    spectrum, rotation = spectrum_of(gram * scale * scale[:, None])
    rotation = like(rotation * scale[:, None], overlap)
    return Ridge(
        first.n,
        xp.concat([first.mean_x, second.mean_x]),
        first.mean_y,
        xp.concat([first.loadings @ rotation[:split], second.loadings @ rotation[split:]]),
        like(spectrum, overlap),
        rotation.T @ xp.concat([first.cross, second.cross]),
        _resolution(spectrum),
    )


def _resolution(spectrum: Array) -> float:
    eps = namespace(spectrum).finfo(spectrum.dtype).eps
    return float(eps * spectrum[0]) if len(spectrum) else 0.0
