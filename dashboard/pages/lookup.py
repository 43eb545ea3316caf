"""What one page knows about one read under one set of settings."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import xarray as xr

from core.jobs.queue import Job
from core.jobs.request import Request
from dashboard.service import Service
from data import Refusal

log = logging.getLogger(__name__)


class Lookup:
    """After `prepare` and `update`: a `result`, a `job` at work on one, a `problem`, or none."""

    def __init__(
        self, service: Service, store: str, read: str, settings: Mapping[str, Any]
    ) -> None:
        self._service = service
        self._request = partial(service.request, store, read, **settings)
        self.request: Request | None = None
        self.result: xr.Dataset | None = None
        self.job: Job | None = None
        self.looking = False  # the store is being hashed, and a result may yet turn up
        self.seconds: float | None = None
        self.problem = ""
        self._ended: list[Job] | None = None

    def prepare(self) -> None:
        """Check the request against the store. This may read files."""
        try:
            self.request = self._request()
        except Refusal as refusal:
            self.problem = str(refusal)

    @property
    def wanting(self) -> bool:
        """Whether Compute would start something."""
        return bool(self.request) and self.job is None and not self._settled

    @property
    def _settled(self) -> bool:
        return self.result is not None and not self.result.attrs["out_of_date"]

    def compute(self) -> None:
        if self.request and self.wanting:
            try:
                self._service.compute(self.request)
            except Refusal as refusal:
                self.problem = str(refusal)

    async def update(self, shown: bool = True) -> None:
        """Look at the disk at first, and again whenever any job has ended, since one read may
        bank another. Only what is `shown` in its own right is worth hashing a store for."""
        if self.request is None or self._settled:
            self.job = None
            return
        ended = [job for job in self._service.queue.jobs() if job.ended.is_set()]
        if ended != self._ended:
            await asyncio.to_thread(self._load, self.request, shown)
            self._ended = ended
        job, look = self._service.queue.job_for(self.request), self._service.look_for(self.request)
        self.job = None if job in ended or self._settled else job
        self.looking = look is not None and look not in ended and not look.ended.is_set()
        if (last := job or look) and last.error and not self._settled:
            self.problem = str(last.error)

    def _load(self, request: Request, shown: bool) -> None:
        try:
            self.result, self.problem = self._service.find(request, look=shown), ""
            if shown and self.result is None and self._ended is None:
                self.seconds = self._service.seconds(request)
        except Exception as error:
            self.problem = explained(error)


def compute_each(lookups: Iterable[Lookup]) -> None:
    for lookup in lookups:
        lookup.compute()


def explained(error: Exception) -> str:
    """A refusal's own words. Anything else is a fault, and is logged."""
    if isinstance(error, Refusal):
        return str(error)
    log.error("A card failed", exc_info=error)
    return f"{type(error).__name__}: {error}"
