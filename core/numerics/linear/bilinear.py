"""The model y = A p + B q + Σᵢ (uᵢᵀp)(vᵢᵀq) wᵢ, fitted by alternating least squares.

A and B are a ridge fit, and are solved exactly at every step, so that with no channel the model
is that ridge fit. The channels minimise the mean squared error plus decay (‖U‖² + ‖V‖² + ‖W‖²),
which sends a channel that is too weak to exactly zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.numerics.device import Array, Device, add_by, like, namespace, sum_by, to_numpy
from core.numerics.lapack import eigh

# A fit has converged when a step lowers its objective by less than this share.
LEAST_PROGRESS = 1e-4
OVERLAP_ROWS = 8192


@dataclass(frozen=True)
class Factor:
    """The m distinct prefixes, or queries. `linear` (m, s) is each one's part in the ridge fit's
    coordinates. Channels read `coordinates` (m, k), whose columns are about uncorrelated and have
    this `variance` (k,), of at most 1."""

    linear: Array
    coordinates: Array
    variance: Array


@dataclass(frozen=True)
class BilinearTerms:
    """`reads` are U (k_prefix, r) and V (k_query, r), and `writes` is W (r, outputs)."""

    reads: tuple[Array, ...]
    writes: Array
    converged: bool = True

    @property
    def rank(self) -> int:
        return len(self.writes)

    def only(self, chosen: np.ndarray) -> "BilinearTerms":
        at = like(chosen, self.writes)
        return replace(self, reads=tuple(u[:, at] for u in self.reads), writes=self.writes[at])


class Cells:
    """Some rows: each one's entry in the prefix factor and in the query factor, and its answer."""

    def __init__(self, factors: Sequence[Factor], codes: Sequence[np.ndarray], y: Array) -> None:
        self.factors, self.codes, self.y = factors, codes, y
        self.at = [like(entries, y) for entries in codes]

    def __len__(self) -> int:
        return len(self.y)

    def only(self, positions: np.ndarray) -> "Cells":
        codes = [entries[positions] for entries in self.codes]
        return Cells(self.factors, codes, self.y[like(positions, self.y)])

    def sums(self, side: int, values: Array) -> Array:
        """Of `values` (rows, r) by prefix (side 0) or by query (side 1)."""
        return sum_by(values, self.at[side], len(self.factors[side].linear))

    def gains(self, side: int, reads: Array) -> Array:
        """uᵢᵀp (side 0) or vᵢᵀq (side 1) of each row: (rows, r)."""
        return (self.factors[side].coordinates @ reads)[self.at[side]]

    def products(self, channels: BilinearTerms) -> Array:
        return self.gains(0, channels.reads[0]) * self.gains(1, channels.reads[1])


class Additive:
    """The ridge fit A p + B q + intercept on some cells, to any values (rows, m) that they have."""

    def __init__(self, cells: Cells, penalty: float) -> None:
        device = Device.of(cells.y)
        exact, xp, tables = device.at("float64"), device.xp, []
        normal = penalty * exact.eye(cells.factors[0].linear.shape[1])
        for factor, entries in zip(cells.factors, cells.codes, strict=True):
            table = exact.put(factor.linear)
            counts = exact.put(np.bincount(entries, minlength=len(table)).astype(float))
            tables.append(table - counts @ table / len(cells))
            normal += (tables[-1].T * counts) @ tables[-1]
        overlap = tables[0].T @ _summed_by_prefix(cells, tables[1])
        whitening = xp.linalg.inv(xp.linalg.cholesky(normal + overlap + overlap.T)).T
        self._cells, self._tables = cells, [device.put(table @ whitening) for table in tables]

    def fitted(self, values: Array, on: Cells) -> Array:
        """The fit to `values`, at the rows of `on`."""
        weights = sum(t.T @ self._cells.sums(side, values) for side, t in enumerate(self._tables))
        prefix, query = (table @ weights for table in self._tables)
        prefix += namespace(values).mean(values, axis=0)
        return prefix[on.at[0]] + query[on.at[1]]


def _summed_by_prefix(cells: Cells, per_query: Array) -> Array:
    total = Device.of(per_query).zeros(len(cells.factors[0].linear), per_query.shape[1])
    for start in range(0, len(cells), OVERLAP_ROWS):
        run = slice(start, start + OVERLAP_ROWS)
        add_by(total, per_query[cells.at[1][run]], cells.codes[0][run])
    return total


