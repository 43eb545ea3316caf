"""`eps predict`: what a store's map expects of the answers to new prompts. Generates nothing."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dashboard.cli.shared.model_options import add_device_options
from dashboard.cli.shared.options import STORE_HELP, add_results_option, assignment

if TYPE_CHECKING:
    import pandas as pd

FAR = 99  # a percentile of the distances of the store's own unseen prompts


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "predict", help="predict the traits and labels of answers, without generating them"
    )
    add = parser.add_argument
    add("store", metavar="STORE", help=STORE_HELP)
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--queries", type=Path, help="queries or whole conversations, as eps capture takes them")
    either("--states", type=Path, help="saved contexts (n, d), for which no model is needed")
    add("--prefixes", type=Path, help="each is put before every query")
    add("--pairs", type=Path, help="only these pairs of prefix_id and query_id")
    words = "read a file's field under one of our names"
    add("--rename", type=assignment, action="append", default=[], metavar="OLD=NEW", help=words)
    add("--out", required=True, type=Path, metavar="FILE", help=".csv, .jsonl or .parquet")
    add("--overwrite", action="store_true", help="replace a file that is already at --out")
    add("--layer", type=int, metavar="N", help="default: the store's headline layer")
    add("--label", action="append", help="a row variable to predict (the store's first 8 labels)")
    words = "a shared setting, such as penalty=100"
    add("--set", type=assignment, action="append", default=[], metavar="KEY=VALUE", help=words)
    add("--model", help="hub name or folder (the one that the store records)")
    add_device_options(parser)
    add_results_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from core.applying.prediction_table import for_prompts, for_states, saved_contexts
    from core.applying.predictor import Predictor
    from core.reads.live import UNCHECKED_MODEL
    from core.study.settings import Settings
    from data import Refusal, open_store, staging
    from data.corpus import read_prompts

    out, store = arguments.out, open_store(arguments.store, arguments.results)
    if out.suffix.lower() not in WRITERS:
        raise Refusal(f"Name --out {', '.join(WRITERS)}, and not {out.name}.")
    if out.exists() and not (arguments.overwrite and out.is_file()):
        raise Refusal(f"{out} already exists. Choose another path, or add --overwrite.")
    if arguments.states and (arguments.prefixes or arguments.pairs):
        raise Refusal("--states are whole contexts. Leave out --prefixes and --pairs.")
    if arguments.states:
        states = saved_contexts(arguments.states, store.dim)
    else:
        files = arguments.prefixes, arguments.queries, arguments.pairs
        prompts, notes = read_prompts(*files, dict(arguments.rename))
        print(*notes, sep="\n", file=sys.stderr)
    # Checked first, so that none can take the place of another argument.
    settings = dict(arguments.set) | ({} if arguments.layer is None else {"layer": arguments.layer})
    Settings.parse(settings)
    where = {"device": arguments.device, "results": arguments.results}
    predictor = Predictor.of(store, "context", arguments.label, **where | settings)
    cautions = list(predictor.cautions)
    if arguments.states:
        tables = for_states(predictor, states)
    else:
        from core.model.prompting import Prompter

        placed = arguments.device, arguments.device_map
        prompter = Prompter.of(store, arguments.model, *placed, predictor.study.layer)
        tables = for_prompts(predictor, prompter, prompts)
        cautions += [] if prompter.is_checked else [UNCHECKED_MODEL]
    counts = {"lines": 0, "far": 0, "too long": 0}
    with staging.staged(out) as stage, stage.open("wb") as file:
        WRITERS[out.suffix.lower()](_counted(tables, counts), file)
    print(f"Wrote {counts['lines']:,} lines to {out}, from layer {predictor.study.layer}.")
    remarks = {
        "far": f"lie further from the store than {FAR}% of its own unseen prompts do, and their "
        "intervals may be too narrow. See the column distance_percentile",
        "too long": "are too long for the model, and have no prediction",
    }
    lines = [f"{counts[name]:,} {words}." for name, words in remarks.items() if counts[name]]
    for line in [*lines, *(gate.sentence for gate in cautions)]:
        print(f"Caution: {line}")


def _counted(tables: Iterable["pd.DataFrame"], counts: dict[str, int]) -> Iterator["pd.DataFrame"]:
    for table in tables:
        counts["lines"] += len(table)
        counts["far"] += int((table["distance_percentile"] > FAR).sum())
        counts["too long"] += int(sum(table.get("too_long", ())))
        print(f"{counts['lines']:,} done", file=sys.stderr)
        yield table


def _write_csv(tables: Iterable["pd.DataFrame"], file: BinaryIO) -> None:
    from dashboard.export.spreadsheet import csv_bytes

    for at, table in enumerate(tables):
        file.write(csv_bytes(table)[len(csv_bytes(table[:0])) if at else 0 :])


def _write_jsonl(tables: Iterable["pd.DataFrame"], file: BinaryIO) -> None:
    for table in tables:
        file.write(table.to_json(orient="records", lines=True, double_precision=15).encode())


def _write_parquet(tables: Iterable["pd.DataFrame"], file: BinaryIO) -> None:
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    parts = (pyarrow.Table.from_pandas(table, preserve_index=False) for table in tables)
    first = next(parts)
    with ParquetWriter(file, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


WRITERS = {".csv": _write_csv, ".jsonl": _write_jsonl, ".parquet": _write_parquet}
