"""`directions`, `direction-gains` and `mean-answer`, and the queries on them."""

import numpy as np
import pytest
import xarray as xr

import core
from core.drilldown import rankings
from core.drilldown.directions import Direction, difference, one_direction, one_trait
from core.jobs.request import Request
from core.scoring.projections import projected_runs
from core.scoring.scores import HeldOut
from core.validity.truths.crossing import with_draws
from data import Refusal
from data.demo.worlds import crossed_world

pytestmark = pytest.mark.xdist_group("drilldown")
FIXED = {"penalty": 2.0, "quick": True}


def test_components_score_as_on_their_own_card(drilled):
    found, own = (core.compute(drilled, read, **FIXED) for read in ("directions", "components"))
    for name in ("r2", "r2_interval", "variance_share"):
        np.testing.assert_allclose(found[name], own[name], atol=1e-9)
    ranked = rankings.all_directions(found, None).sorted("r2_context", False)
    assert ranked["direction"].iloc[-1] == "component.1" and ranked["r2_context"].iloc[0] < 0.05


def test_every_fold_orients_a_direction_alike(drilled, drilled_world):
    y = drilled_world["answer"].values[0]
    top = np.linalg.eigh(np.cov(y.T))[1][:, -1]
    true = (y - y.mean(axis=0)) @ (top * np.sign(top[np.abs(top).argmax()]))
    one = one_direction(core.compute(drilled, "directions", **FIXED), "component.1")
    assert np.corrcoef(one["sample_true"], true[one["sample_row"]])[0, 1] > 0.99
    assert true[one["extreme_row"].sel(end="highest")].min() > true.std()


@pytest.mark.parametrize(
    ("name", "gain", "cosine", "verdict", "r2"),
    [
        ("written.context.1", 0.9, 1, "maintained", 0.98),
        ("read.context.3", 0.5, -1, "re-weighted", 0.95),
        ("mode.context.2", 0.5, -1, "re-weighted", 0.95),
        ("kernel.context.1", 0.0, None, "discarded", 0.0),
    ],
)
def test_each_family_finds_its_planted_axis(drilled, name, gain, cosine, verdict, r2):
    settings = FIXED | Direction.parse(name).settings
    scores, gains = (
        one_direction(core.compute(drilled, read, **settings), name).sel(arm="context")
        for read in ("directions", "direction-gains")
    )
    assert gains["gain"] == pytest.approx(gain, abs=0.07) and gains["verdict"] == verdict
    assert cosine is None or gains["cosine"] == pytest.approx(cosine, abs=0.02)
    assert scores["r2"] == pytest.approx(r2, abs=0.12)
    chosen = {gate.name: gate.status for gate in core.gates_of(scores)}
    fixed = name.startswith(("mode", "kernel"))
    assert chosen["Directions from training rows"] == ("caution" if fixed else "pass")


def test_gains_and_co_kernel_are_those_of_the_operator(drilled):
    weight = core.compute(drilled, "operators", **FIXED)["weight"].sel(arm="bare_query").values
    v = (
        core.compute(drilled, "singular", **FIXED)["weighted_read_direction"]
        .sel(arm="context", direction=2)
        .values
    )
    gains = core.compute(drilled, "direction-gains", kind="read", **FIXED)
    one = one_direction(gains, "read.context.2").sel(arm="bare_query")
    traits = np.array([[1, 0, 0, 0, 0], [0, 0.6, 0.8, 0, 0], [0, 0, 0, 0, 1]])
    np.testing.assert_allclose(one["to_trait"], traits @ weight @ v, atol=1e-6)
    np.testing.assert_allclose(one["from_trait"], v @ weight @ traits.T, atol=1e-6)
    np.testing.assert_allclose(
        one["fraction"], 1 - np.cumsum((v @ np.linalg.svd(weight).U) ** 2), atol=1e-6
    )
    _, (left,), *_ = np.linalg.lstsq(np.vstack([traits, v]).T, weight @ v)
    assert one["outside_share"] == pytest.approx(left / ((weight @ v) ** 2).sum(), abs=0.05)


