"""`angles`: whether two arms read, and write, the same directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Annotated, Literal, cast

import numpy as np
import xarray as xr
from pydantic import Field

from core.fits.linear.matched import Matched
from core.fits.linear.ridge_fits import whole_fit
from core.numerics.device import like, to_numpy
from core.numerics.linear.patterns import let_through, patterns
from core.numerics.linear.ridge import Ridge
from core.numerics.spectral.subspaces import loewdin, orthonormal, principal_angles
from core.operators.channel_fits import (
    channel_penalties,
    channels_of,
    fitted_channels,
    whitening_of,
    whole_channel_penalty,
)
from core.operators.operator import memorising_gates, operator_of, singular_tasks
from core.operators.operator_nulls import (
    CUTS,
    KEPT,
    NULL_WIDTH,
    Subspaces,
    matched_operator_size,
    matched_operators,
    own_groups,
    shuffle_task,
    shuffled_operators,
)
from core.reads.q3.channels import channel_seconds, channels
from core.scoring.agreement import LEAST_GROUPS, groups_to_halve, halves
from core.scoring.map_gates import SIGNIFICANCE, map_gates
from core.scoring.spectrum_gates import (
    joint_p_value,
    keeping_null_findings,
    matched_size,
    null_band,
)
from core.study.gate import PERMUTATION_NULL, SIGNAL, Gate, certified
from core.study.intervals import with_bounds
from core.study.per_fold import PerFold, fold_pieces
from core.study.settings import ArmDrawSettings
from core.study.states import batches
from core.study.steps import Findings, Output, Pieces, Task, read, shared_fit
from core.study.study import Study

SIDES = ("input", "output")
PREFIXES = {"singular": "", "predictive": "predictive_"}  # of each kind's variables
SUBSPACE_GATES = {"singular": "Singular subspaces", "predictive": "Predictive subspaces"}
CLOSER, NO_CLOSER = "closer than chance", "no closer than chance"
LEAST_ANGLE = 1e-3  # degrees: smaller angles are tied, as are those that a narrow space forces to 0
MEASURES = {
    "angle": Output("Angle (degrees)", "The principal angles, rising"),
    "overlap": Output("Overlap", "Their mean squared cosine"),
    "self_angle": Output(
        "Angle between an arm's own halves",
        "Between its refits to two disjoint halves of its groups: how close one subspace comes to "
        "itself. NaN with fewer than 4 groups",
    ),
    "random_angle": Output("Angle under random rotations", "The median"),
    "random_band": Output("Band of random rotations", "Their central 90%"),
    "shuffled_angle": Output(
        "Angle by chance", "The median of `draws` refits, at the same penalty, to shuffled rows"
    ),
    "shuffled_band": Output("Band of chance", "Their central 90%"),
    "reduced_angle": Output(
        "Angle as the shuffles compute it",
        "From all of the input to the top 64 answer components, or 2k if that is more",
    ),
    "pulled_angle": Output(
        "Angle from ridge's pull alone",
        "What the two fits would read, with no noise, if the true maps read orthogonal directions. "
        "NaN on the output side",
    ),
    "matched_angle": Output(
        "Angle at matched size",
        "The median of 3 refits on as many distinct inputs as the smallest arm has",
    ),
    "p_value": Output(
        "p-value",
        "Of the most striking `reduced_angle`, net of ridge's pull, against each shuffle's most "
        "striking",
    ),
    "verdict": Output("Verdict", f"`{CLOSER}`, `{NO_CLOSER}`, `inconclusive` or `withheld`"),
}
OUTPUTS = {
    **MEASURES,
    **{
        f"predictive_{name}": Output(output.long_name, f"`{name}`, for the arms' channels")
        for name, output in MEASURES.items()
    },
    "predictive_certified": Output("Certified", "`certified`, for the arms' channels"),
}


class AngleSettings(ArmDrawSettings):
    k: Literal["auto"] | Annotated[int, Field(ge=1, le=128)] = Field(
        "auto",
        title="Directions",
        description="How many top directions to compare: by default 8, or a third of the width.",
    )


def _k(study: Study[AngleSettings]) -> int:
    dim, k = study.store.dim, study.settings.k
    return max(1, min(KEPT, dim // 3)) if k == "auto" else min(k, dim)


def _groups(study: Study, arm: str, other: str) -> str:
    """Context holds both inputs, so it is shuffled as its partner is."""
    return own_groups(study, other if arm == "context" else arm)


@shared_fit(
    "operators of halves",
    version=2,
    builds_on=lambda study, arm, _: [channel_penalties.task(study, arm, True)],
)
def fitted_halves(study: Study, arm: str, k: int) -> Pieces:
    """The `Subspaces` of refits to two halves of the arm's own groups."""

    def subspaces(rows: np.ndarray) -> Subspaces:
        return Subspaces.of_refit(study, arm, Matched.on(study, arm, rows, 0, whole=True), k)

    whole_channel_penalty(study, arm)
    yield from fold_pieces(study.map(subspaces, halves(study, 0, own_groups(study, arm))))


