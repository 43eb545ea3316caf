"""`eps lens`: train or import a tuned lens for a store's layers, and attach it."""

import argparse
from pathlib import Path

from dashboard.cli.shared.model_options import add_device_options
from dashboard.cli.shared.options import STORE_HELP, add_results_option, placing

LEAST_TOKENS = 256


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("lens", help="train or import a tuned lens, to decode directions")
    add = parser.add_argument
    add("store", metavar="STORE", help=STORE_HELP)
    add("--model", help="hub name or folder (the one that the store records)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--from", dest="folder", type=Path, help="import the tuned-lens package's folder")
    either("--tokens", type=int, help="the most to train on (32768)")
    add("--seed", type=int, default=0, help="seeds the held-out prefixes and the batches (0)")
    add_device_options(parser)
    add("--beside", action="store_true", help="keep it next to the store, to be copied with it")
    add("--overwrite", action="store_true", help="take the place of the store's present lens")
    add_results_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    import data
    from core.model.lens import TRAINING_TOKENS
    from core.model.source import ModelSource
    from data.attach import attach

    store = data.open_store(arguments.store, arguments.results)
    tokens = TRAINING_TOKENS if arguments.tokens is None else arguments.tokens
    if tokens < LEAST_TOKENS or arguments.seed < 0:
        raise data.Refusal(f"Give --tokens of at least {LEAST_TOKENS}, and a --seed of 0 or more.")
    if "lens_digest" in store and not arguments.overwrite:
        raise data.Refusal(f"{store.name} already has a lens. To replace it, add --overwrite.")
    source = ModelSource.of(store, arguments.model)

    # Only now: torch takes seconds to import, and bad input should not wait for it.
    from core.model.lens.making import make_lens
    from core.model.stored import load_for

    model = load_for(store, source, arguments.device, arguments.device_map)
    lens = make_lens(model, store, tokens, arguments.seed, arguments.folder)
    store = attach(store, "lens", lens, **placing(arguments))
    print(f"Attached a {lens['lens_source'].values[0]}: {store.attached['lens_digest'].path}")
    for layer, kl in zip(store.layers, lens["lens_kl"], strict=True):
        said = "held-out KL {:.3f} nats; the logit lens has {:.3f}".format(*kl.values)
        print(f"Layer {layer}: {'no texts to measure it on' if kl.isnull().all() else said}.")
    print("To decode with it, run: eps compute STORE tokens")
