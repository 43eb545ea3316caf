"""The jobs tab: what is running, waiting and done, for everyone on this server."""

from functools import partial
from typing import Any

from core.jobs.queue import Job
from core.jobs.request import Request
from dashboard.pages.markup import Markup, box, button, pane, tag
from dashboard.pages.slots import bar_of, step_of
from dashboard.pages.tab import Go, Tab, stay
from dashboard.service import Service
from dashboard.view import View

MOST_ENDED_SHOWN = 40
CHIPS = {
    "running": "busy",
    "queued": "plain",
    "done": "pass",
    "failed": "fail",
    "cancelled": "plain",
}


class JobsTab(Tab):
    def __init__(self, service: Service, view: View, go: Go = stay) -> None:
        super().__init__(service, view, go)
        self._rows: dict[Job, Any] = {}
        self._list = box("card jobs")
        self._empty = pane(tag("p.note", "Nothing has been computed since the server started."))
        about = "Everyone on this server shares one queue. Closing the page stops nothing."
        heading = pane(tag("div.heading", tag("h1", "Jobs"), tag("p", about)))
        self.layout = box("tab", box("head", heading), self._list)

    def prepare(self) -> list[Request]:
        return []

    async def refresh(self) -> None:
        jobs = [job for job in self.service.queue.jobs() if not job.look_only or job.error]
        live = [job for job in jobs if not job.ended.is_set()]
        ended = [job for job in reversed(jobs) if job not in live][:MOST_ENDED_SHOWN]
        live.sort(key=lambda job: (job.state != "running", -job.priority))
        ended.sort(key=lambda job: job.state != "failed")
        self._rows = {job: self._rows.get(job) or self._row(job) for job in [*live, *ended]}
        for job, (text, cancel) in self._rows.items():
            text.object, cancel.visible = self._line(job), job in live
        if (rows := list(self._rows.values()) or [self._empty]) != self._list.objects:
            self._list.objects = rows

    def _row(self, job: Job) -> Any:
        return box(
            "job",
            pane(align="center"),
            button("Cancel", partial(self.service.queue.cancel, job)),
            across=True,
        )

    def _line(self, job: Job) -> Markup:
        request, state = job.request, job.state
        changed = request.settings.model_dump(exclude_defaults=True, exclude={"layer", "arms"})
        settings = [f"layer {request.settings.layer}", *(f"{k} {v}" for k, v in changed.items())]
        return tag(
            "div.line",
            tag("span", tag(f"span.chip.{CHIPS[state]}", state.capitalize())),
            tag("b", request.read_name),
            tag("span.muted", " · ".join([request.store_name, *settings])),
            tag("span.muted", bar_of(job), step_of(job))
            if state == "running"
            else tag("span.partly", job.error),
        )
