"""Groups are content: prefixes or queries with the same text or the same state are one group."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import xxhash
from scipy.spatial import KDTree

from core.numerics.device import Array, Device, add_by
from core.numerics.near_duplicates import connected, near_state_groups
from core.numerics.row_array import RowArray
from core.numerics.threads import cores
from core.study.states import batches
from data.store.fingerprint import digest

# Two float32 forward passes over the same tokens, batched differently, agree to about this.
FORWARD_PASS_TOLERANCE = 1e-5
SAMPLED_COLUMNS = 16
PROBES = 12
# A difference of length 1 is shorter than this along the probes, but for one time in a million.
PROBE_REACH = 7.2
BFLOAT16_STEP, BFLOAT16_DISTANCE = 2**-7, 0.1


def hash_of_arrays(*arrays: np.ndarray) -> str:
    """A short name for these codes or positions, for a key."""
    return digest([xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data) for array in arrays])


def equal_rows(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """A code per row, shared by rows that are equal bit for bit."""
    hashes = [
        xxhash.xxh3_64_intdigest(row) for block in blocks for row in np.ascontiguousarray(block)
    ]
    return pd.factorize(np.array(hashes, np.uint64))[0]


def near_equal_rows(states: np.ndarray) -> np.ndarray:
    """A code per row of `states` (m, d), shared by rows that agree to their storage precision."""
    exact, working = equal_rows([states]), np.promote_types(states.dtype, "f4")
    return near_equal(
        exact, lambda rows: states[rows].astype(working), states.dtype, states.shape[1]
    )


def near_equal(
    exact: np.ndarray, take: Callable[[np.ndarray], np.ndarray], stored: np.dtype, dim: int
) -> np.ndarray:
    """Merge the `exact` codes of rows, which `take` gives, that agree to the precision at which
    they were computed. Only neighbours along a few random directions are compared in full.

    Forward passes in bfloat16 differ by several steps, so those states may also be a tenth of the
    typical distance apart.
    """
    distinct = np.unique(exact, return_index=True)[1]
    sample = take(distinct[:: 1 + len(distinct) // 64])
    # Each column in units of its usual rounding, or a few massive ones would make all neighbours.
    unit = np.median(_slack(sample, stored), axis=0).clip(np.finfo(sample.dtype).tiny ** 0.25)
    unit = np.maximum(unit, np.median(unit))
    probes = np.random.default_rng(0).standard_normal((dim, PROBES)) / unit[:, None]
    points, reach = [], []
    for rows in batches(distinct, dim):
        values = take(rows)
        share, floor = (part[:, 0] for part in _rounding(values, stored))
        length = np.sqrt(np.einsum("ij,ij,j->i", values, values, unit**-2))
        reach.append(PROBE_REACH * (share * length + floor * np.linalg.norm(1 / unit)))
        points.append((values - sample[0]) @ probes.astype(values.dtype))
    tree, radius = KDTree(np.concatenate(points)), np.concatenate(reach)
    links = [np.empty((2, 0), int)]
    order = tree.indices  # in which neighbours follow each other, and are found fastest
    counts = tree.query_ball_point(
        tree.data[order], radius[order], workers=cores(), return_length=True
    )
    for row in np.sort(order[counts > 1]):
        near = np.array(tree.query_ball_point(tree.data[row], radius[row]))
        own = take(distinct[[row]])
        near = near[(np.abs(take(distinct[near]) - own) <= _slack(own, stored)).all(axis=1)]
        links.append(np.stack([np.full_like(near, row), near]))
    codes = connected(np.concatenate(links, axis=1), len(distinct))
    if np.median(relative_step(sample, stored)) >= BFLOAT16_STEP:
        states = RowArray((len(distinct), dim), lambda some: take(distinct[some]))
        codes = merged_codes(codes, near_state_groups(states, BFLOAT16_DISTANCE))
    return codes[exact]


def _slack(values: np.ndarray, stored: np.dtype) -> np.ndarray:
    share, floor = _rounding(values, stored)
    return share * np.abs(values) + floor


def _rounding(values: np.ndarray, stored: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Per row, (rows, 1) each: a value may be out by this share of itself, which is two rounding
    steps, plus this floor, since a small value carries the error of a typical one."""
    some = values[:, :: max(1, values.shape[1] // SAMPLED_COLUMNS)]
    eps = relative_step(some, stored).astype(values.dtype)
    least = eps if stored == np.float64 else np.maximum(eps, FORWARD_PASS_TOLERANCE)
    floor = least * np.sort(np.abs(some), axis=1)[:, [some.shape[1] // 2]]
    return 2 * eps, floor.clip(np.finfo(values.dtype).tiny ** 0.25)


def relative_step(values: np.ndarray, stored: np.dtype) -> np.ndarray:
    """(rows, 1): the relative rounding step of each row. One that was computed in float32, float16
    or bfloat16 and stored wider shows it, since its values have no further bits."""
    eps = np.full((len(values), 1), np.finfo(stored).eps, float)
    rows, fractions = np.arange(len(values)), np.frexp(values)[0]
    for bits in (bits for bits in (24, 11, 8) if bits <= np.finfo(stored).nmant):
        whole = ((scaled := fractions * 2**bits) == np.rint(scaled)).all(axis=1)
        rows, fractions = rows[whole], fractions[whole]
        eps[rows] = 2.0 ** (1 - bits)
    return eps


def merged_codes(*codings: np.ndarray) -> np.ndarray:
    """One code for entries that share a code in any of the codings, directly or through others."""
    entries = np.arange(len(codings[0]))
    links = []
    for codes in codings:
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        links.append(np.stack([entries, first[inverse]]))
    return connected(np.concatenate(links, axis=1), len(entries))


def renumbered(codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 as they are first met along `order`, a permutation."""
    numbers = np.empty(len(codes), np.int64)
    numbers[order] = pd.factorize(codes[order])[0]
    return numbers


def least_in(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each entry, the least of the `values` of those that share its code."""
    least = np.full(codes.max() + 1, values.max())
    np.minimum.at(least, codes, values)
    return least[codes]


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code from 0 for each distinct (first, second), in their lexical order."""
    return np.unique(first * (int(second.max()) + 1) + second, return_inverse=True)[1]


def occurring(codes: np.ndarray) -> np.ndarray:
    """`np.unique` of codes or positions, by counting, which on a million is many times as fast."""
    return np.flatnonzero(np.bincount(codes))


def sorted_members(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(order, edges): the positions that hold code c are order[edges[c] : edges[c + 1]], rising."""
    return np.argsort(codes, kind="stable"), np.r_[0, np.cumsum(np.bincount(codes))]


def members(codes: np.ndarray) -> list[np.ndarray]:
    """The positions that hold each code that occurs, by rising code."""
    order, edges = sorted_members(np.unique(codes, return_inverse=True)[1])
    return np.split(order, edges[1:-1])


def sums_by_group(
    rows: np.ndarray,
    codes: np.ndarray,
    blocks: Callable[[np.ndarray], Iterable[tuple[np.ndarray, Array]]],
    width: int,
    device: Device,
) -> Iterator[tuple[np.ndarray, Array]]:
    """Sum the values of the `rows` that share a code, so few groups at a time that they fit.

    `codes[row]` is a row's group, and `blocks(some rows)` yields (some of those, their values
    (n, width)) until it has given all. Yields the sizes (groups,) and the sums (groups, width) of
    the groups that occur, by rising code.
    """
    present, own, sizes = np.unique(codes[rows], return_inverse=True, return_counts=True)
    order, edges = sorted_members(own)
    for run in batches(np.arange(len(present)), width):
        sums = device.zeros(len(run), width)
        for some, values in blocks(np.sort(rows[order[edges[run[0]] : edges[run[-1] + 1]]])):
            add_by(sums, values, np.searchsorted(present[run], codes[some]))
        yield sizes[run], sums
