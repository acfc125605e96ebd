// Signing off: what is still open, the questions that no slide answers, and the block that they give.

import { dialog, field } from "../page/dialogs.js";
import { button, copyText, element, fill, tableRow, toast } from "../page/dom.js";
import { moment } from "../page/wording.js";
import { address, me, requestJson } from "../server/api.js";
import { reviewerName } from "../server/reviewer.js";
import { hasUnsaved, isSaving, save } from "../server/saving.js";
import { askForText, MAX_NOTE_CHARACTERS } from "./dialogs.js";
import { answersFor, draftOf } from "./draft.js";
import { StatementForm } from "./statement-form.js";

export async function signOff(page) {
  // The server signs only the revision that the dialog showed.
  const { caseView } = page;
  if (hasUnsaved(caseView.slides))
    return toast("Something was not saved. Try it again, or discard it, before you sign.");
  if (me?.person && !me.person.may_sign) return toast("A reader cannot sign. Ask a signer.");
  const reviewer = await reviewerName();
  if (!reviewer) return;
  const name = caseView.case ?? caseView.slide;
  const isHeld = caseView.holds.length > 0;
  const label = isHeld
    ? "Why you sign a case that is held. The report will give it."
    : "Comment for the report, if any";
  const draft = answersFor(caseView, page.draft);
  const comment = element("textarea", { rows: 2, maxLength: MAX_NOTE_CHARACTERS, required: isHeld, value: draft.text });
  const block = element("section.block", { "aria-live": "polite" }, element("strong", null, caseView.conclusion));
  const form = caseView.synoptic && new StatementForm(caseView.synoptic, draft.statement);
  const check = form ? previewer(page.key, form, block) : () => {};

  const questions = element("div.form", null, form?.element, field(label, comment));
  const proposal = element("small", null, `The model proposed: ${caseView.proposed}`);
  const filledIn = () => ({ statement: form?.statement, text: comment.value });
  const atFirst = filledIn();

  let waits = false;
  const wait = async () => {
    // The block says what is wrong with answers that contradict each other.
    if (!form.reportValidity() || (await check().catch((error) => error))) return;
    waits = true;
    block.closest("dialog")?.close();
  };
  const isSigned = await dialog({
    title: `Sign off ${name}`,
    body: [
      openPoints(caseView),
      draft.lapsed && lapsedOverride(draft.lapsed),
      element("div.signing", null, questions, element("div.outcome", null, block, proposal)),
    ],
    aside: !caseView.waiting?.is_waiting && form && button("Wait for an immunostain…", null, wait),
    confirm: `Sign as ${reviewer}`,
    onConfirm: check,
    style: "widest",
  });
  const answers = filledIn();
  page.draft = draftOf(caseView, draft, atFirst, answers);
  if (waits) return waitForStain(page, answers);
  const action = { ...page.key, kind: "sign_off", revision: caseView.revision, ...answers };
  if (isSigned) await save(action, `sign off ${name}`);
}

function lapsedOverride({ reason }) {
  const text = `The case has changed since you set its counts or category (“${reason}”), so they have been cleared.`;
  const seen = element("input", { type: "checkbox", required: true });
  return element("section.open-points", null, element("label.check", null, seen, text));
}

function openPoints({ open_points: points, holds }) {
  if (!points.length && !holds.length) return element("p.state", { "data-state": "signed" }, "Nothing is left open.");
  const rows = [...Map.groupBy(points, (point) => point.slide)].map(([slide, ofSlide]) => [
    element("dt", null, slide),
    element(
      "dd",
      null,
      ofSlide.map((point) => element("p", null, point.text)),
    ),
  ]);
  const held = holds.length > 0 && [
    element("dt", null, "Held"),
    element(
      "dd",
      null,
      holds.map((hold) => element("p", null, hold.cause)),
    ),
  ];
  const seen = element("input", { type: "checkbox", required: true, autofocus: true });
  return element(
    "section.open-points",
    null,
    element("h3", null, "Still open"),
    element("dl", null, held, rows),
    element("label.check", null, seen, "Sign all the same. The report will list these."),
  );
}

/** Keeps `block` showing what the form's answers give. The function that it returns throws if they cannot be signed. */
function previewer(key, form, block) {
  let latest = 0;
  const preview = async () => {
    const number = ++latest;
    block.ariaBusy = true;
    const statement = JSON.stringify({ ...form.statement, reason: "" });
    const answer = await requestJson(address("/api/synoptic", { ...key, statement })).catch((error) => error);
    if (number === latest) {
      block.ariaBusy = false;
      fill(block, answer instanceof Error ? element("p.problem", null, answer.message) : blockView(answer));
    }
    return answer;
  };
  form.element.addEventListener("input", preview);
  preview();
  return async () => {
    const answer = await preview();
    if (answer instanceof Error) throw answer;
  };
}

function blockView({ category, lines }) {
  const rows = lines.map(([name, answer]) => [element("dt", null, name), element("dd", null, answer)]);
  return [element("strong", null, category), element("dl", null, rows)];
}

async function waitForStain(page, { statement, text: value }) {
  const label = "Which stain, on which block? The case returns to the worklist when an immunostain comes.";
  const text = await askForText({ title: "Wait for an immunostain", label, confirm: "Wait", value, isRequired: false });
  if (text === null) return;
  const { draft } = page;
  const action = { ...page.key, kind: "wait", text, statement };
  // From here on the ledger keeps the statement.
  if (await save(action, "waiting for an immunostain")) draft.own = { text: draft.own.text };
}

export function stopWaiting(page) {
  return save({ ...page.key, kind: "undo", undoes: page.caseView.waiting.number }, "stop waiting");
}

export function reopen(page) {
  if (isSaving()) return toast("The last decision is still being saved.");
  return save({ ...page.key, kind: "undo", undoes: page.caseView.signed.number }, "reopen");
}

export function copyBlock(page) {
  toast(copyText(page.caseView.block_text) ? "The synoptic block is copied." : "The browser refused to copy.");
}

/** What was signed, beside what the case is now. */
export function compare({ caseView }) {
  const { signed } = caseView;
  const rows = caseView.comparison.map((cells) =>
    tableRow(cells, { className: cells[1] === cells[2] ? "" : "differs" }),
  );
  const head = tableRow(["", `Signed · ${moment(signed.at)}`, "Now"], { cellTag: "th" });
  const body = [
    element(
      "ul.limits",
      null,
      caseView.changes.map((change) => element("li", null, change)),
    ),
    element("table.comparison", null, head, rows),
  ];
  dialog({ title: `What ${signed.reviewer} signed`, body, style: "wide" });
}
