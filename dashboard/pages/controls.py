"""The row of choices above every tab."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import panel as pn

import core
from dashboard.choices import folds_choices, map_choices
from dashboard.pages.markup import box, stylesheet
from dashboard.view import View
from data import Store

TITLES = {
    "store": "Store",
    "layer": "Layer",
    "folds": "Hold out",
    "target": "Target",
    "basis": "Basis",
    "quick": "Effort",
    "map": "Map",
}
OWN_MAP = "default"
BASES = (16, 64, 256)
FOLDS = {"prefix": "Prefixes", "query": "Queries", "both": "Both"}
MAPS = {"knn": "Nearest neighbours", "rff": "Random features", "nystrom": "Nyström", "mlp": "MLP"}


class Controls:
    """Shows a view, and calls `go` with the view that the visitor chooses instead."""

    def __init__(self, stores: Mapping[str, Store], go: Callable[[View], None]) -> None:
        self._stores, self._go = stores, go
        self._view: View | None = None
        self._selects = {
            name: pn.widgets.Select(label=title, width=140, margin=0, stylesheets=[stylesheet()])
            for name, title in TITLES.items()
        }
        for name, select in self._selects.items():
            select.param.watch(partial(self._chosen, name), "value")
        self.layout = box("controls", *self._selects.values(), across=True)

    def show(self, view: View, reads: Any) -> None:
        self._view = None  # so that these changes are not taken for the visitor's
        values = {"store": view.store.name, "map": OWN_MAP, **view.settings}
        for name, options in self._options(view).items():
            self._selects[name].param.update(options=options, value=values[name])
        self._selects["map"].visible = any("map" in core.catalog()[r].settings.model_fields for r in reads)
        self._view = view

    def _options(self, view: View) -> dict[str, dict[str, Any]]:
        store, settings = view.store, view.settings
        bases = {size for size in BASES if size < store.dim} | {settings["basis"]} - {"ambient"}
        folds = [*folds_choices(store), settings["folds"]]
        return {
            "store": {name: name for name in self._stores},
            "layer": {str(layer): layer for layer in sorted(store.layers)},
            "folds": {FOLDS.get(name, name): name for name in folds},
            "target": {name.replace("_", ": ", 1).capitalize(): name for name in store.targets},
            "basis": {"All dimensions": "ambient"}
            | {f"Top {size}": size for size in sorted(bases)},
            "quick": {"Full": False, "Quick": True},
            "map": {"Default": OWN_MAP} | {MAPS.get(m, m.capitalize()): m for m in map_choices(store)},
        }

    def _chosen(self, name: str, event: Any) -> None:
        if (view := self._view) is None:
            return
        if name == "store":
            self._go(View.of(self._stores[event.new], view.tab))
        else:
            self._go(
                view.having(**{name: None if name == "map" and event.new == OWN_MAP else event.new})
            )
