"""Everything that a capture will ask of the model, worked out before any of it is run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from core.model.generation.prompt import Prompt
from core.model.generation.sampling import seed_of
from core.model.language_model import LanguageModel
from core.model.settings import CaptureSettings
from core.model.traits import trait_prompts
from data import Refusal
from data.corpus import Corpus


class Plan:
    """Rows are keyed by their position in the corpus. Those too long for the model are absent."""

    def __init__(self, model: LanguageModel, corpus: Corpus, settings: CaptureSettings) -> None:
        self.model, self.corpus, self.settings = model, corpus, settings
        self.template = model.template
        asked = map(self._row, range(len(corpus.rows)))
        self.rows = {at: prompt for at, prompt in enumerate(asked) if self.fits(prompt)}
        if not self.rows:
            raise model.too_long("No row fits")
        self.draws = {at: self._draws(at) for at in self._drawn_rows()}
        self.traits = trait_prompts(model, corpus.traits, list(corpus.queries.values()), settings)
        # With no prefixes, a bare query's state would only repeat its context.
        used = [corpus.rows[at] for at in self.rows if corpus.has_prefixes]
        self.prefixes = {
            label: Prompt(self.template.prefix(corpus.prefixes[label]))
            for label in dict.fromkeys(row.prefix_id for row in used)
        }
        if any(not prompt.prefix for prompt in self.prefixes.values()):
            raise Refusal(
                "Raw text with no start token gives the empty prefix no state. Keep the start "
                "token, or leave that prefix out."
            )
        self.queries = {
            label: Prompt(*self.template.split((), corpus.queries[label]))
            for label in dict.fromkeys(row.query_id for row in used)
        }

    def prompts(self) -> Iterator[Prompt]:
        yield from self.rows.values()
        yield from chain.from_iterable(self.draws.values())
        for positive, negative in self.traits.values():
            yield from filter(self.fits, positive + negative)
        yield from self.prefixes.values()
        yield from self.queries.values()

    def fits(self, prompt: Prompt) -> bool:
        return self.model.takes(prompt.length(self.settings.max_new_tokens))

    @cached_property
    def _labels(self) -> list[tuple[str, str, int]]:
        """What seeds each row: its ids, and how many rows before it have the same."""
        seen: Counter[tuple[str, str]] = Counter()
        labels = []
        for prefix, query, *_ in self.corpus.rows:
            labels.append((prefix, query, seen[prefix, query]))
            seen[prefix, query] += 1
        return labels

    def _seed(self, *labels: object) -> int:
        return seed_of(self.settings.seed, *labels)

    def _row(self, at: int) -> Prompt:
        prefix, query, answer, _ = self.corpus.rows[at]
        context = self.template.split(self.corpus.prefixes[prefix], self.corpus.queries[query])
        if answer is None:
            return Prompt(*context, seed=self._seed("row", *self._labels[at]))
        thought, final = self.template.given(answer)
        return Prompt(*context, final, thought=thought)

    def _draws(self, at: int) -> list[Prompt]:
        """Further samples of a row, independent of its own answer."""
        seeds = (self._seed("draw", *self._labels[at], k) for k in range(self.settings.draws))
        return [self.rows[at]._replace(seed=seed) for seed in seeds]

    def _drawn_rows(self) -> list[int]:
        """Sampled fit rows, a prefix at a time in turn; of the empty prefix only if it is alone."""
        by_prefix = defaultdict(list)
        for at, prompt in self.rows.items():
            row = self.corpus.rows[at]
            if self.settings.draws and prompt.seed is not None and not row.eval_only:
                by_prefix[row.prefix_id].append(at)
        spoken = [rows for label, rows in by_prefix.items() if self.corpus.prefixes[label]]
        rng = np.random.default_rng(self._seed("drawn"))
        turns = {
            int(at): turn + rng.random()
            for rows in spoken or by_prefix.values()
            for turn, at in enumerate(rng.permutation(rows))
        }
        return sorted(sorted(turns, key=turns.__getitem__)[: self.settings.drawn_rows])
