"""`eps check`: read a whole store and name everything that is wrong with it."""

import argparse

from dashboard.cli.options import STORE_HELP


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("check", help="verify a store and describe it")
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    import data

    store = data.open_store(arguments.store)
    store.verify()
    print(f"{store.name} is sound: {store.describe()}.")
    print("Variables: " + ", ".join(store.variables))
