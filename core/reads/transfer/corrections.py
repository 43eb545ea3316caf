"""One fold of a transfer: each source's map, under each correction, on each target's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from core.fits.linear.ridge_fits import SKETCH_COLUMNS, answer_basis, answer_sketch
from core.fits.linear.row_pass import summed
from core.fits.linear.shared_inputs import SharedInputs, Take
from core.numerics.device import Array, column_dots, like, namespace, squared_norms, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.linear.moments import Moments, spectrum_of
from core.numerics.linear.ridge import Ridge, ridge_from_moments
from core.numerics.signs import signed
from core.numerics.spectral.procrustes import procrustes
from core.reads.transfer.joint_folds import Comparison, comparison
from core.reads.transfer.parts import PartSettings, stores_in_key
from core.reads.transfer.prompts import Pairing
from core.study.folds import Split
from core.study.memory.memo import Memo
from core.study.per_fold import PerFold, pieces_of
from core.study.row_arrays import stored
from core.study.states import batches, shared_between
from core.study.steps import Pieces, shared_fit
from core.study.study import FLOAT64_WIDTH, Study

CORRECTIONS = (
    *("direct", "context-offset", "answer-offset", "bias", "scale", "rotation"),
    *("context-remap", "answer-remap", "both-remap"),
)
# An unrelated map mixes those principal directions whose variances lie within this factor.
BAND = 2.0
# Those come from float32 where that finds this share of the directions that ridge reads.
RESOLVED = 0.9
FLOOR_ROWS, FLOOR_GROUPS = 1000, 50
# With more parts than this, their fits share the memory that so many may take.
SIDES_HELD = 5

# From centred contexts to centred answers.
Linear = Callable[[Array], Array]


@shared_fit("transfer side", version=2, dear=lambda study: False)
def fitted_side(study: Study) -> Pieces:
    """Under a split of one fold: the context's ridge path, and the moments that it came from."""
    contexts, answers, [train] = study.contexts, study.answers, study.split.train
    moments = summed(study, train, lambda rows: Moments.of(contexts.take(rows), answers.take(rows)))
    yield from pieces_of(0, ridge_from_moments(moments))
    yield from {"xx": moments.xx, "xy": moments.xy}.items()


def _penalty(inputs: SharedInputs, owner: Study, targets: Take) -> float:
    """For targets as wide as the states of `owner`."""
    sketch = inputs.study.device.put(answer_sketch(owner, None, SKETCH_COLUMNS, "penalty"))
    return inputs.penalties([lambda rows: targets(rows) @ sketch])[0]


class Side:
    """One part's own map in one fold. If it `is_remapped`, it holds what all remaps share."""

    def __init__(self, study: Study, fold: int, n_sides: int, is_remapped: bool) -> None:
        self._n_sides, self._memo = n_sides, Memo()
        self.train, self.test = study.split.train[fold], study.split.test[fold]
        self.study = study.under(Split((self.train,), (self.test,), study.split.units))
        self._arrays = fitted_side(self.study.having(basis="ambient"))
        self.basis = answer_basis(self.study, 0)
        self.centre = study.remember(
            ("transfer centre", study.layer, study.split.digest),
            lambda: study.answers.mean(np.sort(study.split.scored)),
        )
        path = PerFold(Ridge, self._arrays, self.study.device)[0]
        inputs = SharedInputs(self.study, self.study.contexts.take, self.train, path)
        if is_remapped:
            with shared_between(n_sides):
                self._inputs = inputs.for_many_targets()
        self._penalty = _penalty(inputs, self.study, self.study.answers.take)

    @property
    def fit(self) -> Ridge:
        return PerFold(Ridge, self._arrays, self.study.device)[0].at(self._penalty)

    def moment(self, name: str) -> Array:
        """`xx` or `xy`, of the training rows."""
        return self._arrays.on(self.study.device, name)

    def contexts_as_inputs(
        self, rows: np.ndarray
    ) -> tuple[SharedInputs, Callable[[Take, float], Take]]:
        """Of some training rows, with their `predictor` of the test rows. Those of all training
        rows serve every source."""

        def with_predictor(inputs: SharedInputs) -> tuple[SharedInputs, Any]:
            with shared_between(self._n_sides):
                return inputs, inputs.predictor(self.test, self.fit.mean_x)

        if len(rows) < len(self.train):
            return with_predictor(SharedInputs(self.study, self.study.contexts.take, rows))
        return self._memo("predictor", lambda: with_predictor(self._inputs))

    def squares(self, values: Array) -> np.ndarray:
        """Each row's squared length within the basis."""
        return squared_norms(values if self.basis is None else values @ self.basis)

    def own_errors(self) -> np.ndarray:
        """(2, test rows): the squared errors of its own map, and of the scored rows' mean."""
        fit, found = self.fit, [np.empty((2, 0))]
        for rows, y in self.study.answers.blocks(self.test):
            missed = y - fit(self.study.contexts.take(rows))
            found.append(np.stack([self.squares(missed), self.squares(y - self.centre)]))
        return np.concatenate(found, axis=1)


