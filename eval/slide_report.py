"""A slide's report and heat map, and the index of a batch."""

import base64
import io
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from PIL import Image
from scipy.special import expit

from sentinode.arrays import Floats
from sentinode.atomic import replacing, sole_writer, write_file
from sentinode.errors import InputError
from sentinode.eval.pages import render
from sentinode.formats.slide import CATEGORIES, HEAT_MAP, INDEX, REPORT, SlideBatch, SlideResult
from sentinode.serve.slides.lesions import Outlined
from sentinode.serve.slides.outputs import COLOURS
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box
from sentinode.serve.slides.result import Scanned

_OVERVIEW_PX, _CLOSE_UP_PX = 1100, 520
_CLOSE_UPS, _LISTED, _NUMBERED = 6, 200, 20
# About a 20x objective's.
_DETAIL_UM = 0.486
#: Probability, then red, green, blue and opacity: colours that H&E does not have.
_RAMP = np.array([(0.3, 0, 110, 255, 0), (0.55, 0, 190, 230, 100), (0.8, 40, 220, 70, 150), (1, 255, 240, 0, 185)])
_UNSCANNED, _UNREADABLE = (128, 128, 128, 50), (255, 0, 0, 170)


class _View(NamedTuple):
    """A picture of part of the slide."""

    image: Image.Image
    #: [2,2]: the top left and the bottom right.
    corners_level0: Floats

    def place(self, points_level0: Floats) -> Floats:
        """[N,2] places in the picture."""
        low, high = self.corners_level0
        return np.asarray((points_level0 - low) / (high - low) * self.image.size)


def write_report(scanned: Scanned) -> None:
    """Write the slide's `heatmap.png`, and its `report.html`, which needs no other file."""
    overview = _view(scanned, _tissue_corners(scanned), _OVERVIEW_PX)
    heat = _heat(scanned, overview)
    blended = overview.image.copy()
    blended.paste(heat, mask=heat)
    with replacing(scanned.folder / HEAT_MAP) as scratch:
        blended.save(scratch, "PNG", compress_level=1)
    page = render(
        "slide.html",
        result=scanned.result,
        settings=scanned.settings,
        manifest=scanned.manifest,
        overview=_figure(scanned, overview, scanned.lesions[:_LISTED]),
        heat=_uri(heat, "PNG"),
        ramp=_RAMP.tolist(),
        colours=COLOURS,
        close_ups=[_close_up(scanned, each) for each in scanned.lesions[:_CLOSE_UPS]],
        listed=_LISTED,
        numbered=_NUMBERED,
    )
    write_file(scanned.folder / REPORT, page)


def write_index(out: str | Path) -> Path:
    """Write the page that lists a batch: first the slides that were not wholly scanned, then the worst."""
    folder = Path(out)
    with sole_writer(folder):
        batch = SlideBatch.read(folder)
        rows = sorted(
            batch.slides,
            key=lambda row: (row.status == "ok", -CATEGORIES.get(row.category or "", 0), -(row.probability or 0)),
        )
        warnings = {}
        for name in (row.slide for row in rows if row.probability is not None):
            # An earlier slide's folder may have been taken away.
            with suppress(InputError):
                warnings[name] = SlideResult.read(folder / name).warnings
        page = render("slide_index.html", rows=rows, warnings=warnings, settings=batch.made_with, report=REPORT)
        write_file(folder / INDEX, page)
    return folder / INDEX


def _tissue_corners(scanned: Scanned) -> Floats:
    plane, tissue = scanned.thumbnail.plane, scanned.thumbnail.tissue
    if not tissue.any():
        return plane.corners_level0(Box(0, 0, plane.width, plane.height))
    corners = np.column_stack([np.flatnonzero(tissue.any(axis))[[0, -1]] + (0, 1) for axis in (0, 1)])
    return plane.to_level0(corners + np.array([[-0.03], [0.03]]) * np.ptp(corners, axis=0).max())


def _view(scanned: Scanned, corners_level0: Floats, side_px: int) -> _View:
    """That part of the slide, about `side_px` long, from the thumbnail where that is fine enough."""
    plane = scanned.thumbnail.plane
    spacing_um = float((np.ptp(corners_level0, axis=0) * plane.slide.spacing_um).max()) / side_px
    if spacing_um < plane.spacing_um:
        plane = Plane(plane.slide, max(spacing_um, *plane.slide.spacing_um))
        pixels, _ = plane.read(box := plane.covering(corners_level0))
    else:
        pixels = scanned.thumbnail.pixels[(box := plane.covering(corners_level0)).slices]
    image = Image.fromarray(pixels)
    image.thumbnail((side_px + 2, side_px + 2))
    return _View(image, plane.corners_level0(box))


