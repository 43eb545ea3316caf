"""Activations as the fits see them: centred, on the device, and within the memory budget."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import psutil

from core.numerics.device import Array, Device, add_by, to_numpy
from data.bank import gigabytes


def memory_budget() -> int:
    """The bytes that one task may hold: `EPS_MEMORY_GB`, else half of the machine's memory."""
    return gigabytes("EPS_MEMORY_GB", psutil.virtual_memory().total / 2)


def batches(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """`rows` in runs so short that a few (run, width) arrays take a small part of the budget."""
    size = max(16, min(memory_budget() // 32, 2**27) // (8 * width))
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


class States:
    """An (n, d) matrix less its `origin`, so that a large offset costs no precision.

    It is held on the device if it fits in a fifth of the memory budget. Otherwise it is decoded
    once to an unnamed file, from which `take` reads just the rows that are asked for.
    """

    def __init__(
        self, blocks: Iterable[np.ndarray], shape: tuple[int, int], device: Device, scratch: Path
    ) -> None:
        self.shape, self.device = shape, device
        self._held: Array | None = None
        if shape[0] * shape[1] * np.dtype(device.precision).itemsize <= memory_budget() // 5:
            self._held = device.zeros(*shape)
        else:
            scratch.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (lives as long as self)
        start = 0
        for block in blocks:
            if start == 0:
                self._dtype = block.dtype
                # The median of a sample is a stored value, so subtracting it is exact or nearly.
                sample = np.sort(block[:: max(1, len(block) // 64)].astype(np.float64), axis=0)
                self.origin = sample[len(sample) // 2]
            if self._held is None:
                block.tofile(self._file)
            else:
                self._held[start : start + len(block)] = self._centred(block)
            start += len(block)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dim(self) -> int:
        return self.shape[1]

    def take(self, rows: np.ndarray) -> Array:
        """A fresh (len(rows), d) array of these rows, less the origin."""
        if self._held is not None:
            return self._held[self.device.put(rows)]
        self._file.flush()
        return self._centred(np.memmap(self._file, self._dtype, "r", shape=self.shape)[rows])

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Array]]:
        """(some of the rows, their states), until all of `rows` have been given, in order."""
        for batch in batches(rows, self.dim):
            yield batch, self.take(batch)

    def column(self, index: int) -> np.ndarray:
        if self._held is not None:
            return to_numpy(self._held[:, index])
        blocks = self.blocks(np.arange(len(self)))
        return np.concatenate([to_numpy(block[:, index]).copy() for _, block in blocks])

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
        return self.device.put(np.subtract(block, self.origin.astype(dtype), dtype=dtype))
