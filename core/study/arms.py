"""The inputs of the arms. An input that repeats is held once, with an entry for each row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from core.numerics.device import Array, namespace
from core.study.groups import hash_of_arrays, occurring, pair_codes, renumbered
from core.study.loading import Loader
from core.study.rows import TABLE_STATES, Rows, entry_codes, entry_states, mean_states
from core.study.settings import ARMS, STITCH
from core.study.states import States
from data import Store

NEEDS = {
    "context": (),
    "prefix_end": ("prefix_id", "prefix_end"),
    "bare_query": ("query_id", "bare_query"),
    "query_averaged": ("prefix_id",),
    STITCH: ("prefix_id", "prefix_end", "query_id", "bare_query"),
}


def available(store: Store, arms: Iterable[str] = ARMS) -> tuple[str, ...]:
    """Those of `arms` that the store can supply, in the standard order."""
    return tuple(arm for arm in NEEDS if arm in arms and all(name in store for name in NEEDS[arm]))


def unseen_folds(store: Store, arm: str) -> str:
    """The folds under which no held-out input of this arm is met in training."""
    if arm == "bare_query":
        return "query"
    # Without `prefix_id`, the rows that share a query are one prefix group already.
    crossed = "prefix_id" in store and "query_id" in store
    return "both" if crossed and arm in ("context", STITCH) else "prefix"


def pooling(store: Store, arm: str) -> str:
    """How an arm's input was pooled, in plain words."""
    if arm == "query_averaged":
        return f"{store.pooling('context')}, averaged over the prefix's rows"
    return store.pooling("prefix_end" if arm == STITCH else arm)


@dataclass(frozen=True)
class Inputs:
    """An arm's input: one or, for the stitch, two tables side by side.

    Per store row: `positions` index each table; `entry` is equal where the input is the very same
    vector; `content` is equal where it is the same to storage precision.
    """

    tables: tuple[States, ...]
    positions: tuple[np.ndarray, ...]
    entry: np.ndarray
    content: np.ndarray

    @property
    def dim(self) -> int:
        return sum(table.dim for table in self.tables)

    @property
    def nbytes(self) -> int:
        codes = (*self.positions, self.entry, self.content)
        return sum(one.nbytes for one in self.tables) + sum(one.nbytes for one in codes)

    @property
    def origin(self) -> np.ndarray:
        return np.concatenate([table.origin for table in self.tables])

    def take(self, rows: np.ndarray) -> Array:
        """The inputs (len(rows), dim) of these store rows, less `origin`."""
        parts = [
            table.take(at[rows]) for table, at in zip(self.tables, self.positions, strict=True)
        ]
        return parts[0] if len(parts) == 1 else namespace(*parts).concat(parts, axis=1)

    def distinct(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One store row for each distinct input among `rows`, and which of those each row has."""
        _, first, inverse = np.unique(self.entry[rows], return_index=True, return_inverse=True)
        return rows[first], inverse

    def n_distinct(self, rows: np.ndarray) -> int:
        return len(occurring(self.content[rows]))


def context_inputs(loader: Loader, rows: Rows) -> Inputs:
    everything = np.arange(loader.store.n_rows)
    return Inputs((loader.states("context"),), (everything,), rows.exact_context, rows.context)


def entry_inputs(loader: Loader, table: str) -> Inputs:
    """Each row's input is the stored state of its `prefix` or its `query`."""

    def make() -> Inputs:
        values, at = entry_states(loader, table), loader.store.entries(table)
        by_label = np.argsort(loader.store.labels(table))
        entry, content = (renumbered(codes, by_label)[at] for codes in entry_codes(loader, table))
        return Inputs((loader.table([values], *values.shape),), (at,), entry, content)

    return loader.kept(("inputs", table), [f"{table}_id", table, TABLE_STATES[table]], make)


def mean_context_inputs(
    loader: Loader, rows: Rows, codes: np.ndarray, given: np.ndarray | None = None
) -> Inputs:
    """Each row's input is the mean context of the fit rows of its code, or of its `given` one.

    A code with no fit rows takes the mean of its `eval_only` rows.
    """
    fit, apart = rows.fit, rows.eval_only
    used = np.concatenate([fit, apart[~np.isin(codes[apart], codes[fit])]])
    means = loader.kept(
        ("mean contexts", hash_of_arrays(used, codes)),
        ["context"],
        lambda: mean_states(loader, loader.states("context"), used, codes),
    )
    at = np.searchsorted(np.unique(codes[used]), codes if given is None else given)
    at = at.clip(max=len(means) - 1)
    return Inputs((means,), (at,), at, at)


def stitched(first: Inputs, second: Inputs) -> Inputs:
    """Both inputs side by side."""
    return Inputs(
        first.tables + second.tables,
        first.positions + second.positions,
        pair_codes(first.entry, second.entry),
        pair_codes(first.content, second.content),
    )
