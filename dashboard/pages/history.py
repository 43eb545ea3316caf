"""The browser's address bar."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import param
from panel.custom import JSComponent

from dashboard.pages.markup import stylesheet
from dashboard.pages.sending import send


class History(JSComponent):
    """A link to "?…" anywhere on the page calls `moved` with that query string, without a reload,
    and so do Back and Forward. Panel's own `Location` ignores those two."""

    address = param.Dict()

    _esm = Path(__file__).with_name("history.js").read_text()

    def __init__(self, moved: Callable[[str], Any]) -> None:
        super().__init__(margin=0, stylesheets=[stylesheet()])
        self._moved, self._move = moved, 0

    def write(self, search: str, push: bool = False) -> None:
        """Put this in the address bar. A browser that has moved on since takes no notice."""
        address = {"search": search, "push": push, "move": self._move}
        send(self, lambda: self.param.update(address=address))

    async def _handle_msg(self, data: dict[str, Any]) -> None:
        self._move = data["move"]
        self._moved(data["search"])
