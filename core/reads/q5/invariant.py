"""`invariant`: subspaces that the operator keeps closed, from clusters of its eigenvalues."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from pydantic import Field

from core.numerics.device import Array, like, namespace, squared_norms, to_numpy
from core.numerics.eigen import clusters, real_span
from core.numerics.subspaces import orthonormal
from core.protocol.bags import Factored, map_bags
from core.protocol.frames import frame_of, frame_task
from core.protocol.gate import Gate, certified
from core.protocol.imported import has_new_rows
from core.protocol.intervals import with_bounds
from core.protocol.map_gates import SIGNIFICANCE, directions_gate
from core.protocol.modes import GATE_THRESHOLDS, Modes, Stability, eigen_gate, mode_tasks
from core.protocol.nulls import p_value
from core.protocol.operator import is_imported, operator_gates, operator_of
from core.protocol.predictions import held_out
from core.protocol.settings import OperatorSettings
from core.protocol.spectrum_gates import null_band
from core.protocol.states import batches
from core.protocol.steps import TRAITS, Findings, read
from core.protocol.study import Study

MOST_LEAKAGE = 0.2
FILLS = {"dimension": 0, "mode_subspace": -1, "direction_subspace": -1}


class InvariantSettings(OperatorSettings):
    link: float = Field(
        0.1,
        ge=0.02,
        le=0.5,
        title="Cluster distance",
        description="Eigenvalues closer than this share of the spectral radius are one cluster.",
    )
    max_dimension: int = Field(
        64, ge=1, le=256, title="Largest subspace", description="Larger clusters are not examined."
    )


@read(
    "invariant",
    question="q5",
    asks="Which subspaces does the map keep closed?",
    settings=InvariantSettings,
    uses=TRAITS,
    builds_on=lambda study: [*mode_tasks(study), *(frame_task(study, arm) for arm in study.arms)],
    seconds=lambda study: 2 + study.store.dim**2 * (2.6e-10 * study.store.n_rows + 1e-5),
)
def invariant(study: Study) -> Findings:
    gates = [] if is_imported(study) else [directions_gate(study.split, "subspaces")]
    per_arm, gates = [], [*gates, *operator_gates(study)]
    for arm in study.each(study.arms):
        stability = Stability.of(study, arm)
        found = _leading_clusters(study, stability.modes)
        examined = [members for members in found if len(members) <= study.settings.max_dimension]
        per_arm.append(_of_arm(study, arm, stability.modes, examined))
        gates += [eigen_gate(stability, arm), _all_examined(len(found), len(examined), arm)]
    result = xr.concat(per_arm, "arm", data_vars="all", join="outer", fill_value=FILLS)
    result = result.assign_coords(arm=list(study.arms))
    permitted = certified(result, gates)
    closed = (result["leakage"] <= MOST_LEAKAGE) & (result["p_value"] <= SIGNIFICANCE)
    cases = [result["dimension"] == 0, ~permitted, closed, result["leakage"].notnull()]
    masks = [case.broadcast_like(closed).values for case in cases]
    verdicts = np.select(masks, ["none", "withheld", "almost invariant", "leaky"], "inconclusive")
    result = result.assign(verdict=(closed.dims, verdicts.astype(object)), certified=permitted)
    thresholds = GATE_THRESHOLDS | {"most_leakage": MOST_LEAKAGE, "significance": SIGNIFICANCE}
    return result.assign_attrs(thresholds), gates


def _leading_clusters(study: Study, modes: Modes) -> list[np.ndarray]:
    """Those with a leading mode, as the gate vouches for no other, and short of the whole space."""
    found = clusters(modes.values, study.settings.link * modes.radius) if modes.radius else []
    return [own for own in found if modes.leading[own].any() and len(own) < study.store.dim]


def _of_arm(study: Study, arm: str, modes: Modes, members: list[np.ndarray]) -> xr.Dataset:
    dim, (names, traits) = study.store.dim, study.traits
    bases = [modes.schur.subspace(modes.positions[own]).astype(float) for own in members]
    sizes = np.array([len(own) for own in members], int)
    leakage, null = _held_out_leakage(study, arm, modes, members)
    values, mode_subspace = np.pad(modes.values, (0, dim - len(modes.values))), np.full(dim, -1)
    for subspace, own in enumerate(members):
        mode_subspace[own] = subspace
    overlap = [((basis.T @ traits) ** 2).sum(axis=0) for basis in bases]
    directions = np.hstack([np.empty((dim, 0)), *(_canonical(basis) for basis in bases)])
    return xr.Dataset(
        {
            "dimension": ("subspace", sizes),
            "eigenvalue_real": ("subspace", [values[own].real.mean() for own in members]),
            "eigenvalue_imag": ("subspace", [np.abs(values[own].imag).mean() for own in members]),
            "leakage": ("subspace", leakage),
            "null_leakage": with_bounds("subspace", null_band(null)),
            "p_value": ("subspace", p_value(-leakage, -null)),
            "bag_leakage": ("subspace", _bag_leakage(study, arm, bases)),
            "trait_overlap": (("subspace", "trait"), np.reshape(overlap, (len(bases), len(names)))),
            "chance_overlap": ("subspace", sizes / dim),
            "mode_subspace": ("mode", mode_subspace),
            "basis": (("direction", "dim"), directions.T),
            "direction_subspace": ("direction", np.repeat(np.arange(len(sizes)), sizes)),
        },
        {"subspace": np.arange(len(sizes)), "direction": np.arange(sizes.sum()), "trait": names},
    )


def _canonical(basis: np.ndarray) -> np.ndarray:
    """Orthonormal columns that depend on the subspace alone: fixed vectors, projected on it."""
    fixed = np.random.default_rng(0).standard_normal(basis.shape)
    rotation, triangle = np.linalg.qr(basis.T @ fixed)
    return basis @ rotation * np.sign(np.diagonal(triangle))


def _bag_leakage(study: Study, arm: str, bases: list[np.ndarray]) -> np.ndarray:
    """In the median bag, the share of ‖WQ‖² that lies outside each subspace Q."""
    if is_imported(study):
        return np.full(len(bases), np.nan)
    columns = [study.device.put(basis)[None] for basis in bases]
    sums = list(
        map_bags(study, arm, lambda bag: [_outside(q, (bag @ q[0])[None]) for q in columns])
    )
    return np.median(_share(np.reshape(sums, (len(sums), len(bases), 2))), axis=0)


def _held_out_leakage(
    study: Study, arm: str, modes: Modes, members: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The leakage (subspaces,) of each fold's own subspaces, and (draws, subspaces) that of random
    ones of the same dimensions, drawn with the covariance of the inputs."""
    draws, sizes = study.settings.draws, [len(own) for own in members]
    sums = np.zeros((1 + draws, len(members), 2))
    if not members or not has_new_rows(study):
        return _share(sums[0]), _share(sums[1:])
    random = _random_bases(study, arm, max(sizes))
    for fold in study.each(range(len(study.split))):
        held = _HeldOutMap.of(study, arm, fold)
        eigen, own = modes.found_in(held.operator.core.T, vectors=True)
        written = to_numpy(held.operator.coefficients).T
        for at, matched in enumerate(own[cluster] for cluster in members):
            if (matched < 0).any():
                sums[0, at] = np.nan
                continue
            h = eigen.vectors[:, matched]
            basis = study.device.put(real_span(written @ h.real + 1j * (written @ h.imag)))
            sums[0, at] += held.leaks(basis[None], [len(matched)])[0, 0]
        for run in batches(np.arange(draws), study.store.dim * max(sizes)):
            sums[1 + run] += held.leaks(random[run[0] : run[-1] + 1], sizes)
    return _share(sums[0]), _share(sums[1:])


