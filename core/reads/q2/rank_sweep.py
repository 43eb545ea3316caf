"""The bilinear model at every rank, in each of the study's folds: a shared fit."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from core.fits.linear.ridge_fits import answer_basis, fitted_ridge, ridge_fits
from core.fits.nonlinear.capacity import Capacity
from core.fits.nonlinear.residuals import Regression, inner_folds, residual_directions
from core.fits.nonlinear.tuning import SEEDS
from core.numerics.device import Array, squared_norms, sum_by, to_numpy
from core.numerics.linear.bilinear import BilinearTerms, Cells, Factor, Problem
from core.numerics.linear.effects import Crossing
from core.numerics.linear.ridge import Ridge
from core.study.folds import HELD_OUT, PLURAL, oversized
from core.study.row_arrays import is_small, transformed
from core.study.settings import STITCH
from core.study.steps import Pieces, shared_fit
from core.study.study import Study
from data import Refusal

RANKS = (0, 1, 2, 3, 4, 6, 8, 16, 32, 64)
BLOCKS = ("prefix_end", "bare_query")
# Input components above this one count as no larger, so that an outlier cannot take every channel.
LEVELLED_COMPONENT = 2
# Noise alone sustains a channel up to a decay of about rows^(-2/3). The path starts well below.
FIRST_DECAY = 1 / 8
DECAY_FACTOR = 2**0.5
PATH_STEPS = 3
MOST_STEPS = 200
MOST_PREFIXES = 2000


def n_seeds(study: Study) -> int:
    return 1 if study.settings.quick else SEEDS


def n_outputs(study: Study) -> int:
    """How many components of the residuals the channels write: as many as the MLP does."""
    store, basis = study.store, study.settings.basis
    width = store.dim if basis == "ambient" else min(basis, store.dim)
    return min(Capacity.of(study, store.n_rows, store.dim).writes, width)


def _never_held_out(study: Study) -> np.ndarray:
    fit, n_folds = study.rows.fit, study.settings.n_folds
    if study.settings.folds not in HELD_OUT:
        return fit[:0]
    return fit[np.any([oversized(codes[fit], n_folds) for codes in study.units.values()], axis=0)]


def _beyond_effects(study: Study, along: Array, test: np.ndarray) -> np.ndarray:
    """The `test` rows' answers less a free effect of each prefix and each query, fitted to the
    scored rows. Of additive answers only noise is left, however the queries were dealt. Past
    `MOST_PREFIXES`, the rows of the other prefixes have 0."""
    rows, prefix = np.sort(study.split.scored), study.rows.prefix
    sampled = study.rng("free effects").permutation(np.unique(prefix[rows]))[:MOST_PREFIXES]
    rows = rows[np.isin(prefix[rows], sampled)]
    y = to_numpy(transformed(study, study.answers, rows, lambda y: y @ along)[:]).astype(float)
    codes = [np.unique(study.rows.groups(unit)[rows], return_inverse=True)[1] for unit in PLURAL]
    crossing, sums = Crossing(*codes), [sum_by(y, own, own.max() + 1) for own in codes]
    of_prefix = crossing.net_means(*sums)
    y -= of_prefix[codes[0]] + crossing.other_effects(of_prefix, sums[1])[codes[1]]
    return y[rows.searchsorted(test).clip(max=len(rows) - 1)] * np.isin(test, rows)[:, None]


class Fold:
    """One fold's rows, with their answers along the directions that hold most of the residuals.

    Channels are learnt without any group too large to be scored, such as an empty prefix. They
    would be spent on undoing its pull on the query's map, which is no interaction among the rest.
    """

    def __init__(self, study: Study, fold: int) -> None:
        self.study, self.stitch = study, ridge_fits(study, STITCH)[fold]
        train, test, inputs = study.split.train[fold], study.split.test[fold], study.inputs(STITCH)
        self.rows = train[~np.isin(train, _never_held_out(study))]
        both, basis = np.concatenate([self.rows, test]), answer_basis(study, fold)
        self._single = study.device.at("float32").put
        linear = Regression(inputs, study.answers, self.rows, self.stitch, basis)
        along, outputs = residual_directions(study, linear, n_outputs(study))
        blocks = [ridge_fits(study, arm)[fold] for arm in BLOCKS]
        factors, codes, self.loadings = zip(
            *(self._factor(side, block, both) for side, block in enumerate(blocks)), strict=True
        )
        self.outputs = self._single(outputs)
        answers = transformed(study, study.answers, both, lambda y: y @ along)
        cells = Cells(factors, codes, self._single(answers[:]))
        self.train, self.test = map(cells.only, np.split(np.arange(len(both)), [len(self.rows)]))
        # What the additive fit misses: as the raw error weighs it, and as the channels see it.
        self._missed = [self._missed_along(columns, test) for columns in (outputs.T, along)]
        self._mixed = self._single(_beyond_effects(study, along, test))

    def _missed_along(self, columns: Array, test: np.ndarray) -> Array:
        fit, factors = self.stitch, self.test.factors
        weights = fit.cross @ columns / (fit.spectrum + fit.penalty)[:, None]
        parts = [(f.linear @ weights)[at] for f, at in zip(factors, self.test.at, strict=True)]
        answers = transformed(self.study, self.study.answers, test, lambda y: y @ columns)
        return self._single(answers[:] - sum(parts) - fit.mean_y @ columns)

    def _factor(
        self, side: int, block: Ridge, rows: np.ndarray
    ) -> tuple[Factor, np.ndarray, Array]:
        """A block's distinct inputs, each row's among them, and the map to their coordinates."""
        inputs, device = self.study.inputs(BLOCKS[side]), self.study.device
        distinct, codes = inputs.distinct(rows)
        x, spectrum = inputs.take(distinct) - block.mean_x, block.spectrum
        linear = x @ self.stitch.loadings[side * inputs.dim : (side + 1) * inputs.dim]
        counts = np.bincount(codes[: len(self.rows)], minlength=len(distinct))
        shares = device.put(counts / len(self.rows))
        loadings = block.loadings / device.xp.sqrt(
            spectrum + spectrum[: LEVELLED_COMPONENT + 1][-1:]
        )
        coordinates = (x - shares @ x) @ loadings
        variance = shares @ coordinates**2
        scale = (float(to_numpy(variance).max(initial=0)) or 1.0) ** -0.5
        factor = Factor(linear, *map(self._single, (scale * coordinates, scale**2 * variance)))
        return factor, codes, self._single(scale * loadings)

    def saved(self, problem: Problem, fits: Sequence[BilinearTerms]) -> np.ndarray:
        """(test row, fit, 3): the squared error that each fit's channels take off the additive
        map's, as it is and with massive columns scaled down; and their product with what no sum of
        effects explains. The first fit has no channel."""
        guesses = [problem.predict(fit, self.test) for fit in fits]
        (raw, scaled), gram = self._missed, self.outputs @ self.outputs.T

        def taken_off(added: Array) -> list[np.ndarray]:
            terms = [added * (2 * raw - added @ gram), added * (2 * scaled - added)]
            terms.append(added * self._mixed)
            return [to_numpy(one).sum(axis=1, dtype=float) for one in terms]

        return np.array([taken_off(guess - guesses[0]) for guess in guesses]).transpose(2, 0, 1)

    def problem(self, cells: Cells) -> Problem:
        return Problem(cells, self.stitch.penalty)

    def directions(self, channels: BilinearTerms) -> np.ndarray:
        """(channel, 3, d): the unit u, v and w, in the store's own coordinates."""
        reads = [loadings @ u for loadings, u in zip(self.loadings, channels.reads, strict=True)]
        parts = [*(to_numpy(u).T for u in reads), to_numpy(channels.writes @ self.outputs)]
        stacked = np.stack(parts, axis=1)
        return (stacked / np.linalg.norm(stacked, axis=2, keepdims=True)).astype(np.float32)


