"""Worlds that real data can resemble, in which a plainer rule gives a wrong certified verdict."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import core
from data.demo.worlds import World, crossed_world

DIM, TOPICS = 16, 8
AXES = np.eye(DIM)


def topical(stray):
    """All but a `stray` share of a prefix's queries are of its own topic."""
    rng, of_prefix, of_query = np.random.default_rng(0), np.arange(96) % TOPICS, np.arange(160) % 8
    ends, queries = (
        rng.standard_normal((TOPICS, DIM))[topic] + 0.7 * rng.standard_normal((len(topic), DIM))
        for topic in (of_prefix, of_query)
    )
    chances = np.where(of_prefix[:, None] == of_query, (1 - stray) / 20, stray / 140)
    query = np.concatenate([rng.choice(160, 10, replace=False, p=own) for own in chances])
    prefix = np.arange(96).repeat(10)
    context = 0.5 * ends[prefix] + queries[query] + 0.3 * rng.standard_normal((960, DIM))
    return World(prefix, query, ends, queries, context, rng)


@pytest.mark.parametrize(("product", "verdict"), [(0, "inconclusive"), (1, "interaction")])
def test_a_product_that_remembers_a_query_is_no_interaction(computed, product, verdict):
    world = topical(0.1)
    answer = world.context + 0.7 * world.query_effects() + 0.4 * world.noise()
    answer[:, :2] += (
        product * world.prefix_end[world.prefix, :2] * world.bare_query[world.query, :2]
    )
    result = computed(world.dataset(answer), "bilinear", quick=True)
    assert result["selected_gain_interval"][0] > 0 and result["verdict"] == verdict
    assert ("The gain may be memory" in {g.title for g in core.gates_of(result)}) == (not product)


def test_maps_do_not_coincide_where_each_prefix_has_a_topic_of_its_own(computed):
    world = topical(0)
    answer = world.rng.standard_normal((TOPICS, DIM))[world.query % TOPICS] + 0.5 * world.noise()
    result = computed(world.dataset(answer), "joint-marginal")
    assert result["imbalance"] > 0.5 and result["verdict"] != "coincide"


