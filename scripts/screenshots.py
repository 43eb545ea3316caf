"""Render the cards of some reads to a PNG, computing the reads here if they are not banked.

python scripts/screenshots.py demo maps variance --out cards.png [--set folds=query]
"""

import argparse
import shutil
import threading

import panel as pn
from playwright.sync_api import sync_playwright
from tornado.ioloop import IOLoop

import core
import data
from dashboard.figures import cards
from dashboard.pages.card import card_frame, draw
from dashboard.pages.markup import stylesheet

WIDTH = 1440


def cards_page(store: data.Store, reads: list[str], settings: dict[str, str]) -> pn.Column:
    frames = []
    for card in (card for card in cards().values() if card.read in reads):
        result = core.compute(store, card.read, **settings)
        further = {
            name: core.find(store, name.replace("_", "-"), **settings)
            for name in card.uses - {"layers"}
        }
        layers = {n: core.find(store, card.read, **settings | {"layer": n}) for n in store.layers}
        further["layers"] = {layer: one for layer, one in layers.items() if one is not None}
        if (content := card.of(result, further)).applies:
            print(f"{card.name}: {content.reading()}")
            frames.append(card_frame(card, *draw(content).parts()))
    return pn.Column(
        *frames, css_classes=["cards"], stylesheets=[stylesheet()], width=WIDTH - 80, margin=40
    )


def photograph(grid: pn.Column, out: str) -> None:
    loop = IOLoop(make_current=False)
    server = pn.serve(grid, address="127.0.0.1", show=False, start=False, verbose=False, loop=loop)
    server.start()
    threading.Thread(target=server.io_loop.start, daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 400})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: print(f"Page error: {error}"))
        page.goto(f"http://localhost:{server.port}")
        page.wait_for_function(
            "window.Bokeh?.documents.length && Bokeh.documents.every(one => one.is_idle)"
        )
        page.wait_for_timeout(1000)
        page.screenshot(path=out, full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("reads", nargs="+")
    parser.add_argument("--out", required=True)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = dict(text.split("=", 1) for text in arguments.set)
    store = data.open_store(arguments.store)
    photograph(cards_page(store, arguments.reads, settings), arguments.out)


if __name__ == "__main__":
    main()
