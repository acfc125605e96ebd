// A case's page: which slide and finding are current, and keeping up with the server.

import { address, Poller, requestJson } from "../server/api.js";
import { commandFor, COMMANDS } from "./commands.js";
import { element, fill, isTyping, toast } from "../page/dom.js";
import { Gallery } from "./gallery.js";
import * as panels from "./panels.js";
import { save } from "../server/saving.js";
import { SlidePane } from "../viewer/slide-pane.js";
import { Thumbnails } from "./thumbnails.js";
import { linkTo, requestWorklist } from "../worklist/worklist.js";

const STEPS_PREFETCHED = 2;

/** All that can be selected: each finding of each slide in turn, and each slide that has no findings. */
function selectionsOf(caseView) {
  return caseView.slides.flatMap((slide) =>
    (slide.findings.length ? slide.findings : [null]).map((finding) => ({ slide, finding })),
  );
}

/** Whether the reader should be taken here. Next-best spots count only on a slide that has nothing better. */
function awaitsReader({ slide, finding }) {
  if (!finding) return !slide.is_reviewed;
  const hasOnlyLow = slide.findings.every((each) => each.kind === "low");
  return finding.needs_decision || (hasOnlyLow && finding.state === "undecided" && !slide.read_by.length);
}

export class CasePage {
  /** The case, as the server last described it. */
  caseView = null;
  /** The current slide and finding, which are parts of `caseView`. */
  selection = null;
  pane = new SlidePane({
    onChoose: (id) => this.goTo(this.selection.slide.name, id),
    onOpen: () => this.#drawExports(),
  });

  #header = element("header.bar", null, element("a.button.quiet", { href: "#" }, "‹ Worklist"));
  #slides = element("nav.slides", { "aria-label": "Slides", hidden: true });
  #summary = element("section.summary");
  #record = element("section.record");
  #decision = element("footer.decision");
  #thumbnails = new Thumbnails();
  #gallery = new Gallery(this.#thumbnails, (id) => this.goTo(this.selection.slide.name, id));
  #poller = new Poller(() => this.#load());
  /** Each command by its name, for buttons to call. */
  #run = Object.fromEntries(Object.keys(COMMANDS).map((name) => [name, () => this.#command(name)]));
  #saves = 0;
  #isSaving = false;
  #isClosed = false;

  /** `key` names a case, or a slide and so the case that it is in. */
  constructor(root, key) {
    this.key = key;
    document.title = `${key.case ?? key.slide} · Sentinode`;
    const main = element("main", null, this.pane.element, this.#decision);
    const side = element("aside", null, this.#summary, this.#gallery.element, this.#record);
    fill(root, element("div.case", null, this.#header, this.#slides, main, side));
    this.#poller.poll();
  }

  close() {
    this.#isClosed = true;
    this.#poller.stop();
    this.pane.close();
    this.#thumbnails.close();
  }

  onKeyDown(event) {
    const name = !isTyping(event) && commandFor(event);
    const pressesButton = ["Enter", " "].includes(event.key) && event.target.matches("a, button, summary");
    if (!name || pressesButton) return;
    event.preventDefault();
    // A key that is held down must not decide on findings that nobody has seen.
    if (!(event.repeat && COMMANDS[name].decides)) this.#command(name);
  }

  #command(name) {
    const { decides, run } = COMMANDS[name];
    if (!this.caseView && name !== "worklist") return;
    if (decides && this.#isSaving) return toast("The last decision is still being saved.");
    if (decides && this.caseView.state === "signed") return toast("This is signed off. Reopen it to change it.");
    run(this);
  }

  async #load() {
    const savesBefore = this.#saves;
    const caseView = await requestJson(address("/api/case", this.key));
    // A reply that set out before a decision was saved does not have it.
    const isStale = this.#isSaving || this.#saves !== savesBefore;
    if (!isStale && JSON.stringify(caseView) !== JSON.stringify(this.caseView)) this.#update(caseView);
  }

  /** Resolves to whether it was saved. */
  async save(action, description) {
    this.#isSaving = true;
    this.#decision.setAttribute("aria-busy", true);
    try {
      return await save(action, description, (caseView) => {
        this.#saves += 1;
        this.#update(caseView);
      });
    } finally {
      this.#isSaving = false;
      this.#decision.setAttribute("aria-busy", false);
    }
  }

  #update(caseView) {
    if (this.#isClosed) return;
    const before = this.selection;
    this.caseView = caseView;
    const slideName = before?.slide.name ?? this.key.slide;
    const findingId = before?.finding?.id;
    const selection = this.#findSelection(slideName, findingId);
    const findingIsGone = findingId !== undefined && selection.finding?.id !== findingId;
    this.#show(selection, { move: before === null || findingIsGone });

    const isSameSlide = before?.slide.name === selection.slide.name;
    if (isSameSlide && before.slide.result_id !== selection.slide.result_id) toast("This slide has a new result.");
  }

  /** The selection of a finding; or else the first that awaits the reader, on this slide if the case has it. */
  #findSelection(slideName, findingId) {
    const all = selectionsOf(this.caseView);
    const onSlide = all.filter((selection) => selection.slide.name === slideName);
    const selections = onSlide.length ? onSlide : all;
    const named = findingId && selections.find((selection) => selection.finding?.id === findingId);
    const hasLesion = (selection) => awaitsReader(selection) && selection.finding?.kind === "lesion";
    return named || selections.find(hasLesion) || selections.find(awaitsReader) || selections[0];
  }

  /** Every selection after the current one, and then those before it. */
  #selectionsAhead() {
    const selections = selectionsOf(this.caseView);
    const index = selections.findIndex(
      ({ slide, finding }) => slide === this.selection.slide && finding === this.selection.finding,
    );
    return [...selections.slice(index + 1), ...selections.slice(0, index)];
  }

  goTo(slideName, findingId) {
    this.#show(this.#findSelection(slideName, findingId), { move: true });
  }

  /** `direction` is 1 or -1. */
  step(direction) {
    const ahead = this.#selectionsAhead();
    const neighbour = direction > 0 ? ahead.at(0) : ahead.at(-1);
    this.#show(neighbour ?? this.selection, { move: true });
  }

  stepSlide(direction) {
    const { slides } = this.caseView;
    const index = slides.indexOf(this.selection.slide) + direction;
    this.goTo(slides.at(index % slides.length).name);
  }

  #nextUndecided() {
    const awaiting = this.#selectionsAhead().filter(awaitsReader);
    return awaiting.find((selection) => selection.slide === this.selection.slide) ?? awaiting[0];
  }

