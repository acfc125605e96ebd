// A case's page: which slide and finding are current, and keeping up with the server.

import { element, fill, isTyping, toast } from "../page/dom.js";
import { address, Poller, requestJson } from "../server/api.js";
import { confirmFrom, isSaving, saves } from "../server/saving.js";
import { linkTo, requestWorklist } from "../worklist/worklist.js";
import * as casePanels from "./case-panels.js";
import { commandFor, COMMANDS } from "./commands.js";
import { Desk } from "./desk.js";
import { findSelection, nextAwaiting, nextSlide, selectionsAhead } from "./selections.js";
import * as slidePanels from "./slide-panels.js";
import { Thumbnails } from "./thumbnails.js";

const STEPS_PREFETCHED = 2;

export class CasePage {
  /** The case, as the server last described it. */
  caseView = null;
  /** The current slide and finding, which are parts of `caseView`. Null for a case that has no slide. */
  selection = null;
  /** What was last put into the sign-off's form, so that closing it loses nothing. */
  draft = null;
  thumbnails = new Thumbnails();
  desk = new Desk(this.thumbnails, {
    onChoose: (id) => this.goTo(this.selection.slide.name, id, "viewer"),
    onChange: () => this.#show(this.selection, { move: false }),
  });

  #header = element("header.bar", null, element("a.button.quiet", { href: "#" }, "‹ Worklist"));
  #notices = element("section.notices");
  #slides = element("nav.slides", { "aria-label": "Slides" });
  #slideBar = element("header.slide-bar");
  #summary = element("section.summary");
  #nodes = element("section.nodes");
  #record = element("section.record");
  #decision = element("footer.decision");
  #poller = new Poller(() => this.#load());
  /** Each command by its name, for buttons to call. */
  #run = Object.fromEntries(Object.keys(COMMANDS).map((name) => [name, (...given) => this.#command(name, ...given)]));
  #opening;
  #savesShown = 0;
  #closing = new AbortController();

