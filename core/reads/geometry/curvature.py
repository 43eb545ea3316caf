"""The Hessian of the `mlp` context map's read-out of a direction, averaged over held-out rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from core.fits.nonlinear.residuals import REACH
from core.fits.nonlinear.rungs import Correction, corrections
from core.numerics.device import Array, to_numpy
from core.numerics.spectral.lanczos import Products
from core.study.study import Study


@dataclass(frozen=True)
class Curvature:
    """One fold's mean Hessian, H = P T Pᵀ, on the host.

    The network reads the `coordinates` u = R tanh(c / R) (rows, k) of c = x P, and each unit has
    the input a = u·w + b. With r its weight in the read-out, and s = du/dc,
    T = Σ r mean(φ''(a) (s∘w)(s∘w)ᵀ) + diag(Σ r w∘mean(φ'(a) d²u/dc²)).
    The means do not depend on the direction that is read out. As s stays near 1, the first
    leaves out the term that is quadratic in s - mean s.
    """

    projection: np.ndarray  # P (d, k)
    coordinates: np.ndarray
    readout: np.ndarray  # (h, d): from units to the answer
    sloped: np.ndarray  # (k, h): w∘mean s
    curved: np.ndarray  # (k, h): w∘mean(φ'' (s - ½ mean s))
    bounded: np.ndarray  # (k, h): w∘mean(φ' d²u/dc²)

    @classmethod
    def of(cls, correction: Correction, blocks: Iterable[Array]) -> "Curvature":
        """Over the inputs in `blocks`, which are centred as the correction takes them."""
        encoder, network = correction.encoder, correction.network
        weight, bias = _host(network.weight), _host(network.bias)
        encoded = np.concatenate([_host(encoder(x)) for x in blocks])
        before = encoded @ weight + bias
        gate = np.tanh(before)  # φ(a) = a (1 + tanh a)
        first = 1 + gate + before * (1 - gate**2)
        second = 2 * (1 - gate**2) * (1 - before * gate)
        slopes = 1 - (encoded / REACH) ** 2
        mean_slope = slopes.mean(axis=0)
        return cls(
            projection=_host(encoder.projection),
            coordinates=encoded - encoded.mean(axis=0),
            readout=_host(network.readout) @ _host(correction.outputs),
            sloped=weight * mean_slope[:, None],
            curved=weight * ((slopes - mean_slope / 2).T @ second) / len(encoded),
            bounded=weight * ((-2 * encoded * slopes / REACH**2).T @ first) / len(encoded),
        )

    def along(self, direction: np.ndarray) -> np.ndarray:
        """T (k, k), for the read-out of this answer direction (d,)."""
        weights = self.readout @ direction
        half = (self.curved * weights) @ self.sloped.T
        return half + half.T + np.diag(self.bounded @ weights)

    def quadratic(self, core: np.ndarray) -> np.ndarray:
        """What the curvature T alone adds to each row's prediction, less its mean."""
        form = ((self.coordinates @ core) * self.coordinates).sum(axis=1) / 2
        return form - form.mean()


def fold_curvatures(study: Study) -> list[Curvature]:
    """Each fold's network, on the rows that it scores. Builds on `fitted_networks` of context."""
    return [
        Curvature.of(correction, (x for _, x in study.contexts.blocks(test)))
        for correction, test in zip(
            corrections(study, "context", "mlp"), study.split.test, strict=True
        )
    ]


def summed_products(sides: Sequence[np.ndarray], cores: Sequence[np.ndarray]) -> Products:
    """Products with Σ side core sideᵀ, which is never formed."""
    return lambda vectors: sum(
        (side @ (core @ (side.T @ vectors)) for side, core in zip(sides, cores, strict=True)),
        np.zeros_like(vectors),
    )


def _host(array: Array) -> np.ndarray:
    return to_numpy(array).astype(np.float64)
