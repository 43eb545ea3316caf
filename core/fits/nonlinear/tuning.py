"""Nested tuning of the rungs that correct a ridge map: random features, the kernel and the MLP.

Each learns a function g of the map's residuals. Its map is ridge + s (g - the ridge fit to g), so
that ridge is in effect refitted to what s g leaves. Inner folds choose g and the scale s, which
is 0 unless they show that g helps: a linear world then has no gain, and no loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from core.fits.nonlinear.capacity import Capacity
from core.fits.nonlinear.residuals import MANY_INPUTS, SAMPLED_INPUTS, Learnt, Residuals, shortened
from core.numerics.device import Array, like, namespace, squared_norms, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.nonlinear.exact_kernel import exact_kernel_ridge
from core.numerics.nonlinear.kernel_ridge import Features
from core.numerics.nonlinear.network import Network
from core.numerics.nonlinear.sample import LARGEST_SCALE, LEAST_PROGRESS, Sample
from core.numerics.row_array import RowArray, leading_columns
from core.study.row_arrays import stored
from core.study.states import batches, is_held, spilt

CURVED_RUNGS = ("rff", "nystrom", "mlp")
SEEDS = 3
# Kernel lengths ℓ, where inputs have norms near 1. Features try every second one.
LENGTHS = tuple(2 ** (step / 2) for step in range(-4, 5))
# The exact kernel's penalty is one of these over (1 + ℓ²)², as its curvature falls so with ℓ.
EXACT_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
# Its linear term weighs at most this much over all inputs, which float32 still resolves.
MOST_LINEAR = 1e5
# The penalties of features, per unit of weight.
PENALTIES = tuple(10 ** (step / 2) for step in range(-14, -1))
# A length is searched for on so many inputs at least and at most, answer directions and features.
SEARCH_INPUTS = (1024, 8192)
SEARCH_OUTPUTS = 128
SEARCH_FEATURES = 1024
# The exact kernel's search goes on, over the penalty and on more inputs, if it gains this much.
WORTH_REFINING = 0.02
# g is dropped unless its fitted scale stands this many standard errors above 0.
LEAST_EVIDENCE = 2.0
# Each network ends on all training rows, for this share of the steps that it had taken.
FURTHER_STEPS = 0.25


@dataclass(frozen=True)
class Candidate:
    """A g per inner fold, and the way to the final ones, one per seed, on all training rows."""

    inner: Sequence[Learnt]
    refit: Callable[[], Sequence[Learnt]]
    converged: bool


@dataclass(frozen=True)
class Tuned:
    """A rung with its `scale` s. `inner_gain` is the share of ridge's validation error that it
    removes. It has not `converged` if that error was still falling when tuning ended."""

    scale: float = 0.0
    inner_gain: float = 0.0
    converged: bool = True
    refit: Callable[[], Sequence[Learnt]] = tuple

    @cached_property
    def networks(self) -> Sequence[Learnt]:
        """s g on all training rows, one per seed; none if s = 0. Fitted on first use."""
        return [g.scaled(self.scale) for g in self.refit()]


class Tuner:
    """Fits rungs to any `answers` (training rows, m) of the `problem`'s rows."""

    def __init__(self, problem: Residuals, answers: RowArray) -> None:
        self.problem, self.study = problem, problem.study
        self.capacity = Capacity.of(self.study, *problem.encoded.shape)
        self.residuals = problem.left_over(self._shortened(answers), range(problem.whole))
        self.residuals += problem.left_over(answers, [problem.whole])
        self.learning = list(map(problem.sample, self.residuals, problem.parts))
        self.validation = [
            sample.at_most(SAMPLED_INPUTS, self.study.rng("validation"))
            for sample in map(problem.sample, self.residuals, problem.held)
        ]

    def _shortened(self, answers: RowArray) -> RowArray:
        """For the inner folds, which need only the columns that every rung writes."""
        shorten = partial(shortened, self.study, kept=self.capacity.writes)
        if shorten(answers[:1]).shape[1] == answers.shape[1]:
            return answers
        return stored(self.study, map(shorten, answers.blocks()), len(answers))

    @property
    def exact(self) -> bool:
        """Whether every training input is a landmark of the kernel rung."""
        return self.capacity.landmarks >= len(self.learning[-1])

    def best(self) -> Tuned:
        """The rung that does best on the inner folds."""
        return max(map(self.tuned, CURVED_RUNGS), key=lambda found: found.inner_gain)

    def tuned(self, rung: str, capacity: Capacity | None = None) -> Tuned:
        """One of `CURVED_RUNGS`, by default at the capacity that suits the problem."""
        if not self.validation or 0 in (*self.problem.encoded.shape, *self.residuals[0].shape):
            return Tuned()
        make = {"rff": self._fourier, "nystrom": self._kernel, "mlp": self._mlp}[rung]
        candidate = make(capacity or self.capacity)
        scale, gain = self._scale(candidate.inner, self.residuals, LEAST_EVIDENCE)
        return Tuned(scale, gain, candidate.converged, candidate.refit) if scale else Tuned()

    def last_doubling(self, gains: dict[str, float]) -> float:
        """How much of the best of the rungs' inner `gains` would be lost at half the capacity. The
        exact kernel has no capacity to add, and is the limit of random features."""
        rung = max(gains, key=gains.__getitem__)
        best, exact = gains[rung], gains["nystrom"] * self.exact
        if best - exact < LEAST_PROGRESS or (self.exact and rung == "rff"):
            return 0.0
        half = self.capacity.halved(self.problem.encoded.shape[1], len(self.problem.outputs))
        return best - max(exact, self.tuned(rung, half).inner_gain)

    def _leading(self, capacity: Capacity) -> list[list[Sample]]:
        """The learning and the validation samples, in the components that a capacity covers."""
        return [
            [sample.leading(capacity.reads, capacity.writes) for sample in samples]
            for samples in (self.learning, self.validation)
        ]

    def _mlp(self, capacity: Capacity) -> Candidate:
        """The seeds take the inner folds in turn, and each stops early on its own."""
        from core.numerics.nonlinear.mlp import Ensemble  # torch is slow to import

        (learning, validation), problem = self._leading(capacity), self.problem
        folds = [seed % len(validation) for seed in range(SEEDS)]
        ensemble = Ensemble(learning[-1], capacity.units, SEEDS, self.study.rng("mlp"))
        steps, converged = ensemble.train(
            [learning[fold] for fold in folds], [validation[fold] for fold in folds], self._report
        )

        def refit() -> list[Learnt]:
            ensemble.finish(learning[-1], round(FURTHER_STEPS * steps))
            return [problem.learnt(network) for network in ensemble.networks()]

        networks = ensemble.networks()
        inner = [Network.mean_of(networks[fold :: len(validation)]) for fold in set(folds)]
        return Candidate([problem.learnt(network) for network in inner], refit, converged)

    def _fourier(self, capacity: Capacity) -> Candidate:
        learning, validation = self._leading(capacity)
        return self._features(Features.fourier, capacity.features, learning, validation)

    def _kernel(self, capacity: Capacity) -> Candidate:
        if capacity.landmarks < len(self.learning[-1]):
            length = self._exact_search()[0] if capacity.landmarks > SEARCH_FEATURES else None
            samples = (self.learning, self.validation)
            return self._features(Features.nystrom, capacity.landmarks, *samples, length)
        length, penalty = self._exact_search()

        def fitted(part: int) -> Learnt:
            network, values = self._exact(self.learning[part][:], length, penalty, whole_part=True)
            return self.problem.learnt(network, part, values)

        inner = [fitted(fold) for fold in range(len(self.validation))]
        return Candidate(inner, lambda: [fitted(-1)], length > 0)

    def _exact(
        self, sample: Sample, length: int, penalty: int, whole_part: bool
    ) -> tuple[Network, Array]:
        """The kernel fitted jointly with a linear term that is penalised as ridge is.

        If the sample is the `whole_part` that ridge was fitted on, ridge's fitted values are first
        added back to its residuals r: they are linear U Uᵀ (weights r).
        """
        fit, count, u = self.problem.fit, len(self.problem.distinct), sample.inputs
        linear = float(fit.spectrum.sum()) / (count * fit.penalty * (squared_norms(u).mean() or 1))
        linear = float(min(linear, MOST_LINEAR / count))
        if whole_part:
            fitted = linear * u @ (u.T @ (sample.weights[:, None] * sample.targets))
            sample = Sample(u, sample.targets + fitted, sample.weights)
        held = is_held((len(u), len(u) // 2), self.study.device.at("float32"))
        scaled = EXACT_PENALTIES[penalty] / (1 + LENGTHS[length] ** 2) ** 2
        return exact_kernel_ridge(
            sample, LENGTHS[length], scaled, linear, partial(self._kept, held)
        )

    def _kept(self, held: bool, panel: Array) -> Array:
        """A panel of the kernel's factor, moved to an unnamed file unless the factor is `held`."""
        self._report()
        return (
            panel if held else spilt([to_numpy(panel)], tuple(panel.shape), self.study.bank.scratch)
        )

    def _report(self) -> None:
        """Lets a cancelled job stop."""
        self.study.progress(self.study.label, 0.0)

    def _sketch(self, width: int) -> Callable[[Array], Array]:
        """To a few random mixtures of `width` columns, which keep squared errors in proportion."""
        if width <= SEARCH_OUTPUTS:
            return lambda rows: rows
        mixing = self.study.rng("search outputs").standard_normal((width, SEARCH_OUTPUTS))
        return lambda rows: rows @ like(mixing, rows)

    def _for_search(self, sample: Sample, size: int) -> Sample:
        fewer = sample.at_most(size, self.study.rng("search"))
        return Sample(
            fewer.inputs, self._sketch(fewer.targets.shape[1])(fewer.targets), fewer.weights
        )

    @property
    def _search_size(self) -> int:
        return int(np.clip(len(self.learning[0]) // 5, *SEARCH_INPUTS))

    def _exact_search(self) -> tuple[int, int]:
        """The positions in `LENGTHS` and `EXACT_PENALTIES` that suit the first inner fold."""
        count, width = len(self.learning[0]), self.residuals[0].shape[1]
        residuals = self.residuals[0].through(self._sketch(width), min(width, SEARCH_OUTPUTS))
        sample = cache(partial(self._for_search, self.learning[0]))

        @cache
        def tried(size: int, length: int, penalty: int) -> tuple[float, float]:
            network, values = self._exact(sample(size), length, penalty, size == count)
            g = self.problem.learnt(network, 0, values if size == count else None)
            return self._scale([g], [residuals], evidence=0)

        def best_length(size: int, start: int, penalty: int) -> int:
            return downhill(lambda at: -tried(size, at, penalty)[1], len(LENGTHS), start)

        size, first = min(self._search_size, count), EXACT_PENALTIES.index(1)
        length = best_length(size, LENGTHS.index(1), first)
        scale, gain = tried(size, length, first)
        if gain < WORTH_REFINING and scale < LARGEST_SCALE:  # s makes up for the penalty
            return length, first
        penalty = downhill(lambda at: -tried(size, length, at)[1], len(EXACT_PENALTIES), first)
        refined = count if count < MANY_INPUTS and gain >= WORTH_REFINING else size
        return best_length(refined, length, penalty), penalty

    def _features(
        self,
        make: Callable[..., Features],
        count: int,
        learning: list[Sample],
        validation: list[Sample],
        length: int | None = None,
    ) -> Candidate:
        """Unless it is given, the first inner fold chooses the length. All choose the penalty."""
        everything = learning[-1]

        @cache
        def features(length: int, count: int) -> Features:
            return make(everything.inputs, count, LENGTHS[length], self.study.rng("features"))

        if length is None:
            search = (
                self._for_search(learning[0], self._search_size),
                self._for_search(validation[0], SAMPLED_INPUTS),
            )

            @cache
            def error(half: int) -> float:
                fewer = features(2 * half, min(max(count // 2, 128), count, SEARCH_FEATURES))
                return _penalty_path(fewer, *search)[0].min()

            length = 2 * downhill(error, len(LENGTHS[::2]), LENGTHS[::2].index(1))
        chosen = features(length, count)
        paths = [_penalty_path(chosen, *pair) for pair in zip(learning, validation, strict=False)]
        errors = np.mean([errors for errors, _ in paths], axis=0)
        penalty = int(np.argmin(errors))
        falling = length == 0 or errors[0] < errors[1:].min() - LEAST_PROGRESS

        def refit() -> list[Learnt]:
            fit = chosen.path(everything).at(PENALTIES[penalty] * len(everything))
            return [self.problem.learnt(chosen.network(fit))]

        inner = [self.problem.learnt(fit(penalty)) for _, fit in paths]
        return Candidate(inner, refit, not falling)

    def _scale(
        self, inner: Sequence[Learnt], residuals: Sequence[RowArray], evidence: float
    ) -> tuple[float, float]:
        """The least-squares s on the validation rows, times 1 - (evidence / t)² for its
        t-statistic over groups; and the share of their error that this s removes."""
        problem, terms = self.problem, []
        for fold, corrections in enumerate(problem.net_of_ridge([g.values for g in inner])):
            for held in batches(problem.held[fold], problem.inputs.dim):
                added, residual = corrections[held], residuals[fold][held]
                products = added * leading_columns(residual, added.shape[1])
                agreement = to_numpy(namespace(added).sum(products, axis=1))
                terms.append([agreement, squared_norms(added), squared_norms(residual)])
        agreement, size, error = np.concatenate(terms, axis=1)
        if not agreement.sum() > 0:
            return 0.0, 0.0
        scale, rows = (
            agreement.sum() / size.sum(),
            problem.train[np.concatenate(problem.held[: len(inner)])],
        )
        variance = sum(
            (np.bincount(codes[rows], agreement - scale * size) ** 2).sum()
            for codes in self.study.units.values()
        )
        trust = max(0.0, 1 - evidence**2 * variance / agreement.sum() ** 2)
        scale = float(trust * min(scale, LARGEST_SCALE))
        return scale, scale * (2 * agreement.sum() - scale * size.sum()) / error.sum()


def _penalty_path(
    features: Features, learning: Sample, validation: Sample
) -> tuple[np.ndarray, Callable[[int], Network]]:
    """The validation error at each of `PENALTIES`, and the fit at any of them."""
    fit = features.path(learning)
    fits = [fit.at(penalty * len(learning)) for penalty in PENALTIES]
    coordinates = fit.coordinates(features(validation.inputs))
    errors = np.array([validation.error(at.from_coordinates(coordinates)) for at in fits])
    return errors, lambda index: features.network(fits[index])


def downhill(error: Callable[[int], float], length: int, start: int) -> int:
    """The index below `length` at which a walk from `start` stops lowering the `error`."""
    best = start
    for step in (1, -1):
        while 0 <= best + step < length and error(best + step) < error(best) - LEAST_PROGRESS / 5:
            best += step
        if best != start:
            break
    return best
