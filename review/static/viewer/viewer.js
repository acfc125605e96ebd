// One slide on a Leaflet map, with its layers.

import { element, fill } from "../page/dom.js";
import { Drawing, ruler } from "./drawing.js";
import { pictureAddress, toLatLng } from "./geometry.js";
import { isAtHand, load, NEXT, VISIBLE } from "../server/images.js";
import { Overview, scaleBar } from "./instruments.js";
import { PictureLayer, TissueLayer } from "./layers.js";
import { nodeOutlines, Outlines } from "./outlines.js";

const MAX_ZOOM = 2;

export class Viewer {
  #map;
  #tissue = null;
  #outlines;
  #overview;
  #resizing;
  #onProblem;
  #drawing = null;
  #ruler = null;
  #nodes = null;
  #nodesDrawnFrom = null;
  #isClosed = false;
  #zoomBeforeDetail = -2;
  #nextFrame = null;
  /** The heat map and the unjudged tissue, once they have come. */
  #layers = {};
  #switches = {};

  /** `onProblem` gets a sentence when a picture cannot be loaded. */
  constructor(container, geometry, { onChoose, onProblem }) {
    this.geometry = geometry;
    this.container = container;
    this.#onProblem = onProblem;
    const surface = element("div.surface");
    fill(container, surface);
    this.#map = L.map(surface, {
      crs: geometry.crs,
      minZoom: Math.min(0, geometry.framing(null, this.size).zoom) - 2,
      maxZoom: MAX_ZOOM,
      maxBounds: geometry.extent.pad(1),
      zoomSnap: 0.25,
      wheelPxPerZoomLevel: 90,
      wheelDebounceTime: 15,
      zoomControl: false,
      attributionControl: false,
      keyboard: false,
      fadeAnimation: false,
    });
    this.#map.on("zoom viewreset", () => container.classList.toggle("between-zooms", this.#map.getZoom() % 1 !== 0));
    this.#overview = new Overview(this.#map, geometry);
    container.append(this.#overview.element, scaleBar(this.#map, geometry));
    this.#resizing = new ResizeObserver(() => this.#map.invalidateSize());
    this.#resizing.observe(surface);
    this.#outlines = new Outlines(this.#map, geometry, onChoose);
    if (!geometry.problem) this.#addTissue();
    this.#addPictures();
  }

  get size() {
    return L.point(Math.max(1, this.container.clientWidth), Math.max(1, this.container.clientHeight));
  }

  close() {
    this.#isClosed = true;
    this.cancelDrawing();
    this.#resizing.disconnect();
    // Leaflet ends a zoom on a timer, which fails on a map that is gone.
    const map = this.#map;
    map.getContainer().remove();
    setTimeout(() => map.remove(), 500);
  }

  #addTissue() {
    this.#tissue = new TissueLayer(this.geometry).addTo(this.#map);
    this.#tissue.on("loading load", () => this.#showBusy());
    this.#tissue.on("tileerror", ({ error }) => {
      // 404 is a tile that only touches the slide's edge.
      if (error.status !== 404) this.#report("Part of the slide", error);
    });
  }

  #addPictures() {
    const { geometry } = this;
    if (!geometry.problem || geometry.has_overview) {
      this.#load("overview", "The overview", VISIBLE, (picture) => {
        // It stands in for the tiles that have yet to come.
        const isCovered = (coordinates) => this.#tissue !== null && isAtHand(geometry.tileAddress(coordinates));
        const options = { zIndex: 1, tileSize: geometry.tileSize, isCovered };
        new PictureLayer(picture, geometry.overview, options).addTo(this.#map);
        this.#overview.paint(picture, geometry.overview, { isUnder: true });
      });
    }
    if (!geometry.layers) return;
    this.#load("heat", "The heat map", NEXT, (picture) => {
      this.#layers.heat = new PictureLayer(picture, geometry.layers, { zIndex: 3, className: "overlay heat" });
      this.#overview.paint(picture, geometry.layers, { isUnder: false });
    });
    if (geometry.has_unjudged) {
      this.#load("unjudged", "The unjudged tissue", NEXT, (picture) => {
        const options = { zIndex: 4, className: "overlay unjudged", isHatched: true };
        this.#layers.unjudged = new PictureLayer(picture, geometry.layers, options);
      });
    }
  }

  async #load(path, name, priority, use) {
    let picture;
    try {
      picture = await load(pictureAddress(path, this.geometry.slide), priority);
    } catch (error) {
      return this.#report(name, error);
    }
    if (this.#isClosed) return;
    use(picture);
    this.showLayers(this.#switches);
  }

  #report(name, error) {
    if (!this.#isClosed) this.#onProblem(`${name} could not be loaded. ${error.message}`);
  }

  #showBusy() {
    if (!this.#isClosed) this.container.setAttribute("aria-busy", Boolean(this.#tissue?.isLoading()));
  }

  /** `switches` says which of heat, unjudged and outlines are on. */
  showLayers(switches) {
    this.#switches = switches;
    this.container.classList.toggle("no-outlines", !switches.outlines);
    for (const [name, layer] of Object.entries(this.#layers)) {
      if (switches[name]) layer.addTo(this.#map);
      else layer.remove();
    }
  }

  showFindings({ findings, nodes }, currentId) {
    this.#outlines.show(findings, currentId);
    const drawnFrom = JSON.stringify(nodes.map((node) => node.name));
    if (drawnFrom === this.#nodesDrawnFrom) return;
    this.#nodesDrawnFrom = drawnFrom;
    this.#nodes?.remove();
    this.#nodes = nodeOutlines(nodes).addTo(this.#map);
  }

  /** Move and zoom with another slide's viewer. Two sections never lie alike, so dragging this one lines them up. */
  follow(leader) {
    let shiftUm = L.point(0, 0);
    const keepUp = () => {
      const zoom = leader.#map.getZoom() + Math.log2(this.geometry.finestUm / leader.geometry.finestUm);
      const { x, y } = leader.#offsetUm.add(shiftUm).unscaleBy(L.point(this.geometry.spacing_um));
      const middle = this.geometry.tissue.getCenter();
      this.#map.setView([middle.lat + y, middle.lng + x], zoom, { animate: false });
    };
    const lineUp = () => (shiftUm = this.#offsetUm.subtract(leader.#offsetUm));
    leader.#map.on("move moveend", keepUp);
    this.#map.on("drag", lineUp).on("unload", () => leader.#map.off("move moveend", keepUp));
    keepUp();
  }

  /** From the middle of the tissue to the middle of the view. */
  get #offsetUm() {
    const [view, middle] = [this.#map.getCenter(), this.geometry.tissue.getCenter()];
    return L.point(view.lng - middle.lng, view.lat - middle.lat).scaleBy(L.point(this.geometry.spacing_um));
  }

  /** Whether a finding's own tissue is in view, and about as large as when it is framed, or larger. */
  shows(finding) {
    if (finding.x === null || this.#tissue === null || this.#tissue.isLoading()) return false;
    const isNear = this.#map.getZoom() >= this.geometry.framing(finding, this.size).zoom - 1;
    return isNear && this.#map.getBounds().intersects(this.geometry.extentOf(finding));
  }

  /** Go straight to a finding, or with none to all the tissue. Flying there would only keep the reader waiting. */
  frame(finding) {
    const { centre, zoom } = this.geometry.framing(finding, this.size);
    this.#jump(centre, zoom);
  }

  /** Show the middle of the view at the scanner's full resolution, or go back out. It never moves over the slide. */
  toggleDetail() {
    const zoom = this.#map.getZoom();
    if (zoom < 0) this.#zoomBeforeDetail = zoom;
    this.#jump(this.#map.getCenter(), zoom < 0 ? 0 : this.#zoomBeforeDetail);
  }

  showPeak(finding) {
    if (finding && finding.x !== null) this.#jump(toLatLng([finding.x, finding.y]), 0);
  }

  #jump(centre, zoom) {
    // A zoom that is under way would end at its own goal, and leave the reader looking at the wrong finding.
    if (this.#map._animatingZoom) this.#map._onZoomTransitionEnd();
    this.#map.setView(centre, zoom, { reset: true });
    this.#showBusy();
    // So would one that was asked for just now, and only starts with the next frame.
    cancelAnimationFrame(this.#nextFrame);
    this.#nextFrame = requestAnimationFrame(() => this.#map._animatingZoom && this.#jump(centre, zoom));
  }

  zoomBy(steps) {
    this.#map.setZoom(Math.round(this.#map.getZoom()) + steps);
  }

  /** Move by shares of the field of view. */
  panBy(across, down) {
    this.#map.panBy([across * this.size.x, down * this.size.y], { duration: 0.15 });
  }

  /** Resolves to the points that the reviewer drags, or to null. */
  draw(isFreehand) {
    this.cancelDrawing();
    this.#drawing = new Drawing(this.#map, this.geometry, isFreehand);
    return this.#drawing.done;
  }

  /** It stays until the next drawing, or the next finding. */
  showRuler(ends) {
    this.#ruler = ruler(this.geometry, ends).addTo(this.#map);
  }

  /** Returns whether there was a drawing or a ruler. */
  cancelDrawing() {
    const hadAny = Boolean(this.#ruler) || this.container.querySelector(".drawing") !== null;
    this.#drawing?.finish(null);
    this.#ruler?.remove();
    this.#ruler = null;
    return hadAny;
  }
}
