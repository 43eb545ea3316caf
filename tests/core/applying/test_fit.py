import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import core
from core.applying.arrays import dataset_of
from core.applying.fitted_map import load_map
from core.applying.fitting import fit
from core.jobs.map_import import import_map
from core.study.settings import RUNGS
from data import Refusal
from data.demo.worlds import crossed_world

QUICK = {"quick": True, "n_folds": 2}
WORLD = crossed_world(20, 14, 3)
X, APART = 100 + WORLD.context, WORLD.prefix == 0
Y = WORLD.context[:, ::-1] + 0.5 * WORLD.context**2 + 0.2 * WORLD.noise() - 50

pytestmark = pytest.mark.xdist_group("fit")


@pytest.fixture(scope="module")
def store(saved):
    texts = ("prefix", [f"prefix {at}" for at in range(20)])
    dataset = WORLD.dataset(Y, eval_only=("row", APART), apart=("row", APART), prefix_text=texts)
    return saved(dataset.assign(context=dataset["context"] + 100))


def test_ridge_is_scikit_learns_on_all_fit_rows_and_in_each_fold(store):
    fitted = fit(store, penalty=7)
    theirs = make_pipeline(StandardScaler(), Ridge(7))
    np.testing.assert_allclose(fitted.predict(X), theirs.fit(X[~APART], Y[~APART]).predict(X))
    np.testing.assert_allclose(fitted.predict(X[0]), fitted.weight @ X[0] + fitted.bias)
    held = fitted.held_out()
    assert held.dims == ("row", "dim") and (held.isnull().all("dim") == APART).all()
    test, train = (held["fold"] == 1).values, ~held["fold"].isin([-1, 1]).values
    np.testing.assert_allclose(held[test], theirs.fit(X[train], Y[train]).predict(X[test]))


@pytest.mark.parametrize("rung", RUNGS)
def test_each_rung_predicts_as_the_ladder_scores_it_and_survives_a_file(store, rung, tmp_path):
    """Holding out the `eval_only` rows trains on the same rows as the whole fit does."""
    fitted = fit(store, map=rung, **QUICK)
    same = store_without_eval_only()
    expected = fit(same, map=rung, folds="apart", **QUICK).held_out()[APART]
    np.testing.assert_allclose(fitted.predict(X[APART]), expected, atol=0.01)  # float32 networks
    ladder = core.compute(store, "ladder", arms="context", **QUICK)["r2"].sel(rung=rung)
    r2 = r2_score(Y[~APART], fitted.held_out()[~APART], multioutput="variance_weighted")
    assert r2 == pytest.approx(ladder.item(), abs=1e-6)
    fitted.save(tmp_path / "map.safetensors")
    for again in (load_map(tmp_path / "map.safetensors"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(again.predict(X), fitted.predict(X), atol=1e-9)
    tensor = fitted.predict(torch.tensor(X, dtype=torch.float32))
    np.testing.assert_allclose(tensor.numpy(), fitted.predict(X.astype("f4")), atol=1e-3)
    assert hasattr(fitted, "weight") == (rung in ("identity", "ridge"))


def store_without_eval_only():
    dataset = WORLD.dataset(Y, apart=("row", APART))
    return dataset.assign(context=dataset["context"] + 100)


def test_other_arms_read_their_own_inputs(store):
    operators = core.compute(store, "operators", arms="prefix_end").sel(arm="prefix_end")
    np.testing.assert_allclose(fit(store, arm="prefix_end").weight, operators["weight"], rtol=1e-5)
    both = np.hstack([WORLD.prefix_end[WORLD.prefix], WORLD.bare_query[WORLD.query]])
    assert r2_score(Y, fit(store, arm="stitch", map="nystrom", **QUICK).predict(both)) > 0.6


def test_two_tensors_and_their_groups_are_enough():
    x, y = (torch.tensor(one, dtype=torch.bfloat16) for one in (WORLD.context, Y + 50))
    groups = torch.tensor(WORLD.prefix)
    held = fit(x, y, groups).held_out()
    assert all(len(set(held["fold"].values[WORLD.prefix == p])) == 1 for p in range(20))
    r2 = core.compute(dataset_of(x, y, groups), "maps")["r2"].sel(arm="context")
    assert r2_score(y.float(), held, multioutput="variance_weighted") == pytest.approx(r2.item())


def test_gradients_flow_through_a_prediction(store):
    fitted, x = fit(store), torch.tensor(X[0])
    with torch.inference_mode():
        fitted.predict(x)
    np.testing.assert_allclose(torch.autograd.functional.jacobian(fitted.predict, x), fitted.weight)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda store: fit(store, arm="answer"), "Choose from: context"),
        (lambda store: fit(store, map="forest"), "Choose from: identity"),
        (lambda store: fit(store).predict(X[:, :2]), r"shape \(\.\.\., 3\)"),
        (lambda store: fit(store).predict(X * np.nan), "not finite"),
        (lambda _: fit(X, Y[1:]), "one shape"),
        (lambda _: fit(X, Y, WORLD.prefix[1:]), "one label for each"),
        (lambda _: fit(X, Y, np.where(APART, np.nan, 1)), "no label for row 0"),
    ],
)
def test_bad_input_is_refused_by_its_cause(store, call, words):
    with pytest.raises(Refusal, match=words):
        call(store)


def test_a_file_that_is_no_whole_map_is_refused(store, tmp_path):
    path = tmp_path / "map.safetensors"
    fit(store).save(path)
    with pytest.raises(Refusal, match="no store"):
        load_map(path).held_out()
    arrays = {name: array.copy() for name, array in load_file(path).items()}
    about = {"format": "eps-map-1", "map": "ridge", "kind": "ridge", "arm": "context", "layer": "0"}
    for spoilt, metadata in [(arrays, None), (arrays | {"bias": np.ones(2)}, about)]:
        save_file(spoilt, path, metadata)
        with pytest.raises(Refusal, match=r"no map|does not fit"):
            load_map(path)


@pytest.mark.parametrize("rung", ["ridge", "knn", "mlp"])
def test_a_saved_map_imports_into_another_store(store, saved, rung, tmp_path):
    fitted, path = fit(store, map=rung, **QUICK), tmp_path / "map.safetensors"
    fitted.save(path)
    world = crossed_world(12, 10, 3, seed=1)
    x, y = 100 + world.context, world.noise()
    texts = {"prefix_text": ("prefix", [f"other {at}" for at in range(12)])}
    other = world.dataset(y, **texts)
    other = saved(other.assign(context=other["context"] + 100))
    imported = fit(import_map(other, "mine", [path], fitted_on=store), map="mine")
    np.testing.assert_allclose(imported.predict(x), fitted.predict(x))
    np.testing.assert_allclose(imported.held_out(), fitted.predict(x))


def test_the_notebook_runs():
    notebook = json.loads(
        (Path(__file__).parents[3] / "examples/fit_and_predict.ipynb").read_text()
    )
    cells, found = (cell for cell in notebook["cells"] if cell["cell_type"] == "code"), {}
    exec("\n".join("".join(cell["source"]) for cell in cells), found)
    assert found["error"] < found["guess"] and found["figure"].sheets
