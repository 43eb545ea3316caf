"""Splits of the fit rows into training and held-out rows, by whole groups."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap

import numpy as np
import pandas as pd

from core.numerics.lazy import cached_property
from core.numerics.linear.penalty import Holdout
from core.study import groups
from core.study.rows import Rows
from data import Refusal

HELD_OUT = {"prefix": ("prefix",), "query": ("query",), "both": ("prefix", "query")}
MOST_FOLDS = 50
MOST_PAIR_HOLDOUTS = 256
LEAST_HOLDOUTS = 4
PARTS_PER_FOLD = 4
PLURAL = {"prefix": "prefixes", "query": "queries"}


@dataclass(frozen=True)
class Split:
    """Per fold, the store positions that train and those that are scored, in `Rows.fit` order.

    `units` maps each kind of group that is held out, `prefix` or `query`, to its code per store
    row. Intervals resample those groups, and penalties are chosen by holding them out.
    """

    train: tuple[np.ndarray, ...]
    test: tuple[np.ndarray, ...]
    units: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.test)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(self.train, self.test, strict=True)

    def scoring_only(self, mask: np.ndarray) -> "Split":
        """Those folds that hold any of the store rows in `mask`, scoring just them."""
        folds = [(train, test[mask[test]]) for train, test in self if mask[test].any()]
        if not folds:
            raise Refusal("None of the held-out rows has draws. Choose another target or filter.")
        train, test = zip(*folds, strict=True)
        return Split(train, test, self.units)

    def screened(self, units: dict[str, np.ndarray]) -> "Split":
        """The same folds, scoring no row that shares one of these wider groups with its training
        rows."""
        tests = tuple(
            test[~np.any([np.isin(codes[test], codes[train]) for codes in units.values()], axis=0)]
            for train, test in self
        )
        if not all(map(len, tests)):
            raise Refusal(
                "Every row of some fold has a near-duplicate in training. Use group_by=similar."
            )
        return Split(self.train, tests, units)

    @property
    def scoring_folds(self) -> list[int]:
        """Those with any row to score. An imported map may have seen all of a fold's rows."""
        return [fold for fold, test in enumerate(self.test) if len(test)]

    @property
    def scored(self) -> np.ndarray:
        return np.concatenate(self.test)

    @cached_property
    def digest(self) -> str:
        return groups.hash_of_arrays(*self.train, *self.test, *self.units.values())

    def row_fold(self, n_rows: int) -> np.ndarray:
        """The fold that scores each store row, or -1."""
        fold_of = np.full(n_rows, -1)
        for fold, test in enumerate(self.test):
            fold_of[test] = fold
        return fold_of


def grouped_split(
    rows: np.ndarray, units: dict[str, np.ndarray], n_folds: int, rng: np.random.Generator
) -> Split:
    """Deal whole groups into folds. Also makes inner splits, given one fold's training rows.

    With two units, a fold scores the rows whose prefix and query are both its own, and trains
    on the rows that have neither.
    """
    dealt = np.stack([_deal(codes[rows], n_folds, rng, unit) for unit, codes in units.items()])
    folds = [
        (rows[(dealt != fold).all(axis=0)], rows[(dealt == fold).all(axis=0)])
        for fold in range(n_folds)
    ]
    folds = [(train, test) for train, test in folds if len(train) > 1 and len(test)]
    if len(folds) < 2:
        raise Refusal(
            "Too few rows have a prefix and a query that can be held out together. "
            "Hold out prefixes or queries alone."
        )
    train, test = zip(*folds, strict=True)
    return Split(train, test, units)


def oversized(codes: np.ndarray, n_folds: int) -> np.ndarray:
    """A mask of the entries whose group has more rows than one fold holds."""
    return np.bincount(codes)[codes] > np.ceil(len(codes) / n_folds)


def _deal(codes: np.ndarray, n_folds: int, rng: np.random.Generator, unit: str) -> np.ndarray:
    """A fold per entry: groups go, largest first, to the emptiest fold. Oversized ones get -1."""
    dealt, sizes = np.unique(codes[~oversized(codes, n_folds)], return_counts=True)
    if len(dealt) < n_folds:
        raise Refusal(
            f"{n_folds} folds need {n_folds} distinct {PLURAL[unit]} that each fit in one fold, "
            f"and these rows have {len(dealt)}. Lower n_folds, or hold out something else."
        )
    shuffled = rng.permutation(len(dealt))
    fold_of = np.full(codes.max() + 1, -1)
    loads = [(0, fold) for fold in range(n_folds)]
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        load, fold = loads[0]
        fold_of[dealt[group]] = fold
        heapq.heapreplace(loads, (load + int(sizes[group]), fold))
    return fold_of[codes]


