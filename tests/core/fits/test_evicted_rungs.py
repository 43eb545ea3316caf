"""On a wide store the ladder's fits outgrow the cache. None may be made twice for that."""

import shutil
from collections import Counter

import pytest
import xarray as xr

import core
from core.jobs.request import Request
from core.study.memory.kept import KEPT
from core.study.steps import SharedFit
from data.demo.worlds import crossed_world
from data.results.bank import Bank

QUICK = {"quick": True, "n_folds": 2}
LARGE = ("networks", "rungs")


@pytest.fixture(params=[1, 1000], ids=["even columns", "a massive column"])
def store(request, saved):
    world = crossed_world(20, 16, 3)
    answer = world.context + 0.5 * world.context[:, :1] ** 2 + 0.2 * world.noise()
    return saved(world.dataset(answer * [1, 1, request.param], {"first": [1.0, 0.0, 0.0]}))


def evict(results):
    KEPT.release()
    for name in LARGE:
        for path in (results / "cache").glob(f"{name}-*"):
            shutil.rmtree(path)


def test_the_ladder_needs_room_for_only_one_fit(store, tmp_path, monkeypatch):
    expected = core.compute(store, "ladder", results=Bank.in_memory(), **QUICK)
    made, latest, make, load = Counter(), {}, SharedFit.make, SharedFit.load

    def counted(self, study, task, key, *rest):
        if self.name in LARGE:
            made[key] += 1
            latest[self.name] = key
        return make(self, study, task, key, *rest)

    def only_the_latest(self, study, key):
        return load(self, study, key) if latest.get(self.name, key) == key else None

    monkeypatch.setattr(SharedFit, "make", counted)
    monkeypatch.setattr(SharedFit, "load", only_the_latest)
    xr.testing.assert_equal(core.compute(store, "ladder", results=tmp_path, **QUICK), expected)
    assert len(made) > 10 and set(made.values()) == {1}


def test_after_the_ladder_s_planned_tasks_no_kernel_is_needed(store, tmp_path):
    request = Request.of(store, "ladder", results=tmp_path, **QUICK)
    *planned, _ = request.task.missing(request.study()).values()
    for task, _ in planned:
        task.run(request.study())
    evict(tmp_path)
    request.compute()
    jensen = Request.of(store, "jensen", results=tmp_path, **QUICK)
    assert "rungs" not in {
        task.step.name for task, _ in jensen.task.missing(jensen.study()).values()
    }
    jensen.compute()
    assert not list((tmp_path / "cache").glob("rungs-*"))
