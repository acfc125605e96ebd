// Dragging on the slide: a straight line to measure, or a freehand outline to mark.

import { element } from "../page/dom.js";
import { toLatLng } from "./geometry.js";
import { edgedLine, label } from "./outlines.js";

const MIN_STEP_PX = 4;
const MAX_POINTS = 2000;
/** Not that of the outlines, which may be switched off. */
const PANE = "tooltipPane";

/** A line with its length, to the micron. */
export function ruler(geometry, ends) {
  const length = element("span.length", null, `${geometry.distanceMm(...ends).toFixed(3)} mm`);
  return L.layerGroup([
    edgedLine(L.polyline, ends.map(toLatLng), "ruler", PANE),
    label(toLatLng(ends[1]), length, PANE),
  ]);
}

export class Drawing {
  #map;
  #geometry;
  #isFreehand;
  #resolve;
  #listening = new AbortController();
  #sketch = L.layerGroup();
  #points = [];
  #lastOnScreen = null;

  /** `done` resolves to the points at level 0, or to null if it is cancelled. */
  constructor(map, geometry, isFreehand) {
    this.#map = map;
    this.#geometry = geometry;
    this.#isFreehand = isFreehand;
    this.done = new Promise((resolve) => (this.#resolve = resolve));

    const surface = map.getContainer();
    const { signal } = this.#listening;
    surface.addEventListener("pointerdown", (event) => this.#begin(event), { signal });
    surface.addEventListener("pointermove", (event) => this.#extend(event), { signal });
    surface.addEventListener("pointerup", () => this.#end(), { signal });
    surface.addEventListener("pointercancel", () => this.finish(null), { signal });
    surface.classList.add("drawing");
    map.dragging.disable();
    this.#sketch.addTo(map);
  }

  finish(points) {
    if (this.#listening.signal.aborted) return;
    this.#listening.abort();
    this.#sketch.remove();
    this.#map.getContainer().classList.remove("drawing");
    this.#map.dragging.enable();
    this.#resolve(points);
  }

  #begin(event) {
    if (event.button !== 0) return;
    this.#map.getContainer().setPointerCapture(event.pointerId);
    this.#points = [this.#pointOf(event)];
    this.#lastOnScreen = L.point(event.clientX, event.clientY);
  }

  #extend(event) {
    if (!this.#points.length) return;
    const onScreen = L.point(event.clientX, event.clientY);
    // A line that has begun follows the pointer exactly.
    const isLineUnderWay = !this.#isFreehand && this.#points.length > 1;
    if (!isLineUnderWay && onScreen.distanceTo(this.#lastOnScreen) < MIN_STEP_PX) return;
    this.#lastOnScreen = onScreen;
    const point = this.#pointOf(event);
    this.#points = this.#isFreehand ? [...this.#points, point] : [this.#points[0], point];
    if (this.#points.length > MAX_POINTS) this.#points = this.#points.filter((_, index) => index % 2 === 0);

    this.#sketch.clearLayers();
    const path = () => edgedLine(L.polyline, this.#points.map(toLatLng), "ruler", PANE);
    this.#sketch.addLayer(this.#isFreehand ? path() : ruler(this.#geometry, this.#points));
  }

  /** A click that went nowhere starts nothing. */
  #end() {
    if (this.#points.length > 1) this.finish(this.#points);
    this.#points = [];
  }

  #pointOf(event) {
    const { lng, lat } = this.#map.mouseEventToLatLng(event);
    return [lng, lat];
  }
}
