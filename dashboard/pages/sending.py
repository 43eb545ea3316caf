"""The one way in which a change reaches a browser."""

from collections.abc import Callable
from typing import Any

from panel.viewable import Viewable


def send(shown: Viewable, change: Callable[[], Any]) -> None:
    """Change a Panel object: at once if it is on no page, else under its document's lock and hold.

    Bokeh then sends the change. Panel's own sending from a task can leave a message unsent until
    the next one, if the socket was busy.
    """
    document = next((model.document for model, _ in shown._models.values()), None)
    if document is None:
        change()
        return

    def held() -> None:
        document.hold()
        try:
            change()
        finally:
            document.unhold()

    document.add_next_tick_callback(held)
