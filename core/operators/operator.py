"""The operator that Q4 and Q5 study, and its singular value decomposition, computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from core.fits.linear.ridge_fits import fitted_ridge, raw_bias, ridge_fits, whole_fit
from core.numerics.device import Array, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.linear.ridge import Ridge
from core.numerics.spectral.singular import Singular
from core.scoring.imported_gates import imported_gates
from core.scoring.map_gates import check_tasks, map_gates, memorisable, unseen_signal
from core.scoring.predictions import scored
from core.study.gate import Gate, Remedy
from core.study.imported import imported_rule, imported_weights
from core.study.per_fold import PerFold, pieces_of
from core.study.settings import FITTED, ArmSettings, ChosenOperator
from core.study.steps import Pieces, Task, shared_fit
from core.study.study import Study


def decomposed(study: Study, fit: Ridge) -> Singular:
    """A fit's singular directions, of which a `basis` of k components leaves at most k."""
    singular, basis = Singular.of_fit(fit), study.settings.basis
    return singular if basis == "ambient" else singular.top(basis)


def is_imported(study: Study) -> bool:
    """Whether the study's operator was fitted elsewhere, and so cannot be refitted."""
    return getattr(study.settings, "operator", FITTED) != FITTED


def _whole_fit_tasks(study: Study, arm: str) -> list[Task]:
    return [] if is_imported(study) else [fitted_ridge.task(study, arm, True)]


@shared_fit("operator SVD", settings=ChosenOperator, builds_on=_whole_fit_tasks)
def decomposed_operator(study: Study, arm: str) -> Pieces:
    if is_imported(study):
        yield from pieces_of(0, Singular.of(operator_of(study, arm).weight))
    else:
        yield from pieces_of(0, decomposed(study, whole_fit(study, arm)))


@dataclass(frozen=True)
class Operator:
    """answer = weight @ x + bias, in the store's own coordinates. Parts are made on first use."""

    study: Study
    arm: str

    @cached_property
    def weight(self) -> Array:
        """(d, d), on the study's device."""
        if is_imported(self.study):
            return self.study.device.put(imported_weights(self.study, self.arm)["weight"])
        return whole_fit(self.study, self.arm).weight

    @cached_property
    def bias(self) -> np.ndarray:
        """(d,), as float64 on the host."""
        if is_imported(self.study):
            return imported_weights(self.study, self.arm)["bias"].astype(np.float64)
        fit = whole_fit(self.study, self.arm)
        return raw_bias(self.study, self.arm, fit, to_numpy(self.weight))

    @cached_property
    def singular(self) -> Singular:
        """On the study's device."""
        return PerFold(Singular, decomposed_operator(self.study, self.arm), self.study.device)[0]

    @property
    def fold_fits(self) -> Sequence[Ridge]:
        """What each fold scores: its own refit, or the imported operator."""
        if is_imported(self.study):
            return [self.as_fit] * len(self.study.split)
        return ridge_fits(self.study, self.arm)

    @cached_property
    def as_fit(self) -> Ridge:
        """An imported operator in the form of a fit, about the mean input of the fit rows."""
        study, singular = self.study, self.singular
        mean_x = whole_fit(study, self.arm).mean_x
        mean_y = imported_rule(study, self.arm)(mean_x[None])[0]
        cross = (singular.written * singular.values).T
        return Ridge(0, mean_x, mean_y, singular.read, study.device.zeros(singular.rank), cross, 0)


class GainSettings(ArmSettings, ChosenOperator):
    """For reads that tell what an operator ignores from what it passes on."""

    least_gain: float = Field(
        0.2,
        gt=0,
        le=1,
        title="Least gain",
        description="A gain counts as none below this share of a random direction's.",
    )


def operator_of(study: Study, arm: str) -> Operator:
    """The arm's ridge map on all fit rows, or the imported one that the setting `operator` names.
    Every read of Q4 and Q5 obtains its operator here."""
    return Operator(study, arm)


def operator_gates(study: Study) -> list[Gate]:
    """The gates that bind every read of the study's operators."""
    if is_imported(study):
        return imported_gates(study, "caution")
    return [*map_gates(study), *memorising_gates(study)]


def memorising_gates(study: Study) -> list[Gate]:
    """Whether each arm that could have memorised its inputs also predicts unseen ones."""
    return [unseen_signal(study, arm) for arm in memorisable(study)]


def gate_tasks(study: Study) -> list[Task]:
    """What `operator_gates` builds on."""
    if is_imported(study):
        return [scored.task(study, arm, study.settings.operator) for arm in study.arms]
    unseen = [scored.task(study.unseen(arm), arm, "ridge") for arm in memorisable(study)]
    return [*check_tasks(study), *unseen]


def _may_memorise_groups(study: Study) -> bool:
    """Whether the context map meets held-out queries or prefixes in training, though never their
    very rows, and there are enough of both to hold out."""
    if is_imported(study) or "context" not in study.arms or "query_id" not in study.store:
        return False
    tested = study.settings.folds == "both" or "context" in memorisable(study)
    return study.can_split and not tested and study.unseen("context").can_split


def unseen_context_gates(study: Study) -> list[Gate]:
    """For reads with no test of their own against a map that has only learnt each query's mean."""
    return [unseen_signal(study, "context")] if _may_memorise_groups(study) else []


def unseen_context_tasks(study: Study) -> list[Task]:
    """What `unseen_context_gates` builds on."""
    if not _may_memorise_groups(study):
        return []
    return [scored.task(study.unseen("context"), "context", "ridge")]


def singular_tasks(study: Study) -> list[Task]:
    """What `operator_gates` and `Operator.singular` build on, for each of the study's arms."""
    return [*gate_tasks(study), *(decomposed_operator.task(study, arm) for arm in study.arms)]


def ambient(study: Study) -> Study:
    """For reads of what becomes of an input. All that lay outside a `basis` would seem lost."""
    return study.having(basis="ambient")


def basis_set_aside(study: Study) -> list[Gate]:
    """A caution that `ambient` has set a basis aside, if it has."""
    if (basis := study.settings.basis) == "ambient":
        return []
    sentence = (
        "The basis does not apply here: these numbers are of the whole answer. Within its top "
        f"{basis} components, whatever the map writes elsewhere would seem lost."
    )
    return [Gate("Basis", "caution", basis, sentence, finding="The basis does not apply")]


def ambient_gates(study: Study) -> list[Gate]:
    return [*operator_gates(ambient(study)), *basis_set_aside(study)]


def basis_kept(study: Study) -> list[Gate]:
    """A caution that the operator writes only within the basis, if there is one."""
    if (basis := study.settings.basis) == "ambient":
        return []
    sentence = (
        f"This is the map into the top {basis} answer components, so its rank is at most {basis} "
        "whatever the model does. Use the ambient basis to study the whole map."
    )
    remedy = Remedy("Use the ambient basis", {"basis": "ambient"})
    return [Gate("Basis", "caution", basis, sentence, finding="Part of the answer", remedy=remedy)]
