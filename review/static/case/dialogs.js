// The small dialogs of a case: a note, a size, the history and the keys.

import { dialog, field } from "../page/dialogs.js";
import { element, tableRow } from "../page/dom.js";
import { moment } from "../page/wording.js";

export const MAX_NOTE_CHARACTERS = 4000;

/** Resolves to the text, or to null. Enter confirms it. */
export async function askForText({ title, label, confirm, value, isRequired = true }) {
  const text = element("textarea", {
    value,
    required: isRequired,
    rows: 4,
    maxLength: MAX_NOTE_CHARACTERS,
    autofocus: true,
  });
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    text.form.requestSubmit();
  };
  return (await dialog({ title, body: field(label, text), confirm })) ? text.value : null;
}

export function askForNote(subject) {
  return askForText({
    title: `Note on ${subject}`,
    label: "Enter saves it; Shift and Enter starts a line",
    confirm: "Save",
  });
}

/** Resolves to the fields of a decision that gives a size, or to null. With several `nodes`, it asks in which. */
export async function askForSize({ title, confirm, finding, nodes = [] }) {
  const limits = { min: 0.005, max: 100, step: "any" };
  const size = element("input", {
    type: "number",
    required: true,
    autofocus: true,
    value: finding?.diameter_mm,
    ...limits,
  });
  const manyCells = element("input", { type: "checkbox", checked: finding?.has_many_cells });
  const options = nodes.map(({ name }, index) => name && new Option(name, index)).filter(Boolean);
  const piece = options.length > 1 && element("select", { required: true }, new Option("", ""), options);
  const body = [
    field("Its longest contiguous focus, in millimetres", size),
    element("label.check", null, manyCells, "More than 200 cells in this section"),
    piece && field("In node", piece),
  ];
  const isGiven = dialog({ title, body, confirm });
  size.select();
  if (!(await isGiven)) return null;
  return {
    diameter_mm: size.valueAsNumber,
    has_many_cells: manyCells.checked,
    piece: options.length ? Number((piece || options[0]).value) : null,
  };
}

export function showHistory(caseView) {
  const rows = caseView.history.toReversed().map((entry) => {
    const what = [
      element(entry.is_undone ? "s" : "span", null, entry.description),
      entry.is_earlier && element("span.tag", null, "Earlier result"),
      entry.text && element("p.note", null, entry.text),
    ];
    return tableRow([String(entry.number), moment(entry.at), entry.signature, entry.slide, what]);
  });
  const body = rows.length ? element("table.history", null, rows) : element("p.muted", null, "Nothing is decided yet.");
  dialog({ title: "History", body, style: "wide" });
}

/** `commands` are the case page's. */
export function showKeys(commands) {
  const rows = commands.map(({ label, keyText }) => [
    element("dt", null, element("kbd", null, keyText)),
    element("dd", null, label),
  ]);
  dialog({ title: "Keys", body: element("dl.keys", null, rows), style: "wide" });
}
