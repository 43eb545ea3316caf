"""Groups are content: prefixes or queries with the same text or the same state are one group."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xxhash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# Two float32 forward passes over the same tokens, batched differently, agree to about this.
FORWARD_PASS_TOLERANCE = 1e-5


def equal_rows(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """A code per row, shared by rows that are equal bit for bit."""
    hashes = [
        xxhash.xxh3_64_intdigest(row) for block in blocks for row in np.ascontiguousarray(block)
    ]
    return pd.factorize(np.array(hashes, np.uint64))[0]


def near_equal_rows(states: np.ndarray) -> np.ndarray:
    """A code per row of `states` (m, d), shared by rows that agree to their storage precision."""
    exact = equal_rows([states])
    values = states[np.unique(exact, return_index=True)[1]].astype(
        np.promote_types(states.dtype, "f4")
    )
    eps = float(np.finfo(states.dtype).eps)
    size = np.abs(values)
    floor = FORWARD_PASS_TOLERANCE if states.dtype != np.float64 else 0.0
    # Each value may be a rounding step out, and a small one carries the error of a typical one.
    typical = np.median(size[:, :: max(1, values.shape[1] // 256)], axis=1, keepdims=True)
    slack = 2 * eps * size + max(eps, floor) * typical
    # Only neighbours in the order of a well-spread column can be equal.
    spread = np.argsort(-values.std(axis=0) / np.maximum(slack.mean(axis=0), np.finfo("f4").tiny))
    order = np.argsort(values[:, spread[0]], kind="stable")
    links = [np.empty((2, 0), int)]
    for distance in range(1, len(order)):
        pairs = np.stack([order[:-distance], order[distance:]])
        pairs = _agreeing(pairs, values[:, spread[:1]], slack[:, spread[:1]])
        if not pairs.size:
            break
        pairs = _agreeing(pairs, values[:, spread[:8]], slack[:, spread[:8]])
        links.append(_agreeing(pairs, values, slack))
    return _connected(np.concatenate(links, axis=1), len(values))[exact]


def _agreeing(pairs: np.ndarray, values: np.ndarray, slack: np.ndarray) -> np.ndarray:
    first, second = pairs
    return pairs[:, (np.abs(values[first] - values[second]) <= slack[first]).all(axis=1)]


def joined(*codings: np.ndarray) -> np.ndarray:
    """One code for entries that share a code in any of the codings, directly or through others."""
    entries = np.arange(len(codings[0]))
    links = []
    for codes in codings:
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        links.append(np.stack([entries, first[inverse]]))
    return _connected(np.concatenate(links, axis=1), len(entries))


def _connected(links: np.ndarray, size: int) -> np.ndarray:
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (size, size))
    return connected_components(graph, directed=False)[1]


def renumbered(codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 as they are first met along `order`, a permutation."""
    numbers = np.empty(len(codes), np.int64)
    numbers[order] = pd.factorize(codes[order])[0]
    return numbers


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code from 0 for each distinct (first, second), in their lexical order."""
    return np.unique(first * (int(second.max()) + 1) + second, return_inverse=True)[1]


def members(codes: np.ndarray) -> list[np.ndarray]:
    """The positions that hold each code that occurs, by rising code."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
