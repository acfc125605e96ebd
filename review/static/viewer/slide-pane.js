// The middle of the case's page: the viewer of the current slide, its switches, and why a slide cannot be shown.

import { RequestFailed } from "../server/api.js";
import { button, element, fill } from "../page/dom.js";
import { identity, loadGeometry, pictureAddress } from "./geometry.js";
import { load, NEXT } from "../server/images.js";
import { Viewer } from "./viewer.js";

const LAYERS = [
  { name: "outlines", label: "Outlines", key: "O" },
  { name: "heat", label: "Heat map", key: "H" },
  { name: "unjudged", label: "Unjudged", key: "G" },
];
/** A reader who stays this long leaves the browser idle, so it can decode the next view's tiles. */
const DECODE_AFTER_MS = 150;
/** They outlast the page, from one case to the next. */
const switches = { outlines: true, heat: false, unjudged: true };

export class SlidePane {
  viewer = null;
  /** Resolves when the slide has its viewer, or has failed to get one. */
  ready = null;
  #container = element("div.viewer", { role: "img", "aria-label": "The slide" });
  #tools = element("div.tools");
  #message = element("div.message");
  #onChoose;
  #onOpen;
  #slide = null;
  #finding = null;
  /** The identity of the slide that is shown, or on its way. */
  #opened = null;
  #attempt = null;
  #upcoming = [];

  /** `onOpen` is called with each new viewer. */
  constructor({ onChoose, onOpen }) {
    this.#onChoose = onChoose;
    this.#onOpen = onOpen;
    this.element = element("div.slide-pane", null, this.#container, this.#tools, this.#message);
  }

  close() {
    this.#attempt = null;
    this.#opened = null;
    this.#upcoming = [];
    this.viewer?.close();
    this.viewer = null;
  }

  /** Show a slide's findings. The view moves only if `move` says so, or the slide is another. */
  show(slide, finding, { move }) {
    this.#slide = slide;
    this.#finding = finding;
    if (identity(slide) !== this.#opened) return this.#reopen();
    if (move) {
      this.viewer?.cancelDrawing();
      this.viewer?.frame(finding);
    }
    this.viewer?.showFindings(slide, finding?.id);
  }

  #reopen() {
    this.ready = this.#open();
  }

  async #open() {
    this.viewer?.close();
    this.viewer = null;
    const slide = this.#slide;
    const attempt = Symbol();
    this.#attempt = attempt;
    this.#opened = identity(slide);
    for (const part of [this.#container, this.#tools, this.#message]) fill(part);
    this.#container.setAttribute("aria-busy", slide.is_viewable);
    if (!slide.is_viewable) {
      return this.#showMessage(
        "This slide cannot be shown",
        slide.limits.join(" "),
        "Read it under the microscope, and record that on the right.",
      );
    }

    const geometry = await loadGeometry(slide).catch((error) => error);
    if (attempt !== this.#attempt) return;
    if (geometry instanceof Error) return this.#showFailure(geometry.message);
    this.viewer = new Viewer(this.#container, geometry, {
      onChoose: this.#onChoose,
      onProblem: (text) => this.#showFailure(text),
    });
    this.viewer.frame(this.#finding);
    this.viewer.showFindings(this.#slide, this.#finding?.id);
    this.#showSwitches();
    if (geometry.problem) this.#explainMissingFile(geometry);
    this.#onOpen();
  }

  /** Resolves to the points that the reviewer drags, or to null. */
  async draw(hint, { isFreehand }) {
    const shownHint = element("div.hint", null, hint, element("kbd", null, "Esc"));
    this.element.append(shownHint);
    const points = await this.viewer?.draw(isFreehand);
    shownHint.remove();
    return points ?? null;
  }

  /** Whether it says that the slide, or part of it, cannot be shown. */
  get hasProblem() {
    return this.#message.hasChildNodes();
  }

  shows(finding) {
    return Boolean(this.viewer?.shows(finding)) && !this.hasProblem;
  }

  #showMessage(title, ...paragraphs) {
    const parts = paragraphs.map((part) => (typeof part === "string" ? element("p", null, part) : part));
    fill(this.#message, element("strong", null, title), parts);
  }

  #showFailure(text) {
    this.#container.setAttribute("aria-busy", false);
    this.#showMessage(
      "The slide is not fully shown",
      text,
      button("Try again", null, () => this.#reopen()),
    );
  }

  #explainMissingFile(geometry) {
    this.#showMessage(
      geometry.has_overview ? "Only the stored overview can be shown" : "The tissue cannot be shown",
      `${this.#slide.source} ${geometry.problem}`,
      "Ask whoever runs the scans to give the file to the scan again, from where it is now. " +
        "The scan knows the slide by its content, and keeps its result and your decisions.",
      button("Try again", null, () => this.#reopen()),
    );
  }

  toggle(name) {
    switches[name] = !switches[name];
    this.#showSwitches();
  }

  #showSwitches() {
    const { viewer } = this;
    if (!viewer) return;
    viewer.showLayers(switches);
    const { layers: hasHeat, has_unjudged: hasUnjudged } = viewer.geometry;
    const layers = LAYERS.filter(({ name }) => (name === "unjudged" ? hasUnjudged : hasHeat));
    const toggles = layers.map(({ name, label, key }) =>
      button(label, key, () => this.toggle(name), { "aria-pressed": switches[name] }),
    );
    const zooms = [
      button("−", null, () => viewer.zoomBy(-1), { "aria-label": "Zoom out", "data-repeats": true }),
      button("+", null, () => viewer.zoomBy(1), { "aria-label": "Zoom in", "data-repeats": true }),
      button("Whole slide", "F", () => viewer.frame(null)),
      button("Full detail", "Z", () => viewer.toggleDetail()),
    ];
    fill(this.#tools, toggles.length > 0 && element("div.group", null, toggles), element("div.group", null, zooms));
  }

  /** Fetch the views that the reader is likely to want next. Each is a slide and a finding. */
  async prefetch(upcoming) {
    this.#upcoming = upcoming;
    const isWanted = () => this.#upcoming === upcoming;
    const size = L.point(this.#container.clientWidth, this.#container.clientHeight);
    try {
      for (const { slide, finding } of upcoming.filter((each) => each.slide.is_viewable)) {
        if (!isWanted()) return;
        const geometry = await loadGeometry(slide);
        const addresses = geometry.tileAddresses(geometry.framing(finding, size), size);
        const tiles = await Promise.all(addresses.map((url) => load(url, NEXT, isWanted)));
        if (finding === upcoming[0].finding) setTimeout(() => isWanted() && decode(tiles), DECODE_AFTER_MS);
        if (!geometry.problem) await load(pictureAddress("overview", slide), NEXT, isWanted);
      }
    } catch (error) {
      // It will be reported if the reader goes there.
      if (!(error instanceof RequestFailed)) throw error;
    }
  }
}

/** One that fails is decoded when it is shown. */
function decode(images) {
  for (const image of images) image?.decode().catch(() => {});
}
