"""What large stores bring: streaming, threads, a shared row pass, and very many groups."""

import os
import signal
import threading
from contextlib import closing

import distributed
import numpy as np
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import core
from core.fits.linear.bootstrap_refits import fitted_refits
from core.fits.linear.ridge_fits import fitted_ridge
from core.jobs.queue import JobQueue
from core.jobs.request import Request
from core.numerics import lapack
from core.numerics.device import Device, sum_by
from core.numerics.threads import side_by_side
from core.study import intervals, states, study
from core.study.intervals import Bootstrap
from data.demo.worlds import crossed_world

STREAMED = ["maps", "operators", "facts", "channels", "singular", "eigen", "fixed-point", "kernel"]
STREAMED += ["direction-gains", "joint-marginal"]

pytestmark = pytest.mark.xdist_group("scale")


@pytest.fixture(scope="module")
def store(saved):
    world = crossed_world(40, 30, 4, per_prefix=18, seed=1)
    return saved(world.dataset(world.context * [0.9, 0.7, -0.5, 0.3] + 0.3 * world.noise()))


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    return tmp_path_factory.mktemp("streamed")


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


@pytest.mark.parametrize("read", STREAMED)
def test_streaming_in_threads_gives_what_holding_the_rows_does(store, apart, read, monkeypatch):
    settings = {"quick": True, "n_folds": 3}
    if "arms" in core.catalog()[read].settings.model_fields:
        settings["arms"] = ["context", "query_averaged"]
    held = core.compute(store, read, **settings)
    monkeypatch.setenv("EPS_MEMORY_GB", "0.0001")
    monkeypatch.setattr(study, "most_parallel", lambda *_: 2)
    with threadpool_limits(2):
        streamed = core.compute(store, read, results=apart, **settings)
        assert blas_threads() == {2}
    xr.testing.assert_allclose(streamed, held, atol=1e-7)


def test_states_that_are_made_in_threads_give_the_threads_back(store, monkeypatch, tmp_path):
    monkeypatch.setattr(study, "most_parallel", lambda *_: 2)
    monkeypatch.setattr(states, "_batch_bytes", lambda: 2000)
    with threadpool_limits(2):
        fitted_refits(Request.of(store, "eigen", quick=True, results=tmp_path).study(), "context")
        assert blas_threads() == {2}


