// The commands of the case's page, and their keys.

import * as deciding from "./deciding.js";
import { showHistory, showKeys } from "./dialogs.js";
import * as placing from "./placing.js";
import * as signing from "./signing.js";

const PAN_SHARE = 0.4;

/** A command that is given to the viewer, which it opens first. */
function inViewer(act) {
  return { inViewer: true, run: (page) => page.desk.pane.viewer && act(page.desk.pane.viewer, page) };
}

function pan(across, down) {
  return inViewer((viewer) => viewer.panBy(across * PAN_SHARE, down * PAN_SHARE));
}

function toggle(layer) {
  return inViewer((_, page) => page.desk.pane.toggle(layer));
}

function choose({ desk: { gallery }, selection: { finding } }) {
  if (finding && finding.x !== null) gallery.choose([finding], !gallery.chosen.has(finding.id));
}

function chooseLesions({ desk, selection }) {
  const lesions = selection.slide.findings.filter((finding) => finding.kind === "lesion" && finding.is_tumour);
  desk.gallery.choose(lesions, true);
}

/** One step back: out of a drawing, out of a choice, or out of the viewer. */
function cancel(page) {
  const { pane, gallery } = page.desk;
  if (pane.viewer?.cancelDrawing()) return;
  if (gallery.chosen.size) gallery.choose(page.selection.slide.findings, false);
  else if (!page.desk.isSheet && page.desk.hasSheet) page.toggleView();
}

function enter(page) {
  if (page.caseView.state === "signed") page.goToNextCase();
  else if (page.selection) page.showViewer();
}

/**
 * `keys` are in lower case. `keyText` and `label` put a command in the list of keys. One that `decides` is off once
 * the case is signed. Each needs a slide, unless it is `about` the case or the page.
 */
