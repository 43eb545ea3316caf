"""A card's place on a page: empty, then waiting, then filled."""

from collections.abc import Callable
from typing import Any

import panel as pn

import core
from core.jobs.queue import Job
from dashboard.figures import Card, arm_phrase, counted
from dashboard.figures.kit.card import LAYERS, Content
from dashboard.figures.kit.looks import ARM_LOOKS
from dashboard.pages import gates
from dashboard.pages.card import card_frame, card_title, drawn, out_of_date
from dashboard.pages.lookup import Lookup, compute_each, explained
from dashboard.pages.markup import Markup, button, joined, pane, tag
from dashboard.view import View

LONG_SECONDS = 60
FASTER_BASIS = 64
LookupOf = Callable[[str, int], Lookup]


class Slot:
    """Draws itself again only when what it shows has changed."""

    def __init__(self, card: Card, view: View, lookup_of: LookupOf) -> None:
        self.card, self.view = card, view
        layer, names = view.settings["layer"], card.uses - {LAYERS}
        self.lookup = lookup_of(card.read, layer)
        self.reads = {name: lookup_of(name.replace("_", "-"), layer) for name in sorted(names)}
        layers = view.store.layers if LAYERS in card.uses else []
        self.layers = {one: lookup_of(card.read, one) for one in layers}
        self._status = pane()
        self._drawn: tuple[Any, ...] | None = None
        self.layout = self._frame(pane(self._title(), tag("div.state.blank")))

    async def refresh(self) -> None:
        lookup, others = self.lookup, [*self.reads.values(), *self.layers.values()]
        await lookup.update()
        for other in others if lookup.result is not None else []:
            await other.update(shown=False)
        state = tuple((id(one.result), one.wanting) for one in (lookup, *others))
        if state != self._drawn:
            self._drawn = state
            self._status.object = self._status_now()
            self.layout.objects = await self._parts()
        self._status.object = self._status_now()

    def _frame(self, *parts: Any) -> pn.Column:
        return card_frame(self.card, *parts)

    def _title(self) -> Markup:
        return card_title(self.card)

    async def _parts(self) -> list[Any]:
        lookup = self.lookup
        if lookup.result is None:
            offer = [button("Compute", lookup.compute)] if lookup.wanting else []
            return [pane(self._title()), self._status, *offer]
        further: dict[str, Any] = {name: one.result for name, one in self.reads.items()}
        further[LAYERS] = {
            n: one.result for n, one in self.layers.items() if one.result is not None
        }
        try:
            return await self._filled(self.card.of(lookup.result, further))
        except Exception as error:
            return [pane(self._title(), _state("failed", "This card failed", explained(error)))]

    async def _filled(self, content: Content) -> list[Any]:
        self.layout.visible = content.applies
        if not content.applies:
            return []
        *body, foot = (await drawn(content)).parts()
        offers = [button("Compute again", self.lookup.compute)] if self.lookup.wanting else []
        if absent := [one for one in self.layers.values() if one.wanting and one.result is None]:
            label = f"Compute {counted(len(absent), 'more layer')}"
            offers.append(button(label, lambda: compute_each(absent)))
        return [*body, self._status, *offers, foot]

    def _status_now(self) -> Markup:
        lookup = self.lookup
        if lookup.result is not None:
            lookups = [lookup, *self.layers.values()]
            if job := next((one.job for one in lookups if one.job), None):
                return progress(job)
            return joined(tag("p.note.partly", p) for p in {one.problem for one in lookups} if p)
        if lookup.job:
            return progress(lookup.job)
        if lookup.request is None:
            return _state("idle", "This store cannot answer that", lookup.problem)
        if lookup.problem:
            return _state("failed", "This could not be computed", lookup.problem)
        if lookup.looking:
            return _state("idle", "Looking for a banked result", "The store is being read.")
        return _state("idle", "Not computed for these settings", self._estimate())

    def _estimate(self) -> Markup | None:
        if (seconds := self.lookup.seconds) is None:
            return None
        view, faster = self.view, []
        if seconds > LONG_SECONDS and not view.settings["quick"]:
            faster.append(tag("a", "quick effort", href=view.having(quick=True).search))
        if seconds > LONG_SECONDS and view.settings["basis"] == "ambient":
            smaller = view.having(basis=FASTER_BASIS).search
            faster.append(tag("a", f"the top {FASTER_BASIS} answer components", href=smaller))
        either = Markup(" or ".join(faster))
        offer = [" For a faster look, try ", either, "."] if faster else []
        return joined([f"It takes about {duration(seconds)} on two CPU cores.", *offer])


class AnswerSlot(Slot):
    """A question's answer on the overview: a card's reading and gates, without its figure."""

    def __init__(self, card: Card, view: View, lookup_of: LookupOf, heading: Markup) -> None:
        self._heading = heading
        super().__init__(card, view, lookup_of)

    def _frame(self, *parts: Any) -> pn.Column:
        frame = card_frame(self.card, *parts)
        frame.css_classes = ["card", "answer", f"answer-{self.card.question}"]
        return frame

    def _title(self) -> Markup:
        return self._heading

    async def _filled(self, content: Content) -> list[Any]:
        reading = content.reading()
        body = pane(
            self._heading,
            tag("p.reading", reading) if reading else None,
            gates.withheld(content.withheld_by, everything=content.result is None),
            out_of_date(content),
        )
        return [body, pane(gates.gate_list(core.gates_of(content.whole)), css_classes=["foot"])]


def _state(kind: str, title: str, detail: Any) -> Markup:
    return tag(f"div.state.{kind}", tag("b", title), detail)


def progress(job: Job) -> Markup:
    begun = job.state == "running" or job.fraction > 0
    detail = step_of(job) if job.state == "running" else "This fills in by itself."
    return _state("working", "Computing" if begun else "Queued", joined([detail, bar_of(job)]))


def bar_of(job: Job) -> Markup:
    return tag("progress", value=f"{job.fraction:.2f}", max=1, aria_label="Progress")


def step_of(job: Job) -> str:
    """The running task's name and its arm, without its other arguments."""
    name, *arguments = job.step.split(" · ")
    return ", ".join(
        [name.capitalize(), *(arm_phrase(one) for one in arguments if one in ARM_LOOKS)]
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return counted(max(5, 5 * round(seconds / 5)), "second")
    if seconds < 5400:
        return counted(round(seconds / 60), "minute")
    return counted(round(seconds / 3600), "hour")