def _random_bases(study: Study, arm: str, size: int) -> Array:
    """(draws, d, size) orthonormal columns, of which the first k are a draw of dimension k."""
    rng, device, dim = study.rng("random subspaces"), study.device, study.store.dim
    root, bases = device.put(frame_of(study, arm).sigma_sqrt), []
    for run in batches(np.arange(study.settings.draws), dim * size):
        shaped = device.put(rng.standard_normal((len(run) * size, dim))) @ root
        bases.append(orthonormal(device.xp.reshape(shaped, (len(run), size, dim)).mT))
    return device.xp.concat(bases)


@dataclass(frozen=True)
class _HeldOutMap:
    """A fold's `operator`, with xx = XᵀX and xr = XᵀR of its held-out inputs and residuals."""

    operator: Factored
    xx: Array
    xr: Array

    @classmethod
    def of(cls, study: Study, arm: str, fold: int) -> "_HeldOutMap":
        fit, dim = operator_of(study, arm).fold_fits[fold], study.store.dim
        held = held_out(study, arm, study.settings.imported_map or "ridge")
        xx, xr = study.device.zeros(dim, dim), study.device.zeros(dim, dim)
        for _, rows, truth, predicted in held.blocks(only=study.split.test[fold]):
            x = study.inputs(arm).take(rows) - fit.mean_x
            xx += x.T @ x
            xr += x.T @ (truth - predicted)
        return cls(Factored.of(fit), xx, xr)

    def leaks(self, bases: Array, sizes: list[int]) -> np.ndarray:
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
        gram, found = to_numpy(spread @ bases), {}
        for k in set(sizes):
            inverse = np.linalg.pinv(
                gram[:, :k, :k], rtol=k * np.finfo(gram.dtype).eps, hermitian=True
            )
            images = mapped[:, :k] + like(inverse, bases) @ slope[:, :k]
            found[k] = _outside(bases[:, :, :k], images.mT)
        return np.stack([found[k] for k in sizes], axis=1)


def _outside(bases: Array, images: Array) -> np.ndarray:
    """(n, 2): the squared size of each of `images` (n, d, k) outside its basis, and in all."""
    xp, beyond = namespace(images), images - bases @ (bases.mT @ images)
    parts = [squared_norms(xp.reshape(part, (len(part), -1))) for part in (beyond, images)]
    return np.stack(parts, axis=1)


def _share(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)


def _all_examined(found: int, examined: int, arm: str) -> Gate:
    sentence = f"Of {found} clusters that hold a leading mode and stand apart from 0, "
    if examined == found:
        return Gate("Clusters examined", "pass", examined, f"{sentence}none is left out.", arm)
    sentence += f"{examined} are small enough to examine. Raise max_dimension, or lower link."
    return Gate("Clusters examined", "caution", examined, sentence, arm)
