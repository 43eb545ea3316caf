"""A table's entries, and those of them that the view selects."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from core.drilldown.listing import Listing
from core.protocol.settings import RowFilter
from dashboard.pages.explore.words import conditions_in
from dashboard.pages.lookup import Lookup
from dashboard.view import View
from data import Refusal


@dataclass(frozen=True)
class Selection:
    """`conditions` is None where the view's do not fit the table, and so are not applied."""

    whole: Listing
    chosen: Listing
    conditions: tuple[RowFilter, ...] | None


class Source:
    """Makes its listing once for the cards that share it, and again when a result arrives.

    `noun` and `plural` name an entry; the column `noun` holds the subject that it opens.
    """

    def __init__(
        self, noun: str, plural: str, lookups: Sequence[Lookup], make: Callable[[], Listing]
    ) -> None:
        self.noun, self.plural, self.lookups, self._make = noun, plural, lookups, make
        self._made: tuple[list[int], Listing] | None = None
        self._selected: tuple[tuple[object, ...], Selection] | None = None

    @property
    def whole(self) -> Listing:
        results = [id(one.result) for one in self.lookups]
        if self._made is None or self._made[0] != results:
            self._made = results, self._make()
        return self._made[1]

    def selection(self, view: View) -> Selection:
        whole, words = self.whole, view.focus.get("search", "")
        key = (id(whole), words, view.focus.get("only"))
        if self._selected is None or self._selected[0] != key:
            met, conditions = whole, None
            with suppress(Refusal):  # the tab gives notice of it
                met = whole.where((given := conditions_in(view.focus, "only")) or ())
                conditions = given
            self._selected = key, Selection(whole, met.searched(words), conditions)
        return self._selected[1]
