"""The tables that go with anyone's arrays: a line for each row, and for each prefix or query."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data import corpus
from data.errors import StoreError
from data.importers.common import row_variable
from data.tabular import records
from data.tabular.delimited import field_name
from data.tabular.metadata import metadata_column
from data.tabular.records import Record, fields_of, is_blank, read_records
from data.tabular.renaming import renamed
from data.text import as_text, strings

STEMS = {"prefixes": "prefix", "queries": "query"}
ROW_ALIASES = {"id": "row_id", "answer": "answer_text"}
ROW_KEYS = ("row_id", "prefix_id", "query_id", "prefix_text", "query_text", "answer_text")


def table_files(source: Path, given: Mapping[str, Path], arrays: Sequence[Path]) -> dict[str, Path]:
    """Those that are given, and else a folder's own: `prefixes`, `queries` and one of the rows."""
    found, taken = dict(given), {path.resolve() for path in (*given.values(), *arrays)}
    for path in sorted(source.glob("[!.]*")):
        table = STEMS.get(path.stem.lower(), "row")
        if path.suffix.lower() == ".json" and path.stem.lower() not in (*STEMS, "rows"):
            continue  # such as a run's settings
        if path.suffix.lower() not in records.SUFFIXES or table in given or path.resolve() in taken:
            continue
        if found.setdefault(table, path) != path:
            raise StoreError(
                f"{found[table]} and {path.name} could both be the {table} table. Name the one "
                "that is, with --table, --prefixes or --queries."
            )
    return found


