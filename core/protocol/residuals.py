"""What one fold's ridge map leaves over, posed as a small problem with inner folds of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from core.numerics.device import Array, like, namespace, squared_norms, sum_by, to_numpy
from core.numerics.moments import spectrum_of
from core.numerics.ridge import Ridge
from core.numerics.sample import Sample
from core.numerics.singular import qr
from core.protocol.arms import Inputs
from core.protocol.folds import grouped_split
from core.protocol.states import States, batches
from core.protocol.study import Study
from data import Refusal

INPUT_COMPONENTS = 256
OUTPUT_COMPONENTS = 128
INNER_FOLDS = 3
# Inner folds are cut this many ways, by how many kinds of group they hold out.
INNER_CUTS = {1: 5, 2: 3}
SAMPLED_INPUTS = 2048
# Coordinates are bent towards this bound, in units of a typical input's norm.
REACH = 8.0
# An input counts at most this many times a typical one: its rows share much of their error.
HEAVIEST = 4.0


@dataclass(frozen=True)
class Encoder:
    """u = R tanh(((x - mean) projection - centre) / R): an input's top components, scaled so that
    the median ‖u‖ is 1. The bound R tames an outlier such as the state at a start token."""

    mean: Array
    projection: Array
    centre: Array

    def __call__(self, x: Array) -> Array:
        coordinates = (x - self.mean) @ self.projection - self.centre
        return REACH * namespace(x).tanh(coordinates / REACH)

    @classmethod
    def of(
        cls, study: Study, blocks: Sequence[tuple[Inputs, Ridge]], train: np.ndarray
    ) -> "Encoder":
        """Of inputs side by side, each with its own ridge fit. They have equal shares of ‖u‖²."""
        device, xp = study.device, study.device.xp
        projections, centres = [], []
        for index, (inputs, fit) in enumerate(blocks):
            distinct = train[np.unique(inputs.content[train], return_index=True)[1]]
            sampled = study.rng("encoder").permutation(distinct)[:SAMPLED_INPUTS]
            loadings = fit.loadings[:, : INPUT_COMPONENTS // len(blocks)]
            scores = to_numpy((inputs.take(sampled) - fit.mean_x) @ loadings)
            centre = np.median(scores, axis=0)
            typical = np.median(squared_norms(scores - centre)) * len(blocks)
            scale = _signs(scores - centre) / np.sqrt(typical or 1)
            projection = device.zeros(len(blocks) * inputs.dim, len(scale))
            projection[index * inputs.dim : (index + 1) * inputs.dim] = loadings * device.put(scale)
            projections.append(projection)
            centres.append(device.put(centre * scale))
        mean = xp.concat([fit.mean_x for _, fit in blocks])
        return cls(mean, xp.concat(projections, axis=1), xp.concat(centres))


def _signs(scores: np.ndarray) -> np.ndarray:
    """±1 per column, such that seeded models see the same components from any eigensolver."""
    return np.where((scores**3).sum(axis=0) < 0, -1.0, 1.0)


def inner_folds(study: Study, train: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Up to three (training, validation) positions within `train`, which hold out whole groups as
    the outer folds do. None if the groups are too few."""
    units = {unit: codes[train] for unit, codes in study.units.items()}
    for cuts in range(INNER_CUTS[len(units)], 1, -1):
        try:
            split = grouped_split(np.arange(len(train)), units, cuts, study.rng("inner folds"))
        except Refusal:
            continue
        return list(split)[:INNER_FOLDS]
    return []


@dataclass(frozen=True)
class Regression:
    """A ridge `fit` from `inputs` to `targets` on the store rows `train`, within a `basis`."""

    inputs: Inputs
    targets: States | Inputs
    train: np.ndarray
    fit: Ridge
    basis: Array | None = None


def along(targets: States | Inputs, rows: np.ndarray, directions: Array) -> Array:
    """These rows' targets (rows, m) along (m, d) directions."""
    parts = [targets.take(batch) @ directions.T for batch in batches(rows, targets.dim)]
    return namespace(directions).concat(parts)


def residual_directions(study: Study, linear: Regression) -> Array:
    """(m, d) orthonormal rows that hold most of the training residuals, within the basis."""
    device, rng, basis = study.device, study.rng("residual directions"), linear.basis
    rows = rng.permutation(linear.train)[:SAMPLED_INPUTS]
    distinct, inverse = linear.inputs.distinct(rows)
    fitted = linear.fit(linear.inputs.take(distinct))[device.put(inverse)]
    residuals = linear.targets.take(rows) - fitted
    span = device.eye(linear.targets.dim) if basis is None else basis
    if span.shape[1] > OUTPUT_COMPONENTS:
        residuals = residuals if basis is None else residuals @ basis @ basis.T
        scores = device.put(rng.standard_normal((len(rows), OUTPUT_COMPONENTS)))
        for _ in range(3):
            span = qr(residuals.T @ scores)[0]
            scores = residuals @ span
    scores = residuals @ span
    vectors = spectrum_of(scores.T @ scores)[1]
    return (span @ vectors * device.put(_signs(to_numpy(scores @ vectors)))).T


