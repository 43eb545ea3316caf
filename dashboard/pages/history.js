// The browser's half of `History`.
export function render({model}) {
  let move = 0
  const tell = () => model.send_msg({search: location.search, move: ++move})
  function go(search) {
    if (search !== location.search) history.pushState(null, "", search)
    tell()
  }
  function write() {
    const {search, push, move: answered} = model.address
    if (answered !== move || search === location.search) return
    history[push ? "pushState" : "replaceState"](null, "", search)
  }

  write()
  model.on("address", write)
  addEventListener("popstate", tell)
  addEventListener("eps-go", ({detail}) => go(detail))
  addEventListener("click", (event) => {
    const link = event.composedPath().find((node) => node.matches?.('a[href^="?"]'))
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return
    event.preventDefault()
    go(link.search)
    if (!link.hasAttribute("data-stay")) scrollTo(0, 0)
  })
}