class Tables:
    """`ids` has each row's `prefix` and `query` label, where the rows have one."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        columns: Mapping[str, np.ndarray],
        rename: Mapping[str, str],
        n_rows: int,
    ) -> None:
        """`columns` are arrays with an entry for each row, which join the table of the rows."""
        self.paths, self.n_rows = paths, n_rows
        self.rename = {field_name(old): new for old, new in rename.items()}
        self.headings: set[str] = set()  # of all the tables, as saved
        self.rows = self._rows(columns)
        self.fields = fields_of(self.rows)
        self.ids = {t: ids for t in STEMS.values() if (ids := self._ids(t)) is not None}
        self.entries = {t: self._entries(t) for t in STEMS.values() if t in paths}

    def variables(self) -> dict[str, Any]:
        variables: dict[str, Any] = {f"{table}_id": ("row", ids) for table, ids in self.ids.items()}
        for table in self.ids:
            variables |= self._of_table(table)
        for field in self.fields:
            if field in ("prefix_id", "query_id", "prefix_text", "query_text"):
                continue
            name = field if field in (*ROW_KEYS, "eval_only") else row_variable(field)
            if name in variables:
                raise StoreError(f"Two tables have a column that becomes '{name}'. Rename one.")
            variables[name] = "row", self._column(field)
        return variables

    def order(self, name: str, table: str, length: int) -> np.ndarray | None:
        """Where in the state `name` each of the store's entries is; None if it is by row."""
        if table != "row" and table not in self.ids:
            raise StoreError(f"'{name}' needs to know each row's {table}. Add a column {table}_id.")
        lines = self.entries.get(table)
        if lines is not None and length == len(lines):
            order = pd.Index(lines).get_indexer(np.unique(self.ids[table]))
            if length == self.n_rows and list(lines) != list(self.ids[table]):
                raise StoreError(
                    f"'{name}' could follow the rows or {self.paths[table]}, which have as many "
                    "lines. Put both in one order."
                )
            return order
        if length == self.n_rows:
            return np.arange(length) if table == "row" else None
        option = {own: stem for stem, own in STEMS.items()}.get(table)
        other = f", or for each line of a table given as --{option}" if option else ""
        raise StoreError(
            f"'{name}' has {length:,} entries, and 'context' has {self.n_rows:,} rows. It needs "
            f"one for each row{other}."
        )

    def _read(self, table: str, *keys: str) -> list[Record]:
        usual, path = ROW_ALIASES if table == "row" else {"id": f"{table}_id"}, self.paths[table]
        lines = read_records(path, *keys, *usual, *self.rename, keyless=table == "row")
        self.headings.update(fields_of(lines))
        return renamed(lines, self.rename, usual, path)

    def _rows(self, columns: Mapping[str, np.ndarray]) -> list[Record]:
        if "row" in self.paths:
            rows = self._read("row", *ROW_KEYS)
        else:
            rows = [Record(f"Row {row}", {}) for row in range(self.n_rows if columns else 0)]
        if rows and len(rows) != self.n_rows:
            raise StoreError(
                f"{self.paths['row']} has {len(rows):,} lines, and 'context' has {self.n_rows:,} "
                "rows. Give one line for each row, in the arrays' order."
            )
        for name, values in columns.items():
            field = field_name(name)
            field = (
                ROW_ALIASES[field]
                if field in ROW_ALIASES and ROW_ALIASES[field] not in columns
                else field
            )
            if field in rows[0].fields:
                raise StoreError(f"'{field}' is both an array and a column. Keep one.")
            cells = as_text(values) if values.dtype.kind not in "fiubO" else values.tolist()
            for row, cell in zip(rows, cells, strict=True):
                row.fields[field] = cell
        return rows

    def _ids(self, table: str) -> np.ndarray | None:
        """Without ids, each distinct text is an entry."""
        if f"{table}_id" in self.fields:
            return strings(row.label(f"{table}_id") for row in self.rows)
        if f"{table}_text" in self.fields:
            codes, _ = pd.factorize(_texts(self.rows, f"{table}_text"))
            return strings(f"{table[0]}{code}" for code in codes)
        if table in self.fields:
            raise StoreError(
                f"The column '{table}' could hold ids or texts. Say which, with --rename "
                f"{table}={table}_id or {table}={table}_text."
            )
        return None

    def _entries(self, table: str) -> dict[str, Record]:
        key, path = f"{table}_id", self.paths[table]
        if key not in self.fields:
            raise StoreError(f"{path} cannot be joined to the rows. Give them a column {key}.")
        entries = corpus.labelled(self._read(table, key), key)
        for row, label in zip(self.rows, self.ids[table], strict=True):
            if label not in entries:
                raise row.error(f"{path} has no {table} {label!r}. Add it, or correct the id.")
        return entries

    def _of_table(self, table: str) -> dict[str, Any]:
        labels, first, entry = np.unique(self.ids[table], return_index=True, return_inverse=True)
        variables, text = {table: labels}, f"{table}_text"
        if text in self.fields:
            texts = _texts(self.rows, text)
            if (differs := texts != texts[first][entry]).any():
                raise self.rows[np.argmax(differs)].error(
                    f"this {table} has another text on an earlier line. Give each text its own id."
                )
            variables[text] = texts[first]
        lines = [self.entries[table][label] for label in labels] if table in self.entries else []
        for field in (field for field in fields_of(lines) if field != f"{table}_id"):
            name = text if field == "messages" else f"{table}_{field.removeprefix(f'{table}_')}"
            if name in variables or (name in corpus.TAKEN - {text, "prefix_tokens"}):
                raise lines[0].error(f"the store already has a '{name}'. Rename '{field}'.")
            variables[name] = _entry_column(lines, field, name == text)
        return {name: (table, values) for name, values in variables.items()}

    def _column(self, field: str) -> np.ndarray:
        if field == "eval_only":
            return np.array([row.flag(field) for row in self.rows])
        if field == "row_id":
            return strings(corpus.labelled(self.rows, field))
        return _entry_column(self.rows, field, field == "answer_text")


def _texts(lines: Sequence[Record], field: str) -> np.ndarray:
    return strings("" if is_blank(line.fields.get(field)) else line.text(field) for line in lines)


def _entry_column(lines: Sequence[Record], field: str, is_text: bool) -> np.ndarray:
    if field == "messages" and is_text:
        return strings(corpus.transcript(corpus.messages_in(line, field)) for line in lines)
    if is_text:
        return _texts(lines, field)
    return metadata_column(lines, field)
