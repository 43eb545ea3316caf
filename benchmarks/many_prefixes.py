"""A generated crossed store with very many prefixes, their texts and their metadata.

python -m benchmarks.many_prefixes STORE [--prefixes 100000] [--queries 10] [--dim 32]
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr

from data import write_store

QUERIES, TRAITS = 1000, 8


def many_prefixes(n_prefixes: int, per_prefix: int, dim: int) -> xr.Dataset:
    """Each prefix meets a run of the queries. The answer is the context and some noise."""
    rng = np.random.default_rng(0)
    prefix, turn = np.divmod(np.arange(n_prefixes * per_prefix), per_prefix)
    query = (rng.integers(QUERIES, size=n_prefixes)[prefix] + turn) % QUERIES

    def normal(count: int) -> np.ndarray:
        return rng.standard_normal((1, count, dim), np.float32)

    def named(word: str, count: int) -> np.ndarray:
        return np.array([f"{word}{number}" for number in range(count)], object)

    prefix_end, bare_query = normal(n_prefixes), normal(QUERIES)
    context = prefix_end[:, prefix] + bare_query[:, query] + 0.3 * normal(len(prefix))
    prefixes, queries = named("p", n_prefixes), named("q", QUERIES)
    return xr.Dataset(
        {
            "context": (("layer", "row", "dim"), context),
            "answer": (("layer", "row", "dim"), context + normal(len(prefix))),
            "prefix_end": (("layer", "prefix", "dim"), prefix_end),
            "bare_query": (("layer", "query", "dim"), bare_query),
            "traits": (("layer", "trait", "dim"), normal(TRAITS)),
            "prefix_id": ("row", prefixes[prefix]),
            "query_id": ("row", queries[query]),
            "prefix_text": ("prefix", named("This is prefix ", n_prefixes)),
            "query_text": ("query", named("This is query ", QUERIES)),
            "answer_text": ("row", named("This is answer ", len(prefix))),
            "topic": ("prefix", rng.choice(named("topic ", 12), n_prefixes)),
        },
        {"layer": [14], "prefix": prefixes, "query": queries, "trait": named("trait ", TRAITS)},
        {"synthetic": 1},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--prefixes", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=10, help="for each prefix")
    parser.add_argument("--dim", type=int, default=32)
    arguments = parser.parse_args()
    write_store(
        many_prefixes(arguments.prefixes, arguments.queries, arguments.dim), arguments.store
    )