def _can_halve(study: Study, arm: str) -> bool:
    return len(groups_to_halve(study, own_groups(study, arm))) >= LEAST_GROUPS


def _tasks(study: Study) -> list[Task]:
    pairs = [pair for pair in product(study.arms, repeat=2) if pair[0] != pair[1]]
    shuffles = dict.fromkeys((arm, _groups(study, arm, other)) for arm, other in pairs)
    return [
        channels.task(study),
        *singular_tasks(study),
        *(fitted_channels.task(study, arm, True) for arm in study.arms),
        *(shuffle_task(study, arm, groups, _k(study)) for arm, groups in shuffles),
        *(
            fitted_halves.task(study, arm, _k(study))
            for arm in study.arms
            if _can_halve(study, arm)
        ),
    ]


def _seconds(study: Study) -> float:
    """Beyond `channels`: the context arm's two sets of shuffles, the cuts and the halves."""
    dim, width = study.store.dim, max(NULL_WIDTH, 2 * _k(study))
    shuffles = 2e-11 * study.settings.draws * width * dim * (study.store.n_rows + 2 * dim)
    return channel_seconds(study) + shuffles + 2e-9 * dim**3


@dataclass(frozen=True)
class Arm:
    """An arm's subspaces on all rows, in each matched cut and in each half, and their sizes."""

    name: str
    full: Subspaces
    cuts: list[Subspaces]
    halves: Sequence[Subspaces]
    sizes: dict[str, int]
    fits: dict[str, Ridge]

    @classmethod
    def of(cls, study: Study, arm: str, n_channels: int) -> "Arm":
        k, singular = _k(study), operator_of(study, arm).singular
        found, whitening = channels_of(study, arm, whole=True)[0], whitening_of(study, 0, True)
        fit = whole_fit(study, arm)
        full = Subspaces.of(study, fit, singular, found, whitening, k)
        fits = {"singular": fit, "predictive": fit.at(found.penalty)}
        sizes = {"singular": min(k, singular.rank), "predictive": min(k, n_channels)}
        cuts = list(matched_operators(study, arm, k)) or [full] * CUTS
        if not _can_halve(study, arm):
            return cls(arm, full, cuts, [], sizes, fits)
        halved = PerFold(Subspaces, fitted_halves(study, arm, k), study.device)
        return cls(arm, full, cuts, halved, sizes, fits)

    def basis(self, subspaces: Subspaces, kind: str, side: str) -> np.ndarray:
        return to_numpy(getattr(subspaces, f"{kind}_{side}"))[..., : self.sizes[kind]]

    def as_fitted(self, read: np.ndarray, kind: str) -> np.ndarray:
        """What its fit would read if the true map read these columns."""
        fit = self.fits[kind]
        along = patterns(fit).T @ like(read, fit.loadings)
        return to_numpy(fit.loadings @ (let_through(fit)[:, None] * along))


@read(
    "angles",
    question="q3",
    asks="Do the arms read and write the same directions?",
    settings=AngleSettings,
    version=4,
    outputs=OUTPUTS,
    builds_on=_tasks,
    seconds=_seconds,
)
def angles(study: Study) -> Findings:
    """Principal angles between each pair of arms' top k directions, beside two references: refits
    to shuffled rows, and each arm against itself on disjoint halves."""
    counts = channels(study)["count"].fillna(0)
    arms = [Arm.of(study, arm, int(counts.sel(arm=arm))) for arm in study.each(study.arms)]
    of_maps, with_channels = map_gates(study), {arm.name for arm in arms if arm.sizes["predictive"]}
    of_maps = [
        *(gate for gate in of_maps if gate.arm not in with_channels),
        *keeping_null_findings(study, [g for g in of_maps if g.arm in with_channels], found=True),
    ]
    parts, gates = [], [*of_maps]
    for kind, prefix in PREFIXES.items():
        found = _of_kind(study, arms, kind)
        own = [gate for arm in study.arms for gate in _gates(study, found, kind, arm)]
        own += [*_noisy_maps(of_maps), *memorising_gates(study)] if kind == "singular" else []
        judged = _judged(found, [*of_maps, *own])
        parts.append(judged.rename({name: f"{prefix}{name}" for name in judged.data_vars}))
        gates += own
    result = xr.merge(parts, join="exact")
    size = matched_operator_size(study)
    return result.assign_attrs(significance=SIGNIFICANCE, matched_size=size), gates


