"""Numbers and lists as sentences say them, and users' text as figures must hold it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dashboard.figures.kit.looks import name_of

MISSING = "n/a"
NUMBER = re.compile(r"([-−+\d.,e%°]| to )*|n/a")  # a cell that is set flush right
_ZERO_WIDTH = "\u200b"


def number(value: Any, places: int = 2, signed: bool = False) -> str:
    """0.81, −12.4, 3,584, 0.0031, 2.0e-07: `places` decimals near 1, and never a false zero."""
    x = float(value)
    if not math.isfinite(x):
        return MISSING
    size, sign = abs(x), "+" if signed else ""
    if size >= 1e7 or 0 < size < 1e-4:
        form = ".1e"
    elif size >= 100 or np.asarray(value).dtype.kind in "iu":
        form = ",.0f"
    elif 0 < size < 10.0**-places:
        form = ".2g"
    else:
        form = f".{min(places, 1) if size >= 10 else places}f"
    return format(x + 0.0, sign + form).replace("e-", "e_").replace("-", "−").replace("_", "-")


def fixed(value: Any, places: int = 2) -> str:
    """Always `places` decimals, so that numbers line up, and a trifle reads as 0.000."""
    x = float(value)
    return f"{x:z.{places}f}".replace("-", "−") if math.isfinite(x) else MISSING


def percent(share: Any) -> str:
    """79%, 3.4%."""
    x = 100 * float(share)
    if not math.isfinite(x):
        return MISSING
    places = 0 if abs(x) >= 9.95 or x == 0 else 1
    if 99.5 <= x < 100:  # nearly all is not all
        places = 1 if x < 99.95 else 2
    return f"{x:z,.{places}f}%".replace("-", "−")


def span(interval: Any, places: int = 2) -> str:
    """0.79 to 0.83, from (low, high)."""
    return " to ".join(number(bound, places) for bound in np.asarray(interval))


def with_interval(result: Any, name: str, written: Callable[[Any], str] = number) -> str:
    """0.81 (0.79 to 0.83), of a result's variable. An interval that is unknown is left out."""
    bounds = result[f"{name}_interval"].values
    within = f" ({' to '.join(map(written, bounds))})" if np.isfinite(bounds).all() else ""
    return written(result[name]) + within


def gain_text(gain: Any) -> str:
    return fixed(gain, 3)


def counted(count: Any, noun: str, plural: str = "") -> str:
    """1 trait, 3 traits."""
    return f"{int(count):,} {noun if int(count) == 1 else plural or noun + 's'}"


def listed(items: Iterable[Any], most: int = 4) -> str:
    """a, b and c; past `most` items, the first few and how many more."""
    names = [str(item) for item in getattr(items, "values", items)]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def arm_phrase(arm: Any) -> str:
    """An arm's name within a sentence: "prefix end"."""
    return name_of(arm).lower()


def pooling_note(pooling: Mapping[str, str]) -> str | None:
    """Arms that were pooled differently are not compared without saying so."""
    arms: dict[str, list[str]] = {}
    for arm, how in pooling.items():
        arms.setdefault(how, []).append(arm_phrase(arm))
    said = "; ".join(f"{listed(names, 5)}: {how}" for how, names in arms.items())
    return f"Pooling of {said}." if len(pooling) > 1 else None


def written_columns(frame: pd.DataFrame) -> list[list[str]]:
    """Each column of a table as it is shown."""
    return [
        [number(value, 3) if column.dtype.kind in "fiu" else str(value) for value in column]
        for _, column in frame.items()
    ]


class _Shortened(str):
    """A label that was cut for the screen. Print fits the `whole` of it to its own page."""

    whole: str

    def replace(self, *arguments: Any) -> str:
        return _shortened(super().replace(*arguments), self.whole.replace(*arguments))


def _shortened(cut: str, whole: str) -> str:
    label = _Shortened(cut)
    label.whole = whole
    return label


def literal(text: Any, most: int | None = None) -> str:
    """Text for a label, cut to `most` characters, with no pair that Bokeh would take for TeX."""
    whole = " ".join(str(text).split())
    cut = whole if most is None or len(whole) <= most else whole[: most - 1] + "…"
    safe = re.sub(r"\$(?=\$)|\\(?=[\[(])", lambda found: found[0] + _ZERO_WIDTH, cut)
    return safe if cut == whole else _shortened(safe, whole)


def in_full(label: str) -> str:
    """The text that `literal` was given."""
    return getattr(label, "whole", label).replace(_ZERO_WIDTH, "")
