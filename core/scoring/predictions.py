"""Each arm's out-of-fold maps, and their held-out predictions and errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Self

import numpy as np

from core.fits.linear.ridge_fits import ridge_fits
from core.fits.nonlinear.knn import NeighbourMaps, fitted_neighbours
from core.fits.nonlinear.rungs import corrections, curved_maps, fit_of, ridge_tasks
from core.fits.nonlinear.tuning import CURVED_RUNGS
from core.numerics.device import Array
from core.scoring.scores import Errors, HeldOut
from core.study.arms import Inputs
from core.study.imported import has_new_rows, imported_rule, overlap_gate
from core.study.intervals import Bootstrap
from core.study.memory.fit_arrays import most_held_bytes
from core.study.settings import FITTED, RungSettings
from core.study.states import batches
from core.study.steps import Pieces, SharedFit, Task, shared_fit
from core.study.study import Study
from data import Refusal, Store

# From the centred coordinates of an arm's `Inputs` to those of `Study.answers`.
FoldMap = Callable[[Array], Array]
# From some store rows to their predicted answers.
RowMap = Callable[[np.ndarray], Array]
# Predictions are as large as the answers. These cost little to make again, and are not cached.
UNCACHED = ("identity", "knn")
CHEAP_WIDTH = 1024


@dataclass(frozen=True)
class MapKind:
    """One way to fit an arm: its map for each fold, and the tasks behind them."""

    maps: Callable[[Study, str], Sequence[FoldMap]]
    tasks: Callable[[Study, str], list[Task]]


def identity_maps(study: Study, arm: str) -> list[FoldMap]:
    """x plus the training mean of (answer - x)."""
    fits = ridge_fits(study, arm)
    return [partial(_shifted, fit.mean_y - fit.mean_x) for fit in fits]


def _shifted(shift: Array, x: Array) -> Array:
    return x + shift


def _task_of(fit: SharedFit, study: Study, arm: str) -> list[Task]:
    return [fit.task(study, arm)]


MAP_KINDS = {
    "identity": MapKind(identity_maps, ridge_tasks),
    "knn": MapKind(NeighbourMaps, partial(_task_of, fitted_neighbours)),
    "ridge": MapKind(ridge_fits, ridge_tasks),
    **{
        rung: MapKind(partial(curved_maps, rung), partial(_task_of, fit_of(rung)))
        for rung in CURVED_RUNGS
    },
}


def imported_maps(name: str, study: Study, arm: str) -> list[FoldMap]:
    """The one map in every fold."""
    return [imported_rule(study.having(map=name), arm)] * len(study.split)


def map_kind(kind: str) -> MapKind:
    """A rung of the ladder, or else the imported map of that name."""
    return MAP_KINDS.get(kind) or MapKind(partial(imported_maps, kind), lambda *_: [])


def _scoring(study: Study, kind: str) -> Study:
    """The study whose split holds the rows that `kind` is scored on."""
    return study if kind in MAP_KINDS else study.having(map=kind)


def applied(
    study: Study, inputs: Inputs, map_of: Callable[[int], FoldMap], whole: bool = False
) -> HeldOut:
    """Any per-fold maps applied to any inputs, with nothing cached."""
    return HeldOut(study, lambda fold: partial(_at_rows, study, inputs, map_of(fold)), whole)


def _at_rows(study: Study, inputs: Inputs, fold_map: FoldMap, rows: np.ndarray) -> Array:
    distinct, inverse = inputs.distinct(rows)
    return fold_map(inputs.take(distinct))[study.device.put(inverse)]


def _dear_to_predict(study: Study) -> bool:
    """Wide products are slow on a CPU, and very many predictions must wait on disk anyway."""
    n_rows, dim = study.store.n_rows, study.store.dim
    return (study.device.is_cpu and dim > CHEAP_WIDTH) or 8 * n_rows * dim > most_held_bytes()


@shared_fit(
    "predictions",
    builds_on=lambda study, arm, kind: map_kind(kind).tasks(study, arm),
    dear=_dear_to_predict,
)
def predicted(study: Study, arm: str, kind: str) -> Pieces:
    """One prediction per fold and distinct input, and which of them each store row has."""
    study = _scoring(study, kind)
    inputs, maps = study.inputs(arm), map_kind(kind).maps(study, arm)
    index, written = np.full(study.store.n_rows, -1), 0
    runs = []
    for fold, test in enumerate(study.split.test):
        distinct, inverse = inputs.distinct(test)
        index[test] = written + np.argsort(np.argsort(distinct))[inverse]
        distinct = np.sort(distinct)
        written += len(distinct)
        runs += [(fold, rows) for rows in batches(distinct, inputs.dim)]
    map_of = lru_cache(2)(maps.__getitem__)
    for values in study.map(lambda run: map_of(run[0])(inputs.take(run[1])), runs):
        yield "values", values
    yield "index", index


def _from_cache(study: Study, arm: str, kind: str) -> RowMap:
    arrays = predicted(study, arm, kind)
    return lambda rows: arrays.rows_on(study.device, "values", arrays["index"][rows])


def corrected(study: Study, arm: str, name: str) -> HeldOut:
    """Ridge's cached predictions, plus any of the arm's nonlinear `corrections`."""
    inputs, fitted = study.inputs(arm), cache(partial(corrections, study, arm, name))
    cached = cache(partial(_from_cache, study, arm, "ridge"))

    def predict(fold: int) -> RowMap:
        of_fold, ridge = fitted(), cached()
        return lambda rows: ridge(rows) + _at_rows(study, inputs, of_fold[fold], rows)

    return HeldOut(study, predict)


def _predictions(study: Study, arm: str, kind: str) -> HeldOut:
    if kind in CURVED_RUNGS:
        return corrected(study, arm, kind)
    if kind in UNCACHED:
        return applied(study, study.inputs(arm), map_kind(kind).maps(study, arm).__getitem__)
    cached = cache(partial(_from_cache, study, arm, kind))  # many callers want only the errors
    return HeldOut(_scoring(study, kind), lambda _: cached())


def _before_errors(study: Study, arm: str, kind: str) -> list[Task]:
    cached = [predicted.task(study, arm, "ridge" if kind in CURVED_RUNGS else kind)]
    return [*map_kind(kind).tasks(study, arm), *([] if kind in UNCACHED else cached)]


class ScoredRows(RungSettings):
    """An imported `map` or `operator` leaves fewer rows to score, and so belongs in the key."""

    map: str = "ridge"
    operator: str = FITTED

    def fitted_to(self, store: Store) -> Self:
        return self.model_copy(update={"map": self.imported_map or "ridge", "operator": FITTED})


@shared_fit("errors", version=2, settings=ScoredRows, builds_on=_before_errors)
def scored(study: Study, arm: str, kind: str) -> Pieces:
    yield from vars(_predictions(study, arm, kind).errors).items()


def held_out(study: Study, arm: str, kind: str = "ridge") -> HeldOut:
    """An arm's out-of-fold predictions. Its task is `scored.task(study, arm, kind)`.

    Where `kind` or the study names an imported map, they are of the rows that are new to it.
    """
    scoring = _scoring(study, kind)
    if kind not in MAP_KINDS and scoring.can_split and not has_new_rows(scoring):
        raise Refusal(overlap_gate(scoring, "fail").sentence)
    errors = Errors(**scored(study, arm, kind))
    found = _predictions(study, arm, kind)
    found.errors = errors
    return found


def held_out_score(study: Study, arm: str, kind: str = "ridge") -> tuple[float, np.ndarray]:
    """R² of `held_out`, and its interval (2,)."""
    held = held_out(study, arm, kind)
    return float(held.errors.r2), held.errors.interval(Bootstrap.over(study, held.rows))


def errors_on_any_rows(study: Study, arm: str, name: str) -> Errors:
    """An imported map's errors where no rows are known to be new to it. They are not held out."""
    return Errors(**scored(study, arm, name))
