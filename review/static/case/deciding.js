// What each of a reviewer's commands asks for, and sends. `page` is the case's page.

import { askForNote, askForSize, askToSign } from "./dialogs.js";
import { toast } from "../page/dom.js";
import { reviewerName } from "../server/reviewer.js";
import { hasUnsaved } from "../server/saving.js";

/** Save a decision on the slide and finding that were shown when the command was given. */
function decide(page, { slide, finding }, action, description) {
  const about = { slide: slide.name, result_id: slide.result_id, finding: finding?.id };
  return page.save({ ...about, ...action }, `${description} on ${slide.name}`);
}

async function decideAndMoveOn(page, kind) {
  const { selection } = page;
  if (!selection.finding) return;
  const isSaved = await decide(page, selection, { kind }, `${kind} ${selection.finding.name}`);
  if (isSaved && page.selection.finding?.id === selection.finding.id) page.goToUndecided();
}

export function accept(page) {
  // The stage needs a size.
  return page.selection.finding?.diameter_mm === null ? measure(page) : decideAndMoveOn(page, "accept");
}

export function reject(page) {
  return decideAndMoveOn(page, "reject");
}

export async function measure(page) {
  const { selection } = page;
  if (!selection.finding || selection.finding.x === null) return;
  const hint = `Drag along the longest diameter of ${selection.finding.name}. That accepts it.`;
  const points = await page.draw(hint, { isFreehand: false });
  if (points) await decide(page, selection, { kind: "measure", points }, `measure ${selection.finding.name}`);
}

export async function mark(page) {
  const { slide } = page.selection;
  const action = { kind: "mark" };
  if (page.canShowTissue) {
    action.points = await page.draw("Draw around the tumour that the model missed.", { isFreehand: true });
  } else {
    action.diameter_mm = await askForSize();
  }
  if (!action.points && !action.diameter_mm) return;
  if (await decide(page, { slide }, action, "mark tumour")) page.chooseNewestMark(slide.name);
}

export async function note(page) {
  const { selection } = page;
  const text = await askForNote(selection.finding?.name ?? selection.slide.name);
  if (text) await decide(page, selection, { kind: "note", text }, "a note");
}

export async function slideNote(page) {
  const { slide } = page.selection;
  const text = await askForNote(slide.name);
  if (text) await decide(page, { slide }, { kind: "note", text }, "a note");
}

export function read(page) {
  return decide(page, { slide: page.selection.slide }, { kind: "read" }, "having read it all");
}

/** Take back this reviewer's latest decision in the case, and show what it was about. */
export async function undo(page) {
  const reviewer = await reviewerName();
  const isOwn = (entry) =>
    entry.reviewer === reviewer && !entry.is_undone && !["undo", "sign_off"].includes(entry.kind);
  const entry = page.caseView.history.findLast(isOwn);
  if (!entry) return toast("You have nothing to undo here.");
  if (!(await page.save({ ...page.key, kind: "undo", undoes: entry.number }, `undo “${entry.description}”`))) return;
  toast(`Undone: ${entry.description}`);
  page.goTo(entry.slide, entry.finding);
}

export async function signOff(page) {
  if (hasUnsaved()) return toast("Something was not saved. Try it again, or dismiss it, before you sign.");
  const reviewer = await reviewerName();
  if (!reviewer) return;
  // The server signs only the revision that the dialog showed.
  const { caseView } = page;
  const text = await askToSign(caseView, reviewer);
  if (text === null) return;
  await page.save(
    { ...page.key, kind: "sign_off", revision: caseView.revision, text },
    `sign off ${caseView.case ?? caseView.slide}`,
  );
}

export function reopen(page) {
  return page.save({ ...page.key, kind: "undo", undoes: page.caseView.signed.number }, "reopen");
}
