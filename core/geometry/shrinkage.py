"""Ledoit-Wolf shrinkage, and the moments that it needs, which can be gathered block by block."""

from dataclasses import dataclass

import numpy as np

from core.numerics.device import Array, like, namespace, squared_norms, to_numpy
from core.numerics.moments import Moments, column_mean

GRAM_ROWS = 1024


def ledoit_wolf(n: Array, dim: int, trace: Array, square: Array, fourth: Array) -> np.ndarray:
    """The intensity ρ in Σ = (1 - ρ) S + ρ (tr S / d) I, elementwise over its arguments.

    S is the covariance of n rows, `square` is ‖S‖²_F and `fourth` the mean of ‖x - x̄‖⁴.
    ρ = min(1, ((fourth - square) / n) / (square - trace² / d)).
    """
    noise, spread = (fourth - square) / n, np.asarray(square - trace**2 / dim)
    intensity = np.divide(noise, spread, out=np.zeros(spread.shape), where=spread > 0)
    return intensity.clip(0, 1) * (dim > 1)


def squared_sum(matrix: Array) -> float:
    """‖matrix‖²_F, summed in float64."""
    return float(squared_norms(matrix).sum())


@dataclass(frozen=True)
class FourthMoments:
    """`second`, with third = Σ ‖x - x̄‖² (x - x̄) and fourth = Σ ‖x - x̄‖⁴."""

    second: Moments
    third: Array
    fourth: float

    @classmethod
    def of(cls, x: Array, y: Array) -> "FourthMoments":
        centred = x - column_mean(x)
        norms = squared_norms(centred)
        return cls(Moments.of(x, y), like(norms, x) @ centred, float(norms @ norms))

    def __add__(self, other: "FourthMoments") -> "FourthMoments":
        second = Moments.merge([self.second, other.second])
        ours, theirs = self._about(second.mean_x), other._about(second.mean_x)
        return FourthMoments(second, ours[0] + theirs[0], ours[1] + theirs[1])

    @property
    def trace(self) -> float:
        xp = namespace(self.third)
        return float(xp.sum(xp.linalg.diagonal(self.second.xx), dtype=xp.float64))

    @property
    def intensity(self) -> float:
        n, square = self.second.n, squared_sum(self.second.xx)
        return float(
            ledoit_wolf(n, len(self.third), self.trace / n, square / n**2, self.fourth / n)
        )

    def _about(self, centre: Array) -> tuple[Array, float]:
        """(third, fourth) with `centre` in the place of x̄."""
        n, shift = self.second.n, self.second.mean_x - centre
        length, stretched = float(shift @ shift), self.second.xx @ shift
        third = self.third + 2 * stretched + (self.trace + n * length) * shift
        crossed = 4 * float(shift @ (self.third + stretched))
        return third, self.fourth + crossed + 2 * length * self.trace + n * length**2


def resampled_shrinkage(rows: Array, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(ρ, tr S) of each resample of centred `rows` (n, d), with `weights` (draws, n) its counts.

    No d x d matrix is formed: ‖Σ wᵢ xᵢxᵢᵀ‖²_F = Σ wᵢ wⱼ (xᵢ·xⱼ)², so one pass over the rows'
    Gram matrix serves every draw.
    """
    xp, counts = namespace(rows), weights.sum(axis=1)
    size = float(xp.max(xp.abs(rows))) or 1.0  # so that no fourth power leaves float32's range
    rows, shares = rows / size, weights / np.maximum(counts, 1)[:, None]
    placed = like(shares, rows)
    means = placed @ rows
    along, lengths = to_numpy(means @ rows.T).astype(np.float64), squared_norms(means)
    norms = squared_norms(rows) - 2 * along + lengths[:, None]
    square = lengths**2 - 2 * (shares * along**2).sum(axis=1)
    for start in range(0, len(rows), GRAM_ROWS):
        stop = min(start + GRAM_ROWS, len(rows))
        gram = rows[:stop] @ rows[start:stop].T
        gram *= gram
        gram[:start] *= 2  # for the blocks across the diagonal
        products = (placed[:, :stop] @ gram) * placed[:, start:stop]
        square += to_numpy(xp.sum(products, axis=1, dtype=xp.float64))
    trace, fourth = (shares * norms).sum(axis=1), (shares * norms**2).sum(axis=1)
    return ledoit_wolf(np.maximum(counts, 1), rows.shape[1], trace, square, fourth), trace * size**2
