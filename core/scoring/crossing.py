"""The complete block of the crossing: fit rows in which every prefix meets every query."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from core.fits.linear.ridge_fits import answer_basis
from core.numerics.biclique import largest_block
from core.numerics.device import Array, add_by, squared_norms
from core.numerics.linear.moments import column_mean
from core.numerics.linear.projection import rows_within
from core.scoring.ceilings import Draws
from core.scoring.decode_noise import ENOUGH_ROWS, fit_draws
from core.study.gate import Gate, named
from core.study.groups import pair_codes
from core.study.intervals import Bootstrap
from core.study.states import batch_size, batches
from core.study.study import Study
from data import Refusal

ENOUGH_GROUPS = 10
# A prefix is unlike the block's others if it met this many times their median number of queries,
MOST_QUERIES_FACTOR = 5
# or if its squared effect is this many times their median, and more than all of theirs together.
MOST_EFFECT_FACTOR = 30


@dataclass(frozen=True)
class CompleteBlock:
    """`shape` counts its prefix and query groups. `rows` are the store rows in it, by rising
    `cell`. A cell has one row or more. `left_out` are prefix groups that were kept out of it.

    Cells run line by line. A line is one group of the longer side, with every group of the
    shorter, so that nothing of the states' width is ever held for all of the longer side.
    """

    study: Study
    shape: tuple[int, int]
    rows: np.ndarray
    cell: np.ndarray
    left_out: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def counts(self) -> np.ndarray:
        """Rows per cell."""
        return np.bincount(self.cell)

    @property
    def noise_reach(self) -> np.ndarray:
        """The part of one answer's decode noise that each cell's interaction holds."""
        return np.prod(1 - 1 / np.array(self.shape)) / self.counts

    def parts(self, measure: Callable[[Array], np.ndarray]) -> Iterator[list[np.ndarray]]:
        """A `measure` (m, …) of vectors (m, d), taken of the prefix effect, the query effect and
        the interaction, some lines at a time. Each broadcasts to (lines, cells of a line, …)."""
        device, xp = self.study.device, self.study.device.xp
        total = sum(xp.sum(means, axis=0, dtype=xp.float64) for means in self._cell_means())
        short = device.put(total / max(self.shape))
        mean = column_mean(short)
        of_short = measure(short - mean)[None]
        for means in self._cell_means():
            long = xp.mean(means, axis=1) - mean
            rest = measure(xp.reshape(means - long[:, None] - short, (-1, len(mean))))
            effects = [measure(long)[:, None], of_short][:: self._order]
            yield [*effects, rest.reshape(*means.shape[:2], *rest.shape[1:])]

    def bootstrap(self) -> Bootstrap:
        """For values per cell: it resamples the prefixes and the queries."""
        cells = np.arange(np.prod(self.shape))
        sides = np.divmod(cells, min(self.shape))[:: self._order]
        return Bootstrap.over(self.study, cells, dict(zip(("prefix", "query"), sides, strict=True)))

    def draws(self) -> Draws | None:
        """The draws that measure its decode noise: its own if it has enough, else all."""
        draws = fit_draws(self.study)
        if draws is None or (own := np.isin(draws.rows, self.rows)).sum() < ENOUGH_ROWS:
            return draws
        return draws.of(draws.rows[own])

    def gates(self) -> list[Gate]:
        return [self._size_gate(), *left_out_gate(self.study, self.left_out, "the block")]

    def unlike_the_others(self) -> np.ndarray:
        """Its prefix groups that are no sample of the same population: one with no text, with many
        times the others' queries, or with an effect that outweighs all of theirs."""
        study, prefix = self.study, self.study.rows.prefix
        members = np.unique(prefix[self.rows])
        fit = study.rows.fit
        cells = np.unique(
            pair_codes(prefix[fit], study.rows.groups("query")[fit]), return_index=True
        )
        sizes = np.bincount(prefix[fit[cells[1]]])[members]
        runs = [parts[0].ravel() for parts in self.parts(squared_norms)]
        effects = np.concatenate(runs) if self._order > 0 else runs[0]
        # An outlier pulls the grand mean, and so adds 1/(P - 1)² of its square to each other's.
        typical = np.median(effects) - effects.max() / (len(members) - 1) ** 2
        unlike = sizes > MOST_QUERIES_FACTOR * np.median(sizes)
        if len(members) >= ENOUGH_GROUPS:
            unlike |= (effects > MOST_EFFECT_FACTOR * typical) & (effects > effects.sum() / 2)
        if "prefix_text" in study.store:
            blank = np.array([not str(text).strip() for text in study.load("prefix_text")])
            empty = np.isin(members, prefix[blank[study.store.entries("prefix")]])
            unlike |= empty & (empty.sum() == 1)
        return members[unlike]

    def _size_gate(self) -> Gate:
        sentence = f"{self.shape[0]:,} prefixes all meet the same {self.shape[1]:,} queries"
        if min(self.shape) >= ENOUGH_GROUPS:
            return Gate("Complete block", "pass", min(self.shape), f"{sentence}.")
        sentence += (
            f". With fewer than {ENOUGH_GROUPS} on a side, the shares depend on the block's shape: "
            "quote the net shares, or capture a larger block."
        )
        return Gate(
            "Complete block", "caution", min(self.shape), sentence, finding="The block is small"
        )

    @property
    def _order(self) -> int:
        """The step that turns (longer side, shorter side) into (prefix, query)."""
        return 1 if self.shape[0] >= self.shape[1] else -1

    def _cell_means(self) -> Iterator[Array]:
        """Mean answers (some lines, cells of a line, d) within the basis."""
        study, width, counts = self.study, min(self.shape), self.counts.astype(float)
        device, dim, basis = study.device, study.store.dim, answer_basis(study, 0, whole=True)
        step = width * max(1, batch_size(dim) // width)
        for first in study.each(range(0, len(counts), step)):
            own = counts[first : first + step, None]
            sums = device.zeros(len(own), dim)
            for at in batches(np.arange(*np.searchsorted(self.cell, [first, first + step])), dim):
                add_by(sums, study.answers.take(self.rows[at]), self.cell[at] - first)
            means = sums / device.put(own)
            means = rows_within(basis, means)
            yield device.xp.reshape(means, (-1, width, dim))


def resampled_noise(study: Study, draws: Draws, within: np.ndarray, resamples: int) -> np.ndarray:
    """(resamples, …) means of `within` (drawn rows, …), as those rows' prefixes are resampled."""
    bootstrap = Bootstrap([study.rows.prefix[draws.rows]], resamples, study.rng("draws"))
    return (bootstrap.sums(within).T / bootstrap.sums(np.ones(len(within)))).T


def left_out_gate(study: Study, left_out: np.ndarray, of: str) -> list[Gate]:
    """Names the prefix groups that a read has left out `of` something, if there are any."""
    if not len(left_out):
        return []
    rows = np.isin(study.rows.prefix, left_out)
    names = study.store.labels("prefix")[np.unique(study.store.entries("prefix")[rows])]
    sentence = (
        f"Left out of {of}: {named(sorted(names))}. An empty, outlying or very large prefix would "
        "outweigh the others, so the numbers describe those alone."
    )
    return [Gate("Prefixes left out", "pass", len(left_out), sentence, prefixes=sorted(names))]


def required_block(study: Study) -> CompleteBlock:
    """The largest block among the prefixes that are alike, or failing that among all."""
    if (block := complete_block(study)) is None:
        raise Refusal(
            "No two prefixes meet the same two queries among these rows, so their effects cannot "
            "be told apart. Capture a complete block of prefixes and queries, or loosen the filter."
        )
    while len(unlike := block.unlike_the_others()):
        left_out = np.union1d(block.left_out, unlike)
        if (rest := complete_block(study, left_out)) is None:
            break
        block = replace(rest, left_out=left_out)
    return block


def complete_block(study: Study, without: np.ndarray | tuple[()] = ()) -> CompleteBlock | None:
    """The largest that is found `without` these prefix groups, of at least 2 x 2 groups; None if
    there is none."""
    if "prefix_id" not in study.store or "query_id" not in study.store:
        return None
    fit = study.rows.fit[~np.isin(study.rows.prefix[study.rows.fit], without)]
    if not len(fit):
        return None
    prefix, query = study.rows.prefix[fit], study.rows.groups("query")[fit]
    prefixes, queries = largest_block(prefix, query)
    if not len(prefixes):
        return None
    inside = np.isin(prefix, prefixes) & np.isin(query, queries)
    shape = len(prefixes), len(queries)
    p, q = np.searchsorted(prefixes, prefix[inside]), np.searchsorted(queries, query[inside])
    cell = p * shape[1] + q if shape[0] >= shape[1] else q * shape[0] + p
    order = np.argsort(cell, kind="stable")
    return CompleteBlock(study, shape, fit[inside][order], cell[order])
