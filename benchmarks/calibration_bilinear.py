"""Does `bilinear` select the rank that was planted? Over generated crossed worlds.

python -m benchmarks.calibration_bilinear [--worlds 50] [--strength 0.7]
"""

import argparse
from collections import Counter

import numpy as np
from rich.progress import track

from benchmarks.calibration_maps import study_of, unexplained
from core.reads.q2.bilinear import by_rank
from data.demo.worlds import World, crossed_world

PREFIXES, QUERIES, PER_PREFIX, DIM = 60, 40, 14, 8
PLANTED_RANKS = (0, 1, 3)
STRENGTH = 0.7


def planted_channels(world: World, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """(rank, 3, d) random unit u, v and w, which are not orthogonal, and each row's interaction."""
    directions = world.rng.standard_normal((rank, 3, world.context.shape[1]))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    u, v, w = np.moveaxis(directions, 1, 0)
    products = (world.prefix_end @ u.T)[world.prefix] * (world.bare_query @ v.T)[world.query]
    return directions, products @ w


def selected_rank(seed: int, rank: int, strength: float = STRENGTH, **settings: object) -> int:
    """Answers are linear in the context, plus prefix effects, query effects, noise and channels."""
    world = crossed_world(PREFIXES, QUERIES, DIM, per_prefix=PER_PREFIX, seed=seed)
    weight = world.rng.standard_normal((DIM, DIM)) / np.sqrt(DIM)
    answer = world.context @ weight + unexplained(world)
    answer += strength * planted_channels(world, rank)[1]
    with study_of(world.dataset(answer), "bilinear", seed=seed, **settings) as study:
        return int(by_rank(study)["selected_rank"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=50)
    parser.add_argument("--strength", type=float, default=STRENGTH)
    arguments = parser.parse_args()
    for planted in PLANTED_RANKS:
        seeds = track(range(arguments.worlds), f"rank {planted}", transient=True)
        found = Counter(selected_rank(seed, planted, arguments.strength) for seed in seeds)
        share = found[planted] / arguments.worlds
        print(f"planted {planted}: selected in {share:.0%}; all selections {dict(found)}")
