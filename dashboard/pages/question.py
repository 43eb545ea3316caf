"""The tab of one question: its cards, in a grid."""

from typing import Any

from core.jobs.request import Request
from dashboard.figures import Card, cards
from dashboard.pages.lookup import Lookup, compute_each
from dashboard.pages.markup import Markup, box, button, pane, tag
from dashboard.pages.slots import Slot
from dashboard.pages.tab import Go, Tab, stay
from dashboard.service import Service
from dashboard.view import View

# For each tab: its label, its question, and what is at stake.
QUESTIONS = {
    "q1": (
        "One object",
        "Are the four maps one object?",
        "If one linear map underlies all four, they must agree in ways that can be tested.",
    ),
    "q2": (
        "User turn",
        "What does the user turn do?",
        "A query may simply add to what the prefix sets up, or change how the prefix acts.",
    ),
    "q3": (
        "Channels",
        "What gets through to the answer?",
        "How many directions each input predicts, and which traits are set before the query.",
    ),
    "q4": (
        "Null spaces",
        "What can a map not write, or not see?",
        "Directions of the answer that a map cannot reach, and of the input that it ignores.",
    ),
    "q5": (
        "Operator",
        "What does the map do to a direction?",
        "Input and answer share a space, so a map can keep, scale, rotate or drop a direction.",
    ),
    "q6": (
        "Linearity",
        "Where does linearity end?",
        "What a linear map misses may be curvature, which can be learned, or noise, which cannot.",
    ),
    "geometry": (
        "Geometry",
        "What shape is the space of states?",
        "Angles that do not depend on coordinates, curvature, and preferences that run in circles.",
    ),
}


def cards_of(question: str) -> list[Card]:
    return [card for card in cards().values() if card.question == question]


class QuestionTab(Tab):
    def __init__(self, service: Service, view: View, go: Go = stay) -> None:
        super().__init__(service, view, go)
        self._lookups: dict[tuple[str, int], Lookup] = {}
        self.slots: list[Slot] = []
        self._compute_all = button("Compute all", self._compute, visible=False)
        head = box("head", pane(self.heading()), self._compute_all, across=True)
        self.layout = box("tab", head, *self.sections())
        self.reads = list(dict.fromkeys(slot.card.read for slot in self.slots))

    def heading(self) -> Markup:
        _, question, stake = QUESTIONS[self.view.tab]
        return tag("div.heading", tag("h1", question), tag("p", stake))

    def sections(self) -> list[Any]:
        return [self.grid(cards_of(self.view.tab))]

    def grid(self, shown: list[Card]) -> Any:
        slots = [Slot(card, self.view, self.lookup) for card in shown]
        self.slots += slots
        if len(halves := [slot for slot in slots if not slot.card.wide]) % 2:
            halves[-1].layout.css_classes = [
                *halves[-1].layout.css_classes,
                "wide",
            ]  # leave no hole
        return box("cards", *(slot.layout for slot in slots))

    def lookup(self, read: str, layer: int) -> Lookup:
        """Cards of one read share its lookup."""
        if (read, layer) not in self._lookups:
            settings = self.view.having(layer=layer).settings
            self._lookups[read, layer] = Lookup(self.service, self.view.store.name, read, settings)
        return self._lookups[read, layer]

    def prepare(self) -> list[Request]:
        """What its cards show, in the order in which to compute it. This may read files."""
        for lookup in self._lookups.values():
            lookup.prepare()
        asked = dict.fromkeys(slot.lookup.request for slot in self.slots)
        return [request for request in asked if request]

    async def refresh(self) -> None:
        for slot in self.slots:
            await slot.refresh()
        wanting = {slot.lookup for slot in self.slots if slot.lookup.wanting}
        self._compute_all.visible = len(wanting) > 1

    def _compute(self) -> None:
        compute_each(slot.lookup for slot in self.slots)
