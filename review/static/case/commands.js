// The commands of the case's page, and their keys. Those that `decide` are off once the case is signed.

import { showHistory, showKeys } from "./dialogs.js";
import * as deciding from "./deciding.js";

const PAN_SHARE = 0.4;

function pan(across, down) {
  return (page) => page.pane.viewer?.panBy(across * PAN_SHARE, down * PAN_SHARE);
}

/** `keys` are in lower case. `keyText` and `label` put a command in the list of keys. */
export const COMMANDS = {
  next: { keys: ["j", "arrowright"], keyText: "J →", label: "Next finding", run: (page) => page.step(1) },
  previous: { keys: ["k", "arrowleft"], keyText: "K ←", label: "Previous finding", run: (page) => page.step(-1) },
  nextSlide: { keys: ["]", "arrowdown"], keyText: "] ↓", label: "Next slide", run: (page) => page.stepSlide(1) },
  previousSlide: { keys: ["[", "arrowup"], keyText: "[ ↑", label: "Previous slide", run: (page) => page.stepSlide(-1) },

  accept: { keys: ["a"], keyText: "A", label: "Accept as tumour, and go on", decides: true, run: deciding.accept },
  reject: { keys: ["r"], keyText: "R", label: "Reject, and go on", decides: true, run: deciding.reject },
  measure: { keys: ["m"], keyText: "M", label: "Measure again", decides: true, run: deciding.measure },
  mark: { keys: ["t"], keyText: "T", label: "Mark tumour that the model missed", decides: true, run: deciding.mark },
  note: { keys: ["n"], keyText: "N", label: "Add a note", decides: true, run: deciding.note },
  undo: { keys: ["u", "control+z"], keyText: "U", label: "Undo your last decision", decides: true, run: deciding.undo },
  signOff: { keys: ["s"], keyText: "S", label: "Sign off", decides: true, run: deciding.signOff },
  slideNote: { decides: true, run: deciding.slideNote },
  read: { decides: true, run: deciding.read },
  reopen: { run: deciding.reopen },

  whole: { keys: ["f"], keyText: "F", label: "The whole slide", run: (page) => page.pane.viewer?.frame(null) },
  detail: { keys: ["z"], keyText: "Z", label: "Full detail, and back", run: (page) => page.pane.viewer?.toggleDetail() },
  peak: {
    keys: ["p"],
    keyText: "P",
    label: "Where the finding scores highest",
    run: (page) => page.pane.viewer?.showPeak(page.selection.finding),
  },
  zoomIn: { keys: ["+", "="], keyText: "+ −", label: "Zoom", run: (page) => page.pane.viewer?.zoomBy(1) },
  zoomOut: { keys: ["-"], run: (page) => page.pane.viewer?.zoomBy(-1) },
  left: {
    keys: ["shift+arrowleft"],
    keyText: "Shift ←",
    label: "Move over the slide, with any arrow",
    run: pan(-1, 0),
  },
  right: { keys: ["shift+arrowright"], run: pan(1, 0) },
  up: { keys: ["shift+arrowup"], run: pan(0, -1) },
  down: { keys: ["shift+arrowdown"], run: pan(0, 1) },

  outlines: { keys: ["o"], keyText: "O", label: "Outlines", run: (page) => page.pane.toggle("outlines") },
  heat: { keys: ["h"], keyText: "H", label: "Heat map", run: (page) => page.pane.toggle("heat") },
  unjudged: {
    keys: ["g"],
    keyText: "G",
    label: "Tissue that the model could not judge",
    run: (page) => page.pane.toggle("unjudged"),
  },
  bare: {
    keys: [" "],
    keyText: "Space",
    label: "Hold for the bare tissue",
    run: () => document.body.classList.add("bare"),
  },

  cancel: { keys: ["escape"], keyText: "Esc", label: "Stop drawing", run: (page) => page.pane.viewer?.cancelDrawing() },
  worklist: { keys: ["w"], keyText: "W", label: "The worklist", run: () => (location.hash = "") },
  nextCase: {
    keys: ["enter"],
    keyText: "↵",
    label: "The next case, after sign-off",
    run: (page) => page.goToNextCase(),
  },
  history: { run: (page) => showHistory(page.caseView) },
  keys: {
    keys: ["?"],
    keyText: "?",
    label: "These keys",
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
