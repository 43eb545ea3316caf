"""From launching `eps serve` with an empty results folder until a tab of the demo is drawn.

python -m benchmarks.first_start [TAB...] [--repeats 3] [--pictures DIR]

Each tab gets a new server and a new browser, and counts as drawn as in `benchmarks.dashboard`.
Times are medians, beside that of importing what any such app must.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from benchmarks.dashboard import SHOWN, TABS


@contextmanager
def serving(results: str) -> Iterator[str]:
    command = [Path(sys.executable).with_name("eps"), "serve", "--port=0", "--results", results]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.findall(r"http://\S+", next(iter(server.stdout or [""])))[0]
        finally:
            server.terminate()


def import_seconds() -> float:
    """What any such app must wait for, and so the unit in which a start is measured."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import panel, holoviews, xarray, zarr"], check=True)
    return time.perf_counter() - started


def drawn_seconds(browser: Browser, tab: str, picture: Path | None) -> tuple[float, float]:
    """Until the first screen is drawn, and until every card is."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    with tempfile.TemporaryDirectory() as results:
        started = time.perf_counter()
        with serving(results) as url:
            page.goto(f"{url}?tab={tab}", wait_until="commit")
            page.evaluate(f"(fields) => ({SHOWN})(fields, true)", {"tab": tab})
            first = time.perf_counter() - started
            if picture:
                page.screenshot(path=picture)
            page.evaluate(SHOWN, {"tab": tab})
            whole = time.perf_counter() - started
            page.close()
    return first, whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tabs", nargs="*", default=TABS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pictures", type=Path, help="save each tab's first screen here")
    arguments = parser.parse_args()
    repeats = range(arguments.repeats)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        unit = median(import_seconds() for _ in repeats)
        print(f"Importing Panel, HoloViews, xarray and zarr takes {unit:.2f} s")
        print(f"{'':12} {'first screen':>16} {'whole tab':>16}")
        for tab in arguments.tabs:
            picture = arguments.pictures and arguments.pictures / f"{tab}.png"
            times = map(
                median, zip(*(drawn_seconds(browser, tab, picture) for _ in repeats), strict=True)
            )
            print(f"{tab:12}", *(f"{one:8.1f} s {one / unit:4.1f}x" for one in times), flush=True)


if __name__ == "__main__":
    main()
