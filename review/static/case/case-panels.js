// The parts of the page that are about the whole case, as the server last described it.

import { button, element, menu } from "../page/dom.js";
import { moment } from "../page/wording.js";
import { address } from "../server/api.js";
import { reviewerBadge } from "../server/reviewer.js";
import { pictureAddress } from "../viewer/geometry.js";
import { linkTo } from "../worklist/worklist.js";

/** By a hold's code, the buttons and commands that clear it. Any other hold is cleared on its slide. */
const REMEDIES = {
  node_count: [["Count the nodes", "changeNodes"]],
  tumour_outside_node: [["Count the nodes", "changeNodes"]],
  close_lesions: [["They are separate", "separate"]],
  empty: [["Close the case", "closeCase"]],
};

export function reportAddress(caseView, parameters = {}) {
  return address("/export/report.html", { case: caseView.case, slide: caseView.slide, ...parameters });
}

export function header(caseView, slide, isDicom, run) {
  const isSigned = caseView.state === "signed";
  const name = caseView.case ?? caseView.slide;
  const title = element(
    "div.title",
    { title: name },
    element("h1", null, name),
    element("small", null, caseView.subtitle),
  );
  const figure = (id, label, text) =>
    element("div", null, element("small", null, label), element("output", { id }, text));
  const stages = element(
    "div.stages",
    null,
    figure("conclusion", isSigned ? "Signed off" : "So far, unsigned", caseView.conclusion),
    figure("proposed", "The model proposed", caseView.proposed),
  );
  const more = menu("More", [
    ["History", { onclick: run.history }],
    caseView.case !== null && ["Rename the case…", { onclick: run.rename }],
    ["Keys", { onclick: run.keys }],
  ]);
  return [
    button("‹ Worklist", "W", run.worklist, { style: "quiet" }),
    title,
    stages,
    element("span.spacer"),
    reviewerBadge(),
    more,
    exportMenu(caseView, slide, isDicom),
    isSigned
      ? button("Next case", "↵", run.nextCase, { style: "primary" })
      : button("Sign off", "S", run.signOff, { style: "primary" }),
  ];
}

function exportMenu(caseView, slide, isDicom) {
  const download = (path, parameters) => ({ href: address(`/export/${path}`, parameters), download: "" });
  // A rejected lesion counts, so that its outline can be withdrawn.
  const hasOutlines = slide?.findings.some((each) => (each.is_tumour || each.kind === "lesion") && each.x !== null);
  const fhir = { href: address("/lis/report", { case: caseView.case }), download: `${caseView.case}-fhir.json` };
  return menu("Export", [
    ["Report, for printing", { href: reportAddress(caseView), target: "_blank" }],
    ["Report with every decision", { href: reportAddress(caseView, { decisions: true }), target: "_blank" }],
    caseView.case !== null && caseView.state === "signed" && ["Signed report, for the LIS (FHIR)", fhir],
    ["Findings (CSV)", download("findings.csv", { case: caseView.case, slide: caseView.slide })],
    slide?.is_scanned && ["This slide, for QuPath (GeoJSON)", download("findings.geojson", { slide: slide.name })],
    isDicom && hasOutlines && ["This slide, for the PACS (DICOM)", download("annotations.dcm", { slide: slide.name })],
  ]);
}

function notice(kind, title, text, ...actions) {
  return element("div.notice", { "data-state": kind }, element("b", null, title), element("p", null, text), actions);
}

/** What stands between the case and its sign-off. */
export function notices(caseView, run) {
  const { signed, waiting } = caseView;
  const now = signed?.conclusion === caseView.conclusion ? "" : `, and is now ${caseView.conclusion}`;
  const changed =
    caseView.state === "changed" &&
    notice(
      "changed",
      "Changed since sign-off",
      `It was signed as ${signed.conclusion}${now}. ${caseView.changes.join(" ")}`,
      button("Compare", null, run.compare),
    );
  const waits =
    waiting &&
    notice(
      "waiting",
      waiting.title,
      [`${waiting.reviewer} asked · ${moment(waiting.at)}`, waiting.text && ` · “${waiting.text}”`],
      waiting.is_waiting && button("Stop waiting", null, run.stopWaiting),
    );
  return [changed, waits, caseView.holds.map((hold) => holdNotice(hold, caseView, run))];
}

function holdNotice(hold, caseView, run) {
  const remedies = (REMEDIES[hold.code] ?? []).map(([label, name]) =>
    button(label, null, () => run[name](hold.own_slide)),
  );
  const show = hold.own_slide
    ? button("Show the slide", null, () => run.show(hold.own_slide))
    : hold.slide && element("a.button", { href: linkTo({ slide: hold.slide }) }, "Open that slide");
  if (hold.can_settle) remedies.push(button("I have checked…", null, () => run.settle(null, hold)));
  const text = [hold.cause, " ", element("span.muted", null, hold.remedy)];
  return notice("held", "Held", text, caseView.state !== "signed" && remedies, show);
}

function progressBadge(slide) {
  if (slide.open) return element("span.count", { title: "Undecided" }, String(slide.open));
  return slide.is_finished && element("span.count.done", { title: "Finished" }, "✓");
}

export function slideList(caseView, current, thumbnails, onChoose) {
  return caseView.slides.map((slide) => {
    const picture =
      slide.is_viewable && thumbnails.get(pictureAddress("overview", slide, { small: true }), slide.source);
    const parts = [
      element("span.picture", null, picture, progressBadge(slide)),
      element("b", null, slide.title),
      element("small", null, slide.label),
      element(
        "span.verdict",
        null,
        element("i.dot", { "data-tone": slide.tone }),
        element("span", null, slide.conclusion),
      ),
    ];
    const properties = {
      style: "slide",
      title: slide.label,
      "aria-current": slide === current,
      "data-role": slide.role,
    };
    return button(parts, null, () => onChoose(slide), properties);
  });
}
