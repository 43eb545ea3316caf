"""Records of a JSONL or CSV file, each of which knows its line. No cell is converted."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.errors import StoreError

MAX_CELL = 2**27  # characters; the csv module's own limit is less than a long conversation


@dataclass(frozen=True)
class Record:
    place: str
    fields: dict[str, Any]

    def error(self, problem: str) -> StoreError:
        return StoreError(f"{self.place}: {problem}")

    def text(self, name: str) -> str:
        """A field that must be text, or a whole number, and not blank."""
        value = self.fields.get(name)
        if is_blank(value):
            found = ", ".join(key for key, cell in self.fields.items() if not is_blank(cell))
            raise self.error(f"'{name}' is missing or blank. Fill it in; the line has: {found}.")
        if type(value) not in (str, int):
            raise self.error(f"'{name}' must be text, not {value!r:.60}. Put it in quotes.")
        return str(value)

    def label(self, name: str) -> str:
        return self.text(name).strip()

    def flag(self, name: str) -> bool:
        value = self.fields.get(name)
        word = "false" if is_blank(value) else str(value).strip().lower()
        if word not in ("true", "yes", "1", "false", "no", "0"):
            raise self.error(f"'{name}' is {value!r:.60}. Write true or false.")
        return word in ("true", "yes", "1")


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def read_records(path: Path, key: str) -> list[Record]:
    """The records of a file whose lines each have the field `key`. Field names are lower-cased."""
    readers = {".jsonl": _jsonl, ".ndjson": _jsonl, ".csv": _csv, ".tsv": _csv}
    if path.suffix.lower() not in readers:
        raise StoreError(f"{path} is not named .jsonl, .csv or .tsv. Save it as one of those.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise StoreError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    records = list(readers[path.suffix.lower()](text, path, key))
    if not records:
        raise StoreError(f"{path} has no entries. Give it at least one line with a '{key}'.")
    return records


def _jsonl(text: str, path: Path, key: str) -> Iterator[Record]:
    # Not splitlines(), which also breaks at U+2028 within a string.
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place, remedy = f"{path}, line {number}", f"Write one JSON object a line, with a '{key}'."
        try:
            pairs = json.loads(line, parse_constant=lambda _: None)
            json.dumps(pairs, ensure_ascii=False).encode()  # half of a surrogate pair is no text
        except (ValueError, RecursionError) as error:
            raise StoreError(f"{place} is not valid JSON ({error}). {remedy}") from error
        if not isinstance(pairs, dict):
            raise StoreError(f"{place} is not a JSON object. {remedy}")
        yield Record(place, dict(zip(_names(pairs, place), pairs.values(), strict=True)))


def _csv(text: str, path: Path, key: str) -> Iterator[Record]:
    csv.field_size_limit(MAX_CELL)
    delimiter = _delimiter(text, path, key)
    lines = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    filled = (cells for cells in lines if not all(map(is_blank, cells)))
    try:
        names = _names(next(filled), str(path))
        for cells in filled:
            place = f"{path}, line {lines.line_num}"
            if len(cells) != len(names):
                raise StoreError(
                    f"{place} has {len(cells)} cells, and the header has {len(names)}. Give each "
                    "line every cell, and put quotes around text that holds the separator."
                )
            record = Record(place, {n: cell for n, cell in zip(names, cells, strict=True) if n})
            # The first column may be a data frame's index, which has no name.
            if any(cell.strip() and not n for n, cell in zip(names[1:], cells[1:], strict=True)):
                raise record.error("a cell has no column name. Name it, or quote the text before.")
            if _name(record.fields[key]) == key:
                raise record.error("the header is repeated. Remove this line.")
            yield record
    except csv.Error as error:
        raise StoreError(
            f"{path}, line {lines.line_num}: {error}. Close each quote, and double those in text."
        ) from error


def _delimiter(text: str, path: Path, key: str) -> str:
    """The separator under which the header names `key`."""
    header = text.lstrip(" \t\n,;").partition("\n")[0]
    for delimiter in ",;\t":
        if key in map(_name, header.split(delimiter)):
            return delimiter
    raise StoreError(
        f"{path} has no column '{key}': its first line is {header!r:.80}. Begin the file with "
        "the column names, separated by commas, semicolons or tabs."
    )


def _name(heading: str) -> str:
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


def _names(headings: Iterable[str], place: str) -> list[str]:
    names = [_name(heading) for heading in headings]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise StoreError(f"{place} has two fields named '{name}'. Rename one.")
    return names
