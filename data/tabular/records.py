"""Records of a JSON, JSONL, CSV or Parquet file, each of which knows its line."""

import ast
import io
import json
import re
import tokenize
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from data.errors import StoreError, decoding
from data.tabular import delimited
from data.tabular.delimited import LONGEST_LINE, field_name

MOST_BYTES = 2**32
MOST_FIELDS = 1000
SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
# A Parquet file may unpack to this many times its size, or to the fixed size if that is more.
MOST_INFLATION, FREE_INFLATION_BYTES = 200, 2**29
CELL_BYTES = 16
LIST_MARK = re.compile(r"[ \t\n]*([],[])[ \t\n]*")
CHARACTERS_AHEAD = 2**20


@dataclass(frozen=True, slots=True)
class Record:
    """`separator` is that of a CSV, whose cells have no types."""

    place: str
    fields: dict[str, Any]
    separator: str = ""

    def error(self, problem: str) -> StoreError:
        return StoreError(f"{self.place}: {problem}")

    def text(self, name: str) -> str:
        """A field that must be text, or a whole number, and not blank."""
        value = self.fields.get(name)
        if is_blank(value):
            found = ", ".join(key for key, cell in self.fields.items() if not is_blank(cell))
            raise self.error(f"'{name}' is missing or blank. Fill it in; the line has: {found}.")
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            return str(int(value))  # as a data frame holds whole numbers once one was missing
        if type(value) not in (str, int):
            raise self.error(f"'{name}' must be text, not {value!r:.60}. Put it in quotes.")
        return str(value)

    def label(self, name: str) -> str:
        return self.text(name).strip()

    def listed(self, name: str) -> list[Any]:
        """A list, which a CSV cell holds as JSON, or as Python or NumPy print it."""
        value = self.fields.get(name)
        if isinstance(value, str):
            try:
                value = _literal(value.strip())
            except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError):
                raise self.error(
                    f"'{name}' is not valid JSON, nor a whole Python list. Write a JSON list."
                ) from None
        if not isinstance(value, list):
            raise self.error(f"'{name}' is {value!r:.60}. Write a JSON list.")
        return value

    def flag(self, name: str) -> bool:
        value = self.fields.get(name)
        word = "false" if is_blank(value) else str(value).strip().lower().removesuffix(".0")
        if word not in ("true", "yes", "1", "false", "no", "0"):
            raise self.error(f"'{name}' is {value!r:.60}. Write true or false.")
        return word in ("true", "yes", "1")


