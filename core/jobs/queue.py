"""A queue of requests, worked off on a dask cluster one task per worker, most urgent first.

Dask cannot reorder what it has been given, so it is given only as much as it can start.
"""

import atexit
import functools
import logging
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import distributed

from core.jobs import worker
from core.jobs.cluster import connect, cores, cpu_workers
from core.jobs.request import Request
from data import Refusal

State = Literal["queued", "running", "done", "failed", "cancelled"]
MOST_WAITING = 200
MOST_REMEMBERED = 500
POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


class JobFailed(Refusal):
    """The work broke off; unlike other refusals, this says nothing about the request."""


@dataclass(eq=False)
class Job:
    """One request's progress. Anyone may read it; only the queue writes it."""

    request: Request
    priority: int
    look_only: bool
    outcome: State | None = None
    active: bool = False
    fraction: float = 0.0
    step: str = ""
    error: Refusal | None = None
    ended: threading.Event = field(default_factory=threading.Event)
    remaining: list[worker.Planned] | None = None  # None until it has been planned
    n_tasks: int = 0

    @property
    def state(self) -> State:
        return self.outcome or ("running" if self.active else "queued")

    @property
    def keys(self) -> list[str]:
        """What it still waits for: its plan, then the tasks in it."""
        return [f"plan-{id(self)}"] if self.remaining is None else [t.key for t in self.remaining]


