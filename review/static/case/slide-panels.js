// The parts of the page that are about the current slide and finding, as the server last described them.

import { button, element, menu } from "../page/dom.js";
import { count, moment } from "../page/wording.js";
import { reportAddress } from "./case-panels.js";

export function slideBar(slide, desk, isSigned, run) {
  const view = (label, isShown) =>
    button(label, !isShown && "V", !isShown ? run.view : null, { "aria-pressed": isShown });
  const views = element("div.segments", null, view("Contact sheet", desk.isSheet), view("Viewer", !desk.isSheet));
  const { size: chosen } = desk.gallery.chosen;
  return [
    desk.hasSheet && views,
    slide.beside.length > 0 && button("Side by side", "B", run.beside, { "aria-pressed": Boolean(desk.beside) }),
    !desk.isSheet && slide.is_viewable && button("Ruler", "L", run.ruler),
    element("span.spacer"),
    !isSigned && (chosen ? chosenActions(chosen, run) : [desk.seenTally, finishButton(slide, run)]),
  ];
}

function chosenActions(chosen, run) {
  return [
    element("span.muted", null, `${chosen} chosen`),
    button("All lesions", null, run.chooseLesions, { style: "quiet" }),
    button("None", "Esc", run.cancel, { style: "quiet" }),
    button("Make one deposit", "D", run.join, { style: "accept", disabled: chosen < 2 }),
  ];
}

function finishButton(slide, run) {
  if (slide.finishing) return button(slide.finishing, "X", run.finish, { style: "finish" });
  return slide.is_finished && element("span.state", { "data-state": "signed" }, "Finished");
}

function notes(entries) {
  return entries.map((entry) => element("p.note", null, element("b", null, `${entry.reviewer}: `), entry.text));
}

export function slideSummary(slide, isSigned, run) {
  const limits = slide.limits.map((limit) => element("li", null, limit));
  const remarks = slide.remarks.map((remark) => element("p.muted.note", null, remark));
  const assigning = slide.place ? "Move it, or change its node or stain…" : "Assign it to a case…";
  const more = menu("More", [
    ["Add tumour by its size…", { onclick: run.addTumour }],
    ["Note on the slide…", { onclick: run.slideNote }],
    [slide.role === "left_out" ? "Put it back…" : assigning, { onclick: run.assign }],
    slide.role !== "left_out" && ["Leave it out…", { onclick: run.leaveOut }],
  ]);
  const actions = [
    slide.is_viewable ? button("Mark tumour", "T", run.mark) : button("Add tumour", "T", run.addTumour),
    !slide.is_read &&
      button("I read it all", "I", run.read, { title: "I have read the whole slide, here or under the microscope" }),
  ];
  return [
    element("div.heading", null, element("h2", null, slide.label), !isSigned && more),
    element(
      "p",
      null,
      element("span.chip", { "data-tone": slide.tone }, slide.conclusion, slide.largest && `, ${slide.largest}`),
      slide.proposed !== slide.conclusion && element("small", null, `Model: ${slide.proposed}`),
    ),
    element("div.remarks", null, limits.length > 0 && element("ul.limits", null, limits), remarks, notes(slide.notes)),
    !isSigned && element("div.actions", null, actions),
  ];
}

export function nodeSummary(slide, isSigned, run) {
  if (!slide.can_count_nodes) return [];
  const names = new Set(slide.nodes.map((node) => node.name).filter(Boolean));
  const actions = [
    !slide.nodes_confirmed && button("Confirm", "Y", run.confirmNodes),
    button("Change…", null, run.changeNodes, { "aria-label": "Change the nodes" }),
  ];
  return [
    element(
      "div",
      null,
      element("b", null, count(names.size, "node")),
      element("small", null, slide.nodes_confirmed ? "Confirmed" : "Proposed"),
    ),
    !isSigned && element("div.actions", null, actions),
  ];
}

function findingFacts(finding) {
  return element(
    "div.facts",
    null,
    element(
      "h2",
      null,
      element("span", { id: "finding" }, finding.name),
      element("span.tag", { "data-state": finding.state }, finding.status),
      finding.is_earlier && element("span.tag", null, "Earlier result"),
      finding.dispute && element("span.tag", { "data-state": "disputed" }, "Reviewers disagree"),
    ),
    element(
      "p",
      null,
      finding.facts.map((fact, index) => [index > 0 && " · ", element("span", null, fact)]),
    ),
  );
}

/** Who has said what about a finding. */
export function findingRecord(finding) {
  if (!finding?.opinions.length && !finding?.notes.length) return [];
  const opinions = finding.opinions.map(({ text, at }) => element("p.muted", null, `${text} · ${moment(at)}`));
  const dispute = finding.dispute && element("p.limits", null, finding.dispute);
  return [element("h3", null, finding.name), dispute, opinions, notes(finding.notes)];
}

export function decisionBar(caseView, slide, finding, run) {
  const steps = element(
    "div.actions.steps",
    null,
    button("‹", null, run.previous, { "aria-label": "Previous finding", title: "Previous (K)", "data-repeats": true }),
    button("›", null, run.next, { "aria-label": "Next finding", title: "Next (J)", "data-repeats": true }),
  );
  const whyNone = slide.is_scanned ? "This slide has no findings." : "The model has not scanned this slide.";
  const facts = finding ? findingFacts(finding) : element("div.facts", null, element("p", null, whyNone));
  const actions = caseView.state === "signed" ? signedActions(caseView, run) : decisionActions(finding, run);
  return [steps, facts, actions];
}

function signedActions(caseView, run) {
  const { reviewer, at } = caseView.signed;
  const signature = element(
    "div.signature",
    { title: reviewer },
    element("span.state", { "data-state": "signed" }, `Signed off by ${reviewer}`),
    element("small", null, moment(at)),
  );
  const report = element("a.button", { href: reportAddress(caseView), target: "_blank" }, "Report");
  const copy =
    caseView.block_text && button("Copy block", null, run.copyBlock, { title: "Copy the synoptic block as text" });
  return [signature, element("div.actions", null, report, copy, button("Reopen", null, run.reopen))];
}

function decisionActions(finding, run) {
  const decisions = [
    button("Accept", "A", run.accept, { style: "accept" }),
    button("Reject", "R", run.reject, { style: "reject" }),
    button("Measure", "M", run.measure),
    button("Size", "E", run.enterSize, { title: "Type its size, or say that it has more than 200 cells" }),
    button("Note", "N", run.note),
  ];
  return element("div.actions", null, finding && decisions, button("Undo", "U", run.undo, { style: "quiet" }));
}
