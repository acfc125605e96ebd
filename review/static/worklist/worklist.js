// The worklist. The server sorts, searches and counts, so the page holds only the rows that are shown.

import { address, Poller, requestJson } from "../server/api.js";
import { button, element, fill, isTyping, menu, tableRow } from "../page/dom.js";
import { reviewerBadge } from "../server/reviewer.js";
import { count, moment } from "../page/wording.js";

const ROWS_AT_ONCE = 100;
const MAX_DOTS = 12;
const MAX_HOLDS = 3;
const TABS = {
  open: "To review",
  held: "Held",
  changed: "Changed since sign-off",
  resumed: "Immunostain has come",
  lesion: "With a lesion",
  suspicious: "Suspicious",
  incomplete: "Incomplete",
  clear: "No lesion found",
  pending: "Waiting for scan",
  waiting: "Waiting for immunostain",
  signed: "Signed off",
  all: "All",
};
const RARE_TABS = ["held", "changed", "resumed", "pending", "waiting"];
/** Each with how many days it goes back before today. */
const PERIODS = { "Any date": "", "Scanned today": "0", "Last 7 days": "6", "Last 30 days": "29" };
const COLUMNS = ["Case", "Stage or finding", "Slides", "Largest", "Undecided", "Scanned", "Review"];

/** It outlasts the page and a reload, so that coming back shows the same list. */
const filter = { show: "open", search: "", daysBack: "", ...JSON.parse(sessionStorage.getItem("filter")) };
filter.limit = ROWS_AT_ONCE;

/** The address of a case's page. `place` says where in it. */
export function linkTo(row, place = {}) {
  return address("", { case: row.case, slide: row.slide, ...place }).replace("?", "#");
}

/** The worklist as it is filtered now, with some of the filter changed. */
export function requestWorklist(changes = {}) {
  const { daysBack, ...parameters } = { ...filter, ...changes };
  if (daysBack !== "") {
    const since = new Date();
    since.setDate(since.getDate() - Number(daysBack));
    since.setHours(0, 0, 0, 0);
    parameters.since = since.toISOString();
  }
  return requestJson(address("/api/worklist", parameters));
}

