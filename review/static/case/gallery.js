// The current slide's findings as cards: large on the contact sheet, and small beside the viewer.
// There can be hundreds, so a step changes only the cards that it touches.

import { button, element, fill } from "../page/dom.js";
import { BACKGROUND, load } from "../server/images.js";
import { identity, loadGeometry, pictureAddress } from "../viewer/geometry.js";
import { closeUp, fieldsOf } from "./pictures.js";
import { sourcedAddress } from "./thumbnails.js";

const SECTIONS = {
  marked: "Marked by a reviewer",
  lesion: "Lesions",
  suspicious: "Suspicious spots",
  low: "Next-best spots",
};
/** About a screenful. */
const CARDS_PREFETCHED = 12;
/** A card is on the screen if this much of it is. */
const SHOWN_SHARE = 0.7;

export class Gallery {
  element = element("section.gallery", { "aria-label": "Findings" });
  /** The ids of the findings that the reader has ticked, to make one deposit of them. */
  chosen = new Set();
  /** The slide's, once it has come. */
  geometry = null;
  #thumbnails;
  #onOpen;
  #onChange;
  #slide = null;
  #problem = null;
  /** The slide and the findings that the cards were made for. */
  #madeFor = null;
  #cards = new Map();
  #tallies = new Map();
  #inView = new Set();
  #upcoming = null;
  #observer = new IntersectionObserver((changes) => this.#noteInView(changes), { threshold: SHOWN_SHARE });

  constructor(thumbnails, { onOpen, onChange }) {
    this.#thumbnails = thumbnails;
    this.#onOpen = onOpen;
    this.#onChange = onChange;
  }

  close() {
    this.#observer.disconnect();
    this.#upcoming = null;
  }

