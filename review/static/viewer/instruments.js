// What tells a reader where they are: the overview with the field of view on it, and the scale bar.

import { element } from "../page/dom.js";

const OVERVIEW_PX = 190;
const MAX_BAR_PX = 140;

/** Clicking or dragging on it moves the view. Pictures are added with `paint`, as they come. */
export class Overview {
  #canvas = element("canvas");
  #field = element("div.field");
  #geometry;

  constructor(map, geometry) {
    this.#geometry = geometry;
    const [[left, top], [right, bottom]] = geometry.overview;
    const sizeUm = [(right - left) * geometry.spacing_um[0], (bottom - top) * geometry.spacing_um[1]];
    const [width, height] = sizeUm.map((um) => Math.max(1, Math.round((OVERVIEW_PX * um) / Math.max(...sizeUm))));
    Object.assign(this.#canvas, { width: 2 * width, height: 2 * height });
    this.element = element("div.overview", { title: "Overview, with the heat map" }, this.#canvas, this.#field);
    Object.assign(this.element.style, { width: `${width}px`, height: `${height}px` });

    const moveView = (event) => {
      if (event.buttons !== 1) return;
      const box = this.element.getBoundingClientRect();
      const x = left + ((right - left) * (event.clientX - box.left)) / box.width;
      const y = top + ((bottom - top) * (event.clientY - box.top)) / box.height;
      map.panTo([y, x], { animate: false });
    };
    this.element.onpointerdown = this.element.onpointermove = moveView;
    map.on("move zoom viewreset", () => this.#showField(map.getBounds()));
  }

  /** Draw a picture that has these corners at level 0, over or under what is there. */
  paint(picture, corners, { isUnder }) {
    const [start, end] = corners.map((corner) => this.#shares(corner));
    const { width, height } = this.#canvas;
    const pen = this.#canvas.getContext("2d");
    pen.globalCompositeOperation = isUnder ? "destination-over" : "source-over";
    pen.imageSmoothingQuality = "high";
    pen.drawImage(picture, start.x * width, start.y * height, (end.x - start.x) * width, (end.y - start.y) * height);
  }

  /** How far across and down the overview a point is, from 0 to 1. */
  #shares([x, y]) {
    const [[left, top], [right, bottom]] = this.#geometry.overview;
    return { x: (x - left) / (right - left), y: (y - top) / (bottom - top) };
  }

  #showField(view) {
    const start = this.#shares([view.getWest(), view.getSouth()]);
    const end = this.#shares([view.getEast(), view.getNorth()]);
    Object.assign(this.#field.style, {
      left: `${50 * (start.x + end.x)}%`,
      top: `${50 * (start.y + end.y)}%`,
      width: `${100 * (end.x - start.x)}%`,
      height: `${100 * (end.y - start.y)}%`,
    });
  }
}

/** A bar of a round length, and the objective that would show as much detail: 40x is 0.25 um a pixel. */
export function scaleBar(map, geometry) {
  const bar = element("span.scale-bar");
  const objective = element("b");
  map.on("zoom viewreset", () => {
    const pixelUm = geometry.finestUm / 2 ** map.getZoom();
    const decade = 10 ** Math.floor(Math.log10(MAX_BAR_PX * pixelUm));
    const lengthUm = [5, 2, 1].map((step) => step * decade).find((um) => um <= MAX_BAR_PX * pixelUm);
    bar.style.width = `${lengthUm / pixelUm}px`;
    bar.textContent = lengthUm >= 1000 ? `${lengthUm / 1000} mm` : `${lengthUm} µm`;
    objective.textContent = `${Number((10 / pixelUm).toPrecision(2))}×`;
  });
  return element("div.scale", null, objective, bar);
}
