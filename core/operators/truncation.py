"""An operator truncated to the directions along which its inputs vary most.

A fit is unsteady along inputs that hardly vary. Dynamic mode decomposition meets that by studying
W P, where P projects on the inputs' top k principal directions (Tu et al. 2014, On Dynamic Mode
Decomposition, arXiv:1312.0041). The non-zero eigenvalues of W P are those of the k x k matrix VᵀWV.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from core.fits.linear.bootstrap_refits import Factored, fitted_refits, map_refits
from core.fits.linear.ridge_fits import fitted_ridge, whole_fit
from core.numerics.device import Array, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.linear.patterns import covariance_root
from core.numerics.spectral.eigen import product_norm
from core.numerics.spectral.singular import Singular
from core.operators.column_scales import scales_of, scales_task
from core.operators.operator import is_imported, operator_of
from core.study.gate import Gate, Remedy
from core.study.settings import OperatorSettings
from core.study.steps import Output, Pieces, Task, shared_fit
from core.study.study import Study

WHOLE_MAP_GATE = "Whole map"
SIZES = (128, 64, 32, 16, 8, 4, 2)
# `chosen` truncates only where the directions left out vary this much less than those kept. Among
# inputs that vary alike, the top k are an accident of the sample.
MOST_LEFT_OUT = 1 / 3

OUTPUTS = {
    "subspace_size": Output(
        "Input directions kept", "The k of the truncated map W P; d for the whole operator"
    ),
    "subspace_share": Output("Input variance kept", "The share of it in those k directions"),
}


class SubspaceSettings(OperatorSettings):
    subspace: Literal["chosen", "all"] | Annotated[int, Field(ge=1)] = Field(
        "chosen",
        title="Input directions",
        description="all, or how many top principal directions of the input to keep. chosen: all "
        "where that passes the read's gate, and otherwise the most that do.",
    )


def _fit_and_scales(study: Study, arm: str) -> list[Task]:
    return [fitted_ridge.task(study, arm, True), scales_task(study)]


@shared_fit("input components", builds_on=_fit_and_scales)
def input_components(study: Study, arm: str) -> Pieces:
    scale = study.device.put(scales_of(study).answers[:, None])
    singular = Singular.of(covariance_root(whole_fit(study, arm)) / scale)
    yield "vectors", singular.written
    yield "variance", singular.values**2


@dataclass(frozen=True)
class Truncation:
    """An arm's operator on its top `size` input directions, or whole if `size` is d.

    Inputs and answers are both divided by the answers' column scales, which changes no eigenvalue.
    """

    study: Study
    arm: str
    size: int

    @classmethod
    def whole(cls, study: Study, arm: str) -> "Truncation":
        return cls(study, arm, study.store.dim)

    @property
    def is_whole(self) -> bool:
        return self.size == self.study.store.dim

    @cached_property
    def scale(self) -> Array:
        """(d,), on the device."""
        return self.study.device.put(scales_of(self.study).answers)

    @cached_property
    def vectors(self) -> Array:
        """V (d, size), on the device."""
        found = input_components(self.study, self.arm)["vectors"]
        return self.study.device.put(found[:, : self.size])

    @property
    def share(self) -> float:
        variance = input_components(self.study, self.arm)["variance"]
        return 1.0 if self.is_whole else float(variance[: self.size].sum() / variance.sum())

    def of(self, operator: Factored) -> Factored:
        """Any fit or refit, scaled and truncated as this operator is. `at_mean` is not scaled."""
        if self.is_whole:
            loadings, coefficients = operator.loadings * self.scale[:, None], operator.coefficients
        else:
            along = (self.vectors.T * self.scale) @ operator.loadings
            loadings, coefficients = self.vectors, along @ operator.coefficients
        return replace(operator, loadings=loadings, coefficients=coefficients / self.scale)

    @cached_property
    def singular(self) -> Singular:
        raw = operator_of(self.study, self.arm).singular
        if self.is_whole and not len(scales_of(self.study).massive):
            return raw
        own = self.of(Factored(raw.read, (raw.written * raw.values).T, None))
        return Singular.of_product(own.coefficients.T, own.loadings)

    def raw(self, columns: np.ndarray) -> np.ndarray:
        """Orthonormal columns in the store's coordinates, for the span of these scaled ones."""
        return np.linalg.qr(columns * scales_of(self.study).answers[:, None]).Q

    def changes(self) -> np.ndarray:
        """(refits,) ‖ΔW P‖₂: how far each bootstrap refit lies from the fitted operator."""
        if self.is_whole:
            return refit_changes(self.study, self.arm)["values"]
        return self.map_changes(lambda moved: np.linalg.eigvalsh(moved @ moved.T)[-1] ** 0.5)

    def map_changes(self, function: Callable[[np.ndarray], float]) -> np.ndarray:
        """(refits,) `function` of each refit's coefficients less the fit's, as `of` gives them."""
        fitted = self.of(Factored.of(whole_fit(self.study, self.arm))).coefficients

        def of_refit(refit: Factored) -> float:
            return function(to_numpy(self.of(refit).coefficients - fitted))

        return np.array(list(map_refits(self.study, self.arm, of_refit)))

    def variables(self) -> dict[str, float]:
        return {"subspace_size": self.size, "subspace_share": self.share}

    def gates(self, what: str) -> list[Gate]:
        """A caution that `what` is given of the truncated map, if it is truncated."""
        if self.is_whole:
            return []
        sentence = (
            f"The {what} given belong to the map on its top {self.size} input directions, which "
            f"hold {self.share:.0%} of the input variance. The whole map's may differ."
        )
        remedy = Remedy("Study the whole map", {"subspace": "all"})
        finding = "The map is truncated"
        return [
            Gate(
                WHOLE_MAP_GATE,
                "caution",
                self.size,
                sentence,
                self.arm,
                finding=finding,
                remedy=remedy,
            )
        ]


@shared_fit(
    "refit changes",
    builds_on=lambda study, arm: [fitted_refits.task(study, arm), scales_task(study)],
)
def refit_changes(study: Study, arm: str) -> Pieces:
    whole = Truncation.whole(study, arm)
    loadings = to_numpy(whole_fit(study, arm).loadings * whole.scale[:, None])
    yield "values", whole.map_changes(lambda moved: product_norm(loadings, moved))


def sizes_of(study: Study, arm: str) -> list[int]:
    """The sizes, falling, to which `chosen` may truncate the arm."""
    variance, dim = input_components(study, arm)["variance"], study.store.dim
    return [
        size
        for size in SIZES
        if size < len(variance)
        and variance[size:].sum() / (dim - size) < MOST_LEFT_OUT * variance[:size].mean()
    ]


def candidates(study: Study, arm: str) -> Iterator[Truncation]:
    """What the setting `subspace` allows, the largest first. An imported operator has no refits
    to choose by, and stays whole unless a size is given."""
    wanted, rank = study.settings.subspace, len(input_components(study, arm)["variance"])
    if wanted not in ("chosen", "all") and wanted < rank:
        yield Truncation(study, arm, wanted)
        return
    yield Truncation.whole(study, arm)
    if wanted == "chosen" and not is_imported(study):
        yield from (Truncation(study, arm, size) for size in sizes_of(study, arm))
