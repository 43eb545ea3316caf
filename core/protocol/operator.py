"""The operator that Q4 and Q5 study, and its singular value decomposition, computed once."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from core.numerics.device import Array, to_numpy
from core.numerics.ridge import Ridge
from core.numerics.singular import Singular
from core.protocol.fits import PerFold, fitted_ridge, pieces_of, raw_bias, whole_fit
from core.protocol.map_gates import check_tasks
from core.protocol.settings import ArmSettings
from core.protocol.steps import Pieces, Task, shared_fit
from core.protocol.study import Study


def decomposed(study: Study, fit: Ridge) -> Singular:
    """A fit's singular directions, of which a `basis` of k components leaves at most k."""
    singular, basis = Singular.of_fit(fit), study.settings.basis
    return singular if basis == "ambient" else singular.top(basis)


@shared_fit("operator SVD", builds_on=lambda study, arm: [fitted_ridge.task(study, arm, True)])
def decomposed_operator(study: Study, arm: str) -> Pieces:
    yield from pieces_of(0, decomposed(study, whole_fit(study, arm)))


@dataclass(frozen=True)
class Operator:
    """answer = weight @ x + bias, in the store's own coordinates. Parts are made on first use."""

    study: Study
    arm: str

    @cached_property
    def weight(self) -> Array:
        """(d, d), on the study's device."""
        return whole_fit(self.study, self.arm).weight

    @cached_property
    def bias(self) -> np.ndarray:
        """(d,), as float64 on the host."""
        fit = whole_fit(self.study, self.arm)
        return raw_bias(self.study, self.arm, fit, to_numpy(self.weight))

    @cached_property
    def singular(self) -> Singular:
        """On the study's device."""
        return PerFold(Singular, decomposed_operator(self.study, self.arm), self.study.device)[0]

    @property
    def typical_gain(self) -> float:
        """‖W‖_F/√d: the root-mean-square gain of a random unit direction."""
        values = to_numpy(self.singular.values).astype(np.float64)
        return float(np.linalg.norm(values)) / math.sqrt(self.study.store.dim)


class GainSettings(ArmSettings):
    """For reads that tell what an operator ignores from what it passes on."""

    least_gain: float = Field(
        0.2,
        gt=0,
        le=1,
        title="Least gain",
        description="A direction is ignored below this share of a random direction's gain.",
    )


def operator_of(study: Study, arm: str) -> Operator:
    """The arm's ridge map on all fit rows. Every read of Q4 and Q5 obtains its operator here."""
    return Operator(study, arm)


def singular_tasks(study: Study) -> list[Task]:
    """What `map_gates` and `Operator.singular` build on, for each of the study's arms."""
    return [*check_tasks(study), *(decomposed_operator.task(study, arm) for arm in study.arms)]
