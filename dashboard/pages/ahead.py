"""Work that nobody has asked for yet: a built-in store's reads, and the drawing of cards."""

import asyncio
import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from cachetools import LRUCache

from core.reads import QUESTIONS
from dashboard.figures import cards
from dashboard.figures.kit.card import LAYERS
from dashboard.pages.lookup import Lookup, explained
from dashboard.pages.slots import Slot
from dashboard.reproduce import BUILT_IN
from dashboard.service import Service
from dashboard.view import View
from data import Refusal


class Ahead:
    """Draws the banked cards of every tab under the settings that a visitor last chose, since a
    first drawing is slow. It draws one at a time, so that visitors' own come between."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._views: SimpleQueue[View] = SimpleQueue()
        self._expected: LRUCache[str, Any] = LRUCache(64)  # the epoch in which each view last was
        threading.Thread(target=self._work, name="eps ahead", daemon=True).start()

    def expect(self, view: View) -> None:
        search, epoch = view.at("overview").search, self._service.epoch
        if self._expected.get(search) != epoch:
            self._expected[search] = epoch
            self._views.put(view)

    def _work(self) -> None:
        while True:
            view = self._views.get()
            try:
                if self._views.empty():
                    volunteer_all(self._service, view)
                    asyncio.run(self._draw(view))
            except Exception as error:
                explained(error)

    async def _draw(self, view: View) -> None:
        @cache
        def lookup_of(read: str, layer: int) -> Lookup:
            lookup = Lookup(self._service, view.store.name, read, view.having(layer=layer).settings)
            lookup.prepare()
            return lookup

        for card in sorted(
            cards().values(), key=lambda one: (one.order > 10, QUESTIONS.index(one.question))
        ):
            if self._views.empty():
                await Slot(card, view, lookup_of).refresh(shown=False)


def volunteer_all(service: Service, view: View) -> None:
    """Queue whatever a built-in store's cards show at default settings. Users' stores wait."""
    if (store := view.store).name not in BUILT_IN or not view.is_default:
        return
    leading = sorted(cards().values(), key=lambda card: (card.read != "maps", not card.answers))
    wanted = [(card.read, store.headline_layer) for card in leading]
    wanted += [(card.read, n) for card in leading if LAYERS in card.uses for n in store.layers]
    requests = []
    for read, layer in dict.fromkeys(wanted):
        with suppress(Refusal):  # its card says what the store lacks
            requests.append(service.request(store.name, read, **view.having(layer=layer).settings))
    service.volunteer(requests, urgent=False)
