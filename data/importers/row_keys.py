"""Finding the rows of a store that a line of a table names."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from data.attach import row_position
from data.errors import StoreError
from data.store.store import Store
from data.tabular.delimited import field_name
from data.tabular.records import Record, fields_of, read_records
from data.tabular.renaming import renamed
from data.text import as_text

IDS = ("row_id", "prefix_id", "query_id")
KEYS = (*IDS, "row")


def read_renamed(path: Path, keys: Collection[str], rename: Mapping[str, str]) -> list[Record]:
    """A table's lines, with each column of `rename` under its new name."""
    names = {field_name(old): field_name(new) for old, new in rename.items()}
    lines = read_records(path, *keys, "id", *names)
    fields = fields_of(lines)
    if absent := [old for old in names if old not in fields]:
        raise StoreError(f"{path} has no column '{absent[0]}'. It has: {', '.join(fields)}.")
    return renamed(lines, names, {"id": "row_id"}, path)


class RowFinder:
    """By `row`, a position, or by the ids that both the table and the store have, which must agree.

    A key's column may end in `suffix`, as the two sides of a pair do.
    """

    def __init__(self, store: Store, path: Path, fields: Collection[str], suffix: str = "") -> None:
        self.store = store
        named = {key: key + suffix if key + suffix in fields else key for key in KEYS}
        given = {key: column for key, column in named.items() if column in fields}
        self.position = given.get("row")
        self.ids = {key: column for key, column in given.items() if key in IDS and key in store}
        self.is_exact = bool(self.position or "row_id" in self.ids)
        unknown = [key for key in given if key != "row" and key not in store]
        if not self.is_exact and len(self.ids) < 2 and (unknown or not self.ids):
            usable = [f"{key}{suffix}" for key in IDS if key in store]
            cause = f"{store.name} has no '{unknown[0]}'" if unknown else "no column names a row"
            raise StoreError(
                f"{path} cannot be joined to the rows: {cause}. Give "
                f"{', '.join([*usable, f'row{suffix}'])} (a position), with --rename OLD=NEW "
                "if the column has another name."
            )
        self.own = pd.DataFrame({key: as_text(store.column(key)) for key in self.ids})
        groups = self.own.groupby(list(self.ids)).indices if self.ids else {}
        self.rows = {key if isinstance(key, tuple) else (key,): at for key, at in groups.items()}

    def all_of(self, line: Record) -> list[int]:
        """The rows that have the line's ids."""
        labels = tuple(line.label(column) for column in self.ids.values())
        rows = [int(row) for row in self.rows.get(labels, ())]
        if self.position:
            row = row_position(line, self.position, self.store.n_rows)
            rows = [row] if row in rows or not self.ids else []
        if not rows:
            raise line.error(
                f"{self.store.name} has no row with {self._keys_of(line)}. Correct the id, or use "
                "the store that this file was made for."
            )
        return rows

    def one_of(self, line: Record) -> int:
        first, *others = self.all_of(line)
        if others:
            raise line.error(
                f"rows {first} and {others[0]} both have {self._keys_of(line)}, and their answers "
                "may differ. Name each row by its row_id, or by its position as row."
            )
        return first

    def _keys_of(self, line: Record) -> str:
        columns = filter(None, [self.position, *self.ids.values()])
        return " and ".join(f"{column} {line.label(column)!r:.60}" for column in columns)
