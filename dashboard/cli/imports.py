"""`eps import KIND`: turn files that already exist into a store. One subcommand per kind."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("import", help="make a store from activations saved earlier")
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    add = _kind(kinds, "crossed", "a manifest of prefixes x queries, with .npy summaries", _crossed)
    add("--cell", default="cell_inst_own", help="the folder of summaries to take (%(default)s)")
    add("--layers", type=_layers, metavar="N,N", help="default: all that the cell has")
    add("--traits", type=_path, metavar="DIR", help="a folder of <trait>.pt (default: SOURCE/r_b)")


def _kind(kinds: argparse._SubParsersAction, name: str, words: str, dataset_of: Any) -> Any:
    """Add a kind with the arguments that all kinds take. Returns its `add_argument`."""
    parser = kinds.add_parser(name, help=words, description=f"Import {words}.")
    parser.set_defaults(run=run, dataset_of=dataset_of)
    add = parser.add_argument
    add("source", type=_path, metavar="SOURCE", help="the folder to import")
    add("--out", required=True, type=_path, metavar="STORE", help="the store to write")
    add("--overwrite", action="store_true", help="replace a store that is already at --out")
    return add


def _crossed(arguments: argparse.Namespace) -> "xr.Dataset":
    from data.importers.crossed import crossed_dataset

    return crossed_dataset(arguments.source, arguments.cell, arguments.layers, arguments.traits)


def run(arguments: argparse.Namespace) -> None:
    import data
    from data.write import refuse_to_overwrite

    out = arguments.out.resolve()
    refuse_to_overwrite(out, arguments.overwrite)
    with _progress():
        dataset = arguments.dataset_of(arguments)
        data.write_store(dataset, out, arguments.overwrite)
    store = data.open_store(out)
    print(f"Wrote {out}: {store.describe()}.")
    if "eval_only" in store:
        print(f"Rows that fits use: {(~store.column('eval_only').astype(bool)).sum():,}.")
    for absent in dataset.attrs["left_out"]:
        print(f"Left out {absent}.")


@contextmanager
def _progress() -> Iterator[None]:
    """A bar that follows dask's copying, between reading the tables and checking the store."""
    from dask.callbacks import Callback
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        bar = bars.add_task("Reading the tables", total=None)

        def copied(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            done = len(state["finished"])
            left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
            words = "Copying the states" if left else "Checking the store"
            bars.update(bar, description=words, completed=done, total=done + left + 1)

        with Callback(posttask=copied):
            yield


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _layers(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError("give block numbers from 0, such as 14,19")
    return [int(part) for part in text.split(",")]
