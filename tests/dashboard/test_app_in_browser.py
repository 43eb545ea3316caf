import signal
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import core
import data
from dashboard.figures import cards, number
from dashboard.view import TABS
from data.demo.planted import planted_dataset

pytestmark = pytest.mark.xdist_group("dashboard")

MARKUP = '<img src="x" class="injected"> $$x$$ {y}'
PAINTED = """card => {
  const canvases = node => [...node.querySelectorAll("*"), ...(node.shadowRoot ? [node] : [])]
    .flatMap(e => e.tagName == "CANVAS" ? [e] : e.shadowRoot ? canvases(e.shadowRoot) : [])
  return canvases(card).some(c => c.width > 100 && c.height > 50
    && new Set(c.getContext("2d").getImageData(0, 0, c.width, c.height).data).size > 20)
}"""


@pytest.fixture(scope="module")
def own_store(tmp_path_factory):
    """A user's store, with markup for a trait's name and no draws."""
    dataset = planted_dataset().sel(layer=[8]).drop_vars(["draws", "drawn_row"])
    names = np.array([MARKUP, *dataset["trait"].values[1:]])
    path = tmp_path_factory.mktemp("own") / "own.zarr"
    data.write_store(dataset.assign_coords(trait=names).assign_attrs(model=MARKUP), path)
    return path


@pytest.fixture(scope="module")
def server(serving, planted_results, own_store):
    with serving("eps", "serve", "planted", str(own_store)) as running:
        yield running


def query(page):
    return {key: value for key, [value] in parse_qs(urlsplit(page.url).query).items()}


def open_tab(page, tab):
    page.locator(f'nav a[href*="tab={tab}"]').click()
    expect(page.locator(f'nav a[aria-current][href*="tab={tab}"]')).to_be_visible()


def expect_figure(page, name):
    card = page.locator(f".card-{name}")
    expect(card.locator("canvas").first).to_be_attached()
    page.wait_for_function(PAINTED, arg=card.element_handle(), polling=100)


def test_every_tab_draws_its_cards(page, server, planted_results):
    page.goto(server.url)
    for tab in TABS[:-1]:
        open_tab(page, tab)
        question = "foundation" if tab == "overview" else tab
        contents = [
            c.of(planted_results[c.read]) for c in cards().values() if c.question == question
        ]
        drawn = [c.card.name for c in contents if c.applies and c.figure() is not None]
        assert drawn, tab
        for name in drawn:
            expect_figure(page, name)
        expect(page.locator(".state.blank")).to_have_count(0)
        assert page.locator(".state.failed").all_inner_texts() == []
        if tab == "overview":
            expect(page.locator(".answer .reading")).to_have_count(6)
    assert "Traceback" not in server.log.read_text()


def test_a_changed_setting_is_computed_on_request_and_back_undoes_it(page, server):
    page.goto(server.url)
    card = page.locator(".card-maps")
    before = card.locator(".reading").inner_text()
    assert query(page) == {"store": "planted", "tab": "overview", "layer": "8", "folds": "prefix"}

    page.get_by_label("Basis").select_option(label="Top 16")
    expect(card).to_contain_text("Not computed")
    assert query(page)["basis"] == "16"
    assert core.find("planted", "maps", basis=16) is None
    card.get_by_role("button", name="Compute").click()
    expect_figure(page, "maps")
    result = core.find("planted", "maps", basis=16).sel(arm="context")
    expect(card.locator("table")).to_contain_text(number(result["r2"], 3))
    assert card.locator(".reading").inner_text() != before

    open_tab(page, "jobs")
    expect(page.locator(".line", has_text="basis 16")).to_contain_text("Done")
    page.go_back()
    page.go_back()
    expect(card.locator(".reading")).to_have_text(before)
    expect(page.get_by_label("Basis")).to_have_value("All dimensions")


def test_markup_stays_text_and_an_own_store_waits_to_be_asked(page, server, own_store):
    core.compute(own_store, "trait-gain")
    page.goto(f"{server.url}?store=own.zarr&tab=q5&layer={quote(MARKUP)}")
    expect(page.locator(".notice")).to_contain_text('<img src="x" class="injected">')
    expect_figure(page, "trait-gain")
    box = page.locator(".card-trait-gain canvas").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20, steps=3)
    expect(page.locator(".bk-tooltip-row-value", has_text="<img").first).to_be_visible()
    expect(page.locator(".card-singular")).to_contain_text("Not computed")
    open_tab(page, "q6")
    expect(page.locator(".card-noise")).to_contain_text("needs 'draws'")
    open_tab(page, "overview")
    expect(page.locator(".heading").first).to_contain_text(MARKUP)
    assert page.locator(".injected, mjx-container").count() == 0
    assert core.find(own_store, "singular") is None


def test_a_first_start_computes_the_overview_and_ctrl_c_leaves_nothing(page, serving, tmp_path):
    with serving("eps", "serve", "planted", "--results", str(tmp_path)) as fresh:
        page.goto(fresh.url)
        expect_figure(page, "maps")
        workers = fresh.process.children(recursive=True)
        assert workers
        page.goto("about:blank")
        fresh.process.send_signal(signal.SIGINT)
        assert fresh.process.wait(120) == 0
        alive = psutil.wait_procs(workers, 10)[1]
        assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []
        assert "Traceback" not in fresh.log.read_text()
