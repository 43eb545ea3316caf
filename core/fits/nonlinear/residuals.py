"""What one fold's ridge map leaves over, posed as a small problem with inner folds of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from core.fits.linear.ridge_fits import coordinates
from core.fits.nonlinear.capacity import ALL, LEAST_READ, LEAST_WRITTEN
from core.numerics.device import Array, like, namespace, squared_norms, sum_by, to_numpy
from core.numerics.lapack import eigh, solve
from core.numerics.linear.projection import rows_within
from core.numerics.linear.ridge import Ridge
from core.numerics.massive import massive_scale
from core.numerics.nonlinear.network import Network
from core.numerics.nonlinear.sample import Sample
from core.numerics.row_array import RowArray
from core.numerics.spectral.singular import qr
from core.study.arms import Inputs
from core.study.folds import disjoint_parts, grouped_split
from core.study.groups import pair_codes
from core.study.row_arrays import means_by, stored, transformed
from core.study.states import States, batches, is_held
from core.study.study import Study
from data import Refusal

INNER_FOLDS = 3
# From this many distinct inputs on, one inner fold holds out enough of them.
MANY_INPUTS = 8192
# Inner folds are cut this many ways, by how many kinds of group they hold out.
INNER_CUTS = {1: 5, 2: 3}
SAMPLED_INPUTS = 2048
MIXTURES = 128
# Coordinates are squashed to within this bound, in units of a typical input's norm.
REACH = 8.0
# Within one group, an input counts at most so many times a typical one: its rows share their error.
HEAVIEST = 4.0
# A sample is held in memory if so many of them would fit where the states do.
SAMPLES_PER_STATES = 4


@dataclass(frozen=True)
class Encoder:
    """u = R tanh(((x - mean) projection - centre) / R): the principal components of a z-scored
    input, largest first, scaled so that the median ‖u‖ is 1. The bound R tames an outlier such as
    the state at a start token."""

    mean: Array
    projection: Array
    centre: Array

    def __call__(self, x: Array) -> Array:
        coordinates = (x - self.mean) @ self.projection - self.centre
        return REACH * namespace(x).tanh(coordinates / REACH)

    def leading(self, count: int) -> "Encoder":
        """Only the first `count` components."""
        return Encoder(self.mean, self.projection[:, :count], self.centre[:count])

    @classmethod
    def of(
        cls, study: Study, blocks: Sequence[tuple[Inputs, Ridge]], train: np.ndarray
    ) -> "Encoder":
        """Of inputs side by side, each with its own ridge fit. They have equal shares of ‖u‖²,
        and their components take turns."""
        device, xp = study.device, study.device.xp
        projections, centres = [], []
        for index, (inputs, fit) in enumerate(blocks):
            distinct = train[np.unique(inputs.content[train], return_index=True)[1]]
            sampled = study.rng("encoder").permutation(distinct)[:SAMPLED_INPUTS]
            loadings = fit.loadings[:, : LEAST_READ // len(blocks) if study.settings.quick else ALL]
            scores = to_numpy((inputs.take(sampled) - fit.mean_x) @ loadings)
            centre = np.median(scores, axis=0)
            typical = np.median(squared_norms(scores - centre)) * len(blocks)
            scale = _signs(scores - centre) / np.sqrt(typical or 1)
            projection = device.zeros(len(blocks) * inputs.dim, len(scale))
            projection[index * inputs.dim : (index + 1) * inputs.dim] = loadings * device.put(scale)
            projections.append(projection)
            centres.append(device.put(centre * scale))
        mean = xp.concat([fit.mean_x for _, fit in blocks])
        ranks = np.concatenate([np.arange(len(centre)) for centre in centres])
        order = device.put(np.argsort(ranks, kind="stable"))
        return cls(mean, xp.concat(projections, axis=1)[:, order], xp.concat(centres)[order])


def _signs(scores: np.ndarray) -> np.ndarray:
    """±1 per column, such that seeded models see the same components from any eigensolver."""
    return np.where(np.einsum("ij,ij,ij->j", scores, scores, scores) < 0, -1.0, 1.0)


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


def residual_directions(study: Study, linear: Regression, count: int) -> tuple[Array, Array]:
    """Up to `count` answer directions within the basis, by falling variance of the residuals.

    Returns (d, m) columns that take an answer to its coordinates, and (m, d) rows that take those
    back. They are orthonormal but for massive columns, which they scale down and up again.
    """
    device, rng, basis = study.device, study.rng("residual directions"), linear.basis
    rows = rng.permutation(linear.train)[:SAMPLED_INPUTS]
    distinct, inverse = linear.inputs.distinct(rows)
    targets = linear.targets.take(rows)
    scale = device.put(massive_scale(targets) if basis is None else np.ones(linear.targets.dim))
    residuals = (targets - linear.fit(linear.inputs.take(distinct))[device.put(inverse)]) / scale
    span = basis
    if 2 * count < (linear.targets.dim if basis is None else basis.shape[1]):
        residuals = rows_within(basis, residuals)
        scores = device.put(rng.standard_normal((len(rows), count)))
        for _ in range(3):
            span = qr(residuals.T @ scores)[0]
            scores = residuals @ span
    scores = residuals if span is None else residuals @ span
    vectors = device.xp.flip(eigh(scores.T @ scores)[1], axis=1)[:, :count]
    vectors = vectors * device.put(_signs(to_numpy(scores @ vectors)))
    vectors = vectors if span is None else span @ vectors
    return vectors / scale[:, None], vectors.T * scale


def shortened(study: Study, answers: Array, kept: int) -> Array:
    """The first `kept` columns, then a few random mixtures of the others, which keep their share
    of any squared error. The answers themselves, if that would not make them much narrower."""
    if (rest := answers.shape[1] - kept) <= 2 * MIXTURES:
        return answers
    mixing = study.rng("inner outputs").standard_normal((rest, MIXTURES)) / MIXTURES**0.5
    mixtures = answers[:, kept:] @ like(mixing, answers)
    return study.device.xp.concat([answers[:, :kept], mixtures], axis=1)


class Learnt(NamedTuple):
    """A `network`, and its `values` at each distinct input of its problem."""

    network: Network
    values: RowArray

    def scaled(self, factor: float) -> "Learnt":
        values = self.values.through(lambda rows: factor * rows, self.values.shape[1])
        return Learnt(self.network.scaled(factor), values)


class Residuals:
    """A regression's rows, as `encoded` distinct inputs and `answers` (rows, m) along `outputs`.

    Its `parts` are the inner folds' training positions, and last all of them; `held` are their
    validation positions. Ridge is refitted on each part, at the whole fit's penalty and z-scoring,
    so that a validation row's residual is truly held out. For a rung that `writes` only so many
    of the outputs, the answers are `shortened`.
    """

    def __init__(
        self, study: Study, linear: Regression, encoder: Encoder, writes: int = ALL
    ) -> None:
        fit, train = linear.fit, linear.train
        self.study, self.inputs, self.fit, self.train = study, linear.inputs, fit, train
        written = LEAST_WRITTEN if study.settings.quick else ALL
        along, outputs = residual_directions(study, linear, written)
        along, self.outputs = shortened(study, along, writes), outputs[:writes]
        self.encoder, centre = encoder, fit.mean_y @ along
        self.answers = transformed(study, linear.targets, train, lambda y: y @ along - centre)
        self.distinct, self.entry = self.inputs.distinct(train)
        self.encoded = transformed(study, self.inputs, self.distinct, encoder)
        folds = inner_folds(study, train)[: INNER_FOLDS if len(self.distinct) < MANY_INPUTS else 1]
        self.held = [held for _, held in folds]
        self.parts = [*(part for part, _ in folds), np.arange(len(train))]
        self.whole = len(folds)  # the part that has all of the rows
        n_distinct = len(self.distinct)
        self._counts = [np.bincount(self.entry[at], minlength=n_distinct) for at in self.parts]
        # With the fit's coordinates so scaled, and the intercept's, all rows' normal matrix is I.
        self._scales = (fit.spectrum + fit.penalty) ** -0.5
        self._inverses = self._inner_inverses()

    def left_over(self, answers: RowArray, parts: Sequence[int]) -> list[RowArray]:
        """For each of these parts, every row's residual after its ridge fit to `answers`."""
        if not parts:
            return []
        xp, width = self.study.device.xp, answers.shape[1]
        fits = self.ridge([self._by_input(answers, part) for part in parts], parts)
        linear, offset = (xp.concat(half, axis=-1) for half in zip(*fits, strict=True))
        blocks = (self._times(linear, run) + offset for run in self._runs(len(offset)))
        fitted = stored(self.study, blocks, len(self.distinct)).only(self.entry)

        def own(index: int, block: Array) -> Array:
            return block[:, index * width : (index + 1) * width]

        return [answers - fitted.through(partial(own, at), width) for at in range(len(parts))]

    def learnt(self, network: Network, part: int = -1, known: Array | None = None) -> Learnt:
        """With its values. Those at the inputs of `part` may be `known` already."""
        width, single = len(network.offset), self.study.device.at("float32")
        own = self._counts[part] > 0
        place = np.cumsum(own) - 1

        def at(entries: np.ndarray) -> Array:
            if known is None:
                return network(single.put(self.encoded[entries]))
            values = known[single.put(place[entries])]
            if len(new := np.flatnonzero(~own[entries])):
                values[single.put(new)] = network(single.put(self.encoded[entries[new]]))
            return values

        return Learnt(network, stored(self.study, map(at, self._runs(width)), len(own)))

    def net_of_ridge(self, values: Sequence[RowArray]) -> list[RowArray]:
        """Per inner fold in turn, its `values` less its ridge fit to them, at every row."""

        def net(value: RowArray, linear: Array, offset: Array, at: np.ndarray) -> Array:
            entries, inverse = np.unique(self.entry[at], return_inverse=True)
            left = like(value[entries], linear) - (self._times(linear, entries) + offset)
            return left[like(inverse, left)]

        fits = zip(values, self.ridge(values, range(len(values))), strict=True)
        return [
            RowArray((len(self.train), value.shape[1]), partial(net, value, *fit))
            for value, fit in fits
        ]

    def ridge(self, values: Sequence[RowArray], parts: Sequence[int]) -> list[tuple[Array, Array]]:
        """(linear, offset) of the fit (x - x̄) linear + offset to each of `values` (distinct, m),
        on its part. They have one m, and one pass over the inputs serves all."""
        device, xp, width = self.study.device, self.study.device.xp, values[0].shape[1]
        counted = [
            one.scaled(1.0 * self._counts[at]) for one, at in zip(values, parts, strict=True)
        ]
        sums = device.zeros(self.inputs.dim + 1, len(values) * width)
        for entries in self._runs(sums.shape[1]):
            weighted = xp.concat([one[entries] for one in counted], axis=1)
            sums[:-1] += self._transposed_times(weighted, entries)
            sums[-1] += xp.sum(weighted, axis=0)
        scales, intercept = self._scales[:, None], len(self.train) ** -0.5
        products = xp.concat([scales * (self.fit.loadings.T @ sums[:-1]), intercept * sums[-1:]])
        fits = []
        for index, part in enumerate(parts):
            solved = products[:, index * width : (index + 1) * width]
            solved = solved if part == self.whole else self._inverses[part] @ solved
            fits.append((self.fit.loadings @ (scales * solved[:-1]), intercept * solved[-1]))
        return fits

    def sample(self, residuals: RowArray, positions: np.ndarray) -> Sample:
        """These rows' residuals, with each distinct input once, in float32."""
        present, counts = np.unique(self.entry[positions], return_counts=True)
        means = means_by(self.study, residuals.only(positions), self.entry[positions])
        weights = np.minimum(counts, HEAVIEST * np.median(counts) * self._n_groups(positions))
        weights = weights.astype(float)
        single = self.study.device.at("float32").put
        tables = (one.through(single, one.shape[1]) for one in (self.encoded.only(present), means))
        shape = (SAMPLES_PER_STATES * len(present), self.encoded.shape[1] + means.shape[1])
        held = is_held(shape, self.study.device)
        join = self.study.device.xp.concat
        inputs, targets = (join(list(one.blocks())) if held else one for one in tables)
        return Sample(inputs, targets, single(weights / weights.mean()))

    def _n_groups(self, positions: np.ndarray) -> np.ndarray:
        """In how many held-out groups each distinct input of these rows occurs."""
        entry, counts = self.entry[positions], []
        for codes in self.study.units.values():
            first = np.unique(pair_codes(entry, codes[self.train[positions]]), return_index=True)[1]
            counts.append(np.unique(entry[first], return_counts=True)[1])
        return np.min(counts, axis=0)

    def _by_input(self, values: RowArray, part: int) -> RowArray:
        """The mean over the part's rows, per distinct input. One that it lacks has another's."""
        positions = self.parts[part]
        means = means_by(self.study, values.only(positions), self.entry[positions])
        return means.only((np.cumsum(self._counts[part] > 0) - 1).clip(min=0))

    def _runs(self, beside: int) -> Iterator[np.ndarray]:
        """The distinct inputs in batches, which leave room for so many values `beside` each."""
        return batches(np.arange(len(self.distinct)), self.inputs.dim + beside)

    def _times(self, matrix: Array, entries: np.ndarray) -> Array:
        """(x - x̄) matrix, of these distinct inputs."""
        return coordinates(replace(self.fit, loadings=matrix), self.inputs, self.distinct[entries])

    def _transposed_times(self, values: Array, entries: np.ndarray) -> Array:
        """(x - x̄)ᵀ values. A prefix or a query of the stitch is multiplied once."""
        products, start = [], 0
        for table, positions in zip(self.inputs.tables, self.inputs.positions, strict=True):
            present, codes = np.unique(positions[self.distinct[entries]], return_inverse=True)
            x = table.take(present)
            x -= self.fit.mean_x[start : (start := start + table.dim)]
            products.append(like(x, values).T @ sum_by(values, codes, len(present)))
        return namespace(values).concat(products)

    def _inner_inverses(self) -> list[Array]:
        """Of the inner folds' normal matrices. Rows that several train on are multiplied once."""
        if not self.held:
            return []
        device, fit = self.study.device, self.fit
        penalties = device.xp.concat([fit.penalty * self._scales**2, device.zeros(1)])
        normals = [device.eye(len(penalties)) * penalties for _ in self.held]
        shares, makeup = disjoint_parts(tuple(self.parts[: self.whole]))
        for index, share in enumerate(shares):
            for design in self._designs(share):
                product = design.T @ design
                for normal, indices in zip(normals, makeup, strict=True):
                    if index in indices:
                        normal += product
        return [solve(normals.pop(0), device.eye(len(penalties))) for _ in self.held]

    def _designs(self, positions: np.ndarray) -> Iterator[Array]:
        """Blocks of these rows' design matrix, with each distinct input once, and weighted."""
        device = self.study.device
        entries, counts = np.unique(self.entry[positions], return_counts=True)
        for run in batches(np.arange(len(entries)), self.inputs.dim):
            scaled = self._times(self.fit.loadings, entries[run]) * self._scales
            intercept = device.zeros(len(run), 1) + len(self.train) ** -0.5
            design = device.xp.concat([scaled, intercept], axis=1)
            design *= device.put(np.sqrt(counts[run, None]))
            yield design
