"""Predict an answer's traits and labels from a prompt's state, with prediction intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from core.applying.calibration import KnownInputs, label_probe, prediction_errors
from core.jobs.request import BankLike, Request
from core.numerics.device import to_numpy
from core.numerics.nonlinear.neighbours import nearest
from core.operators.operator import operator_of
from core.reads.behaviour.labels import offered_labels
from core.study import arms
from core.study.gate import Gate, gates_of
from core.study.intervals import with_bounds
from core.study.steps import Task
from core.study.study import Study
from data import Refusal, StoreLike

NEAREST = 3
MOST_LABELS = 8  # unless they are named


@dataclass(frozen=True)
class Predictor:
    """An arm's ridge map on all fit rows, and its errors on inputs that it had not seen.

    Examples
    --------
    >>> predictor = Predictor.of("demo", labels=())
    >>> found = predictor(data.open_store("demo").states("context", 14)[:5])
    >>> found["percentile"].shape
    (5, 8)
    """

    study: Study
    arm: str
    labels: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls,
        store: StoreLike,
        arm: str = "context",
        labels: Sequence[str] | None = None,
        *,
        device: str = "auto",
        results: BankLike = None,
        **settings: Any,
    ) -> "Predictor":
        """The predictor of one arm of a store.

        Parameters
        ----------
        store, device, results, **settings
            As for `core.compute`.
        arm
            Whose states it takes: `context`, `prefix_end` or `bare_query`.
        labels
            Numeric row variables to predict too. By default, the store's first eight labels.
        """
        study = Request.of(store, "picture", device=device, results=results, **settings).study()
        return cls(study.having(basis="ambient"), arm, None if labels is None else tuple(labels))

    def __post_init__(self) -> None:
        store = self.study.store
        if self.arm not in arms.available(store, ("context", "prefix_end", "bare_query")):
            raise Refusal(f"{store.name} has no states of {self.arm!r} to predict from.")
        _ = self._calibration  # which refuses a store that is too small

    def __call__(self, states: np.ndarray) -> xr.Dataset:
        """Predict from `states` (prompt, dim).

        Returns
        -------
        xarray.Dataset
            `answer` is the predicted state. `value` (prompt, trait) is its projection on each
            unit trait, and `percentile` its place among the store's answers; `label` (prompt,
            labelled) is a probe's value. Each has a 90% prediction `_interval`. `nearest_row` are
            the rows whose answers lie nearest to it. `distance` is that to the nearest of the
            store's inputs, where 1 is usual for an unseen one, and `distance_percentile` its
            place among those.
        """
        states, dim = np.asarray(states, np.float64), self.study.store.dim
        if states.ndim != 2 or states.shape[1] != dim or not np.isfinite(states).all():
            raise Refusal(f"States must be finite, of shape (n, {dim}). These are {states.shape}.")
        weight, bias = self._map
        answers, distance = states @ weight.T + bias, self._known.distance(states)
        values = self.values_of(answers)
        bounds, origin = (
            values[..., None] + self._calibration["errors"].values,
            self.study.answers.origin,
        )
        near = nearest((answers - origin).astype(np.float32), self._answers, NEAREST)
        usual, each = self._calibration["usual_distances"].values, ("prompt", "trait")
        found = xr.Dataset(
            {
                "answer": (("prompt", "dim"), answers),
                "value": (each, values),
                "value_interval": with_bounds(each, bounds),
                "percentile": (each, self.percentiles(values)),
                "percentile_interval": with_bounds(each, self.percentiles(bounds)),
                "nearest_row": (("prompt", "place"), self._known.rows[near]),
                "distance": ("prompt", distance / (np.median(usual) or np.nan)),
                "distance_percentile": ("prompt", _percentile(usual, distance)),
            },
            {"trait": self._traits[0]},
        )
        return found.assign(self._labelled(states))

    def values_of(self, answers: np.ndarray) -> np.ndarray:
        """(n, trait): the projections of answer states (n, dim) on the unit traits."""
        return answers @ self._traits[1]

    def percentiles(self, values: np.ndarray) -> np.ndarray:
        """The place, from 0 to 100, of `values` (n, trait, ...) among the store's answers."""
        places = np.empty(values.shape)
        for at, scale in enumerate(self._scales):
            places[:, at] = _percentile(scale, values[:, at])
        return places

    @cached_property
    def cautions(self) -> list[Gate]:
        """A weak signal, and each label that has no probe. A weak signal only cautions: the
        prediction is then near the mean answer, and its interval still holds."""
        signal = gates_of(self._calibration)[0]
        weak = [] if signal.status == "pass" else [replace(signal, status="caution")]
        return weak + [one for one in self._probes.values() if isinstance(one, Gate)]

    def tasks(self) -> list[Task]:
        """What it banks."""
        return [self._errors_task, *map(self._probe_task, self._label_names)]

    @property
    def _errors_task(self) -> Task:
        return prediction_errors.task(self.study.having(arm=self.arm))

    def _probe_task(self, label: str) -> Task:
        return label_probe.task(self.study.having(arm=self.arm, label=label))

    @cached_property
    def _calibration(self) -> xr.Dataset:
        return self._errors_task.run(self.study)

    @cached_property
    def _known(self) -> KnownInputs:
        return KnownInputs(self.study, self.arm)

    @cached_property
    def _traits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.study.traits

    @cached_property
    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        operator = operator_of(self.study, self.arm)
        return to_numpy(operator.weight).astype(np.float64), operator.bias

    @cached_property
    def _answers(self) -> np.ndarray:
        """Those of the known rows, less their origin."""
        return to_numpy(self.study.answers.take(self._known.rows)).astype(np.float32)

    @cached_property
    def _scales(self) -> np.ndarray:
        """(trait, rows), ascending."""
        origin = self.study.answers.origin
        return np.sort(self.values_of(self._answers) + self.values_of(origin), axis=0).T

    @property
    def _label_names(self) -> Sequence[str]:
        offered = offered_labels(self.study.store)[:MOST_LABELS]
        return offered if self.labels is None else self.labels

    @cached_property
    def _probes(self) -> dict[str, xr.Dataset | Gate]:
        """For each label its probe, or why it has none."""
        return {name: self._probe(name) for name in self._label_names}

    def _probe(self, label: str) -> xr.Dataset | Gate:
        try:
            probe = self._probe_task(label).run(self.study)
            faults = [gate.sentence for gate in gates_of(probe) if gate.status == "fail"]
        except Refusal as refusal:
            if self.labels:
                raise
            faults = [str(refusal)]
        if not faults:
            return probe
        sentence = f"The label '{label}' is not predicted. {faults[0]}"
        return Gate("Label", "caution", None, sentence, finding="A label is not predicted")

    def _labelled(self, states: np.ndarray) -> xr.Dataset:
        """A 0/1 label's value estimates its chance."""
        probes = {name: one for name, one in self._probes.items() if isinstance(one, xr.Dataset)}
        found = np.empty((len(states), len(probes), 3))
        for at, probe in enumerate(probes.values()):
            value = states @ probe["weight"].values + probe["bias"].item()
            found[:, at] = (value[:, None] + [0, *probe["errors"].values]).clip(
                *probe["limits"].values
            )
        each, names = ("prompt", "labelled"), {"labelled": np.array(list(probes), object)}
        return xr.Dataset(
            {"label": (each, found[..., 0]), "label_interval": with_bounds(each, found[..., 1:])},
            names,
        )


def _percentile(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    ranks = ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")
    return 50 * ranks / len(ascending)
