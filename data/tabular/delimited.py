"""Delimited text, split into cells: where its header is, and what separates its columns."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from data.errors import StoreError

LONGEST_LINE = 2**24  # characters: several million tokens
SEPARATORS = ",;\t|"
HEADER_WITHIN = 30  # lines


def split(
    lines: Iterable[str], name: str, separator: str, spaced: bool, above: int = 0
) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each line that has any. `lines` begin after `above` others.

    A space after a separator is part of the cell, unless the table is `spaced`.
    """
    csv.field_size_limit(LONGEST_LINE)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    width = 0
    try:
        for cells in reader:
            width = width or len(cells)
            if any(map(str.strip, cells)) or (width == 1 and cells == [""]):  # written as ""
                yield f"{name}, line {above + reader.line_num}", cells
    except csv.Error as error:
        raise StoreError(
            f"{name}, line {above + reader.line_num}: {error}. Close each quote, and double those "
            "in text."
        ) from error


class _Line(NamedTuple):
    """A line as one separator splits it. `width` counts its cells up to the last filled one."""

    above: int
    separator: str
    cells: int
    width: int
    names: frozenset[str]


def find_header(lines: list[str], name: str, keys: Sequence[str], keyless: bool) -> tuple[int, str]:
    """How many lines stand above the header, and its separator.

    The header is the first line of the table. Only a title, which has fewer cells, stands above
    it. It names one of `keys`, unless the table may be `keyless`.
    """
    splits = {separator: list(_split_lines(lines, separator)) for separator in SEPARATORS}
    every = sorted(chain(*splits.values()), key=lambda line: (line.above, -line.width))
    keyed = [line for line in every if line.names.intersection(keys)]
    if not (keyed or (keyless and every)):
        start = next((line.strip() for line in lines if line.strip()), "")
        raise StoreError(
            f"{name} has no column '{keys[0]}': its first line is {start!r:.80}. Begin the file "
            "with the column names, separated by commas, semicolons, tabs or bars."
        )
    top = every[0]

    def heads_table(line: _Line) -> bool:
        """Or else it is a cell of one column that happens to hold the separator."""
        below = [other.cells for other in splits[line.separator] if other.above > line.above]
        return line.width > 1 and (top.width > 1 or 2 * below.count(line.cells) >= len(below))

    if header := next(filter(heads_table, keyed), None):
        first = next(line for line in splits[header.separator] if line.width >= header.width)
        if first != header and not keyless:
            raise StoreError(
                f"{name}, line {first.above + 1} stands above the header and has as many cells, so "
                "it may be data. Move it below the header, or remove it."
            )
        return first.above, first.separator
    if keyless and top.width > 1:
        return top.above, top.separator
    if keyless and top not in keyed:  # a title, if the lines below cannot be single cells
        marks = {
            ",",
            "\t",
            *(one.separator for one in every if one[:1] == top[:1] and one.cells > 1),
        }
        if header := next(
            (one for one in every if one.separator in marks and heads_table(one)), None
        ):
            return header.above, header.separator
        # A cell may well be the word "answer", but hardly "prefix_id".
        keyed = [line for line in keyed if line.width == 1 and "_" in "".join(line.names)]
    header = max(keyed or [top], key=lambda line: (-line.above, line.cells))
    usual = "\t" if name.lower().endswith("tsv") else ","
    return header.above, header.separator if header.cells > 1 else usual


def _split_lines(lines: list[str], separator: str) -> Iterator[_Line]:
    csv.field_size_limit(LONGEST_LINE)
    reader, above = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        names = [field_name(cell[:200]) for cell in cells]
        if width := max((at + 1 for at, name in enumerate(names) if name), default=0):
            yield _Line(above, separator, len(cells), width, frozenset(names))
        above = reader.line_num


def field_name(heading: str) -> str:
    """A heading as a name: Query ID is query_id."""
    return re.sub(r"\W+", "_", heading.lower()).strip("_")
