// Saving a decision. The page shows only what the server has confirmed; what it has not stays in red until dealt with.

import { RequestFailed, requestJson } from "./api.js";
import { button, element } from "../page/dom.js";
import { reviewerName } from "./reviewer.js";

/** After these, the same request would only be refused again. */
const FINAL_STATUSES = [400, 404, 409, 413];

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Resolves to whether the action was saved. `onSaved` gets the case as it then stands, after a second try too. */
export async function save(action, description, onSaved) {
  const reviewer = await reviewerName();
  if (!reviewer) {
    // What was typed or drawn must not go with the question.
    showFailure(action, description, "It needs your name.", () => save(action, description, onSaved));
    return false;
  }
  // The key stays the same on each try, so a decision whose reply was lost is not saved twice.
  return send({ ...action, reviewer, key: newKey() }, description, onSaved);
}

async function send(action, description, onSaved) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(action) };
  let reply;
  try {
    reply = await requestJson("/api/decisions", options);
  } catch (error) {
    if (!(error instanceof RequestFailed)) throw error;
    const retry = FINAL_STATUSES.includes(error.status) ? null : () => send(action, description, onSaved);
    showFailure(action, description, error.message, retry);
    return false;
  }
  onSaved(reply.case);
  return true;
}

function showFailure(action, description, reason, retry) {
  const tryAgain = () => {
    alert.remove();
    retry();
  };
  const heading = element("strong", null, `Not saved: ${description}. `);
  const typed = action.text && ` “${action.text}”`;
  const alert = element(
    "div.alert.unsaved",
    null,
    element("p", null, heading, reason, typed),
    retry && button("Try again", null, tryAgain),
    button("Dismiss", null, () => alert.remove()),
  );
  document.getElementById("alerts").append(alert);
}

export function hasUnsaved() {
  return document.querySelector(".unsaved") !== null;
}

window.addEventListener("beforeunload", (event) => {
  if (hasUnsaved()) event.preventDefault();
});
