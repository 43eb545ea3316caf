"""The coordinates in which massive columns are no larger than the others.

Reads of an operator take lengths and angles in them. A store with none is measured as it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from core.fits.linear.ridge_fits import whole_fit
from core.geometry.canonical import unit_columns
from core.numerics.device import Array, like, to_numpy
from core.numerics.linear.ridge import Ridge
from core.numerics.massive import MASSIVE, massive_divisors
from core.numerics.spectral.singular import Singular
from core.operators.operator import decomposed_operator, operator_of
from core.study.gate import Gate, named
from core.study.groups import relative_step
from core.study.per_fold import PerFold, pieces_of
from core.study.settings import ChosenOperator
from core.study.states import States
from core.study.steps import Pieces, Task, shared_fit
from core.study.study import Study

SAMPLED_ROWS = 256


@dataclass(frozen=True)
class ColumnScales:
    """(d,) divisors of the `inputs` and of the `answers`: 1, but for a massive column, which they
    bring down to the largest ordinary one."""

    inputs: np.ndarray
    answers: np.ndarray

    @classmethod
    def of_deviations(cls, deviations: np.ndarray) -> "ColumnScales":
        """From the standard deviations (2, d) of the contexts and of the answers."""
        return cls(*massive_divisors(deviations))

    @property
    def massive(self) -> np.ndarray:
        return np.flatnonzero(np.maximum(self.inputs, self.answers) > 1)

    def fit(self, fit: Ridge) -> Ridge:
        """The same fit, from scaled inputs to scaled answers."""
        inputs, answers = like(self.inputs, fit.cross), like(self.answers, fit.cross)
        return replace(
            fit,
            mean_x=fit.mean_x / inputs,
            mean_y=fit.mean_y / answers,
            loadings=fit.loadings * inputs[:, None],
            cross=fit.cross / answers,
        )

    def directions(self, columns: np.ndarray) -> np.ndarray:
        """Directions (d, k) of the store, as unit columns in the answers' scaled coordinates."""
        return unit_columns(columns / self.answers[:, None])

    def as_inputs(self, columns: np.ndarray) -> np.ndarray:
        """From the answers' scaled coordinates to the inputs'."""
        return columns * (self.answers / self.inputs)[:, None]

    def as_answers(self, columns: np.ndarray) -> np.ndarray:
        """From the inputs' scaled coordinates to the answers'."""
        return columns * (self.inputs / self.answers)[:, None]

    def gates(self) -> list[Gate]:
        """Says that columns were scaled, if any were."""
        if not (count := len(self.massive)):
            return []
        sentence = (
            f"Columns that vary over {MASSIVE} times as much as the median one "
            f"({named(self.massive)}) are scaled down before lengths and angles are taken."
        )
        return [Gate("Massive columns", "pass", count, sentence)]


def _deviations(study: Study, states: States) -> np.ndarray:
    xp, rows = study.device.xp, study.rows.fit
    mean = states.mean(rows)
    squares = (
        xp.sum((block - mean) ** 2, axis=0, dtype=xp.float64) for _, block in states.blocks(rows)
    )
    return np.sqrt(sum(map(to_numpy, squares)) / len(rows))


@shared_fit("column deviations")
def column_deviations(study: Study) -> Pieces:
    yield "values", np.stack([_deviations(study, one) for one in (study.contexts, study.answers)])


def scales_task(study: Study) -> Task:
    """What `scales_of` builds on."""
    return column_deviations.task(study.having(basis="ambient"))


def scales_of(study: Study) -> ColumnScales:
    return ColumnScales.of_deviations(scales_task(study).run(study)["values"])


def scaled_fit(study: Study, arm: str) -> Ridge:
    """The arm's ridge map on all fit rows, in scaled coordinates."""
    return scales_of(study).fit(whole_fit(study, arm))


def input_rounding(study: Study, arm: str) -> np.ndarray:
    """(d,) the variance that storage adds to each input column, in scaled coordinates. A column
    with a large offset may have lost most of its spread, and that lowers any slope on it."""
    saved = "context" if arm == "query_averaged" else arm
    stored, source = study.store.dtype(saved), study.inputs(saved)
    mean = to_numpy(whole_fit(study, arm).mean_x) + study.inputs(arm).origin
    # States that were computed in bfloat16 and stored wider keep its steps.
    rows = study.rng("rounding").permutation(study.rows.fit)[:SAMPLED_ROWS]
    sample = (to_numpy(source.take(rows)) + source.origin).astype(stored)
    coarser = np.median(relative_step(sample, stored)) / np.finfo(stored).eps
    step = coarser * np.spacing(np.abs(mean).astype(stored)).astype(float)
    added, variance = step**2 / 12, sample.var(axis=0, dtype=float)
    # That formula fails for a step of over two deviations, and then all of it may be rounding.
    added = np.where(4 * added > variance, np.maximum(added, variance), added)
    return added / scales_of(study).inputs ** 2


def scaled_tasks(study: Study, arm: str) -> list[Task]:
    """What `scaled_operator` builds on."""
    return [scales_task(study), decomposed_operator.task(study, arm)]


@shared_fit("scaled operator SVD", settings=ChosenOperator, builds_on=scaled_tasks)
def decomposed_scaled(study: Study, arm: str) -> Pieces:
    raw, scales, put = operator_of(study, arm).singular, scales_of(study), study.device.put
    written: Array = raw.written * raw.values / put(scales.answers[:, None])
    yield from pieces_of(0, Singular.of_product(written, raw.read * put(scales.inputs[:, None])))


def scaled_operator(study: Study, arm: str) -> Singular:
    """The study's operator, fitted or imported, in scaled coordinates."""
    if not len(scales_of(study).massive):
        return operator_of(study, arm).singular
    return PerFold(Singular, decomposed_scaled(study, arm), study.device)[0]
