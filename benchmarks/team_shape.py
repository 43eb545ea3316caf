"""A generated store with the shape of a large real one: 21,193 rows x 3,584, in float16.

python -m benchmarks.team_shape STORE
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr

from data import write_store

ROWS, DIM, PREFIXES, QUERIES, BLOCK = 21_193, 3_584, 1_145, 1_397, (99, 48)


def team_shaped(n_rows: int = ROWS, dim: int = DIM, seed: int = 0) -> xr.Dataset:
    """A complete block and a sparse rest. States have a power-law spectrum in a random frame, and
    the answer is a linear map of the context, plus a little curvature and decode noise."""
    rng = np.random.default_rng(seed)
    in_block = min(BLOCK[0] * BLOCK[1], n_rows // 4)
    rest = np.arange(n_rows - in_block)
    prefix = np.r_[np.arange(in_block) // BLOCK[1], BLOCK[0] + rest % (PREFIXES - BLOCK[0])]
    query = np.r_[np.arange(in_block) % BLOCK[1], rng.permutation(rest % QUERIES)]
    frame = np.linalg.qr(rng.standard_normal((dim, dim))).Q.astype(np.float32)
    deviation = np.arange(1, dim + 1, dtype=np.float32) ** -0.5

    def latent(*shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, dim), np.float32) * deviation

    def state(values: np.ndarray) -> np.ndarray:
        return (
            (10 * values.reshape(-1, dim) @ frame + 1).astype(np.float16).reshape(1, *values.shape)
        )

    prefix_end, bare_query = latent(PREFIXES), latent(QUERIES)
    context = 0.4 * prefix_end[prefix] + bare_query[query] + 0.35 * latent(n_rows)
    expected = 0.6 * context + 0.4 * np.roll(context, 1, axis=1) * (
        deviation / np.roll(deviation, 1)
    )
    expected[:, 20:28] += 0.15 * context[:, :8] * context[:, 1:9]
    drawn = np.sort(rng.choice(n_rows, min(500, n_rows), replace=False))
    prefixes, queries = (
        np.char.add(kind, np.arange(n).astype(str)) for kind, n in (("p", PREFIXES), ("q", QUERIES))
    )
    return xr.Dataset(
        {
            "context": (("layer", "row", "dim"), state(context)),
            "answer": (("layer", "row", "dim"), state(expected + 0.35 * latent(n_rows))),
            "prefix_end": (("layer", "prefix", "dim"), state(prefix_end)),
            "bare_query": (("layer", "query", "dim"), state(bare_query)),
            "traits": (("layer", "trait", "dim"), (latent(8) @ frame)[None]),
            "draws": (
                ("layer", "drawn", "draw", "dim"),
                state(expected[drawn, None] + 0.35 * latent(len(drawn), 5)),
            ),
            "drawn_row": ("drawn", drawn),
            "prefix_id": ("row", prefixes[prefix]),
            "query_id": ("row", queries[query]),
        },
        {
            "layer": [14],
            "prefix": prefixes,
            "query": queries,
            "trait": [f"trait {n}" for n in range(8)],
        },
        {"synthetic": 1},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    write_store(team_shaped(), parser.parse_args().store)
