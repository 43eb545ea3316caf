"""What the three tabs share: a list or one subject's page, made of cards and tables."""

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from threading import Lock
from typing import Any

import xarray as xr
from cachetools import LRUCache, cached

import core
from core.jobs.request import Request
from dashboard.figures import Card
from dashboard.figures.drilldown.one_direction import SCORES as GUARD
from dashboard.figures.kit.card import Content, drilldowns, is_drawable
from dashboard.pages.card_views import Block, CardView, LookupOf
from dashboard.pages.explore.words import conditions_in
from dashboard.pages.lookup import Lookup
from dashboard.pages.progress import state
from dashboard.pages.provenance import provenance
from dashboard.pages.question import QuestionTab
from dashboard.pages.tab import Go, stay
from dashboard.serving.service import Service
from dashboard.view import View, not_here
from dashboard.web import gates
from dashboard.web.failures import explained
from dashboard.web.live import Live
from dashboard.web.markup import Markup, joined, tag
from data.store.fingerprint import digest

SUBJECT_FIELDS = ("prefix", "row", "trait", "direction", "feature", "kind", "source")
# The fields that a table or its scatter takes, and what a notice calls each.
TABLE_FIELDS = {
    "sort": "order",
    "group": "grouping",
    "page": "page",
    **dict.fromkeys(("only", "first", "second"), "selection"),
    **dict.fromkeys("xy", "axis"),
}


def permitted(lookup: Lookup) -> xr.Dataset | None:
    """The banked result less what a failed gate withholds, just as a card gets it."""
    result = lookup.result
    if result is not None and not is_drawable(result):
        return None
    return _less_withheld(result) if result is not None and GUARD.withholding(result) else result


@cached(LRUCache(4), lambda result: digest(result.attrs), Lock())
def _less_withheld(result: xr.Dataset) -> xr.Dataset | None:
    """Kept, since it is a copy."""
    return GUARD.permitted(result)


def certain(lookup: Lookup) -> xr.Dataset:
    """The same, for a `Part` that waits for it."""
    result = permitted(lookup)
    assert result is not None
    return result


def withheld_notice(lookup: Lookup) -> Markup | None:
    if lookup.result is None or not is_drawable(lookup.result):
        return None
    return gates.withheld(GUARD.withholding(lookup.result), everything=permitted(lookup) is None)


class ExploreTab(QuestionTab):
    """Its blocks are chosen in `prepare`, since the subject must be checked against the store."""

    def __init__(self, service: Service, view: View, go: Go = stay) -> None:
        self.blocks: list[Block | Markup] = []
        self.title, self.stake = Markup(view.tab.capitalize()), Markup()
        self.unknown: list[str] = []
        self._own: dict[Hashable, Lookup] = {}
        super().__init__(service, view, go)

    def lay_out(self) -> Sequence[Block | Markup]:
        """Runs in a thread, and may set `title`, `stake` and `unknown`."""
        raise NotImplementedError

    def heading(self) -> Markup:
        return tag("div.heading.explore", tag("h1", self.title), tag("div.switch", self.stake))

    def sections(self) -> list[Live]:
        return [self.group("cards explore", self.blocks)]

    def found(self, read: str, **settings: Any) -> Lookup:
        """The read under the view's settings, and these."""
        key = (read, *sorted(settings.items()))
        if key not in self._own:
            given = {**self.view.settings, **{f"{read}.{k}": v for k, v in settings.items()}}
            self._own[key] = Lookup(self.service, self.view.store.name, read, given)
            self._own[key].prepare()
        return self._own[key]

    def views_about(self, about: str, subject: str) -> list["SubjectView"]:
        def card_view(card: Card) -> SubjectView:
            own = card.settings(subject) if card.settings else {}
            return SubjectView(card, self.view, lambda read, _: self.found(read, **own), subject)

        return [card_view(card) for card in drilldowns().values() if card.about == about]

    def back(self, label: str, **focus: Any) -> Markup:
        return tag("a.back", label, href=self.view.at(self.view.tab, **focus).search)

    def follow(self, view: View) -> bool:
        def frame(of: View) -> list[Any]:
            return [of.store, of.settings, *(of.focus.get(name) for name in SUBJECT_FIELDS)]

        if same := frame(view) == frame(self.view):
            self.view = view
        return same

    def prepare(self) -> list[Request]:
        if not self.blocks:
            self.blocks += self.lay_out()
            self.reads = list(dict.fromkeys(key[0] for key in self._own))  # type: ignore[index]
        return [one.request for one in self._own.values() if one.request]

    async def refresh(self) -> None:
        parts = [one for one in self.blocks if isinstance(one, Part)]
        for part in (one for one in parts if not one.late):  # texts need not wait for figures
            await part.refresh()
        self._show()
        await super().refresh()
        taken = {name for part in parts for name in part.taken}
        taken |= {side for side in ("first", "second") if conditions_in(self.view.focus, side)}
        self.notices = self.unknown + [
            not_here(TABLE_FIELDS[kind], text, "the default")
            for name, text in self.view.focus.items()
            if (kind := name.partition(".")[0]) in TABLE_FIELDS and name not in taken
        ]

    def results(self) -> list[xr.Dataset]:
        return [one.result for one in list(self._own.values()) if one.result is not None]

    def wanting(self) -> list[Lookup]:
        return [one for one in self._own.values() if one.wanting]


