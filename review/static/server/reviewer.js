// Who is at this browser. The name is theirs to give, and goes with each decision.

import { dialog, field } from "../page/dialogs.js";
import { element } from "../page/dom.js";

const badge = element("button.quiet.reviewer", { type: "button", title: "Change the reviewer", onclick: askForName });

function showName() {
  badge.textContent = localStorage.getItem("reviewer") ?? "Give your name";
}

async function askForName() {
  const name = element("input", { required: true, maxLength: 100, pattern: ".*\\S.*", autofocus: true });
  name.value = localStorage.getItem("reviewer") ?? "";
  await dialog({
    title: "Who is reviewing?",
    body: field("Your name, as it should stand on decisions and reports", name),
    confirm: "Continue",
    onConfirm: () => localStorage.setItem("reviewer", name.value.trim()),
  });
  showName();
}

/** The reviewer's name, asked for if it is not known yet. Null if they will not say. */
export async function reviewerName() {
  if (!localStorage.getItem("reviewer")) await askForName();
  return localStorage.getItem("reviewer");
}

export function reviewerBadge() {
  showName();
  return badge;
}

// Another tab may change it.
window.addEventListener("storage", showName);
