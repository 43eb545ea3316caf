"""The drill-downs without a browser: their cards, what a click opens, and what stays withheld."""

import asyncio
import re
from dataclasses import asdict
from html import escape, unescape
from urllib.parse import urlencode

import holoviews as hv
import numpy as np
import pytest
import xarray as xr

import core
from core.drilldown.in_the_model import direction_tokens
from core.drilldown.listing import Listing
from core.jobs.request import Request
from core.study.gate import Gate
from core.study.steps import Read
from dashboard.figures import cards
from dashboard.figures.kit.card import drilldowns
from dashboard.serving.service import Service
from dashboard.tabs import TABS
from dashboard.view import View
from data import Store
from data.demo.worlds import crossed_world

pytestmark = pytest.mark.xdist_group("dashboard")

SUBJECTS = {"prefix": "p0003", "row": "95", "trait": "rotated", "direction": "read.context.1"}
DRILLDOWNS = [
    name
    for name, card in drilldowns().items()
    if card.about in SUBJECTS and not core.catalog()[card.read].needs_model
]


def drilled(name, subject):
    card = drilldowns()[name]
    request = Request.of("planted", card.read, **(card.settings(subject) if card.settings else {}))
    return card.of(card.narrowed(request.compute(), subject))


def targets(figure, column="opens"):
    elements = figure.traverse(specs=[hv.Element])
    return {target for one in elements if column in one.dimensions() for target in one[column]}


@pytest.mark.parametrize("name", DRILLDOWNS)
def test_each_drill_down_draws_and_reads(name):
    content = drilled(name, SUBJECTS[drilldowns()[name].about])
    reading = f"{content.headline()} {content.reading()}"
    assert len(content.headline().split()) <= 15 and content.card.note
    assert reading.endswith(".") and not re.search(r"\bnan\b|n/a|xarray|\w_\w", reading), reading
    assert content.figure().traverse(specs=[hv.Element])


def test_a_trait_s_page_gives_both_planted_verdicts():
    assert drilled("trait-scores", "maintained").headline().startswith("It is pre-query")
    assert drilled("trait-scores", "spontaneous").headline().startswith("It is spontaneous")
    assert "context map it is rotated" in drilled("trait-gains", "rotated").headline()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jensen", "prefix=p0191"),
        ("jensen-directions", "direction=component.1"),
        ("joint-marginal", "trait=curved"),
        ("interaction", "trait=interacting"),
        ("interaction-components", "direction=component.24"),
        ("components", "direction=component.24"),
        ("cokernel", "trait=rotated back"),
        ("singular", "direction=written.bare_query.2"),
        ("trait-gain-matrix", "trait=rotated"),
        ("eigen", "direction=mode.context.0"),
    ],
)
def test_marks_open_what_they_stand_for(planted_results, name, expected):
    card = cards()[name]
    assert expected in targets(card.of(planted_results[card.read]).figure())


def test_each_mark_has_its_own_target_and_an_uncertified_mode_none(planted_results):
    jensen, eigen = planted_results["jensen"], planted_results["eigen"]
    (gaps,) = (one for one in cards()["jensen"].of(jensen).figure() if one.label == "Gap")
    labels = [target.removeprefix("prefix=") for target in gaps["opens"]]
    shares = jensen["gap"] / jensen["answer_deviation"]
    np.testing.assert_array_equal(gaps["y"], shares.sel(prefix=labels))
    modes = {one for one in targets(cards()["eigen"].of(eigen).figure()) if "mode.context" in one}
    assert len(modes) == eigen["certified"].sel(arm="context").sum() < eigen.sizes["mode"]


def test_a_direction_s_tokens_answer_to_their_own_gates_alone():
    failed = [
        Gate("More inputs than dimensions", "fail", 1, "Few.", "context"),
        Gate("Held-out signal", "fail", 0, "None.", "prefix_end"),
    ]
    words = (
        ("arm", "direction", "sign", "place"),
        np.array(list("abcd"), object).reshape(2, 1, 2, 1),
    )
    result = xr.Dataset(
        {"read_tokens": words, "kernel_tokens": words},
        {"arm": ["context", "prefix_end"], "direction": [1], "sign": ["+", "-"]},
        {"gates": [asdict(gate) for gate in failed]},
    )
    permitted = drilldowns()["direction-tokens"].permitted
    assert permitted(direction_tokens(result, "read.context.1"))["tokens"].sel(sign="-") == "b"
    assert "tokens" not in direction_tokens(result, "read.context.2")
    assert permitted(direction_tokens(result, "kernel.context.1")) is None
    assert permitted(direction_tokens(result, "read.prefix_end.1")) is None


