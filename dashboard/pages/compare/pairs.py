"""Cards that show two results at once."""

import asyncio
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import core
from core.drilldown.compare import Unpaired, paired_difference
from dashboard.figures import Card
from dashboard.figures.drilldown.compare import (
    ASKS_DIFFERENCE,
    compared,
    difference_card,
    side_labels,
)
from dashboard.figures.kit.card import Content
from dashboard.pages.card_views import Block, CardView
from dashboard.pages.cautions import caution_lines, cautions_of
from dashboard.pages.controls.in_effect import choices_note
from dashboard.pages.download import offers
from dashboard.pages.lookup import Lookup
from dashboard.pages.progress import state
from dashboard.pages.provenance import provenance
from dashboard.tabs import tab_of
from dashboard.view import View
from dashboard.web import gates
from dashboard.web.card import drawn_card, identity, once, said
from dashboard.web.failures import explained
from dashboard.web.markup import Markup, joined, tag
from data.store.fingerprint import digest

OUTDATED = "The sides are compared once both are up to date."
# Pairing passes over all rows, which must not hold up the drawing of anyone's cards.
_pairing = ThreadPoolExecutor(1, "eps pairing")


class Pair(Block):
    """Waits for both of its `lookups`, each of which says for itself what it lacks."""

    def __init__(
        self, name: str, asks: str, lookups: Sequence[Lookup], views: Sequence[View]
    ) -> None:
        super().__init__()
        self.lookups, self._views = lookups, views
        self._name, self._title = name, tag("header", tag("h3", asks), tag("code", name))
        self._drawn: Any = None
        self._filling: list[Any] = []
        self.html = self._frame(self._title, tag("div.state.blank"))

    @property
    def _used(self) -> Sequence[Lookup]:
        return self.lookups

    @property
    def _labels(self) -> tuple[str, str]:
        first, second = (one.request for one in self.lookups)
        return side_labels(first, second) if first and second else ("A", "B")

    async def refresh(self) -> None:
        for lookup in self._used:
            await lookup.update(shown=lookup in self.lookups)
        if any(one.result is None for one in self.lookups):
            ready = state("idle", "Ready", "It shows once the other side is too.")
            sides = (
                self.waiting(one, view) if one.result is None else ready
                for one, view in zip(self.lookups, self._views, strict=True)
            )
            self.html = self._frame(self._title, self._columns(*sides))
            return
        if (results := [id(one.result) for one in self._used]) != self._drawn:
            if await asyncio.to_thread(lambda: any(one.is_stale() for one in self.lookups)):
                return  # one side may be of the store as it was; the page is about to open anew
            try:
                self._filling = await self._filled()
            except Exception as error:
                self._filling = [state("failed", "This card failed", explained(error))]
            self._drawn = results
        renewals = list(map(self.renewal, self.lookups, self._views))
        renewal = self._columns(*renewals) if any(renewals) else None
        self.html = self._frame(self._title, renewal, *self._filling)

    async def _filled(self) -> list[Any]:
        raise NotImplementedError

    def _frame(self, *parts: Any) -> Markup:
        sides = json.dumps([view.at(view.tab).search for view in self._views])
        return tag(f"section.card.wide.card-{self._name}", *parts, data_sides=sides)

    def _columns(self, *sides: Any) -> Markup:
        each = zip(self._labels, sides, strict=True)
        return tag("div.sides", *(tag("div", tag("h4", label), side) for label, side in each))

    def _foot(self, shown: Content, others: Sequence[Content]) -> Markup:
        def of_side(lookup: Lookup) -> Markup:
            assert lookup.result is not None and lookup.request is not None
            made = tag("div.tools", provenance(lookup.result, [lookup.request]))
            return joined([gates.gate_list(core.gates_of(lookup.result)), made])

        menu = self.download_menu(offers(shown, others, [view.store for view in self._views]))
        return tag("footer", self._columns(*map(of_side, self.lookups)), tag("div.tools", menu))


class SideBySide(Pair):
    def __init__(self, card: Card, card_views: Sequence[CardView]) -> None:
        lookups, views = (
            [card_view.lookup for card_view in card_views],
            [card_view.view for card_view in card_views],
        )
        super().__init__(f"compare-{card.name}", card.asks, lookups, views)
        self._card_views = card_views

    @property
    def _used(self) -> Sequence[Lookup]:
        return [one for card_view in self._card_views for one in card_view.lookups]

    async def _filled(self) -> list[Any]:
        if self.lookups[0].request == self.lookups[1].request:
            why = (
                "It does not depend on anything in which they differ. Choose another, or change B."
            )
            return [state("idle", "This figure is the same on both sides", why)]
        contents = [await card_view.content() for card_view in self._card_views]
        if any(one.whole.attrs["out_of_date"] for one in contents):
            return [tag("p.note", OUTDATED)]
        both = compared(dict(zip(self._labels, contents, strict=True)))
        key = self._labels, *map(identity, contents)
        tab = tab_of(both.card.question)  # a remedy opens that side by itself
        words, picture = await once(key, _drawn, both, contents)
        sides = (
            joined(
                [
                    choices_note(content.card, view),
                    own,
                    caution_lines(cautions_of([content.whole]), view.at(tab)),
                ]
            )
            for own, content, view in zip(words, contents, self._views, strict=True)
        )
        return [self._columns(*sides), picture, self._foot(both, contents[1:])]


def _drawn(both: Content, contents: Sequence[Content]) -> tuple[list[Markup], Markup | None]:
    """Each side's words, to stand above its own half of the figure, and that figure."""
    wordless = replace(both, card=replace(both.card, reading=lambda _: ""), withheld_by=[])
    shown = both.result is not None and both.applies
    return list(map(_reading, contents)), drawn_card(wordless).picture if shown else None


class Difference(Pair):
    def __init__(self, lookups: Sequence[Lookup], views: Sequence[View]) -> None:
        super().__init__("compare-difference", ASKS_DIFFERENCE, lookups, views)

    async def _filled(self) -> list[Any]:
        first, second = (one.result for one in self.lookups)
        assert first is not None and second is not None
        if self.lookups[0].request == self.lookups[1].request:
            return [state("idle", "The two sides have the same maps", "Change B.")]
        if first.attrs["out_of_date"] or second.attrs["out_of_date"]:
            return [tag("p.note", OUTDATED)]
        same_store = self._views[0].store.path == self._views[1].store.path
        key = self._labels, same_store, digest([first.attrs, second.attrs])
        try:
            paired = await once(
                ("paired", key), paired_difference, first, second, same_store, on=_pairing
            )
        except Unpaired as why:
            return [state("idle", "No paired difference", str(why))]
        content = difference_card(paired, self._labels)
        drawn = await once(key, drawn_card, content)
        cautions = caution_lines(cautions_of([first, second]), self._views[0].at("overview"))
        return [
            drawn.words,
            cautions,
            drawn.picture,
            self._foot(content, [content.card.of(second)]),
        ]


def _reading(content: Content) -> Markup:
    hidden = gates.withheld(content.withheld_by, everything=content.result is None)
    if not content.applies:
        return joined([said(None, "This figure does not apply here.", None), hidden])
    return joined([said(content.headline(), content.reading(), content.undecided()), hidden])
