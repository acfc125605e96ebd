// The findings on the slide: outlines, measurements, and names that never cover one another.

import { element } from "./dom.js";
import { toLatLng } from "./geometry.js";
import { shortName, size } from "./wording.js";

const NAME_PX = { width: 40, height: 22 };

/** A line with a dark edge, which shows on any stain. `shape` is `L.polygon` or `L.polyline`. */
export function edgedLine(shape, latLngs, className) {
  const options = { interactive: false, fill: false };
  return L.featureGroup([shape(latLngs, { ...options, className: "edge" }), shape(latLngs, { ...options, className })]);
}

export function label(latLng, content) {
  const icon = L.divIcon({ html: content, className: "label", iconSize: null });
  return L.marker(latLng, { icon, keyboard: false, interactive: false });
}

export class Outlines {
  #map;
  #geometry;
  #onChoose;
  /** By finding's id: what it was drawn from, its layers and their extent, and its name's place and element. */
  #drawn = new Map();
  #currentId = null;

  constructor(map, geometry, onChoose) {
    this.#map = map;
    this.#geometry = geometry;
    this.#onChoose = onChoose;
    map.on("zoomend", () => this.#hideCoveredNames());
    map.on("move", () => this.#showNearby());
  }

  /** Only what has changed is drawn again. */
  show(findings, currentId) {
    this.#currentId = currentId;
    const before = this.#drawn;
    this.#drawn = new Map();
    for (const finding of findings.filter((each) => each.x !== null)) {
      const look = JSON.stringify([finding.state, finding.line, finding.id === currentId]);
      if (before.get(finding.id)?.look === look) {
        this.#drawn.set(finding.id, before.get(finding.id));
        before.delete(finding.id);
      } else {
        this.#drawn.set(finding.id, { look, ...this.#draw(finding) });
      }
    }
    for (const { layers } of before.values()) layers.remove();
    this.#hideCoveredNames();
    this.#showNearby();
  }

  /** Hundreds of outlines that are out of sight would still slow every step. */
  #showNearby() {
    if (!this.#drawn.size) return;
    const nearby = this.#map.getBounds().pad(0.25);
    for (const { layers, extent } of this.#drawn.values()) {
      if (nearby.intersects(extent)) layers.addTo(this.#map);
      else layers.remove();
    }
  }

  #draw(finding) {
    const classes = `${finding.state} ${finding.kind} ${finding.id === this.#currentId ? "current" : ""}`;
    const rings = this.#geometry.rings(finding).map((ring) => ring.map(toLatLng));
    const top = rings.flat().reduce((highest, point) => (point.lat < highest.lat ? point : highest));
    const name = element("span", { className: `name ${classes}`, title: finding.name }, shortName(finding));
    name.onclick = () => this.#onChoose(finding.id);
    const layers = L.layerGroup([edgedLine(L.polygon, rings, `outline ${classes}`), label(top, name)]);
    const extent = L.latLngBounds(rings.flat());
    if (finding.line) {
      const ends = finding.line.map(toLatLng);
      extent.extend(L.latLngBounds(ends));
      layers.addLayer(edgedLine(L.polyline, ends, "ruler"));
      if (finding.id === this.#currentId) {
        layers.addLayer(
          label(L.latLngBounds(ends).getCenter(), element("span.length", null, size(finding.diameter_mm))),
        );
      }
    }
    return { layers, extent, top, name };
  }

  /** The current finding's name is always shown, and then each that has room, in the gallery's order. */
  #hideCoveredNames() {
    const taken = [];
    const current = this.#drawn.get(this.#currentId);
    for (const { top, name } of new Set([current, ...this.#drawn.values()].filter(Boolean))) {
      const place = this.#map.project(top);
      const covers = (other) =>
        Math.abs(other.x - place.x) < NAME_PX.width && Math.abs(other.y - place.y) < NAME_PX.height;
      name.hidden = taken.some(covers);
      if (!name.hidden) taken.push(place);
    }
  }
}
