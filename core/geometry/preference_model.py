"""The model logit(x beats y) = w·(x - y) + xᵀAy, with A = Σ (uᵢvᵢᵀ - vᵢuᵢᵀ) kept as its planes.

Its parameters are the columns w, u₁, v₁, u₂, v₂ … of one (r, 1 + 2 planes) array.
"""

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special

from core.numerics.device import Array, like, to_numpy

MOST_ITERATIONS = 60
LOSS_TOLERANCE = 1e-5
POWER_STEPS = 10
# About the loss's curvature along a whitened coordinate.
CURVATURE = 0.25


def logits(scores: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each pair's logit that its first item wins, from the items' scores on the parameters."""
    return _logits(scores.take(pairs[:, 0], axis=0), scores.take(pairs[:, 1], axis=0))


def _logits(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    cyclic = np.einsum("ij,ij->i", x[:, 1::2], y[:, 2::2])
    return x[:, 0] - y[:, 0] + cyclic - np.einsum("ij,ij->i", x[:, 2::2], y[:, 1::2])


def losses(margins: np.ndarray) -> np.ndarray:
    return -scipy.special.log_expit(margins)


class Likelihood:
    """The mean logistic loss of (winner, loser) `pairs` of the whitened `items` (n, r).

    Products with `items` run on their device; all that is per pair is small, and on the host.
    """

    def __init__(self, items: Array, pairs: np.ndarray) -> None:
        self.items, self.pairs = items, pairs
        columns, shape = np.arange(len(pairs)), (len(items), len(pairs))
        self._wins, self._defeats = (
            scipy.sparse.csr_array((np.ones(len(pairs)), (side, columns)), shape)
            for side in pairs.T
        )

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        return to_numpy(self.items @ like(parameters, self.items)).astype(np.float64)

    def minimum(self, start: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """The parameters θ near `start` that minimise the loss + ½ Σ penalties θ², by L-BFGS."""
        step = (CURVATURE + penalties) ** -0.5

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = flat.reshape(start.shape) * step
            loss, gradient = self.loss_and_gradient(parameters)
            pull = penalties * parameters
            return loss + (pull * parameters).sum() / 2, ((gradient + pull) * step).ravel()

        options = {"maxiter": MOST_ITERATIONS, "ftol": LOSS_TOLERANCE}
        found = scipy.optimize.minimize(
            objective, (start / step).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return found.x.reshape(start.shape) * step

    def loss_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scores = self.scores(parameters)
        x, y = (scores.take(side, axis=0) for side in self.pairs.T)
        margins = _logits(x, y)
        slopes = -scipy.special.expit(-margins)[:, None] / len(margins)
        per_item = self._wins @ (slopes * _partners(y)) - self._defeats @ (slopes * _partners(x))
        return float(losses(margins).mean()), self._gathered(per_item)

    def steepest_plane(
        self, parameters: np.ndarray, reach: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """The plane (r, 2) whose addition lowers the loss fastest, with coordinates weighted by
        `reach` (r,), and that rate: the penalty above which the plane would not be added."""
        surprise = scipy.special.expit(-logits(self.scores(parameters), self.pairs))
        upsets = (self._wins * (surprise / len(surprise))) @ self._defeats.T
        skew, weights = upsets - upsets.T, reach[:, None]
        image = weights * self._gathered(rng.standard_normal((len(self.items), 1)))
        for _ in range(POWER_STEPS + 1):
            vector = image / (np.linalg.norm(image) or 1.0)
            image = weights * self._gathered(skew @ self.scores(weights * vector))
        rate = float(np.linalg.norm(image))
        return weights * np.hstack([image / (rate or 1.0), vector]), rate

    def _gathered(self, per_item: np.ndarray) -> np.ndarray:
        return to_numpy(like(per_item.T, self.items) @ self.items).T.astype(np.float64)


def _partners(other: np.ndarray) -> np.ndarray:
    """The logit's derivative in one item's scores, given those of the item that it meets."""
    partners = np.ones_like(other)
    partners[:, 1::2], partners[:, 2::2] = other[:, 2::2], -other[:, 1::2]
    return partners