@dataclass(frozen=True)
class SourceMap:
    """A map `weight` (d, d), and the `answers` that it is taken to have been fitted to."""

    side: Side
    weight: Array
    answers: Take

    @cached_property
    def gram(self) -> Array:
        return self.weight.T @ self.weight

    @cached_property
    def answers_as_inputs(self) -> Callable[[bytes], SharedInputs]:
        """From training rows, as bytes. Targets that pair the same rows share a decomposition."""
        study, answers = self.side.study, self.answers
        return lru_cache(1)(
            lambda rows: SharedInputs(study, answers, np.frombuffer(rows, int)).for_many_targets()
        )

    def unrelated(self, rng: np.random.Generator, sign: int) -> "SourceMap":
        """The map as it would be had it read rotated contexts, with its answers rebuilt to match.

        The whitened principal directions are permuted and flipped at random, each among those of
        like variance. Any map reads the largest directions best, so one that had been turned away
        from them would be too easy to beat. `sign` flips them all.
        """
        side, study, weight = self.side, self.side.study, self.weight
        values, vectors = spectrum_of(scatter := side.moment("xx"))
        if len(values) < RESOLVED * len(side.fit.spectrum):  # massive columns hid the rest
            values, vectors = spectrum_of(study.device.at("float64").put(scatter))
        spreads, vectors = np.sqrt(to_numpy(values)), study.device.put(signed(vectors))
        order = np.lexsort([rng.random(len(spreads)), _bands(spreads**2)])
        factors = sign * rng.choice([-1.0, 1.0], len(order)) * spreads[order] / spreads
        turned = (weight @ vectors)[:, like(order, weight)] * like(factors, weight) @ vectors.T
        change, mean, train = (turned - weight).T, side.fit.mean_x, np.sort(side.train)
        blocks = (
            self.answers(rows) + (study.contexts.take(rows) - mean) @ change
            for rows in batches(train, len(weight))
        )
        rebuilt = stored(study, blocks, len(train))
        return SourceMap(side, turned, lambda rows: rebuilt[np.searchsorted(train, rows)])


def _bands(variances: np.ndarray) -> np.ndarray:
    """A number for each of the falling variances, the same for all within `BAND` of its first."""
    bands, start = np.zeros(len(variances), int), 0
    while start < len(variances):
        bands[start:] += 1
        start = int(np.count_nonzero(variances >= variances[start] / BAND))
    return bands


def _of_partners(study: Study, rows: np.ndarray, partners: np.ndarray, values: Take) -> Take:
    """From any of the `rows` of this study to the `values` of their `partners` in another."""
    partner = np.zeros(study.store.n_rows, int)
    partner[rows] = partners
    return lambda own: study.device.put(values(partner[own]))


def _answer_remap(source: SourceMap, target: Side, pairs: Pairing) -> Linear:
    """B, from the source's centred answers to the target's."""
    inputs = source.answers_as_inputs(np.sort(pairs.source).astype(int).tobytes())
    answers = _of_partners(inputs.study, pairs.source, pairs.target, target.study.answers.take)
    fit = inputs.fitted(answers).at(_penalty(inputs, target.study, answers))
    put = inputs.study.device.put
    return lambda y: (put(y) @ fit.loadings / (fit.spectrum + fit.penalty)) @ fit.cross


def _context_remap(source: Side, target: Side, pairs: Pairing) -> Take:
    """A x for any of the target's test rows: their centred contexts, as the source's would be."""
    inputs, predictor = target.contexts_as_inputs(pairs.target)
    contexts = _of_partners(target.study, pairs.target, pairs.source, source.study.contexts.take)
    return predictor(contexts, _penalty(inputs, source.study, contexts))