class SubjectView(CardView):
    """A drill-down's card."""

    def __init__(self, card: Card, view: View, lookup_of: LookupOf, subject: str) -> None:
        self._subject = subject
        super().__init__(card, view, lookup_of)

    async def content(self) -> Content:
        result = self.lookup.result
        assert result is not None
        if not is_drawable(result):
            return self.card.of(result)
        return self.card.of(self.card.narrowed(result, self._subject))


class Part(Block):
    """A card that is no figure of one read. It is made again when the view or a result changes.

    It waits for the first of its `lookups` if it `waits`, and else does without.
    """

    late = False  # true for one that is slow to make, and takes its turn among the figures

    def __init__(
        self,
        tab: ExploreTab,
        name: str,
        title: str,
        lookups: Sequence[Lookup] = (),
        waits: bool = False,
    ) -> None:
        super().__init__()
        self.tab, self.name, self.title, self.lookups, self.waits = tab, name, title, lookups, waits
        self.taken: set[str] = set()  # those of `TABLE_FIELDS` that it could follow
        self._shown: tuple[Mapping[str, str], list[int]] | None = None
        self._body = Markup()
        self.html = self._frame(tag("div.state.blank"))

    def body(self) -> Markup:
        """Runs in a thread."""
        raise NotImplementedError

    async def made(self) -> Markup:
        return await asyncio.to_thread(self.body)

    def status(self) -> Markup | None:
        """What changes while the view and the results do not."""
        return None

    async def refresh(self) -> None:
        for lookup in self.lookups:
            await lookup.update()
        if self.waits and (first := self.lookups[0]).result is None:
            self.taken = set(self.tab.view.focus)  # there is no telling yet
            self.html = self._frame(self.waiting(first, self.tab.view))
            return
        if (
            shown := (self.tab.view.focus, [id(one.result) for one in self.lookups])
        ) != self._shown:
            try:
                hidden = self.waits and permitted(self.lookups[0]) is None
                self._body = joined(
                    [withheld_notice(self.lookups[0]) if hidden else await self.made()]
                )
            except Exception as error:
                old = any(one.out_of_date for one in self.lookups)  # and may lack a variable
                self._body = (
                    Markup() if old else state("failed", "This card failed", explained(error))
                )
            self._shown = shown
        renewals = (self.renewal(one, self.tab.view) for one in self.lookups)
        self.html = self._frame(joined(renewals), self.status(), self._body)

    def foot(self, *tools: Markup | None) -> Markup:
        """What is withheld, and the gates and provenance of the results that it shows."""
        banked = [(one, one.result, one.request) for one in self.lookups]
        known = [(one, result, request) for one, result, request in banked if result and request]
        every_gate = dict.fromkeys(gate for _, result, _ in known for gate in core.gates_of(result))
        source = provenance(known[0][1], [request for *_, request in known]) if known else None
        return tag(
            "footer",
            *dict.fromkeys(withheld_notice(one) for one, *_ in known),
            gates.gate_list(list(every_gate)),
            tag("div.tools", source, *tools),
        )

    def _frame(self, *parts: Any) -> Markup:
        return tag(f"section.card.card-{self.name}", tag("header", tag("h3", self.title)), *parts)
