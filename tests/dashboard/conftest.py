"""Real servers on loopback, and a browser that records page errors and outside requests."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import core
import data
from dashboard.figures import cards

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 120


@dataclass
class Server:
    process: psutil.Popen
    url: str
    log: Path


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    """`with serving("eps", "serve", ...)` runs that command on a free port."""

    @contextmanager
    def serve(program, *arguments):
        log = tmp_path_factory.mktemp("server") / "log"
        command = [
            Path(sys.executable).with_name(program),
            arguments[0],
            "--port=0",
            *arguments[1:],
        ]
        with log.open("w") as output:
            process = psutil.Popen(command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (found := re.search(r"at:? (http://\S+)", log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield Server(process, found[1], log)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
            process.wait(PATIENCE_SECONDS)

    return serve


@pytest.fixture(scope="session")
def planted_results(results_folder):
    """The result of every read that has a card, on `planted`."""
    store = data.open_store("planted")
    reads = dict.fromkeys(card.read for card in cards().values())
    return {read: core.compute(store, read) for read in reads}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.set_default_timeout(1000 * PATIENCE_SECONDS)
    page.on("pageerror", lambda error: faults.append(str(error)))

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), refuse)
    yield page
    page.close()
    assert not faults