def given_split(rows: Rows, values: np.ndarray, name: str) -> Split:
    """One fold per value of a row variable. Negative, blank and "train" rows always train."""
    values = values[rows.fit]
    if values.dtype.kind == "b":
        scored = values
    elif values.dtype.kind in "fiu":
        scored = values >= 0
    else:
        scored = ~pd.Series(values).str.strip().str.lower().isin(["", "train", "-1"]).to_numpy()
    names = np.unique(values[scored])
    tests = [scored & (values == fold) for fold in names[: MOST_FOLDS + 1]]
    if not 0 < len(names) <= MOST_FOLDS or any((~test).sum() < 2 for test in tests):
        raise Refusal(
            f"'{name}' has {len(names)} folds among these rows. A given split needs 1 to "
            f"{MOST_FOLDS}, each with other rows left to train on."
        )
    train, test = tuple(rows.fit[~test] for test in tests), tuple(rows.fit[test] for test in tests)
    # Hold out, within training rows, the kind of group that the given split keeps together.
    known = {"prefix": rows.prefix} | ({} if rows.query is None else {"query": rows.query})
    unit = min(known, key=lambda unit: seen_share(Split(train, test, {}), known[unit]) > 0.01)
    return Split(train, test, {unit: known[unit]})


def seen_share(split: Split, codes: np.ndarray) -> float:
    """The share of scored rows whose code also occurs among their fold's training rows."""
    return float(seen_in_training(split, codes).mean())


def seen_in_training(split: Split, codes: np.ndarray) -> np.ndarray:
    """A mask of those rows, in the order of `split.scored`."""
    return np.concatenate([np.isin(codes[test], codes[train]) for train, test in split])


def disjoint_parts(trains: tuple[np.ndarray, ...]) -> tuple[list[np.ndarray], list[list[int]]]:
    """Sets of rows, and which of them make up each training set, so that each is summed once.

    Where that would take many more sets than there are folds, each training set is its own.
    """
    membership = np.zeros(max(train.max() for train in trains) + 1, np.int64)
    for fold, train in enumerate(trains):
        membership[train] |= 1 << fold
    parts = [part for part in groups.members(membership) if membership[part[0]]]
    if len(parts) > PARTS_PER_FOLD * len(trains):
        return [np.sort(train) for train in trains], [[fold] for fold in range(len(trains))]
    return parts, [
        [index for index, part in enumerate(parts) if membership[part[0]] >> fold & 1]
        for fold in range(len(trains))
    ]


def holdouts(
    train: np.ndarray,
    units: dict[str, np.ndarray],
    n_folds: int,
    most_rows: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[Holdout]]:
    """Inner holdouts that mirror the outer folds: the rows involved, and holdouts that index them.

    Each holds out one group. With two units it holds out a prefix and a query, and scores their
    common rows. They are drawn at random until they remove `most_rows` rows in all.
    """
    codes = [unit[train] for unit in units.values()]
    cell = codes[0] if len(codes) == 1 else groups.pair_codes(*codes)
    holdable = ~np.any([oversized(unit, max(2, n_folds - 1)) for unit in codes], axis=0)
    _, first = np.unique(cell, return_index=True)
    candidates = rng.permutation(first[holdable[first]] if holdable.any() else first)
    if len(codes) == 1:
        chosen = _whole_groups(codes[0], candidates, most_rows)
    else:
        chosen = _crossed_groups(codes, candidates[:MOST_PAIR_HOLDOUTS], most_rows)
    if not len(chosen) or len(chosen[0]) == len(train):
        raise Refusal("The training rows are all one group, so no penalty can be chosen. Set one.")
    removed, sizes = np.concatenate(chosen), [len(one) for one in chosen]
    involved, places = np.unique(removed, return_inverse=True)
    scored = cell[removed] == np.repeat(cell[[one[0] for one in chosen]], sizes)
    spans = list(starmap(slice, pairwise(accumulate(sizes, initial=0))))
    return train[involved], [Holdout(places[span], scored[span]) for span in spans]


def _whole_groups(codes: np.ndarray, rows: np.ndarray, most_rows: int) -> list[np.ndarray]:
    """The positions of the groups of the first few of `rows`."""
    order, edges = groups.sorted_members(codes)
    starts, ends = edges[codes[rows]], edges[codes[rows] + 1]
    count = max(LEAST_HOLDOUTS, 1 + int(np.searchsorted(np.cumsum(ends - starts), most_rows)))
    return [order[span] for span in map(slice, starts[:count].tolist(), ends[:count].tolist())]


def _crossed_groups(codes: list[np.ndarray], rows: np.ndarray, most_rows: int) -> list[np.ndarray]:
    """For each of the first few of `rows`: it, and all the positions that share either group."""
    chosen, total = [], 0
    sorts = [(unit, *groups.sorted_members(unit)) for unit in codes]
    for row in rows:
        removed = np.union1d(
            *(order[edges[of[row]] : edges[of[row] + 1]] for of, order, edges in sorts)
        )
        if len(removed) < len(codes[0]):
            chosen.append(np.append(row, removed[removed != row]))
            total += len(removed)
        if total >= most_rows and len(chosen) >= LEAST_HOLDOUTS:
            break
    return chosen
