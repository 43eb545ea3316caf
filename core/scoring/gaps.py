"""Jensen gaps of the context map over each prefix's rows, and their floor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.fits.linear.ridge_fits import answer_basis, fitted_ridge
from core.fits.nonlinear.residuals import Residuals
from core.fits.nonlinear.rungs import Correction, residuals_of, ridge_tasks
from core.fits.nonlinear.tuning import Tuner
from core.numerics.device import Array, add_by, like, squared_norms, to_numpy
from core.numerics.linear.effects import Crossing
from core.numerics.linear.projection import rows_within
from core.numerics.row_array import RowArray
from core.scoring.predictions import FoldMap
from core.study.row_arrays import means_by, stored
from core.study.settings import RungSettings
from core.study.steps import Pieces, shared_fit
from core.study.study import Study


@dataclass(frozen=True)
class Clouds:
    """The prefix groups that have two or more distinct contexts held out in one fold.

    `rows` are those rows, per fold, and `at` is each store row's position among the `prefixes`.
    """

    study: Study
    prefixes: np.ndarray
    rows: list[np.ndarray]
    at: np.ndarray

    @classmethod
    def of(cls, study: Study) -> "Clouds":
        prefix, rows = study.rows.prefix, []
        for test in study.split.test:
            pairs = np.unique(np.stack([prefix[test], study.rows.context[test]]), axis=1)
            rows.append(test[np.bincount(pairs[0])[prefix[test]] > 1])
        prefixes = np.unique(prefix[np.concatenate(rows)])
        return cls(study, prefixes, rows, np.searchsorted(prefixes, prefix))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.at[np.concatenate(self.rows)])

    def gaps(self, maps: Sequence[FoldMap]) -> np.ndarray:
        """(prefixes, d): mean f(c) - f(mean c), both terms by the f that holds those rows out.
        A prefix that several folds score has the mean of their gaps, weighted by rows."""
        study, device = self.study, self.study.device
        total = device.zeros(len(self.prefixes), study.store.dim)
        for fold in study.each([fold for fold, rows in enumerate(self.rows) if len(rows)]):
            present, codes, counts, means = self._means(fold)
            f, basis = maps[fold], answer_basis(study, fold)
            sums = -f(means) * device.put(counts[:, None].astype(float))
            for batch, contexts in study.contexts.blocks(self.rows[fold]):
                add_by(sums, f(contexts), codes[batch])
            total[device.put(present)] += rows_within(basis, sums)
        return to_numpy(total) / self.counts[:, None]

    def spreads(self) -> np.ndarray:
        """The root mean square distance of a prefix's contexts from their mean."""
        squares = np.zeros(len(self.prefixes))
        for fold in (fold for fold, rows in enumerate(self.rows) if len(rows)):
            _, codes, _, means = self._means(fold)
            for batch, contexts in self.study.contexts.blocks(self.rows[fold]):
                distances = squared_norms(contexts - means[like(codes[batch], means)])
                squares += np.bincount(self.at[batch], distances, len(squares))
        return np.sqrt(squares / self.counts)

    def _means(self, fold: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, Array]:
        """The fold's prefixes, each store row's place among them, their rows, their means."""
        present, counts = np.unique(self.at[self.rows[fold]], return_counts=True)
        codes = np.searchsorted(present, self.at)
        sums = self.study.contexts.sum_by(self.rows[fold], codes, len(present))
        return present, codes, counts, sums / like(counts[:, None].astype(float), sums)


@shared_fit(
    "jensen floor",
    builds_on=lambda study, _: ridge_tasks(study, "context"),
    version=3,
    settings=RungSettings,
)
def fitted_floor(study: Study, rung: str) -> Pieces:
    """The gaps of a rung that is tuned and fitted afresh to `linear_answers`."""

    def refitted(fold: int) -> Correction:
        problem = residuals_of(study, "context", fold, for_mlp=rung == "mlp")
        return Correction.of(problem, Tuner(problem, linear_answers(problem)).tuned(rung).networks)

    fitted_ridge(study, "context", False)  # first, so that it has every BLAS thread
    yield "gaps", Clouds.of(study).gaps(list(study.map(refitted, range(len(study.split)))))


def linear_answers(problem: Residuals) -> RowArray:
    """Ridge's fit, plus its residuals under a random sign for each prefix and for each query.

    The held-out factor's effects take its groups' signs, and all else takes the other factor's.
    So every group keeps an effect of its own size, which a flexible map can memorise as before,
    but which is no longer a smooth function of the context. Ridge has absorbed part of each effect
    and will again, so each is enlarged to leave as much as it did.
    """
    study, answers = problem.study, problem.answers
    (residuals,), rng = problem.left_over(answers, [problem.whole]), study.rng("floor")
    parts = [residuals]
    factors = [study.rows.prefix] + ([] if study.rows.query is None else [study.rows.query])
    factors = factors if "prefix" in study.units else factors[::-1]
    codes = [np.unique(factor[problem.train], return_inverse=True)[1] for factor in factors]
    if len(codes) == 2:
        means = [to_numpy(means_by(study, residuals, code)[:]) for code in codes]
        sums = [own * np.bincount(code)[:, None] for own, code in zip(means, codes, strict=True)]
        effects = RowArray.of(study.device.put(Crossing(*codes).net_means(*sums))).only(codes[0])
        parts = [effects, residuals - effects]
    linear = answers - residuals
    for part, code in zip(parts, codes, strict=True):
        flipped = part.scaled(rng.choice([-1.0, 1.0], code.max() + 1)[code])
        if left := problem.left_over(flipped, [problem.whole])[0].sum_of_squares():
            linear += flipped.scaled(np.full(len(part), (part.sum_of_squares() / left) ** 0.5))
    return stored(study, linear.blocks(), len(linear))
