"""The cluster-robust noise of a fitted operator, and the lengths that follow from it."""

import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import Ridge

from core.jobs.request import Request
from core.operators import sampling_noise
from core.operators.column_scales import ColumnScales
from core.operators.noise_terms import Terms
from core.operators.sampling_noise import Probe, SamplingNoise
from data.demo.worlds import crossed_world


def noise_of(probe, directions):
    weights = probe.row_weights(probe.fit, directions)
    none = directions[:, :0]
    return probe.noise(weights, none, lambda rows: [Terms(rows.of_inputs, [rows.residuals], [])])[0]


@pytest.mark.parametrize(
    "n_queries", [1, 3, 12], ids=["single rows", "small groups", "groups beyond the width"]
)
def test_the_high_estimate_is_scikit_learn_s_jackknife(saved, n_queries):
    world = crossed_world(15, n_queries, 5)
    answer = world.context + world.noise() + world.prefix_effects()
    store = saved(world.dataset(answer).drop_vars(["query_id", "bare_query", "query"]))
    probe = Probe(Request.of(store, "kernel", penalty=50.0).study(), "context")
    deviation = world.context.std(axis=0)

    def weight(rows):
        fit = Ridge(probe.fit.penalty).fit(world.context[rows] / deviation, answer[rows])
        return fit.coef_ / deviation

    changes = [weight(world.prefix != out) - weight(world.prefix >= 0) for out in range(15)]
    expected = (np.array(changes) ** 2).sum(axis=(0, 1))
    np.testing.assert_allclose(noise_of(probe, np.eye(5)).high, expected, rtol=1e-5)


@pytest.mark.parametrize("sampled", [False, True])
def test_the_middle_estimate_is_the_error_where_groups_share_noise(saved, monkeypatch, sampled):
    for name, value in {"MOST_ROWS": 400, "SAMPLED_GROUPS": 30}.items() if sampled else ():
        monkeypatch.setattr(sampling_noise, name, value)
    world = crossed_world(60, 80, 32, per_prefix=16)
    noise = world.noise() + 0.5 * world.prefix_effects() + 0.5 * world.query_effects()
    study = Request.of(saved(world.dataset(world.context + noise)), "kernel").study()
    probe, axes = Probe(study, "context"), np.eye(32)
    error = ((probe.images(probe.fit, axes) - probe.copies(probe.fit, axes)) ** 2).sum()
    found = noise_of(probe, axes)
    assert found.low.sum() < error < found.high.sum()
    assert found.middle.sum() == pytest.approx(error, rel=0.2)
    assert found.concentration == pytest.approx(1 / 32, rel=0.3)


def test_a_length_s_interval_inverts_scipy_s_noncentral_chi_square():
    dim, one = 20, np.ones(1)
    noise = SamplingNoise(dim * one, dim * one, dim * one, 1 / dim, 1e6 * one)
    low, high = noise.length_interval(60 * one, one)[0]
    tails = scipy.stats.ncx2.cdf(60, dim, np.array([low, high]) ** 2)
    np.testing.assert_allclose(tails, [0.975, 0.025], atol=0.005)


def test_only_columns_far_above_both_sides_median_are_scaled():
    scales = ColumnScales.of_deviations(np.array([[1, 1, 2, 600, 0], [0.01, 0.01, 0.01, 2, 80]]))
    np.testing.assert_allclose(
        [scales.inputs, scales.answers], [[1, 1, 1, 300, 1], [1, 1, 1, 1, 40]]
    )
