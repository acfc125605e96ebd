// A reviewer's decisions on findings and slides: what each asks for, and sends. `page` is the case's page.

import { toast } from "../page/dom.js";
import { count } from "../page/wording.js";
import { reviewerName } from "../server/reviewer.js";
import { save } from "../server/saving.js";
import { askForNote, askForSize } from "./dialogs.js";

/**
 * A function that saves a decision on the slide as it is shown now. It is taken before any drawing or typing, so
 * that the server can refuse a decision which a colleague's has overtaken meanwhile.
 */
export function deciderFor(page) {
  const { slide } = page.selection;
  const about = { slide: slide.name, result_id: slide.result_id, last_entry: page.caseView.last_entry };
  return (action, description) => save({ ...about, ...action }, `${description} on ${slide.label}`);
}

async function decideAndMoveOn(page, kind) {
  const { slide, finding } = page.selection;
  if (!finding || isTooSoon(page)) return;
  if (page.desk.isFindingOutOfSight) {
    page.goTo(slide.name, finding.id, page.desk.gallery.cannotShow(finding.id) ? "viewer" : page.desk.view);
    return toast(`Look at ${finding.name} first.`);
  }
  const saving = deciderFor(page)({ kind, finding: finding.id }, `${kind} ${finding.name}`);
  // The next finding is drawn while this one is saved. Only the server knows whether it then still needs a decision.
  if (slide.findings.some((each) => each !== finding && each.is_open)) page.goToAwaiting();
  const shown = page.selection.finding;
  if (!(await saving) || page.selection?.finding?.id !== shown.id) return;
  if (!page.selection.finding.is_open) page.goToAwaiting();
}

export function accept(page) {
  // The stage needs a size.
  return page.selection.finding?.size === "" ? measure(page) : decideAndMoveOn(page, "accept");
}

export function reject(page) {
  return decideAndMoveOn(page, "reject");
}

async function canDraw(page) {
  await page.showViewer();
  const { viewer } = page.desk.pane;
  return viewer && !viewer.geometry.problem;
}

export async function measure(page) {
  const { finding } = page.selection;
  const decide = deciderFor(page);
  if (!finding) return;
  if (finding.x === null || !(await canDraw(page))) return enterSize(page);
  const hint = `Drag across ${finding.name}, along its longest diameter. That accepts it.`;
  const points = await page.desk.pane.draw(hint, { isFreehand: false });
  if (points) await decide({ kind: "measure", finding: finding.id, points }, `measure ${finding.name}`);
}

export async function enterSize(page) {
  const { finding } = page.selection;
  const decide = deciderFor(page);
  if (!finding) return addTumour(page);
  const size = await askForSize({ title: `The size of ${finding.name}`, confirm: "Accept as tumour", finding });
  if (size) await decide({ kind: "measure", finding: finding.id, ...size }, `the size of ${finding.name}`);
}

export async function ruler(page) {
  const { pane } = page.desk;
  const ends = await pane.draw("Drag to measure anything. Nothing is saved.", { isFreehand: false });
  if (ends) pane.viewer.showRuler(ends);
}

async function saveMark(page, decide, fields, description) {
  const { slide } = page.selection;
  const isSaved = await decide({ kind: "mark", ...fields }, description);
  if (isSaved) page.chooseNewestMark(slide.name);
  return isSaved;
}

export async function mark(page) {
  const decide = deciderFor(page);
  const wasSheet = page.desk.isSheet;
  if (!(await canDraw(page))) return addTumour(page);
  if (wasSheet) page.desk.pane.viewer.frame(null);
  const hint = "Draw around the tumour. The findings inside become one deposit with it.";
  const points = await page.desk.pane.draw(hint, { isFreehand: true });
  if (points) await saveMark(page, decide, { points }, "marked tumour");
}

export async function addTumour(page) {
  const decide = deciderFor(page);
  const { nodes } = page.selection.slide;
  const size = await askForSize({ title: "Tumour seen under the microscope", confirm: "Add", nodes });
  if (size) await saveMark(page, decide, size, `tumour of ${size.diameter_mm} mm`);
}

export async function join(page) {
  const { gallery } = page.desk;
  const findings = [...gallery.chosen];
  if (findings.length < 2) return toast("First choose its pieces, with C or their tick boxes.");
  const description = `one deposit of ${count(findings.length, "finding")}`;
  if (await saveMark(page, deciderFor(page), { findings }, description))
    gallery.choose(page.selection.slide.findings, false);
}

/** A second press of a key must not decide on the slide that the first has only just brought up. */
function isTooSoon({ desk }) {
  if (desk.isUnread) toast("The slide is still being drawn.");
  return desk.isUnread;
}

/** Dismiss all that is undecided on the slide. The server gets which of it the reader has seen. */
export async function finish(page) {
  const { slide } = page.selection;
  if (!slide.finishing) return leave(page, slide);
  if (isTooSoon(page)) return;
  const seen = page.desk.seen.map(({ id }) => id);
  const isSaved = await deciderFor(page)({ kind: "finish", findings: seen }, `“${slide.finishing}”`);
  if (isSaved) await leave(page, slide);
}

/** Go on to the next slide, unless this one still has open lesions, or tissue that the model could not judge. */
async function leave(page, { name }) {
  const { slide, finding } = page.selection ?? {};
  if (slide?.name !== name) return;
  if (slide.open) {
    if (!finding.is_open) page.goToAwaiting();
    return toast(`${count(slide.open, "lesion")} could change the report. Accept or reject each.`);
  }
  if (!slide.needs_reading) return page.goToAwaiting();
  toast("The model could not vouch for all of this slide. Read it, and press I.");
  await page.showViewer();
  page.desk.pane.viewer?.frame(null);
}

export async function note(page) {
  const { slide, finding } = page.selection;
  const decide = deciderFor(page);
  const text = await askForNote(finding?.name ?? slide.label);
  if (text) await decide({ kind: "note", finding: finding?.id, text }, "a note");
}

export async function slideNote(page) {
  const decide = deciderFor(page);
  const text = await askForNote(page.selection.slide.label);
  if (text) await decide({ kind: "note", text }, "a note");
}

export async function read(page) {
  const { slide } = page.selection;
  if (slide.is_read || isTooSoon(page) || !(await deciderFor(page)({ kind: "read" }, "having read it all"))) return;
  if (page.selection?.slide.name === slide.name && page.selection.slide.is_finished) page.goToAwaiting();
}

export function separate(page) {
  return deciderFor(page)({ kind: "separate" }, "separate foci");
}

/** Take back this reviewer's latest decision in the case, and show what it was about. */
export async function undo(page) {
  const reviewer = await reviewerName();
  const entry = page.caseView.history.findLast((each) => each.reviewer === reviewer && each.can_be_undone);
  if (!entry) return toast("You have nothing to undo here.");
  if (!(await save({ ...page.key, kind: "undo", undoes: entry.number }, `undo “${entry.description}”`))) return;
  toast(`Undone: ${entry.description}`);
  if (entry.own_slide) page.goTo(entry.own_slide, entry.finding, entry.finding ? page.desk.view : "sheet");
}
