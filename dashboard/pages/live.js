// The browser's half of `Live`. `embed` comes from embedded.js.
const received = new WeakMap() // each component's parts, which outlast its element
const FOCUSABLE = "a, button, input, select, summary, [tabindex]"

export function render({model, data, el}) {
  if (!received.has(data)) received.set(data, {})
  const shown = new Map()
  const figures = lazyFigures(el)
  let pressed = null
  el.className = model.classes

  function update() {
    const {version, keys, html} = model.patch
    const all = {...received.get(data), ...html}
    received.set(data, Object.fromEntries(keys.map((key) => [key, all[key]])))
    model.seen = version
    if (!pressed) paint()
  }

  function paint() {
    const [{keys}, all] = [model.patch, received.get(data)]
    for (const [key, {node}] of shown) {
      if (!keys.includes(key)) { node.remove(); shown.delete(key) }
    }
    keys.forEach((key, at) => {
      const old = shown.get(key)
      if (old?.html !== all[key]) shown.set(key, {html: all[key], node: part(all[key], old?.node)})
      const {node} = shown.get(key)
      if (el.children[at] !== node) el.insertBefore(node, el.children[at] ?? null)
    })
    figures.update()
  }

  // A button that is replaced while it is held down gets no click.
  el.addEventListener("pointerdown", ({target, button}) => {
    if (button || pressed || !target.closest("a, button, summary")) return
    pressed = new AbortController()
    const release = () => { pressed.abort(); pressed = null; setTimeout(paint) }
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, release, {signal: pressed.signal})
  })

  update()
  model.on("patch", update)
  model.on("remove", figures.dispose)
  listen(el, model)
}

// A part's element. It takes the place of `old`, with its figures, its open folds and its focus.
function part(html, old) {
  const node = Object.assign(document.createElement("div"), {className: "part", innerHTML: html})
  if (!old) return node
  const active = old.getRootNode().activeElement
  const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(active)
  for (const {dataset} of old.querySelectorAll("details[data-fold][open]")) {
    node.querySelector(`details[data-fold="${dataset.fold}"]`)?.setAttribute("open", "")
  }
  for (const figure of old.querySelectorAll("[data-figure]")) {
    node.querySelector(`[data-figure="${figure.dataset.figure}"]`)?.replaceWith(figure)
  }
  old.replaceWith(node)
  node.querySelectorAll(FOCUSABLE)[focused]?.focus({preventScroll: true})
  return node
}

// Figures are embedded as they come near the screen.
function lazyFigures(el) {
  const disposers = new Map()
  const near = new IntersectionObserver((entries) => {
    for (const {target} of entries.filter((entry) => entry.isIntersecting)) {
      near.unobserve(target)
      disposers.set(target, embed(target, JSON.parse(target.firstChild.textContent)))
    }
  }, {rootMargin: "100px"})
  const drop = (figure) => { disposers.get(figure)?.(); disposers.delete(figure); near.unobserve(figure) }
  return {
    update() {
      for (const figure of disposers.keys()) if (!el.contains(figure)) drop(figure)
      for (const figure of el.querySelectorAll("[data-figure]")) {
        if (!disposers.has(figure)) { disposers.set(figure, null); near.observe(figure) }
      }
    },
    dispose() { [...disposers.keys()].forEach(drop) },
  }
}

function listen(el, model) {
  const waiting = new Map()
  let tickets = 0
  function ask(control, fields = null) {
    if (control.ariaBusy) return
    control.ariaBusy = "true"
    control.parentNode.querySelector(":scope > .refusal")?.remove()
    waiting.set(++tickets, control)
    model.send_msg({ticket: tickets, action: control.dataset.action, fields})
  }
  el.addEventListener("click", ({target}) => {
    const button = target.closest("button[data-action]")
    if (button) ask(button)
  })
  el.addEventListener("eps-action", ({detail}) => {
    model.send_msg({ticket: 0, action: detail.name, fields: detail.value})
  })
  el.addEventListener("change", ({target}) => {
    if (target.form?.hasAttribute("data-auto")) target.form.requestSubmit()
  })
  el.addEventListener("submit", async (event) => {
    event.preventDefault()
    const form = event.target
    if (form.dataset.action) ask(form, {...fieldsOf(form), ...(await filesOf(form))})
    else navigate(form)
  })
  model.on("msg:custom", ({ticket, refusal, name, content}) => {
    const control = waiting.get(ticket)
    if (!waiting.delete(ticket)) return
    control.ariaBusy = null
    if (name) save(name, content)
    if (refusal) {
      const line = {className: "note partly refusal", role: "alert", textContent: refusal}
      control.after(Object.assign(document.createElement("p"), line))
    }
  })
}

// Fields that share a name, such as checkboxes, are joined by commas.
function fieldsOf(form) {
  const values = new FormData(form)
  const names = [...form.querySelectorAll("[name]")].map((field) => field.name)
  return Object.fromEntries(names.map((name) => [name, values.getAll(name).join(",")]))
}

// A file's data, in base64, is left out if it is larger than its field's `data-most` bytes.
async function filesOf(form) {
  const files = {}
  for (const {name, dataset, files: [file]} of form.querySelectorAll("input[type=file]")) {
    files[name] = file ? {name: file.name, size: file.size} : null
    if (!file || file.size > Number(dataset.most)) continue
    const reader = new FileReader()
    await new Promise((done) => { reader.onloadend = done; reader.readAsDataURL(file) })
    files[name].data = reader.result?.split(",")[1] ?? ""
  }
  return files
}

function navigate(form) {
  const query = new URLSearchParams(form.dataset.view)
  for (const [name, value] of Object.entries(fieldsOf(form))) {
    if (value === "") query.delete(name)
    else query.set(name, value)
  }
  dispatchEvent(new CustomEvent("eps-go", {detail: `?${query}`}))
}

function save(name, base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))
  const href = URL.createObjectURL(new Blob([bytes]))
  Object.assign(document.createElement("a"), {href, download: name}).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}