def opened(store, search):
    """The tab at a query string, with all but the Jensen gap banked."""
    service = Service([str(store.path)])
    view, _ = View.parse(f"quick=true&{search}", service.stores)
    tab = TABS[view.tab].tab_class(service, view)
    for request in tab.prepare():
        if request.read_name != "jensen" and not request.read.needs_model:
            request.compute()
    asyncio.run(tab.refresh())
    service.queue.close()
    html = "".join(getattr(place, "html", place) for place in tab.blocks)
    assert "This card failed" not in html
    return tab, html


@pytest.fixture(scope="module")
def partly_blind(saved):
    """Prefix end is unrelated to the answers, which follow the query."""
    world = crossed_world(18, 12, 3, prefix_weight=0)
    return saved(world.dataset(world.context + 0.1 * world.noise(), {"a": np.eye(3)[0]}))


@pytest.mark.parametrize(
    "search",
    [
        "tab=prefixes",
        "tab=prefixes&prefix=p0001",
        "tab=prefixes&row=3",
        "tab=traits",
        "tab=traits&trait=a",
        "tab=directions",
        "tab=directions&direction=component.1",
    ],
)
def test_an_arm_that_failed_a_gate_is_on_no_page(partly_blind, search, monkeypatch):
    def failing(read, study, find=Read.find):
        result, failed = find(read, study), Gate("Any", "fail", 0, "It failed.", "prefix_end")
        return result and result.assign_attrs(gates=[*result.attrs["gates"], asdict(failed)])

    monkeypatch.setattr(Read, "find", failing)
    _, html = opened(partly_blind, search)
    assert "Withheld for prefix end" in html
    claims = re.sub(
        r'<details class="(gates|provenance)".*?</details>|<p class="note.*?</p>'
        r'|<div class="note.*?</div>',
        "",
        html,
        flags=re.DOTALL,
    )
    assert "bare query" in claims.lower()
    assert re.findall(".{0,120}prefix end.{0,40}", claims.lower()) == []


def test_a_direction_of_a_withheld_map_shows_no_claim(partly_blind):
    _, html = opened(partly_blind, "tab=directions&direction=written.prefix_end.1")
    assert html.count("Withheld: a gate failed") == 8
    assert "<table" not in html and "data-figure" not in html


@pytest.mark.parametrize(
    ("search", "count"),
    [
        ("tab=prefixes&prefix=1&row=216&sort=x&group=x&page=2&x=x&first=[", 7),
        ('tab=prefixes&only=["spread",">","x"]', 1),
        ('tab=prefixes&only=["x","in",1]&page=²', 2),
        ("tab=traits&trait=A", 1),
        ("tab=directions&direction=component.4", 1),
        ("tab=directions&direction=component&kind=x&source=stitch", 3),
        ('tab=prefixes&only=["spread",">",0]&sort=-spread&x=error_context&page=1', 0),
    ],
)
def test_an_unknown_value_falls_back_with_a_notice(partly_blind, search, count):
    tab, html = opened(partly_blind, search)
    assert len(tab.notices) == count and 'class="listing"' in html


def test_a_second_visit_makes_no_pass_over_the_store_or_its_table(partly_blind, monkeypatch):
    service = Service([str(partly_blind.path)])

    def visit(search):
        view, _ = View.parse(f"quick=true&tab=prefixes&{search}", service.stores)
        tab = TABS[view.tab].tab_class(service, view)
        tab.prepare()
        asyncio.run(tab.refresh())
        html = "".join(place.html for place in tab.blocks)
        assert "This card failed" not in html and 'class="listing"' in html

    core.compute(partly_blind, "examples", quick=True)
    monkeypatch.setattr(Service, "estimate", lambda self, request: None)
    listing = 'only=["spread",">",0]&search=p000&sort=spread'
    for search in (listing, "prefix=p0001"):
        visit(search)
    for scan in ("labels", "entries", "row_values"):
        monkeypatch.delattr(Store, scan)
    visit("prefix=p0002")
    for scan in ("where", "searched", "row_values", "_means"):
        monkeypatch.delattr(Listing, scan)
    visit(f"{listing}&page=1")
    service.queue.close()


def test_metadata_of_any_name_and_type_is_plotted_grouped_and_shown_as_text(saved, hostile):
    world = crossed_world(18, 6, 3)
    days = np.datetime64("2024-01-01", "ns") + np.arange(18) % 2 * np.timedelta64(1, "D")
    metadata = {hostile: np.arange(18) / 7, "chosen": np.arange(18), "day": days}
    answer = world.context + 0.1 * world.noise()
    store = saved(world.dataset(answer, **{name: ("prefix", v) for name, v in metadata.items()}))
    for group in (hostile, "day"):
        fields = {"tab": "prefixes", "x": hostile, "y": "chosen", "group": group}
        tab, html = opened(store, urlencode(fields))
        assert not tab.notices and "<img" not in html and escape(hostile) in html
        search = unescape(re.search(r'<td><a href="\?([^"]*only=[^"]*)"', html)[1])
        assert re.search(r"\b[349] of 18 prefixes", opened(store, search)[1])
