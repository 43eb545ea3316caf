"""Centred second moments, accumulated block by block and merged without cancellation."""

from collections.abc import Iterable
from dataclasses import dataclass

from core.numerics.device import Array, like, namespace
from core.numerics.lapack import eigh


def column_mean(rows: Array) -> Array:
    """The mean row, summed in float64."""
    xp = namespace(rows)
    return like(xp.sum(rows, axis=0, dtype=xp.float64) / len(rows), rows)


@dataclass(frozen=True)
class Moments:
    """Of n rows x (d) and y (k): their means, xx = Σ (x - x̄)(x - x̄)ᵀ and xy = Σ (x - x̄)(y - ȳ)ᵀ."""

    n: int
    mean_x: Array
    mean_y: Array
    xx: Array
    xy: Array

    @classmethod
    def of(cls, x: Array, y: Array | None = None) -> "Moments":
        y = x[:, :0] if y is None else y
        mean_x, mean_y = column_mean(x), column_mean(y)
        centred = x - mean_x
        return cls(len(x), mean_x, mean_y, centred.T @ centred, centred.T @ (y - mean_y))

    @classmethod
    def merge(cls, parts: Iterable["Moments"]) -> "Moments":
        """The moments of all the parts' rows. Holds one part at a time."""
        total = MomentSum()
        for part in parts:
            total.add(part)
        return total.finished()


class MomentSum:
    """The sum of parts' moments, plus the scatter of their means.

    Parts are only ever added. Taking a fold away from a total would lose every digit whenever
    that fold held an outlier.
    """

    def __init__(self) -> None:
        self._means: list[tuple[int, Array, Array]] = []

    def add(self, part: Moments) -> None:
        if not self._means:
            xp = namespace(part.xx)
            self._xx, self._xy = xp.asarray(part.xx, copy=True), xp.asarray(part.xy, copy=True)
        else:
            self._xx += part.xx
            self._xy += part.xy
        self._means.append((part.n, part.mean_x, part.mean_y))

    def finished(self) -> Moments:
        """Hands over its arrays, so call it once."""
        counts, means_x, means_y = zip(*self._means, strict=True)
        xx, xy, xp = self._xx, self._xy, namespace(self._xx)
        del self._xx, self._xy
        weights = like([float(count) for count in counts], xx)
        x, y = xp.stack(means_x), xp.stack(means_y)
        mean_x, mean_y = weights @ x / sum(counts), weights @ y / sum(counts)
        if len(counts) > 1:
            weighted = (x - mean_x).T * weights
            xx += weighted @ (x - mean_x)
            xy += weighted @ (y - mean_y)
        return Moments(sum(counts), mean_x, mean_y, xx, xy)


def resolution(rising: Array) -> Array:
    """The size up to which a scatter matrix's eigenvalues are rounding."""
    xp = namespace(rising)
    # In float64 a wide margin is free. In float32 it would cost real directions.
    margin = len(rising) if rising.dtype == xp.float64 else 1
    return margin * xp.finfo(rising.dtype).eps * rising[-1]


def spectrum_of(scatter: Array) -> tuple[Array, Array]:
    """The eigenvalues of a scatter matrix that stand above rounding, falling, and their vectors."""
    xp = namespace(scatter)
    values, vectors = eigh(scatter)
    kept = int(xp.sum(values > resolution(values)))
    falling = xp.arange(len(values) - 1, len(values) - 1 - kept, -1, device=values.device)
    return values[falling], vectors.T[falling].T


@dataclass(frozen=True)
class Components:
    """Principal components: `vectors` (d, r) are orthonormal columns, by falling `variance`."""

    mean: Array
    variance: Array
    vectors: Array

    @classmethod
    def of(cls, moments: Moments) -> "Components":
        values, vectors = spectrum_of(moments.xx)
        return cls(moments.mean_x, values / moments.n, vectors)
