"""A store's own model and conversations, recovered from its attributes and its texts."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from core.model.generation.prompt import Pooling, Prompt
from core.model.language_model import LanguageModel
from core.model.loading import load_model
from core.model.rendering import renderings_of
from core.model.source import PROMPTS, ModelSource, is_normed, pools_mean
from data import Refusal, Store
from data.prompts.messages import Message, Messages, messages_of


def load_for(
    store: Store,
    source: ModelSource,
    device: str,
    device_map: str | None = None,
    precision: str = "auto",
) -> LanguageModel:
    """The model, if it has the store's width and layers."""
    model = load_model(
        source.name,
        device,
        precision,
        revision=source.revision,
        adapter=source.adapter,
        adapter_revision=source.adapter_revision,
        device_map=device_map,
        quantized=source.given,
    )
    width, depth = model.config.hidden_size, len(model.blocks)
    if width != store.dim or max(store.layers) >= depth:
        raise Refusal(
            f"{model.name} has {depth} layers of width {width:,}, and {store.name} has "
            f"{store.describe()}. Give the model that the store was made with."
        )
    return model.rendered(renderings_of(store)[0])


def has_prompts(store: Store) -> bool:
    """Whether each row's whole prompt is known. A store with no prefix ids has bare queries."""
    return all(name in store for name in PROMPTS) and (
        "prefix_id" not in store or "prefix_text" in store
    )


def conversations(store: Store, rows: Iterable[int]) -> Iterator[tuple[int, Messages, str]]:
    """Each of these rows with its prefix and its query."""
    if not has_prompts(store):
        raise Refusal(
            f"{store.name} does not hold its prompts. Add 'query_text' and 'prefix_text'."
        )
    exact, queries = "prefix_messages" in store, store.row_values("query_text")
    name = "prefix_messages" if exact else "prefix_text"
    texts = store.row_values(name) if "prefix_id" in store else np.full(store.n_rows, "")
    for row in rows:
        turns = json.loads(texts[row]) if exact else messages_of(str(texts[row]))
        yield int(row), tuple(Message(*turn) for turn in turns), queries[row]


def prompts(
    model: LanguageModel, store: Store, rows: Iterable[int], room: int = 1
) -> Iterator[tuple[int, Prompt]]:
    """Each of these rows with its context, unless that leaves no `room` for an answer's tokens."""
    for row, prefix, query in conversations(store, rows):
        prompt = Prompt(*model.template.split(prefix, query))
        if model.takes(len(prompt.tokens) + room):
            yield row, prompt


def context_pooling(store: Store) -> Pooling:
    return Pooling.CONTEXT_MEAN if pools_mean(store) else Pooling.CONTEXT_LAST


def as_stored(model: LanguageModel, store: Store, layer: int, states: np.ndarray) -> np.ndarray:
    """Single tokens' block outputs (n, dim), through the final norm if the store's have been."""
    if not is_normed(store, layer):
        return states
    network = model.network
    with torch.inference_mode():
        normed = model.final_norm(torch.tensor(states, dtype=network.dtype, device=network.device))
    return normed.float().cpu().numpy()
