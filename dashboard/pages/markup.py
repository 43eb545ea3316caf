"""HTML in which all text is escaped, unless it was itself made here."""

from collections.abc import Iterable
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
import panel as pn
import xxhash

from dashboard.figures.kit.words import NUMBER, written_columns


class Markup(str):
    """Text that is already safe as HTML."""


def joined(parts: Iterable[Any]) -> Markup:
    """None and "" are left out."""
    kept = (part for part in parts if part is not None)
    return Markup("".join(part if isinstance(part, Markup) else escape(str(part)) for part in kept))


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """tag("p.note", text, title=text) is <p class="note" title="…">…</p>."""
    element, *classes = name.split(".")
    named = {"class": " ".join(classes) or None} | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"'
        for key, value in named.items()
        if value is not None
    )
    end = "" if element == "input" else f"</{element}>"
    return Markup(f"<{element}{written}>{joined(children)}{end}")


def table(frame: pd.DataFrame) -> Markup:
    """Columns of numbers, be they text already, are set flush right."""
    columns = written_columns(frame)
    styles = [".number" * all(map(NUMBER.fullmatch, column)) for column in columns]

    def row(cell: str, texts: Iterable[Any]) -> Markup:
        return tag("tr", *(tag(cell + s, text) for s, text in zip(styles, texts, strict=True)))

    body = (row("td", texts) for texts in zip(*columns, strict=True))
    return tag("div.table", tag("table", row("th", frame.columns), *body))


def fold(name: str, summary: Any, *children: Any) -> Markup:
    """A line that opens on more."""
    return tag(f"details.{name}", tag("summary", summary), *children, data_fold=name)


def action_button(label: str, action: str, **attributes: Any) -> Markup:
    """A button that runs the action of this name in the `Live` that shows it."""
    return tag("button", label, type="button", data_action=action, **attributes)


def figure_slot(item: str, height: int) -> Markup:
    """The place in a `Live` of a figure, given as the text of Bokeh's `json_item`."""
    inert = Markup(item.replace("<", "\\u003c"))  # so that no text in it can end the element
    return tag(
        "div.figure",
        tag("script", inert, type="application/json"),
        data_figure=xxhash.xxh3_64_hexdigest(item.encode()),
        style=f"min-height: {height}px",
    )


@cache
def stylesheet() -> str:
    sheets = sorted(Path(__file__).parent.rglob("*.css"), key=lambda one: one.name != "style.css")
    return "".join(sheet.read_text() for sheet in sheets)


def box(classes: str, *parts: Any) -> pn.Column:
    """Panel objects, one beneath the other, which the style sheet knows by these classes."""
    room = {"sizing_mode": "stretch_width", "margin": 0}
    return pn.Column(*parts, css_classes=classes.split(), stylesheets=[stylesheet()], **room)
