// Where a slide is read: on its contact sheet, or in the viewer, which can have another slide beside it.
// It also keeps which findings the reader has had before their eyes.

import { element, fill } from "../page/dom.js";
import { SlidePane } from "../viewer/slide-pane.js";
import { Gallery } from "./gallery.js";
import { SlideMap } from "./pictures.js";

/** A finding is seen if it is on the screen at two of these looks in a row. */
const LOOK_EVERY_MS = 200;

export class Desk {
  /** What the reader asked for: `sheet` or `viewer`. */
  view = "sheet";
  /** The slide that is shown beside the current one, if any. */
  beside = null;
  seenTally = element("span.muted.seen", {
    title: "Of the undecided findings. The report says how many were only dismissed.",
  });
  #besidePane = new SlidePane({ onOpen: () => this.#linkViewers() });
  #besideTitle = element("div.pane-title");
  #linked = [];
  #sheet = element("div.contact-sheet");
  #map;
  #onChange;
  #selection = null;
  #seen = new Set();
  #onScreenBefore = [];
  #looksAtSlide = 0;
  #looking = setInterval(() => this.#look(), LOOK_EVERY_MS);

  /** `onChoose` gets the id of a finding to open. `onChange` is called when what the panels say of the desk changes. */
  constructor(thumbnails, { onChoose, onChange }) {
    this.#onChange = onChange;
    this.pane = new SlidePane({ onChoose, onOpen: () => this.#linkViewers() });
    this.gallery = new Gallery(thumbnails, { onOpen: onChoose, onChange });
    this.#map = new SlideMap(thumbnails);
    this.#besidePane.element.append(this.#besideTitle);
    const panes = element("div.panes", null, this.pane.element, this.#besidePane.element);
    this.element = element("div.desk", null, panes, this.#sheet);
    this.side = element("div.desk-side");
  }

  close() {
    clearInterval(this.#looking);
    for (const part of [this.pane, this.#besidePane, this.gallery]) part.close();
  }

  get hasSheet() {
    const { slide } = this.#selection;
    return slide.is_viewable && slide.findings.length > 0;
  }

  get isSheet() {
    return this.view === "sheet" && this.hasSheet;
  }

  show(caseView, selection, { move }) {
    const { slide, finding } = selection;
    if (slide.name !== this.#selection?.slide.name) this.#looksAtSlide = 0;
    this.#selection = selection;
    this.beside = caseView.slides.find(({ name }) => name === this.beside?.name && slide.beside.includes(name));
    const { isSheet } = this;
    const view = isSheet ? "sheet" : "viewer";
    if (this.element.dataset.view !== view) {
      this.element.dataset.view = view;
      fill(this.#sheet, isSheet && this.gallery.element);
      fill(this.side, isSheet ? this.#map.element : this.gallery.element);
    }
    this.gallery.show(slide, finding, { move });
    this.#showBeside();
    if (isSheet) {
      this.pane.viewer?.cancelDrawing();
      this.#map.show(slide, finding);
    } else {
      this.pane.show(slide, finding, { move });
    }
    this.#showSeen();
  }

  /** Put the next of the slide's companions beside it, and after the last none. */
  stepBeside() {
    const names = this.#selection.slide.beside;
    this.beside = { name: names[names.indexOf(this.beside?.name) + 1] };
    this.#onChange();
  }

  #showBeside() {
    this.#besidePane.element.hidden = !this.beside;
    if (!this.beside) return this.#besidePane.close();
    fill(this.#besideTitle, element("b", null, this.beside.title), "Drag it to line it up");
    this.#besidePane.show(this.beside, null, { move: false });
  }

  #linkViewers() {
    const viewers = [this.pane.viewer, this.#besidePane.viewer];
    const [leader, follower] = viewers;
    if (!leader || !follower || viewers.every((viewer) => this.#linked.includes(viewer))) return;
    this.#linked = viewers;
    follower.follow(leader);
  }

  /** Fetch what the reader is likely to want next: the views of some selections, and a slide's contact sheet. */
  prefetch(selections, slide) {
    this.pane.prefetch(selections);
    if (slide) this.gallery.prefetch(slide);
  }

  /** Those of the current slide's findings that the reader has seen, on the contact sheet or in the viewer. */
  get seen() {
    return this.#selection.slide.findings.filter(({ id }) => this.#seen.has(id));
  }

  /** Whether the reader has had no time yet to see anything of the slide. */
  get isUnread() {
    const isSheetUnseen = this.isSheet && !this.seen.length && this.gallery.canBeJudged;
    return this.#looksAtSlide < 2 || isSheetUnseen;
  }

  /** Whether the reader would be deciding blind. If the viewer says that it cannot show it, they use the microscope. */
  get isFindingOutOfSight() {
    const { id, x } = this.#selection.finding;
    if (x === null || this.#onScreen.includes(id)) return false;
    // In the viewer, they may have seen it and gone on to its surroundings.
    return this.isSheet || (!this.#seen.has(id) && !this.pane.hasProblem);
  }

  get #onScreen() {
    const { finding } = this.#selection;
    if (this.isSheet) return this.gallery.onScreen;
    return finding && this.pane.shows(finding) ? [finding.id] : [];
  }

  #look() {
    const isCovered = document.hidden || document.querySelector("dialog[open]") !== null;
    if (!this.#selection || isCovered) return;
    this.#looksAtSlide += 1;
    const onScreen = this.#onScreen;
    for (const id of onScreen.filter((each) => this.#onScreenBefore.includes(each))) this.#seen.add(id);
    this.#onScreenBefore = onScreen;
    this.#showSeen();
  }

  #showSeen() {
    const left = this.#selection.slide.findings.filter((finding) => finding.state === "undecided");
    const seen = left.filter(({ id }) => this.#seen.has(id));
    const tally =
      this.hasSheet && this.#selection.slide.finishing && left.length ? `${seen.length} of ${left.length} seen` : "";
    if (this.seenTally.textContent !== tally) this.seenTally.textContent = tally;
    this.element.ariaBusy = this.isUnread;
  }
}
