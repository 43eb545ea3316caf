"""What a card shows of a banked result."""

from typing import Any

import panel as pn
import xarray as xr

import core
from dashboard.figures import Card, arm_phrase, listed
from dashboard.figures.kit.card import Content
from dashboard.figures.kit.screen import for_screen
from dashboard.pages import gates
from dashboard.pages.legend import legend
from dashboard.pages.markup import Markup, box, pane, table, tag


def card_frame(card: Card, *parts: Any) -> pn.Column:
    return box(f"card card-{card.name}" + " wide" * card.wide, *parts)


def card_title(card: Card, mark: Markup | None = None) -> Markup:
    return tag("header", tag("h3", card.asks), mark, tag("code", card.name))


def out_of_date(content: Content) -> Markup | None:
    if not content.whole.attrs["out_of_date"]:
        return None
    return tag("span.chip.caution", "Out of date", title="Made by an older version of this read.")


def card_parts(content: Content) -> list[Any]:
    """The question and its reading, the figure, the small print, and the gates."""
    card, result = content.card, content.whole
    figure, reading, rows = content.figure(), content.reading(), content.table()
    hidden = gates.withheld(content.withheld_by, everything=content.result is None)
    title = card_title(card, out_of_date(content))
    key = None if figure is None else legend(figure)
    parts = [pane(title, tag("p.reading", reading) if reading else hidden, key)]
    if figure is not None:
        parts.append(pn.pane.Bokeh(for_screen(figure), sizing_mode="stretch_width", margin=0))
    small_print = pane(
        None if rows is None or rows.empty else table(rows),
        hidden if reading else None,
        tag("p.note", card.note) if card.note and figure is not None else None,
        _pooling(result),
    )
    checks = pane(gates.gate_list(core.gates_of(result)), css_classes=["foot"])
    return [*parts, small_print, checks]


def _pooling(result: xr.Dataset) -> Markup | None:
    """Arms that were pooled differently are not compared without saying so."""
    arms: dict[str, list[str]] = {}
    for arm, pooling in result.attrs["pooling"].items():
        arms.setdefault(pooling, []).append(arm_phrase(arm))
    if len(result.attrs["pooling"]) < 2:
        return None
    said = "; ".join(f"{listed(names, 5)}: {pooling}" for pooling, names in arms.items())
    return tag("p.note", f"Pooling of {said}.")