export class WorklistPage {
  #notices = element("section.notices");
  #tabs = element("nav.tabs", { "aria-label": "Show" });
  #rows = element("tbody");
  #end = element("div.list-end");
  #search = element("input", {
    type: "search",
    placeholder: "Search cases, slides and signers",
    "aria-label": "Search",
  });
  #poller = new Poller(() => this.#load());
  #requests = 0;
  #drawnFrom = "";
  /** Whether the rows are those of an earlier filter, and what a key asked to be done with the right ones. */
  #isBehind = true;
  #whenDrawn = null;

  constructor(root) {
    document.title = "Worklist · Sentinode";
    this.#search.value = filter.search;
    this.#search.oninput = () => this.#change({ search: this.#search.value });
    const options = Object.entries(PERIODS).map(([text, daysBack]) => new Option(text, daysBack));
    const period = element("select", { "aria-label": "Date" }, options);
    period.value = filter.daysBack;
    period.onchange = () => this.#change({ daysBack: period.value });
    const exports = menu("Export", [
      ["Cases and stages (CSV)", { href: "/export/cases.csv", download: "" }],
      ["Findings (CSV)", { href: "/export/findings.csv", download: "" }],
      ["Every decision (CSV)", { href: "/export/decisions.csv", download: "" }],
    ]);

    const icon = element("img", { src: document.querySelector("link[rel=icon]").href, alt: "" });
    const brand = element("div.brand", null, icon, "Sentinode");
    const head = element("thead", null, tableRow(COLUMNS, { cellTag: "th" }));
    const main = element(
      "main",
      null,
      element("div.list-title", null, element("h1", null, "Worklist"), this.#search, period, exports),
      this.#notices,
      this.#tabs,
      element("div.sheet", null, element("table", null, head, this.#rows)),
      this.#end,
    );
    fill(root, element("div.worklist", null, element("header.bar", null, brand, reviewerBadge()), main));
    this.#poller.poll();
  }

  close() {
    this.#whenDrawn = null;
    this.#poller.stop();
  }

  onKeyDown(event) {
    const leavesSearch = event.target === this.#search && ["ArrowDown", "Enter"].includes(event.key);
    if ((isTyping(event) && !leavesSearch) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") this.#search.focus();
    else if (["j", "ArrowDown"].includes(event.key)) this.#onRightRows(() => this.#moveFocus(1));
    else if (["k", "ArrowUp"].includes(event.key)) this.#onRightRows(() => this.#moveFocus(-1));
    else if (event.key === "Enter" && (leavesSearch || event.target === document.body)) {
      this.#onRightRows(() => this.#links[0]?.click());
    } else return;
    event.preventDefault();
  }

  get #links() {
    return [...this.#rows.querySelectorAll("a")];
  }

  #moveFocus(direction) {
    this.#links[this.#links.indexOf(document.activeElement) + direction]?.focus();
  }

  #onRightRows(act) {
    if (this.#isBehind) this.#whenDrawn = act;
    else act();
  }

  #change(changes) {
    Object.assign(filter, { limit: ROWS_AT_ONCE }, changes);
    sessionStorage.setItem("filter", JSON.stringify(filter));
    this.#isBehind = true;
    this.#whenDrawn = null;
    this.#poller.poll();
  }

  async #load() {
    const number = ++this.#requests;
    const list = await requestWorklist();
    if (number !== this.#requests) return;
    const drawnFrom = JSON.stringify([filter, list]);
    if (drawnFrom !== this.#drawnFrom) this.#draw(list);
    this.#drawnFrom = drawnFrom;
    this.#isBehind = false;
    this.#whenDrawn?.();
    this.#whenDrawn = null;
  }

  #draw(list) {
    this.#showTabs(list.counts);

    const focusedHash = document.activeElement.hash;
    fill(this.#rows, list.rows.map(row));
    const problem = list.problem && { cause: "New results are not being shown.", remedy: list.problem };
    fill(this.#notices, [problem, ...list.notices].filter(Boolean).map(notice), list.stuck.map(stuck));
    this.#links.find((link) => link.hash === focusedHash)?.focus({ preventScroll: true });

    const more = () => this.#change({ limit: filter.limit + 4 * ROWS_AT_ONCE });
    fill(
      this.#end,
      list.matching === 0 && element("p.empty", null, emptyText(list)),
      list.matching > list.rows.length && button("Show more", null, more),
      list.matching > 0 && element("p", null, `${count(list.matching, "row")}, ${count(list.slides, "slide")}`),
      element("p", null, list.notice),
    );
  }

  #showTabs(counts) {
    const isHidden = (name) => RARE_TABS.includes(name) && !counts[name] && name !== filter.show;
    const names = Object.keys(TABS).filter((name) => !isHidden(name));
    const tabs = names.map((name) => {
      const label = [TABS[name], element("b", null, (counts[name] ?? 0).toLocaleString("en"))];
      const properties = { "aria-pressed": name === filter.show, "data-group": name };
      return button(label, null, () => this.#change({ show: name }), properties);
    });
    fill(this.#tabs, tabs);
  }
}

function emptyText(list) {
  if (list.counts.all) return filter.show === "open" ? "Everything is signed off." : "Nothing is in this group.";
  return filter.search || filter.daysBack ? "Nothing matches." : "No slides yet. They appear here as they are scanned.";
}

function holdText({ cause, remedy }) {
  return element("p", null, cause, " ", element("span.muted", null, remedy));
}

/** A hold that falls on no one case. */
function notice(hold) {
  const open = hold.slide && element("a.button", { href: linkTo({ slide: hold.slide }) }, "Open that slide");
  return element("div.notice", { "data-state": "held" }, element("b", null, "Held"), holdText(hold), open);
}

/** What could not be sent to the LIS or the PACS. */
function stuck(parcels) {
  return element("div.notice", { "data-state": "changed" }, element("b", null, "Not sent"), holdText(parcels));
}

function row(item) {
  const link = element("a", { href: linkTo(item) }, item.case ?? item.slide);
  const conclusion = [
    element("span.chip", { "data-tone": item.tone }, item.conclusion),
    item.state === "new" && element("small", null, "The model's proposal"),
    item.state !== "new" && element("small", null, `The model proposed: ${item.proposed}`),
  ];
  const dots = item.slides
    .slice(0, MAX_DOTS)
    .map((slide) => element("i.dot", { "data-tone": slide.tone, title: slide.name }));
  const slides = [
    element("span.dots", null, dots, item.slides.length > MAX_DOTS && `+${item.slides.length - MAX_DOTS}`),
    item.incomplete > 0 && element("small", null, `${item.incomplete} not wholly judged`),
  ];
  const review = [
    element("span.state", { "data-state": item.state }, item.state_text),
    item.signed && element("small", null, `${item.signed.reviewer} · ${moment(item.signed.at)}`),
  ];
  const name = [
    link,
    element("small", null, item.case === null ? "A slide with no case" : count(item.slides.length, "slide")),
  ];
  const cells = [name, conclusion, slides, item.largest, String(item.undecided || ""), moment(item.scanned_at), review];
  const open = (event) => {
    if (event.target !== link) link.click();
  };
  const holds = [
    item.holds.slice(0, MAX_HOLDS).map(holdText),
    item.holds.length > MAX_HOLDS && element("p.muted", null, `And ${item.holds.length - MAX_HOLDS} more.`),
  ];
  const held = element(
    "td",
    { colSpan: COLUMNS.length },
    element("div.notice", { "data-state": "held" }, element("b", null, "Held"), element("div", null, holds)),
  );
  return [tableRow(cells, { onclick: open }), item.holds.length > 0 && element("tr.holds", { onclick: open }, held)];
}
