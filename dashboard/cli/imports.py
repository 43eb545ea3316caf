"""`eps import KIND`: make a store from files that already exist, or add them to one."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dashboard.cli.shared import importing
from dashboard.cli.shared.options import STORE_HELP, add_results_option, assignment

Run = Callable[[argparse.Namespace], None]
Add = Callable[..., argparse.Action]


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "import",
        help="make a store from saved activations, or add to one",
        description="The first three kinds make a store. The others are attached to one, which is "
        "not written to.",
    )
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    _store_kinds(kinds)
    _attached_kinds(kinds)


def _store_kinds(kinds: argparse._SubParsersAction) -> None:
    words = "any .npy, .npz, safetensors, .pt, HDF5 or Parquet arrays, with a table of their rows"
    add = _new_store(kinds, "arrays", words, importing.arrays)
    add("--layers", type=_layers, metavar="N,N", help="the blocks that the arrays hold, in order")
    add("--table", type=_path, metavar="FILE", help="CSV, JSONL or Parquet: a line for each row")
    add("--prefixes", type=_path, metavar="FILE", help="a line for each prefix_id")
    add("--queries", type=_path, metavar="FILE", help="a line for each query_id")
    _add_rename(add, "give an array or a column the store's name, as in acts=context")
    normed = "the layer whose states are after the final norm, as hidden_states[-1] is"
    add("--final-norm-layer", type=int, metavar="N", help=normed)

    words = "a manifest of prefixes x queries, with .npy summaries"
    add = _new_store(kinds, "crossed", words, importing.crossed)
    add("--cell", default="cell_inst_own", help="the folder of summaries to take (%(default)s)")
    add("--layers", type=_layers, metavar="N,N", help="default: all that the cell has")
    add("--traits", type=_path, metavar="DIR", help="a folder of <trait>.pt (default: SOURCE/r_b)")
    add("--final-norm-layer", type=int, metavar="N", help=f"{normed} (default: the last block)")

    words = "single turns in .pt chunks or in one file; resumes after a kill"
    add = _new_store(kinds, "chunks", words, importing.chunks)
    add("--layers", type=_layers, metavar="N,N", help="default: all that the files have")


def _attached_kinds(kinds: argparse._SubParsersAction) -> None:
    add = _attached(kinds, "traits", "trait directions, after the store's own", importing.traits)
    add("--layer", type=int, metavar="N", help="the layer of a direction that is one vector")
    words = "row i of an array is block i + N: -1 if row 0 is the embeddings, as in hidden_states"
    add("--offset", type=int, metavar="N", help=words)

    add = _attached(kinds, "draws", "repeated answers, for the noise ceiling", importing.draws)
    words = "the files named L<l> hold block l + N; try -1 if they count the embeddings as 0"
    add("--offset", type=int, required=True, metavar="N", help=words)

    words = "pairs of rows, as a table of winner and loser"
    add = _attached(kinds, "preferences", words, importing.preferences)
    add("--rule", default="", help="how the winners were decided, in a sentence")

    add = _attached(kinds, "labels", "judged scores of the rows, as a table", importing.labels)
    words = "a column to take (default: all that hold numbers)"
    add("--label", action="append", default=[], metavar="COLUMN", help=words)
    words = "a cell that means no judgement, such as refused"
    add("--not-judged", action="append", default=[], metavar="TEXT", help=words)
    _add_rename(add, "give a column another name, as in idx=row_id")

    words = "minimal pairs of rows, as a table with their kinds"
    add = _attached(kinds, "contrasts", words, importing.contrasts)
    _add_rename(add, "give a column another name, as in before=row_id_a")

    words = "a sparse autoencoder from SAELens, Gemma Scope or sparsify"
    add = _attached(kinds, "sae", words, importing.sae)
    add("--layer", type=int, metavar="N", help="the block that it reads, if its files do not say")
    add("--labels", type=_path, metavar="FILE", help="a table of feature and description")
    add("--neuronpedia", metavar="ID", help="its id there, as MODEL/SOURCE, for links")

    words = "a fitted ridge, MLP or Nyström map, in one file or several"
    add = _attached(kinds, "map", words, importing.fitted_map, nargs="+")
    add("--name", help="what the settings map and operator call it (default: from the file's name)")
    add("--fitted-on", metavar="STORE", help="the store of its training rows, which may be --out")
    words = "which of those it trained on, as in split=train (default: all but eval_only)"
    add("--rows", type=assignment, action="append", default=[], metavar="VARIABLE=A,B", help=words)
    add("--layer", type=int, metavar="N", help="its layer, if the file does not say")
    add("--arm", help="its input, if the file does not say (default: context)")


def _add_rename(add: Add, words: str) -> None:
    add("--rename", type=assignment, action="append", default=[], metavar="OLD=NEW", help=words)


def _kind(
    kinds: argparse._SubParsersAction, name: str, words: str, run: Run, **source: Any
) -> argparse.ArgumentParser:
    parser = kinds.add_parser(name, help=words, description=f"Import {words}.")
    parser.set_defaults(run=run)
    parser.add_argument("source", type=_path, metavar="SOURCE", help="a file or a folder", **source)
    return parser


def _new_store(kinds: argparse._SubParsersAction, name: str, words: str, run: Run) -> Add:
    add = _kind(kinds, name, words, run).add_argument
    add("--out", required=True, metavar="STORE", help="the store to write")
    add("--overwrite", action="store_true", help="replace a store that is already at --out")
    return add


def _attached(
    kinds: argparse._SubParsersAction, name: str, words: str, run: Run, **source: Any
) -> Add:
    parser = _kind(kinds, name, words, run, **source)
    add = parser.add_argument
    add("--out", required=True, metavar="STORE", help=f"the store to add to: {STORE_HELP}")
    add("--overwrite", action="store_true", help="replace what was imported under the same name")
    add("--beside", action="store_true", help="keep it next to the store, to be copied with it")
    add_results_option(parser)
    return add


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _layers(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError("give block numbers from 0, such as 14,19")
    return [int(part) for part in text.split(",")]