@pytest.mark.parametrize("device", ["torch:cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_device_shares_out_only_the_host_s_work(store, device, monkeypatch, tmp_path):
    settings = {"quick": True, "n_folds": 3, "arms": "context"}
    alone = core.compute(store, "eigen", **settings)
    monkeypatch.setattr(states, "LEAST_PARALLEL_VALUES", 0)
    request = Request.of(store, "eigen", device=device, results=tmp_path, **settings)
    with threadpool_limits(2):
        for on_host, threads in ((False, {2}), (True, {1})):
            assert (
                list(request.study().map(lambda _: blas_threads(), "ab", on_host)) == [threads] * 2
            )
        xr.testing.assert_allclose(request.compute(), alone, atol=1e-6)


@pytest.mark.parametrize("code", [-1, 2])
def test_a_code_out_of_range_is_never_summed(code):
    with pytest.raises(ValueError, match="must be"):
        sum_by(np.ones((2, 1)), np.array([0, code]), 2)


def test_very_many_prefixes_are_streamed_too(computed, monkeypatch, tmp_path):
    world = crossed_world(300, 40, 4, per_prefix=2, seed=2)
    dataset = world.dataset(world.context + world.noise())
    settings = {"quick": True, "n_folds": 3, "arms": ["prefix_end", "query_averaged"]}
    held = computed(dataset, "maps", **settings)
    monkeypatch.setenv("EPS_MEMORY_GB", "0.00002")
    streamed = computed(dataset, "maps", results=tmp_path, **settings)
    assert len(list(tmp_path.glob("cache/decoded-*"))) == 3  # context, answer and prefix end
    xr.testing.assert_allclose(streamed, held, atol=1e-7)


@pytest.mark.parametrize("device", ["torch:cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_device_with_little_free_memory_is_streamed_to(store, device, monkeypatch, tmp_path):
    settings = {"quick": True, "n_folds": 3, "arms": ["context"]}
    held = core.compute(store, "maps", device="cpu", **settings)
    monkeypatch.setattr(Device, "free_bytes", 2e5)
    streamed = core.compute(store, "maps", device=device, results=tmp_path, **settings)
    assert list(tmp_path.glob("cache/decoded-*"))
    xr.testing.assert_allclose(streamed, held, atol=1e-7)


def test_a_caller_s_tf32_switch_is_left_alone_and_costs_no_precision(store, monkeypatch):
    from torch.backends import cuda

    monkeypatch.setattr(study, "FLOAT64_WIDTH", 0)
    monkeypatch.setattr(Device, "named", lambda _: Device("cuda"))
    wide = Request.of(store, "maps").study()
    assert wide.device.precision == "float32"
    before, cuda.matmul.fp32_precision = cuda.matmul.fp32_precision, "tf32"
    try:
        assert wide.device.precision == "float64"
        assert cuda.matmul.fp32_precision == "tf32"
    finally:
        cuda.matmul.fp32_precision = before


def test_only_a_streamed_store_shares_out_its_row_pass(store, monkeypatch):
    def shares():
        return fitted_ridge.builds_on(Request.of(store, "maps").study(), "context", False)

    assert not shares()
    monkeypatch.setenv("EPS_MEMORY_GB", "0.0001")
    assert len(shares()) == 12


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_midway_gives_the_same_result(store, monkeypatch, tmp_path):
    settings = {"quick": True, "n_folds": 3, "arms": ["context", "prefix_end"]}
    expected = core.compute(store, "maps", **settings)
    monkeypatch.setenv("EPS_MEMORY_GB", "0.0001")
    request = Request.of(store, "maps", results=tmp_path, **settings)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        closing(JobQueue(cluster.scheduler_address)) as queue,
    ):
        job = queue.submit(request)
        while not any(tmp_path.glob("cache/moments-*")):
            assert not job.ended.wait(0.01)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert job.ended.wait(300) and (job.state, job.error) == ("done", None)
    assert job.n_tasks > 20
    xr.testing.assert_allclose(request.find(), expected, atol=1e-7)


def test_threads_keep_the_order_and_overlap_and_give_the_threads_back_after_an_error():
    together = threading.Barrier(2, timeout=60)

    def square(number):
        together.wait()
        assert blas_threads() == {1}
        return number**2

    with threadpool_limits(2):
        assert list(side_by_side(square, range(6), 4)) == [0, 1, 4, 9, 16, 25]
        with pytest.raises(ZeroDivisionError):
            list(side_by_side(lambda number: 1 / number, range(-2, 5), 2))
        assert blas_threads() == {2}
        assert list(side_by_side(square, range(2), 2)) == [0, 1]


def test_the_origin_that_cached_fits_share_does_not_depend_on_the_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(states, "ORIGIN_VALUES", 900)
    values = np.random.default_rng(0).standard_normal((1000, 3))
    whole, cut = (
        states.States(np.split(values, n_blocks), values.shape, Device(), tmp_path)
        for n_blocks in (1, 25)
    )
    np.testing.assert_array_equal(whole.origin, cut.origin)
    np.testing.assert_allclose(cut.raw(cut.take(np.arange(1000))), values)


def test_blocks_of_narrow_states_are_short_enough_to_project_widely(tmp_path):
    values = np.arange(20_000.0)[:, None]
    narrow = states.States([values], values.shape, Device(), tmp_path)
    rows, blocks = zip(*narrow.blocks(np.arange(20_000)[::-1]), strict=True)
    assert max(map(len, rows)) == states.MOST_BLOCK_ROWS
    np.testing.assert_array_equal(narrow.raw(np.concatenate(blocks)), values[::-1])


def test_pooling_very_many_groups_keeps_the_standard_error(monkeypatch):
    monkeypatch.setattr(intervals, "MOST_GROUPS", 2000)
    rng = np.random.default_rng(0)
    effects = np.sort(rng.standard_normal(20_000))  # neighbouring codes are alike
    codes = np.repeat(np.arange(20_000), 3)
    bootstrap = Bootstrap([codes], 1000, rng)
    assert bootstrap.n_groups == 2000
    assert bootstrap.sums(effects[codes]).std() == pytest.approx(3 * 20_000**0.5, rel=0.08)


def test_lapack_stays_in_float32_and_agrees_with_numpy(monkeypatch):
    monkeypatch.setattr(lapack, "EXACT_SIZE", 0)
    matrix = np.random.default_rng(0).standard_normal((30, 30)).astype("f4")
    scatter = matrix @ matrix.T + np.eye(30, dtype="f4")
    values, vectors = lapack.eigh(scatter)
    solved, (roots, modes) = lapack.solve(scatter, matrix), lapack.eig(matrix, vectors=True)
    assert (vectors.dtype, solved.dtype, modes.dtype) == ("f4", "f4", "c8")
    np.testing.assert_allclose(values, np.linalg.eigvalsh(scatter), rtol=1e-4)
    np.testing.assert_allclose(scatter @ vectors, vectors * values, atol=1e-3)
    np.testing.assert_allclose(solved, np.linalg.solve(scatter, matrix), atol=1e-4)
    np.testing.assert_allclose(matrix @ modes, modes * roots, atol=1e-4)
    with pytest.raises(FloatingPointError):
        lapack.solve(0 * scatter, matrix)
