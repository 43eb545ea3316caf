"""How much of a subspace's image lies outside it, on held-out rows and in bootstrap refits."""

from dataclasses import dataclass

import numpy as np

from core.fits.linear.bootstrap_refits import Factored, map_refits
from core.fits.linear.ridge_fits import whole_fit
from core.numerics.device import Array, like, namespace, squared_norms, to_numpy
from core.numerics.linear.patterns import covariance_root
from core.numerics.ratios import ratio
from core.numerics.row_array import RowArray
from core.numerics.spectral.eigen import real_span
from core.numerics.spectral.subspaces import orthonormal
from core.operators.modes import Modes
from core.operators.operator import is_imported, operator_of
from core.operators.truncation import Truncation
from core.scoring.predictions import held_out
from core.study.imported import has_new_rows
from core.study.row_arrays import stored
from core.study.states import batches
from core.study.study import Study


@dataclass(frozen=True)
class Escape:
    """Shares of the image that lie outside, in scaled coordinates.

    `held_out` (subspaces,) is that of each fold's own subspaces, and `net` the same without the
    held-out rows' sampling noise. `least` is what would be left if all of that noise pointed the
    same way as the escape. `null` (draws, subspaces) is that of random ones of the same
    dimensions, drawn with the covariance of the inputs."""

    held_out: np.ndarray
    net: np.ndarray
    least: np.ndarray
    null: np.ndarray

    @classmethod
    def of(cls, truncation: Truncation, modes: Modes, members: list[np.ndarray]) -> "Escape":
        """`members` are the modes of each subspace. They may be a truncated map's, but the image
        is always that under the whole map."""
        study, arm = truncation.study, truncation.arm
        found, noise = np.zeros((2, len(members), 2))
        null, sizes = np.zeros((study.settings.draws, len(members), 2)), list(map(len, members))
        if not members or not has_new_rows(study):
            return cls(_share(found), _share(found), _share(found), _share(null))
        random = _random_bases(study, arm, max(sizes))
        for fold in study.each(study.split.scoring_folds):
            operator = truncation.of(Factored.of(operator_of(study, arm).fold_fits[fold]))
            bases = _matched_bases(study, operator, modes, members)
            held = _HeldOutMap.of(study, arm, fold, bases)
            found[[at not in bases for at in range(len(members))]] = np.nan
            for at, basis in bases.items():
                found[at] += held.escapes(basis[None], [sizes[at]])[0, 0]
                noise[at] += held.noise(basis, at)
            for run in batches(np.arange(len(null)), random.shape[1]):
                vectors = study.device.xp.reshape(random[run], (len(run), max(sizes), -1))
                null[run] += held.escapes(vectors.mT, sizes)
        least = ratio((found[:, 0] ** 0.5 - noise[:, 0] ** 0.5).clip(0) ** 2, found[:, 1])
        return cls(_share(found), _share(found - noise).clip(0, 1), least, _share(null))


def refit_escape(study: Study, arm: str, bases: list[np.ndarray]) -> np.ndarray:
    """In the median refit, the share of ‖WQ‖² that lies outside each subspace Q."""
    if is_imported(study) or not bases:
        return np.full(len(bases), np.nan)
    columns, whole = [study.device.put(basis) for basis in bases], Truncation.whole(study, arm)

    def outside(refit: Factored) -> list[np.ndarray]:
        operator = whole.of(refit)
        return [_outside(basis[None], (operator @ basis)[None]) for basis in columns]

    sums = list(map_refits(study, arm, outside))
    return np.median(_share(np.reshape(sums, (len(sums), len(bases), 2))), axis=0)


def _matched_bases(
    study: Study, operator: Factored, modes: Modes, members: list[np.ndarray]
) -> dict[int, Array]:
    """Orthonormal columns for each subspace whose modes all have a match in a fold's operator."""
    eigen, own = modes.found_in(operator.core.T, vectors=True)
    written, bases = to_numpy(operator.coefficients).T, {}
    for at, matched in enumerate(own[cluster] for cluster in members):
        if (matched >= 0).all():
            h = eigen.vectors[:, matched]
            bases[at] = study.device.put(real_span(written @ h.real + 1j * (written @ h.imag)))
    return bases


