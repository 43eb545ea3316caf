"""The overview: the six answers in plain sentences, and beneath them what they stand on."""

from typing import Any

from core.jobs.request import Request
from dashboard.figures import counted
from dashboard.pages.markup import Markup, box, pane, tag
from dashboard.pages.question import QUESTIONS, QuestionTab, cards_of
from dashboard.pages.slots import AnswerSlot


class OverviewTab(QuestionTab):
    def heading(self) -> Markup:
        store = self.view.store
        tables = [("prefix", "prefixes"), ("query", "queries"), ("trait", "traits")]
        facts = [
            f"Model: {store.attrs.get('model', 'not recorded')}",
            f"{counted(store.n_rows, 'row')} of width {store.dim:,}",
            *(counted(store.sizes[one], one, many) for one, many in tables if one in store.sizes),
        ]
        title = "How does the state before an answer shape the answer?"
        return tag("div.heading", tag("h1", title), tag("p", " · ".join(facts)))

    def sections(self) -> list[Any]:
        answers = [
            AnswerSlot(card, self.view, self.lookup, self._link(question))
            for question in QUESTIONS
            if question != "geometry"
            for card in cards_of(question)
            if card.answers
        ]
        self.slots += answers
        arms = (
            "Four inputs predict each answer's state: the context (prefix and query together), "
            "the prefix's end, the bare query, and the prefix's context averaged over its queries."
        )
        return [
            box("answers", *(slot.layout for slot in answers)),
            pane(tag("div.heading.section", tag("h2", "The four maps"), tag("p", arms))),
            self.grid(cards_of("foundation")),
        ]

    def _link(self, question: str) -> Markup:
        link = tag("a", QUESTIONS[question][1], href=self.view.at(question).search)
        return tag("header", tag("span.mark", question.upper()), tag("h3", link))

    def prepare(self) -> list[Request]:
        """The maps, then the reads that are quick, then those that can be slow."""
        return sorted(
            super().prepare(),
            key=lambda request: (request.read_name != "maps", request.read.seconds is not None),
        )
