"""Time and peak memory of each read at default effort, in order, sharing their fits.

python -m benchmarks.reads STORE [READ...] [--results DIR]

A read's time includes the shared fits that no earlier read needed. `benchmarks.team_shape` writes
a large store to run this on.
"""

import argparse
import tempfile

import core
from benchmarks.measure import measured


def compute(store: str, read: str, results: str) -> None:
    core.compute(store, read, results=results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("reads", nargs="*")
    parser.add_argument("--results", help="keep the results in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for read in arguments.reads or dict.fromkeys(["maps", *core.catalog()]):
            _, seconds, gigabytes = measured(
                compute, arguments.store, read, arguments.results or scratch
            )
            print(f"{read:16}{seconds:8.1f} s {gigabytes:6.1f} GB", flush=True)


if __name__ == "__main__":
    main()
