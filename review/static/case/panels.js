// The parts of the case's page around the viewer. Each is drawn from the case as the server last described it.

import { address } from "../server/api.js";
import { button, element, menu } from "../page/dom.js";
import { pictureAddress } from "../viewer/geometry.js";
import { reviewerBadge } from "../server/reviewer.js";
import { categoryName, count, moment, nodeCount, score, size, tone } from "../page/wording.js";

const STATES = { accepted: "Accepted", rejected: "Rejected", undecided: "Undecided" };

function reportAddress(caseView) {
  return address("/export/report.html", { case: caseView.case, slide: caseView.slide });
}

export function header(caseView, run) {
  const isSigned = caseView.state === "signed";
  const subtitle = element("small", null, nodeCount(caseView) || "A slide with no case");
  const title = element("div.title", null, element("h1", null, caseView.case ?? caseView.slide), subtitle);
  const figure = (id, label, text) =>
    element("div", null, element("small", null, label), element("output", { id }, text));
  const stages = element(
    "div.stages",
    null,
    figure("conclusion", isSigned ? "Signed off" : "So far, unsigned", caseView.conclusion),
    figure("proposed", "The model proposed", caseView.proposed),
  );
  return [
    button("‹ Worklist", "W", run.worklist, { style: "quiet" }),
    title,
    stages,
    caseView.state === "changed" && element("span.state", { "data-state": "changed" }, "Changed since sign-off"),
    element("span.spacer"),
    reviewerBadge(),
    button("Keys", null, run.keys, { style: "quiet" }),
    button("History", null, run.history, { style: "quiet" }),
    element("span.exports"),
    isSigned
      ? button("Next case", "↵", run.nextCase, { style: "primary" })
      : button("Sign off", "S", run.signOff, { style: "primary" }),
  ];
}

export function exportMenu(caseView, slide, isDicom) {
  const download = (path, parameters) => ({ href: address(`/export/${path}`, parameters), download: "" });
  const links = [
    ["Report, for printing", { href: reportAddress(caseView), target: "_blank" }],
    ["Findings (CSV)", download("findings.csv", { case: caseView.case, slide: caseView.slide })],
  ];
  if (slide.is_scanned) {
    links.push(["This slide, for QuPath (GeoJSON)", download("findings.geojson", { slide: slide.name })]);
  }
  const hasOutlines = slide.findings.some((finding) => finding.category && finding.x !== null);
  if (isDicom && hasOutlines) {
    links.push(["This slide, for the PACS (DICOM)", download("annotations.dcm", { slide: slide.name })]);
  }
  return menu("Export", links);
}

function progressBadge(slide) {
  const undecided = slide.findings.filter((finding) => finding.needs_decision).length;
  if (undecided) return element("span.count", { title: "Undecided" }, String(undecided));
  if (slide.is_reviewed) return element("span.count.done", { title: "Reviewed" }, "✓");
  return null;
}

export function slideList(caseView, current, thumbnails, onChoose) {
  return caseView.slides.map((slide) => {
    const picture =
      slide.is_scanned && thumbnails.get(pictureAddress("overview", slide, { small: true }), slide.source);
    const parts = [
      element("span.picture", null, picture, progressBadge(slide)),
      element("b", null, `Node ${slide.node}`),
      element("small", null, slide.name),
      element("span.verdict", null, element("i.dot", { "data-tone": tone(slide) }), slide.conclusion),
    ];
    return button(parts, null, () => onChoose(slide), {
      style: "slide",
      title: slide.name,
      "aria-current": slide === current,
    });
  });
}

function notes(entries) {
  return entries.map((entry) => element("p.note", null, element("b", null, `${entry.reviewer}: `), entry.text));
}

