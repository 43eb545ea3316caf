"""Make a store's lens, by training or from files, and hold it against the logit lens."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import Progress

from core.model.language_model import LanguageModel
from core.model.lens import TRAINING_TEXTS
from core.model.lens.files import read_lenses
from core.model.lens.head import Head
from core.model.lens.lens import Lens
from core.model.lens.training import Advance, gather, split_rows, train
from core.model.matching import matched_to_store
from data import Refusal, Store

HELD_OUT_TOKENS = 2048
MOST_HELD_BYTES = 2**31  # of training states: more layers than fit are read in turns


def make_lens(
    model: LanguageModel, store: Store, tokens: int, seed: int, folder: Path | None
) -> xr.Dataset:
    """The attachment: a translator for each of the store's layers, trained on at most `tokens` of
    its conversations or read from `folder`, with its held-out KL beside the logit lens's.

    A lens that does not beat the logit lens is refused. One from files is taken unmeasured only
    where the store has no texts.
    """
    head, depth = Head(model), len(model.blocks)
    missing = [name for name in TRAINING_TEXTS if name not in store]
    if missing and not folder:
        raise Refusal(
            f"A lens is trained on a store's texts, and {store.name} has no '{missing[0]}'. "
            "Add that, or import a lens with --from."
        )
    lenses = read_lenses(folder, head, depth, store.layers) if folder else {}
    source, kl = "tuned lens, imported", np.full((len(store.layers), 2), np.nan)
    if missing:
        return _attachment(lenses, source, kl)
    training, held_out = split_rows(store, np.random.default_rng(seed))
    model = matched_to_store(model, store, store.headline_layer, training).required()
    with Progress(console=Console(stderr=True), transient=True) as bars:

        def bar(label: str) -> Advance:
            task = bars.add_task(label, total=1)
            return lambda done: bars.update(task, completed=done)

        if not folder:
            lenses, count = _trained(model, head, store, training, tokens, seed, bar)
            source = f"tuned lens, trained on {count:,} tokens of the store"
        states = gather(
            model, store, store.layers, held_out, HELD_OUT_TOKENS, False, bar("Testing")
        )
        for at, layer in enumerate(store.layers):
            pair = lenses[layer], Lens.logit(head)
            kl[at] = [lens.mean_divergence(states[layer], states[depth - 1]) for lens in pair]
    _refuse_unless_better(store, kl, depth, "Train one" if folder else "Train on more tokens")
    return _attachment(lenses, source, kl)


def _trained(
    model: LanguageModel,
    head: Head,
    store: Store,
    rows: np.ndarray,
    tokens: int,
    seed: int,
    bar: Callable[[str], Advance],
) -> tuple[dict[int, Lens], int]:
    """The lenses, and how many tokens they met. The last block needs no translator."""
    last, lenses = len(model.blocks) - 1, dict.fromkeys(store.layers, Lens.logit(head))
    at_once = max(1, MOST_HELD_BYTES // (4 * tokens * store.dim))
    for start in range(0, len(store.layers), at_once):
        layers = store.layers[start : start + at_once]
        states = gather(model, store, layers, rows, tokens, True, bar("Reading texts"))
        for layer in (layer for layer in layers if layer != last):
            lenses[layer] = train(head, states[layer], states[last], seed, bar(f"Layer {layer}"))
        count = len(states[last])
        del states
    return lenses, count


def _refuse_unless_better(store: Store, kl: np.ndarray, depth: int, remedy: str) -> None:
    for layer, (tuned, logit) in zip(store.layers, kl, strict=True):
        if layer < depth - 1 and not tuned < logit:
            raise Refusal(
                f"At layer {layer} this lens has a held-out KL of {tuned:.3g} nats, no better "
                f"than the logit lens's {logit:.3g}, so it is not kept. {remedy}."
            )


def _attachment(lenses: dict[int, Lens], source: str, kl: np.ndarray) -> xr.Dataset:
    each = list(lenses.values())
    return xr.Dataset(
        {
            "lens_weight": (
                ("layer", "lens_out", "lens_in"),
                [x.weight.cpu().numpy() for x in each],
            ),
            "lens_bias": (("layer", "lens_out"), [x.bias.cpu().numpy() for x in each]),
            "lens_digest": ("layer", [lens.digest for lens in each]),
            "lens_source": ("layer", [source] * len(each)),
            "lens_kl": (("layer", "lens_kind"), kl),
        },
        {"lens_kind": ["tuned", "logit"]},
    )