class JobQueue:
    """Equal requests share one job, and jobs share their common tasks. Safe from any thread."""

    def __init__(self, scheduler: str | None = None) -> None:
        self._scheduler = scheduler
        self._topic = f"eps-progress-{uuid.uuid4().hex}"
        self._jobs: list[Job] = []
        self._running: dict[str, Any] = {}  # key -> future; a future's own key is its run id
        self._running_alone: str | None = None
        self._cpu_workers = 0
        self._stopping: set[str] = set()
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._closed = False
        self._client: Any = None
        self._thread: threading.Thread | None = None

    def submit(self, request: Request, priority: int = 0, look_only: bool = False) -> Job:
        """Queue a request, or join the job that has it and raise that job's priority.

        With `look_only` the store is hashed and nothing is computed, after which `Request.find`
        sees whatever was banked for a copy of it.
        """
        with self._lock:
            live = self._live()
            job = next((j for j in live if (j.request, j.look_only) == (request, look_only)), None)
            if job is None:
                if len(live) >= MOST_WAITING:
                    raise Refusal(f"{MOST_WAITING} jobs are already waiting. Try again later.")
                job = Job(request, priority, look_only)
                ended = [j for j in self._jobs if j.ended.is_set()]
                self._jobs = [*ended[-MOST_REMEMBERED:], *live, job]
            job.priority = max(job.priority, priority)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="eps jobs", daemon=True)
                self._thread.start()
        self._wake.set()
        return job

    def jobs(self) -> list[Job]:
        with self._lock:
            return list(self._jobs)

    def job_for(self, request: Request) -> Job | None:
        """The latest job that computes this request."""
        return next(
            (j for j in reversed(self.jobs()) if j.request == request and not j.look_only), None
        )

    def cancel(self, job: Job) -> None:
        """End the job now. Its running task stops at its next step, unless another job needs it."""
        with self._lock:
            self._end(job, "cancelled")
        self._wake.set()

    def close(self) -> None:
        """Cancel everything, and stop a local cluster."""
        self._closed = True
        for job in self.jobs():
            self.cancel(job)
        if thread := self._thread:
            thread.join()

    def _live(self) -> list[Job]:
        return [job for job in self._jobs if not job.ended.is_set()]

    def _end(self, job: Job, state: State, error: Refusal | None = None) -> None:
        if not job.ended.is_set():
            job.outcome, job.error = state, error
            job.fraction = 1.0 if state == "done" else job.fraction
            job.ended.set()

    def _serve(self) -> None:
        """The queue's thread. If the cluster is lost, its jobs fail and the next one retries."""
        try:
            self._cpu_workers = 0 if self._scheduler else cpu_workers()
            self._client = connect(self._scheduler)
            atexit.register(self.close)  # after dask's own handlers, so that it runs before them
            self._client.subscribe_topic(self._topic, self._on_progress)
            while not self._closed:
                self._wake.clear()
                self._advance()
                self._wake.wait(POLL_SECONDS)
            self._stop_unwanted()
            error = None
        except Exception as lost:
            error = _explained(lost)
        client, self._client = self._client, None
        with self._lock:
            for job in self._live():
                self._end(job, "failed", error)
            self._running, self._thread = {}, None
        if client is not None:
            cluster = client.cluster
            client.close()
            if cluster is not None:
                cluster.close()

    def _advance(self) -> None:
        for key, future in list(self._running.items()):
            if future.done():
                self._collect(key, future)
        self._stop_unwanted()
        if self._live():
            free = sum(self._client.nthreads().values()) - len(self._running)
            with self._lock:
                while free > 0 and self._running_alone not in self._running and self._start_next():
                    free -= 1

    def _collect(self, key: str, future: Any) -> None:
        value, error = None, None
        try:
            value = future.result()
        except Exception as raised:
            error = raised
        self._stopping.discard(future.key)
        with self._lock:
            del self._running[key]
            for job in [job for job in self._live() if key in job.keys]:
                job.active = False
                if isinstance(error, worker.Cancelled):
                    continue  # it was asked for again while it was stopping, so it runs again
                if error is not None:
                    self._end(job, "failed", _explained(error))
                elif job.remaining is None:
                    job.remaining = [] if job.look_only else list(value or [])
                    job.n_tasks = len(job.remaining)
                else:
                    job.remaining = [task for task in job.remaining if task.key != key]
                    job.fraction = 1 - len(job.remaining) / job.n_tasks
                if job.remaining == []:
                    self._end(job, "done")

    def _stop_unwanted(self) -> None:
        wanted = {key for job in self._live() for key in job.keys}
        for key, future in self._running.items():
            if key not in wanted and future.key not in self._stopping:
                self._stopping.add(future.key)
                distributed.Event(future.key, self._client).set()

    def _start_next(self) -> bool:
        for job in sorted(self._live(), key=lambda job: -job.priority):
            keys = job.keys
            if job.remaining is None and keys[0] not in self._running:
                return self._start(keys[0], "reading the store", worker.plan, job.request)
            for planned in job.remaining or []:
                if planned.key not in self._running and not set(planned.after) & set(keys):
                    return self._start_task(job, planned)
        return False

    def _start_task(self, job: Job, planned: worker.Planned) -> bool:
        """On a local CPU, small tasks share the cores, and a large one waits to have them all."""
        alone = self._cpu_workers and planned.large
        if alone and self._running:
            return False
        threads = cores() // self._cpu_workers if self._cpu_workers and not alone else None
        self._running_alone = planned.key if alone else None
        return self._start(
            planned.key, planned.task.label, worker.run, job.request, planned.task, threads
        )

    def _start(self, key: str, label: str, function: Callable[..., Any], *arguments: Any) -> bool:
        run_id = f"eps-{uuid.uuid4().hex}"
        work = functools.partial(function, *arguments, self._topic, run_id)
        self._running[key] = self._client.submit(work, key=run_id)
        self._running[key].add_done_callback(lambda _: self._wake.set())
        self._show(key, label, 0.0)
        return True

    def _on_progress(self, event: tuple[float, list[Any]]) -> None:
        """Runs on dask's event loop, which must never wait for the lock."""
        run_id, label, fraction = event[1]
        for key, future in list(self._running.items()):
            if future.key == run_id:
                self._show(key, label, fraction)

    def _show(self, key: str, label: str, fraction: float) -> None:
        for job in self._live():
            if key in job.keys:
                job.active, job.step = True, label or job.step
                if job.remaining:
                    job.fraction = max(
                        job.fraction, 1 - (len(job.remaining) - 0.95 * fraction) / job.n_tasks
                    )


def _explained(error: BaseException) -> Refusal:
    """Any failure, as one message for a person."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, distributed.KilledWorker):
        return JobFailed("The worker died, most often for want of memory. Lower EPS_MEMORY_GB.")
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return JobFailed("The device ran out of memory. Lower EPS_MEMORY_GB, or use another.")
    if not isinstance(error, OSError):
        log.error("A job failed", exc_info=error)
    return JobFailed(f"{type(error).__name__}: {error}")