@pytest.mark.parametrize(("square", "verdict"), [(0, "none found"), (1, "nonlinear")])
def test_near_duplicates_are_no_curvature(computed, square, verdict):
    rng, source = np.random.default_rng(0), np.r_[np.arange(60) // 2 * 2, 60:1000]
    x, jitter, shared, noise = rng.standard_normal((4, 1000, 24))
    x = x[source] + 0.03 * jitter
    y = x + 0.5 * shared[source] + 0.3 * noise
    y[:, 0] += square * x[:, 0] ** 2
    assert computed(core.dataset_of(x, y), "dependence")["verdict"].item() == verdict


def test_a_copy_of_a_coarsely_rounded_column_is_not_called_reweighted(computed):
    world = crossed_world(100, 200, DIM, per_prefix=10)
    x = world.context * np.r_[0.5, np.ones(DIM - 1)]
    stored = replace(world, context=(x + 3000 * AXES[0]).astype("f2"))
    dataset = stored.dataset(x + 0.2 * world.noise(), {"coarse": AXES[0], "fine": AXES[5]})
    fates = computed(dataset, "trait-gain", arms="context").isel(arm=0)
    assert fates["fitted_gain"][0] < 0.7 and fates["gain_interval"][0, 1] > 1
    assert fates["verdict"].values.tolist() == ["inconclusive", "maintained"]
    assert "re-weighted" not in computed(dataset, "eigen", arms="context")["verdict"]


def test_noisy_prefixes_that_were_never_drawn_bear_no_persona(computed):
    world = crossed_world(32, 30, DIM)
    expected = 0.7 * world.prefix_end[world.prefix] + world.bare_query[world.query]
    expected[:, 0] = 0.3 * world.bare_query[world.query, 0]
    noise = 0.15 * world.noise()
    noise[world.prefix < 8, 0] *= 10
    more = drawn(world, expected, 0.15, np.flatnonzero((world.prefix >= 22) & (world.query < 10)))
    result = computed(world.dataset(expected + noise, {"a": AXES[0]}, **more), "interaction")
    assert result["stands_out"].item() and result["verdict"] == "inconclusive"


def test_noise_that_grows_with_heavy_tailed_inputs_is_seldom_a_channel(computed):
    found = 0
    for seed in range(12):
        world = crossed_world(80, 160, DIM, per_prefix=12, seed=seed)
        sizes = world.rng.chisquare(3, 80)[:, None] ** -0.5
        answer = world.prefix_effects() * sizes[world.prefix] + 0.3 * world.noise()
        dataset = replace(world, prefix_end=world.prefix_end * sizes).dataset(answer)
        found += computed(dataset, "channels", arms="prefix_end", quick=True)["count"].item() > 0
    assert found <= 1


def test_paraphrases_do_not_show_that_prefix_end_holds_all(computed):
    world, persona = crossed_world(100, 10, 24), np.arange(100) // 5
    shown, hidden = world.rng.standard_normal((2, 20, 24))[:, persona]
    ends = shown + 0.03 * world.rng.standard_normal(shown.shape)
    context = (0.55 * ends + 0.84 * hidden)[world.prefix] + world.bare_query[world.query]
    dataset = replace(world, prefix_end=ends, context=context).dataset(
        context + 0.3 * world.noise()
    )
    result = computed(dataset, "chain")
    assert result["verdict"] in ("inconclusive", "state")
    assert next(g for g in core.gates_of(result) if g.name == "Distinct prefixes").value == 80


def drawn(world, expected, deviation, rows):
    draws = expected[rows] + deviation * world.rng.standard_normal((8, len(rows), DIM))
    return {"draws": (("layer", "draw", "drawn", "dim"), draws[None]), "drawn_row": ("drawn", rows)}


@pytest.mark.parametrize("unit", ["prefix", "query"])
def test_a_rare_trait_that_the_draws_miss_is_not_noise(computed, unit):
    world = crossed_world(80, 160, DIM, per_prefix=12, block=(12, 12))
    codes, expected = getattr(world, unit), world.context.copy()
    expected[:, 0] = 4 * (codes >= 0.92 * codes.max())
    more = drawn(world, expected, 1, np.flatnonzero(world.prefix < 12))
    result = computed(world.dataset(expected + world.noise(), {"a": AXES[0]}, **more), "trait-r2")
    assert result["ceiling"].item() < 0.1 < result[f"{unit}_share"].item()
    assert result["verdict"].item() != "noise-limited"


def test_a_direction_that_the_map_s_penalty_hides_is_not_spontaneous(computed):
    world = crossed_world(100, 200, DIM, per_prefix=10)
    expected = 0.5 * (world.prefix_effects() + world.query_effects())
    expected[:, :2] += world.context[:, :2]
    expected[:, -1], deviation = 0.1 * world.context[:, -1], np.r_[np.full(DIM - 1, 0.7), 0.05]
    turn = np.linalg.qr(world.rng.standard_normal((DIM, DIM))).Q
    world = replace(world, context=world.context * np.r_[np.arange(1, DIM) ** -0.5, 0.03] @ turn)
    more = drawn(world, expected, deviation, np.arange(0, 1000, 4))
    dataset = world.dataset(expected + deviation * world.noise(), **more)
    last = computed(dataset, "directions", arms="context").isel(direction=-1)
    assert last["r2"].item() < 0.3 and last["linear_bound"] > 0.7
    assert last["verdict"] != "spontaneous"


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_a_coarsely_rounded_column_is_not_shown_to_be_lost(computed, kind):
    world = crossed_world(100, 200, DIM, per_prefix=10)
    x, offset = world.context * np.r_[0.3, np.ones(DIM - 1)], {"float16": 6002, "bfloat16": 602}
    stored = torch.tensor(x + offset[kind] * AXES[0]).to(getattr(torch, kind)).float().numpy()
    answer = x * np.r_[1, np.full(DIM - 1, 0.4)] + 0.1 * world.noise()
    dataset = replace(world, context=stored).dataset(answer, {"a": AXES[0]})
    assert computed(dataset, "cokernel", arms="context")["written_gain_interval"][0, 0, 1] > 1
    assert "ignored" not in computed(dataset, "kernel", arms="context")["direction_verdict"]
    point = computed(dataset, "fixed-point", arms="context", subspace="all")
    assert not point["certified"].item()
