"""CSV in which numbers keep every digit, and text stays text in a spreadsheet."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Text that would be run as a formula gets an apostrophe in front. The index is left out.

    The byte-order mark makes Excel read UTF-8, and pandas skips it.
    """
    cells = [list(map(_inert, row)) for row in frame.itertuples(index=False, name=None)]
    safe = pd.DataFrame(cells, columns=list(map(_inert, frame.columns)), dtype=object)
    return safe.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
