"""Synthetic crossings of prefixes and queries, on which any rule for the answers can be planted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr


@dataclass(frozen=True)
class World:
    """The inputs of a crossed corpus. `prefix` and `query` give each row's table entry."""

    prefix: np.ndarray  # (rows,)
    query: np.ndarray  # (rows,)
    prefix_end: np.ndarray  # (prefixes, d)
    bare_query: np.ndarray  # (queries, d)
    context: np.ndarray  # (rows, d)
    rng: np.random.Generator

    def noise(self) -> np.ndarray:
        """Fresh unit noise, one vector per row."""
        return self.rng.standard_normal(self.context.shape)

    def prefix_effects(self) -> np.ndarray:
        """Fresh unit noise that the rows of a prefix share, and that no input carries."""
        return self.rng.standard_normal(self.prefix_end.shape)[self.prefix]

    def query_effects(self) -> np.ndarray:
        """Fresh unit noise that the rows of a query share, and that no input carries."""
        return self.rng.standard_normal(self.bare_query.shape)[self.query]

    def dataset(
        self,
        answer: np.ndarray,
        traits: dict[str, np.ndarray] | None = None,
        layer: int = 0,
        **more: Any,
    ) -> xr.Dataset:
        """A one-layer store. `more` are further variables, as xarray takes them."""
        prefixes = np.array([f"p{index:04d}" for index in range(len(self.prefix_end))])
        queries = np.array([f"q{index:04d}" for index in range(len(self.bare_query))])
        variables = {
            "context": (("layer", "row", "dim"), self.context[None]),
            "answer": (("layer", "row", "dim"), answer[None]),
            "prefix_end": (("layer", "prefix", "dim"), self.prefix_end[None]),
            "bare_query": (("layer", "query", "dim"), self.bare_query[None]),
            "prefix_id": ("row", prefixes[self.prefix]),
            "query_id": ("row", queries[self.query]),
        }
        coordinates = {"layer": [layer], "prefix": prefixes, "query": queries}
        if traits:
            variables["traits"] = (("layer", "trait", "dim"), np.stack(list(traits.values()))[None])
            coordinates["trait"] = np.array(list(traits))
        return xr.Dataset(variables | more, coordinates, {"synthetic": 1})


def crossed_world(
    n_prefixes: int = 40,
    n_queries: int = 20,
    dim: int = 8,
    *,
    per_prefix: int | None = None,
    block: tuple[int, int] = (0, 0),
    prefix_weight: float | np.ndarray = 0.7,
    own_weight: float = 0.4,
    seed: int = 0,
) -> World:
    """context = prefix_weight · prefix_end + bare_query + own_weight · (a vector of the row's own).

    The crossing is complete unless `per_prefix` is given. Then the first `block[0]` prefixes all
    meet the first `block[1]` queries, and each other prefix meets `per_prefix` random ones.
    """
    rng = np.random.default_rng(seed)
    if per_prefix is None:
        per_prefix, block = 0, (n_prefixes, n_queries)
    met = [np.arange(block[1])] * block[0] + [
        rng.choice(n_queries, per_prefix, replace=False) for _ in range(n_prefixes - block[0])
    ]
    prefix = np.repeat(np.arange(n_prefixes), [len(queries) for queries in met])
    query = np.concatenate(met)
    prefix_end = rng.standard_normal((n_prefixes, dim))
    bare_query = rng.standard_normal((n_queries, dim))
    own = own_weight * rng.standard_normal((len(prefix), dim))
    context = prefix_weight * prefix_end[prefix] + bare_query[query] + own
    return World(prefix, query, prefix_end, bare_query, context, rng)