class Residuals:
    """A regression's rows, as `encoded` distinct inputs and `answers` (rows, m) along `outputs`.

    Its `parts` are the inner folds' training positions, and last all of them; `held` are their
    validation positions. Ridge is refitted on each part, at the whole fit's penalty and z-scoring,
    so that a validation row's residual is truly held out.
    """

    def __init__(self, study: Study, linear: Regression, encoder: Encoder) -> None:
        xp, fit, train = study.device.xp, linear.fit, linear.train
        self.study, self.inputs, self.fit, self.train = study, linear.inputs, fit, train
        self.encoder, self.outputs = encoder, residual_directions(study, linear)
        self.answers = along(linear.targets, train, self.outputs)
        self.answers -= fit.mean_y @ self.outputs.T
        self.distinct, self.entry = self.inputs.distinct(train)
        self.encoded = xp.concat([encoder(x + fit.mean_x) for _, x in self._blocks()])
        folds = inner_folds(study, train)
        self.held = [held for _, held in folds]
        self.parts = [*(part for part, _ in folds), np.arange(len(train))]
        counts = [np.bincount(self.entry[at], minlength=len(self.distinct)) for at in self.parts]
        self.counts = study.device.put(np.stack(counts, axis=1).astype(float))
        # In these coordinates, with the intercept's, the normal matrix of all rows is I.
        self._loadings = fit.loadings / xp.sqrt(fit.spectrum + fit.penalty)
        self._inverses = self._inner_inverses()

    def left_over(self, answers: Array) -> list[Array]:
        """Per part, every row's residual (rows, m) after that part's ridge fit to `answers`."""
        means = [self._means(answers, part)[1] for part in self.parts]
        entry = like(self.entry, answers)
        return [answers - fitted[entry] for fitted in self.smoothed(means)]

    def smoothed(self, values: Sequence[Array]) -> list[Array]:
        """Per part in turn, the ridge fit to its `values` (distinct, m), at each distinct input."""
        xp = self.study.device.xp
        linear, offset = (
            xp.concat(half, axis=-1) for half in zip(*self.ridge(values), strict=True)
        )
        fitted, width = (
            xp.concat([x @ linear + offset for _, x in self._blocks()]),
            values[0].shape[1],
        )
        return [fitted[:, part * width : (part + 1) * width] for part in range(len(values))]

    def ridge(
        self, values: Sequence[Array], parts: Sequence[int] = ()
    ) -> list[tuple[Array, Array]]:
        """(linear, offset) of the fit (x - x̄) linear + offset to each of `values` on its part."""
        xp, parts = self.study.device.xp, parts or range(len(values))
        weighted = xp.concat(
            [value * self.counts[:, part, None] for value, part in zip(values, parts, strict=True)],
            axis=1,
        )
        products = self._loadings.T @ sum(x.T @ weighted[span] for span, x in self._blocks())
        products = xp.concat([products, xp.sum(weighted, axis=0)[None] / len(self.train) ** 0.5])
        width, fits = values[0].shape[1], []
        for index, part in enumerate(parts):
            solved = products[:, index * width : (index + 1) * width]
            solved = self._inverses[part] @ solved if part < len(self.held) else solved
            fits.append((self._loadings @ solved[:-1], solved[-1] / len(self.train) ** 0.5))
        return fits

    def sample(self, residuals: Array, positions: np.ndarray) -> Sample:
        """These rows' residuals, with each distinct input once, in float32."""
        counts, means = self._means(residuals, positions)
        present = np.flatnonzero(counts)
        weights = np.minimum(counts[present] / np.median(counts[present]), HEAVIEST)
        single, at = self.study.device.at("float32"), like(present, means)
        return Sample(*map(single.put, (self.encoded[at], means[at], weights / weights.mean())))

    def _means(self, values: Array, positions: np.ndarray) -> tuple[np.ndarray, Array]:
        entry = self.entry[positions]
        counts = np.bincount(entry, minlength=len(self.distinct))
        sums = sum_by(values[like(positions, values)], entry, len(self.distinct))
        return counts, sums / like(np.maximum(counts, 1.0)[:, None], sums)

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        """(a span of the distinct inputs, those inputs less their mean)."""
        start = 0
        for rows in batches(self.distinct, self.inputs.dim):
            x = self.inputs.take(rows)
            x -= self.fit.mean_x
            yield slice(start, start := start + len(rows)), x

    def _inner_inverses(self) -> list[Array]:
        device, fit = self.study.device, self.fit
        xp, size = device.xp, len(fit.spectrum) + 1
        penalties = xp.concat([fit.penalty / (fit.spectrum + fit.penalty), device.zeros(1)])
        normals = [device.eye(size) * penalties for _ in self.held]
        for span, x in self._blocks():
            intercept = device.zeros(len(x), 1) + len(self.train) ** -0.5
            design = xp.concat([x @ self._loadings, intercept], axis=1)
            for part, normal in enumerate(normals):
                counts = self.counts[span, part]
                weighted = design[counts > 0] * xp.sqrt(counts[counts > 0])[:, None]
                normal += weighted.T @ weighted
        return [xp.linalg.inv(normal) for normal in normals]
