// A case's page: which slide and finding are current, and keeping up with the server.

import { address, Poller, requestJson } from "./api.js";
import { commandFor, COMMANDS } from "./commands.js";
import { element, fill, isTyping, toast } from "./dom.js";
import { Gallery } from "./gallery.js";
import * as panels from "./panels.js";
import { save } from "./saving.js";
import { SlidePane } from "./slide-pane.js";
import { Thumbnails } from "./thumbnails.js";
import { linkTo, requestWorklist } from "./worklist.js";

/** Each finding of each slide in turn. A slide with no findings is one place too. */
function placesOf(shown) {
  return shown.slides.flatMap((slide) =>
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
  shown = null;
  /** The current slide and finding, which are parts of `shown`. */
  place = null;
  pane = new SlidePane({ onChoose: (id) => this.goTo(this.place.slide.name, id), onOpen: () => this.#drawExports() });

  #header = element("header.bar", null, element("a.button.quiet", { href: "#" }, "‹ Worklist"));
  #slides = element("nav.slides", { "aria-label": "Slides", hidden: true });
  #summary = element("section.summary");
  #record = element("section.record");
  #decision = element("footer.decision");
  #thumbnails = new Thumbnails();
  #gallery = new Gallery(this.#thumbnails, (id) => this.goTo(this.place.slide.name, id));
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
    if (!this.shown && name !== "worklist") return;
    if (decides && this.#isSaving) return toast("The last decision is still being saved.");
    if (decides && this.shown.state === "signed") return toast("This is signed off. Reopen it to change it.");
    run(this);
  }

  async #load() {
    const savesBefore = this.#saves;
    const shown = await requestJson(address("/api/case", this.key));
    // A reply that set out before a decision was saved does not have it.
    const isStale = this.#isSaving || this.#saves !== savesBefore;
    if (!isStale && JSON.stringify(shown) !== JSON.stringify(this.shown)) this.#update(shown);
  }

  /** Resolves to whether it was saved. */
  async save(action, description) {
    this.#isSaving = true;
    this.#decision.setAttribute("aria-busy", true);
    try {
      return await save(action, description, (shown) => {
        this.#saves += 1;
        this.#update(shown);
      });
    } finally {
      this.#isSaving = false;
      this.#decision.setAttribute("aria-busy", false);
    }
  }

  #update(shown) {
    if (this.#isClosed) return;
    const before = this.place;
    this.shown = shown;
    const slideName = before?.slide.name ?? this.key.slide;
    const finding = shown.slides
      .find((slide) => slide.name === slideName)
      ?.findings.find((each) => each.id === before?.finding?.id);
    if (before && (finding || !before.finding)) this.#show(this.#find(slideName, finding?.id), { move: false });
    else this.#show(this.#find(slideName), { move: true });
    if (before?.slide.name === this.place.slide.name && before.slide.result_id !== this.place.slide.result_id) {
      toast("This slide has a new result.");
    }
  }

  /** The place of a finding; or else the first that awaits the reader, on this slide if the case has it. */
  #find(slideName, findingId) {
    const all = placesOf(this.shown);
    const onSlide = all.filter((place) => place.slide.name === slideName);
    const places = onSlide.length ? onSlide : all;
    const named = findingId && places.find((place) => place.finding?.id === findingId);
    const hasLesion = (place) => awaitsReader(place) && place.finding?.kind === "lesion";
    return named || places.find(hasLesion) || places.find(awaitsReader) || places[0];
  }

  /** Every place after the current one, and then those before it. */
  #placesAhead() {
    const places = placesOf(this.shown);
    const index = places.findIndex(
      ({ slide, finding }) => slide === this.place.slide && finding === this.place.finding,
    );
    return [...places.slice(index + 1), ...places.slice(0, index)];
  }

  goTo(slideName, findingId) {
    this.#show(this.#find(slideName, findingId), { move: true });
  }

  /** `direction` is 1 or -1. */
  step(direction) {
    this.#show(this.#placesAhead().at(direction > 0 ? 0 : -1) ?? this.place, { move: true });
  }

  stepSlide(direction) {
    const { slides } = this.shown;
    this.goTo(slides.at((slides.indexOf(this.place.slide) + direction) % slides.length).name);
  }

  #nextUndecided() {
    const awaiting = this.#placesAhead().filter(awaitsReader);
    return awaiting.find((place) => place.slide === this.place.slide) ?? awaiting[0];
  }

  goToUndecided() {
    const place = this.#nextUndecided();
    if (place) this.#show(place, { move: true });
    else toast("That was the last. Press S to sign off.");
  }

  chooseNewestMark(slideName) {
    const entry = this.shown.history.findLast((each) => each.kind === "mark");
    if (this.place.slide.name === slideName) this.#show(this.#find(slideName, entry.finding), { move: false });
  }

  async goToNextCase() {
    if (this.shown.state !== "signed") return;
    const list = await requestWorklist({ limit: 1 }).catch(() => null);
    const next = list?.rows.find((row) => row.state !== "signed");
    location.hash = next ? linkTo(next) : "";
  }

  get canShowTissue() {
    return this.place.slide.is_scanned && !this.pane.viewer?.geometry.problem;
  }

  /** Resolves to the points that the reviewer drags, or to null. */
  async draw(hint, isFreehand) {
    const shownHint = element("div.hint", null, hint, element("kbd", null, "Esc"));
    this.pane.element.append(shownHint);
    const points = await this.pane.viewer?.draw(isFreehand);
    shownHint.remove();
    return points ?? null;
  }

  #show(place, { move }) {
    if (this.#isClosed) return;
    this.place = place;
    const { shown } = this;
    const { slide, finding } = place;
    const run = this.#run;
    fill(this.#header, panels.header(shown, run));
    this.#slides.hidden = shown.slides.length < 2;
    if (!this.#slides.hidden)
      fill(
        this.#slides,
        panels.slideList(shown, slide, this.#thumbnails, (each) => this.goTo(each.name)),
      );
    fill(this.#summary, panels.slideSummary(slide, shown.state === "signed", run));
    this.#gallery.show(slide, finding);
    fill(this.#record, panels.findingRecord(finding));
    fill(this.#decision, panels.decisionBar(shown, finding, run));
    this.pane.show(slide, finding, { move });
    this.#drawExports();
    if (!move) return;
    for (const list of [this.#slides, this.#gallery.element])
      list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    this.pane.prepare([this.#nextUndecided(), ...this.#placesAhead().slice(0, 2)].filter(Boolean));
  }

  #drawExports() {
    const menu = panels.exportMenu(this.shown, this.place.slide, this.pane.viewer?.geometry.is_dicom);
    fill(this.#header.querySelector(".exports"), menu);
  }
}
