"""The dask cluster that jobs run on."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import dask
import distributed

from core.numerics.device import Device, gpu_count
from core.numerics.threads import cores

ANY_GPU = ("auto", "cuda")
MOST_CPU_WORKERS = 4
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def cpu_workers(device: str = "auto") -> int:
    """How many workers share the cores of a local cluster; 0 where they compute on GPUs."""
    return min(cores(), MOST_CPU_WORKERS) if Device.named(device).is_cpu else 0


def local_workers(device: str) -> int:
    """A GPU has one worker. `auto` and `cuda` use every GPU, and `cuda:N` just that one."""
    return cpu_workers(device) or (gpu_count() if device in ANY_GPU else 1)


@contextmanager
def cluster_client(scheduler: str | None, device: str = "auto") -> Iterator[distributed.Client]:
    """A client of the scheduler at this address, or else of a new local cluster for `device`."""
    with ExitStack() as stack:
        target = scheduler or stack.enter_context(_local_cluster(local_workers(device)))
        # A local cluster is there for certain, but on a busy machine it can be slow to answer.
        patience = 10 if scheduler else 120
        try:
            client = distributed.Client(target, set_as_default=False, timeout=patience)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"No dask scheduler answers at {scheduler}. Check the address. ({error})"
            ) from None
        yield stack.enter_context(closing(client))


@contextmanager
def _local_cluster(n_workers: int) -> Iterator[distributed.LocalCluster]:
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
    with dask.config.set(settings), _started(n_workers) as cluster:
        yield cluster


def _started(n_workers: int) -> distributed.LocalCluster:
    return distributed.LocalCluster(
        n_workers=n_workers,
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
