"""What a visitor is looking at. All of it lives in the URL."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, get_args
from urllib.parse import parse_qsl, urlencode

import core
from core.protocol.folds import HELD_OUT
from core.protocol.settings import Settings
from core.reads import read_named
from dashboard.figures import literal
from data import Refusal, Store

TABS = ("overview", "q1", "q2", "q3", "q4", "q5", "q6", "geometry", "jobs")
SETTINGS = ("layer", "folds", "target", "basis", "quick")
ALWAYS_IN_URL = ("layer", "folds")


@dataclass(frozen=True)
class View:
    """`settings` has each of `SETTINGS`, and `map` where the visitor chose one."""

    store: Store
    tab: str
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, store: Store, tab: str = TABS[0]) -> Self:
        """A tab of a store, at default settings."""
        defaults = {name: Settings.model_fields[name].default for name in SETTINGS}
        return cls(store, tab, defaults | {"layer": store.headline_layer})

    @classmethod
    def parse(cls, search: str, stores: Mapping[str, Store]) -> tuple[Self, list[str]]:
        """The view that a query string names, and a notice for each value that it cannot have."""
        given, notices = dict(parse_qsl(search.removeprefix("?"))), []

        def fall_back(name: str, default: Any) -> Any:
            notices.append(
                f"There is no {name} “{literal(given[name], 60)}” here. Showing {default}."
            )
            return default

        def choice(name: str, choices: list[str]) -> str:
            value = given.get(name, choices[0])
            return value if value in choices else fall_back(name, choices[0])

        view = cls.of(stores[choice("store", list(stores))], choice("tab", list(TABS)))
        for name in (name for name in SETTINGS if name in given):
            try:
                checked = read_named("maps").resolved(view.store, {name: given[name]})
                view = view.having(**{name: getattr(checked, name)})
            except Refusal:
                fall_back(name, view.settings[name])
        if given.get("map") in map_choices():
            view = view.having(map=given["map"])
        elif "map" in given:
            fall_back("map", "each read's own")
        return view, notices

    def having(self, **settings: Any) -> Self:
        """The same view under other settings; None removes one."""
        merged = {**self.settings, **settings}
        return replace(self, settings={k: v for k, v in merged.items() if v is not None})

    def at(self, tab: str) -> Self:
        return replace(self, tab=tab)

    @property
    def is_default(self) -> bool:
        return self.settings == self.of(self.store).settings

    @property
    def search(self) -> str:
        """The query string: store, tab, layer and folds, and whatever else is not the default."""
        defaults = self.of(self.store).settings
        settings = {
            name: "true" if value is True else value
            for name, value in self.settings.items()
            if name in ALWAYS_IN_URL or value != defaults.get(name)
        }
        return "?" + urlencode({"store": self.store.name, "tab": self.tab, **settings})


def map_choices() -> list[str]:
    fields = (read.settings.model_fields.get("map") for read in core.catalog().values())
    return list(dict.fromkeys(m for field in fields if field for m in get_args(field.annotation)))


def folds_choices(store: Store) -> list[str]:
    """The protocol's, and the row variables whose names say that they hold a split."""
    splits = [name for name in store.row_variables if "fold" in name or "split" in name]
    return [*(HELD_OUT if "query_id" in store else ["prefix"]), *splits]
