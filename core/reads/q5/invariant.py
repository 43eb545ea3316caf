"""`invariant`: subspaces that the operator keeps closed, from clusters of its eigenvalues."""

import numpy as np
import xarray as xr
from pydantic import Field

from core.numerics.spectral.eigen import clusters
from core.operators import truncation as truncations
from core.operators.column_scales import scales_of
from core.operators.modes import GATE_THRESHOLDS, Stability, eigen_gates, mode_tasks, stabilities
from core.operators.operator import (
    basis_kept,
    is_imported,
    operator_gates,
    unseen_context_gates,
    unseen_context_tasks,
)
from core.operators.truncation import SubspaceSettings
from core.reads.q5.subspace_escape import Escape, refit_escape
from core.scoring.map_gates import SIGNIFICANCE, directions_gate
from core.scoring.nulls import p_value
from core.scoring.spectrum_gates import null_band
from core.study.gate import Gate, Remedy, certified
from core.study.intervals import with_bounds
from core.study.steps import TRAITS, Findings, Output, read
from core.study.study import Study

MOST_ESCAPE = 0.2
FILLS = {"dimension": 0, "mode_subspace": -1, "direction_subspace": -1}
OUTPUTS = truncations.OUTPUTS | {
    "dimension": Output("Dimension", "0 where this arm has fewer subspaces than another"),
    "eigenvalue_real": Output("Real part", "The cluster's mean real part"),
    "eigenvalue_imag": Output("Imaginary part", "Its mean absolute imaginary part"),
    "leakage": Output(
        "Share that leaves the subspace", "Of its image under the whole map, on held-out rows"
    ),
    "leakage_net": Output("Share that leaves, net of noise", "Without those rows' sampling noise"),
    "least_leakage": Output("Least share that leaves", "If all of that noise pointed outwards"),
    "null_leakage": Output("Random subspaces", "The central 90% of their `leakage`"),
    "p_value": Output("p-value", "Against those random subspaces, not adjusted"),
    "bag_leakage": Output("Share that leaves in refits", "Of the all-rows Q, in the median refit"),
    "trait_overlap": Output("Share of the trait", "‖Qᵀt‖² for each unit trait t"),
    "chance_overlap": Output("Share by chance", "`dimension`/d"),
    "verdict": Output(
        "Verdict",
        "`almost invariant`, `leaky`, `inconclusive`, `withheld`, or `none` for no subspace",
    ),
    "basis": Output(
        "Basis", "Orthonormal directions of every subspace, in the store's coordinates"
    ),
    "direction_subspace": Output("Subspace", "Of each of those directions, or -1"),
    "mode_subspace": Output("Subspace", "Of each mode of `eigen`, or -1"),
}


class InvariantSettings(SubspaceSettings):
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
    version=4,
    outputs=OUTPUTS,
    uses=TRAITS,
    builds_on=lambda study: [*mode_tasks(study), *unseen_context_tasks(study)],
    seconds=lambda study: 2 + study.store.dim**2 * (2.6e-10 * study.store.n_rows + 1e-5),
)
def invariant(study: Study) -> Findings:
    per_arm, gates = [], [*operator_gates(study), *unseen_context_gates(study), *basis_kept(study)]
    gates += scales_of(study).gates()
    if study.can_split and not is_imported(study):
        gates.insert(0, directions_gate(study.split, "subspaces"))
    for arm in study.each(study.arms):
        stability = stabilities(study, arm)[0]
        found = _leading_clusters(stability)
        examined = [members for members in found if len(members) <= study.settings.max_dimension]
        per_arm.append(_of_arm(stability, examined))
        gates += [*eigen_gates(stability), _all_examined(len(found), len(examined), arm)]
    result = xr.concat(per_arm, "arm", data_vars="all", join="outer", fill_value=FILLS)
    result = result.assign_coords(arm=list(study.arms))
    permitted = certified(result, gates)
    closed = (result["leakage"] <= MOST_ESCAPE) & (result["p_value"] <= SIGNIFICANCE)
    cases = [result["dimension"] == 0, ~permitted, closed, result["least_leakage"] > MOST_ESCAPE]
    masks = [case.broadcast_like(closed).values for case in cases]
    verdicts = np.select(masks, ["none", "withheld", "almost invariant", "leaky"], "inconclusive")
    result = result.assign(verdict=(closed.dims, verdicts.astype(object)), certified=permitted)
    thresholds = GATE_THRESHOLDS | {"most_leakage": MOST_ESCAPE, "significance": SIGNIFICANCE}
    return result.assign_attrs(thresholds), gates


def _leading_clusters(stability: Stability) -> list[np.ndarray]:
    """Those with a leading mode, as the gate vouches for no other, but not all the modes."""
    modes, truncation = stability.modes, stability.truncation
    link = truncation.study.settings.link * modes.radius
    found = clusters(modes.values, link) if link else []
    return [own for own in found if modes.leading[own].any() and len(own) < truncation.size]


def _of_arm(stability: Stability, members: list[np.ndarray]) -> xr.Dataset:
    modes, truncation, study = stability.modes, stability.truncation, stability.truncation.study
    dim, names, traits = (
        study.store.dim,
        study.traits[0],
        scales_of(study).directions(study.traits[1]),
    )
    bases = [modes.schur.subspace(modes.positions[own]).astype(float) for own in members]
    sizes = np.array([len(own) for own in members], int)
    escape = Escape.of(truncation, modes, members)
    values, mode_subspace = np.pad(modes.values, (0, dim - len(modes.values))), np.full(dim, -1)
    for subspace, own in enumerate(members):
        mode_subspace[own] = subspace
    overlap = [((basis.T @ traits) ** 2).sum(axis=0) for basis in bases]
    directions = np.hstack(
        [np.empty((dim, 0)), *(_canonical(truncation.raw(basis)) for basis in bases)]
    )
    return xr.Dataset(
        {
            **truncation.variables(),
            "dimension": ("subspace", sizes),
            "eigenvalue_real": ("subspace", [values[own].real.mean() for own in members]),
            "eigenvalue_imag": ("subspace", [np.abs(values[own].imag).mean() for own in members]),
            "leakage": ("subspace", escape.held_out),
            "leakage_net": ("subspace", escape.net),
            "least_leakage": ("subspace", escape.least),
            "null_leakage": with_bounds("subspace", null_band(escape.null)),
            "p_value": ("subspace", p_value(-escape.held_out, -escape.null)),
            "bag_leakage": ("subspace", refit_escape(study, truncation.arm, bases)),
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


def _all_examined(found: int, examined: int, arm: str) -> Gate:
    sentence = f"Of {found} clusters that hold a leading mode and stand apart from 0, "
    if examined == found:
        return Gate("Clusters examined", "pass", examined, f"{sentence}none is left out.", arm)
    sentence += f"{examined} are small enough to examine. Raise max_dimension, or lower link."
    remedy = Remedy("Examine larger clusters", {"max_dimension": 256})
    return Gate(
        "Clusters examined",
        "caution",
        examined,
        sentence,
        arm,
        finding="Large clusters are left out",
        remedy=remedy,
    )
