"""Giving a table's columns the names that a store uses."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from data.errors import StoreError
from data.tabular.records import Record, fields_of


def renamed(
    lines: list[Record], asked: Mapping[str, str], usual: Mapping[str, str], path: Path
) -> list[Record]:
    """With each column under its `asked` name, or else its `usual` one if that is free."""
    fields = fields_of(lines)
    taken = {asked.get(field, field) for field in fields}
    if len(taken) < len(fields):
        raise StoreError(f"Two columns of {path} would have one name. Rename one of them.")
    names = {old: new for old, new in usual.items() if new not in taken} | dict(asked)
    return [
        replace(line, fields={names.get(key, key): cell for key, cell in line.fields.items()})
        for line in lines
    ]
