from dataclasses import replace

import numpy as np
import pytest

import core
from core.study import states
from dashboard.figures import cards
from data import Refusal
from data.demo.worlds import crossed_world

DIM = 24
AXES = np.eye(DIM)
SCALES = 0.8 ** np.arange(DIM)


def status(result, name):
    return next(gate.status for gate in core.gates_of(result) if gate.name == name)


def with_draws(world, expected, noise, traits):
    drawn = np.arange(0, len(expected), 3)
    draws = expected[drawn, None] + noise * world.rng.standard_normal((len(drawn), 5, DIM))
    return world.dataset(
        expected + noise * world.noise(),
        traits,
        draws=(("layer", "drawn", "draw", "dim"), draws[None]),
        drawn_row=("drawn", drawn),
    )


def additive(world):
    return world.prefix_effects() + world.query_effects()


@pytest.mark.parametrize("shape", [(20, 12), (9, 14)])
def test_energy_is_the_residual_variance_of_a_two_way_regression(computed, monkeypatch, shape):
    monkeypatch.setattr(states, "memory_budget", lambda: 2**14)
    world = crossed_world(*shape, DIM)
    answer, trait = (additive(world) + world.noise()) * SCALES, world.rng.standard_normal(DIM)
    dataset = world.dataset(answer, {"long": 7 * trait})
    result = computed(dataset, "interaction")
    design = np.hstack([np.eye(shape[0])[world.prefix], np.eye(shape[1])[world.query]])
    along = answer @ trait / np.linalg.norm(trait)
    expected = np.mean((along - design @ np.linalg.lstsq(design, along)[0]) ** 2)
    assert result["trait_energy"].item() == pytest.approx(expected)
    assert result["trait_share"].item() == pytest.approx(expected / along.var())
    assert result["component_energy"].sum() == pytest.approx(result["overall_energy"].item())
    assert status(result, "Traits") == "pass"


def test_the_planted_store_s_interacting_trait_is_named():
    result = core.compute("planted", "interaction")
    named = set(result["trait"].values[result["persona_bearing"].values])
    assert "interacting" in named and named <= {"interacting", "curved", "spontaneous"}
    assert result["verdict"] == "persona-bearing"
    content = cards()["interaction"].of(result)
    assert "“interacting”" in content.reading() and content.figure()


def test_traits_that_merely_have_large_variance_are_not_flattered(computed):
    """The interaction is the same share of every direction. Isotropic nulls would flag them all."""
    world = crossed_world(30, 30, DIM)
    answer = (additive(world) + world.noise()) * SCALES
    result = computed(world.dataset(answer, {"a": AXES[0], "b": AXES[1]}), "interaction")
    isotropic = world.rng.standard_normal((999, DIM)) ** 2
    isotropic = isotropic @ SCALES**2 / isotropic.sum(axis=1)
    assert (result["trait_energy"] > isotropic.max()).all()
    assert result["verdict"] == "not persona-bearing"
    assert "not persona-bearing" in cards()["interaction"].of(result).headline()


@pytest.mark.parametrize("basis", ["ambient", 4])
@pytest.mark.parametrize("component", [0, 19, DIM - 1])
def test_an_interacting_trait_is_named_wherever_it_lies_in_the_spectrum(computed, component, basis):
    world, mixed = crossed_world(30, 30, DIM), np.where(AXES[component], 0.85, 0.1)
    answer = (additive(world) * np.sqrt((1 - mixed) / 2) + world.noise() * np.sqrt(mixed)) * SCALES
    traits = {"mixed": AXES[component], "plain": AXES[2]}
    result = computed(with_draws(world, answer, 0.01 * SCALES, traits), "interaction", basis=basis)
    assert result["persona_bearing"].values.tolist() == [True, False]
    kept = np.array([0.85, 0.1]) * (29 / 30) ** 2  # the rest is in the block's means
    assert result["trait_share"].values == pytest.approx(kept, abs=0.05)


def test_a_small_block_cannot_clear_the_traits(computed):
    world = crossed_world(5, 4, DIM)
    dataset = world.dataset(additive(world) + world.noise(), dict(zip("abcd", AXES, strict=False)))
    result = computed(dataset, "interaction")
    assert result["verdict"] == "inconclusive" and "larger" in result["undecided"].item()


