"""Preloaded by each local worker, so that its jobs give way to the server's pages."""

import os
from contextlib import suppress
from pathlib import Path

NICENESS = 19


def dask_setup(worker: object) -> None:
    """Linux keeps a priority for each thread, and BLAS has started its own by now."""
    for thread in (0, *(int(task.name) for task in Path("/proc/self/task").glob("*"))):
        with suppress(ProcessLookupError):  # it has ended
            os.setpriority(os.PRIO_PROCESS, thread, NICENESS)
