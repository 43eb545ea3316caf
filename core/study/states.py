"""Activations as the fits see them: centred, on the device, and within the memory budget."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from core.numerics.device import Array, Device, add_by, to_numpy
from core.numerics.threads import prefetched
from data.results.bank import gigabytes

ORIGIN_VALUES = 2**23
# Narrow states are often projected on many more directions than they have.
MOST_BLOCK_ROWS = 8192
# With fewer values than this, a task spends its time in Python, which threads cannot share.
LEAST_PARALLEL_VALUES = 2**20


_device_share: ContextVar[float] = ContextVar("device share", default=math.inf)


@cache
def _machine_bytes() -> int:
    return psutil.virtual_memory().total


def memory_budget() -> int:
    """The bytes that one task may hold: `EPS_MEMORY_GB`, else half of the machine's memory, and
    on a GPU no more than half of what was free there."""
    return int(min(gigabytes("EPS_MEMORY_GB", _machine_bytes() / 2), _device_share.get()))


@contextmanager
def working_on(device: Device, kept_bytes: int = 0) -> Iterator[None]:
    """Budget by this device's free memory, as it was when the outermost task began. What earlier
    tasks have kept there counts as free."""
    outer = _device_share.get()
    token = _device_share.set((device.free_bytes + kept_bytes) / 2 if math.isinf(outer) else outer)
    try:
        with device.refusing_when_full():
            yield
    finally:
        _device_share.reset(token)


@contextmanager
def shared_between(parts: int) -> Iterator[None]:
    """Budget by 1/parts of the memory: for loading the states of many stores or layers at once."""
    token = _device_share.set(memory_budget() / parts)
    try:
        yield
    finally:
        _device_share.reset(token)


def _batch_bytes() -> int:
    return min(memory_budget() // 32, 2**27)


def batch_size(width: int) -> int:
    """So few rows that a few (rows, width) arrays take a small part of the budget."""
    return max(16, _batch_bytes() // (8 * max(width, 1)))


def batches(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """The rows in runs, each short enough for a few (run, width) arrays."""
    size = min(batch_size(width), MOST_BLOCK_ROWS)
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


def is_held(shape: tuple[int, int], device: Device) -> bool:
    """Whether states of this shape fit in their share of the memory budget."""
    return shape[0] * shape[1] * np.dtype(device.precision).itemsize <= memory_budget() // 5


def most_parallel(shape: tuple[int, int], device: Device) -> int:
    """How many folds or refits of states of this shape are worth running at once, and fit."""
    if device.name != "cpu" or shape[0] * shape[1] < LEAST_PARALLEL_VALUES:
        return 1
    matrices = 10 * shape[1] ** 2 * np.dtype(device.precision).itemsize
    return max(1, memory_budget() // 2 // (matrices + 3 * _batch_bytes()))


class States:
    """An (n, d) matrix less its `origin`, so that a large offset costs no precision.

    It is held on the device if it fits in a fifth of the memory budget. Otherwise it stays in a
    mapped file, from which `take` reads just the rows that are asked for: the given array's own, or
    an unnamed one in `scratch` for blocks.
    """

    def __init__(
        self,
        blocks: Iterable[np.ndarray] | np.ndarray,
        shape: tuple[int, int],
        device: Device,
        scratch: Path,
    ) -> None:
        self.shape, self.device = shape, device
        self._held: Array | None = None
        self.origin, runs = _origin([blocks] if isinstance(blocks, np.ndarray) else blocks, shape)
        if is_held(shape, device):
            self._held, start = device.zeros(*shape), 0
            for block in runs:
                own = self._held[start : start + len(block)]
                if device.name == "cpu" and block.itemsize <= own.itemsize:
                    np.subtract(block, self.origin.astype(own.dtype), out=own)
                else:
                    own[:] = self._centred(block)
                start += len(block)
        else:
            self._mapped = blocks if isinstance(blocks, np.ndarray) else spilt(runs, shape, scratch)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dim(self) -> int:
        return self.shape[1]

    @property
    def nbytes(self) -> int:
        """What it holds in memory."""
        return 0 if self._held is None else self._held.nbytes

    def take(self, rows: np.ndarray) -> Array:
        """A fresh (len(rows), d) array of these rows, less the origin."""
        if self._held is not None:
            return self._held[self.device.put(rows)]
        return self._centred(self._mapped[rows])

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
        """(some of the rows, their states), until all of `rows` have been given, in order."""
        runs = list(batches(rows, self.dim))
        if self._held is not None or self.device.name == "cpu":
            return ((run, self.take(run)) for run in runs)
        return zip(
            runs, map(self._centred, prefetched(self._mapped[run] for run in runs)), strict=True
        )

    def column(self, index: int) -> np.ndarray:
        if self._held is not None:
            return to_numpy(self._held[:, index])
        return self._mapped[:, index] - self.origin[index]

    def sum_by(self, rows: np.ndarray, codes: np.ndarray, n_codes: int) -> Array:
        """Sums (n_codes, d) of the states at `rows` that share a code. `codes` is per store row."""
        total = self.device.zeros(n_codes, self.dim)
        for batch, block in self.blocks(rows):
            add_by(total, block, codes[batch])
        return total

    def mean(self, rows: np.ndarray) -> Array:
        xp = self.device.xp
        total = sum(xp.sum(block, axis=0, dtype=xp.float64) for _, block in self.blocks(rows))
        return self.device.put(total / len(rows))

    def raw(self, centred: Array) -> np.ndarray:
        """Back in the store's own coordinates, as float64 on the host."""
        return to_numpy(centred).astype(np.float64) + self.origin

    def _centred(self, block: np.ndarray) -> Array:
        dtype = np.promote_types(block.dtype, self.device.precision)
        if self.device.name == "cpu":
            return self.device.put(np.subtract(block, self.origin.astype(dtype), dtype=dtype))
        # Sent at its stored precision, which is often half the bytes.
        moved, origin = (
            self.device.xp.asarray(np.require(one, None, ["C", "W"]), device=self.device.torch_name)
            for one in (block, self.origin.astype(dtype))
        )
        return self.device.put(moved - origin)


def _origin(
    blocks: Iterable[np.ndarray], shape: tuple[int, int]
) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """The median of a sample of the first rows, and all of the blocks again.

    It is a stored value, so subtracting it is exact or nearly. Cached fits are relative to it, so
    it must not depend on how the rows were cut into blocks.
    """
    rest = iter(blocks)
    head: list[np.ndarray] = []
    count = min(shape[0], ORIGIN_VALUES // max(shape[1], 1))
    while sum(len(block) for block in head) < count:
        head.append(next(rest))
    first = np.concatenate([block[:count] for block in head])[: count : max(1, count // 64)]
    sample = np.sort(first.astype(np.float64), axis=0)
    return sample[len(sample) // 2], itertools.chain(head, rest)


def spilt(blocks: Iterable[np.ndarray], shape: tuple[int, int], scratch: Path) -> np.ndarray:
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
        file.flush()
        return np.memmap(file, block.dtype, "r", shape=shape).view(np.ndarray)
