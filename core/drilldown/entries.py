"""The store's own words on some rows or prefixes: their texts and their metadata."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from core.drilldown.listing import Listing
from data import Store
from data.store import as_text

TEXTS = {"prefix_text": "conversation", "query_text": "query", "answer_text": "answer"}
NOT_METADATA = {*TEXTS, "prefix", "query", "row", "prefix_id", "query_id"}


def table_of(store: Store, variable: str) -> str:
    return str(store.dataset.variables[variable].dims[0])


def metadata_of(store: Store, *tables: str) -> list[str]:
    """The variables of these tables that describe their entries."""
    named = (name for name in store.row_variables if name not in NOT_METADATA)
    return [name for name in named if table_of(store, name) in tables]


def at_rows(store: Store, variable: str, rows: np.ndarray) -> np.ndarray:
    """`store.row_values(variable)[rows]`, in a time that does not grow with the store's rows."""
    if (table := table_of(store, variable)) == "row":
        return store.column(variable)[rows]
    codes, ids = pd.factorize(store.column(f"{table}_id")[rows])
    return store.column(variable)[pd.Index(store.labels(table)).get_indexer(as_text(ids))[codes]]


def _text(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == object else as_text(values)


def listed(
    own: Mapping[str, Any],
    measures: Mapping[str, Any],
    metadata: Mapping[str, Any],
    weight: str | None = None,
) -> Listing:
    """A variable of the store that has the name of one of our columns is marked as stored."""
    taken = {*own, *measures}
    names = {f"{name} (stored)" if name in taken else name: name for name in metadata}
    metadata = {k: v if v.dtype.kind in "fiub" else _text(v) for k, v in metadata.items()}
    columns = {**own, **measures, **{column: metadata[name] for column, name in names.items()}}
    plain = {
        name: pd.Series(values, dtype=np.asarray(values).dtype) for name, values in columns.items()
    }
    return Listing(pd.DataFrame(plain), list(measures), names, weight)


def row_listing(
    store: Store,
    rows: np.ndarray,
    measures: Mapping[str, np.ndarray],
    tables: tuple[str, ...] = ("prefix", "query", "row"),
    conversation: bool = False,
) -> Listing:
    """These rows, with their texts and the metadata of `tables` beside the `measures`."""
    own: dict[str, Any] = {"row": rows}
    if "prefix" in tables and "prefix_id" in store:
        own["prefix"] = _text(store.column("prefix_id")[rows])
    if "query_id" in store:
        own["query_id"] = _text(store.column("query_id")[rows])
    for variable, column in TEXTS.items():
        if variable in store.row_variables and (conversation or variable != "prefix_text"):
            own[column] = _text(at_rows(store, variable, rows))
    metadata = {name: at_rows(store, name, rows) for name in metadata_of(store, *tables)}
    return listed(own, measures, metadata)


def prefix_listing(
    store: Store, at: np.ndarray, measures: Mapping[str, np.ndarray], weight: str | None = None
) -> Listing:
    """The prefixes at these positions, with their texts and metadata beside the `measures`."""
    own = {"prefix": store.labels("prefix")[at]}
    if "prefix_text" in store:
        own[TEXTS["prefix_text"]] = _text(store.column("prefix_text")[at])
    metadata = {name: store.column(name)[at] for name in metadata_of(store, "prefix")}
    return listed(own, measures, metadata, weight)
