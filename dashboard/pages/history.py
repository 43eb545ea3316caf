"""The browser's address bar, as one parameter."""

import param
from panel.custom import JSComponent


class History(JSComponent):
    """`search` is the URL's query string. A link to "?…" anywhere on the page changes it without
    a reload, and so do Back and Forward. Panel's own `Location` ignores those two."""

    search = param.String()

    _esm = """
    export function render({model}) {
      history.replaceState(null, "", model.search)
      model.on("search", () => {
        if (model.search !== location.search) history.pushState(null, "", model.search)
      })
      addEventListener("popstate", () => { model.search = location.search })
      addEventListener("click", (event) => {
        const link = event.composedPath().find((node) => node.matches?.('a[href^="?"]'))
        if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return
        event.preventDefault()
        model.search = link.search
        if (!link.hasAttribute("data-stay")) scrollTo(0, 0)
      })
    }
    """
