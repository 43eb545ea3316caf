"""What a card shows of a banked result, drawn once for all visitors."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import xarray as xr
from bokeh.embed import json_item
from bokeh.models import Plot

import core
from dashboard.figures import Card, arm_phrase, listed
from dashboard.figures.kit.card import LAYERS, Content
from dashboard.figures.kit.screen import for_screen
from dashboard.pages import gates
from dashboard.pages.embedded import EmbeddedFigure
from dashboard.pages.legend import legend
from dashboard.pages.markup import Markup, box, joined, pane, table, tag
from data.fingerprint import digest

MOST_KEPT = 200

# HoloViews is slow and not thread-safe, so all of it runs on this one thread.
drawing = ThreadPoolExecutor(1, "eps figures")
_kept: dict[tuple[Card, str], "Drawn"] = {}


@dataclass(frozen=True)
class Drawn:
    """A card as text alone: HTML above and below its figure, which is Bokeh's JSON."""

    above: Markup
    figure: str | None
    height: int
    below: Markup
    gates: Markup | None

    def parts(self) -> list[Any]:
        room = {"min_height": self.height, "sizing_mode": "stretch_width", "margin": 0}
        figure = [EmbeddedFigure(item=self.figure, **room)] if self.figure else []
        return [pane(self.above), *figure, pane(self.below), pane(self.gates, css_classes=["foot"])]


def card_frame(card: Card, *parts: Any) -> Any:
    return box(f"card card-{card.name}" + " wide" * card.wide, *parts)


def card_title(card: Card, mark: Markup | None = None) -> Markup:
    return tag("header", tag("h3", card.asks), mark, tag("code", card.name))


def out_of_date(content: Content) -> Markup | None:
    if not content.whole.attrs["out_of_date"]:
        return None
    return tag("span.chip.caution", "Out of date", title="Made by an older version of this read.")


async def drawn(content: Content) -> Drawn:
    """`draw`, off the event loop, and remembered under how its results were made."""
    further = {**content.further, **{str(n): one for n, one in content.further[LAYERS].items()}}
    made = {name: getattr(one, "attrs", None) for name, one in further.items()}
    key = (content.card, digest([content.whole.attrs, made]))
    if key not in _kept:
        _kept[key] = await asyncio.wrap_future(drawing.submit(draw, content))
    found = _kept[key] = _kept.pop(key)  # to the end, as the latest used
    if len(_kept) > MOST_KEPT:
        del _kept[next(iter(_kept))]
    return found


def draw(content: Content) -> Drawn:
    card, result = content.card, content.whole
    figure, reading, rows = content.figure(), content.reading(), content.table()
    hidden = gates.withheld(content.withheld_by, everything=content.result is None)
    above = [
        card_title(card, out_of_date(content)),
        tag("p.reading", reading) if reading else hidden,
    ]
    below = [None if rows is None or rows.empty else table(rows), hidden if reading else None]
    item, height = None, 0
    if figure is not None:
        above.append(legend(figure))
        below += [tag("p.note", card.note) if card.note else None, _pooling(result)]
        model = for_screen(figure)
        item, height = json.dumps(json_item(model)), _height(model)
    return Drawn(joined(above), item, height, joined(below), gates.gate_list(core.gates_of(result)))


def _height(model: Any) -> int:
    """The room to keep for a figure, so that the page does not jump as it appears."""
    panels = [(model, 0)] if isinstance(model, Plot) else model.children
    return sum({row: panel.height or 0 for panel, row, *_ in panels}.values())


def _pooling(result: xr.Dataset) -> Markup | None:
    """Arms that were pooled differently are not compared without saying so."""
    arms: dict[str, list[str]] = {}
    for arm, pooling in result.attrs["pooling"].items():
        arms.setdefault(pooling, []).append(arm_phrase(arm))
    if len(result.attrs["pooling"]) < 2:
        return None
    said = "; ".join(f"{listed(names, 5)}: {pooling}" for pooling, names in arms.items())
    return tag("p.note", f"Pooling of {said}.")
