"""The ladder's rungs on stores beyond the memory budget."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from sklearn.neighbors import KNeighborsRegressor
from threadpoolctl import threadpool_limits

import core
from core.fits.linear.ridge_fits import ridge_fits
from core.fits.nonlinear import knn
from core.fits.nonlinear.rungs import fitted_rungs
from core.jobs.request import Request
from core.numerics import row_array
from core.numerics.nonlinear import mlp, network
from core.scoring.predictions import held_out
from core.study import row_arrays
from core.study.settings import RUNGS
from data.demo.worlds import crossed_world

QUICK = {"quick": True, "n_folds": 2}

pytestmark = pytest.mark.xdist_group("streamed rungs")


@pytest.fixture(scope="module")
def dataset():
    world = crossed_world(30, 24, 3, per_prefix=16)
    return world.dataset(world.context + 0.5 * world.context**2 + 0.2 * world.noise())


@pytest.fixture(scope="module")
def store(saved, dataset):
    return saved(dataset)


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    return tmp_path_factory.mktemp("streamed")


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(mlp, "MOST_STEPS", 64)
    monkeypatch.setattr(mlp, "MOST_EPOCHS", 0)


@pytest.mark.parametrize(
    ("read", "settings", "curved"),
    [
        ("ladder", {"arms": "context,bare_query"}, "gain"),
        ("jensen", {}, "mean_floor"),
        ("bilinear", {}, "gain"),
        ("chain", {}, "r2"),
    ],
)
def test_streaming_in_parallel_gives_what_holding_the_rows_does(
    store, apart, read, settings, curved, monkeypatch
):
    held = core.compute(store, read, **QUICK, **settings)
    assert (held[curved] > 0.01).any()
    monkeypatch.setenv("EPS_MEMORY_GB", "0.00005")
    monkeypatch.setattr("core.study.study.most_parallel", lambda *_: 2)
    with threadpool_limits(2):
        streamed = core.compute(store, read, results=apart, **QUICK, **settings)
    xr.testing.assert_allclose(streamed, held, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", ["torch:cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_mapped_tables_reach_a_device(store, device, short_runs, monkeypatch, tmp_path):
    def scores(device):
        study = Request.of(store, "ladder", device=device, results=tmp_path / device[:3], **QUICK)
        return [held_out(study.study(), "context", rung).errors.r2 for rung in RUNGS[1:]]

    held = scores("cpu")
    monkeypatch.setattr("core.fits.nonlinear.tuning.is_held", lambda *_: False)
    monkeypatch.setattr("core.fits.nonlinear.residuals.is_held", lambda *_: False)
    monkeypatch.setattr(row_arrays, "TABLES_PER_FOLD", 10**15)
    assert scores(device) == pytest.approx(held, abs=0.005)


def test_training_holds_no_wide_array_of_all_rows(saved, short_runs, monkeypatch):
    rng, (n_rows, dim) = np.random.default_rng(0), (16_000, 96)
    context = rng.standard_normal((n_rows, dim)) / np.arange(1, dim + 1)
    states = {"context": context, "answer": context + context**2}
    variables = {name: (("layer", "row", "dim"), values[None]) for name, values in states.items()}
    store = saved(xr.Dataset(variables | {"apart": ("row", np.arange(n_rows) < 9)}, {"layer": [0]}))
    monkeypatch.setenv("EPS_MEMORY_GB", "0.01")
    monkeypatch.setattr(row_array, "BLOCK_ROWS", 512)
    monkeypatch.setattr(network, "PROBES", 256)
    for module in ("residuals", "tuning"):
        monkeypatch.setattr(f"core.fits.nonlinear.{module}.SAMPLED_INPUTS", 256)
    study = Request.of(store, "ladder", folds="apart", penalty=1, quick=True).study()
    ridge_fits(study, "context")
    tracemalloc.start()
    try:
        gains = fitted_rungs(study, "context")["inner_gain"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert gains.min() > 0
    assert peak < 1.5 * context.nbytes  # of which half is blocks, and rows' positions


@pytest.mark.parametrize("budget", ["1", "0.00001"])
def test_means_by_code_are_those_of_xarray(store, budget, monkeypatch):
    monkeypatch.setenv("EPS_MEMORY_GB", budget)
    rng, study = np.random.default_rng(0), Request.of(store, "ladder").study()
    values = rng.standard_normal((300, 5))
    for codes in (rng.permutation(300), 2 * rng.integers(-40, 40, 300).clip(min=0)):
        expected = xr.DataArray(values, {"code": ("dim_0", codes)}, ("dim_0", "dim_1"))
        means = row_arrays.means_by(study, row_array.RowArray.of(values), codes)
        np.testing.assert_allclose(means[:], expected.groupby("code").mean())


def test_past_its_limit_knn_is_scikit_learns_on_a_sample_and_says_so(
    saved, dataset, store, monkeypatch, tmp_path
):
    study = Request.of(store, "ladder", results=tmp_path, **QUICK).study()
    assert not knn.reference_gates([study], "context")
    monkeypatch.setattr(knn, "MOST_REFERENCES", 100)
    (gate,) = knn.reference_gates([study], "context")
    assert (gate.status, gate.value) == ("caution", 100 / 240)

    known, (train, test) = knn.References.of(study, "context", 0), next(iter(study.split))
    assert len(known.rows) == 100 and np.isin(known.rows, train).all()
    assert len(np.unique(study.rows.prefix[known.rows])) == 15  # not the first rows
    theirs = KNeighborsRegressor(knn.fitted_neighbours(study, "context")["count"][0])
    theirs.fit(known.encoder(study.contexts.take(known.rows)), study.answers.take(known.rows))
    x = study.contexts.take(test)
    ours = knn.NeighbourMaps(study, "context")[0](x)
    np.testing.assert_allclose(ours, theirs.predict(known.encoder(x)), atol=1e-9)

    shuffled = saved(dataset.isel(row=np.random.default_rng(0).permutation(store.n_rows)))
    other = Request.of(shuffled, "ladder", results=tmp_path, **QUICK).study()
    scores = [held_out(one, "context", "knn").errors.r2 for one in (study, other)]
    assert scores[0] == pytest.approx(scores[1])
