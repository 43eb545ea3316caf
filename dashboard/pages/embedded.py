"""A Bokeh figure on a page, as a document of its own."""

import param
from panel.custom import JSComponent


class EmbeddedFigure(JSComponent):
    """Shows Bokeh's `json_item`. The server can then share one drawing among all visitors, and
    the browser does not lay out every figure again whenever anything on the page changes."""

    item = param.String()

    _esm = """
    export function render({model, el}) {
      const target = el.appendChild(document.createElement("div"))
      const shown = Bokeh.embed.embed_item(JSON.parse(model.item), target)
      model.on("remove", async () => {
        for (const view of [...(await shown).roots]) {
          const at = Bokeh.documents.indexOf(view.model.document)
          if (at >= 0) Bokeh.documents.splice(at, 1)
          view.remove()
        }
      })
    }
    """