def test_a_trait_s_row_and_column_are_not_swapped(computed):
    world = crossed_world(24, 10, 3)
    answer = np.roll(world.context, 1, axis=1) * [0, 1, 0] + 0.01 * world.noise()  # a writes b
    gains = computed(
        world.dataset(answer, dict(zip("abc", np.eye(3), strict=True))), "trait-gain", **FIXED
    )
    a, b = (one_trait(gains, name).sel(arm="context") for name in "ab")
    np.testing.assert_allclose([a["to_trait"], a["from_trait"]], [[0, 1, 0], [0, 0, 0]], atol=0.03)
    np.testing.assert_allclose(b["from_trait"], [1, 0, 0], atol=0.03)


@pytest.mark.parametrize("read", ["directions", "direction-gains"])
@pytest.mark.parametrize("kind", ["written", "mode", "kernel"])
def test_directions_of_a_map_that_predicts_nothing_are_withheld(drilled_world, saved, read, kind):
    noise = np.random.default_rng(0).standard_normal(drilled_world["prefix_end"].shape)
    store = saved(drilled_world.assign(prefix_end=drilled_world["prefix_end"].copy(data=noise)))
    arms = ["context", "prefix_end"]
    found = core.compute(store, read, kind=kind, source="prefix_end", arms=arms, **FIXED)
    assert not found["certified"].any() and (found["verdict"] == "withheld").all()


@pytest.mark.parametrize(
    "name", ["", "component", "component.context.1", "read.1", "mode.x.1", "component.１"]
)
def test_a_name_that_is_no_direction_is_refused(name):
    with pytest.raises(Refusal, match="no direction"):
        Direction.parse(name)


def test_a_number_past_the_last_is_refused(drilled):
    with pytest.raises(Refusal, match="from 1 to 5"):
        one_direction(core.compute(drilled, "directions", **FIXED), "component.6")


def test_the_difference_of_two_selections_is_that_of_their_means(drilled, drilled_world):
    first, second = (
        [core.compute(drilled, "mean-answer", filter=("prefix_id", relation, "0012"))]
        for relation in ("in", "not in")
    )
    y, odd = drilled_world["answer"].values[0], drilled_world["prefix_id"].values == "0012"
    np.testing.assert_allclose(difference(first, second), [y[odd].mean(0) - y[~odd].mean(0)])
    with pytest.raises(Refusal, match="same mean"):
        difference(first, first)


def test_short_runs_of_directions_change_no_number_and_read_no_row_again(
    drilled, monkeypatch, tmp_path
):
    whole, passes, blocks = core.compute(drilled, "directions", **FIXED), [], HeldOut.blocks
    monkeypatch.setattr("core.scoring.projections.RUN_LIMITS", (2, 2))
    monkeypatch.setattr(HeldOut, "blocks", lambda held: passes.append(1) or blocks(held))
    study = Request.of(drilled, "directions", **FIXED).study()
    runs = list(projected_runs(study, lambda _: np.eye(5), 5))
    assert len(runs) == 3 and len(passes) == 1 + len(study.arms)
    monkeypatch.setattr(HeldOut, "blocks", blocks)
    in_runs = core.compute(drilled, "directions", results=tmp_path, **FIXED)
    xr.testing.assert_allclose(in_runs, whole)


def test_an_arm_that_predicts_nothing_withholds_no_verdict(computed):
    world = crossed_world(60, 30, 6)
    answer = world.bare_query[world.query] * np.arange(6, 0, -1) + world.noise()
    result = computed(world.dataset(answer), "directions", arms="context,prefix_end", quick=True)
    assert result["verdict"][0] == "query-gated"
    noise = computed(world.dataset(world.noise()), "directions", quick=True)
    assert not noise["certified"].any()


def test_only_a_tuned_ridge_can_show_a_direction_to_be_spontaneous(computed):
    world = crossed_world(60, 30, 6)
    expected = world.context * np.arange(6, 0, -1)
    dataset = world.dataset(expected + world.noise(), **with_draws(world, expected, 1))
    result = computed(dataset, "directions", arms="context", penalty=1e9, quick=True)
    assert (result["ceiling"][:3] > 0.9).all() and result["linear_bound"].isnull().all()
    assert "spontaneous" not in result["verdict"]
