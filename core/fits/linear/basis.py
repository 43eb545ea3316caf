"""Which directions can be scored when `basis` keeps only the top answer components.

A map fitted within the basis predicts nothing outside it. Along a direction that lies outside, its
score would describe the basis and not the direction, so reads mark it and give it no number.
"""

from collections.abc import Callable, Sequence

import numpy as np

from core.fits.linear.ridge_fits import answer_bases
from core.numerics.device import Array, squared_norms
from core.numerics.linear.projection import columns_within
from core.numerics.ratios import ratio
from core.study.gate import Gate, Remedy, named
from core.study.study import Study

OUTSIDE_BASIS = "outside the basis"  # the verdict of such a direction
LEAST_INSIDE = 0.95

# Columns (d, k), or a function from a fold to that fold's own.
Directions = Array | Callable[[int], Array]


def in_fold(study: Study, directions: Directions, fold: int) -> Array:
    return study.device.put(directions(fold) if callable(directions) else directions)


def outside_basis(study: Study, directions: Directions) -> np.ndarray:
    """A mask (k,) of the directions whose held-out values the folds' bases do not keep: for an R².

    A direction t is outside if y·(t - Pt) holds over 5% of the scored answers' variance along t,
    where P projects on the basis of the row's fold.
    """
    if study.settings.basis == "ambient":
        return np.zeros(in_fold(study, directions, 0).shape[1], bool)
    centre, squares = study.answers.mean(np.sort(study.split.scored)), []
    for fold, basis in enumerate(answer_bases(study)):
        along = in_fold(study, directions, fold)
        parts = along - columns_within(basis, along), along
        for _, block in study.answers.blocks(np.sort(study.split.test[fold])):
            block -= centre
            squares.append([squared_norms((block @ part).T) for part in parts])
    return ratio(*np.sum(squares, axis=0)) > 1 - LEAST_INSIDE


def basis_gates(
    study: Study, names: Sequence[object] | np.ndarray, outside: np.ndarray, what: str = "traits"
) -> list[Gate]:
    """A caution that names those of `names` that are `outside`. None if all are inside."""
    if not outside.any():
        return []
    sentence = (
        f"The top {study.settings.basis} answer components leave out {outside.sum():,} of "
        f"{len(outside):,} {what} ({named(np.array(names, object)[outside])}), so those have no "
        "score. Use the ambient basis to score them."
    )
    finding, remedy = "Outside the basis", Remedy("Use the ambient basis", {"basis": "ambient"})
    return [Gate("Basis", "caution", outside.mean(), sentence, finding=finding, remedy=remedy)]
