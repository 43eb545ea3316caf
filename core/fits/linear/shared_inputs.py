"""Ridge from one set of inputs to many targets, on one decomposition of those inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Self, cast

import numpy as np

from core.fits.linear.ridge_fits import penalty_holdouts
from core.fits.linear.row_pass import summed
from core.numerics.device import Array
from core.numerics.lazy import cached_property
from core.numerics.linear.moments import Moments, column_mean
from core.numerics.linear.penalty import Holdout, HoldoutErrors, choose_penalty
from core.numerics.linear.ridge import Ridge, ridge_from_moments
from core.study.row_arrays import stored
from core.study.states import batches, is_held
from core.study.study import Study
from data import Refusal

# From some store rows to a fresh array of their values, as `States.take`.
Take = Callable[[np.ndarray], Array]
# Room is left for the weights of this many penalties.
PENALTIES_HELD = 8


class SharedInputs:
    """Any `inputs` of the study's rows, and their decomposition `fit` on the rows `train`.

    Inputs and targets may be of any width, and come from any layer or store.
    """

    _z: Array | None = None  # the coordinates of `train`, once they are held

    def __init__(self, study: Study, inputs: Take, train: np.ndarray, fit: Ridge | None = None):
        self.study, self.inputs, self.train = study, inputs, train
        self._rising = np.sort(train)
        self.fit = fit or ridge_from_moments(
            summed(study, train, lambda rows: Moments.of(inputs(rows)))
        )

    def for_many_targets(self) -> Self:
        """Holds the training rows' coordinates, if they fit. Each target then costs less."""
        if self._z is None and is_held(
            (len(self.train), len(self.fit.spectrum)), self.study.device
        ):
            self._z = self.fit.coordinates(self.inputs(self._rising))
        return self

    def fitted(self, targets: Take) -> Ridge:
        """The fit to these targets, at no penalty in particular."""
        if self._z is not None:
            y, mean = self._centred(targets)
            return replace(self.fit, mean_y=mean, cross=self._z.T @ y)
        xp, fit, shift, products, total = self.study.device.xp, self.fit, None, 0.0, 0.0
        for rows in batches(self._rising, len(fit.mean_x)):
            y = targets(rows)
            shift = column_mean(y) if shift is None else shift
            y -= shift
            products += (self.inputs(rows) - fit.mean_x).T @ y
            total += xp.sum(y, axis=0, dtype=xp.float64)
        mean = shift + self.study.device.put(total / len(self.train))
        return replace(fit, mean_y=mean, cross=fit.loadings.T @ products)

    def penalties(self, sketches: Sequence[Take]) -> list[float]:
        """The study's penalty for each of several targets, which are given along a few random
        directions (`answer_sketch`). They share the work of holding groups out."""
        if (given := self.study.settings.penalty) != "chosen":
            if given < (least := self.fit.resolution):
                raise Refusal(f"A penalty below {least:.1g} is lost in rounding. Raise it.")
            return [given] * len(sketches)
        device, (rows, held, z) = self.study.device, self._holdouts
        runs = list(batches(self._rising, len(self.fit.mean_x)))
        parts = ([one(run) for one in sketches] for run in runs)
        edges = np.cumsum([0, *(one(rows[:1]).shape[1] for one in sketches)])
        blocks = (device.xp.concat(part, axis=1) for part in parts)
        sketched = stored(self.study, blocks, len(self.train))

        def targets(some: np.ndarray) -> Array:
            return sketched[np.searchsorted(self._rising, some)]

        errors = HoldoutErrors(self.fitted(targets), z, targets(rows), None, held)
        known: dict = {}
        own = (_OneTarget(errors, known, slice(*span)) for span in pairwise(edges))
        return [choose_penalty(cast(HoldoutErrors, one)).penalty for one in own]

    def predictor(
        self, test: np.ndarray, origin: Array | None = None
    ) -> Callable[[Take, float], Take]:
        """From targets and a penalty to their predictions for any of the rows `test`. Given an
        `origin` of the inputs, they are less the prediction there.

        Where those are fewer than the dimensions, a prediction is cheapest as a weighted sum of
        the training rows' targets, and all targets of one penalty share the weights.
        """
        fit, rank, intercept = self.fit, len(self.fit.spectrum), float(origin is None)
        origin = fit.mean_x if origin is None else origin
        shape = (len(self.train), rank + PENALTIES_HELD * len(test))
        if len(test) > rank or not is_held(shape, self.study.device):

            def by_fit(targets: Take, penalty: float) -> Take:
                tuned = self.fitted(targets).at(penalty)
                tuned = replace(tuned, mean_x=origin, mean_y=intercept * tuned.mean_y)
                return lambda rows: tuned(self.inputs(rows))

            return by_fit
        test = np.sort(test)
        z_train, z_test = self.for_many_targets()._z, (self.inputs(test) - origin) @ fit.loadings

        @lru_cache(PENALTIES_HELD)
        def weights(penalty: float) -> Array:
            return (z_test / (fit.spectrum + penalty)) @ cast(Array, z_train).T

        def by_weights(targets: Take, penalty: float) -> Take:
            y, mean = self._centred(targets)
            predicted = weights(penalty) @ y + intercept * mean
            return lambda rows: predicted[self.study.device.put(np.searchsorted(test, rows))]

        return by_weights

    def _centred(self, targets: Take) -> tuple[Array, Array]:
        """The training rows' targets less their mean, and that mean."""
        y = targets(self._rising)
        y -= (mean := column_mean(y))
        return y, mean

    @cached_property
    def _holdouts(self) -> tuple[np.ndarray, list[Holdout], Array]:
        rows, held = penalty_holdouts(self.study, len(self.fit.mean_x), self.train)
        if self._z is None:
            return rows, held, self.fit.coordinates(self.inputs(rows))
        return rows, held, self._z[self.study.device.put(np.searchsorted(self._rising, rows))]


@dataclass(frozen=True)
class _OneTarget:
    """The holdout errors of some of the `columns`. Those of all columns are `known` by penalty."""

    errors: HoldoutErrors
    known: dict[float, np.ndarray]
    columns: slice

    @property
    def fit(self) -> Ridge:
        return self.errors.fit

    def __call__(self, penalties: Sequence[float]) -> np.ndarray:
        if new := [penalty for penalty in penalties if penalty not in self.known]:
            self.known.update(zip(new, self.errors.by_column(new), strict=True))
        return np.array([self.known[penalty][self.columns].sum() for penalty in penalties])
