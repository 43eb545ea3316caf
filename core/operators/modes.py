"""An operator's modes: its eigenvalues, where they go in each refit, and the eigen gate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from core.fits.linear.bootstrap_refits import Factored, fitted_refits, map_refits, n_refits
from core.numerics.spectral.eigen import Eigen, conjugates, falling
from core.numerics.spectral.schur import Schur
from core.numerics.spectral.singular import Singular
from core.operators.column_scales import scaled_tasks
from core.operators.operator import gate_tasks, is_imported
from core.operators.truncation import Truncation, candidates, input_components, refit_changes
from core.scoring.imported_gates import no_refits
from core.study.gate import Gate, Remedy
from core.study.settings import ChosenOperator
from core.study.steps import Pieces, Task, shared_fit
from core.study.study import Study

EIGEN_GATE = "Stable eigenvalues"
LEADING_SHARE = 0.5
MOST_MOVE = 0.1
GATE_THRESHOLDS = {"leading_share_of_radius": LEADING_SHARE, "most_move_share": MOST_MOVE}


@shared_fit("Schur form", version=2, settings=ChosenOperator, builds_on=scaled_tasks)
def fitted_schur(study: Study, arm: str) -> Pieces:
    modes = Modes.of_singular(Truncation.whole(study, arm).singular)
    yield from vars(modes.schur).items()
    yield "positions", modes.positions


@dataclass(frozen=True)
class Modes:
    """The eigenvalues that the operator's rank allows, by falling modulus; the others are 0.
    `positions` are their places on the Schur form's diagonal."""

    schur: Schur
    positions: np.ndarray

    @classmethod
    def of(cls, truncation: Truncation) -> "Modes":
        if not truncation.is_whole:
            return cls.of_singular(truncation.singular)
        arrays = fitted_schur(truncation.study, truncation.arm)
        return cls(Schur(arrays["form"], arrays["vectors"]), arrays["positions"])

    @classmethod
    def of_singular(cls, singular: Singular) -> "Modes":
        schur = Schur.of(singular)
        return cls(schur, falling(schur.eigenvalues)[: singular.rank])

    @property
    def values(self) -> np.ndarray:
        return self.schur.eigenvalues[self.positions]

    @property
    def radius(self) -> float:
        return float(np.abs(self.values).max(initial=0))

    @property
    def leading(self) -> np.ndarray:
        return np.abs(self.values) >= LEADING_SHARE * self.radius

    def found_in(self, core: np.ndarray, vectors: bool) -> tuple[Eigen, np.ndarray]:
        """A refit's eigenvalues, and the position among them of each mode's match, or -1.

        Where not all are found, they go so far down that a leading mode with no match has moved by
        over a tenth of the radius, or else until a match has been seen to move so far.
        """
        values, most = self.values, MOST_MOVE * self.radius
        floor = LEADING_SHARE * self.radius - most
        for eigen in Eigen.deepening(core, values, floor, vectors):
            own = eigen.matched_to(values)
            moved = (np.abs(eigen.at(own) - values)[self.leading] >= most).any()
            if eigen.floor <= floor or moved:
                break
        return eigen, own


def _followed(truncation: Truncation, modes: Modes) -> Iterator[np.ndarray]:
    """Per refit, each mode's eigenvalue there, or NaN."""

    def matched(refit: Factored) -> np.ndarray:
        eigen, own = modes.found_in(truncation.of(refit).core, vectors=False)
        return eigen.at(own)

    return map_refits(truncation.study, truncation.arm, matched)


@shared_fit(
    "refitted modes",
    builds_on=lambda study, arm: [fitted_schur.task(study, arm), fitted_refits.task(study, arm)],
)
def refitted_modes(study: Study, arm: str) -> Pieces:
    whole = Truncation.whole(study, arm)
    yield "values", np.array(list(_followed(whole, Modes.of(whole))))


def mode_tasks(study: Study) -> list[Task]:
    """What `operator_gates` and `stabilities` build on, for each of the study's arms."""
    steps = [fitted_schur] if is_imported(study) else [refitted_modes, refit_changes]
    steps.append(input_components)
    return [*gate_tasks(study), *(step.task(study, arm) for arm in study.arms for step in steps)]


