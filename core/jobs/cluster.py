"""The dask cluster that jobs run on."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import dask
import distributed

from core.numerics.device import gpu_count

MOST_CPU_WORKERS = 4
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def cores() -> int:
    """The cores that a local cluster may use: `OMP_NUM_THREADS`, else all."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdigit() and int(given) else dask.system.CPU_COUNT


def cpu_workers() -> int:
    """How many workers share the cores of a local cluster; 0 where GPUs have one each."""
    return 0 if gpu_count() else min(cores(), MOST_CPU_WORKERS)


@contextmanager
def connected(scheduler: str | None) -> Iterator[distributed.Client]:
    """A client of the scheduler at this address, or else of a new local cluster."""
    with ExitStack() as stack:
        target = scheduler or stack.enter_context(_local_cluster())
        try:
            client = distributed.Client(target, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"No dask scheduler answers at {scheduler}. Check the address. ({error})"
            ) from None
        yield stack.enter_context(closing(client))


@contextmanager
def _local_cluster() -> Iterator[distributed.LocalCluster]:
    """It listens on loopback alone, under a temporary TLS key, so that other users of the
    machine cannot submit code. Each worker may use every core."""
    threads = {name: os.environ.get(name, str(cores())) for name in THREAD_VARIABLES}
    settings = {
        "distributed.nanny.pre-spawn-environ": threads,
        # Or a worker that is down 15 s after any death of its own is closed for good.
        "distributed.deploy.lost-worker-timeout": "3650 days",
        "distributed.scheduler.allowed-failures": 0,  # a task that killed a worker would again
        "distributed.scheduler.worker-ttl": None,  # LAPACK can hold the GIL for minutes
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings), _started() as cluster:
        yield cluster


def _started() -> distributed.LocalCluster:
    return distributed.LocalCluster(
        n_workers=cpu_workers() or gpu_count(),
        threads_per_worker=1,
        preload=["core.jobs.niceness"],
        memory_limit=0,  # tasks keep to the memory budget themselves
        host="127.0.0.1",
        security=True,
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
