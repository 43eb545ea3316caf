"""The families of directions that `directions` and `direction-gains` describe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from core.fits.linear.answer_components import components_task, n_components
from core.fits.linear.ridge_fits import answer_components
from core.numerics.device import Array, to_numpy
from core.numerics.signs import signed
from core.operators.modes import Modes
from core.operators.operator import (
    GainSettings,
    ambient,
    gate_tasks,
    is_imported,
    operator_gates,
)
from core.operators.truncation import WHOLE_MAP_GATE, Truncation
from core.operators.weighted import WeightedSingular, weighted_folds, weighted_of, weighted_operator
from core.reads.q4.kernel import bounds_task, enough_inputs, kernel_directions
from core.reads.q5.eigen import eigen
from core.study import arms
from core.study.gate import Gate, gates_of
from core.study.per_fold import PerFold
from core.study.settings import Arm, OperatorSettings
from core.study.steps import Task
from core.study.study import Study
from data import Refusal

Kind = Literal["component", "written", "read", "mode", "kernel"]
LEAST_GAIN = GainSettings.model_fields["least_gain"].default


class FamilySettings(OperatorSettings):
    kind: Kind = Field(
        "component",
        title="Directions",
        description="Answer components, or a map's written, read, eigen or kernel directions.",
    )
    source: Arm = Field("context", title="Of the map", description="Whose directions they are.")


@dataclass(frozen=True)
class Family:
    """`vectors` (d, k) are unit columns, chosen on all fit rows and named by `numbers`.

    `of_fold` gives a fold's own, from its training rows. A failed gate withholds all of them.
    """

    numbers: np.ndarray
    vectors: np.ndarray
    gates: Sequence[Gate] = ()
    of_fold: Callable[[int], Array] | None = None


def family_of(study: Study) -> Family:
    kind, source = study.settings.kind, study.settings.source
    if kind == "component":
        return _components(study)
    if source not in study.arms:
        needed = " and ".join(f"'{name}'" for name in arms.NEEDS[source])
        raise Refusal(f"These are directions of the {source} arm: choose it. It needs {needed}.")
    family = {"mode": _modes, "kernel": _ignored}.get(kind, _singular)(study, source)
    failed = [
        replace(gate, name=f"{gate.name}, of the {source.replace('_', ' ')} map", arm=None)
        for gate in family.gates
        if gate.status == "fail" and gate.arm in (source, None)
    ]
    if not len(family.numbers) and not failed:
        none = "has no certified eigenmode" if kind == "mode" else f"has no {kind} direction"
        raise Refusal(f"The {source.replace('_', ' ')} map {none}. Choose other directions.")
    if not len(family.numbers):  # a stand-in, so that there is a result to carry the gate
        return Family(np.array([0]), np.eye(study.store.dim, 1), failed)
    truncated = [
        replace(gate, arm=None, remedy=None)
        for gate in family.gates
        if (gate.name, gate.status, gate.arm) == (WHOLE_MAP_GATE, "caution", source)
    ]
    return replace(family, gates=[*failed, *truncated])


def family_tasks(study: Study) -> list[Task]:
    kind, source = study.settings.kind, study.settings.source
    if kind == "component" or source not in study.arms:
        return [components_task(study), components_task(study, whole=True)]
    if kind == "mode":
        return [eigen.task(of_operator(study))]
    own = of_operator(study).having(arms=(source,))
    if kind == "kernel":
        return [*gate_tasks(ambient(own)), bounds_task(own, source)]
    steps = [weighted_operator] if is_imported(own) else [weighted_operator, weighted_folds]
    return [*gate_tasks(own), *(step.task(own, source) for step in steps)]


def of_operator(study: Study) -> Study:
    """Directions are the operator's, whichever map is scored along them."""
    return study.having(map="ridge", least_gain=LEAST_GAIN)


def _components(study: Study) -> Family:
    folds, count = answer_components(study), n_components(study)
    whole = signed(answer_components(study, whole=True)[0].vectors[:, :count])
    return Family(np.arange(whole.shape[1]) + 1, whole, of_fold=lambda fold: folds[fold].vectors)


def _singular(study: Study, source: str) -> Family:
    side, own = study.settings.kind, of_operator(study).having(arms=(source,))
    whole, folds = weighted_of(own, source), list[WeightedSingular]()
    if not is_imported(own):
        folds = list(PerFold(WeightedSingular, weighted_folds(own, source), study.device))
    whole = whole.top(min(one.rank for one in [whole, *folds]))
    return Family(
        np.arange(whole.rank) + 1,
        to_numpy(getattr(whole, side)).astype(np.float64),
        operator_gates(own),
        (lambda fold: getattr(folds[fold], side)) if folds else None,
    )


def _modes(study: Study, source: str) -> Family:
    """The certified eigenvectors. A conjugate pair has two orthogonal directions of its plane."""
    spectrum = eigen(of_operator(study))
    size = spectrum["subspace_size"].sel(arm=source).item()
    truncation = Truncation(of_operator(study), source, size)
    modes = Modes.of(truncation)
    numbers = np.flatnonzero(spectrum["certified"].sel(arm=source).values)
    vectors = np.empty((study.store.dim, len(numbers)))
    for at, number in enumerate(study.each(numbers)):
        plane = truncation.raw(modes.schur.subspace(modes.positions[[number]]))
        vectors[:, at] = plane[:, int(modes.values[number].imag < 0)]
    return Family(numbers, signed(vectors), gates_of(spectrum))


def _ignored(study: Study, source: str) -> Family:
    own = ambient(of_operator(study)).having(arms=(source,))
    vectors = signed(kernel_directions(own, source))
    gates = [*operator_gates(own), enough_inputs(own, source)]
    return Family(np.arange(vectors.shape[1]) + 1, vectors, gates)
