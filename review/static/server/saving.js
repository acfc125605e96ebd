// Saving a decision. The page shows only what the server has confirmed, and the rest waits at the top of the page.
//
// A decision is sent until the server answers, even after a reload. That is safe: its key makes the server save it
// once, and the server refuses one that a later decision has overtaken.

import { button, element, fill } from "../page/dom.js";
import { pause, RequestFailed, requestJson } from "./api.js";
import { reviewerName } from "./reviewer.js";

/** A save that takes longer is shown as not confirmed. */
const PATIENCE_MS = 1500;
const TIMEOUT_MS = 10_000;

/** Sends `saved`, whose `detail` is the case as it then stood, and `change` when `isSaving()` may have changed. */
export const saves = new EventTarget();

/** Each has an `action` and a `description`; and a `refusal`, or else a `delay` once it is late. */
const unsaved = new Set(JSON.parse(sessionStorage.getItem("unsaved")));
/** What tells whoever waits for a decision whether it was saved. */
const waiting = new Map();
const alerts = document.getElementById("unsaved");

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Resolves to whether the action was saved, once that is known. */
export function save(action, description) {
  const decision = { action: { ...action, key: newKey() }, description };
  unsaved.add(decision);
  return new Promise((resolve) => {
    waiting.set(decision, resolve);
    send(decision);
  });
}

export function isSaving() {
  return [...unsaved].some((decision) => !decision.refusal);
}

/** Whether anything that the reviewer drew, typed or decided on these slides is not in the ledger. */
export function hasUnsaved(slides) {
  return [...unsaved].some(({ action }) => slides.some((slide) => slide.name === action.slide));
}

/** A decision that is among a case's entries was saved, whatever became of the reply. */
export function confirmFrom(entries) {
  for (const decision of unsaved) {
    if (entries.some((entry) => entry.key === decision.action.key)) finish(decision, true);
  }
}

async function send(decision) {
  update(decision, { refusal: null, delay: null });
  decision.action.reviewer ??= await reviewerName();
  if (!decision.action.reviewer) return refuse(decision, "It needs your name.");
  store();
  const lateness = setTimeout(() => update(decision, { delay: "The server has not answered." }), PATIENCE_MS);
  while (unsaved.has(decision) && !decision.refusal) await sendOnce(decision);
  clearTimeout(lateness);
}

async function sendOnce(decision) {
  try {
    const reply = await requestJson("/api/decisions", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(decision.action),
      timeoutMs: TIMEOUT_MS,
    });
    saves.dispatchEvent(new CustomEvent("saved", { detail: reply.case }));
    finish(decision, true);
  } catch (error) {
    if (!(error instanceof RequestFailed)) throw error;
    if (error.isRefusal) return refuse(decision, error.message);
    update(decision, { delay: error.message });
    await pause();
  }
}

function refuse(decision, refusal) {
  update(decision, { refusal });
  waiting.get(decision)?.(false);
}

function finish(decision, isSaved) {
  unsaved.delete(decision);
  for (const other of unsaved) {
    if (isSaved && other.refusal && subjectOf(other.action) === subjectOf(decision.action)) unsaved.delete(other);
  }
  update(decision, {});
  waiting.get(decision)?.(isSaved);
  waiting.delete(decision);
}

/** A decision that is saved takes the place of a refused one with the same subject. Marks and notes replace nothing. */
function subjectOf({ kind, key, case: caseName, slide, finding }) {
  if (["mark", "note"].includes(kind)) return key;
  return finding ?? JSON.stringify([kind, caseName, slide]);
}

function store() {
  sessionStorage.setItem("unsaved", JSON.stringify([...unsaved]));
}

function update(decision, changes) {
  const isNews = Object.entries(changes).some(([name, value]) => decision[name] !== value);
  // Drawn again on every try, a button could go from under the pointer.
  if (unsaved.has(decision) && !isNews) return;
  Object.assign(decision, changes);
  store();
  fill(alerts, [...unsaved].map(alertFor));
  saves.dispatchEvent(new Event("change"));
}

function alertFor(decision) {
  const { action, description, refusal, delay } = decision;
  const typed = action.text && ` “${action.text}”`;
  const giveUp = () => finish(decision, false);
  if (!refusal) {
    const text = element(
      "p",
      null,
      element("strong", null, `Not confirmed: ${description}. `),
      delay,
      " Still trying.",
    );
    return delay && element("div.alert.unconfirmed", null, text, button("Stop trying", null, giveUp));
  }
  return element(
    "div.alert.unsaved",
    null,
    element("p", null, element("strong", null, `Not saved: ${description}. `), refusal, typed),
    button("Try again", null, () => send(decision)),
    button("Discard", null, giveUp),
  );
}

/** Take up what a reload interrupted. */
export function resumeSaving() {
  fill(alerts, [...unsaved].map(alertFor));
  for (const decision of unsaved) {
    if (!decision.refusal) send(decision);
  }
}

// Closing the tab would lose them.
window.addEventListener("beforeunload", (event) => {
  if (unsaved.size) event.preventDefault();
});
