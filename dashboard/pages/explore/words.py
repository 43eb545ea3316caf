"""What the columns of tables are called, and conditions in the URL."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from core.drilldown.directions import Direction
from core.drilldown.listing import COUNT, Listing, brief
from core.study.settings import RowFilter, Settings
from dashboard.choices import spelt
from dashboard.figures import arm_phrase, literal, number, percent
from dashboard.figures.drilldown.conditions import value_name
from dashboard.figures.kit.looks import ARM_LOOKS
from dashboard.figures.kit.words import fixed
from data import Refusal

PER_ARM = {"error": "Error", "r2": "R²", "predicted": "Predicted"}
HEADINGS = {
    **{
        f"{key}_{arm}": f"{word}, {arm_phrase(arm)}"
        for key, word in PER_ARM.items()
        for arm in ARM_LOOKS
    },
    "r2_over_random": "Over random",
    "gap": "Jensen gap",
    "rows": "Scored rows",
    "equal": "Equal prefixes",
    "ceiling": "Noise ceiling",
    "variance_share": "Share of variance",
    "unexplained": "Variance missed",
    "copied": "Share of a copy",
    "fitted_gain": "Fitted gain",
    "fate": "Under the map",
    COUNT: "Entries",
}
SHARES = ("variance_share", "unexplained")
SCORES = (*(f"{key}_" for key in PER_ARM), "true", "copied", "ceiling")
KINDS = {
    "component": ("Answer components", "Answer component"),
    "written": ("Written directions", "Written direction"),
    "read": ("Read directions", "Read direction"),
    "mode": ("Eigenmodes", "Eigenmode"),
    "kernel": ("Kernel directions", "Kernel direction"),
}


def heading_of(column: str, listing: Listing) -> str:
    """A variable of the store keeps its own name."""
    return column if listing.metadata.get(column) else HEADINGS.get(column, column.capitalize())


def value_text(column: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_) or not isinstance(value, int | float | np.number):
        return str(value)
    if np.isnan(value):
        return "–"
    if column in SHARES and 0 < float(value) < 0.01:
        return f"{value:.3%}"
    is_score = column.startswith(SCORES) and isinstance(value, float | np.floating)
    if is_score and abs(float(value)) < 10:
        return fixed(value, 3)
    return percent(value) if column in SHARES else number(value, 3)


def metadata_text(value: Any, most: int) -> str:
    return literal(value_name(brief(value)), most)


def direction_name(direction: Direction) -> str:
    return f"{KINDS[direction.kind][1]} {direction.number:,}"


def conditions_in(focus: Mapping[str, str], field: str) -> tuple[RowFilter, ...] | None:
    """None where the field holds anything else."""
    with suppress(Refusal, RecursionError):
        return Settings.parse({"filter": focus.get(field, "")}).filter
    return None


def as_field(conditions: Iterable[RowFilter]) -> str | None:
    return spelt(listed) if (listed := list(dict.fromkeys(conditions))) else None
