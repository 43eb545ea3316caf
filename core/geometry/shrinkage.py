"""Ledoit-Wolf shrinkage, and the moments that it needs, which can be gathered block by block."""

from dataclasses import dataclass

import numpy as np

from core.numerics.device import Array, like, namespace, squared_norms
from core.numerics.moments import Moments, column_mean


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