  goToUndecided() {
    const selection = this.#nextUndecided();
    if (selection) this.#show(selection, { move: true });
    else toast("That was the last. Press S to sign off.");
  }

  chooseNewestMark(slideName) {
    const entry = this.caseView.history.findLast((each) => each.kind === "mark");
    if (this.selection.slide.name !== slideName) return;
    this.#show(this.#findSelection(slideName, entry.finding), { move: false });
  }

  async goToNextCase() {
    if (this.caseView.state !== "signed") return;
    const list = await requestWorklist({ search: "", limit: 1 }).catch(() => null);
    const next = list?.rows.find((row) => row.state !== "signed");
    location.hash = next ? linkTo(next) : "";
  }

  get canShowTissue() {
    return this.selection.slide.is_scanned && !this.pane.viewer?.geometry.problem;
  }

  /** Resolves to the points that the reviewer drags, or to null. */
  async draw(hint, { isFreehand }) {
    const shownHint = element("div.hint", null, hint, element("kbd", null, "Esc"));
    this.pane.element.append(shownHint);
    const points = await this.pane.viewer?.draw(isFreehand);
    shownHint.remove();
    return points ?? null;
  }

  #show(selection, { move }) {
    if (this.#isClosed) return;
    this.selection = selection;
    const { caseView } = this;
    const { slide, finding } = selection;
    const run = this.#run;
    fill(this.#header, panels.header(caseView, run));
    this.#slides.hidden = caseView.slides.length < 2;
    if (!this.#slides.hidden) {
      const choose = (each) => this.goTo(each.name);
      fill(this.#slides, panels.slideList(caseView, slide, this.#thumbnails, choose));
    }
    fill(this.#summary, panels.slideSummary(slide, caseView.state === "signed", run));
    this.#gallery.show(slide, finding);
    fill(this.#record, panels.findingRecord(finding));
    fill(this.#decision, panels.decisionBar(caseView, slide, finding, run));
    this.pane.show(slide, finding, { move });
    this.#drawExports();
    if (!move) return;
    for (const list of [this.#slides, this.#gallery.element]) {
      list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    }
    const likelyNext = [this.#nextUndecided(), ...this.#selectionsAhead().slice(0, STEPS_PREFETCHED)];
    this.pane.prefetch(likelyNext.filter(Boolean));
  }

  #drawExports() {
    const menu = panels.exportMenu(this.caseView, this.selection.slide, this.pane.viewer?.geometry.is_dicom);
    fill(this.#header.querySelector(".exports"), menu);
  }
}
