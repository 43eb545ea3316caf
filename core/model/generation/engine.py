"""Run a batch of prompts: answer them, and pool the states on the way.

Rows are padded on the left only, so that they end in the same column and sliding windows see no
gap. A prefix is run once, and its keys and values are copied into each row that begins with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from core.model.generation import cache as caches
from core.model.generation.cache import rounded_up
from core.model.generation.edits import Edits
from core.model.generation.onednn import onednn_linears
from core.model.generation.prompt import Pooling, Prompt
from core.model.generation.sampling import Sampler, as_int64
from core.model.language_model import LanguageModel
from core.model.template import Reply, Tokens
from data.errors import Refusal

GPU_GRANULE = 32
# Prompts are read in parts of similar length, to spare padding and memory.
PART_TOKENS = 8192
MOST_PADDING = 0.2
# Dropping finished rows copies the cache, so it waits until less than this share is live.
LEAST_LIVE = 0.85


class Batch(NamedTuple):
    """Left-padded `tokens` and their attention `mask`, both (n, width). Each pooling is the mean
    of the columns from one of `spans` (n, pooling, 2) up to the other."""

    tokens: torch.Tensor
    mask: torch.Tensor
    spans: torch.Tensor
    edits: Edits
    sampling: bool
    granule: int


@dataclass
class Engine:
    """Widths, cache lengths and row counts are multiples of `granule`, and the host looks for
    finished answers every quarter of that many tokens. By default it is 1 on a CPU."""

    model: LanguageModel
    layers: Sequence[int]
    sampler: Sampler = Sampler(0, 1)  # noqa: RUF009
    max_new_tokens: int = 0
    granule: int | None = None

    def __post_init__(self) -> None:
        if "cache" not in self.model.inputs:
            raise Refusal(f"{self.model.name} keeps no standard cache. Choose another model.")
        self.device = self.model.network.device

    @property
    def identity(self) -> tuple[object, ...]:
        """All that determines the outcome of a prompt, rounding aside."""
        model = self.model.describe(), self.model.rendering
        return *model, tuple(self.layers), self.sampler, self.max_new_tokens

    @cached_property
    def can_batch(self) -> bool:
        """Whether the model's memory is only keys and values, and its positions can be given."""
        kinds = {type(layer) for layer in DynamicCache(config=self.model.config).layers}
        plain = kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
        return plain and "position_ids" in self.model.inputs

    @torch.inference_mode()
    def run(self, prompts: Sequence[Prompt]) -> tuple[np.ndarray, list[Reply]]:
        """States (prompt, pooling, layer, dim) in float32, and each prompt's reply.

        An answer ends before its stop token, or before a transcript's next turn. The states of an
        empty answer or thought are zero.
        """
        with onednn_linears(self.model.network):
            pooled, sampled = self._run(prompts)
            replies = [
                Reply(one.thought, one.answer)
                if one.seed is None
                else self.model.template.written(t)
                for one, t in zip(prompts, sampled, strict=True)
            ]
            # A thought or a further turn shows only once it is pooled, so that reply is read again.
            again = {
                row: Prompt(one.prefix, one.rest, reply.answer, thought=reply.thought)
                for row, (one, reply) in enumerate(zip(prompts, replies, strict=True))
                if one.seed is not None and reply.answer != sampled[row]
            }
            if again:
                of_reply = slice(Pooling.ANSWER_MEAN, None)
                pooled[list(again), of_reply] = self._run(list(again.values()))[0][:, of_reply]
        if not np.isfinite(pooled).all():
            raise Refusal("The model's states overflow. Run it in bfloat16 or float32.")
        return pooled, replies

    def _run(self, prompts: Sequence[Prompt]) -> tuple[np.ndarray, list[Tokens]]:
        """The pooled states, and the tokens that were sampled."""
        order = np.argsort([len(one.own) for one in prompts], kind="stable")
        ordered = [prompts[at] for at in order]
        states, sampled = [], []
        for some in [ordered] if self.can_batch else [[one] for one in ordered]:
            batch = self._batch(some)
            read = self._read_together if self.can_batch else self._read_alone
            cache, logits, sums = read(some, batch)
            counts = batch.spans.diff(dim=2).clamp(min=1)
            pooled = sums / counts[..., None]
            sampled += self._sample(some, batch, cache, logits, pooled)
            states.append(pooled.cpu().numpy())
        back = np.argsort(order)
        return np.concatenate(states)[back], [sampled[at] for at in back]

    def _batch(self, prompts: Sequence[Prompt], sampling: bool = False) -> Batch:
        longest = max(len(one.tokens) for one in prompts)
        granule = self.granule or (GPU_GRANULE if self.device.type == "cuda" else 1)
        room = (self.model.max_tokens or np.inf) - longest - self.max_new_tokens
        if room < 2 * granule or not (
            self.can_batch and self.model.network.is_backend_compatible()
        ):
            granule = 1
        width = rounded_up(longest, granule)
        tokens = np.full((len(prompts), width), -1)
        for row, one in zip(tokens, prompts, strict=True):
            row[width - len(one.tokens) :] = one.tokens
        spans = np.array([_spans(one) + width - len(one.tokens) for one in prompts])
        ids, mask = self._put(tokens.clip(min=0)), self._put((tokens >= 0).astype(int))
        sampling = sampling or any(one.seed is not None for one in prompts)
        edits = Edits.of(self.model, prompts, width)
        return Batch(ids, mask, self._put(spans), edits, sampling, granule)

    def _put(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    def _forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, cache: Any, sampling: bool
    ) -> tuple[Any, list[torch.Tensor]]:
        """Next-token logits (n, vocabulary), and each layer's states (n, tokens, dim). `mask`
        ends with these tokens. Unless `sampling`, the later blocks and the logits are skipped."""
        count, last = tokens.shape[1], (self.model.max_tokens or 2**31) - 1
        positions = (mask.cumsum(dim=1)[:, -count:] - 1).clamp(0, last)
        # An index, not a count: given a count, Gemma 4's last blocks skip the other tokens.
        keep = torch.arange(count - 1, count, device=self.device)
        optional = {"position_ids": positions, "logits_to_keep": keep}
        named = {name: value for name, value in optional.items() if name in self.model.inputs}
        if self.can_batch:  # a lone row has no padding, and a recurrent model misreads its mask
            named["attention_mask"] = mask
        logits = None
        with self.model.reading(self.layers, stop=not sampling) as outputs:
            output = self.model.network(input_ids=tokens, cache=cache, use_cache=True, **named)
            logits = output.logits[:, -1].to(self.device)
        if any(states.shape[:-1] != tokens.shape for states in outputs.values()):
            raise Refusal(f"{self.model.name} has no single state per token. Choose another model.")
        return logits, [outputs[layer].to(self.device) for layer in self.layers]

    def _read(
        self, batch: Batch, rows: slice, start: int, cache: Any, first: Any = 0
    ) -> tuple[Any, torch.Tensor]:
        """Run these rows from column `start` on: the next logits, and each pooling's sum
        (n, pooling, layer, dim) over its columns from `first` (n, 1, 1) on."""
        tokens, mask, spans = batch.tokens[rows, start:], batch.mask[rows], batch.spans[rows]
        with batch.edits.applied(rows, slice(start, -1)):
            logits, states = self._forward(tokens, mask, cache, batch.sampling)
        columns = torch.arange(start, mask.shape[1], device=self.device)
        inside = (columns >= spans[..., :1].clamp(min=first)) & (columns < spans[..., 1:])
        padding = mask[:, start:, None] == 0
        sums = [inside.float() @ layer.float().masked_fill(padding, 0) for layer in states]
        return logits, torch.stack(sums, dim=2)

    def _read_alone(self, _: Sequence[Prompt], batch: Batch) -> tuple[Any, Any, torch.Tensor]:
        """One prompt, with the model's own kind of cache."""
        cache = DynamicCache(config=self.model.config)
        return cache, *self._read(batch, slice(None), 0, cache)

    def _read_together(
        self, prompts: Sequence[Prompt], batch: Batch
    ) -> tuple[Any, Any, torch.Tensor]:
        """The filled cache, next-token logits and sums of states. Prompts come shortest first."""
        width, lengths = batch.tokens.shape[1], [len(one.own) for one in prompts]
        cache, sums = self._read_prefixes(prompts, batch)
        first, logits = width - self._put(lengths)[:, None, None], []
        for rows, longest in _parts(lengths, batch.granule):
            if longest or batch.sampling:
                start = width - max(longest, 1)
                part = caches.cache_rows(cache, rows, start)
                next_logits, own = self._read(batch, rows, start, part, first[rows])
                logits.append(next_logits)
                sums[rows] += own
        cache = caches.cache_rows(cache, slice(None), width)
        return cache, torch.cat(logits) if batch.sampling else None, sums

    def _read_prefixes(self, prompts: Sequence[Prompt], batch: Batch) -> tuple[Any, torch.Tensor]:
        """A cache that holds each row's prefix, and the prefix's part in each sum."""
        count, width = batch.tokens.shape
        prefixes = sorted(dict.fromkeys(one.prefix for one in prompts), key=len)
        cache, sums = None, self._zeros(count, len(Pooling))
        for some, _ in _parts([len(prefix) for prefix in prefixes], batch.granule):
            place = {prefix: at for at, prefix in enumerate(prefixes[some])}
            part, filled = self._batch(list(map(Prompt, place)), batch.sampling), DynamicCache()
            found = self._read(part, slice(None), 0, filled)[1]
            if cache is None:
                columns = width + self.max_new_tokens * batch.sampling
                cache = caches.allocate(filled, count, columns, batch.granule)
            users = {row: one for row, one in enumerate(prompts) if one.prefix in place}
            places = [
                np.broadcast_arrays(
                    place[one.prefix],
                    part.tokens.shape[1] + (back := np.arange(-len(one.prefix), 0)),
                    row,
                    width - len(one.own) + back,
                )
                for row, one in users.items()
            ]
            caches.paste(filled, cache, self._put(np.concatenate(places, axis=1)))
            shares = self._put([_prefix_shares(one) for one in users.values()])
            own = found[self._put([place[one.prefix] for one in users.values()])]
            sums[self._put(list(users))] = shares[..., None, None] * own
        return cache, sums

    def _zeros(self, *shape: int) -> torch.Tensor:
        sizes = *shape, len(self.layers), self.model.config.hidden_size
        return torch.zeros(sizes, device=self.device)

    def _sample(
        self, prompts: Sequence[Prompt], batch: Batch, cache: Any, logits: Any, pooled: torch.Tensor
    ) -> list[Tokens]:
        """Sample the answers that are not given, and write their states into `pooled`."""
        if not batch.sampling:
            return [()] * len(prompts)
        count, mask, granule = len(prompts), batch.mask, batch.granule
        seeds, stops = self._put([as_int64(one.seed or 0) for one in prompts]), self._stops
        live = self._put([one.seed is not None for one in prompts])
        rows = torch.arange(count, device=self.device)  # the prompt in each row of the cache
        written = torch.full((count, self.max_new_tokens), -1, device=self.device)
        sums = self._zeros(count)
        for step in range(self.max_new_tokens):
            chosen = self.sampler.choose(logits, seeds[rows], step)
            live &= (chosen[:, None] != stops).all(dim=1)
            if step % max(1, granule // 4) == 0:  # the only wait for the device
                if not (needed := rounded_up(int(live.sum()), granule)):
                    break
                if needed < LEAST_LIVE * len(rows):
                    kept = (~live).byte().argsort(stable=True)[:needed]
                    cache = caches.cache_rows(cache, kept, mask.shape[1])
                    mask, rows, chosen, live = mask[kept], rows[kept], chosen[kept], live[kept]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            with batch.edits.applied(rows, slice(-1, None)):
                logits, states = self._forward(chosen[:, None], mask, cache, True)
            state, writing = torch.cat(states, dim=1).float(), live[:, None, None]
            written[rows, step] = chosen.masked_fill(~live, -1)
            sums[rows] += state.masked_fill(~writing, 0)
            last = pooled[:, Pooling.ANSWER_LAST]
            last[rows] = torch.where(writing, state, last[rows])
        lengths = (written >= 0).sum(dim=1).clamp(min=1)
        pooled[:, Pooling.ANSWER_MEAN] += sums / lengths[:, None, None]
        return [tuple(token for token in row if token >= 0) for row in written.tolist()]

    @property
    def _stops(self) -> torch.Tensor:
        return self._put(np.array(self.model.stop_tokens, int))


def _spans(prompt: Prompt) -> np.ndarray:
    """(pooling, 2): from which of the prompt's tokens up to which each pooling averages."""
    context, end = len(prompt.prefix) + len(prompt.rest), len(prompt.tokens)
    answer = end - len(prompt.answer)
    spans = {
        Pooling.CONTEXT_LAST: (context - 1, context),
        # The start token's state is the same in every row, and often a hundred times the others.
        Pooling.CONTEXT_MEAN: (min(1, context - 1), context),
        Pooling.ANSWER_MEAN: (answer, end),
        Pooling.ANSWER_LAST: (max(answer, end - 1), end),
        Pooling.THOUGHT_MEAN: (context, answer),
    }
    return np.array([spans[pooling] for pooling in Pooling])


def _prefix_shares(prompt: Prompt) -> list[bool]:
    """For each pooling, whether it takes in the sum of the prompt's prefix, read alone."""
    return [bool(start < len(prompt.prefix)) for start, _ in _spans(prompt)]


def _parts(lengths: Sequence[int], granule: int) -> Iterator[tuple[slice, int]]:
    """Runs of these ascending lengths to be read together, each with its padded length."""
    first, padded = 0, [rounded_up(length, granule) for length in lengths]
    for at, length in enumerate(padded):
        size = (at + 1 - first) * length
        wasted = size - sum(padded[first : at + 1])
        if at > first and (size > PART_TOKENS or wasted > max(MOST_PADDING * size, 32)):
            yield slice(first, at), padded[at - 1]
            first = at
    yield slice(first, len(padded)), padded[-1]