export function slideSummary(slide, isSigned, run) {
  const largest = slide.largest_mm && `, ${size(slide.largest_mm)}`;
  const limits = slide.limits.map((limit) => element("li", null, limit));
  const actions = [
    button(slide.is_scanned ? "Mark tumour" : "Add tumour", "T", run.mark),
    !slide.read_by.length &&
      button("I read it all", null, run.read, { title: "I have read the whole slide, here or under the microscope" }),
    button("Note", null, run.slideNote, { "aria-label": "Note on the slide" }),
  ];
  return [
    element("h2", null, slide.name),
    element(
      "p",
      null,
      element("span.chip", { "data-tone": tone(slide) }, slide.conclusion, largest),
      slide.proposed !== slide.conclusion && element("small", null, `Model: ${slide.proposed}`),
    ),
    limits.length > 0 && element("ul.limits", null, limits),
    slide.earlier_decisions > 0 &&
      element("p.muted", null, `${count(slide.earlier_decisions, "decision")} made on an earlier result: see History.`),
    slide.read_by.map((entry) => element("p.muted", null, `${entry.reviewer} read the whole slide.`)),
    notes(slide.notes),
    !isSigned && element("div.actions", null, actions),
  ];
}

function findingFacts(finding) {
  const isMeasured = finding.proposed_mm !== null && finding.proposed_mm !== finding.diameter_mm;
  const facts = [
    size(finding.diameter_mm) + (isMeasured ? ` (model: ${size(finding.proposed_mm)})` : ""),
    categoryName(finding.category),
    finding.probability !== null && `score ${score(finding.probability)}`,
  ];
  return element(
    "div.facts",
    null,
    element(
      "h2",
      null,
      element("span", { id: "finding" }, finding.name),
      element("span.tag", { "data-state": finding.state }, STATES[finding.state]),
      finding.is_earlier && element("span.tag", null, "Earlier result"),
      finding.is_disputed && element("span.tag", { "data-state": "disputed" }, "Reviewers disagree"),
    ),
    element("p", null, facts.filter(Boolean).join(" · ")),
  );
}

/** Who has said what about a finding. */
export function findingRecord(finding) {
  if (!finding) return [];
  const said = (entry) => `${entry.kind === "reject" ? "Rejected" : "Accepted"} by ${entry.reviewer}`;
  const lastWords = new Map(finding.decisions.map((entry) => [entry.reviewer, entry]));
  const lines = [...lastWords.values()].map((entry) => `${said(entry)} · ${moment(entry.at)}`);
  if (finding.earlier_decision) lines.push(`${said(finding.earlier_decision)} on an earlier result`);
  if (!lines.length && !finding.notes.length) return [];
  const heading = element("h3", null, finding.name);
  return [heading, lines.map((line) => element("p.muted", null, line)), notes(finding.notes)];
}

export function decisionBar(caseView, slide, finding, run) {
  const steps = element(
    "div.actions",
    null,
    button("‹", null, run.previous, { "aria-label": "Previous finding", title: "Previous (K)", "data-repeats": true }),
    button("›", null, run.next, { "aria-label": "Next finding", title: "Next (J)", "data-repeats": true }),
  );
  const whyNone = slide.is_scanned ? "This slide has no findings." : "The model has not scanned this slide.";
  const facts = finding ? findingFacts(finding) : element("div.facts", null, element("p", null, whyNone));
  let actions;
  if (caseView.state === "signed") {
    const signature = `Signed off by ${caseView.signed.reviewer}, ${moment(caseView.signed.at)}`;
    const report = element("a.button", { href: reportAddress(caseView), target: "_blank" }, "Report");
    actions = [
      element("span.state", { "data-state": "signed" }, signature),
      report,
      button("Reopen", null, run.reopen),
    ];
  } else {
    const decisions = [
      button("Accept", "A", run.accept, { style: "accept" }),
      button("Reject", "R", run.reject, { style: "reject" }),
      button("Measure", "M", run.measure),
      button("Note", "N", run.note),
    ];
    actions = [finding && decisions, button("Undo", "U", run.undo, { style: "quiet" })];
  }
  return [steps, facts, element("div.actions", null, actions)];
}
