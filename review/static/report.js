// The report's buttons. They stay hidden in a saved copy, which cannot load this script.

import { copyText } from "./page/dom.js";

const copy = document.getElementById("copy");
document.getElementById("buttons").hidden = false;
document.getElementById("print").addEventListener("click", () => window.print());
copy?.addEventListener("click", () => (copy.textContent = copyText(copy.dataset.text) ? "Copied" : "Not copied"));
