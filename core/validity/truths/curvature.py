"""Truths of the nonlinear reads: linear and curved maps, interactions, and decode noise."""

from typing import Any

import numpy as np
import pandas as pd

from core.validity.checks import Checks, Interval, Run, Verdict, truths
from core.validity.worlds import RealisticWorld

FOLDS = {"n_folds": 3}


def _unexplained(world: RealisticWorld) -> np.ndarray:
    """Noise, with an effect of each prefix and each query that a flexible map can memorise."""
    return 0.4 * world.noise() + 0.2 * (world.prefix_effects() + world.query_effects())


def _scores(world: RealisticWorld, states: np.ndarray, count: int) -> np.ndarray:
    """The states along the top components, each with a robust deviation of 1."""
    scores = states @ world.components[:, :count]
    scores -= np.median(scores, axis=0)
    return (scores / (1.48 * np.median(np.abs(scores), axis=0))).clip(-4, 4)


def _size(world: RealisticWorld) -> float:
    """The deviation of a term that holds an eighth of the contexts' variance."""
    return float(np.sqrt((world.spreads**2).sum() / 8))


def _additive_part(world: RealisticWorld) -> np.ndarray:
    """The contexts, if generated. Real ones hold an interaction, and give their groups' means."""
    if world.design.dim:
        return world.context
    grouped = map(pd.DataFrame(world.context).groupby, (world.prefix, world.query))
    return np.sum([groups.transform("mean").to_numpy() for groups in grouped], axis=0)


def _curved(world: RealisticWorld, traits: np.ndarray) -> np.ndarray:
    """A square along the first trait, and a product along the second."""
    a, b, c = _scores(world, world.context, 3).T
    return _size(world) * np.stack([a**2, 1.4 * b * c], axis=1) @ traits[:2]


@truths("ladder", "jensen", "hessian")
def linear_map(world: RealisticWorld, run: Run) -> Checks:
    traits, truth = world.traits(2), "linear, with effects to memorise"
    dataset = world.dataset(
        world.context + _unexplained(world), dict(zip("ab", traits, strict=True))
    )
    ladder = run(dataset, "ladder", arms="context", **FOLDS)
    yield Verdict("ladder", truth, "no gain", ladder["verdict"], ladder["certified"])
    jensen, hessian = (run(dataset, read, **FOLDS) for read in ("jensen", "hessian"))
    yield Verdict("jensen", truth, "none", jensen["verdict"], jensen["certified"])
    yield Verdict("hessian", "a linear trait", "inconclusive", hessian["verdict"])


@truths("ladder", "jensen", "hessian")
def curved_map(world: RealisticWorld, run: Run) -> Checks:
    traits, truth = world.traits(3), "a square and a product of the context"
    answer = world.context + _curved(world, traits) + _unexplained(world)
    dataset = world.dataset(answer, dict(zip("abc", traits, strict=True)))
    ladder = run(dataset, "ladder", arms="context", **FOLDS)
    yield Verdict("ladder", truth, "nonlinear", ladder["verdict"], ladder["certified"])
    jensen, hessian = (run(dataset, read, **FOLDS) for read in ("jensen", "hessian"))
    yield Verdict("jensen", truth, "curved", jensen["verdict"], jensen["certified"])
    yield Verdict("hessian", truth, "bends", hessian["verdict"][:2])
    yield Verdict("hessian", "a linear trait beside those", "inconclusive", hessian["verdict"][2])


@truths("dependence")
def residual_dependence(world: RealisticWorld, run: Run) -> Checks:
    """On a seeded half of the rows, since the test's time grows with their cube."""
    linear, rows = world.context + _unexplained(world), world.rng.random(len(world.context)) < 0.5
    worlds = {
        "linear, with prefix and query effects": (linear, "none found"),
        "a square and a product of the context": (
            linear + _curved(world, world.traits(2)),
            "nonlinear",
        ),
    }
    for truth, (answer, expected) in worlds.items():
        dataset = world.dataset(answer).isel(row=rows)
        result = run(dataset, "dependence", arms="context,bare_query", draws=399)
        clear = result["n_rows"] >= 2 * world.dim
        for arm in result["arm"].values:
            said = result["verdict"].sel(arm=arm)
            yield Verdict("dependence", truth, expected, said, clear=bool(clear.sel(arm=arm)))


@truths("bilinear")
def products_of_prefix_and_query(world: RealisticWorld, run: Run) -> Checks:
    """With one seed in place of three, and tiny rungs to compare with, which decide nothing."""
    prefix = _scores(world, world.prefix_end, 2)[world.prefix]
    query = _scores(world, world.bare_query, 2)[world.query]
    additive = _additive_part(world) + _unexplained(world)
    interaction = _size(world) * (prefix * query) @ world.traits(2)
    # In few folds the demo's empty prefix would be scored, and its state is 200 times any other.
    folds = FOLDS if world.design.dim else {}
    for truth, answer, expected in [
        ("prefix and query add", additive, "inconclusive"),
        ("two prefix × query channels", additive + interaction, "interaction"),
    ]:
        result = run(
            world.dataset(answer), "bilinear", quick=True, mlp_width=8, landmarks=8, **folds
        )
        yield Verdict("bilinear", truth, expected, result["verdict"])


@truths("noise")
def decode_noise(world: RealisticWorld, run: Run) -> Checks:
    """Noise has half of the variance of the rows' true answers, which are independent."""
    true, drawn = world.noise(), np.sort(world.rng.permutation(len(world.context))[:120])
    answer, *draws = (true + np.sqrt(0.5) * world.noise() for _ in range(6))
    more: dict[str, Any] = {
        "draws": (("layer", "draw", "drawn", "dim"), np.stack(draws)[None, :, drawn]),
        "drawn_row": ("drawn", drawn),
    }
    dataset = world.dataset(answer, {"a": world.traits(1)[0]}, **more)
    result = run(dataset, "noise", arms="context", n_folds=2)
    yield Interval("noise", "a ceiling of 2/3", 2 / 3, result["ceiling_interval"])
    yield Interval("noise", "a trait's ceiling of 2/3", 2 / 3, result["trait_ceiling_interval"])
