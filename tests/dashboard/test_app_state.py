"""Views, the service and the cards' states, against a queue that records and runs nothing."""

import asyncio
import shutil
from dataclasses import replace

import pytest

import core
import data
from core.jobs.queue import JobQueue
from dashboard.figures import cards
from dashboard.pages.jobs import JobsTab
from dashboard.pages.question import QuestionTab
from dashboard.pages.shell import volunteer_all
from dashboard.service import Service
from dashboard.view import View
from data.demo.planted import planted_dataset, planted_path

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture(autouse=True)
def idle_queue(monkeypatch):
    monkeypatch.setattr(JobQueue, "_serve", lambda self: None)


@pytest.fixture
def service(tmp_path):
    return Service(["planted"], results=str(tmp_path / "results"))


def queued(service):
    jobs = sorted(service.queue.jobs(), key=lambda job: -job.priority)
    return [job.request.read_name for job in jobs]


def tab_of(service, *shown, **settings):
    tab = QuestionTab(
        service, View.of(next(iter(service.stores.values())), "q1").having(**settings)
    )
    tab.slots = []
    tab.grid(list(shown))
    tab.prepare()
    asyncio.run(tab.refresh())
    return tab


def texts(slot):
    return " ".join(
        str(getattr(part, "object", None) or getattr(part, "label", ""))
        for part in slot.layout
        if getattr(part, "object", None) != ""
    )


def test_a_view_survives_its_url(service):
    view = View.of(service.stores["planted"], "q3").having(layer=4, basis=16, quick=True, map="mlp")
    assert view.search == "?store=planted&tab=q3&layer=4&folds=prefix&basis=16&quick=true&map=mlp"
    assert View.parse(view.search, service.stores) == (view, [])


def test_each_unknown_value_falls_back_alone_with_a_notice(service):
    search = f"?store={planted_path()}&tab=q9&layer=99&folds=query&basis=-1&target=context&map=x"
    view, notices = View.parse(search, service.stores)
    assert view == View.of(service.stores["planted"]).having(folds="query")
    assert len(notices) == 6


def test_stores_of_one_name_are_told_apart(tmp_path):
    paths = [shutil.copytree(planted_path(), tmp_path / folder / "demo") for folder in "ab"]
    assert list(Service([*map(str, paths)]).stores) == ["demo (2)", "demo (3)"]


def test_a_visitor_outranks_the_open_tab_which_outranks_the_rest(service):
    view = View.of(service.stores["planted"], "q5")
    volunteer_all(service, view)
    assert queued(service)[0] == "maps"
    assert set(queued(service)) == {card.read for card in cards().values()}
    opened = QuestionTab(service, view).prepare()
    service.compute(service.request("planted", "audit", folds="query"))
    service.volunteer(opened, urgent=True)
    assert queued(service)[: len(opened) + 2] == ["audit", *(r.read_name for r in opened), "maps"]


def test_nothing_banked_or_cancelled_is_volunteered(planted_results):
    service = Service(["planted"])
    service.volunteer([service.request("planted", read) for read in planted_results], urgent=True)
    assert service.queue.jobs() == []
    request = service.request("planted", "maps", seed=7)
    service.queue.cancel(service.queue.submit(request))
    service.volunteer([request], urgent=True)
    assert not service.busy_with(request)


def test_a_copied_store_is_hashed_once_and_in_a_job(tmp_path):
    service = Service([str(shutil.copytree(planted_path(), tmp_path / "copy"))], results=tmp_path)
    volunteer_all(service, View.of(service.stores["copy"]))
    for _ in range(2):
        assert "Looking for" in texts(tab_of(service, cards()["maps"]).slots[0])
    assert [job.look_only for job in service.queue.jobs()] == [True]
    assert not (tmp_path / "hashes").exists()


def test_a_store_edited_in_place_shows_no_stale_result(tmp_path):
    path, dataset = tmp_path / "run.zarr", planted_dataset().sel(layer=[8])
    data.write_store(dataset, path)
    core.compute(path, "variance")
    service = Service([str(path)])
    request = service.request("run.zarr", "variance")
    assert service.find(request) is not None
    shutil.rmtree(path)
    data.write_store(dataset.assign(answer=2 * dataset["answer"]), path)
    service.refresh("run.zarr")
    assert service.find(request) is None


def test_a_failing_card_shows_its_error_and_spares_the_next(planted_results):
    def broken(result):
        raise KeyError("<r2>")

    maps = cards()["maps"]
    first, second = tab_of(Service(["planted"]), replace(maps, draw=broken), maps).slots
    assert "This card failed" in texts(first) and "&lt;r2&gt;" in texts(first)
    assert "Held-out R² is" in texts(second)


def test_a_long_job_offers_faster_settings_then_progress_then_cancel(monkeypatch, planted_results):
    monkeypatch.setattr(Service, "seconds", lambda self, request: 600)
    service = Service(["planted"])
    tab = tab_of(service, cards()["maps"], folds="both", basis="ambient", seed=3)
    (slot,) = tab.slots
    assert all(part in texts(slot) for part in ("10 minutes", "quick=true", "basis=64", "Compute"))
    slot.layout[-1].clicks += 1
    asyncio.run(tab.refresh())
    assert "Queued" in texts(slot) and "Compute" not in texts(slot)

    jobs = JobsTab(service, tab.view)
    asyncio.run(jobs.refresh())
    jobs.layout[-1][0][-1].clicks += 1
    asyncio.run(tab.refresh())
    assert [job.state for job in service.queue.jobs()] == ["cancelled"]
    assert "Compute" in texts(slot)
