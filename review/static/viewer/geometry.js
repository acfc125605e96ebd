// Where things lie on a slide. Points are level-0 pixels. At zoom 0 a screen pixel is the scanner's finest.

import { address, requestPatiently } from "../server/api.js";

/** A finding is first shown at no more than 20x, so that its surroundings show too. */
const FRAMING_UM = 0.45;
/** A close-up is this many times as wide as its finding, and wide enough to show a spot's surroundings. */
const FIELD_FACTOR = 1.2;
const MIN_FIELD_UM = 200;
/** How much of the viewer a finding may fill. */
const FRAMED_SHARE = 0.94;
const MAX_KEPT = 24;

const kept = new Map();

/** What tells one picture of a slide from another. */
export function identity(slide) {
  return JSON.stringify([slide.name, slide.result_id, slide.source]);
}

export function pictureAddress(path, slide, parameters = {}) {
  return address(`/api/${path}`, { slide: slide.name, result: slide.result_id, ...parameters });
}

/** Resolves to a slide's `Geometry`. One whose file cannot be opened is asked for again each time. */
export function loadGeometry(slide) {
  const key = identity(slide);
  if (!kept.has(key)) kept.set(key, requestGeometry(slide, key));
  if (kept.size > MAX_KEPT) kept.delete(kept.keys().next().value);
  return kept.get(key);
}

async function requestGeometry(slide, key) {
  try {
    const body = await requestPatiently(pictureAddress("geometry", slide), () => kept.has(key));
    const geometry = new Geometry(slide, JSON.parse(await body.text()));
    if (geometry.problem) kept.delete(key);
    return geometry;
  } catch (error) {
    kept.delete(key);
    throw error;
  }
}

export function toLatLng([x, y]) {
  return L.latLng(y, x);
}

class Geometry {
  constructor(slide, described) {
    Object.assign(this, described);
    this.slide = slide;
    this.finestUm = Math.min(...this.spacing_um);
    const [left, top, width, height] = this.bounds;
    const [across, down] = this.spacing_um.map((um) => um / this.finestUm);
    this.crs = { ...L.CRS.Simple, transformation: new L.Transformation(across, -left * across, down, -top * down) };
    this.extent = L.latLngBounds(toLatLng([left, top]), toLatLng([left + width, top + height]));
    this.tissue = L.latLngBounds(this.overview.map(toLatLng));
    /** A dense screen gets tiles of the next finer level, at half the size. */
    this.denseSteps = window.devicePixelRatio >= 1.5 ? 1 : 0;
    this.tileSize = this.tile_px / 2 ** this.denseSteps;
  }

  distanceMm(from, to) {
    const [acrossUm, downUm] = this.spacing_um;
    return Math.hypot((from[0] - to[0]) * acrossUm, (from[1] - to[1]) * downUm) / 1000;
  }

  /** A finding's outline as rings of points. A mark that is only a line has none. */
  rings(finding) {
    return finding.outline ?? this.outlines[finding.id] ?? [];
  }

  /** The box around all that is drawn of a finding. */
  extentOf(finding) {
    const points = [[finding.x, finding.y], ...this.rings(finding).flat(), ...(finding.line ?? [])];
    return L.latLngBounds(points.map(toLatLng));
  }

  /** The square of a close-up that shows a finding whole. */
  fieldAround(finding) {
    const box = this.extentOf(finding);
    const [acrossUm, downUm] = this.spacing_um;
    const longestUm = Math.max((box.getEast() - box.getWest()) * acrossUm, (box.getNorth() - box.getSouth()) * downUm);
    const { lng, lat } = box.getCenter();
    return {
      x: Math.round(lng),
      y: Math.round(lat),
      side_um: Math.ceil(Math.max(MIN_FIELD_UM, FIELD_FACTOR * longestUm)),
    };
  }

  /** The square of a close-up of where a finding scores highest. */
  fieldAtPeak(finding) {
    return { x: finding.x, y: finding.y, side_um: MIN_FIELD_UM };
  }

  /** A field's left, top, width and height. */
  boxOf({ x, y, side_um }) {
    const [width, height] = this.spacing_um.map((um) => side_um / um);
    return [x - width / 2, y - height / 2, width, height];
  }

  /** The centre and zoom that show a finding whole, in a viewer of `size`. With no finding, all the tissue. */
  framing(finding, size) {
    const isPlaced = finding && finding.x !== null;
    const box = isPlaced ? this.extentOf(finding) : this.tissue;
    const span = this.crs.latLngToPoint(box.getNorthEast(), 0).subtract(this.crs.latLngToPoint(box.getSouthWest(), 0));
    const fitting = Math.log2(FRAMED_SHARE * Math.min(size.x / span.x, size.y / span.y));
    // The map zooms in quarter steps.
    if (!isPlaced) return { centre: box.getCenter(), zoom: Math.floor(fitting * 4) / 4 };
    // At a whole zoom, tiles are drawn as they are.
    const closest = Math.min(0, Math.log2(this.finestUm / FRAMING_UM));
    return { centre: box.getCenter(), zoom: Math.floor(Math.min(fitting, closest)) };
  }

  /** The zooms at which the server has tiles. Further out there is the overview; further in they are enlarged. */
  get tileZooms() {
    return { min: -this.max_zoom_out - this.denseSteps, max: -this.denseSteps };
  }

  tileAddress({ x, y, z }) {
    return pictureAddress("tile", this.slide, { zoom_out: -z - this.denseSteps, column: x, row: y });
  }

  /** The addresses of the tiles of a view. */
  tileAddresses({ centre, zoom }, size) {
    const z = Math.min(Math.round(zoom), this.tileZooms.max);
    if (this.problem || z < this.tileZooms.min) return [];
    const middle = this.crs.latLngToPoint(centre, z);
    const reach = size.divideBy(2 * 2 ** (zoom - z));
    const end = this.crs.latLngToPoint(this.extent.getNorthEast(), z);
    const first = middle.subtract(reach).divideBy(this.tileSize).floor();
    const last = middle.add(reach);
    const addresses = [];
    for (let y = Math.max(0, first.y); y * this.tileSize < Math.min(last.y, end.y); y++) {
      for (let x = Math.max(0, first.x); x * this.tileSize < Math.min(last.x, end.x); x++) {
        addresses.push(this.tileAddress({ x, y, z }));
      }
    }
    return addresses;
  }
}