def test_draws_keep_a_noisy_trait_from_passing_for_an_interacting_one(computed):
    world, traits = crossed_world(30, 30, DIM), {"noisy": AXES[0], "interacting": AXES[1]}
    expected = additive(world) + 1.5 * world.noise() * AXES[1]
    dataset = with_draws(world, expected, 0.3 + 1.2 * AXES[0], traits)
    result = computed(dataset, "interaction")
    assert list(result["persona_bearing"].values) == [False, True]
    low, high = result["trait_energy_interval"].values.T
    truth = np.array([0, 1.5**2 * (29 / 30) ** 2])
    assert ((low < truth) & (truth < high)).all()
    blind = computed(dataset.drop_vars(["draws", "drawn_row"]), "interaction")
    assert blind["trait_energy"].sel(trait="noisy") > 1.5 and not blind["noise_removed"]
    assert status(blind, "Noise ceiling") == "caution"
    assert blind["stands_out"].all() and not blind["persona_bearing"].any()
    assert blind["verdict"] == "inconclusive" and "draws" in blind["undecided"].item()


@pytest.mark.parametrize(("shape", "dim"), [((24, 30), DIM), ((50, 12), DIM), ((14, 14), 300)])
def test_without_draws_only_an_interaction_that_can_be_predicted_counts(computed, shape, dim):
    """With more dimensions than cells, a fit to the contexts can reproduce any noise."""
    world = crossed_world(*shape, dim)
    carried, noisy = world.rng.standard_normal((2, len(world.prefix)))
    product = np.sign(world.prefix_effects()[:, 0] * world.query_effects()[:, 0])
    answer = additive(world) + 0.3 * world.noise()
    answer[:, :3] += 4 * np.column_stack([carried, product, noisy])
    context = world.context + np.outer(carried, world.rng.standard_normal(dim))
    traits = dict(zip(("carried", "product", "noisy"), np.eye(dim), strict=False))
    result = computed(replace(world, context=context).dataset(answer, traits), "interaction")
    assert result["stands_out"].all()
    assert result["persona_bearing"].values.tolist() == [True, True, False]
    assert result["least_real_share"].sel(trait="noisy") < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_independent_answers_yield_no_finding(computed, seed):
    world = crossed_world(16, 16, DIM, seed=seed)
    traits = dict(zip("abcd", world.rng.standard_normal((4, DIM)), strict=True))
    result = computed(with_draws(world, 0 * world.context, 1.0, traits), "interaction")
    assert not result["persona_bearing"].any()


def test_the_fewest_draws_can_still_name_one_of_many_traits(computed):
    world = crossed_world(30, 30, DIM)
    answer = additive(world) + world.noise() * (0.2 + 2 * AXES[0])
    dataset = with_draws(world, answer, 0.01, dict(zip("abcdef", AXES, strict=False)))
    named = computed(dataset, "interaction", draws=19)["persona_bearing"]
    assert named.values.tolist() == [True] + [False] * 5


def test_rounding_is_no_interaction(computed):
    world = crossed_world(12, 12, DIM)
    dataset = world.dataset(additive(world).astype("f4"), {"a": AXES[0]})
    result = computed(dataset, "interaction")
    assert result["verdict"] == "not persona-bearing" and not result["component_energy"].any()
    assert "not shown to exceed 0" in cards()["interaction-components"].of(result).headline()


def test_draws_of_other_answers_withhold_the_verdict(computed):
    world = crossed_world(16, 16, DIM)
    dataset = with_draws(world, additive(world) + world.noise() * AXES[0], 0.1, {"a": AXES[0]})
    result = computed(dataset.assign(draws=-dataset["draws"]), "interaction")
    assert result["verdict"] == "withheld" and not result["certified"]


def test_a_store_without_traits_gets_components_and_one_without_a_block_is_refused(computed):
    world = crossed_world(12, 12, DIM)
    dataset = world.dataset(additive(world) + world.noise())
    result = computed(dataset, "interaction", basis=5)
    assert result.sizes["component"] == 5 and result["verdict"] == "inconclusive"
    assert status(result, "Traits") == "caution" and not cards()["interaction"].of(result).applies
    with pytest.raises(Refusal, match="complete block"):
        computed(dataset.isel(row=world.prefix == world.query), "interaction")