  /** `parameters` name a case, or a slide and so the case that it is in. They may say where in it the reader was. */
  constructor(root, parameters) {
    this.key = { case: parameters.get("case"), slide: parameters.get("slide") };
    this.#opening = parameters;
    this.desk.view = parameters.get("view") === "viewer" ? "viewer" : "sheet";
    const main = element("main", null, this.#slideBar, this.desk.element, this.#decision);
    const side = element("aside", null, this.#summary, this.#nodes, this.desk.side, this.#record);
    fill(root, element("div.case", null, this.#header, this.#notices, this.#slides, main, side));
    const { signal } = this.#closing;
    saves.addEventListener("saved", (event) => this.#onSaved(event.detail), { signal });
    saves.addEventListener("change", () => this.#onSavingChange(), { signal });
    this.#poller.poll();
  }

  close() {
    this.#closing.abort();
    this.#poller.stop();
    this.desk.close();
    this.thumbnails.close();
  }

  onKeyDown(event) {
    const name = !isTyping(event) && commandFor(event);
    const pressesButton = ["Enter", " "].includes(event.key) && event.target.matches("a, button, summary");
    if (!name || pressesButton) return;
    event.preventDefault();
    // A key that is held down must not decide on findings that nobody has seen.
    if (!(event.repeat && COMMANDS[name].decides)) this.#command(name);
  }

  /** `slideName` is the slide to go to first, if any. `subject` is passed on. */
  async #command(name, slideName, subject) {
    const { decides, about, inViewer, run } = COMMANDS[name];
    if (about !== "page" && !this.caseView) return;
    if (about === undefined && !this.selection) return;
    if (decides && isSaving()) return toast("The last decision is still being saved.");
    if (decides && this.caseView.state === "signed") return toast("This is signed off. Reopen it to change it.");
    if (typeof slideName === "string") this.goTo(slideName);
    if (inViewer) await this.showViewer();
    run(this, subject);
  }

  async #load() {
    const savesBefore = this.#savesShown;
    const caseView = await requestJson(address("/api/case", this.key));
    if (this.#closing.signal.aborted) return;
    if (this.#opening.has("report"))
      return location.replace(casePanels.reportAddress(caseView, { decisions: this.#opening.get("decisions") }));
    // A reply that set out before a decision was saved does not have it.
    if (this.#savesShown === savesBefore) this.#update(caseView);
  }

  #onSaved(caseView) {
    const isThisCase = caseView && caseView.case === this.key.case && caseView.slide === this.key.slide;
    // A slow reply may be older than what is shown.
    if (!isThisCase || caseView.last_entry < this.caseView?.last_entry) return this.#poller.poll();
    this.#savesShown += 1;
    this.#update(caseView);
  }

  #onSavingChange() {
    this.#decision.setAttribute("aria-busy", isSaving());
    this.#prefetch();
  }

  #update(caseView) {
    if (JSON.stringify(caseView) === JSON.stringify(this.caseView)) return confirmFrom(caseView.history);
    const before = this.selection;
    const slideName = before?.slide.name ?? this.#opening.get("on") ?? this.key.slide;
    const findingId = before ? before.finding?.id : this.#opening.get("finding");
    this.caseView = caseView;
    this.key = { case: caseView.case, slide: caseView.slide };
    const selection = findSelection(caseView, slideName, findingId);
    this.#show(selection, { move: !before || selection?.finding?.id !== findingId });
    confirmFrom(caseView.history);

    const isSameSlide = before && before.slide.name === selection?.slide.name;
    if (isSameSlide && before.slide.result_id !== selection.slide.result_id) toast("This slide has a new result.");
  }

  /** A slide opens on its contact sheet, unless `view` says otherwise. */
  goTo(slideName, findingId, view = "sheet") {
    this.desk.view = view;
    this.#show(findSelection(this.caseView, slideName, findingId), { move: true });
  }

  /** Resolves once the viewer has the slide, or cannot have it. */
  showViewer() {
    if (this.desk.isSheet) this.toggleView();
    return this.desk.pane.ready;
  }

  toggleView() {
    this.goTo(this.selection.slide.name, this.selection.finding?.id, this.desk.isSheet ? "viewer" : "sheet");
  }

  /** `direction` is 1 or -1. */
  step(direction) {
    const ahead = selectionsAhead(this.caseView, this.selection);
    this.#show(ahead.at(direction > 0 ? 0 : -1) ?? this.selection, { move: true });
  }

  stepSlide(direction) {
    const { slides } = this.caseView;
    const index = slides.indexOf(this.selection.slide) + direction;
    this.goTo(slides.at(index % slides.length).name);
  }

  goToAwaiting() {
    const next = nextAwaiting(this.caseView, this.selection);
    if (!next) toast("That was the last. Press S to sign off.");
    else if (next.slide === this.selection.slide) this.#show(next, { move: true });
    else this.goTo(next.slide.name);
  }

  chooseNewestMark(slideName) {
    const entry = this.caseView.history.findLast((each) => each.kind === "mark");
    if (!entry || this.selection?.slide.name !== slideName) return;
    this.#show(findSelection(this.caseView, slideName, entry.finding), { move: this.desk.isSheet });
  }

  async goToNextCase() {
    const list = await requestWorklist({ search: "", limit: 2 }).catch(() => null);
    const next = list?.rows.find((row) => row.state !== "signed" && linkTo(row) !== linkTo(this.key));
    location.hash = next ? linkTo(next) : "";
  }

  #show(selection, { move }) {
    if (this.#closing.signal.aborted) return;
    this.selection = selection;
    const { caseView, desk } = this;
    document.title = `${caseView.case ?? caseView.slide} · Sentinode`;
    if (selection) desk.show(caseView, selection, { move });
    fill(this.#header, casePanels.header(caseView, selection?.slide, desk.gallery.geometry?.is_dicom, this.#run));
    fill(this.#notices, casePanels.notices(caseView, this.#run));
    this.#header.parentElement.classList.toggle("empty", !selection);
    if (!selection) return;
    this.#showSlide();
    const place = { on: selection.slide.name, finding: selection.finding?.id, view: desk.view };
    history.replaceState(null, "", linkTo(this.key, place));
    if (!move) return;
    this.#slides.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    this.#prefetch();
  }

  /** Not while a decision is being saved, which would then wait for pictures that nobody needs yet. */
  #prefetch() {
    const { caseView, selection, desk } = this;
    if (!selection || isSaving()) return;
    const ahead = selectionsAhead(caseView, selection).slice(0, STEPS_PREFETCHED);
    const likelyNext = desk.isSheet ? [selection] : [nextAwaiting(caseView, selection), ...ahead];
    desk.prefetch(likelyNext.filter(Boolean), nextSlide(caseView, selection));
  }

  #showSlide() {
    const { caseView, desk, thumbnails } = this;
    const { slide, finding } = this.selection;
    const run = this.#run;
    const isSigned = caseView.state === "signed";
    this.#decision.setAttribute("aria-busy", isSaving());
    this.#slides.hidden = caseView.slides.length < 2;
    fill(
      this.#slides,
      casePanels.slideList(caseView, slide, thumbnails, (each) => this.goTo(each.name)),
    );
    fill(this.#slideBar, slidePanels.slideBar(slide, desk, isSigned, run));
    fill(this.#summary, slidePanels.slideSummary(slide, isSigned, run));
    fill(this.#nodes, slidePanels.nodeSummary(slide, isSigned, run));
    fill(this.#record, slidePanels.findingRecord(finding));
    fill(this.#decision, slidePanels.decisionBar(caseView, slide, finding, run));
  }
}
