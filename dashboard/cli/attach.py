"""`eps attach`: add to a store without writing to it."""

import argparse
from pathlib import Path

from dashboard.cli.options import STORE_HELP


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("attach", help="add preference pairs to a store")
    add = parser.add_argument
    add("store", metavar="STORE", help=STORE_HELP)
    add("kind", choices=["preferences"], help="what FILE holds")
    add("file", metavar="FILE", type=Path, help="JSONL or CSV: winner and loser, as rows from 0")
    add("--rule", default="", help="how the winners were decided, in a sentence")
    add("--beside", action="store_true", help="keep it next to the store, to be copied with it")
    add("--overwrite", action="store_true", help="replace pairs that were attached before")
    add("--results", metavar="DIR", help="the results folder (EPS_RESULTS, else your data folder)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from data.attach import attach_preferences

    store = attach_preferences(
        arguments.store,
        arguments.file,
        rule=arguments.rule,
        results=arguments.results,
        beside=arguments.beside,
        overwrite=arguments.overwrite,
    )
    print(f"Attached {store.sizes['pair']:,} pairs to {store.name}, in place of any of its own.")
    print(f"To undo this, delete {store.attached['preference'].path}")
