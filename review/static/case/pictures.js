// Still pictures with outlines on them: a finding's close-up, and the map of a slide.

import { element, fill, svg } from "../page/dom.js";
import { identity, loadGeometry, pictureAddress } from "../viewer/geometry.js";

/** In a wider field, single cells cannot be made out. */
const MAX_LEGIBLE_UM = 420;
/** The sizes of a map's marks, as shares of its longer side. */
const DOT_SHARE = 0.009;
const NAME_SHARE = 0.042;
/** More names than these would cover one another. */
const MAX_NAMES = 4;

function outline(rings, className) {
  const d = rings.map((ring) => `M${ring.join("L")}Z`).join("");
  return [svg("path", { d, class: "edge" }), svg("path", { d, class: className })];
}

/** What a finding's card shows: all of it and, if that is too wide to judge its cells, where it scores highest. */
export function fieldsOf(finding, geometry) {
  const whole = geometry.fieldAround(finding);
  const needsPeak = whole.side_um > MAX_LEGIBLE_UM && finding.kind !== "marked";
  // The whole is then only an inset, or a card beside the viewer.
  return needsPeak ? [{ ...whole, small: true }, geometry.fieldAtPeak(finding)] : [whole];
}

/** `image` is the picture of `field`. */
export function closeUp(finding, geometry, field, image) {
  const rings = finding.line ? [...geometry.rings(finding), finding.line] : geometry.rings(finding);
  const frame = { viewBox: geometry.boxOf(field).join(" "), preserveAspectRatio: "none" };
  const width = field.side_um < 1000 ? `${field.side_um} µm` : `${(field.side_um / 1000).toFixed(1)} mm`;
  const scale = element("span.field-width", { title: "The picture's width" }, width);
  return element("span.picture", null, image, svg("svg", frame, outline(rings, "outline")), scale);
}

/** A whole slide, with its nodes and findings. */
export class SlideMap {
  element = element("div.slide-map");
  #thumbnails;
  #latest = null;

  constructor(thumbnails) {
    this.#thumbnails = thumbnails;
  }

  /** If it `isNumbered`, each piece of tissue bears its number in place of its node's name. */
  async show(slide, current, isNumbered = slide.nodes.length > MAX_NAMES) {
    const latest = (this.#latest = Symbol());
    if (this.element.dataset.slide !== identity(slide)) fill(this.element);
    this.element.dataset.slide = identity(slide);
    // The viewer says why a slide's pictures fail.
    const geometry = await loadGeometry(slide).catch(() => null);
    if (!geometry || latest !== this.#latest) return;

    const [[left, top], [right, bottom]] = geometry.overview;
    const side = Math.max(right - left, bottom - top);
    const labels = slide.nodes.map((node, index) => (isNumbered ? String(index + 1) : node.name));
    const nodes = slide.nodes.map(
      (node, index) => node.outline && labels[index] && nodeMark(node, labels[index], side),
    );
    const findings = slide.findings
      .filter((finding) => finding.x !== null && (finding === current || finding.is_open || finding.is_tumour))
      .map((finding) => findingMark(finding, geometry, finding === current, side));
    const picture = this.#thumbnails.get(pictureAddress("overview", slide), slide.source, { owner: this });
    const marks = svg("svg", { viewBox: `${left} ${top} ${right - left} ${bottom - top}` }, findings, nodes);
    fill(this.element, element("span.picture", null, picture, marks));
    this.element.firstChild.style.aspectRatio = (right - left) / (bottom - top);
  }
}

function nodeMark(node, label, side) {
  const { x, y } = L.bounds(node.outline).getCenter();
  return [
    svg("polygon", { points: node.outline.join(" "), class: "node" }),
    svg("text", { x, y, "font-size": NAME_SHARE * side }, label),
  ];
}

function findingMark(finding, geometry, isCurrent, side) {
  const dot = svg("circle", { cx: finding.x, cy: finding.y, r: DOT_SHARE * side * (isCurrent ? 2 : 1) });
  const shape = finding.is_tumour && outline(geometry.rings(finding), "outline");
  return svg("g", { class: `${finding.state} ${finding.kind}` }, shape, (isCurrent || !shape) && dot);
}
