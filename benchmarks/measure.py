"""Time and peak memory of one function, in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    value: Any
    seconds: float
    gigabytes: float


def _timed(function: Callable[..., Any], *arguments: Any) -> Measured:
    started = time.perf_counter()
    value = function(*arguments)
    seconds = time.perf_counter() - started
    # Linux's high-water mark. Unlike getrusage's, it is not inherited from the parent.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return Measured(value, seconds, int(status["VmHWM"].split()[0]) * 1024 / 1e9)


def measured(function: Callable[..., Any], *arguments: Any) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, function, *arguments).result()
