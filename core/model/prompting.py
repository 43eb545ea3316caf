"""Run new prompts through a store's model, set out and pooled as the store's own were."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from core.model.generation.batches import run_all
from core.model.generation.engine import Engine
from core.model.generation.prompt import Pooling, Prompt
from core.model.generation.sampling import Sampler
from core.model.language_model import LanguageModel
from core.model.matching import matched_to_store
from core.model.settings import recorded_settings
from core.model.source import ModelSource, is_normed
from core.model.stored import as_stored, context_pooling, load_for
from data import Refusal, Store, StoreError
from data.corpus import Messages

AT_ONCE = 512


class PromptStates(NamedTuple):
    """`context` and `prefix_end` are (n, dim). They are NaN where a prompt is too long for the
    model, and `fits` (n,) is false."""

    context: np.ndarray
    prefix_end: np.ndarray
    fits: np.ndarray


@dataclass(frozen=True)
class Prompter:
    """A store and its model.

    Examples
    --------
    >>> prompter = Prompter.of(data.open_store("demo"))  # doctest: +SKIP
    >>> next(prompter.states([((), "Why is the sky blue?")], 14)).context.shape  # doctest: +SKIP
    (1, 576)
    """

    store: Store
    model: LanguageModel
    is_checked: bool  # against the stored states, which takes their prompts

    @classmethod
    def of(
        cls,
        store: Store,
        model: str | None = None,
        device: str = "auto",
        device_map: str | None = None,
        layer: int | None = None,
    ) -> "Prompter":
        """Load the store's model, or the one named. One that does not give the store's states
        again, at `layer` or else the headline one, is refused."""
        loaded = load_for(store, ModelSource.of(store, model), device, device_map)
        return cls.checked(store, loaded, store.headline_layer if layer is None else layer)

    @classmethod
    def checked(cls, store: Store, model: LanguageModel, layer: int) -> "Prompter":
        rows = np.random.default_rng(0).permutation(store.n_rows)
        match = matched_to_store(model, store, layer, rows)
        return cls(store, match.required(), match.error is not None)

    def states(self, prompts: Iterable[tuple[Messages, str]], layer: int) -> Iterator[PromptStates]:
        """The states of (prefix, query) pairs, in order, a few hundred at a time. Nothing is
        generated, and the blocks after `layer` are not run."""
        self.store.layer_index(layer)
        engine, pooling = Engine(self.model, [layer]), context_pooling(self.store)
        waiting = iter(prompts)
        while some := list(islice(waiting, AT_ONCE)):
            asked = [Prompt(*self.model.template.split(*pair)) for pair in some]
            fits = np.array([self.model.takes(len(one.tokens)) for one in asked])
            run = [(one, Prompt(one.prefix)) for one, ok in zip(asked, fits, strict=True) if ok]
            found = run_all(engine, (one for pair in run for one in pair))
            states = np.full((2, len(some), self.store.dim), np.nan, np.float32)
            for at, (whole, prefix) in zip(np.flatnonzero(fits), run, strict=True):
                states[:, at] = (
                    found[whole][0][pooling, 0],
                    found[prefix][0][Pooling.CONTEXT_LAST, 0],
                )
            context, prefix_end = (as_stored(self.model, self.store, layer, x) for x in states)
            yield PromptStates(context, prefix_end, fits)

    def answer(
        self, prefix: Messages, query: str, layer: int, seed: int
    ) -> tuple[str, np.ndarray | None]:
        """An answer, sampled as the store's were, and its mean state (dim,) unless it is empty."""
        if is_normed(self.store, layer):
            raise Refusal(f"Layer {layer} is stored after the final norm. Choose another layer.")
        try:
            settings = recorded_settings(self.store)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            raise StoreError(
                f"{self.store.name} has the attribute {fault['loc'][0]} = {fault['input']!r:.40}, "
                f"with which no answer can be sampled. {fault['msg']}."
            ) from None
        prompt = Prompt(*self.model.template.split(prefix, query), seed=seed)
        if not self.model.takes(prompt.length(settings.max_new_tokens)):
            raise Refusal("The prompt leaves the model no room for an answer. Shorten it.")
        sampler = Sampler(settings.temperature, settings.top_k)
        engine = Engine(self.model, [layer], sampler, settings.max_new_tokens)
        states, reply = run_all(engine, [prompt])[prompt]
        text = self.model.text(reply.answer)
        return text, states[Pooling.ANSWER_MEAN, 0] if text.strip() else None
