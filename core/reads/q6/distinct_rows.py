"""An arm's data with one row per distinct input, for a test that needs independent rows.

Rows that repeat an input share much of their error, so they are averaged. For the prefix and the
query arms, the effects of the other factor are also taken out.
"""

from dataclasses import dataclass

import numpy as np

from core.numerics.device import to_numpy
from core.numerics.linear.effects import Crossing
from core.study import groups
from core.study.states import States
from core.study.study import Study


@dataclass(frozen=True)
class DistinctRows:
    """Inputs `x` and answers `y`, each (n, d) in float64 on the host, in an order set by content.

    `factors` are codes (n,) of groups whose effects remain in y. `available` is the number of
    distinct inputs before any subset was taken.
    """

    x: np.ndarray
    y: np.ndarray
    factors: list[np.ndarray]
    available: int


def distinct_rows(study: Study, arm: str, most: int) -> DistinctRows:
    """At most `most` rows. Groups are always content here: a repeat is no second observation."""
    study = study.having(group_by="content")
    tables = {t: study.rows.groups(t) for t in ("prefix", "query") if f"{t}_id" in study.store}
    if arm == "context":
        fit = _without_twins(study, {"prefix", *tables})
        return _cells(study, fit, list(tables.values()), most)
    unit = "query" if arm == "bare_query" else "prefix"
    own, fit = tables.pop(unit), _without_twins(study, {unit})
    return _net_of_other(study, fit, arm, own, next(iter(tables.values()), None), most)


def _without_twins(study: Study, units: set[str]) -> np.ndarray:
    """The fit rows, with one group of each set of near-duplicates: those share their error."""
    fit = study.rows.fit
    for unit in sorted(units):
        _, first, at = np.unique(study.similar(unit)[fit], return_index=True, return_inverse=True)
        own = study.rows.groups(unit)[fit]
        fit = fit[own == own[first][at]]
    return fit


def _cells(study: Study, fit: np.ndarray, factors: list[np.ndarray], most: int) -> DistinctRows:
    """The mean of the rows that share a context, or both a prefix and a query."""
    cell = study.rows.context[fit]
    if len(factors) == 2:
        cell = groups.merged_codes(cell, groups.pair_codes(*(codes[fit] for codes in factors)))
    cell = groups.renumbered(cell, np.arange(len(fit)))
    first = fit[np.unique(cell, return_index=True)[1]]
    chosen = _whole_groups([codes[first] for codes in factors], len(first), most, study)
    kept = np.isin(cell, chosen)
    rows, codes = fit[kept], np.searchsorted(chosen, cell[kept])
    x, y = (
        _sums(states, rows, codes) / np.bincount(codes)[:, None]
        for states in (study.contexts, study.answers)
    )
    return DistinctRows(x, y, [codes[first[chosen]] for codes in factors], len(first))


def _whole_groups(codings: list[np.ndarray], n: int, most: int, study: Study) -> np.ndarray:
    """At most `most` of n positions, rising: whole groups, drawn at random, of the first coding
    whose groups are small enough to fill half of that, and failing that single positions."""
    if n <= most:
        return np.arange(n)
    for codes in [*codings, np.arange(n)]:
        present, sizes = np.unique(codes, return_counts=True)
        order = study.rng("subset").permutation(np.flatnonzero(sizes <= max(1, most // 4)))
        chosen = np.flatnonzero(np.isin(codes, present[order[np.cumsum(sizes[order]) <= most]]))
        if 2 * len(chosen) >= most:
            break
    return chosen


def _net_of_other(
    study: Study, fit: np.ndarray, arm: str, own: np.ndarray, other: np.ndarray | None, most: int
) -> DistinctRows:
    present = np.unique(own[fit])
    rows = fit[np.isin(own[fit], present[_whole_groups([], len(present), most, study)])]
    _, first, own = np.unique(own[rows], return_index=True, return_inverse=True)
    other = own if other is None else np.unique(other[rows], return_inverse=True)[1]
    crossing = Crossing(own, other)

    def net(states: States) -> np.ndarray:
        if len(np.unique(crossing.island)) == len(first):  # no two share a group of the other kind
            return _sums(states, rows, own) / np.bincount(own)[:, None]
        return crossing.net_means(_sums(states, rows, own), _sums(states, rows, other))

    # A mean context holds the effects of its own queries, so they are taken out of it as well.
    averaged = arm == "query_averaged"
    x = net(study.contexts) if averaged else to_numpy(study.inputs(arm).take(rows[first]))
    # Groups on one island share what could not be netted out. Lone ones share nothing.
    shared = np.where(np.bincount(crossing.island)[crossing.island] > 1, crossing.island, -1)
    return DistinctRows(x.astype(np.float64), net(study.answers), [shared], len(present))


def _sums(states: States, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Sums by `codes`, of which there is one for each of `rows`."""
    per_store_row = np.zeros(len(states), np.int64)
    per_store_row[rows] = codes
    return to_numpy(states.sum_by(rows, per_store_row, int(codes.max()) + 1)).astype(np.float64)
