import asyncio
import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.httputil import HTTPHeaders
from tornado.websocket import websocket_connect

from dashboard.access import is_local
from dashboard.cli import main
from data.demo.planted import planted_path

pytestmark = pytest.mark.xdist_group("dashboard")

OUTSIDERS = [
    {"Host": "elsewhere.example"},
    {"X-Forwarded-For": "127.0.0.1"},
    {"Forwarded": "for=x"},
]


@pytest.fixture(scope="module")
def store():
    """By its path it is a user's store, so these servers compute nothing unasked."""
    return str(planted_path())


@pytest.fixture(scope="module")
def panel_server(serving, store):
    with serving(
        "panel", "serve", "dashboard", "--address", "127.0.0.1", "--args", store
    ) as server:
        yield server


def get(url, headers=None):
    parts = urlsplit(url)
    connection = HTTPConnection("127.0.0.1", parts.port)
    connection.request("GET", parts.path + "?" + parts.query, headers=headers or {})
    response = connection.getresponse()
    return response.status, response.read().decode()


def websocket_reply(url, token, headers):
    """The server's first message, or the status with which it refuses the handshake."""

    async def connect():
        parts = urlsplit(url)
        address = f"ws://127.0.0.1:{parts.port}{parts.path.rstrip('/')}/ws"
        try:
            link = await websocket_connect(
                HTTPRequest(address, headers=headers), subprotocols=["bokeh", token]
            )
        except HTTPClientError as refusal:
            return refusal.code
        message = await link.read_message()
        link.close()
        return json.loads(message)["msgtype"]

    with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop
        return thread.submit(asyncio.run, connect()).result()


def token_in(html):
    return re.search(r'"token":\s*"([^"]+)"', html)[1]


@pytest.mark.parametrize(
    ("peer", "host", "local"),
    [
        ("127.0.0.1", "localhost:5006", True),
        ("::1", "[::1]:5006", True),
        ("::ffff:127.0.0.1", "127.0.0.1", True),
        ("192.0.2.7", "localhost:5006", False),
        ("127.0.0.1", "localhost.example", False),
        ("127.0.0.1", "127.0.0.1.example", False),
    ],
)
def test_local_means_both_the_peer_and_the_host(peer, host, local):
    request = SimpleNamespace(remote_ip=peer, headers=HTTPHeaders(Host=host))
    assert is_local(request) is local


@pytest.mark.parametrize("headers", OUTSIDERS, ids=lambda headers: next(iter(headers)))
def test_panel_serve_gives_an_outsider_no_page_and_no_websocket(panel_server, headers):
    url = panel_server.url
    for address in (url, f"{url}/autoload.js?bokeh-autoload-element=a"):
        status, body = get(address, headers)
        assert status == 403
        assert "token" not in body and "planted" not in body
    token = token_in(get(url)[1])
    assert websocket_reply(url, token, headers) == 403
    assert websocket_reply(url, token, {}) == "ACK"


def test_another_site_cannot_open_the_websocket(panel_server):
    token = token_in(get(panel_server.url)[1])
    assert websocket_reply(panel_server.url, token, {"Origin": "http://elsewhere.example"}) == 403


def test_panel_serve_shows_the_app_on_loopback(page, panel_server):
    page.goto(panel_server.url.replace("localhost", "127.0.0.1") + "?tab=q3")
    expect(page.get_by_label("Store")).to_contain_text("planted")
    expect(page.locator(".card-channels")).to_be_visible()
    expect(page.locator(".state.blank")).to_have_count(0)


def test_panel_serve_does_not_take_a_missing_file_for_the_password():
    login = ["--basic-auth", "no/users.json", "--cookie-secret", "a secret for this test"]
    command = [
        sys.executable,
        "-m",
        "panel",
        "serve",
        "dashboard",
        "--address=127.0.0.1",
        "--port=0",
    ]
    root = Path(__file__).parents[2]
    ended = subprocess.run(
        [*command, *login], cwd=root, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode and "no such file" in ended.stderr


def test_with_a_login_everyone_logs_in(page, serving, store, tmp_path):
    (users := tmp_path / "users.json").write_text('{"lab": "a long password"}')
    with serving("eps", "serve", store, "--users", str(users)) as server:
        assert get(server.url) == (302, "")
        page.goto(server.url)
        for password in (str(users), "a long password"):
            assert urlsplit(page.url).path == "/login"
            page.get_by_label("Name").fill("lab")
            page.get_by_label("Password").fill(password)
            with page.expect_navigation():
                page.get_by_role("button", name="Log in").click()
        expect(page.get_by_label("Store")).to_contain_text("planted")

        cookie = "; ".join(f"{one['name']}={one['value']}" for one in page.context.cookies())
        status, html = get(server.url, {"Cookie": cookie, **OUTSIDERS[0], **OUTSIDERS[1]})
        assert status == 200, "a proxy may pass on a visitor who has logged in"
        assert websocket_reply(server.url, token_in(html), {}) == 403


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--address", "0.0.0.0"], "needs a login"),
        (["--users", "mistyped.json"], "Cannot read mistyped.json"),
        ([], "is in use. Choose another with --port"),
    ],
)
def test_refusals_to_start(store, capsys, options, remedy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", store, "--port", str(taken.getsockname()[1]), *options]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert remedy in message
