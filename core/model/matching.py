"""Whether a model gives a store's states again, and under which rendering."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from core.model.generation.batches import run_all
from core.model.generation.engine import Engine
from core.model.generation.prompt import Pooling, Prompt
from core.model.language_model import LanguageModel
from core.model.rendering import USUAL, renderings_of
from core.model.stored import as_stored, context_pooling, conversations, has_prompts
from data import Refusal, Store

CHECKED_ROWS = 6
# Distances from the stored states, over their spread. EXACT ends the search for a rendering, SAME
# passes, and ROUNDED passes if it is also within MOST_ROUNDING of their length.
EXACT, SAME, ROUNDED = 0.01, 0.1, 0.25
# Distances over their length. Two unrelated models differ by 1 or more.
MOST_ROUNDING, MOST_RELATED = 0.03, 0.6


class Match(NamedTuple):
    """The model under the store's rendering. `error` is the distance of contexts that were
    run again from the stored ones, over their spread; None for a store with no prompts. `problem`
    says why that is more than rounding, if it is."""

    model: LanguageModel
    error: float | None = None
    problem: str | None = None

    def required(self) -> LanguageModel:
        """For work that runs the store's prompts, and would be wrong on other ones."""
        if self.problem:
            raise Refusal(self.problem)
        return self.model


def matched_to_store(model: LanguageModel, store: Store, layer: int, rows: np.ndarray) -> Match:
    """Run the first few of `rows` again. Where the store records no rendering, take the usual one
    that comes closest. A model that is unrelated to the store is refused."""
    allowed = renderings_of(store)
    model, enough = model.rendered(allowed[0]), SAME if len(allowed) == 1 else EXACT
    if not (first := has_prompts(store) and _distances(model, store, layer, rows)):
        return Match(model)
    tried = [(*first, model)]
    for other in (model.rendered(one) for one in USUAL if one != allowed[0]):
        with suppress(Refusal):  # a template may reject these conversations
            if tried[-1][0] > enough and (found := _distances(other, store, layer, rows)):
                tried.append((*found, other))
    best = min(tried, key=lambda one: one[0])
    error, of_length, model = tried[0] if len(allowed) == 1 else best
    remedy = "Give the model that the store was made with"
    if best[1] > MOST_RELATED:
        raise Refusal(
            f"{model.name} does not give the states of {store.name}: they differ by "
            f"{best[1]:.0%} of their length. {remedy}."
        )
    is_other = best[0] < error / 2
    if error <= SAME or (_is_rounding(error, of_length) and not is_other):
        return Match(model, error)
    remedy += ", and see that the store's attribute 'rendering' says how its prompts were set out"
    if is_other:
        remedy = (
            f"Set out {best[2].rendering.words}, they differ by {best[0]:.0%}: correct the "
            "store's attribute 'rendering'"
        )
    return Match(
        model,
        error,
        f"Set out {model.rendering.words}, the prompts of {store.name} give contexts that differ "
        f"from the stored ones by {error:.0%} of their spread. {remedy}.",
    )


def _distances(
    model: LanguageModel, store: Store, layer: int, rows: np.ndarray
) -> tuple[float, float] | None:
    """Over the stored contexts' spread, and over their length. None if no prompt fits."""
    # A default system turn shows only where there is no system message, so take some of each kind.
    talks = list(conversations(store, rows[: 20 * CHECKED_ROWS]))
    bare = [talk for talk in talks if not talk[1] or talk[1][0].role != "system"]
    contexts = (
        (row, model.template.context(prefix, query))
        for row, prefix, query in dict.fromkeys([*bare[: CHECKED_ROWS // 2], *talks])
    )
    fitting = ((row, Prompt(tokens)) for row, tokens in contexts if model.takes(len(tokens)))
    asked = dict(islice(fitting, CHECKED_ROWS))
    if not asked:
        return None
    return _apart(model, store, layer, "context", asked, context_pooling(store))


def gives_prefix_ends(model: LanguageModel, store: Store, layer: int) -> bool:
    """Whether the store's `prefix_end` is shown to be the state at its prefixes' last token."""
    if "prefix_end" not in store or "prefix_id" not in store or not has_prompts(store):
        return False
    entries = store.entries("prefix")
    talks = conversations(store, np.unique(entries, return_index=True)[1])
    prefixes = (
        (int(entries[row]), model.template.prefix(prefix)) for row, prefix, _ in talks if prefix
    )
    fitting = ((entry, Prompt(tokens)) for entry, tokens in prefixes if model.takes(len(tokens)))
    if not (asked := dict(islice(fitting, CHECKED_ROWS))):
        return False
    error, of_length = _apart(model, store, layer, "prefix_end", asked, Pooling.CONTEXT_LAST)
    return _is_rounding(error, of_length)


def _is_rounding(error: float, of_length: float) -> bool:
    return error <= SAME or (error <= ROUNDED and of_length <= MOST_ROUNDING)


def _apart(
    model: LanguageModel,
    store: Store,
    layer: int,
    name: str,
    asked: dict[int, Prompt],
    pooling: Pooling,
) -> tuple[float, float]:
    """`_distances` from the state `name`, whose entries are the keys of `asked`."""
    found = run_all(Engine(model, [layer]), asked.values())
    live = as_stored(
        model, store, layer, np.array([found[p][0][pooling, 0] for p in asked.values()])
    )
    lazy = store.dataset[name].isel(layer=store.layer_index(layer)).transpose(..., "dim")
    stored = lazy[list(asked)].compute(scheduler="synchronous").values.astype(float)
    error, length, spread = (
        np.linalg.norm(part, axis=1)
        for part in (live - stored, stored, stored - stored.mean(axis=0))
    )
    # The second largest: one odd row may be forgiven, and a kind of row may not.
    worst = float(np.sort(error)[-2:][0])
    return worst / float(np.median(spread) or np.median(length)), worst / float(np.median(length))
