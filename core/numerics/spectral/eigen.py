"""Eigenvalues of real non-symmetric matrices: finding the largest, and matching two spectra.

All of it runs on the host, where LAPACK and ARPACK are.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.sparse.linalg as sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from core.numerics.lapack import eig

# Up to this size every eigenvalue is found. Beyond it Arnoldi's method finds the largest, where it
# is the faster: where they are few, and the last of them is well short of the first.
DENSE_SIZE = 1024
LEAST_FOUND = 48
SIZE_PER_FOUND = 22
MOST_FLATNESS = 0.85
MOST_RESTARTS = 30
DENSE_NORM_SIZE = 64
PLAIN_ASSIGNMENT_SIZE = 256
# Spectra are their own mirror images, so matchings tie. Turning one by this angle picks the same
# matching in any solver.
TIE_ANGLE = 1e-7


def falling(values: np.ndarray) -> np.ndarray:
    """The order of falling modulus. Of a conjugate pair, the upper one is first."""
    return np.lexsort([-values.imag, -values.real, -np.abs(values)])


def conjugates(values: np.ndarray) -> np.ndarray:
    """The position of each value's conjugate: its own if it is real."""
    own = np.lexsort([values.imag, values.real])
    partner = np.empty(len(values), int)
    partner[own] = np.lexsort([-values.imag, values.real])
    return partner


@dataclass(frozen=True)
class Eigen:
    """Every eigenvalue whose modulus is above `floor`, falling, and perhaps their `vectors`
    (size, k). With a floor of 0, all the others are exactly 0."""

    values: np.ndarray
    vectors: np.ndarray
    floor: float

    @classmethod
    def deepening(
        cls, matrix: np.ndarray, like: np.ndarray, floor: float, vectors: bool
    ) -> Iterator["Eigen"]:
        """Ever more of them: a few, then about those above `floor`, and last of all every one.

        The matrix has at most as many non-zero eigenvalues as the falling `like`, and similar ones.
        """
        moduli = np.append(np.abs(like), 0)
        needed = round(1.5 * (moduli >= floor).sum())
        for count in sorted({min(n, len(like)) for n in (LEAST_FOUND, max(needed, LEAST_FOUND))}):
            large = len(matrix) > max(DENSE_SIZE, SIZE_PER_FOUND * count)
            if large and moduli[count] < MOST_FLATNESS * moduli[0]:
                with suppress(sparse.ArpackError):
                    yield cls._largest(matrix, count, complete=count == len(like))
        values, columns = eig(matrix, vectors)
        order = falling(values)[: len(like)]
        yield cls(values[order].astype(complex), columns[:, order], 0.0)

    @classmethod
    def _largest(cls, matrix: np.ndarray, count: int, complete: bool) -> "Eigen":
        scale = np.abs(matrix).max()  # ARPACK's tolerance is absolute for small eigenvalues
        tolerance = 100 * np.finfo(matrix.dtype).eps
        values, columns = sparse.eigs(
            matrix / scale, count, ncv=3 * count + 8, tol=tolerance, maxiter=MOST_RESTARTS, rng=0
        )
        values = scale * values.astype(complex)
        floor = 0.0 if complete else float(np.abs(values).min())
        order = falling(values)[: (np.abs(values) > floor).sum()]  # never half of a pair
        return cls(values[order], columns[:, order], floor)

    def matched_to(self, reference: np.ndarray) -> np.ndarray:
        """For each of the falling `reference`, the position of its own one of `values`, or -1
        where that is at or below the floor. The matching has the least sum of squared distances,
        those to an eigenvalue that was not found being counted to the floor."""
        sought = reference[: 2 * len(self.values) + 2] if self.floor else reference
        to_floor = np.maximum(np.abs(sought) - self.floor, 0)
        unfound = np.repeat(to_floor[:, None], len(sought) - len(self.values), axis=1)
        turned = self.values * np.exp(1j * TIE_ANGLE)
        points = (np.column_stack([one.real, one.imag]) for one in (sought, turned))
        costs = np.hstack([cdist(*points, "sqeuclidean"), unfound**2])
        own = np.full(len(reference), -1)
        own[: len(sought)] = least_assignment(costs)
        return np.where(own < len(self.values), own, -1)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The values that `matched_to` chose; NaN for one that was not found."""
        return np.append(self.values, np.nan if self.floor else 0.0)[positions]


def least_assignment(costs: np.ndarray) -> np.ndarray:
    """Each row's column in the assignment of least total, for square costs."""
    if len(costs) <= PLAIN_ASSIGNMENT_SIZE:
        return linear_sum_assignment(costs)[1]
    # The solver adds one row at a time, and neighbours that follow each other displace long chains.
    order = np.random.default_rng(0).permutation(len(costs))
    return linear_sum_assignment(balanced(costs[order]))[1][np.argsort(order)]


def balanced(costs: np.ndarray) -> np.ndarray:
    """Square costs less a number per row and one per column, which moves no best assignment.

    A few Sinkhorn steps put those numbers near the solver's own, and so spare most of its search.
    """
    if not (softness := costs.mean() / 10):
        return costs
    costs, kernel = costs.copy(), np.empty(costs.shape, np.float32)
    for _ in range(4):
        costs -= costs.min(axis=1, keepdims=True)
        costs -= costs.min(axis=0)
        np.divide(costs, -softness, out=kernel)
        np.exp(kernel.clip(min=-40, out=kernel), out=kernel)
        columns: np.ndarray = np.ones(len(costs), np.float32)
        for _ in range(40):
            columns = 1 / ((rows := 1 / (kernel @ columns)) @ kernel)
        costs -= softness * np.log(rows)[:, None].astype(float)
        costs -= softness * np.log(columns).astype(float)
        softness /= 6
    return costs


def clusters(values: np.ndarray, link: float) -> list[np.ndarray]:
    """Positions of the values that chains of steps shorter than `link` join, with conjugates
    together, in the order of their first members. Those that are joined to 0 are left out."""
    upper = np.append(values.real + 1j * np.abs(values.imag), 0)
    _, labels = connected_components(np.abs(upper[:, None] - upper) < link, directed=False)
    return [np.flatnonzero(labels == own) for own in dict.fromkeys(labels) if own != labels[-1]]


def real_span(vectors: np.ndarray) -> np.ndarray:
    """Orthonormal real columns (d, k) for k complex vectors that are closed under conjugation."""
    unit = vectors / np.linalg.norm(vectors, axis=0)
    parts = np.hstack([unit.real, unit.imag])
    return np.linalg.svd(parts, full_matrices=False).U[:, : vectors.shape[1]]


def product_norm(first: np.ndarray, second: np.ndarray) -> float:
    """‖first @ second‖₂ of factors (d, r) and (r, d), without forming a large product."""
    if len(first) <= DENSE_NORM_SIZE:
        return float(np.linalg.norm(first @ second, 2))
    product = sparse.aslinearoperator(first) @ sparse.aslinearoperator(second)
    start = np.random.default_rng(0).standard_normal(len(first)).astype(first.dtype)
    if not (scale := np.linalg.norm(product @ start)):
        return 0.0
    largest = sparse.svds(product / scale, 1, tol=1e-3, v0=start, return_singular_vectors=False)
    return float(scale * largest[0])
