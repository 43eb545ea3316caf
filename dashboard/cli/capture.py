"""`eps capture`: run a language model over prompts, and write a store or add traits to one."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dashboard.cli.shared.model_options import (
    RENDERING,
    WEIGHTS,
    add_device_options,
    add_model_options,
    flag,
    load_named,
    refusal_of,
    rendering_of,
)
from dashboard.cli.shared.options import add_results_option, assignment, placing

if TYPE_CHECKING:
    from core.model.settings import CaptureSettings
    from data.corpus import Corpus

# A setting's name, its type, and its help.
SETTINGS = {
    "rows": (int, "the most rows to make, where there is no --pairs (5000)"),
    "context_pooling": (str, "last or mean (last)"),
    "max_new_tokens": (int, "the longest sampled answer (128)"),
    "temperature": (float, "0 is greedy (0.7)"),
    "top_k": (int, "sample from this many of the likeliest tokens (50)"),
    "seed": (int, "seeds the crossing and the answers (0)"),
    "draws": (int, "further answers to each drawn row; 0 for none (5)"),
    "drawn_rows": (int, "how many rows are drawn again (100)"),
    "trait_queries": (int, "how many queries each trait prompt answers (16)"),
    "dtype": (str, "float16 or float32, for the stored states (float32)"),
    "batch_tokens": (int, "rows times tokens in a batch; by default as many as memory holds"),
}


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "capture",
        help="make a store from a language model and prompts, or add traits to one",
        description="Files are JSON, JSONL, CSV, TSV, Parquet, or text with one entry a line. To "
        "resume a capture, run it again.",
    )
    add = parser.add_argument
    add("--queries", type=Path, help="queries or, with no --prefixes, whole conversations")
    add("--prefixes", type=Path, help="system prompts or conversations, to put before the queries")
    add("--traits", type=Path, help="prompts for and against each trait: a file, or a folder")
    add("--pairs", type=Path, help="prefix_id and query_id, and perhaps answer and eval_only")
    words = "read a file's field under one of our names, as in chosen=messages"
    add("--rename", type=assignment, action="append", default=[], metavar="OLD=NEW", help=words)
    add("--sample", action="store_true", help="let the model answer, though the files give answers")
    add("--layers", metavar="N,N", help="blocks to read, counted from 0, or all")
    where = parser.add_mutually_exclusive_group(required=True).add_argument
    where("--out", metavar="STORE", help="the store to write")
    where("--into", metavar="STORE", help="add --traits to this store, with its model and settings")
    add("--overwrite", action="store_true", help="replace the store at --out, or traits in --into")
    add(
        "--beside", action="store_true", help="keep the traits next to --into, to be copied with it"
    )
    add_results_option(parser)
    add_model_options(parser, required=False)
    add_device_options(parser)
    add(
        "--precision",
        default="auto",
        choices=["auto", "float32", "bfloat16", "float16"],
        help="of the model; auto is float32 on a CPU, and the weights' own on a GPU",
    )
    for name, (kind, words) in SETTINGS.items():
        add(flag(name), type=kind, default=argparse.SUPPRESS, help=words)
    parser.set_defaults(run=lambda given: (_add_traits if given.into else _new_store)(given))


def _new_store(arguments: argparse.Namespace) -> None:
    import data
    from core.model.settings import CaptureSettings
    from data.store.write import local_path, refuse_to_overwrite

    if missing := [name for name in ("model", "queries", "layers") if not getattr(arguments, name)]:
        raise data.Refusal(f"A new store needs {' and '.join(map(flag, missing))}. Add that.")
    settings = _settings(arguments, partial(CaptureSettings, layers=arguments.layers))
    rendering, out = rendering_of(arguments), local_path(arguments.out)
    refuse_to_overwrite(out, arguments.overwrite)
    corpus = _corpus(arguments, settings)

    # Only now: torch takes seconds to import, and bad input should not wait for it.
    from core.model.capture import capture, report

    model = load_named(arguments, rendering, arguments.precision)
    with capture(model, corpus, settings, out) as dataset:
        data.write_store(dataset, out, arguments.overwrite)
    print(f"Wrote {out}: {data.open_store(out).describe()}.", *report(dataset), sep="\n")


def _corpus(arguments: argparse.Namespace, settings: "CaptureSettings") -> "Corpus":
    import numpy as np

    from data import Refusal
    from data.corpus import read_corpus

    if "rows" in arguments and arguments.pairs:
        raise Refusal("--pairs lists the rows, so --rows has no use. Leave one of them out.")
    files = arguments.prefixes, arguments.queries, arguments.traits, arguments.pairs
    corpus = read_corpus(*files, rename=dict(arguments.rename))
    print(*corpus.notes, sep="\n", file=sys.stderr)
    if "rows" in arguments:
        order = np.random.default_rng(settings.seed).permutation(len(corpus.rows))
        corpus = corpus.with_rows(sorted(order[: settings.rows]))
    if arguments.sample:
        corpus.rows[:] = [row._replace(answer=None) for row in corpus.rows]
    return corpus


def _add_traits(arguments: argparse.Namespace) -> None:
    import data
    from core.model.settings import recorded_settings
    from core.model.source import ModelSource, is_normed
    from data.attach import attach_traits
    from data.corpus import read_traits

    fixed = ("prefixes", "pairs", "layers", *WEIGHTS, *RENDERING)
    if extra := next((name for name in fixed if getattr(arguments, name)), None):
        raise data.Refusal(f"With --into, the store decides {flag(extra)}. Leave it out.")
    if not arguments.traits:
        raise data.Refusal("--into adds traits to a store. Give their prompts with --traits.")
    store = data.open_store(arguments.into, arguments.results)
    if normed := [layer for layer in store.layers if is_normed(store, layer)]:
        raise data.Refusal(
            f"{store.name} holds layer {normed[0]} after the final norm, and a trait is read "
            "before it. Import the store without that layer."
        )
    settings = _settings(arguments, partial(recorded_settings, store))
    corpus = read_traits(arguments.traits, arguments.queries, dict(arguments.rename))
    print(*corpus.notes, sep="\n", file=sys.stderr)
    known = set(store.labels("trait")) if "traits" in store else set()
    if (twice := known & corpus.traits.keys()) and not arguments.overwrite:
        raise data.Refusal(f"{store.name} has the trait {min(twice)!r}. Add --overwrite.")
    own = store.column("query_text") if "query_text" in store else ()
    source = ModelSource.of(store, arguments.model)

    from core.model.capture import capture_traits
    from core.model.prompting import Prompter
    from core.model.stored import load_for

    loaded = load_for(store, source, arguments.device, arguments.device_map, arguments.precision)
    model, queries = (
        Prompter.checked(store, loaded, max(store.layers)).model,
        list(corpus.queries.values() or own),
    )
    found = capture_traits(model, corpus.traits, queries, settings)
    in_order = [settings.layers.index(layer) for layer in store.layers]
    store = attach_traits(
        store, {name: found[name][in_order] for name in found}, **placing(arguments)
    )
    print(f"Attached {', '.join(found)} to {store.name}: {store.attached['traits'].path}")


def _settings(
    arguments: argparse.Namespace, make: Callable[..., "CaptureSettings"]
) -> "CaptureSettings":
    from pydantic import ValidationError

    try:
        return make(**{name: value for name, value in vars(arguments).items() if name in SETTINGS})
    except ValidationError as error:
        raise refusal_of(error) from error
