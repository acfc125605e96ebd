// Who is at this browser. The name goes with each decision, and is theirs to give unless they have signed in.

import { dialog, field } from "../page/dialogs.js";
import { element } from "../page/dom.js";
import { findOutWho, me, requestJson } from "./api.js";

const badge = element("button.quiet.reviewer", {
  type: "button",
  onclick: () => (me?.person ? signOut() : askForName()),
});

function showName() {
  const person = me?.person;
  badge.title = person ? "Sign out" : "Change the reviewer";
  if (person) badge.textContent = `${person.name}, ${person.may_sign ? "signer" : "reader"}`;
  else badge.textContent = localStorage.getItem("reviewer") ?? "Give your name";
}

function signOut() {
  const leave = async () => location.assign((await requestJson("/api/sign-out", { method: "POST" })).next);
  return dialog({ title: `Sign out ${me.person.name}?`, confirm: "Sign out", onConfirm: leave });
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
  if (!me) await findOutWho().catch(() => {});
  if (me?.has_provider) return me.person?.name ?? null;
  if (!localStorage.getItem("reviewer")) await askForName();
  return localStorage.getItem("reviewer");
}

export function reviewerBadge() {
  showName();
  return badge;
}

// Another tab may change it.
window.addEventListener("storage", showName);