export const COMMANDS = {
  finish: { keys: ["x"], keyText: "X", label: "No tumour, or dismiss the rest", decides: true, run: deciding.finish },
  view: { keys: ["v"], keyText: "V", label: "Contact sheet or viewer", run: (page) => page.toggleView() },
  next: { keys: ["j", "arrowright"], keyText: "J →", label: "Next finding", run: (page) => page.step(1) },
  previous: { keys: ["k", "arrowleft"], keyText: "K ←", label: "Previous finding", run: (page) => page.step(-1) },
  nextSlide: { keys: ["]", "arrowdown"], keyText: "] ↓", label: "Next slide", run: (page) => page.stepSlide(1) },
  previousSlide: { keys: ["[", "arrowup"], keyText: "[ ↑", label: "Previous slide", run: (page) => page.stepSlide(-1) },
  pageDown: { keys: ["pagedown"], run: (page) => page.desk.gallery.turnPage(1) },
  pageUp: { keys: ["pageup"], run: (page) => page.desk.gallery.turnPage(-1) },
  show: { ...inViewer((viewer) => viewer.frame(null)) },

  accept: { keys: ["a"], keyText: "A", label: "Accept as tumour, and go on", decides: true, run: deciding.accept },
  reject: { keys: ["r"], keyText: "R", label: "Reject, and go on", decides: true, run: deciding.reject },
  measure: { keys: ["m"], keyText: "M", label: "Measure the finding", decides: true, run: deciding.measure },
  enterSize: { keys: ["e"], keyText: "E", label: "Enter its size", decides: true, run: deciding.enterSize },
  mark: { keys: ["t"], keyText: "T", label: "Draw around tumour", decides: true, run: deciding.mark },
  choose: { keys: ["c"], keyText: "C", label: "Choose the finding", run: choose },
  join: { keys: ["d"], keyText: "D", label: "One deposit of those chosen", decides: true, run: deciding.join },
  read: { keys: ["i"], keyText: "I", label: "I read the whole slide", decides: true, run: deciding.read },
  confirmNodes: {
    keys: ["y"],
    keyText: "Y",
    label: "Yes, these are its nodes",
    decides: true,
    run: placing.confirmNodes,
  },
  note: { keys: ["n"], keyText: "N", label: "Add a note", decides: true, run: deciding.note },
  undo: { keys: ["u", "control+z"], keyText: "U", label: "Undo your last decision", decides: true, run: deciding.undo },
  signOff: { keys: ["s"], keyText: "S", label: "Sign off", decides: true, about: "case", run: signing.signOff },
  chooseLesions: { run: chooseLesions },
  addTumour: { decides: true, run: deciding.addTumour },
  slideNote: { decides: true, run: deciding.slideNote },
  separate: { decides: true, run: deciding.separate },
  changeNodes: { decides: true, run: placing.changeNodes },
  assign: { decides: true, run: placing.assign },
  leaveOut: { decides: true, run: placing.leaveOut },
  rename: { decides: true, about: "case", run: placing.rename },
  settle: { decides: true, about: "case", run: placing.settle },
  closeCase: { decides: true, about: "case", run: placing.closeCase },
  stopWaiting: { decides: true, about: "case", run: signing.stopWaiting },
  reopen: { about: "case", run: signing.reopen },
  compare: { about: "case", run: signing.compare },
  copyBlock: { about: "case", run: signing.copyBlock },

  whole: { keys: ["f"], keyText: "F", label: "The whole slide", ...inViewer((viewer) => viewer.frame(null)) },
  detail: { keys: ["z"], keyText: "Z", label: "Full detail, and back", ...inViewer((viewer) => viewer.toggleDetail()) },
  peak: {
    keys: ["p"],
    keyText: "P",
    label: "Where the finding scores highest",
    ...inViewer((viewer, page) => viewer.showPeak(page.selection.finding)),
  },
  zoomIn: { keys: ["+", "="], keyText: "+ −", label: "Zoom", ...inViewer((viewer) => viewer.zoomBy(1)) },
  zoomOut: { keys: ["-"], ...inViewer((viewer) => viewer.zoomBy(-1)) },
  left: { keys: ["shift+arrowleft"], keyText: "Shift ←", label: "Move, with any arrow", ...pan(-1, 0) },
  right: { keys: ["shift+arrowright"], ...pan(1, 0) },
  up: { keys: ["shift+arrowup"], ...pan(0, -1) },
  down: { keys: ["shift+arrowdown"], ...pan(0, 1) },
  ruler: { keys: ["l"], keyText: "L", label: "A ruler", inViewer: true, run: deciding.ruler },
  beside: {
    keys: ["b"],
    keyText: "B",
    label: "The immunostain beside it",
    inViewer: true,
    run: (page) => page.desk.stepBeside(),
  },

  outlines: { keys: ["o"], keyText: "O", label: "Outlines", ...toggle("outlines") },
  heat: { keys: ["h"], keyText: "H", label: "Heat map", ...toggle("heat") },
  unjudged: { keys: ["g"], keyText: "G", label: "What the model could not judge", ...toggle("unjudged") },
  bare: {
    keys: [" "],
    keyText: "Space",
    label: "Hold for the bare tissue",
    run: () => document.body.classList.add("bare"),
  },

  cancel: { keys: ["escape"], keyText: "Esc", label: "Stop drawing, or go back", run: cancel },
  enter: { keys: ["enter"], keyText: "↵", label: "The viewer; once signed, the next case", about: "case", run: enter },
  nextCase: { about: "case", run: (page) => page.goToNextCase() },
  worklist: { keys: ["w"], keyText: "W", label: "The worklist", about: "page", run: () => (location.hash = "") },
  history: { about: "case", run: (page) => showHistory(page.caseView) },
  keys: {
    keys: ["?"],
    keyText: "?",
    label: "These keys",
    about: "page",
    run: () => showKeys(Object.values(COMMANDS).filter((each) => each.label)),
  },
};

/** The name of the command that a key press gives, if any. */
export function commandFor(event) {
  let key = event.key.toLowerCase();
  // Many keyboards make [ and ] with AltGr or Option.
  const isComposed = ["[", "]"].includes(key) && !event.metaKey;
  if (event.altKey && !isComposed) return undefined;
  if ((event.ctrlKey || event.metaKey) && !isComposed) key = `control+${key}`;
  if (event.shiftKey && key.startsWith("arrow")) key = `shift+${key}`;
  return Object.keys(COMMANDS).find((name) => COMMANDS[name].keys?.includes(key));
}

const showOverlays = () => document.body.classList.remove("bare");
window.addEventListener("blur", showOverlays);
document.addEventListener("keyup", (event) => event.key === " " && showOverlays());
