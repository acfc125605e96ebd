// Questions that stop the work until they are answered.

import { button, element } from "./dom.js";

/** A control under its label. */
export function field(label, control) {
  return element("label", null, label, control);
}

/** Resolves to whether it was confirmed. If `onConfirm` throws, the dialog stays open with the message.
 * `aside` is a third way out. */
export function dialog({ title, body, aside, confirm, onConfirm, canCancel = true, style = "" }) {
  const problem = element("p.problem", { role: "alert" });
  const cancel = canCancel && button(confirm ? "Cancel" : "Close", null, () => box.close());
  const submit = confirm && element("button.primary", { type: "submit" }, element("span", null, confirm));
  const content = element("div.dialog-body", null, body);
  const form = element(
    "form",
    null,
    element("h2", null, title),
    content,
    problem,
    element("footer", null, aside, element("span.spacer"), cancel, submit),
  );
  const box = element(`dialog.${style}`, { "aria-label": title }, form);

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      await onConfirm?.();
      box.close("confirmed");
    } catch (error) {
      problem.textContent = error.message;
    }
  });

  document.body.append(box);
  box.showModal();
  // Giving a field the focus must not scroll past what is to be read first.
  content.scrollTop = 0;
  return new Promise((resolve) => {
    box.addEventListener("close", () => {
      const isConfirmed = box.returnValue === "confirmed";
      if (!isConfirmed && !canCancel) return box.showModal();
      box.remove();
      resolve(isConfirmed);
    });
  });
}

export function askForToken(giveToken) {
  const token = element("input", { type: "password", required: true, autofocus: true });
  return dialog({
    title: "Sign in to Sentinode",
    body: field("Token", token),
    confirm: "Sign in",
    onConfirm: () => giveToken(token.value.trim()),
    canCancel: false,
  });
}
