// The browser's half of `History`.
export function render({model, el}) {
  let move = 0
  let tell = () => model.send_msg({search: location.search, move: ++move})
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
  model.document.on_event("connection_lost", () => {
    tell = () => location.reload()
    el.innerHTML = `<p class="notice lost" role="alert">The server is out of reach, so this page
      no longer changes. <a href="">Load it again</a></p>`
  })
  addEventListener("popstate", () => tell())
  addEventListener("eps-go", ({detail}) => go(detail))
  addEventListener("click", (event) => {
    const link = event.composedPath().find((node) => node.matches?.('a[href^="?"]'))
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return
    event.preventDefault()
    go(link.search)
    if (!link.hasAttribute("data-stay")) scrollTo(0, 0)
  })
}
