"""The server of `eps serve`: its address, its login and its clean exit."""

import errno
import json
import secrets
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import panel as pn
from bokeh.settings import settings as bokeh_settings
from panel.io.application import Application
from panel.io.handlers import FunctionHandler
from panel.io.server import get_server

from dashboard import access, app
from dashboard.service import Service
from data import Refusal


def serve(
    service: Service, address: str, port: int, users_file: str | None, origins: Sequence[str]
) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    if users_file is None and not access.is_loopback(address):
        raise Refusal(
            f"Other machines can reach {address or 'that address'}, so it needs a login. "
            "Add --users FILE, or leave out --address and use an SSH tunnel."
        )
    server = _listening(address, port, _login(users_file) if users_file else {})
    everywhere = address in ("", "0.0.0.0", "::")
    host = socket.gethostname() if everywhere else f"[{address}]" if ":" in address else address
    if users_file:
        own = [f"{name}:*" for name in (host.lower(), *origins)]
        bokeh_settings.allowed_ws_origin.set_value([*access.LOOPBACK_ORIGINS, *own])
    loop = server.io_loop.asyncio_loop
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(loop.stop))
    app.start(service)
    server.start()
    print(f"EPS Dashboard is at http://{host}:{server.port}/  (Ctrl-C stops it)", flush=True)
    server.io_loop.start()


def _listening(address: str, port: int, login: dict[str, Any]) -> Any:
    application = Application(FunctionHandler(app.open_page))
    try:
        return get_server({"/": application}, port=port, address=address, **login)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Refusal(f"Port {port} is in use. Choose another with --port.") from None
        raise Refusal(f"Cannot listen on {address}, port {port}: {error}") from None


def _login(users_file: str) -> dict[str, Any]:
    """Panel's password login. It gets the passwords, for it takes a path that it cannot open
    as the password itself."""
    form = 'Give a JSON file of names and passwords, such as {"lab": "a long password"}.'
    try:
        users = json.loads(Path(users_file).read_bytes())
    except (OSError, ValueError) as error:
        raise Refusal(f"Cannot read {users_file}: {error}. {form}") from None
    pairs = users.items() if isinstance(users, dict) else ()
    if not pairs or not all(name and word and isinstance(word, str) for name, word in pairs):
        raise Refusal(f"{users_file} must give each user a name and a password. {form}")
    if "guest" in users:
        raise Refusal(f"Panel reserves the name 'guest'. Rename that user in {users_file}.")
    pn.config.basic_auth = users
    return {
        "basic_auth": users,
        "cookie_secret": secrets.token_urlsafe(),
        "login_template": str(access.TEMPLATES / "login.html"),
        "logout_template": str(access.TEMPLATES / "login.html"),
    }
