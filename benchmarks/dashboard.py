"""The dashboard's latency and memory, as seen in Chromium, on a store whose results are banked.

python -m benchmarks.dashboard STORE RESULTS [--visitors 10] [--seconds 60] [--visits 200]

It starts its own server on loopback. An interaction is timed in the page, from the click until the
tab is filled and every figure on the screen is drawn. Browsers and server share the machine, where
real visitors bring their own. So the crowd browses twice: once with every browser drawing, and once
with all but one receiving their figures and not drawing them. With `--apart`, the server and its
job have half of the cores and all the browsers the other half, as if on two machines.
"""

import argparse
import asyncio
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil
from playwright.async_api import Browser, Page, async_playwright

from dashboard.tabs import offered
from data import open_store

TABS = [name for name in offered() if name != "glossary"]
MOST_SECONDS = 1800
PATIENCE_SECONDS = 120
SLOWEST_NAMED = 4
THINKING_SECONDS = (2, 6)
SESSION_SECONDS = 40  # how long the server may keep the session of a closed page

# Resolves with the page's clock once this view is filled, and again once its figures are drawn.
# With `firstScreen`, the cards below the screen may still be blank.
SHOWN = """async (fields, firstScreen = false) => {
  const within = (node, selector) =>
    node.shadowRoot && !node.matches(".bk-Figure") ? all(selector, node.shadowRoot) : []
  const all = (selector, root = document) => [...root.querySelectorAll(selector),
    ...[...root.querySelectorAll("[class^=bk-]")].flatMap((node) => within(node, selector))]
  const until = async (test) => { while (!test()) await new Promise(requestAnimationFrame) }
  const isAsked = (query) => Object.keys(fields).every((name) => query.get(name) === fields[name])
  const onScreen = ({top, bottom}) => top < innerHeight && bottom > 0
  const isFilled = () => firstScreen
    ? !all(".blank").some((it) => onScreen(it.getBoundingClientRect()))
    : all("nav").some(({dataset}) => isAsked(new URLSearchParams(dataset.filled)))
      && !all(".blank").length
  await until(() => all(".card, .line").length && isFilled())
  const text = performance.now()
  await until(() => Bokeh.documents.every((one) => one.is_idle)
    && all(".figure").every((it) => it.firstChild || !onScreen(it.getBoundingClientRect())))
  return [text / 1000, performance.now() / 1000, location.search]
}"""
MOVE = f"""async ([search, fields]) => {{
  const started = performance.now() / 1000
  dispatchEvent(new CustomEvent("eps-go", {{detail: search}}))
  const [text, drawn, view] = await ({SHOWN})(fields)
  return [text - started, drawn - started, view]
}}"""
NOT_DRAWING = """() => {
  const embed_item = async (item, target) => {
    target.append(document.createElement("div"))
    return Object.assign([], {roots: []})
  }
  window.Bokeh = Object.create(Bokeh, {embed: {value: {embed_item}}})
}"""
Fields = dict[str, str | None]
Timed = tuple[float, float, str]  # seconds until the text and until the figures, and the view
Times = list[Timed]


async def visit(browser: Browser, url: str, tab: str = "overview") -> tuple[Page, Timed]:
    """A new browser, with nothing in its cache."""
    page = await browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(1000 * PATIENCE_SECONDS)
    await page.goto(f"{url}?tab={tab}", wait_until="commit")
    return page, await asyncio.wait_for(page.evaluate(SHOWN, {"tab": tab}), PATIENCE_SECONDS)


async def move(page: Page, fields: Fields) -> Timed:
    search = "?" + urlencode({name: value for name, value in fields.items() if value})
    return await asyncio.wait_for(page.evaluate(MOVE, [search, fields]), PATIENCE_SECONDS)


def report(what: str, times: Times) -> None:
    text, drawn, _ = zip(*times, strict=True)
    slowest = sorted(times, key=lambda one: -one[1])[:SLOWEST_NAMED]
    print(
        f"{what} ({len(times)}): text after {statistics.median(text):.2f} s and figures after "
        f"{statistics.median(drawn):.2f} s at the median; "
        f"95% within {np.quantile(drawn, 0.95):.2f} s; slowest:",
        *(f"    {seconds:.2f} s ({text:.2f}) {view}" for text, seconds, view in slowest),
        sep="\n",
        flush=True,
    )


def drill_downs(store: str, count: int) -> list[Fields]:
    """Each of another prefix or trait, so that none has been drawn before. A store of single turns
    has its rows opened instead."""
    opened, found = open_store(store), list[Fields]()
    if "prefix_id" not in opened:
        found += [{"tab": "prefixes", "row": str(row)} for row in range(count)]
    for table, tab, needed in (("prefix", "prefixes", "prefix_id"), ("trait", "traits", "traits")):
        labels = opened.labels(table)[:count] if needed in opened else []
        found += [{"tab": tab, table: label} for label in labels]
    return found