@dataclass(frozen=True)
class Stability:
    """Per refit: each mode's complex `shifts` (refits, modes), NaN where it was not followed, and
    the operator's own `changes` ‖ΔW‖₂ (refits,). All NaN for an imported operator."""

    truncation: Truncation
    modes: Modes
    shifts: np.ndarray
    changes: np.ndarray

    @classmethod
    def of(cls, truncation: Truncation) -> "Stability":
        study, modes = truncation.study, Modes.of(truncation)
        if is_imported(study):
            unknown = np.full(n_refits(study), np.nan)
            return cls(truncation, modes, unknown[:, None] * modes.values, unknown)
        if truncation.is_whole:
            values = refitted_modes(study, truncation.arm)["values"]
        else:
            values = np.array(list(_followed(truncation, modes)))
        return cls(truncation, modes, values - modes.values, truncation.changes())

    @property
    def refitted(self) -> bool:
        return not np.isnan(self.changes).all()

    @property
    def moves(self) -> np.ndarray:
        """|shift|, infinite where not followed. A conjugate pair shares the larger of its two:
        where it splits into two real values, either may be matched to either."""
        moves = np.nan_to_num(np.abs(self.shifts), nan=np.inf)
        return np.maximum(moves, moves[:, conjugates(self.modes.values)])

    @property
    def leading_moves(self) -> np.ndarray:
        """(refits,) the largest move of a leading mode. Where one was not followed, a lower bound,
        which is at least a tenth of the radius."""
        if not self.refitted:
            return self.changes
        moves = self.moves[:, self.modes.leading]
        return np.where(np.isinf(moves), MOST_MOVE * self.modes.radius, moves).max(1, initial=0)

    @property
    def ratios(self) -> np.ndarray:
        """(refits,) the largest leading move, over the smaller of ‖ΔW‖₂ and radius/10."""
        allowed = np.minimum(self.changes, MOST_MOVE * self.modes.radius)
        return np.where(allowed > 0, self.leading_moves / np.where(allowed > 0, allowed, 1), np.inf)

    @property
    def median_ratio(self) -> float:
        """The worse of two middle refits, so that a lower bound is never averaged into a pass."""
        return float(np.sort(self.ratios)[len(self.changes) // 2])

    @property
    def passed(self) -> bool:
        return self.median_ratio < 1


def stabilities(study: Study, arm: str) -> tuple[Stability, list[Stability]]:
    """That of the truncation which the setting `subspace` picks, and of each that was tried."""
    tried = []
    for truncation in candidates(study, arm):
        tried.append(Stability.of(truncation))
        if tried[-1].passed:
            return tried[-1], tried
    return tried[0], tried


def eigen_gates(stability: Stability) -> list[Gate]:
    """The eigen gate, and a caution if the modes are a truncated map's."""
    return [_eigen_gate(stability), *stability.truncation.gates("modes")]


def _eigen_gate(stability: Stability) -> Gate:
    """By the Bauer-Fike theorem a normal operator's eigenvalues move by at most ‖ΔW‖₂, so a larger
    move shows non-normality. One above a tenth of the radius leaves them too vague to read."""
    arm = stability.truncation.arm
    if not stability.refitted:
        return no_refits(EIGEN_GATE, "fail", "whether its eigenvalues hold still", arm)
    ratio, radius = stability.median_ratio, stability.modes.radius
    move, change = np.median(stability.leading_moves), np.median(stability.changes)
    if not radius:
        sentence = "Every eigenvalue is 0. Check that the inputs and the answers vary."
        return Gate(EIGEN_GATE, "fail", None, sentence, arm, finding="The map is zero")
    sentence = (
        f"In the median of {len(stability.changes)} refits a leading eigenvalue moves {move:.2g}. "
        f"It must stay below the operator's own change, {change:.2g}, and below a tenth of the "
        f"largest eigenvalue, {MOST_MOVE * radius:.2g}"
    )
    if stability.passed:
        return Gate(EIGEN_GATE, "pass", ratio, f"{sentence}.", arm)
    if move >= change:
        sentence += ". The operator is too far from normal: read its singular values instead."
    else:
        sentence += ". Read the singular values instead, or steady it with more groups."
    remedy = Remedy("See the singular directions", read="singular")
    return Gate(
        EIGEN_GATE, "fail", ratio, sentence, arm, finding="Unsteady eigenvalues", remedy=remedy
    )
