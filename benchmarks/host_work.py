"""What each read leaves to the host, measured with no GPU: under `torch:cpu`, its transfers, its
synchronisations, and its time outside products and decompositions.

python -m benchmarks.host_work [READ...] [--rows N] [--dim D] [--where]

On a GPU, products and decompositions take next to no time, so the rest is what a read waits for.
`outside` is all of that rest, and `host` the part of it that is no torch call at all. An upload is
a tensor made from a host array, a download the reverse, and a synchronisation any other wait for a
value. Times are of the CPU, so other load on the machine matters little.

Reads run in order and share their fits. Only `core.compute` is used, so this also runs from the
folder of an earlier release.
"""

import argparse
import importlib
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode

import core
from benchmarks.team_shape import team_shaped
from data import Refusal, write_store

PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "linear"}
MAKERS = {"asarray", "as_tensor", "tensor"}
WAITS = {"item", "tolist", "nonzero", "__float__", "__int__", "__bool__", "__index__"}
COLUMNS = ("uploads", "up MB", "downloads", "down MB", "syncs", "total s", "outside s", "host s")


class Tally(TorchFunctionMode):
    """Counts and times the torch calls of this thread."""

    def __init__(self, locate: bool) -> None:
        super().__init__()
        self.sums: dict[str, float] = dict.fromkeys([*COLUMNS, "products", "torch"], 0.0)
        self.places: Counter[str] | None = Counter() if locate else None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, started = getattr(func, "__name__", ""), time.process_time()
        value = func(*args, **(kwargs or {}))
        seconds = time.process_time() - started
        self.sums["torch"] += seconds
        if name in PRODUCTS or (name.startswith("linalg_") and "norm" not in name):
            self.sums["products"] += seconds
        elif name in MAKERS and isinstance(args[0], np.ndarray | list):
            self._count("uploads", "up MB", value)
        elif name == "numpy":
            self._count("downloads", "down MB", value)
        elif name in WAITS:
            self._count("syncs")
        return value

    def _count(self, kind: str, size: str = "", value: Any = None) -> None:
        self.sums[kind] += 1
        if size:
            self.sums[size] += value.nbytes / 1e6
        if self.places is not None:
            frames = [one for one in traceback.extract_stack(limit=9) if "/core/" in one.filename]
            own = [one for one in frames if not one.filename.endswith("device.py")][-2:]
            self.places[f"{kind:10}" + " < ".join(one.name for one in reversed(own))] += 1


def tallied(store: Path, read: str, results: str, locate: bool) -> Tally:
    with Tally(locate) as tally:
        started = time.process_time()
        core.compute(store, read, device="torch:cpu", results=results)
        total = time.process_time() - started
    sums = tally.sums
    sums |= {
        "total s": total,
        "outside s": total - sums["products"],
        "host s": total - sums["torch"],
    }
    return tally


def show(name: str, sums: dict[str, float]) -> None:
    cells = (f"{sums[one]:11,.{2 if one.endswith(' s') else 0}f}" for one in COLUMNS)
    print(f"{name:18}{''.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reads", nargs="*", help="default: all that need no model")
    parser.add_argument("--rows", type=int, default=6000)
    parser.add_argument("--dim", type=int, default=256)
    parser.add_argument("--where", action="store_true", help="list the commonest transfers")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with suppress(ModuleNotFoundError):  # as on a GPU, the MLP's products stay in torch
        vars(importlib.import_module("core.numerics.nonlinear.mlp"))["product"] = torch.matmul
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        store, totals = Path(folder, "store.zarr"), dict.fromkeys(COLUMNS, 0.0)
        write_store(team_shaped(arguments.rows, arguments.dim), store)
        able = [name for name, one in core.catalog().items() if not one.needs_model]
        warm = {"arms": "context", "n_folds": 2, "quick": True, "results": f"{folder}/warm"}
        core.compute("planted", "maps", device="torch:cpu", **warm)  # so that no import is timed
        print(f"{'':18}" + "".join(f"{one:>11}" for one in COLUMNS))
        for read in arguments.reads or dict.fromkeys(["maps", *able]):
            try:
                tally = tallied(store, read, folder, arguments.where)
            except Refusal as refusal:
                print(f"{read:18}skipped: {refusal}")
                continue
            show(read, tally.sums)
            totals = {one: total + tally.sums[one] for one, total in totals.items()}
            for place, count in (tally.places or Counter()).most_common(12):
                print(f"{count:12,} {place}")
        show("all", totals)


if __name__ == "__main__":
    main()
