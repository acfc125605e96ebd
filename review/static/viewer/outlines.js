// The findings on the slide: outlines, measurements, and names that never cover one another.

import { element } from "../page/dom.js";
import { toLatLng } from "./geometry.js";

/** Further out than this, the names of spots would hide the tissue. */
const MAX_UM_FOR_SPOT_NAMES = 3;
const NAME_PX = { width: 40, height: 22 };
/** Findings are drawn this far beyond the view, as a share of its size. */
const NEARBY_SHARE = 0.25;

/** A line with a dark edge, which shows on any stain. `shape` is `L.polygon` or `L.polyline`. */
export function edgedLine(shape, latLngs, className, pane = "overlayPane") {
  const options = { interactive: false, fill: false, pane };
  return L.featureGroup([shape(latLngs, { ...options, className: "edge" }), shape(latLngs, { ...options, className })]);
}

export function label(latLng, content, pane = "markerPane") {
  const icon = L.divIcon({ html: content, className: "label", iconSize: null });
  return L.marker(latLng, { icon, keyboard: false, interactive: false, pane });
}

/** A slide's nodes, each with its name under it. */
export function nodeOutlines(nodes) {
  const layers = nodes
    .filter((node) => node.outline && node.name)
    .flatMap(({ outline, name }) => {
      const ring = outline.map(toLatLng);
      const bottom = ring.reduce((lowest, point) => (point.lat > lowest.lat ? point : lowest));
      const line = L.polygon(ring, { interactive: false, fill: false, className: "node" });
      return [line, label(bottom, element("span.node-name", null, name))];
    });
  return L.layerGroup(layers);
}

/** A slide can have thousands of findings, so only those near the view are drawn. */
export class Outlines {
  #map;
  #geometry;
  #onChoose;
  #findings = [];
  #currentId = null;
  /** By finding's id, the box around its outline. */
  #extents = new Map();
  /** By finding's id, for those on the map: what it was drawn from, its layers, and its name's label. */
  #drawn = new Map();

  constructor(map, geometry, onChoose) {
    this.#map = map;
    this.#geometry = geometry;
    this.#onChoose = onChoose;
    map.on("move", () => this.#drawNearby());
    map.on("moveend", () => this.#showNames());
  }

  show(findings, currentId) {
    const isDrawn = (finding) => finding.state !== "joined" || finding.id === currentId;
    this.#findings = findings.filter((finding) => finding.x !== null && isDrawn(finding));
    this.#currentId = currentId;
    this.#drawNearby();
    this.#showNames();
  }

  /** Only what has changed is drawn again. */
  #drawNearby() {
    const stale = this.#drawn;
    this.#drawn = new Map();
    for (const finding of this.#nearbyFindings()) {
      const look = JSON.stringify([finding.state, finding.line, finding.size, finding.id === this.#currentId]);
      if (stale.get(finding.id)?.look === look) {
        this.#drawn.set(finding.id, stale.get(finding.id));
        stale.delete(finding.id);
      } else {
        this.#drawn.set(finding.id, { look, ...this.#draw(finding) });
      }
    }
    for (const { layers } of stale.values()) layers.remove();
  }

  #nearbyFindings() {
    if (!this.#findings.length) return [];
    const nearby = this.#map.getBounds().pad(NEARBY_SHARE);
    return this.#findings.filter((finding) => nearby.intersects(this.#extentOf(finding)));
  }

  #extentOf(finding) {
    if (finding.line) return this.#geometry.extentOf(finding);
    if (!this.#extents.has(finding.id)) this.#extents.set(finding.id, this.#geometry.extentOf(finding));
    return this.#extents.get(finding.id);
  }

  #draw(finding) {
    const isCurrent = finding.id === this.#currentId;
    const classes = `${finding.state} ${finding.kind} ${isCurrent ? "current" : ""}`;
    const rings = this.#geometry.rings(finding).map((ring) => ring.map(toLatLng));
    const top = rings
      .flat()
      .reduce(
        (highest, point) => (point.lat < highest.lat ? point : highest),
        toLatLng(finding.line?.[0] ?? [finding.x, finding.y]),
      );
    const name = element("span", { className: `name ${classes}`, title: finding.name }, finding.label);
    name.onclick = () => this.#onChoose(finding.id);
    const layers = L.layerGroup([edgedLine(L.polygon, rings, `outline ${classes}`)]);
    if (finding.line) {
      const ends = finding.line.map(toLatLng);
      layers.addLayer(edgedLine(L.polyline, ends, "ruler"));
      if (isCurrent) {
        const length = element("span.length", null, finding.size);
        layers.addLayer(label(L.latLngBounds(ends).getCenter(), length));
      }
    }
    layers.addTo(this.#map);
    const isMinor = !isCurrent && !finding.is_tumour;
    return { layers, nameLabel: label(top, name), isMinor };
  }

  /** The current finding's name is always shown, and then each that has room, in the gallery's order. */
  #showNames() {
    const taken = [];
    const current = this.#drawn.get(this.#currentId);
    const others = [...this.#drawn.values()].filter((drawn) => drawn !== current);
    const isFar = this.#geometry.finestUm / 2 ** this.#map.getZoom() > MAX_UM_FOR_SPOT_NAMES;
    for (const { layers, nameLabel, isMinor } of current ? [current, ...others] : others) {
      const point = this.#map.project(nameLabel.getLatLng());
      if ((isMinor && isFar) || taken.some((other) => namesOverlap(point, other))) {
        layers.removeLayer(nameLabel);
      } else {
        layers.addLayer(nameLabel);
        taken.push(point);
      }
    }
  }
}

function namesOverlap(one, other) {
  return Math.abs(one.x - other.x) < NAME_PX.width && Math.abs(one.y - other.y) < NAME_PX.height;
}