def decay_path(
    problem: Problem, first: float, seed: object, study: Study
) -> Iterator[tuple[float, BilinearTerms]]:
    """From the largest rank at random, at a rising decay, until no channel is left."""
    channels, decay = problem.start(RANKS[-1], study.rng("bilinear", seed)), first
    while True:
        channels = problem.fit(channels, decay, PATH_STEPS)
        yield decay, channels
        if not channels.rank:
            return
        decay *= DECAY_FACTOR


def _chosen_decay(study: Study, fold: Fold, first: float) -> float:
    """The best on one inner split of the training rows, which then serves every rank."""
    inner = inner_folds(study, fold.rows)
    if not inner:
        raise Refusal(
            "A fold trains on too few groups to hold some out again, so the interaction cannot be "
            "tuned. Add prefixes and queries, or hold out something else."
        )
    learning, validation = map(fold.train.only, inner[0])
    problem = fold.problem(learning)
    errors = {
        decay: squared_norms(validation.y - problem.predict(channels, validation)).sum()
        for decay, channels in decay_path(problem, first, "inner", study)
    }
    return min(errors, key=lambda decay: (errors[decay], -decay))


def _at_each_rank(
    study: Study, problem: Problem, first: float, chosen: float, seed: int
) -> list[BilinearTerms]:
    """Each rank starts from the strongest channels of the rank above. So a low rank is chosen from
    many candidates, and does not rest on one good start."""
    path = decay_path(problem, first, seed, study)
    channels = next(found for decay, found in path if decay >= chosen or not found.rank)
    fits = [problem.fit(channels, chosen, MOST_STEPS)]
    for rank in RANKS[-2::-1]:
        above = fits[-1]
        too_many = above.rank > rank
        fits.append(
            problem.fit(above.only(np.arange(rank)), chosen, MOST_STEPS) if too_many else above
        )
    return fits[::-1]


