// Leaflet layers: the slide's tiles, and a picture that is stretched over the slide.

import { fill } from "../page/dom.js";
import { toLatLng } from "./geometry.js";
import { load, VISIBLE } from "../server/images.js";

const ANY_ZOOM = { minZoom: -30, maxZoom: 30 };
const PICTURE_TILE_PX = 512;
const HATCH_PX = 16;

export const TissueLayer = L.GridLayer.extend({
  initialize(geometry) {
    this.geometry = geometry;
    L.setOptions(this, {
      ...ANY_ZOOM,
      className: "tissue",
      zIndex: 2,
      tileSize: geometry.tileSize,
      bounds: geometry.extent,
      minZoom: geometry.tileZooms.min - 0.5,
      maxNativeZoom: geometry.tileZooms.max,
      updateWhenZooming: false,
      updateInterval: 80,
    });
  },

  createTile(coordinates, done) {
    const tile = document.createElement("div");
    const finish = (error, image) => {
      // A tile that Leaflet has dropped would take its replacement's picture, and mark it as loaded.
      if (!tile.isConnected) return;
      fill(tile, image);
      done(error, tile);
    };
    const loading = load(this.geometry.tileAddress(coordinates), VISIBLE, () => tile.isConnected);
    loading.then((image) => finish(null, image), finish);
    return tile;
  },
});

/**
 * `corners` are the picture's at level 0. A layer that `isHatched` shows stripes wherever the picture is opaque.
 * A tile is not drawn if `isCovered` says that nobody would see it.
 */
export const PictureLayer = L.GridLayer.extend({
  initialize(picture, corners, options) {
    this.picture = picture;
    this.corners = corners.map(toLatLng);
    L.setOptions(this, { ...ANY_ZOOM, tileSize: PICTURE_TILE_PX, bounds: L.latLngBounds(this.corners), ...options });
  },

  createTile(coordinates) {
    const origin = coordinates.scaleBy(this.getTileSize());
    const [start, end] = this.corners.map((corner) => this._map.project(corner, coordinates.z).subtract(origin));
    const enlargement = (end.x - start.x) / this.picture.width;
    const { isCovered, isHatched, tileSize } = this.options;
    if (isCovered?.(coordinates) || (isHatched && this._isEmpty(start, end))) return document.createElement("div");
    // A picture that is much enlarged has no detail to lose on a smaller canvas.
    const shrinking = enlargement > 8 && !isHatched ? 4 : 1;
    const canvas = document.createElement("canvas");
    canvas.width = canvas.height = tileSize / shrinking;

    const pen = canvas.getContext("2d");
    pen.scale(1 / shrinking, 1 / shrinking);
    pen.imageSmoothingEnabled = !isHatched || enlargement < 1;
    pen.imageSmoothingQuality = enlargement < 1 ? "high" : "low";
    pen.drawImage(this.picture, start.x, start.y, end.x - start.x, end.y - start.y);
    if (isHatched) {
      pen.globalCompositeOperation = "source-in";
      pen.fillStyle = pen.createPattern(stripes(), "repeat");
      pen.fillRect(0, 0, tileSize, tileSize);
    }
    return canvas;
  },

  /** Whether the picture is transparent all over a tile. Most tiles are, and then cost nothing to draw. */
  _isEmpty(start, end) {
    const enlargement = end.subtract(start).unscaleBy(L.point(this.picture.width, this.picture.height));
    if (enlargement.x < 2) return false;
    if (!this._pen) {
      this._pen = new OffscreenCanvas(this.picture.width, this.picture.height).getContext("2d", {
        willReadFrequently: true,
      });
      this._pen.drawImage(this.picture, 0, 0);
    }
    const corner = start.multiplyBy(-1).unscaleBy(enlargement).floor();
    const size = this.getTileSize().unscaleBy(enlargement).ceil();
    return this._pen.getImageData(corner.x, corner.y, size.x + 1, size.y + 1).data.every((value) => value === 0);
  },
});

function stripes() {
  const canvas = new OffscreenCanvas(HATCH_PX, HATCH_PX);
  const pen = canvas.getContext("2d");
  pen.fillStyle = "rgb(20 30 50 / 0.14)";
  pen.fillRect(0, 0, HATCH_PX, HATCH_PX);
  for (const offset of [-HATCH_PX, 0, HATCH_PX]) {
    pen.moveTo(offset, HATCH_PX);
    pen.lineTo(offset + HATCH_PX, 0);
  }
  // Dark within light, to show on glass and on tissue.
  pen.lineCap = "square";
  pen.strokeStyle = "rgb(255 255 255 / 0.55)";
  pen.lineWidth = 3.5;
  pen.stroke();
  pen.strokeStyle = "rgb(20 30 50 / 0.8)";
  pen.lineWidth = 1.25;
  pen.stroke();
  return canvas;
}
