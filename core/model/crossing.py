"""Which prefixes meet which queries."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from data.corpus import Corpus, Row


def cross(corpus: Corpus, budget: int, rng: np.random.Generator) -> list[Row]:
    """Every pair if that fits the budget. Else exactly `budget` rows: a complete block of about a
    quarter of them, and a sparse rest that evens out the use of prefixes and of queries."""
    prefixes, queries = list(corpus.prefixes), list(corpus.queries)
    if len(prefixes) * len(queries) <= budget:
        return complete(prefixes, queries)
    distinct = list({messages: label for label, messages in corpus.prefixes.items()}.values())
    side = max(1, math.isqrt(budget // 4))
    block_prefixes = choose(distinct, max(side, budget // 4 // len(queries)), rng)
    block_queries = choose(queries, max(side, budget // 4 // len(block_prefixes)), rng)
    block = complete(block_prefixes, block_queries)
    held = dict.fromkeys(prefixes, 0) | dict.fromkeys(block_prefixes, len(block_queries))
    extra = _top_up(held, budget - len(block))
    outside = {prefix: extra[prefix] for prefix in prefixes if not held[prefix]}
    inside = {prefix: extra[prefix] for prefix in block_prefixes}
    other_queries = sorted(set(queries) - set(block_queries))
    return block + deal(outside, queries, rng) + deal(inside, other_queries, rng)


def complete(prefixes: Sequence[str], queries: Sequence[str]) -> list[Row]:
    return [Row(prefix, query) for prefix, query in product(prefixes, queries)]


def deal(counts: Mapping[str, int], queries: Sequence[str], rng: np.random.Generator) -> list[Row]:
    """Give each prefix its count of distinct queries, always from among those least used."""
    uses = np.zeros(len(queries))
    rows = []
    for prefix, count in counts.items():
        chosen = np.sort(np.argsort(uses + rng.random(len(queries)))[:count])
        uses[chosen] += 1
        rows += [Row(prefix, queries[index]) for index in chosen]
    return rows


def choose(ids: Sequence[str], count: int, rng: np.random.Generator) -> list[str]:
    """Up to `count` of the ids at random, in their own order."""
    return [ids[index] for index in np.sort(rng.permutation(len(ids))[:count])]


def _top_up(held: Mapping[str, int], rows: int) -> Counter[str]:
    """Hand out rows one by one, each to the prefix that has fewest."""
    heap = sorted((count, prefix) for prefix, count in held.items())
    extra: Counter[str] = Counter()
    for _ in range(rows):
        count, prefix = heap[0]
        heapq.heapreplace(heap, (count + 1, prefix))
        extra[prefix] += 1
    return extra
