"""`layer-grid`: the map from the context at each layer to the answer at each layer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from pydantic import Field
from scipy.special import ndtri, stdtrit

from core.fits.linear.ridge_fits import SKETCH_COLUMNS, answer_basis, answer_sketch, fitted_ridge
from core.fits.linear.shared_inputs import SharedInputs, Take
from core.numerics.device import Array, squared_norms
from core.numerics.linear.projection import rows_within
from core.numerics.row_array import RowArray
from core.scoring.map_gates import seen_inputs
from core.scoring.retrieval import chance_accuracy, pool_accuracy, standard_pool
from core.scoring.scores import Errors
from core.scoring.store_gates import fold_gates, repeated_queries
from core.study.intervals import LEVEL, Bootstrap, with_bounds
from core.study.row_arrays import transformed
from core.study.settings import DrawSettings, Settings
from core.study.states import shared_between
from core.study.steps import Findings, Output, Pieces, Task, read, shared_fit
from core.study.study import Study
from data import Refusal, Store

# A smaller gain in R² from leaving the diagonal counts as none.
LEAST_GAIN = 0.005


class GridLayers(Settings):
    own_arms = ("context",)

    layers: tuple[int, ...] = Field(
        (), max_length=200, title="Layers", description="By default all of the store's."
    )

    def fitted_to(self, store: Store) -> Self:
        """One grid serves every `layer`: the rows are grouped at the headline layer."""
        for layer in self.layers:
            store.layer_index(layer)
        layers = tuple(sorted(set(self.layers or store.layers)))
        return self.model_copy(update={"layers": layers, "layer": store.headline_layer})


class GridSettings(GridLayers, DrawSettings):
    pass


def _layers_in_key(study: Study, hash_of: Callable[..., Any]) -> dict[str, Any]:
    return {
        f"{name} at layer {layer}": found
        for layer in study.settings.layers
        for task in [fitted_ridge.task(study.having(layer=layer), "context", False)]
        for name, found in task.inputs(study, hash_of).items()
        if name in study.store and study.store.is_state(name)
    }


class AnswerLayer:
    """One layer's answers as the target of every context layer, under the grid's folds."""

    def __init__(self, study: Study, layer: int) -> None:
        self.study = study.having(layer=layer).under(study.split)
        with shared_between(len(study.settings.layers)):
            self.answers = self.study.answers
        self.centre = self.answers.mean(np.sort(study.split.scored))
        self.bases = [answer_basis(self.study, fold) for fold in range(len(study.split))]
        self._sketched: dict[int, RowArray] = {}
        for fold, basis in enumerate(self.bases):
            self._sketched[fold] = (
                self._sketched[0] if fold and basis is None else self._along(basis)
            )

    def _along(self, basis: Array | None) -> RowArray:
        sketch = answer_sketch(self.study, basis, SKETCH_COLUMNS, "penalty")
        everything = np.arange(len(self.answers))
        return transformed(self.study, self.answers, everything, lambda y: y @ sketch)

    def sketch(self, fold: int) -> Take:
        return self._sketched[fold].take

    def as_scored(self, fold: int, values: Array) -> Array:
        """Less the scored rows' mean, and within the fold's basis."""
        values, basis = values - self.centre, self.bases[fold]
        return rows_within(basis, values)


def _answer_layers(study: Study) -> list[AnswerLayer]:
    key = ("answer layers", study.settings.model_dump_json())
    return study.remember(key, lambda: [AnswerLayer(study, at) for at in study.settings.layers])


@shared_fit("layer grid row", settings=GridLayers, also_keyed=_layers_in_key)
def grid_row(study: Study, context_layer: int) -> Pieces:
    """From one context layer to each answer layer: `sse` and `sst` (layers, scored rows), and the
    top-1 `retrieval`. Each fold decomposes its contexts once."""
    targets, split, xp = _answer_layers(study), study.split, study.device.xp
    with shared_between(len(targets)):
        contexts = study.having(layer=context_layer).contexts
    pool = standard_pool(study, split.scored)

    def of_fold(fold: int) -> list[tuple[np.ndarray, np.ndarray, Array, Array]]:
        test, cells = split.test[fold], []
        inputs = SharedInputs(study, contexts.take, split.train[fold])
        predictor, pooled = inputs.predictor(test), test[np.isin(test, pool)]
        penalties = inputs.penalties([target.sketch(fold) for target in targets])
        for target, penalty in zip(targets, penalties, strict=True):
            predict, sse, sst = predictor(target.answers.take, penalty), [], []
            for rows, truth in target.answers.blocks(test):
                truth = target.as_scored(fold, truth)
                sse.append(squared_norms(truth - target.as_scored(fold, predict(rows))))
                sst.append(squared_norms(truth))
            pair = (target.as_scored(fold, of(pooled)) for of in (target.answers.take, predict))
            cells.append((np.concatenate(sse), np.concatenate(sst), next(pair), next(pair)))
        return cells

    for by_fold in zip(*study.map(of_fold, range(len(split))), strict=True):
        sse, sst, truth, predicted = zip(*by_fold, strict=True)
        yield "sse", np.concatenate(sse)[None]
        yield "sst", np.concatenate(sst)[None]
        yield "retrieval", pool_accuracy(xp.concat(truth), xp.concat(predicted))[:1]


def _tasks(study: Study) -> list[Task]:
    return [grid_row.task(study, layer) for layer in study.settings.layers]


def _seconds(study: Study) -> float:
    """Roughly what two CPU cores take: per layer and fold a decomposition, and then the cells."""
    n, dim, count = study.store.n_rows, study.store.dim, len(study.settings.layers)
    folds = study.settings.n_folds
    cell = 4 * n * dim * (min(n / folds, dim) + 300)
    return 1 + count * folds * (12 * dim**3 + 3 * n * dim**2 + count * cell) / 2.5e11


@read(
    "layer-grid",
    question="curves",
    asks="Which layer's context best predicts which layer's answer?",
    settings=GridSettings,
    also_keyed=_layers_in_key,
    builds_on=_tasks,
    seconds=_seconds,
    outputs={
        "r2": Output("Held-out R²", "Of ridge from one layer's context to one layer's answer"),
        "retrieval": Output(
            "Top-1 retrieval", "How often a row's own answer is the nearest in the pool of `maps`"
        ),
        "retrieval_chance": Output("Retrieval by chance", "One over the size of that pool"),
        "best_context_layer": Output("Best cell's context layer", "Of the highest `r2`"),
        "best_answer_layer": Output("Best cell's answer layer", "Of the highest `r2`"),
        "best_diagonal_layer": Output("Best single layer", "Of the highest `r2` on the diagonal"),
        "gain": Output(
            "R² gained off the diagonal",
            "The best cell's R² less the best diagonal one's, on the same rows. Its interval "
            "allows for having picked the best of all cells",
        ),
        "verdict": Output(
            "Verdict",
            "`across layers` if the interval of `gain` lies above 0.005; `same layer` if it lies "
            "below and the best map is shown to predict; else `inconclusive`. With one layer, "
            "`not applicable`",
        ),
    },
)
def layer_grid(study: Study) -> Findings:
    layers, bootstrap = study.settings.layers, Bootstrap.over(study, study.split.scored)
    rows = [grid_row(study, layer) for layer in study.each(layers)]
    errors = [Errors(row["sse"].T, row["sst"].T) for row in rows]
    r2, bounds = np.array([one.r2 for one in errors]), [one.interval(bootstrap) for one in errors]
    if np.isnan(r2).all():
        raise Refusal("The scored answers do not vary at any layer. Choose another target.")
    best = np.unravel_index(np.nanargmax(r2), r2.shape)
    diagonal = int(np.nanargmax(np.diagonal(r2)))
    resampled = np.stack([one.resampled_r2(bootstrap) for one in errors], axis=1)
    low, high = _best_gain_interval(r2, resampled, diagonal, bootstrap.n_groups)
    same = high < LEAST_GAIN and bounds[diagonal][diagonal, 0] > 0
    verdict = "across layers" if low > LEAST_GAIN else "same layer" if same else "inconclusive"
    dims = ("context_layer", "answer_layer")
    result = xr.Dataset(
        {
            "r2": (dims, r2),
            "r2_interval": with_bounds(dims, np.array(bounds)),
            "retrieval": (dims, np.array([row["retrieval"] for row in rows])),
            "retrieval_chance": chance_accuracy(len(standard_pool(study, study.split.scored)))[0],
            "best_context_layer": layers[best[0]],
            "best_answer_layer": layers[best[1]],
            "best_diagonal_layer": layers[diagonal],
            "gain": r2[best] - r2[diagonal, diagonal],
            "gain_interval": with_bounds((), np.array([low, high])),
            "verdict": np.array(verdict if len(layers) > 1 else "not applicable", object),
        },
        {dim: list(layers) for dim in dims},
    )
    seen = replace(seen_inputs(study, "context"), arm=None)
    return result, [*fold_gates(study), seen, *repeated_queries(study)]


def _best_gain_interval(
    r2: np.ndarray, resampled: np.ndarray, diagonal: int, n_groups: int
) -> tuple[float, float]:
    """Bounds on the best cell's R² less the best diagonal one's.

    Each cell's difference from the chosen diagonal cell gets an interval, and all of them hold at
    once: their width comes from the largest studentised deviation in each resample, widened to
    Student's t.
    """
    gaps = r2 - r2[diagonal, diagonal]
    deviations = np.nan_to_num(resampled - resampled[:, diagonal, diagonal, None, None] - gaps)
    spread = deviations.std(axis=0)
    largest = np.abs(deviations / np.where(spread > 0, spread, 1)).max(axis=(1, 2))
    if n_groups < 2:
        return np.nan, np.nan
    tail = (1 + LEVEL) / 2
    widening = stdtrit(n_groups - 1, tail) / ndtri(tail) * np.sqrt(n_groups / (n_groups - 1))
    margin = widening * np.quantile(largest, LEVEL) * spread
    low = np.nanmax(gaps - margin) - np.nanmax(np.diagonal(gaps + margin))
    off_diagonal = np.where(np.eye(len(gaps), dtype=bool), 0, gaps + margin)
    return max(float(low), 0.0), float(np.nanmax(off_diagonal))
