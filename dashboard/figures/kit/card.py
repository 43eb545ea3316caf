"""The declaration of a card, and the one place where a failed gate withholds a claim."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import holoviews as hv
import pandas as pd
import xarray as xr

import core
from core.study.gate import Gate

Figure = Any  # a HoloViews element, overlay or layout
LAYERS = "layers"


class Undecided(NamedTuple):
    """What a card leaves open, as in "whether it is curved", and what would decide it."""

    what: str
    needs: str

    def __str__(self) -> str:
        return f"Undecided: {self.what}. That needs {self.needs}."


@dataclass(frozen=True, kw_only=True)
class Card:
    """One question, with the figure and the sentence that answer it from one read's result.

    `draw`, `headline`, `reading`, `undecided`, `table` and `when` take the result, and as keywords
    whatever `uses` names: a read (`cokernel`, `trait_gain`) is its result under the same settings,
    or None unless that is banked; `layers` is {layer: result} for each layer at which this read is
    banked. None of them sees an arm that a failed gate withholds, and with no arm left none is
    called. The headline and the reading say what is known, and `undecided` the rest.

    A drill-down is `about` one prefix, trait or direction. Its `query` takes the request, that
    read's banked result and the subject's name, and returns the dataset that the other functions
    take for the result. It fits nothing, and refuses a subject that the store lacks.
    """

    name: str  # the figure's name: the read's own, or that and a suffix, as in `maps-retrieval`
    read: str
    asks: str  # the question, in plain words
    draw: Callable[..., Figure | None]  # None where there is nothing to draw
    reading: Callable[..., str]  # the one or two numbers behind the answer, with intervals
    headline: Callable[..., str] | None = None  # the answer itself, in at most 15 plain words
    undecided: Callable[..., Undecided | None] | None = None
    macros: tuple[str, ...] = ()  # the variables that a paper would quote; each brings its interval
    table: Callable[..., pd.DataFrame] | None = None  # a few rows; the index is not shown
    when: Callable[..., bool] | None = None  # false leaves the card out
    uses: tuple[str, ...] = ()
    note: str = ""  # how to read the figure, where its legend is not enough
    answers: bool = False  # its headline is part of its question's answer on the overview
    order: int = 50  # within the tab, lowest first
    wide: bool = False  # the page's full width, about 1,250 pixels, instead of half
    guarded: bool = True  # false for a diagnostic, which makes no claim that a gate could withhold
    despite: tuple[str, ...] = ()  # names of gates that guard other cards of this read only
    about: Literal["prefix", "row", "trait", "direction", "feature", "cell"] | None = None
    query: Callable[[xr.Dataset, str], xr.Dataset] | None = None
    settings: Callable[[str], dict[str, Any]] | None = None  # those that a subject decides
    quotes: bool = False  # its table or hover holds corpus or generated text: exports leave it out

    @property
    def question(self) -> str:
        return core.catalog()[self.read].question

    @property
    def other_reads(self) -> set[str]:
        return set(self.uses) - {LAYERS}

    def withholding(self, result: xr.Dataset) -> list[Gate]:
        """The failed gates that bind this card."""
        failed = [gate for gate in core.gates_of(result) if gate.status == "fail"]
        return [gate for gate in failed if self.guarded and gate.name not in self.despite]

    def permitted(self, result: xr.Dataset | None) -> xr.Dataset | None:
        """The result less its withheld arms; None if nothing is left."""
        if result is not None and not is_drawable(result):
            return None
        if result is None or not (failed := {gate.arm for gate in self.withholding(result)}):
            return result
        if None in failed or "arm" not in result.dims:
            return None
        dims = [dim for dim in ("arm", "other_arm") if dim in result.dims]
        kept = result.isel({dim: ~result[dim].isin(list(failed)).values for dim in dims})
        return kept if all(kept.sizes[dim] for dim in dims) else None

    def narrowed(self, result: xr.Dataset, subject: str) -> xr.Dataset:
        """A drill-down's result for one subject, under the gates and provenance of the read's."""
        found = self.query(result, subject) if self.query else result
        return found.assign_attrs(result.attrs | found.attrs | {"subject": subject})

    def of(self, result: xr.Dataset, further: Mapping[str, Any] | None = None) -> "Content":
        """This card of one result. `further` has what is banked of `uses`."""
        further = {name: one for name, one in (further or {}).items() if one is not None}
        layers = further.get(LAYERS) or {result.attrs["settings"]["layer"]: result}
        permitted = {layer: self.permitted(layers[layer]) for layer in sorted(layers)}
        given: dict[str, Any] = {
            name: self.permitted(further.get(name)) for name in self.other_reads
        }
        given[LAYERS] = {layer: one for layer, one in permitted.items() if one is not None}
        return Content(self, result, self.permitted(result), given, self.withholding(result))


@dataclass(frozen=True)
class Content:
    """What a card may show of a result. Each part is None where it is absent or withheld."""

    card: Card
    whole: xr.Dataset  # for its gates and provenance only
    result: xr.Dataset | None
    further: Mapping[str, Any]
    withheld_by: list[Gate]

    @property
    def drawable(self) -> bool:
        return is_drawable(self.whole)

    @property
    def applies(self) -> bool:
        return self.card.when is None or self.result is None or bool(self._call(self.card.when))

    def figure(self) -> Figure | None:
        _load_bokeh_options()
        return self._call(self.card.draw)

    def headline(self) -> str | None:
        return self._call(self.card.headline)

    def reading(self) -> str | None:
        return self._call(self.card.reading)

    def undecided(self) -> Undecided | None:
        return self._call(self.card.undecided)

    def words(self) -> str:
        """All that it says, as running text."""
        return " ".join(map(str, filter(None, [self.headline(), self.reading(), self.undecided()])))

    def table(self) -> pd.DataFrame | None:
        return self._call(self.card.table)

    def _call(self, function: Callable[..., Any] | None) -> Any:
        if function is None or self.result is None:
            return None
        return function(self.result, **{name: self.further[name] for name in self.card.uses})


def is_drawable(result: xr.Dataset) -> bool:
    """False if an older version of its read made it, whose variables today's cards may not fit."""
    made = result.attrs
    if not made.get("out_of_date") or "read" not in made:
        return True
    return made["read_version"] == core.catalog()[made["read"]].version


@cache
def _load_bokeh_options() -> None:
    hv.extension("bokeh")


@cache
def cards() -> dict[str, Card]:
    """The cards of whole results by name, in the order in which they are shown."""
    return {card.name: card for card in _declared() if card.about is None}


@cache
def drilldowns() -> dict[str, Card]:
    """The cards that are about one prefix, trait or direction."""
    return {card.name: card for card in _declared() if card.about is not None}


def _declared() -> list[Card]:
    package = importlib.import_module("dashboard.figures")
    found: list[Card] = []
    for file in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        found += getattr(importlib.import_module(file.name), "CARDS", [])
    return sorted(found, key=lambda card: card.order)