def _summary(problem: Problem, channels: BilinearTerms) -> np.ndarray:
    """(channel, 2): its mean square over the training rows, and the largest share that any one
    prefix has in the variation of its uᵀp."""
    products = problem.cells.products(channels)
    energy = squared_norms(products.T) * squared_norms(channels.writes) / len(products)
    gains = to_numpy(problem.cells.factors[0].coordinates @ channels.reads[0])
    gains = gains[np.unique(problem.cells.codes[0])]
    apart = (gains - np.median(gains, axis=0)) ** 2
    return np.stack([energy * problem.scale**2, apart.max(axis=0) / apart.sum(axis=0)], axis=1)


@shared_fit(
    "rank sweep", version=4, builds_on=lambda study: [fitted_ridge.task(study, STITCH, False)]
)
def swept_ranks(study: Study) -> Pieces:
    """`saved` (scored row, rank, seed, 3) is as in `Fold.saved`. `live` and `converged` are per
    (fold, rank, seed), and `decay` per fold.
    `directions-<fold>-<rank>` and `summary-<fold>-<rank>` describe the first seed's channels."""
    fitted_ridge(study, STITCH, False)  # first, so that it has every BLAS thread
    folds = range(len(study.split))
    if is_small(study, (study.store.n_rows, n_outputs(study))):  # a fold holds its rows' answers
        return chain.from_iterable(study.map(lambda index: list(_swept(study, index)), folds))
    return chain.from_iterable(_swept(study, index) for index in study.each(folds))


def _swept(study: Study, index: int) -> Pieces:
    fold = Fold(study, index)
    first = FIRST_DECAY * len(fold.train) ** (-2 / 3)
    decay, problem = _chosen_decay(study, fold, first), fold.problem(fold.train)
    by_seed = [_at_each_rank(study, problem, first, decay, s) for s in range(n_seeds(study))]
    by_rank = list(zip(*by_seed, strict=True))
    yield "saved", np.stack([fold.saved(problem, fits) for fits in by_seed], axis=2)
    yield "live", np.array([[[fit.rank for fit in fits] for fits in by_rank]])
    yield "converged", np.array([[[fit.converged for fit in fits] for fits in by_rank]])
    yield "decay", np.array([decay])
    for rank, channels in zip(RANKS, by_seed[0], strict=True):
        yield f"directions-{index}-{rank}", fold.directions(channels)
        yield f"summary-{index}-{rank}", _summary(problem, channels)
