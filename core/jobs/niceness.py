"""Preloaded by each local worker, so that its jobs give way to the server's pages."""

import os

NICENESS = 10


def dask_setup(worker: object) -> None:
    os.nice(NICENESS)