  show(slide, current, { move }) {
    const madeFor = JSON.stringify([identity(slide), slide.findings.map((finding) => [finding.id, finding.line])]);
    this.#slide = slide;
    if (madeFor !== this.#madeFor) this.#makeCards((this.#madeFor = madeFor));
    this.chosen = new Set(slide.findings.map(({ id }) => id).filter((id) => this.chosen.has(id)));
    for (const finding of slide.findings) {
      updateCard(this.#cards.get(finding.id), finding, finding === current, this.chosen.has(finding.id));
    }
    for (const [kind, tally] of this.#tallies) {
      const findings = slide.findings.filter((finding) => finding.kind === kind);
      const decided = findings.filter((finding) => finding.state !== "undecided");
      tally.textContent = `${decided.length} of ${findings.length} decided`;
    }
    if (move) this.#cards.get(current?.id)?.scrollIntoView({ block: "nearest" });
  }

  /** Tick these findings, or untick them. */
  choose(findings, isChosen) {
    for (const { id } of findings) this.chosen[isChosen ? "add" : "delete"](id);
    this.#onChange();
  }

  /** Scroll by a screenful. `direction` is 1 or -1. */
  turnPage(direction) {
    this.element.scrollBy(0, direction * SHOWN_SHARE * this.element.clientHeight);
  }

  /** False if the cards cannot show the tissue itself, as when the slide's file has moved. */
  get canBeJudged() {
    const hasPosition = this.#slide.findings.some((finding) => finding.x !== null);
    return hasPosition && !this.#problem && !this.element.querySelector(".failed");
  }

  /** Whether the sheet says that it has no picture of this finding. */
  cannotShow(id) {
    return Boolean(this.#problem || this.#cards.get(id).querySelector(".failed"));
  }

  /** The ids of the findings whose tissue is on the screen now. */
  get onScreen() {
    if (!this.geometry || this.#problem) return [];
    const isDrawn = (card) => [...card.querySelectorAll(".thumbnail")].every((each) => each.firstChild?.naturalWidth);
    return [...this.#inView].filter(isDrawn).map((card) => card.dataset.id);
  }

  #noteInView(changes) {
    for (const { target, intersectionRatio } of changes) {
      if (intersectionRatio >= SHOWN_SHARE && target.isConnected) this.#inView.add(target);
      else this.#inView.delete(target);
    }
  }

  async #makeCards(madeFor) {
    const slide = this.#slide;
    const arriving = slide.is_viewable && loadGeometry(slide).catch((error) => error);
    const isOtherSlide = this.geometry === null || identity(this.geometry.slide) !== identity(slide);
    this.geometry = this.#problem = null;
    this.#observer.disconnect();
    this.#inView.clear();
    this.#cards = new Map(slide.findings.map((finding) => [finding.id, this.#makeCard(finding)]));
    this.#tallies.clear();
    fill(
      this.element,
      Object.keys(SECTIONS).map((kind) => this.#makeSection(kind)),
    );
    if (isOtherSlide) this.element.scrollTop = 0;
    if (!arriving) return;

    const geometry = await arriving;
    if (madeFor !== this.#madeFor) return;
    if (geometry instanceof Error) return this.#showProblem(geometry.message);
    this.geometry = geometry;
    if (geometry.problem) this.#showProblem(`${slide.source} ${geometry.problem}`);
    else for (const finding of slide.findings.filter((each) => each.x !== null)) this.#addPictures(finding);
    this.#onChange();
  }

  #showProblem(problem) {
    this.#problem = problem;
    this.element.prepend(element("p.limits", null, `These cannot be judged here. ${problem}`));
  }

  #makeSection(kind) {
    const cards = this.#slide.findings.filter((finding) => finding.kind === kind).map(({ id }) => this.#cards.get(id));
    if (!cards.length) return null;
    this.#tallies.set(kind, element("span"));
    return [element("h3", null, SECTIONS[kind], this.#tallies.get(kind)), element("div.cards", null, cards)];
  }

  #makeCard(finding) {
    const pictures = element("span.pictures", null, element("span.picture"));
    const names = [element("b.short", null, finding.label), element("b.long", null, finding.name)];
    const caption = element("span.caption", null, names, element("span.status"), element("span.figure"));
    const tick = element("input", { type: "checkbox", "aria-label": `Choose ${finding.name}`, title: "Choose (C)" });
    tick.onchange = () => {
      tick.blur();
      this.choose([finding], tick.checked);
    };
    const open = button([pictures, caption], null, () => this.#onOpen(finding.id));
    return element("div", { "data-id": finding.id }, open, finding.x !== null && tick);
  }

  #addPictures(finding) {
    const slide = this.#slide;
    const card = this.#cards.get(finding.id);
    const pictures = fieldsOf(finding, this.geometry).map((field) => {
      const image = this.#thumbnails.get(pictureAddress("close-up", slide, field), slide.source, { owner: finding.id });
      return closeUp(finding, this.geometry, field, image);
    });
    fill(card.querySelector(".pictures"), pictures);
    this.#observer.observe(card);
  }

  /** Fetch the head of another slide's contact sheet. What fails will be reported if the reader goes there. */
  async prefetch(slide) {
    if (!slide.is_viewable || this.#upcoming === identity(slide)) return;
    this.#upcoming = identity(slide);
    const geometry = await loadGeometry(slide).catch(() => null);
    if (!geometry || geometry.problem) return;
    const findings = slide.findings.filter((finding) => finding.x !== null).slice(0, CARDS_PREFETCHED);
    for (const field of findings.flatMap((finding) => fieldsOf(finding, geometry))) {
      const url = sourcedAddress(pictureAddress("close-up", slide, field), slide.source);
      load(url, BACKGROUND, () => this.#upcoming === identity(slide)).catch(() => null);
    }
  }
}

function updateCard(card, finding, isCurrent, isChosen) {
  const look = JSON.stringify([finding.status, finding.figure, finding.dispute, isCurrent, isChosen]);
  if (card.dataset.look === look) return;
  card.dataset.look = look;
  card.className = `card ${finding.state} ${finding.kind} ${finding.dispute ? "disputed" : ""}`;
  card.ariaCurrent = isCurrent;
  card.firstChild.ariaLabel = `${finding.name}, ${finding.status}`;
  card.querySelector(".status").textContent = finding.dispute ? "Disputed" : finding.is_open ? "" : finding.status;
  card.querySelector(".figure").textContent = finding.figure;
  if (finding.x !== null) card.querySelector("input").checked = isChosen;
}