def _of_kind(study: Study, arms: list[Arm], kind: str) -> xr.Dataset:
    """Every variable for each (arm, other arm, side). An arm is at 0° to itself, with no null."""
    k, draws, pairs = _k(study), study.settings.draws, (len(arms), len(arms), len(SIDES))
    refits = {"angle": 1, "matched": CUTS, "random": draws, "reduced": 1, "shuffled": draws}
    refits["pulled"] = 1
    found = {name: np.full((n, *pairs, k), np.nan) for name, n in refits.items()}
    own = np.full((len(arms), len(SIDES), k), np.nan)
    for at, arm in enumerate(arms):
        found["angle"][:, at, at, :, : arm.sizes[kind]] = 0
        for index, side in enumerate(SIDES):
            bases = [arm.basis(half, kind, side) for half in arm.halves]
            if bases and all(basis.size for basis in bases):
                values = _degrees(*bases)[0]
                own[at, index, : len(values)] = values
    for (i, first), (j, second) in study.each(list(combinations(enumerate(arms), 2))):
        if not min(first.sizes[kind], second.sizes[kind]):
            continue
        for at, side in enumerate(SIDES):
            for name, values in _between(study, first, second, kind, side).items():
                found[name][:, [i, j], [j, i], at, : values.shape[1]] = values[:, None]
    dims = ("arm", "other_arm", "side", "component")
    result = xr.Dataset(
        {
            "angle": (dims, found["angle"][0]),
            "self_angle": (("arm", *dims[2:]), own),
            "reduced_angle": (dims, found["reduced"][0]),
            "pulled_angle": (dims, found["pulled"][0]),
            "matched_angle": (dims, np.median(found["matched"], axis=0)),
            "shuffled": (("draw", *dims), found["shuffled"]),
        },
        dict(zip(dims, [list(study.arms)] * 2 + [list(SIDES), np.arange(k) + 1], strict=True)),
    )
    for null in ("random", "shuffled"):
        result[f"{null}_angle"] = (dims, np.median(found[null], axis=0))
        result[f"{null}_band"] = with_bounds(dims, null_band(found[null]))
    return result


def _between(study: Study, first: Arm, second: Arm, kind: str, side: str) -> dict[str, np.ndarray]:
    """Angles (refits, components) in degrees."""

    def degrees(one: Subspaces, other: Subspaces) -> np.ndarray:
        return _degrees(first.basis(one, kind, side), second.basis(other, kind, side))

    cuts = [degrees(*pair) for pair in zip(first.cuts, second.cuts, strict=True)]
    shuffled = degrees(
        *(
            shuffled_operators(study, arm.name, _groups(study, arm.name, other.name), _k(study))
            for arm, other in ((first, second), (second, first))
        )
    )
    return {
        "angle": degrees(first.full, second.full),
        "matched": np.concatenate([cut[:, : min(one.size for one in cuts)] for cut in cuts]),
        "random": _rotated(study, first.sizes[kind], second.sizes[kind]),
        "reduced": shuffled[:1],
        "shuffled": shuffled[1:],
    } | ({"pulled": _pulled(first, second, kind)} if side == "input" else {})


def _pulled(first: Arm, second: Arm, kind: str) -> np.ndarray:
    """Ridge pulls what every arm reads towards the inputs' large directions. These are the angles
    (1, components) that it leaves between the two subspaces, once those are made orthogonal."""
    bases = [arm.basis(arm.full, kind, "input").astype(np.float64) for arm in (first, second)]
    both = np.hstack(list(map(orthonormal, bases)))
    if both.shape[1] > len(both):
        return np.empty((1, 0))
    one, other = np.hsplit(loewdin(both), [bases[0].shape[1]])
    return _degrees(first.as_fitted(one, kind), second.as_fitted(other, kind))


