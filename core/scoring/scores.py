"""Scoring held-out predictions: squared errors and R²."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from core.fits.linear.basis import Directions, in_fold, outside_basis
from core.fits.linear.ridge_fits import answer_bases
from core.numerics.device import Array, squared_norms, to_numpy
from core.numerics.lazy import cached_property
from core.numerics.linear.projection import rows_within
from core.numerics.ratios import ratio
from core.study import groups
from core.study.intervals import Bootstrap
from core.study.per_fold import split_of
from core.study.settings import variables_of
from core.study.study import Study

T = TypeVar("T")
Block = tuple[int, np.ndarray, Array, Array]


def r_squared(sse: np.ndarray, sst: np.ndarray) -> np.ndarray:
    """1 - SSE/SST, and NaN where there is no variance."""
    return 1 - ratio(sse, sst)


def rounding_variance(study: Study, name: str, total: float) -> float:
    """What rounding alone puts along one direction of a state whose squares sum to `total`."""
    stored = study.store.dtype(variables_of(name)[0])
    eps = max(np.finfo(kind).eps for kind in (stored, study.device.precision))
    return (4 * float(eps)) ** 2 * total / study.store.dim


@dataclass(frozen=True)
class Errors:
    """Per scored row, (n,) or (n, directions): squared error, and squared deviation."""

    sse: np.ndarray
    sst: np.ndarray

    @property
    def r2(self) -> np.ndarray:
        return r_squared(self.sse.sum(axis=0), self.sst.sum(axis=0))

    def resampled_r2(self, bootstrap: Bootstrap) -> np.ndarray:
        """(resamples, ...). Differences between these, under one bootstrap, are paired."""
        if self.sse.ndim > 1:  # too large to copy for the sake of drawing the weights once
            return r_squared(bootstrap.sums(self.sse), bootstrap.sums(self.sst))
        return r_squared(*bootstrap.sums(np.stack([self.sse, self.sst], axis=1)).T)

    def interval(self, bootstrap: Bootstrap) -> np.ndarray:
        """(..., 2). About their own mean, G equal groups show up to 1/G less variance than new ones
        would, which lowers R², and unequal ones count as fewer. The upper end allows for that."""
        bounds = bootstrap.interval(self.resampled_r2(bootstrap))
        bounds[..., 1] += (1 - bounds[..., 1]) / bootstrap.effective_groups
        return bounds


class HeldOut:
    """The predictions for a study's scored rows, in the order of `rows`, beside the true answers.

    `predict(fold)` gives a function from some of that fold's rows to their predicted answers, in
    the centred coordinates of `Study.answers`. With `whole`, the rows are the `eval_only` ones.
    """

    def __init__(
        self,
        study: Study,
        predict: Callable[[int], Callable[[np.ndarray], Array]],
        whole: bool = False,
    ) -> None:
        self.study, self._predict, self._whole = study, predict, whole
        self.split = split_of(study, whole)
        self.rows = self.split.scored
        self._projects_truth = True
        self._projection: tuple[object, np.ndarray, np.ndarray] | None = None  # the latest

    @cached_property
    def centre(self) -> Array:
        study = self.study
        key = (
            "centre",
            study.settings.target,
            study.layer,
            study.device,
            hash(self.rows.tobytes()),
        )
        return study.remember(key, lambda: study.answers.mean(np.sort(self.rows)))

    @cached_property
    def _bases(self) -> list[Array | None]:
        return answer_bases(self.study, self._whole)

    def blocks(self, only: np.ndarray | None = None, in_order: bool = True) -> Iterator[Block]:
        """(fold, rows, truth, prediction): both less the scored rows' mean, and projected on the
        fold's `basis`. With `only`, just the scored rows that are among those. Unless they must be
        `in_order`, a fold's rows come by rising position, which a store on disk gives fastest."""
        for fold, test in enumerate(self.split.test):
            chosen = test if only is None else test[np.isin(test, only)]
            if len(chosen):
                yield from self.fold_blocks(fold, chosen if in_order else np.sort(chosen))

    def truth_blocks(self, only: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
        """(rows, truth) of `blocks`, in no order, with no prediction made."""
        for test, basis in zip(self.split.test, self._bases, strict=True):
            for rows, truth in self.study.answers.blocks(np.sort(test[np.isin(test, only)])):
                truth -= self.centre
                yield rows, rows_within(basis, truth)

    def map(self, function: Callable[[int, Array, Array], T]) -> list[T]:
        """`function` of each block's fold, truth and prediction, several folds at a time."""
        # Any fit that is still to be made gets all of the cores, and not one fold's share.
        _ = self._bases, self.centre, self._predict(0)

        def of_fold(fold: int) -> list[T]:
            return [function(fold, *pair) for _, _, *pair in self.fold_blocks(fold)]

        return [one for own in self.study.map(of_fold, range(len(self.split))) for one in own]

    def per_row(self, function: Callable[[int, Array, Array], Any]) -> list[np.ndarray]:
        """`map` of a function that gives host arrays with an entry per row, joined as `rows` is."""
        mapped = np.concatenate([np.sort(test) for test in self.split.test])
        order = np.argsort(mapped)[np.argsort(np.argsort(self.rows))]
        return [np.concatenate(parts)[order] for parts in zip(*self.map(function), strict=True)]

    def fold_blocks(self, fold: int, chosen: np.ndarray | None = None) -> Iterator[Block]:
        """The `blocks` of these rows of one fold, or of all of them by rising position."""
        predict, basis = self._predict(fold), self._bases[fold]
        chosen = np.sort(self.split.test[fold]) if chosen is None else chosen
        for rows, truth in self.study.answers.blocks(chosen):
            truth -= self.centre
            predicted = predict(rows) - self.centre
            truth = rows_within(basis, truth) if self._projects_truth else truth
            yield fold, rows, truth, rows_within(basis, predicted)

    @cached_property
    def errors(self) -> Errors:
        """Summed over all dimensions."""
        return Errors(
            *self.per_row(lambda _, y, guess: (squared_norms(y - guess), squared_norms(y)))
        )

    def errors_among(self, rows: np.ndarray) -> Errors:
        """Of the scored rows that are among `rows`, with SST about their own mean."""
        xp, among = self.study.device.xp, np.isin(self.rows, rows)
        sums = (xp.sum(y, axis=0, dtype=xp.float64) for _, y in self.truth_blocks(rows))
        mean = self.study.device.put(sum(sums) / among.sum())
        sst = [squared_norms(y - mean) for _, _, y, _ in self.blocks(only=rows)]
        return Errors(self.errors.sse[among], np.concatenate(sst))

    def per_store_row(self, values: np.ndarray) -> np.ndarray:
        """One value per scored row, spread over all of the store's rows. The others have NaN."""
        spread = np.full(self.study.store.n_rows, np.nan)
        spread[self.rows] = values
        return spread

    def projected(self, directions: Directions) -> tuple[np.ndarray, np.ndarray]:
        """Truth and prediction, each (n, k), along the columns of `directions` (d, k). Pass a
        function of the fold for directions that were chosen on that fold's training rows.

        The truth is the whole answer's, whatever the `basis`. Along a direction that lies outside
        the basis both are 0, as they are where the answers do not vary.
        """

        def project(fold: int, *pair: Array) -> list[np.ndarray]:
            along = in_fold(self.study, directions, fold)
            return [to_numpy(y @ along).astype(np.float64) for y in pair]

        if self._projection is None or self._projection[0] is not directions:
            truth, predicted = self.with_whole_truth().per_row(project)
            if self.study.settings.basis != "ambient":
                outside = outside_basis(self.study, directions)
                truth[:, outside], predicted[:, outside] = 0, 0
            self._projection = directions, truth, predicted
        return self._projection[1:]

    def with_whole_truth(self) -> "HeldOut":
        """The same predictions, beside true answers that are not projected on the basis."""
        other = copy(self)
        other._projects_truth = False
        return other

    def errors_along(self, directions: Directions) -> Errors:
        """Per unit direction. One has no R² if it lies outside the basis, or if its variance is
        within the storage's rounding."""
        truth, predicted = self.projected(directions)
        rounding = rounding_variance(self.study, self.study.settings.target, self.errors.sst.sum())
        return Errors((truth - predicted) ** 2, truth**2 * ((truth**2).sum(axis=0) > rounding))

    def r2_of_means(self, codes: np.ndarray) -> float:
        """Of mean predictions against mean answers, with one entry for each code."""
        device, dim = self.study.device, self.study.store.dim

        def blocks(rows: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
            pairs = self.blocks(rows, in_order=False)
            return ((some, device.xp.concat(pair, axis=1)) for _, some, *pair in pairs)

        count, sse, squares, total = 0, 0.0, 0.0, np.zeros(dim)
        for sizes, sums in groups.sums_by_group(self.rows, codes, blocks, 2 * dim, device):
            truth, predicted = np.hsplit(to_numpy(sums) / sizes[:, None], 2)
            count, sse = count + len(sizes), sse + squared_norms(truth - predicted).sum()
            squares, total = squares + squared_norms(truth).sum(), total + truth.sum(axis=0)
        return float(r_squared(np.array(sse), np.array(squares - total @ total / count)))
