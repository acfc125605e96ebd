// The dialogs of a case: a note, a size, the sign-off, the history and the keys.

import { dialog } from "../page/dialogs.js";
import { element, tableRow } from "../page/dom.js";
import { moment, nodeCount } from "../page/wording.js";

const MAX_NOTE_CHARACTERS = 4000;

/** Resolves to the note, or to null. */
export async function askForNote(subject) {
  const text = element("textarea", { required: true, rows: 4, maxLength: MAX_NOTE_CHARACTERS, autofocus: true });
  const body = [element("label", null, "Enter saves it; Shift and Enter starts a line", text)];
  return (await dialog({ title: `Note on ${subject}`, body, confirm: "Save" })) ? text.value : null;
}

/** Resolves to a diameter in millimetres, or to null. */
export async function askForSize() {
  const size = element("input", { type: "number", required: true, min: 0.005, max: 100, step: "any", autofocus: true });
  const body = [element("label", null, "Its longest diameter, in millimetres", size)];
  const isGiven = await dialog({ title: "Tumour seen under the microscope", body, confirm: "Add" });
  return isGiven ? size.valueAsNumber : null;
}

/** What is still open comes first. Resolves to the comment, which may be empty, or to null. */
export async function askToSign(caseView, reviewer) {
  const points = [];
  for (const [slide, ofSlide] of Map.groupBy(caseView.open_points, (point) => point.slide)) {
    const sentences = ofSlide.map((point) => element("p", null, point.text));
    points.push(element("dt", null, slide), element("dd", null, sentences));
  }
  const seen = element("input", { type: "checkbox", required: true, autofocus: true });
  const open = element(
    "section.open-points",
    null,
    element("h3", null, "Still unreviewed or unread"),
    element("dl", null, points),
    element("label.check", null, seen, "Sign all the same. The report will list these."),
  );
  const comment = element("textarea", { rows: 2, maxLength: MAX_NOTE_CHARACTERS, autofocus: !points.length });
  const nodes = caseView.nodes && `${nodeCount(caseView)}. `;
  const body = [
    points.length ? open : element("p.muted", null, "Every lesion and suspicious spot has a decision."),
    element(
      "p.signing",
      null,
      element("strong", null, caseView.conclusion),
      nodes,
      `The model proposed: ${caseView.proposed}.`,
    ),
    element("label", null, "Comment for the report, if any", comment),
  ];
  const title = `Sign off ${caseView.case ?? caseView.slide}`;
  return (await dialog({ title, body, confirm: `Sign as ${reviewer}`, style: "wide" })) ? comment.value : null;
}

export function showHistory(caseView) {
  const rows = caseView.history.toReversed().map((entry) => {
    const what = [
      element(entry.is_undone ? "s" : "span", null, entry.description),
      entry.is_earlier && element("span.tag", null, "Earlier result"),
      entry.text && element("p.note", null, entry.text),
    ];
    return tableRow([String(entry.number), moment(entry.at), entry.reviewer, entry.slide, what]);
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
