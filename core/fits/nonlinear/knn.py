"""The kNN rung: the mean answer of the nearest distinct training inputs, of which a fold keeps at
most `MOST_REFERENCES`. So its time grows with the rows, and not with their square."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from core.fits.linear.ridge_fits import SKETCH_COLUMNS, answer_basis, answer_sketch, fitted_ridge
from core.fits.nonlinear.capacity import Capacity
from core.fits.nonlinear.residuals import Encoder, inner_folds
from core.fits.nonlinear.rungs import encoder_of, ridge_tasks
from core.numerics.device import Array, namespace, squared_norms
from core.numerics.nonlinear.neighbours import nearest, neighbour_mean
from core.numerics.row_array import RowArray, spans
from core.study.gate import Gate
from core.study.row_arrays import means_by, transformed
from core.study.settings import RungSettings
from core.study.steps import Pieces, shared_fit
from core.study.study import Study

NEIGHBOURS = (1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 128)
VALIDATION_ROWS = 512
MOST_REFERENCES = 2**15


@dataclass(frozen=True)
class References:
    """The training `rows` that a fold's kNN rests on, and each one's `entry` among their `encoded`
    distinct inputs."""

    encoder: Encoder
    rows: np.ndarray
    entry: np.ndarray
    encoded: RowArray

    @classmethod
    def of(cls, study: Study, arm: str, fold: int) -> "References":
        """All of them, or all the rows of a seeded, uniform sample of the distinct inputs."""
        inputs, train = study.inputs(arm), study.split.train[fold]
        distinct, entry = inputs.distinct(train)
        rows = train[study.rng("references").permutation(len(distinct))[entry] < MOST_REFERENCES]
        encoder = encoder_of(study, arm, fold)
        encoder = encoder.leading(Capacity.of(study, len(distinct), len(encoder.centre)).reads)
        distinct, entry = inputs.distinct(rows)
        return cls(encoder, rows, entry, transformed(study, inputs, distinct, encoder))


def reference_gates(studies: Sequence[Study], arm: str) -> list[Gate]:
    """A caution if any fold of these studies keeps only a sample of its inputs."""
    trains = ((study.inputs(arm), train) for study in studies for train in study.split.train)
    most = max(len(inputs.distinct(train)[0]) for inputs, train in trains)
    if most <= MOST_REFERENCES:
        return []
    sentence = (
        f"kNN searches a seeded sample of {MOST_REFERENCES:,} of a fold's distinct training "
        f"inputs, which number up to {most:,}. Quote its score as that of so many inputs."
    )
    return [Gate("kNN references", "caution", MOST_REFERENCES / most, sentence, arm)]


@shared_fit(
    "neighbours", builds_on=ridge_tasks, version=3, settings=RungSettings, of_training_rows=True
)
def fitted_neighbours(study: Study, arm: str) -> Pieces:
    """Each fold's number of neighbours, chosen on inner folds of its references."""
    fitted_ridge(study, arm, False)  # first, so that it has every BLAS thread
    counts = study.map(partial(_best_count, study, arm), range(len(study.split)))
    yield "count", np.array(list(counts))


def _best_count(study: Study, arm: str, fold: int) -> int:
    known, errors = References.of(study, arm, fold), np.zeros(len(NEIGHBOURS))
    sketch = answer_sketch(study, answer_basis(study, fold), SKETCH_COLUMNS, "neighbours")
    answers = transformed(study, study.answers, known.rows, lambda y: y @ sketch)
    for part, held in inner_folds(study, known.rows):
        held = study.rng("validation").permutation(held)[:VALIDATION_ROWS]
        means = means_by(study, answers.only(part), known.entry[part])
        queries, table = (
            known.encoded[at] for at in (known.entry[held], np.unique(known.entry[part]))
        )
        near = nearest(queries, table, min(NEIGHBOURS[-1], len(table)))
        for index, count in enumerate(NEIGHBOURS):
            predicted = neighbour_mean(means, near[:, :count])
            errors[index] += squared_norms(answers[held] - predicted).sum()
    return min(NEIGHBOURS[int(np.argmin(errors))], len(known.encoded))


class NeighbourMaps(Sequence[Callable[[Array], Array]]):
    """Each fold's map, made on access, since it holds its references."""

    def __init__(self, study: Study, arm: str) -> None:
        self._study, self._arm, self._counts = study, arm, fitted_neighbours(study, arm)["count"]

    def __len__(self) -> int:
        return len(self._counts)

    def table(self, fold: int) -> tuple[References, RowArray, int]:
        """A fold's references, the mean answer of each, and how many of them are averaged."""
        study, count = self._study, int(self._counts[fold])
        known = References.of(study, self._arm, fold)
        answers = RowArray(study.answers.shape, study.answers.take).only(known.rows)
        return known, means_by(study, answers, known.entry), count

    def __getitem__(self, fold: Any) -> Any:
        known, means, count = self.table(fold)
        table = known.encoded[:]

        def predict(x: Array) -> Array:
            near = (nearest(known.encoder(x[span]), table, count) for span in spans(len(x)))
            return namespace(x).concat([neighbour_mean(means, own) for own in near])

        return predict