def _random_bases(study: Study, arm: str, size: int) -> RowArray:
    """Per draw, `size` orthonormal vectors end to end. The first k are a draw of dimension k."""
    rng, device, dim = study.rng("random subspaces"), study.device, study.store.dim
    root = covariance_root(whole_fit(study, arm)).T / Truncation.whole(study, arm).scale
    draws = np.arange(study.settings.draws)

    def drawn(run: np.ndarray) -> Array:
        shaped = device.put(rng.standard_normal((len(run) * size, len(root)))) @ root
        bases = orthonormal(device.xp.reshape(shaped, (len(run), size, dim)).mT)
        return device.xp.reshape(bases.mT, (len(run), size * dim))

    return stored(study, map(drawn, batches(draws, size * dim)), len(draws))


@dataclass(frozen=True)
class _HeldOutMap:
    """A fold's `operator`, with xx = XᵀX and xr = XᵀR of its held-out inputs and residuals.

    `flipped` holds QᵀXᵀR for each given basis Q, with half of the groups' residuals negated. What
    the groups share then cancels, and their sampling noise stays as large as it was.
    """

    operator: Factored
    xx: Array
    xr: Array
    flipped: dict[int, Array]

    @classmethod
    def of(cls, study: Study, arm: str, fold: int, bases: dict[int, Array]) -> "_HeldOutMap":
        fit, dim, device = operator_of(study, arm).fold_fits[fold], study.store.dim, study.device
        held = held_out(study, arm, study.settings.imported_map or "ridge")
        xx, xr, signs = device.zeros(dim, dim), device.zeros(dim, dim), _signs(study, fold)
        flipped = {at: device.zeros(basis.shape[1], dim) for at, basis in bases.items()}
        whole = Truncation.whole(study, arm)
        for _, rows, truth, predicted in held.fold_blocks(fold):
            x = (study.inputs(arm).take(rows) - fit.mean_x) / whole.scale
            residual = (truth - predicted) / whole.scale
            xx += x.T @ x
            xr += x.T @ residual
            for at, basis in bases.items():
                flipped[at] += (x @ basis * device.put(signs[rows, None])).T @ residual
        return cls(whole.of(Factored.of(fit)), xx, xr, flipped)

    def noise(self, basis: Array, at: int) -> np.ndarray:
        """(2,): what sampling noise adds to the `escapes` of the basis that was given as `at`."""
        slope = _inverse(basis.T @ self.xx @ basis) @ self.flipped[at]
        return _outside(basis[None], slope.T[None])[0]

    def escapes(self, bases: Array, sizes: list[int]) -> np.ndarray:
        """(n, sizes, 2) of `_outside`, for the first k columns Q of each of `bases` (n, d, most).

        The image is WQ as the held-out rows have it: the fold's own, plus the least-squares slope
        of the residuals on the inputs' coordinates in Q.
        """
        xp, (n, dim, most) = namespace(bases), bases.shape
        flat = xp.reshape(bases.mT, (n * most, dim))
        mapped, spread, slope = (
            xp.reshape(product, (n, most, dim))
            for product in ((self.operator @ flat.T).T, flat @ self.xx, flat @ self.xr)
        )
        gram, found = spread @ bases, {}
        for k in set(sizes):
            images = mapped[:, :k] + _inverse(gram[:, :k, :k]) @ slope[:, :k]
            found[k] = _outside(bases[:, :, :k], images.mT)
        return np.stack([found[k] for k in sizes], axis=1)


def _signs(study: Study, fold: int) -> np.ndarray:
    """±1 for each store row: -1 for a random half of the fold's held-out groups."""
    codes = next(iter(study.units.values()))
    groups = study.rng("halves", fold).permutation(np.unique(codes[study.split.test[fold]]))
    return np.where(np.isin(codes, groups[::2]), 1.0, -1.0)


def _inverse(gram: Array) -> Array:
    held = to_numpy(gram)
    rtol = held.shape[-1] * np.finfo(held.dtype).eps
    return like(np.linalg.pinv(held, rtol=rtol, hermitian=True), gram)


def _outside(bases: Array, images: Array) -> np.ndarray:
    """(n, 2): the squared size of each of `images` (n, d, k) outside its basis, and in all."""
    xp, beyond = namespace(images), images - bases @ (bases.mT @ images)
    parts = [squared_norms(xp.reshape(part, (len(part), -1))) for part in (beyond, images)]
    return np.stack(parts, axis=1)


def _share(sums: np.ndarray) -> np.ndarray:
    return ratio(sums[..., 0], sums[..., 1])
