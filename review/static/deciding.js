// What each of a reviewer's commands asks for, and sends. `page` is the case's page.

import { askForNote, askForSize, askToSign } from "./case-dialogs.js";
import { toast } from "./dom.js";
import { reviewerName } from "./reviewer.js";
import { hasUnsaved } from "./saving.js";

/** Save a decision on the slide and finding that were shown when the command was given. */
function decide(page, { slide, finding }, action, description) {
  const about = { slide: slide.name, result_id: slide.result_id, finding: finding?.id };
  return page.save({ ...about, ...action }, `${description} on ${slide.name}`);
}

async function decideAndMoveOn(page, kind) {
  const { place } = page;
  if (!place.finding) return;
  const isSaved = await decide(page, place, { kind }, `${kind} ${place.finding.name}`);
  if (isSaved && page.place.finding?.id === place.finding.id) page.goToUndecided();
}

export function accept(page) {
  // The stage needs a size.
  return page.place.finding?.diameter_mm === null ? measure(page) : decideAndMoveOn(page, "accept");
}

export function reject(page) {
  return decideAndMoveOn(page, "reject");
}

export async function measure(page) {
  const { place } = page;
  if (!place.finding || place.finding.x === null) return;
  const points = await page.draw(`Drag along the longest diameter of ${place.finding.name}. That accepts it.`, false);
  if (points) await decide(page, place, { kind: "measure", points }, `measure ${place.finding.name}`);
}

export async function mark(page) {
  const { slide } = page.place;
  const action = { kind: "mark" };
  if (page.canShowTissue) action.points = await page.draw("Draw around the tumour that the model missed.", true);
  else action.diameter_mm = await askForSize();
  if (!action.points && !action.diameter_mm) return;
  if (await decide(page, { slide }, action, "mark tumour")) page.chooseNewestMark(slide.name);
}

export async function note(page) {
  const { place } = page;
  const text = await askForNote(place.finding?.name ?? place.slide.name);
  if (text) await decide(page, place, { kind: "note", text }, "a note");
}

export async function slideNote(page) {
  const { slide } = page.place;
  const text = await askForNote(slide.name);
  if (text) await decide(page, { slide }, { kind: "note", text }, "a note");
}

export function read(page) {
  return decide(page, { slide: page.place.slide }, { kind: "read" }, "having read it all");
}

/** Take back this reviewer's latest decision in the case, and show what it was about. */
export async function undo(page) {
  const reviewer = await reviewerName();
  const isOwn = (entry) =>
    entry.reviewer === reviewer && !entry.is_undone && !["undo", "sign_off"].includes(entry.kind);
  const entry = page.shown.history.findLast(isOwn);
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
  const { shown } = page;
  const text = await askToSign(shown, reviewer);
  if (text === null) return;
  await page.save(
    { ...page.key, kind: "sign_off", revision: shown.revision, text },
    `sign off ${shown.case ?? shown.slide}`,
  );
}

export function reopen(page) {
  return page.save({ ...page.key, kind: "undo", undoes: page.shown.signed.number }, "reopen");
}
