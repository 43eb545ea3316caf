"""HTML that the server keeps up to date, with buttons, forms and figures, as one Panel object.

Each Panel object takes milliseconds to build, send and lay out, so a tab is made of very few.
"""

import base64
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import param
from panel.custom import JSComponent

from dashboard.pages.lookup import explained
from dashboard.pages.markup import Markup, stylesheet
from dashboard.pages.sending import send
from data import Refusal

# A button's takes nothing, a form's its fields, and an `eps-action` event's its value.
# It may be async, and may return a file.
Actions = Mapping[str, Callable[..., Any]]
SCRIPTS = ("embedded.js", "live.js")


class Live(JSComponent):
    """In its HTML, `data-action` on a button or a form names an action, whose file (name, bytes)
    the browser saves. A form with `data-view` goes to that view with its own fields added, and
    with `data-auto` as soon as one changes. A `details` with `data-fold` stays open on a change."""

    classes = param.String()
    patch = param.Dict({"version": 0, "keys": [], "html": {}})
    seen = param.Integer(0, doc="The latest version that the browser has.")

    _esm = "".join(Path(__file__).with_name(name).read_text() for name in SCRIPTS)

    def __init__(self, classes: str = "", **options: Any) -> None:
        room = {"sizing_mode": "stretch_width", "margin": 0, "stylesheets": [stylesheet()]}
        super().__init__(classes=classes, **room | options)
        self._parts: dict[str, tuple[Markup, int]] = {}  # with the version that brought each
        self._actions: Actions = {}
        self._version = 0

    def show(self, parts: Mapping[str, Markup], actions: Actions | None = None) -> None:
        """Send the parts that the browser does not have yet."""
        self._actions = actions or {}
        if list(parts.items()) == [(key, html) for key, (html, _) in self._parts.items()]:
            return
        self._version += 1
        version, old = self._version, self._parts
        self._parts = {
            key: old[key] if key in old and old[key][0] == html else (html, version)
            for key, html in parts.items()
        }
        send(self, self._send_parts)

    def _send_parts(self) -> None:
        unseen = {key: str(html) for key, (html, since) in self._parts.items() if since > self.seen}
        self.patch = {"version": self._version, "keys": list(self._parts), "html": unseen}

    async def act(self, name: str, *fields: Any) -> Any:
        if name not in self._actions:
            raise Refusal("That is no longer on offer.")
        outcome = self._actions[name](*fields)
        return await outcome if inspect.isawaitable(outcome) else outcome

    async def _handle_msg(self, data: dict[str, Any]) -> None:
        reply = {"ticket": data["ticket"]}
        try:
            fields = [data["fields"]] if data.get("fields") is not None else []
            if file := await self.act(data["action"], *fields):
                reply |= {"name": file[0], "content": base64.b64encode(file[1]).decode()}
        except Exception as error:
            reply["refusal"] = explained(error)
        send(self, lambda: self._send_msg(reply))