def _degrees(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(refits, components), of one pair of bases or of a stack of pairs."""
    if first.ndim == 2:
        first, second = first[None], second[None]
    runs = batches(np.arange(len(first)), max(first[0].size, second[0].size))
    return np.degrees(np.concatenate([principal_angles(first[run], second[run]) for run in runs]))


def _rotated(study: Study, size: int, other_size: int) -> np.ndarray:
    """A random rotation makes an operator's top subspace uniform, whatever its singular values."""
    dim, draws = study.store.dim, study.settings.draws

    def make() -> np.ndarray:
        rng, fixed = study.rng("rotations"), np.eye(dim, size)
        runs = batches(np.arange(draws), dim * max(size, other_size))
        turned = (rng.standard_normal((len(run), dim, other_size)) for run in runs)
        return np.concatenate(
            [_degrees(np.broadcast_to(fixed, (len(one), dim, size)), one) for one in turned]
        )

    return study.remember(("rotations", size, other_size, draws, study.settings.seed), make)


def _closeness(found: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """-log of each angle as the null computes it, and of each shuffle's. The first is net of
    ridge's pull, which shuffled rows give nothing to act on."""
    angles = found["reduced_angle"].values, found["pulled_angle"].fillna(90).values
    sine, left_by_pull = np.sin(np.radians(angles))
    net = np.arcsin((sine / left_by_pull.clip(np.finfo(float).eps)).clip(max=1))
    observed, null = (one.clip(LEAST_ANGLE) for one in (np.degrees(net), found["shuffled"].values))
    return -np.log(observed), -np.log(null)


def _overlap(angles: xr.DataArray) -> xr.DataArray:
    return xr.apply_ufunc(lambda angle: np.cos(np.radians(angle)) ** 2, angles).mean("component")


def _is_no_closer(found: xr.Dataset) -> xr.DataArray:
    """Whether each arm's halves overlap more than the pair does, as they would not if it shared
    one subspace, and the halves are above the shuffles' band or the pair below it."""
    band = null_band(_overlap(found["shuffled"]).transpose("draw", ...).values)
    overlap = _overlap(found["angle"])
    # The halves of a larger subspace overlap more by chance, so only their widest angles count.
    widest = -np.sort(-found["self_angle"].values)
    own = _overlap(found["self_angle"].copy(data=widest) + 0 * found["angle"])
    worse = np.minimum(own, own.rename(arm="other_arm", other_arm="arm"))
    steadiness = cast(xr.DataArray, worse).transpose(*overlap.dims)
    return (steadiness > overlap) & ((steadiness > band[..., 1]) | (overlap < band[..., 0]))


def _judged(found: xr.Dataset, gates: list[Gate]) -> xr.Dataset:
    observed, null = _closeness(found)
    overlap = _overlap(found["angle"])
    p = overlap * np.nan
    for pair in np.argwhere(np.isfinite(observed[..., 0])):
        p[*pair] = joint_p_value(observed[*pair], null[:, *pair])
    sound = certified(found, gates)
    verdict = xr.where(_is_no_closer(found), NO_CLOSER, "inconclusive")
    verdict = xr.where(p <= SIGNIFICANCE, CLOSER, verdict)
    verdict = verdict.where(sound & sound.rename(arm="other_arm"), "withheld")
    return found.drop_vars("shuffled").assign(
        overlap=overlap,
        p_value=p,
        verdict=verdict.where(found["arm"] != found["other_arm"], ""),
        certified=sound,
    )


def _noisy_maps(of_maps: list[Gate]) -> list[Gate]:
    """An arm may have real channels though its whole map, and so its SVD, is noise."""
    sentence = (
        "This arm's whole map is not shown to predict anything, so its top singular directions may "
        "be noise. Compare its channels instead."
    )
    return [
        Gate(SUBSPACE_GATES["singular"], "fail", None, sentence, gate.arm, finding=gate.finding)
        for gate in of_maps
        if gate.name in (SIGNAL, PERMUTATION_NULL) and gate.status == "caution"
    ]


def _gates(study: Study, found: xr.Dataset, kind: str, arm: str) -> list[Gate]:
    own, name = found.sel(arm=arm).drop_sel(other_arm=arm), SUBSPACE_GATES[kind]
    if own["angle"].isnull().all():
        sentence = (
            f"This arm, or every other, has no {kind} subspace. Add an arm, or use more rows."
        )
        return [Gate(name, "fail", None, sentence, arm, finding="Nothing to compare")]
    full, matched = (float(own[which].mean()) for which in ("angle", "matched_angle"))
    angle = f"the mean angle in degrees to the other arms' {kind} subspaces"
    return [matched_size(angle, full, matched, matched_operator_size(study), arm)]
