"""One visitor's page: the bar of tabs, the controls, and the one tab that is open."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import panel as pn

from dashboard import access
from dashboard.figures import cards
from dashboard.figures.kit.card import LAYERS
from dashboard.pages.controls import Controls
from dashboard.pages.history import History
from dashboard.pages.lookup import explained
from dashboard.pages.markup import Markup, box, pane, tag
from dashboard.pages.question import QUESTIONS, QuestionTab
from dashboard.pages.tabs import PAGES
from dashboard.service import BUILT_IN, Service
from dashboard.view import TABS, View
from data import Refusal

POLL_SECONDS = 0.5


class Shell:
    def __init__(self, service: Service, arguments: Mapping[str, list[bytes]]) -> None:
        self._service = service
        self._task: asyncio.Task[None] | None = None
        self._tabs, self._activity, self._notices = pane(), pane(sizing_mode=None), pane()
        self._controls = Controls(service.stores, self._go)
        self._body = box("body")
        self._show(urlencode(arguments, doseq=True))
        self._history = History(search=self._view.search, margin=0)
        self._history.param.watch(self._moved, "search")
        self.layout = box(
            "page",
            box("bar", self._tabs, self._activity, across=True),
            box("sheet", self._controls.layout, self._notices, self._body),
            self._history,
        )
        pn.state.onload(self._follow)
        pn.state.on_session_destroyed(lambda _: self._stop())

    def _go(self, view: View, redraw: bool = True) -> None:
        if not redraw:
            self._view = view
            self._controls.show(view, self._tab.reads)
        self._history.search = view.search

    async def _moved(self, event: Any) -> None:
        if event.new == self._view.search:
            return
        self._stop()
        self._show(event.new)
        await self._follow()

    def _show(self, search: str) -> None:
        """Lay out the view's tab, with its cards still empty."""
        view, notices = View.parse(search, self._service.stores)
        self._view = view
        kept = getattr(self, "_tab", None)
        if not (kept and kept.view.tab == view.tab and kept.follow(view)):
            self._tab = PAGES.get(view.tab, QuestionTab)(self._service, view, self._go)
        with pn.io.hold():
            self._tabs.object = _navigation(view)
            self._notices.object = _notices(notices)
            self._controls.show(view, self._tab.reads)
            self._controls.layout.visible = view.tab != "jobs"
            self._body.objects = [self._tab.layout]

    async def _follow(self) -> None:
        """Keep the open tab up to date, until the visitor moves on or leaves."""
        self._stop()
        self._task = asyncio.current_task()
        with suppress(asyncio.CancelledError):
            try:
                await asyncio.to_thread(self._prepare, self._view, self._tab)
                while True:
                    self._activity.object = self._activity_now()
                    await self._tab.refresh()
                    await asyncio.sleep(POLL_SECONDS)
            except Exception as error:
                self._notices.object = _notices([explained(error)])

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _prepare(self, view: View, tab: Any) -> None:
        self._service.refresh(view.store.name)
        requests = tab.prepare()
        if view.store.name in BUILT_IN and view.is_default:
            self._service.volunteer(requests, urgent=True)
            volunteer_all(self._service, view)

    def _activity_now(self) -> Markup:
        jobs = self._service.queue.jobs()
        live = sum(not job.ended.is_set() and not job.look_only for job in jobs)
        href = self._view.at("jobs").search
        return tag(
            "div.activity",
            tag("a.chip.busy", f"Computing: {live} to go", href=href) if live else None,
            tag("a", "Log out", href="./logout") if access.has_login() else None,
        )


def volunteer_all(service: Service, view: View) -> None:
    """Queue whatever a built-in store's cards show at default settings. Users' stores wait."""
    if (store := view.store).name not in BUILT_IN:
        return
    leading = sorted(cards().values(), key=lambda card: (card.read != "maps", not card.answers))
    wanted = [(card.read, store.headline_layer) for card in leading]
    wanted += [(card.read, n) for card in leading if LAYERS in card.uses for n in store.layers]
    requests = []
    for read, layer in dict.fromkeys(wanted):
        with suppress(Refusal):  # its card says what the store lacks
            requests.append(service.request(store.name, read, layer=layer))
    service.volunteer(requests, urgent=False)


def _navigation(view: View) -> Markup:
    def link(tab: str) -> Markup:
        number = tag("i", tab.upper(), " ") if tab.startswith("q") else None
        label = QUESTIONS[tab][0] if tab in QUESTIONS else tab.capitalize()
        current = "page" if tab == view.tab else None
        return tag("a", number, label, href=view.at(tab).search, aria_current=current)

    return tag("nav", tag("b", "EPS Dashboard"), *map(link, TABS))


def _notices(notices: list[str]) -> Markup:
    return tag("div", *(tag("p.notice", notice, role="status") for notice in notices))