def _heat(scanned: Scanned, view: _View) -> Image.Image:
    """The smoothed scores as an RGBA layer for `view`."""
    grid, scan, (width, height) = scanned.result.grid, scanned.scan, view.image.size
    rows, columns = np.divmod(scan.cells, max(1, grid.columns))
    colours = np.column_stack([np.interp(np.linspace(0, 1, 254), _RAMP[:, 0], part) for part in _RAMP.T[1:]])
    palette = np.vstack([_UNSCANNED, colours, _UNREADABLE]).astype(np.uint8)
    shades = np.where(scan.missed, 255, 1 + 253 * expit(scanned.smooth[rows, columns])).astype(np.uint8)
    # With fewer pixels than cells, each shows its hottest, so that a small lesion does not vanish.
    cell_px = np.diff(view.place(grid.to_level0(np.array([[0, 0], [1, 1]]))), axis=0)[0]
    across, down = np.ceil(1 / cell_px).astype(int)
    pooled = np.zeros((grid.rows // down + 3, grid.columns // across + 3), np.uint8)
    np.maximum.at(pooled, (rows // down + 1, columns // across + 1), shades)
    left, top = view.place(grid.to_level0(np.array([[-0.5, -0.5]])))[0]
    x = np.floor((np.arange(width) + 0.5 - left) / (cell_px[0] * across)).astype(int) + 1
    y = np.floor((np.arange(height) + 0.5 - top) / (cell_px[1] * down)).astype(int) + 1
    layer = palette[pooled[np.ix_(y.clip(0, len(pooled) - 1), x.clip(0, pooled.shape[1] - 1))]]
    return Image.fromarray(layer)


def _close_up(scanned: Scanned, found: Outlined) -> list[dict[str, Any]]:
    """The whole lesion in its surroundings, and its peak at high power."""
    spacing = np.array(scanned.result.grid.spacing_um)
    around = np.array([[-0.5], [0.5]]) / spacing
    bounds, peak = np.reshape(found.outline.bounds, (2, 2)), (found.lesion.x_level0, found.lesion.y_level0)
    side_um = max(1.4 * (np.ptp(bounds, axis=0) * spacing).max(), 2 * _DETAIL_UM * _CLOSE_UP_PX)
    whole = _view(scanned, bounds.mean(axis=0) + around * side_um, _CLOSE_UP_PX)
    detail = _view(scanned, peak + around * _DETAIL_UM * _CLOSE_UP_PX, _CLOSE_UP_PX)
    inset = whole.place(detail.corners_level0).round(1)
    return [
        _figure(scanned, whole, [found]) | {"inset": [*inset[0], *(inset[1] - inset[0])]},
        _figure(scanned, detail, []),
    ]


def _figure(scanned: Scanned, view: _View, lesions: list[Outlined]) -> dict[str, Any]:
    """What the template draws: a picture, outlines with a place for their numbers, and a scale bar."""
    width, height = view.image.size
    width_um = np.ptp(view.corners_level0[:, 0]) * scanned.result.grid.spacing_um[0]
    decade = 10 ** math.floor(math.log10(width_um / 4))
    bar_um = max(step * decade for step in (1, 2, 5) if step * decade <= width_um / 3.99)
    outlines = []
    for lesion, outline in lesions:
        shape = shapely.transform(outline, view.place)
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        path = "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring) + "Z" for ring in rings)
        points = shapely.get_coordinates(shape)
        # Beside the top right of the outline, and within the picture.
        x, y = points[(points[:, 0] - points[:, 1]).argmax()]
        label = min(x + 3, width * 0.97), max(y - 3, height * 0.03)
        outlines.append({"path": path, "label": label, "category": lesion.category})
    return {
        "picture": _uri(view.image, "JPEG"),
        "width": width,
        "height": height,
        "outlines": outlines,
        "bar_share": bar_um / width_um,
        "bar": f"{bar_um / 1000:g} mm" if bar_um >= 1000 else f"{bar_um:g} µm",
    }


def _uri(image: Image.Image, kind: str) -> str:
    image.save(content := io.BytesIO(), kind, quality=88, compress_level=3)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content.getvalue()).decode()}"
