// Which page is shown: `#case=NAME`, `#slide=NAME`, or else the worklist.

import { CasePage } from "./case/case.js";
import { WorklistPage } from "./worklist/worklist.js";

let page = null;

function route() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const key = { case: parameters.get("case"), slide: parameters.get("slide") };
  const root = document.getElementById("page");
  page?.close();
  page = key.case === null && key.slide === null ? new WorklistPage(root) : new CasePage(root, key);
}

window.addEventListener("hashchange", route);
document.addEventListener("keydown", (event) => page.onKeyDown(event));
route();
