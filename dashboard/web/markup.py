"""HTML in which all text is escaped, unless it was itself made here."""

from collections.abc import Iterable
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
import xxhash

from dashboard.figures.kit.words import NUMBER, written_columns


class Markup(str):
    """Text that is already safe as HTML, with the name and the JSON of each figure placed in it."""

    figures: tuple[tuple[str, str], ...] = ()


def _holding(html: str, figures: Iterable[tuple[str, str]]) -> Markup:
    markup = Markup(html)
    markup.figures = tuple(figures)
    return markup


def joined(parts: Iterable[Any]) -> Markup:
    """None and "" are left out."""
    kept = [part for part in parts if part is not None]
    html = "".join(part if isinstance(part, Markup) else escape(str(part)) for part in kept)
    return _holding(
        html, (one for part in kept if isinstance(part, Markup) for one in part.figures)
    )


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """tag("p.note", text, title=text) is <p class="note" title="…">…</p>."""
    element, *classes = name.split(".")
    named = {"class": " ".join(classes) or None} | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"'
        for key, value in named.items()
        if value is not None
    )
    inner, end = joined(children), "" if element == "input" else f"</{element}>"
    return _holding(f"<{element}{written}>{inner}{end}", inner.figures)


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


def action_button(label: str, action: str) -> Markup:
    """A button that runs the action of this name in the `Live` that shows it."""
    return tag("button", label, type="button", data_action=action)


def figure_holder(item: str, height: int) -> Markup:
    """The empty place of a figure, which is given as the text of Bokeh's `json_item`."""
    name = xxhash.xxh3_64_hexdigest(item.encode())
    holder = tag("div.figure", data_figure=name, style=f"min-height: {height}px")
    return _holding(holder, [(name, item)])


@cache
def stylesheet() -> str:
    sheets = sorted(
        Path(__file__).parents[1].rglob("*.css"), key=lambda one: one.name != "style.css"
    )
    return "".join(sheet.read_text() for sheet in sheets)
