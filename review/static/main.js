// Which page is shown: `#case=NAME`, `#slide=NAME`, or else the worklist.

import { CasePage } from "./case/case.js";
import { findOutWho, useTokenInLink } from "./server/api.js";
import { resumeSaving } from "./server/saving.js";
import { WorklistPage } from "./worklist/worklist.js";

let page = null;

async function route() {
  if (location.hash.includes("token=")) await useTokenInLink();
  const parameters = new URLSearchParams(location.hash.slice(1));
  const root = document.getElementById("page");
  page?.close();
  page = parameters.has("case") || parameters.has("slide") ? new CasePage(root, parameters) : new WorklistPage(root);
}

// If the server does not answer, the page that follows says so.
await findOutWho().catch(() => {});
window.addEventListener("hashchange", route);
document.addEventListener("keydown", (event) => page?.onKeyDown(event));
resumeSaving();
route();
