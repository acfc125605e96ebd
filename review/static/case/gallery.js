// The current slide's findings as cards. There can be hundreds, so a step changes only the cards that it touches.

import { address } from "../server/api.js";
import { button, element, fill } from "../page/dom.js";
import { identity } from "../viewer/geometry.js";
import { score, shortName, size } from "../page/wording.js";

const SECTIONS = {
  lesion: "Lesions",
  marked: "Marked by a reviewer",
  suspicious: "Suspicious spots",
  low: "Next-best spots",
};

export class Gallery {
  element = element("section.gallery", { "aria-label": "Findings" });
  #thumbnails;
  #onChoose;
  /** The slide and the findings that the cards were made for. */
  #madeFor = null;
  #cards = new Map();
  #tallies = new Map();

  constructor(thumbnails, onChoose) {
    this.#thumbnails = thumbnails;
    this.#onChoose = onChoose;
  }

  show(slide, current) {
    const madeFor = JSON.stringify([identity(slide), slide.findings.map((finding) => finding.id)]);
    if (madeFor !== this.#madeFor) this.#makeCards(slide);
    this.#madeFor = madeFor;
    for (const finding of slide.findings) updateCard(this.#cards.get(finding.id), finding, finding === current);
    for (const [kind, tally] of this.#tallies) {
      const findings = slide.findings.filter((finding) => finding.kind === kind);
      const decided = findings.filter((finding) => finding.state !== "undecided");
      tally.textContent = `${decided.length} of ${findings.length} decided`;
    }
  }

  #makeCards(slide) {
    this.#cards = new Map(slide.findings.map((finding) => [finding.id, this.#makeCard(slide, finding)]));
    this.#tallies.clear();
    fill(this.element);
    for (const [kind, title] of Object.entries(SECTIONS)) {
      const cards = slide.findings.filter((finding) => finding.kind === kind).map(({ id }) => this.#cards.get(id));
      if (!cards.length) continue;
      this.#tallies.set(kind, element("span"));
      this.element.append(element("h3", null, title, this.#tallies.get(kind)), element("div.cards", null, cards));
    }
  }

  #makeCard(slide, finding) {
    const url = address("/api/thumbnail", { slide: slide.name, finding: finding.id });
    const picture = element("span.picture", null, finding.x !== null && this.#thumbnails.get(url, slide.source));
    const caption = element("span.caption", null, element("b", null, shortName(finding)), element("span.figure"));
    return button([picture, caption], null, () => this.#onChoose(finding.id), { style: "card" });
  }
}

function updateCard(card, finding, isCurrent) {
  const showsScore = !finding.category && ["suspicious", "low"].includes(finding.kind);
  const figure = showsScore ? score(finding.probability) : size(finding.diameter_mm);
  const look = `${finding.state} ${figure} ${isCurrent}`;
  if (card.dataset.look === look) return;
  card.dataset.look = look;
  card.dataset.state = finding.state;
  card.ariaCurrent = isCurrent;
  card.ariaLabel = `${finding.name}${finding.is_earlier ? " of an earlier result" : ""}, ${finding.state}`;
  card.querySelector(".figure").textContent = figure;
}
