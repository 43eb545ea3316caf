import asyncio
import json
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from bokeh.server.util import check_allowlist
from playwright.sync_api import expect
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.httputil import HTTPHeaders
from tornado.websocket import websocket_connect

import core
from dashboard.cli import main
from dashboard.serving.access import is_allowed, is_local, origin_pattern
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


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--basic-auth", "no/users.json", "--cookie-secret", "a secret"], "no such file"),
        (["--num-procs", "2"], "could not share jobs"),
    ],
)
def test_panel_serve_s_refusals_to_start(options, remedy):
    command = [
        sys.executable,
        "-m",
        "panel",
        "serve",
        "dashboard",
        "--address=127.0.0.1",
        "--port=0",
    ]
    root = Path(__file__).parents[3]
    ended = subprocess.run(
        [*command, *options], cwd=root, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode and remedy in ended.stderr and "Traceback" not in ended.stderr


def cookies_of(page):
    return {"Cookie": "; ".join(f"{one['name']}={one['value']}" for one in page.context.cookies())}


def test_with_a_login_everyone_logs_in_for_pages_and_downloads(page, serving, bare_store, tmp_path):
    core.compute(bare_store, "maps")
    (users := tmp_path / "users.json").write_text('{"lab": "a long password"}')
    options = "--users", str(users), "--origin", "https://EPS.example:443"
    with serving("eps", "serve", str(bare_store), *options) as server:
        assert get(server.url) == (302, "")
        page.goto(f"{server.url}?tab=overview&seed=0&search=kept")
        for password in (str(users), "a long password"):
            assert urlsplit(page.url).path == "/login"
            expect(page.get_by_role("alert")).to_have_count(int(password != str(users)))
            page.get_by_label("Name").fill("lab")
            page.get_by_label("Password").fill(password)
            with page.expect_navigation():
                page.get_by_role("button", name="Log in").click()
        page.locator(".card-maps").get_by_text("Download").click()
        assert "search=kept" in page.url, "a link still leads to its view"
        with page.expect_download() as download:
            page.locator(".card-maps").get_by_role("button", name="CSV").click()
        assert "Held-out R²" in download.value.path().read_text()
        assert download.value.url.startswith("blob:"), "it came by the websocket, and has no route"

        status, html = get(server.url, {**cookies_of(page), **OUTSIDERS[0], **OUTSIDERS[1]})
        assert status == 200, "a proxy may pass on a visitor who has logged in"
        assert websocket_reply(server.url, token_in(html), {}) == 403
        proxied = {**cookies_of(page), "Origin": "https://eps.example"}
        assert websocket_reply(server.url, token_in(html), proxied) == "ACK"


def log_in(url):
    """The cookies of a new login."""
    connection = HTTPConnection("127.0.0.1", urlsplit(url).port)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request("POST", "/login", "username=lab&password=a+long+password", form)
    cookies = connection.getresponse().headers.get_all("Set-Cookie")
    return {"Cookie": "; ".join(one.partition(";")[0] for one in cookies)}


@pytest.mark.parametrize("program", ["eps", "panel"])
def test_logging_out_ends_that_login_everywhere_and_no_other(
    browser, serving, bare_store, tmp_path, program, monkeypatch
):
    (users := tmp_path / "users.json").write_text('{"lab": "a long password"}')
    options = [str(bare_store), "--users", str(users)]
    if program == "panel":
        options = ["dashboard", "--address=127.0.0.1", f"--basic-auth={users}", "--cookie-secret=s"]
        options += ["--args", str(bare_store)]
        # With a login, `panel serve` admits the origins that it is given, and by default localhost.
        monkeypatch.setenv("BOKEH_ALLOW_WS_ORIGIN", "127.0.0.1:*")
    with serving(program, "serve", *options) as server, browser.new_context() as context:
        url = server.url.replace("localhost", "127.0.0.1")
        mine, colleague = log_in(url), log_in(url)
        assert mine != colleague, "though both have one name, and came in the same second"
        pairs = (one.split("=", 1) for one in mine["Cookie"].split("; "))
        context.add_cookies([{"name": name, "value": value, "url": url} for name, value in pairs])
        first, second = context.new_page(), context.new_page()
        for page in (first, second):
            page.goto(f"{url}?tab=jobs")
            expect(page.locator("h1")).to_have_text("Jobs")
        token = token_in(get(url, mine)[1])
        first.get_by_text("Log out").click()
        expect(second.get_by_role("alert")).to_contain_text("logged out")
        assert get(url, mine) == (302, "")
        assert websocket_reply(url, token, mine) == 403
        assert get(url, colleague)[0] == get(url, log_in(url))[0] == 200


@pytest.mark.parametrize(
    "origin", ["eps.example", "EPS.Example", "eps.example:8443", "https://Eps.example:8443/"]
)
def test_an_origin_may_have_a_scheme_a_port_and_capitals(origin):
    hosts = ("eps.example", "eps.example:8443", "other.example", "eps.example.org")
    admitted = [check_allowlist(host, [origin_pattern(origin)]) for host in hosts]
    assert admitted == [True, True, False, False]


class Provider(BaseHTTPRequestHandler):
    """A mock OAuth provider, at which whoever comes is `server.user`."""

    def do_GET(self):
        asked = dict(parse_qsl(urlsplit(self.path).query))
        if self.path.startswith("/user"):
            return self.reply({"email": self.server.user})
        self.send_response(302)
        back = urlencode({"code": "a code", "state": asked["state"]})
        self.send_header("Location", f"{asked['redirect_uri']}?{back}")
        return self.end_headers()

    def do_POST(self):
        given = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        right = (given["code"], given["client_secret"]) == ("a code", "a secret")
        self.reply({"access_token": "a token"} if right else {})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_oauth_admits_only_those_who_are_listed(visitor, serving, bare_store, tmp_path):
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    at = f"http://127.0.0.1:{provider.server_port}"
    urls = {f"{name.upper()}_URL": f"{at}/{name}" for name in ("authorize", "token", "user")}
    oauth = {"provider": "generic", "key": "eps", "secret": "a secret", "extra_params": urls}
    (file := tmp_path / "oauth.json").write_text(json.dumps(oauth | {"allow": ["*@lab.example"]}))
    with provider, serving("eps", "serve", str(bare_store), "--oauth", str(file)) as server:
        assert get(server.url) == (302, "")
        provider.user = "Ada@lab.example"
        (member := visitor()).goto(f"{server.url}?tab=q3")
        expect(member.locator(".card-channels")).to_be_visible()
        token = token_in(get(server.url, cookies_of(member))[1])

        cookies = cookies_of(member)
        member.get_by_text("Log out").click()
        expect(member.locator("body")).to_contain_text("You have logged out")
        assert get(server.url, cookies) == (302, "")

        provider.user = "ada@other-lab.example"
        stranger = visitor()
        assert stranger.goto(server.url).status == 403
        expect(stranger.locator("body")).to_contain_text("not on the server's list")
        assert websocket_reply(server.url, token, cookies_of(stranger)) == 403
        provider.shutdown()


@pytest.mark.parametrize(("provider", "admitted"), [("github", False), ("okta", True)])
def test_with_no_list_a_public_provider_admits_nobody(monkeypatch, provider, admitted):
    monkeypatch.setattr(
        "dashboard.serving.access.pn",
        SimpleNamespace(config=SimpleNamespace(oauth_provider=provider)),
    )
    assert is_allowed("anyone") is admitted


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--address", "0.0.0.0"], "needs a login"),
        (["--users", "mistyped.json"], "Cannot read mistyped.json"),
        (["--oauth", "mistyped.json"], "Cannot read mistyped.json"),
        (["--num-procs", "2"], "could not share jobs"),
        ([], "is in use. Choose another with --port"),
    ],
)
def test_refusals_to_start(store, capsys, options, remedy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", store, "--port", str(taken.getsockname()[1]), *options]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert remedy in message
