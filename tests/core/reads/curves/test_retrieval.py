import numpy as np
import pytest
import scipy.stats
import xarray as xr
from scipy.spatial.distance import cdist
from sklearn.covariance import OAS
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import core
from core.scoring.retrieval import at_most_drawn
from data import Refusal


def single_turns(x, y, **more):
    states = {"context": x, "answer": y}
    variables = {name: (("layer", "row", "dim"), values[None]) for name, values in states.items()}
    return xr.Dataset(variables | {k: ("row", v) for k, v in more.items()}, {"layer": [0]})


def noisy(n, dim, seed=0):
    """Noise along a few directions swamps the distance between answers."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, dim))
    loud = 3 * rng.standard_normal((n, 2)) @ rng.standard_normal((2, dim))
    return x, x @ rng.standard_normal((dim, dim)) / dim**0.5 + 0.4 * rng.normal(size=x.shape) + loud


def test_each_metric_ranks_as_scikit_learn_and_scipy_do():
    x, y = noisy(500, 24)
    test = np.arange(500) < 150
    result = core.compute(single_turns(x, y, split=test), "retrieval", folds="split", penalty=9.0)
    result = result.sel(arm="context").sortby("sought_row")
    ridge = make_pipeline(StandardScaler(), Ridge(9.0)).fit(x[~test], y[~test])
    guess, truth = (one - y[~test].mean(axis=0) for one in (ridge.predict(x[test]), y[test]))
    scale = y[~test].std(axis=0)
    white = np.linalg.cholesky(OAS().fit(y[~test] / scale).precision_) / scale[:, None]
    cosine = 1 - cdist(guess @ white, truth @ white, "cosine")
    near = (np.sort(one, axis=1)[:, -10:].mean(axis=1) for one in (cosine, cosine.T))
    scores = {
        "euclidean": -cdist(guess, truth),
        "cosine": -cdist(guess, truth, "cosine"),
        "whitened": cosine,
        "whitened-csls": 2 * cosine - next(near)[:, None] - next(near),
    }
    for metric, score in scores.items():
        own, rank = result.sel(metric=metric), (score >= np.diagonal(score)[:, None]).sum(axis=1)
        np.testing.assert_array_equal(own["rank"], rank)
        np.testing.assert_array_equal(own["retrieved_row"], score.argmax(axis=1))
        assert own["accuracy"].sel(pool=150, top=5) == pytest.approx((rank <= 5).mean())
        wrong = np.bincount(score.argmax(axis=1)[rank > 1])
        assert own["hub_count"][0] == wrong.max() == wrong[own["hub_row"][0]]
    top = result["accuracy"].sel(pool=150, top=1)
    assert top.sel(metric="whitened") > 0.8 > 0.3 > top.sel(metric="euclidean")


def test_smaller_pools_are_averaged_as_the_hypergeometric_law_has_it():
    marked, most = np.array([0, 3, 40, 99]), np.array([-1, 0, 4, 9])
    expected = scipy.stats.hypergeom.cdf(most, 99, marked[:, None], 19)
    np.testing.assert_allclose(at_most_drawn(marked, 99, 19, most), expected, atol=1e-12)


def test_unrelated_answers_are_retrieved_by_chance():
    rng = np.random.default_rng(1)
    result = core.compute(single_turns(*rng.standard_normal((2, 3000, 8))), "retrieval")
    assert result["pool"][-1] == 3000 and (np.diff(result["pool"]) > 0).all()
    assert abs(result["accuracy"] - result["chance"]).max() < 0.03


def test_identity_retrieves_although_its_r2_is_negative():
    x = np.random.default_rng(2).standard_normal((600, 16))
    store = single_turns(5 * x, x)
    assert core.compute(store, "maps", quick=True)["r2_identity"] < -10
    identity = core.compute(store, "retrieval")["identity_accuracy"]
    assert identity.sel(metric="cosine", pool=100, top=1) > 0.99


def test_equal_answers_are_one():
    x = np.random.default_rng(3).standard_normal((40, 6))[np.arange(240) % 40]
    store = single_turns(x, x, prefix_id=np.arange(240) // 20)
    result = core.compute(store, "retrieval", arms="context", n_folds=2)
    assert result["pool"][-1] <= 40 and (result["accuracy"] > 0.999).all()
    assert (result["hub_row"] == -1).all()
    assert (core.compute(store, "maps", arms="context", quick=True)["retrieval"] == 1).all()


def test_a_map_s_training_answers_join_a_pool_only_where_they_draw_nothing_to_them():
    x, y = noisy(3000, 64)
    assert core.compute(single_turns(x[:600], y[:600]), "retrieval")["pool"][-1] == 100
    with pytest.raises(Refusal, match="lower n_folds"):
        core.compute(single_turns(x[:600], y[:600]), "retrieval", pools="400")

    y += 1.5 * np.random.default_rng(4).standard_normal(y.shape)
    split = np.repeat([-1, 0, 1], [1000, 1000, 1000])
    mixed = core.compute(single_turns(x, y, split=split), "retrieval", folds="split")
    alone = single_turns(x, y, split=split >= 0)
    assert mixed["fold_pool"] == 1000 and mixed["pool"][-1] == 2000
    by_neighbours = core.compute(
        single_turns(x, y, split=split), "retrieval", folds="split", map="knn", quick=True
    )
    assert by_neighbours["pool"][-1] == 1000
    clean = core.compute(alone, "retrieval", folds="split")
    gap = (mixed["accuracy"] - clean["accuracy"]).sel(metric="whitened", top=10)
    assert abs(gap.sel(pool=2000) - gap.sel(pool=1000)) < 0.03


def test_a_small_memory_budget_changes_nothing(monkeypatch, tmp_path):
    store = single_turns(*noisy(1500, 8))
    held = core.compute(store, "retrieval", n_folds=2)
    monkeypatch.setenv("EPS_MEMORY_GB", "0.0002")
    streamed = core.compute(store, "retrieval", n_folds=2, results=tmp_path)
    for name in ("rank", "retrieved_row", "accuracy"):
        np.testing.assert_allclose(streamed[name], held[name])