async def alone(browser: Browser, url: str, drills: list[Fields], rounds: int) -> None:
    paints = []
    for _ in range(rounds):
        page, times = await visit(browser, url)
        paints.append(times)
        await page.close()
    report("First paint", paints)
    page, _ = await visit(browser, url)
    tabs: list[Fields] = [{"tab": tab} for tab in (*TABS[1:], TABS[0])]
    for what, views in (("Tab, first time", tabs), ("Tab", tabs * rounds), ("Drill-down", drills)):
        times = []
        for fields in views:
            await asyncio.sleep(0.3)
            times.append(await move(page, fields))
        if times:
            report(what, times)
    await page.close()


async def crowd(
    browser: Browser, url: str, drills: list[Fields], size: int, seconds: float
) -> None:
    """The job is the ladder under a seed that is not banked. It is cancelled afterwards."""
    pages = [(await visit(browser, url))[0] for _ in range(size)]
    asker, _ = await visit(browser, url)
    await move(asker, {"tab": "q6", "seed": str(time.time_ns() % 2**32)})
    await asker.locator(".card-ladder").get_by_role("button", name="Compute").click()
    await move(asker, {"tab": "jobs"})
    await asker.locator(".line", has_text="Running").first.wait_for()
    views = [
        *({"tab": tab, "prefix": None, "trait": None, "row": None} for tab in TABS),
        *drills[:: len(drills) // 6 + 1],
    ]
    cancel = asker.get_by_role("button", name="Cancel")

    async def browse(page: Page, rng: random.Random) -> Times:
        times, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            await asyncio.sleep(rng.uniform(*THINKING_SECONDS))
            others = [view for view in views if f"tab={view['tab']}" not in page.url]
            times.append(await move(page, rng.choice(others)))
        return times

    for drawing in (size, 1):
        for page in pages[drawing:]:
            await page.evaluate(NOT_DRAWING)
        each = await asyncio.gather(*(browse(p, random.Random(n)) for n, p in enumerate(pages)))
        running = await cancel.count() > 0
        job = "ran throughout" if running else "ENDED EARLY"
        report(f"{size} visitors, {drawing} drawing, with a job that {job}", list(chain(*each)))
    report("The one that draws", each[0])
    if running:
        await cancel.first.click()
        await asker.locator(".line", has_text="Cancelled").first.wait_for()
    for page in [*pages, asker]:
        await page.close()


async def visits(browser: Browser, url: str, count: int, gigabytes: Callable[[], float]) -> None:
    sizes = [gigabytes()]
    for number in range(1, count + 1):
        page, _ = await visit(browser, url, TABS[number % len(TABS)])
        await page.close()
        if number % max(1, count // 8) == 0:
            sizes.append(gigabytes())
    await asyncio.sleep(SESSION_SECONDS)
    along = ", ".join(f"{size:.3f}" for size in sizes)
    print(f"Server memory over {count} visits: {along} GB; afterwards {gigabytes():.3f} GB")


async def measure(server: psutil.Popen, arguments: argparse.Namespace) -> None:
    (url,) = re.findall(r"http://\S+", server.stdout.readline())
    drills = drill_downs(arguments.store, 4 * arguments.rounds)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, times = await visit(browser, url)
        report("First paint, as the server starts", [times])
        await page.close()
        while server.cpu_percent(2) > 10:  # it is drawing ahead
            await asyncio.sleep(0)
        await alone(browser, url, drills, arguments.rounds)
        if arguments.visitors:
            await crowd(browser, url, drills, arguments.visitors, arguments.seconds)
        if arguments.visits:
            await visits(browser, url, arguments.visits, lambda: server.memory_info().rss / 1e9)
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    print(f"The server's peak, without its workers: {int(peak) * 1024 / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("results", help="the folder in which the store's results are banked")
    parser.add_argument("--rounds", type=int, default=3, help="of all tabs, by one visitor")
    parser.add_argument("--visitors", type=int, default=10, help="at once; 0 leaves that out")
    parser.add_argument("--seconds", type=float, default=60, help="for which they browse")
    parser.add_argument("--visits", type=int, default=200, help="in turn; 0 leaves that out")
    parser.add_argument("--apart", action="store_true", help="give each side half of the cores")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2 if arguments.apart else 0
    os.sched_setaffinity(0, cores[:half] or cores)
    eps = [Path(sys.executable).with_name("eps"), "serve", arguments.store, "--port=0"]
    with psutil.Popen(
        [*eps, "--results", arguments.results], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            os.sched_setaffinity(0, cores[half:])
            asyncio.run(asyncio.wait_for(measure(server, arguments), MOST_SECONDS))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