class Corrected:
    """One source map with each of its corrections fitted to one target's training rows."""

    def __init__(self, source: SourceMap, target: Side, pairs: Pairing | None, turn: bool) -> None:
        """The remaps need `pairs`. The rotation is fitted only if it is to `turn`."""
        self._target, self._put = target, target.study.device.put
        self._weight, self._mean_y = source.weight, target.fit.mean_y
        self._same_width = len(source.weight) == len(self._mean_y)
        self._rotation: Linear | None = None
        self._answer_remap: Linear | None = None
        if pairs is not None:
            self._answer_remap = _answer_remap(source, target, pairs)
        if not self._same_width:
            return
        xp, xy = namespace(source.weight), target.moment("xy")
        means = [
            (side.study.contexts.raw(fit.mean_x), side.study.answers.raw(fit.mean_y))
            for side in (target, source.side)
            for fit in [side.fit]
        ]
        context_shift, self._answer_shift = map(self._put, np.subtract(means[0], means[1]))
        self._mapped_shift = source.weight @ context_shift
        agreement = float(xp.sum(column_dots(source.weight.T, xy), dtype=xp.float64))
        size = float(xp.sum(column_dots(source.gram, target.moment("xx")), dtype=xp.float64))
        self._scale = agreement / size if size > 0 else 0.0
        if turn:
            self._rotation = procrustes(source.weight @ xy)

    def errors(self, x: Array, remapped: Array | None, y: Array) -> np.ndarray:
        """(corrections, rows): squared errors, and NaN for a correction that was not fitted. `x`
        are the target's centred contexts, and `remapped` is A x."""
        squares, y, found = self._target.squares, y - self._mean_y, {}
        if self._same_width:
            mapped = x @ self._weight.T
            missed = y - mapped
            found["direct"] = squares(missed + (self._answer_shift - self._mapped_shift))
            found["context-offset"] = squares(missed + self._answer_shift)
            found["answer-offset"] = squares(missed - self._mapped_shift)
            found["bias"] = squares(missed)
            found["scale"] = squares(y - self._scale * mapped)
            if self._rotation is not None:
                found["rotation"] = self._rotated_errors(mapped, self._rotation(mapped), y)
        if remapped is not None and self._answer_remap is not None:
            through = like(remapped, self._weight) @ self._weight.T
            found["both-remap"] = squares(y - self._put(self._answer_remap(through)))
            if self._same_width:
                found["context-remap"] = squares(y - through)
                found["answer-remap"] = squares(y - self._answer_remap(mapped))
        return np.array([found.get(name, np.full(len(y), np.nan)) for name in CORRECTIONS])

    def _rotated_errors(self, mapped: Array, turned: Array, y: Array) -> np.ndarray:
        """What the training rows leave undecided is turned at random, and its length is error."""
        basis = self._target.basis
        undecided = (squared_norms(mapped) - squared_norms(turned)).clip(min=0)
        within = 1.0 if basis is None else basis.shape[1] / basis.shape[0]
        return self._target.squares(y - turned) + within * undecided


def _pair_errors(
    compared: Comparison, at: tuple[int, int], fold: int, maps: list[SourceMap], target: Side
) -> np.ndarray:
    """(maps, corrections, the target's test rows)."""
    found = [np.empty((len(maps), len(CORRECTIONS), 0))]
    if len(target.test):
        pairs = compared.paired_training(*at, fold) if compared.can_remap(*at) else None
        remap = None if pairs is None else _context_remap(maps[0].side, target, pairs)
        corrected = [Corrected(one, target, pairs, turn=at[0] != at[1]) for one in maps]
        mean = target.fit.mean_x
        for rows, y in target.study.answers.blocks(target.test):
            x = target.study.contexts.take(rows) - mean
            remapped = None if remap is None else remap(rows)
            found.append(np.stack([one.errors(x, remapped, y) for one in corrected]))
    return np.concatenate(found, axis=2).astype(np.float32)


def has_floor(compared: Comparison, fold: int) -> bool:
    """The floor doubles a fold's work. So wide stores take folds for it, two at a time, only until
    every target has enough held-out rows and groups."""
    if all(part.study.store.dim <= FLOAT64_WIDTH for part in compared.parts):
        return True
    for split in (part.study.split for part in compared.parts):
        rows = np.concatenate([split.scored[:0], *split.test[: fold - fold % 2]])
        n_groups = min(len(np.unique(codes[rows])) for codes in split.units.values())
        if len(rows) < FLOOR_ROWS or n_groups < FLOOR_GROUPS:
            return True
    return False


@shared_fit("transfer fold", version=3, settings=PartSettings, also_keyed=stores_in_key)
def transfer_fold(study: Study, fold: int) -> Pieces:
    """Per target t: `errors t` (sources, maps, corrections, test rows), of each source's map
    and, if the fold `has_floor`, of its unrelated one; and `own t`, from `Side.own_errors`."""
    compared = comparison(study)
    widest = max((part.study for part in compared.parts), key=lambda one: one.store.dim)
    count = len(compared.parts)

    def side_of(at: int) -> Side:
        is_remapped = any(compared.can_remap(source, at) for source in range(count))
        return Side(compared.parts[at].study, fold, count, is_remapped)

    with shared_between(1 + count // SIDES_HELD):
        sides = list(widest.map(side_of, range(count)))

    def from_source(source: int) -> list[np.ndarray]:
        side = sides[source]
        fitted = SourceMap(side, side.fit.weight, side.study.answers.take)
        # Two folds share a rotation and differ in its sign, so that none agrees with W by chance.
        rng, sign = study.rng("unrelated", fold // 2), (-1) ** fold
        maps = [fitted, fitted.unrelated(rng, sign)] if has_floor(compared, fold) else [fitted]
        # Sources that run side by side start on different targets.
        order = np.roll(np.arange(count), -source).tolist()
        found = {
            at: _pair_errors(compared, (source, at), fold, maps, sides[at])
            for at in study.each(order)
        }
        return [found[at] for at in range(count)]

    for errors in widest.map(from_source, range(len(sides))):
        yield from ((f"errors {at}", own[None]) for at, own in enumerate(errors))
    yield from ((f"own {at}", side.own_errors()) for at, side in enumerate(sides))
