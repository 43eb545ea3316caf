"""Reads of a store of single turns that is several times larger than the memory budget.

python -m benchmarks.many_rows [READ...] [--rows N ...] [--dim D] [--budget GB] [--keep DIR]

The store is generated, and needs 4 bytes a value on disk; its cache needs three times that.
"""

import argparse
import os
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from benchmarks.reads import report
from data import write_store

CHUNK_ROWS = 2048
TRAITS = 4
# The share of the answers' variance that the context fixes.
PLANTED_R2 = 0.8


def single_turns(n_rows: int, dim: int) -> xr.Dataset:
    """Lazy. Variances fall as 1/k, and the answer is the context with half its signs flipped."""
    deviation = 10 * np.arange(1, dim + 1, dtype="f4") ** -0.5
    signal, noise = (
        (
            da.random.default_rng(seed).random((1, n_rows, dim), "f4", chunks=(1, CHUNK_ROWS, dim))
            - 0.5
        )
        * deviation
        for seed in (0, 1)
    )
    signs = np.resize(np.float32([1, -1]), dim)
    answer = signal * (PLANTED_R2**0.5 * signs) + (1 - PLANTED_R2) ** 0.5 * noise
    dims = ("layer", "row", "dim")
    states = {"context": (dims, signal.astype("f2")), "answer": (dims, answer.astype("f2"))}
    traits = ("layer", "trait", "dim"), np.eye(TRAITS, dim, dtype="f4")[None]
    labels = {"layer": [14], "trait": [f"trait {n}" for n in range(TRAITS)]}
    return xr.Dataset(states | {"traits": traits}, labels, {"synthetic": 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reads", nargs="*", default=["maps"])
    parser.add_argument("--rows", type=int, nargs="+", default=[21_000, 210_000])
    parser.add_argument("--dim", type=int, default=3584)
    parser.add_argument("--budget", default="4", help="EPS_MEMORY_GB")
    parser.add_argument("--keep", type=Path, help="keep the stores and results in this folder")
    arguments = parser.parse_args()
    os.environ["EPS_MEMORY_GB"] = arguments.budget
    for n_rows in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.keep or Path(scratch)
            store = folder / f"{n_rows}x{arguments.dim}.zarr"
            if not store.exists():
                write_store(single_turns(n_rows, arguments.dim), store)
            print(f"{n_rows:,} x {arguments.dim:,}, with a planted R² of {PLANTED_R2}", flush=True)
            report(str(store), arguments.reads, str(folder / "results"))


if __name__ == "__main__":
    main()
