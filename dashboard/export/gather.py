"""From an order to what its card shows: results are found, or computed if it was asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import xarray as xr

import core
from core.drilldown.compare import paired_difference
from core.jobs.request import Request, StoreLike
from dashboard.choices import taken_by
from dashboard.export.orders import DIFFERENCE, OTHERS, Order, listed_stores
from dashboard.export.paper_figure import Shown, stem_of
from dashboard.figures import Card
from dashboard.figures.drilldown.compare import compared, difference_card, side_labels
from dashboard.figures.kit.card import LAYERS, Content
from data import Refusal, Store, open_store
from data.results.bank import Bank


class NotBanked(Refusal):
    def __init__(self, request: Request) -> None:
        super().__init__(f"{request.read_name} is not banked under these settings.")
        self.request = request


@dataclass
class ResultSource:
    """The results of one export. With no `compute`, only what is banked and up to date."""

    store: StoreLike
    settings: Mapping[str, Any]
    bank: Bank
    device: str = "auto"
    compute: Callable[[Request], xr.Dataset] | None = None
    _stores: dict[StoreLike, Store] = field(default_factory=dict)
    _found: dict[Request, xr.Dataset | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_taken(self.settings, list(core.catalog()), "No read")

    def opened(self, store: StoreLike | None = None) -> Store:
        if (store := store or self.store) not in self._stores:
            self._stores[store] = open_store(store, self.bank.root)
        return self._stores[store]

    def sides(self, order: Order) -> list[tuple[Store, dict[str, Any]]]:
        """The store and settings of a figure, and of what it is compared with. All are checked."""
        card, against = order.card, dict(order.against)
        store, other = self.opened(order.store), against.pop("store", order.store)
        _check_taken(order.settings | against, _reads_of(card), f"No read of {card.name}")
        own = card.settings(order.subject) if card.settings and order.subject else {}
        settings = {**self.settings, **order.settings, **own}
        sides = [(store, settings), (self.opened(other), settings | against)]
        sides = sides if order.against else sides[:1]
        if len({self.request(card.read, *side) for side in sides}) < len(sides):
            raise Refusal(f"Both sides of {order.figure} are the same. Compare with another value.")
        return sides

    def shown(self, order: Order, texts: bool) -> Shown:
        card, sides = order.card, self.sides(order)
        card = replace(card, table=None) if card.quotes and not texts else card
        content, *others = (self._content(card, order, *side) for side in sides)
        if others:
            first, second = (self.request(card.read, *side) for side in sides)
            content = _comparison({first: content, second: others[0]})
        name = order.name or stem_of(content.card, order.subject)
        stores = (one for store, own in sides for one in (store, *self.others(card.read, own)))
        return Shown(name, content, (*others,), (*stores,))

    def request(self, read: str, store: Store, settings: Mapping[str, Any]) -> Request:
        taken = taken_by(core.catalog()[read], settings)
        others = self.others(read, settings)
        return Request.of(
            store, read, device=self.device, results=self.bank, others=others, **taken
        )

    def others(self, read: str, settings: Mapping[str, Any]) -> list[Store]:
        """The further stores, for a read that takes any."""
        takes_others = core.catalog()[read].takes_others
        return [self.opened(one) for one in listed_stores(settings)] if takes_others else []

    def _content(self, card: Card, order: Order, store: Store, settings: dict[str, Any]) -> Content:
        request = self.request(card.read, store, settings)
        if (result := self._result(request)) is None:
            raise NotBanked(request)
        further: dict[str, Any] = {
            name: self._optional(name.replace("_", "-"), store, settings)
            for name in sorted(card.other_reads)
        }
        if LAYERS in card.uses:
            further[LAYERS] = self._layers(card, order.layers, store, settings)
            further[LAYERS] |= {request.settings.layer: result}
        if order.subject:
            result = card.narrowed(result, order.subject)
        return card.of(result, further)

    def _layers(
        self, card: Card, named: list[int], store: Store, settings: dict[str, Any]
    ) -> dict[int, xr.Dataset]:
        if named:
            requests = {n: self.request(card.read, store, settings | {"layer": n}) for n in named}
            found = {layer: self._result(request) for layer, request in requests.items()}
        else:
            found = {
                layer: self._optional(card.read, store, settings | {"layer": layer}, compute=False)
                for layer in store.layers
            }
        return {layer: result for layer, result in found.items() if result is not None}

    def _optional(
        self, read: str, store: Store, settings: dict[str, Any], compute: bool = True
    ) -> xr.Dataset | None:
        """A result that a figure adds where it can. No language model is loaded for one."""
        try:
            request = self.request(read, store, settings)
        except Refusal:
            return None
        return self._result(request, compute and not request.read.needs_model)

    def _result(self, request: Request, compute: bool = True) -> xr.Dataset | None:
        if request not in self._found:
            self._found[request] = request.task.stored(request.study())
        if self._found[request] is None and compute and self.compute:
            self._found[request] = self.compute(request)
        return self._found[request]


def _comparison(sides: dict[Request, Content]) -> Content:
    (first, second), (own, other) = sides, sides.values()
    labels = side_labels(first, second)
    if own.card is not DIFFERENCE:
        return compared(dict(zip(labels, sides.values(), strict=True)))
    same_store = first.store_path == second.store_path
    return difference_card(paired_difference(own.whole, other.whole, same_store), labels)


def _reads_of(card: Card) -> list[str]:
    return [card.read, *(name.replace("_", "-") for name in card.other_reads)]


def _check_taken(settings: Mapping[str, Any], reads: list[str], none: str) -> None:
    for name, value in settings.items():
        if name == OTHERS and any(core.catalog()[read].takes_others for read in reads):
            continue
        if not any(taken_by(core.catalog()[read], {name: value}) for read in reads):
            known = ", ".join(core.catalog()[reads[0]].settings.model_fields)
            raise Refusal(f"{none} has a setting {name!r}. Choose from: {known}.")