def _literal(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    # NumPy prints no commas, and Python would join 'a' 'b' into one string.
    parts: list[str] = []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if word := token.string.strip():
            follows = parts and parts[-1][-1] not in "[{(,:-" and word not in "]}),:"
            parts += [",", word] if follows else [word]
    return json.loads(json.dumps(ast.literal_eval("".join(parts))))


def fields_of(lines: Iterable[Record]) -> list[str]:
    """The names of a table's columns, in their order."""
    return list(dict.fromkeys(key for line in lines for key in line.fields if key))


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def read_records(
    path: Path,
    *keys: str,
    keyless: bool = False,
    without: Collection[str] = (),
    listed: Callable[[Iterable[Record]], Any] = list,
) -> list[Record]:
    """A table's records, with their field names in lower case, in the list that `listed` makes.

    A CSV's header is known by naming one of `keys`, though that of a `keyless` table need not.
    A Parquet file's columns in `without` are not read.
    """
    read_csv = partial(_csv, keys=keys, keyless=keyless)
    readers = {".json": _json, ".jsonl": _jsonl, ".ndjson": _jsonl}
    readers[".parquet"] = lambda path: _parquet(path, without)
    if path.suffix.lower() not in SUFFIXES:
        raise StoreError(
            f"{path} is not named .jsonl, .json, .csv, .tsv or .parquet. Save it as one."
        )
    with reading_text(path):
        if path.stat().st_size > MOST_BYTES:
            raise StoreError(f"{path} is over {MOST_BYTES >> 30} GiB. Leave out its longest texts.")
        records = listed(_of_few_fields(readers.get(path.suffix.lower(), read_csv)(path)))
    if not records:
        raise StoreError(f"{path} has no entries. Give it at least one line with a '{keys[0]}'.")
    whole = [  # ids that a data frame wrote as 1.0, 2.0 and so on
        name
        for name in (records[0].fields if records[0].separator else ())
        if name.split("_")[-1] == "id"
        and all(re.fullmatch(r"-?[0-9]+\.0|", record.fields[name]) for record in records)
    ]

    def as_whole(record: Record) -> Record:
        ids = {name: record.fields[name].removesuffix(".0") for name in whole}
        return replace(record, fields=record.fields | ids)

    return listed(map(as_whole, records)) if whole else records


@contextmanager
def reading_text(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise StoreError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _of_few_fields(records: Iterable[Record]) -> Iterator[Record]:
    names: set[str] = set()
    for record in records:
        names.update(record.fields)
        if len(names) > MOST_FIELDS:
            raise record.error(f"the table has over {MOST_FIELDS:,} fields. Keep fewer.")
        yield record


def _lines(path: Path) -> Iterator[str]:
    """Split at any system's line ends, and not at U+2028."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise StoreError(
                    f"{path}, line {number} has over {LONGEST_LINE:,} characters. Write one "
                    "record a line."
                )
            yield line


def _jsonl(path: Path) -> Iterator[Record]:
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            yield _json_record(line, f"{path}, line {number}")


def _json(path: Path) -> Iterator[Record]:
    """A list of objects or of texts, a data frame by columns, or objects one after another."""
    for number, value in enumerate(_json_entries(path), 1):
        entry = {"text": value} if isinstance(value, str) else value
        yield _json_record(json.dumps(entry), f"{path}, entry {number}")


def _json_entries(path: Path) -> Iterator[Any]:
    """One list is read an entry at a time. Any other form, or a fault, takes the whole text."""
    done = 0
    with suppress(ValueError, RecursionError):
        for value in _list_entries(path):
            done += 1
            yield value
        return
    text, decoder, values = path.read_text("utf-8-sig"), json.JSONDecoder(), []
    at = 0
    while start := re.compile(r"\S").search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise StoreError(f"{path} is not valid JSON ({error}). Correct it there.") from error
        values += value if isinstance(value, list) else _by_rows(value)
    yield from values[done:]


def _list_entries(path: Path) -> Iterator[Any]:
    """Raises ValueError where the file stops being one list of entries of a usual length."""
    decoder, text, at, expected = json.JSONDecoder(), "", 0, "["
    with path.open(encoding="utf-8-sig") as file:
        while True:
            if len(text) - at < CHARACTERS_AHEAD and (more := file.read(CHARACTERS_AHEAD)):
                text, at = text[at:] + more, 0
            if not (mark := LIST_MARK.match(text, at)) or mark[1] != expected:
                break
            value, at = decoder.raw_decode(text, mark.end())
            expected = ","
            yield value
        if expected == "[" or text[at:].strip() != "]" or file.read(1):
            raise ValueError("not one list")


def _by_rows(value: Any) -> list[Any]:
    """`DataFrame.to_json` writes an object for each column, keyed by the rows' numbers."""
    columns = list(value.values()) if isinstance(value, dict) else []
    if columns and all(isinstance(one, dict) and list(one) == list(columns[0]) for one in columns):
        rows = list(columns[0])
        if rows and all(map(str.isdigit, rows)):
            return [{name: column[row] for name, column in value.items()} for row in rows]
    return [value]


def _json_record(text: str, place: str) -> Record:
    remedy = "Write one JSON object a line."
    try:
        pairs = json.loads(text, parse_constant=lambda _: None)
        json.dumps(pairs, ensure_ascii=False).encode()  # half of a surrogate pair is no text
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{place} is not valid JSON ({error}). {remedy}") from error
    if not isinstance(pairs, dict):
        raise StoreError(f"{place} is not a JSON object. {remedy}")
    return Record(place, dict(zip(_names(pairs, place), pairs.values(), strict=True)))


def _parquet(path: Path, without: Collection[str]) -> Iterator[Record]:
    """Each row as JSON would hold it, so that dates and decimals are text, and NaN is a gap."""
    from pyarrow.parquet import ParquetFile

    room = min(MOST_BYTES, max(FREE_INFLATION_BYTES, MOST_INFLATION * path.stat().st_size))
    too_large = StoreError(
        f"{path} unpacks to over {room:,} bytes. Save it as JSONL, if it is sound."
    )
    with decoding(str(path)), ParquetFile(path, page_checksum_verification=True) as file:
        about, number = file.metadata, 0
        room -= CELL_BYTES * about.num_rows * about.num_columns
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level")]
        names = [name for name in names if name not in without]
        parts = (
            about.row_group(group).column(at)
            for group in range(about.num_row_groups)
            for at in range(about.num_columns)
        )
        read = (part for part in parts if part.path_in_schema.partition(".")[0] not in without)
        if sum(part.total_uncompressed_size for part in read) > room:
            raise too_large
        # pandas keeps an index of evenly spaced numbers in the metadata alone.
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
        _names([*names, *(index["name"] for index in ranges)], str(path))
        for batch in file.iter_batches(64, columns=names):
            if (room := room - batch.nbytes) < 0:
                raise too_large
            for row in batch.to_pylist():
                row |= {index["name"]: index["start"] + number * index["step"] for index in ranges}
                number += 1
                yield _json_record(json.dumps(row, default=_as_text), f"{path}, row {number}")


def _as_text(value: Any) -> str:
    """Bytes that are no text, such as a hash, become hex digits."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def _csv(path: Path, keys: Sequence[str], keyless: bool) -> Iterator[Record]:
    rest = _lines(path)
    first = list(islice(rest, delimited.HEADER_WITHIN))
    above, separator = delimited.find_header(first, str(path), keys, keyless)
    spaced = f"{separator} " in first[above]
    lines = delimited.split(chain(first[above:], rest), str(path), separator, spaced, above)
    names = _names(next(lines)[1], str(path))
    for place, cells in lines:
        yield _csv_record(names, cells, place, separator)


def _csv_record(names: list[str], cells: list[str], place: str, separator: str) -> Record:
    if len(cells) != len(names):
        raise StoreError(
            f"{place} has {len(cells)} cells, and the header has {len(names)}. Give each "
            "line every cell, and put quotes around text that holds the separator."
        )
    fields = {name: cell for name, cell in zip(names, cells, strict=True) if name}
    record = Record(place, fields, separator)
    # The first column may be a data frame's index, which has no name.
    if any(cell.strip() and not name for name, cell in zip(names[1:], cells[1:], strict=True)):
        raise record.error("a cell has no column name. Name it, or quote the text before.")
    # The one cell of a list of questions may well be "Question?".
    spelt = field_name if len(record.fields) > 1 else str.strip
    if all(spelt(cell[:200]) == name for name, cell in record.fields.items()):
        raise record.error("the header is repeated. Remove this line.")
    return record


def _names(headings: Iterable[str], place: str) -> list[str]:
    names = [field_name(heading) for heading in headings]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise StoreError(f"{place} has two fields named '{name}'. Rename one.")
    return names