class Problem:
    """Channels for the residuals of the additive fit, which are scaled to a mean square of 1."""

    def __init__(self, cells: Cells, penalty: float) -> None:
        self.cells, self.additive = cells, Additive(cells, penalty)
        self.device, self.xp = Device.of(cells.y), namespace(cells.y)
        residuals = cells.y - self.additive.fitted(cells.y, cells)
        self.scale = float(self.xp.linalg.vector_norm(residuals)) / len(cells) ** 0.5 or 1.0
        self.residuals = residuals / self.scale

    def start(self, rank: int, rng: np.random.Generator) -> BilinearTerms:
        """Random mixtures of the inputs, which no choice of their coordinates' signs changes."""
        reads, factors = [], self.cells.factors
        rank = rank if all(self.xp.any(factor.variance > 0) for factor in factors) else 0
        for factor in factors:
            weights = self.device.put(rng.standard_normal((len(factor.coordinates), rank)))
            mixture = factor.coordinates.T @ weights
            reads.append(mixture / self.xp.linalg.vector_norm(mixture, axis=0))
        return BilinearTerms(tuple(reads), self.device.zeros(rank, self.cells.y.shape[1]))

    def predict(self, channels: BilinearTerms, on: Cells) -> Array:
        """The answers (rows, outputs) of the rows of `on`."""
        writes = self.scale * channels.writes
        rest = self.cells.y - self.cells.products(channels) @ writes
        return self.additive.fitted(rest, on) + on.products(channels) @ writes

    def fit(self, channels: BilinearTerms, decay: float, most_steps: int) -> BilinearTerms:
        """Descend from these channels. Those that survive come back by falling strength."""
        xp, n, last, converged = self.xp, len(self.cells), np.inf, False
        for step in range(most_steps + 1):
            gains = [self.cells.gains(side, u) for side, u in enumerate(channels.reads)]
            products = gains[0] * gains[1]
            net = products - self.additive.fitted(products, self.cells)
            gram, cross = products.T @ net / n, products.T @ self.residuals / n
            writes = xp.linalg.solve(gram + decay * self.device.eye(channels.rank), cross)
            terms = [writes * cross, *(u**2 for u in channels.reads)]
            explained, *sizes = to_numpy(xp.stack(list(map(xp.sum, terms)))).tolist()
            objective = 1 - explained + decay * sum(sizes)
            channels = BilinearTerms(channels.reads, writes)
            converged = last - objective < LEAST_PROGRESS * max(objective, decay)
            if converged or step == most_steps or not channels.rank:
                break
            last, channels = objective, self._stepped(channels, gains, net, decay)
        strength = to_numpy(xp.linalg.diagonal(gram) * xp.sum(writes**2, axis=1))
        ordered = channels.only(np.argsort(-strength, kind="stable"))
        return replace(ordered, converged=converged or not channels.rank)

    def _stepped(
        self, channels: BilinearTerms, gains: list[Array], net: Array, decay: float
    ) -> BilinearTerms:
        """Improve U and then V. In a complete crossing the curvature in U is the Kronecker product
        of the prefixes' covariance and an r x r matrix. That gives the direction, and the exact
        curvature along it gives the step."""
        n, reads = len(self.cells), list(channels.reads)
        overlap = channels.writes @ channels.writes.T
        pull = self.residuals @ channels.writes.T - net @ overlap
        for side, factor in enumerate(self.cells.factors):
            other = gains[1 - side]
            slope = factor.coordinates.T @ self.cells.sums(side, pull * other) / n
            slope -= decay * reads[side]
            values, vectors = eigh(other.T @ other / n * overlap)
            direction = (slope @ vectors / (factor.variance[:, None] * values + decay)) @ vectors.T
            moved = self.cells.gains(side, direction)
            change = moved * other
            spread = change @ overlap
            curvature = _inner(change, spread) / n + decay * _inner(direction, direction)
            length = _inner(slope, direction) / (curvature + (curvature == 0))
            reads[side] = reads[side] + length * direction
            gains[side] += length * moved
            pull -= length * spread
        return _balanced(BilinearTerms(tuple(reads), channels.writes), decay)


def _inner(first: Array, second: Array) -> Array:
    xp = namespace(first)
    return xp.reshape(first, (-1,)) @ xp.reshape(second, (-1,))


def _balanced(channels: BilinearTerms, decay: float) -> BilinearTerms:
    """The same model at the least penalty, where ‖u‖ = ‖v‖ = ‖w‖. No stationary channel has that
    norm below `decay`, so one that does is on its way to zero, and is dropped."""
    xp = namespace(channels.writes)
    parts = [*channels.reads, channels.writes.T]
    norms = to_numpy(xp.stack([xp.linalg.vector_norm(part, axis=0) for part in parts]))
    common = np.cbrt(norms.prod(axis=0))
    alive = common > decay
    factors = like(common / np.where(alive, norms, 1.0), channels.writes)
    u, v, w = (part * factor for part, factor in zip(parts, factors, strict=True))
    balanced = BilinearTerms((u, v), w.T)
    return balanced if alive.all() else balanced.only(np.flatnonzero(alive))
