"""The app's start, its pages and its end: the same under `eps serve` and `panel serve`."""

import threading

import panel as pn
from bokeh.document import Document

from dashboard import access
from dashboard.pages.shell import Shell, volunteer_all
from dashboard.service import Service
from dashboard.view import View

TITLE = "EPS Dashboard"
_SERVICE = "eps service"


def start(service: Service) -> None:
    """Guard the server, and begin on the first store if it is a built-in one."""
    access.guard_server()
    pn.state.cache[_SERVICE] = service
    first = View.of(next(iter(service.stores.values())))
    threading.Thread(target=volunteer_all, args=(service, first), daemon=True).start()


def open_page(document: Document) -> None:
    """Fill one visitor's document."""
    if _SERVICE not in pn.state.cache:
        raise RuntimeError("Serve the folder, as in `panel serve dashboard`, or run `eps serve`.")
    if access.admits():
        shell = Shell(pn.state.cache[_SERVICE], document.session_context.request.arguments)
        shell.layout.server_doc(document, title=TITLE, location=False)


def stop() -> None:
    if service := pn.state.cache.pop(_SERVICE, None):
        service.queue.close()
