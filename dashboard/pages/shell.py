"""One visitor's page: the menu of tabs, the controls, and the one tab that is open."""

import asyncio
import itertools
from urllib.parse import parse_qsl

from bokeh.document import Document

from dashboard.figures import literal
from dashboard.pages.controls.filters import FilterForm, chips
from dashboard.pages.controls.menus import menus, store_menu
from dashboard.pages.controls.settings_form import settings_form
from dashboard.pages.navigation import navigation
from dashboard.pages.tab import Tab
from dashboard.pages.warm_up import WarmUp
from dashboard.reproduce import BUILT_IN
from dashboard.serving import access
from dashboard.serving.service import Service
from dashboard.serving.stores import Edition
from dashboard.tabs import TABS
from dashboard.view import View
from dashboard.web.failures import explained
from dashboard.web.live import Live
from dashboard.web.markup import tag
from dashboard.web.page import Page
from data import Refusal

POLL_SECONDS = 0.25
POLLS_PER_CHECK = 4  # of the stores' files
# A tab that fills within this time is shown full, and any other with its cards still empty.
PATIENCE_SECONDS = 0.05


class Shell:
    """It shows nothing until the browser says which view it is at."""

    def __init__(self, service: Service, warm_up: WarmUp, document: Document) -> None:
        self._service, self._warm_up = service, warm_up
        self._task: asyncio.Task[None] | None = None
        self._tab: Tab | None = None
        self._view, self._notices = View.parse("", service.stores)
        self._editions: dict[str, Edition] = {}  # of the stores that the open tab was made from
        self._filled = False
        self._sidebar, self._controls = Live("sidebar"), Live("controls")
        self._filter_form = FilterForm(lambda: self._view, self._go, self._show_controls)
        self.page = Page(document, self._move, self._refuse_if_stale)
        document.on_session_destroyed(lambda _: self._stop())

    def _go(self, view: View) -> None:
        self.page.write(view.search, push=True)
        self._move(view.search)

    def _move(self, search: str) -> None:
        self._stop()
        self._task = asyncio.create_task(self._follow(search))

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _follow(self, search: str) -> None:
        """Keep a view up to date until the visitor moves on. If a store changes, start anew."""
        news: list[str] = []
        while True:
            try:
                search = await self._open(search, news)
            except Exception as error:
                self._fail(error)
            for poll in itertools.count(1):
                self._show_activity()
                await asyncio.sleep(POLL_SECONDS)
                if changed := await self._changed(look=poll % POLLS_PER_CHECK == 0):
                    break
                await self._refresh()
            news = [
                f"{literal(name)} changed on disk. Any numbers that this outdates were dropped."
                for name in changed
                if not (self._editions[name].problem or self._service.edition(name).problem)
            ]
            self._notices = news
            self._show(None)

    async def _open(self, search: str, news: list[str]) -> str:
        """Show a view, and return its address in full."""
        self._view, notices, self._editions = await asyncio.to_thread(self._parsed, search)
        self._notices, self._filled, view = [*news, *notices], False, self._view
        self._refuse_if_unreadable()
        if search != view.search:
            self.page.write(view.search)
        tab = self._tab
        if not (tab and tab.view.tab == view.tab and tab.follow(view)):
            tab_class = await asyncio.to_thread(lambda: TABS[view.tab].tab_class)  # may import
            tab = tab_class(self._service, view, self._go)
        for name in tab.others:
            self._editions[name] = await asyncio.to_thread(self._service.refresh, name)
        self._refuse_if_unreadable()
        early = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._show, tab)
        try:
            with self._warm_up.paused():
                await self._fill(tab)
        finally:
            early.cancel()
        self._filled = True
        self._show(tab)
        return view.search

    async def _fill(self, tab: Tab) -> None:
        """A built-in store computes what is not banked. Finding that out reads every result, so
        it comes after the cards are shown, unless the very first is missing."""
        service, requests = self._service, await asyncio.to_thread(tab.prepare)
        unasked = requests if tab.view.store.name in BUILT_IN and tab.view.is_default else []
        if unasked and await asyncio.to_thread(service.find, unasked[0]) is not None:
            await tab.refresh()
        await asyncio.to_thread(service.volunteer, unasked, urgent=True)
        await tab.refresh()

    def _refuse_if_unreadable(self) -> None:
        for name, edition in self._editions.items():
            if edition.problem:
                raise Refusal(
                    f"{literal(name)} can no longer be read, so none of its numbers are shown. "
                    f"{edition.problem} This page fills in again once it is back."
                )

    def _parsed(self, search: str) -> tuple[View, list[str], dict[str, Edition]]:
        """Against the stores as they are on disk now. A link that names none opens the first that
        can be read."""
        service, given = self._service, dict(parse_qsl(search.removeprefix("?")))
        named = [given[key] for key in ("store", "vs.store") if given.get(key) in service.stores]
        editions = {name: service.refresh(name) for name in named}
        if given.get("store") not in editions:
            sound = (name for name in service.stores if not service.refresh(name).problem)
            first = next(sound, next(iter(service.stores)))
            editions = {first: service.edition(first), **editions}
        stores = {name: edition.store for name, edition in editions.items()}
        view, notices = View.parse(search, stores)
        return view, notices, editions if TABS[view.tab].of_a_store else {}

    async def _refresh(self) -> None:
        try:
            if self._tab is not None:
                await self._tab.refresh()
                self._warm_up.expect(self._view)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._notices, self._filled = [explained(error)], True
        self._show(None)  # or another view's numbers would stand under this one's URL

    async def _changed(self, look: bool) -> list[str]:
        """The stores that are no longer as the open tab knew them."""
        for name in self._editions if look else ():
            await asyncio.to_thread(self._service.refresh, name)
        return [
            name for name, known in self._editions.items() if self._service.edition(name) != known
        ]

    async def _refuse_if_stale(self) -> None:
        """No button exports or builds on the numbers of a store that has just changed."""
        if changed := await self._changed(look=True):
            raise Refusal(f"{changed[0]} has just changed on disk. Try again in a moment.")

    def _show(self, tab: Tab | None) -> None:
        self._tab = tab
        self.page.show([self._sidebar, self._controls, *(tab.layout if tab else ())])
        self._show_controls()
        self._tabs = navigation(self._view, self._filled)
        self._show_activity()

    def _show_controls(self) -> None:
        view, tab, parts = self._view, self._tab, {}
        if TABS[view.tab].of_a_store:
            kept = tab.across_stores() if tab else {}
            parts["store"] = store_menu(view, self._service.stores, kept)
            if not self._service.edition(view.store.name).problem:
                parts["menus"] = menus(view, tab.reads if tab else ())
                parts["more"] = settings_form(view, tab.reads if tab else ())
                parts["filtering"] = self._filter_form.html()
                parts["filters"] = chips(view)
        notices = [*self._notices, *(tab.notices if tab else ())]
        parts["notices"] = tag("div.notices", *(tag("p.notice", n, role="status") for n in notices))
        self._controls.show(parts, self._filter_form.actions)

    def _show_activity(self) -> None:
        jobs = self._service.queue.jobs()
        live = sum(not job.ended.is_set() and not job.look_only for job in jobs)
        to_jobs = self._view.at("jobs").search
        aside = [
            tag("a.chip.busy", live, title="Jobs to go", href=to_jobs) if live else None,
            tag("a", "Log out", href="./logout") if access.has_login() else None,
            tag("button.theme", "◐", aria_label="Switch between the light and the dark theme"),
        ]
        self._sidebar.show({"tabs": self._tabs, "aside": tag("div.activity", *aside)})
