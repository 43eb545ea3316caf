"""Near-duplicates must not be scored as new, and what bears on a score travels with it."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import core
from core.fits.linear.ridge_fits import fitted_ridge
from core.fits.nonlinear.rungs import fitted_rungs
from core.jobs.request import Request
from core.numerics.near_duplicates import near_state_groups, near_text_groups
from core.numerics.row_array import RowArray
from core.study import groups
from data import Refusal
from data.demo.worlds import crossed_world
from data.results.bank import Bank


def compute(dataset, read="maps", **settings):
    return core.compute(dataset, read, results=Bank.in_memory(), quick=True, **settings)


def troubles(result):
    return {gate.title: gate for gate in core.gates_of(result) if gate.status != "pass"}


def same_partition(first, second):
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def bfloat16_repeats(rng, dim, steps=1, massive=1.0):
    """40 states, six times each, some bfloat16 steps apart, as float32."""
    states = rng.standard_normal((40, dim), np.float32)
    states[:, :2] *= massive
    bits = np.repeat(states, 6, axis=0).view(np.int32) >> 16
    return ((bits + rng.integers(0, steps + 1, bits.shape, np.int32)) << 16).view(np.float32)


def single_turns(context, rng, **variables):
    answer = np.repeat(rng.standard_normal((40, context.shape[1])), 6, axis=0)
    answer += 0.5 * rng.standard_normal(answer.shape)
    states = {"context": context[None], "answer": answer[None]}
    dims = ("layer", "row", "dim")
    return xr.Dataset({k: (dims, v) for k, v in states.items()} | variables, {"layer": [0]})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(("dim", "steps", "massive"), [(8, 1, 1), (64, 8, 1), (600, 2, 1000)])
def test_bfloat16_repeats_are_one_group_however_they_are_stored(dtype, dim, steps, massive):
    states = bfloat16_repeats(np.random.default_rng(0), dim, steps, massive).astype(dtype)
    assert same_partition(groups.near_equal_rows(states), np.arange(240) // 6)


@pytest.mark.parametrize(("dim", "offset"), [(4, 0), (8, 20), (64, 20)])
def test_distinct_bfloat16_states_stay_apart(dim, offset):
    states = offset + np.random.default_rng(0).standard_normal((500, dim), np.float32)
    rounded = (states.view(np.int32) >> 16 << 16).view(np.float32)
    assert len(set(groups.near_equal_rows(rounded))) >= 490


def test_bfloat16_repeats_do_not_leak_across_folds():
    rng = np.random.default_rng(0)
    result = compute(single_turns(bfloat16_repeats(rng, 64), rng))
    assert result["r2"].item() < 0.02 and not result["certified"].item()
    assert (result["row_fold"].values.reshape(40, 6).std(axis=1) == 0).all()


def test_without_prefixes_the_rows_of_one_query_are_one_group():
    rng = np.random.default_rng(0)
    context = np.repeat(rng.standard_normal((40, 64)), 6, 0) + 0.6 * rng.standard_normal((240, 64))
    dataset = single_turns(context, rng, query_id=("row", np.arange(240) // 6))
    assert compute(dataset)["r2"].item() < 0.02
    by_id = compute(dataset, group_by="id")
    assert by_id["r2"].item() > 0.2 and "Held-out contexts also train" in troubles(by_id)


def sentences(rng, count, words):
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    return [" ".join("".join(rng.choice(letters, 6)) for _ in range(words)) for _ in range(count)]


def templates(jitter, texts):
    """16 templates x 6 variants, whose answers are random per template."""
    world, template = crossed_world(96, 8, 32), np.arange(96) // 6
    states = world.prefix_end[template] + jitter * world.rng.standard_normal((96, 32))
    context = states[world.prefix] + world.bare_query[world.query]
    answer = world.rng.standard_normal((16, 32))[template[world.prefix]] + 0.3 * world.noise()
    stems = sentences(world.rng, 16, 12)
    written = {"prefix_text": ("prefix", [f"{stems[t]} ({at})" for at, t in enumerate(template)])}
    return replace(world, prefix_end=states, context=context).dataset(
        answer, **written if texts else {}
    )


@pytest.mark.parametrize(("jitter", "texts"), [(0.05, False), (0.2, False), (0.7, True)])
def test_variants_of_a_template_are_not_unseen(jitter, texts):
    dataset, arms = templates(jitter, texts), ["context", "prefix_end"]
    result = compute(dataset, arms=arms)
    assert (result["r2"] > 0.2).all() and (result["r2_unseen"] < 0.02).all()
    gate = troubles(result)["Near-duplicates in training"]
    assert gate.value > 0.9 and "p0000" in gate.sentence and "p0000" in gate.prefixes
    remedied = compute(dataset, arms=arms, **gate.remedy.settings)
    assert (remedied["r2"] < 0.02).all() and "Near-duplicates in training" not in troubles(remedied)


@pytest.mark.parametrize("dim", [1, 2, 4, 16, 200])
@pytest.mark.parametrize("count", [20, 1500])
def test_chance_makes_no_near_duplicates(count, dim):
    rng = np.random.default_rng(1)
    states = rng.standard_normal((count, dim)) / np.arange(1, dim + 1) ** 0.5
    states[0] *= 1000
    states = states @ np.linalg.qr(rng.standard_normal((dim, dim))).Q
    assert len(set(near_state_groups(RowArray.of(states)))) >= 0.995 * count


def test_many_near_duplicates_are_found_in_any_order():
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.arange(6000) // 3)
    states = rng.standard_normal((2000, 48))[truth] + 0.1 * rng.standard_normal((6000, 48))
    assert same_partition(near_state_groups(RowArray.of(states)), truth)


def test_states_along_a_curve_are_not_one_group():
    angles = np.linspace(0, 2 * np.pi, 2000)[:, None] * np.arange(1, 9)
    codes = near_state_groups(RowArray.of(np.hstack([np.sin(angles), np.cos(angles)])))
    assert np.bincount(codes).max() < 100


def test_a_common_system_prompt_makes_no_near_duplicates():
    rng = np.random.default_rng(0)
    [system], own = sentences(rng, 1, 60), sentences(rng, 300, 8)
    texts = [f"{system} {text}" for text in [*own, own[7].upper() + "!"]]
    codes = near_text_groups(np.array([*texts, "", "?"], object))
    assert codes[300] == codes[7] and len(set(codes)) == 302


@pytest.mark.parametrize("read", ["maps", "components", "audit"])
def test_outliers_travel_with_a_score_and_their_remedy_removes_them(read):
    world = crossed_world(24, 8, 4)
    answer = world.context + world.noise()
    answer[17] *= 300
    world.prefix_end[5] *= 300
    found = troubles(compute(world.dataset(answer), read))
    answers, inputs = found["Outlying answer states"], found["Outlying prefix end states"]
    assert answers.rows == (17,) and "row 17" in answers.sentence and answers.arm is None
    assert inputs.prefixes == ("p0005",) and inputs.arm == "prefix_end"
    filters = answers.remedy.settings["filter"] + inputs.remedy.settings["filter"]
    after = troubles(compute(world.dataset(answer), read, filter=filters))
    assert not any("Outlying" in title for title in after)


def test_an_oversized_group_is_named_and_fewer_folds_score_it():
    world = crossed_world(24, 8, 4)
    world.prefix_end[:6] = world.prefix_end[0]
    dataset = world.dataset(world.context + world.noise())
    gate = troubles(compute(dataset, arms="context"))["Some rows are never scored"]
    assert gate.name == "Grouped folds" and gate.store_wide and len(gate.prefixes) == 6
    assert (compute(dataset, arms="context", **gate.remedy.settings)["row_fold"] >= 0).all()


def test_a_few_near_duplicates_are_left_unscored_and_cost_no_second_fit(saved):
    rng = np.random.default_rng(0)
    context, answer = rng.standard_normal((2, 300, 400))
    context[:12], answer[:12] = context[12:24] + 0.05 * context[:12], 6 * answer[12:24]
    answer[12:24] *= 6
    states = {"context": context[None], "answer": answer[None]}
    dataset = xr.Dataset(
        {k: (("layer", "row", "dim"), v) for k, v in states.items()}, {"layer": [0]}
    )
    study = Request.of(saved(dataset), "maps").study()
    unseen, fold = study.unseen("context"), study.split.row_fold(300)
    parted = np.flatnonzero(np.tile(fold[:12] != fold[12:24], 2))
    assert np.array_equal(np.setdiff1d(np.arange(300), unseen.split.scored), parted)
    for fit, arguments in ((fitted_ridge, ("context", False)), (fitted_rungs, ("context",))):
        assert fit.task(unseen, *arguments) == fit.task(study, *arguments)
    result = compute(dataset)
    assert result["r2"].item() > 0.2 and result["r2_unseen"].item() < 0.01


def test_screening_that_leaves_a_fold_nothing_to_score_is_refused():
    with pytest.raises(Refusal, match="group_by=similar"):
        compute(templates(0.05, False), group_by="screened")
