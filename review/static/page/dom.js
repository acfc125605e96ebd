// Building the page. Strings always become text nodes, so a name or a note can never become markup.

/** An element. `tag` may carry classes, as in "div.card.wide". Properties with a hyphen are attributes. */
export function element(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (value === undefined || value === null) continue;
    if (key.includes("-")) node.setAttribute(key, value);
    else node[key] = value;
  }
  fill(node, ...children);
  return node;
}

/** An element of a drawing. */
export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  fill(node, ...children);
  return node;
}

/** Replace what an element holds. Lists are flattened, and what is empty or false is left out. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** A button that shows its key, if it has one. */
export function button(label, key, onclick, { style = "", ...properties } = {}) {
  const hint = key && element("kbd", { "aria-hidden": "true" }, key);
  return element(`button.${style}`, { type: "button", onclick, ...properties }, label, hint);
}

/** A row of a table, from what each cell holds. */
export function tableRow(contents, { cellTag = "td", ...properties } = {}) {
  const cells = contents.map((content) => element(cellTag, null, content));
  return element("tr", properties, cells);
}

/** A button that opens a list. Each item is a label and its properties: a link's `href`, or a button's `onclick`. */
export function menu(label, entries) {
  const items = entries
    .filter(Boolean)
    .map(([text, properties]) => element(properties.href ? "a" : "button", properties, text));
  const list = element("div.menu-list", { onclick: () => details.removeAttribute("open") }, items);
  const details = element("details.menu", null, element("summary.button", null, label), list);
  return details;
}

document.addEventListener("pointerdown", (event) => {
  for (const openMenu of document.querySelectorAll(".menu[open]")) {
    if (!openMenu.contains(event.target)) openMenu.open = false;
  }
});

/** What a first click does can put another button under the pointer, so a double click counts once. */
function onAnyClick(event) {
  const control = event.target.closest("a, button, summary");
  const isFromKeyboard = event.detail === 0;
  if (!control || isFromKeyboard) return;
  // Left with the focus, it would take the space bar and Enter for itself.
  if (!control.closest("dialog")) control.blur();
  if (event.detail > 1 && !control.dataset.repeats) {
    event.preventDefault();
    event.stopPropagation();
  }
}

document.addEventListener("click", onAnyClick, { capture: true });

/** Returns whether it was copied. `navigator.clipboard` is missing on a hospital's plain HTTP. */
export function copyText(text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put, { once: true });
  return document.execCommand("copy");
}

let toastTimer;

/** Say something for a few seconds. */
export function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  box.classList.add("shown");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.classList.remove("shown"), 2500);
}

/** Whether a key press belongs to a field or a dialog, and so is no command. */
export function isTyping(event) {
  return event.target.matches("input, textarea, select") || document.querySelector("dialog[open]") !== null;
}
