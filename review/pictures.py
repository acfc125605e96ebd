"""Pictures of a whole slide and of a finding, and the layers that lie over them."""

import io
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sentinode.arrays import Floats, Pixels
from sentinode.cases.entries import Point
from sentinode.cases.shapes import model_outlines, rings
from sentinode.causes import cause_of
from sentinode.errors import InputError
from sentinode.review.tiles import TILE_PX, OpenSlides
from sentinode.slides.findings.window_scores import WindowMaps
from sentinode.slides.results.stored import StoredSlide

OVERVIEW_PX = 2048
_MAX_LAYER_PX = 4096
#: In the narrowest field, that is the detail of a 20x lens.
CLOSE_UP_PX = 400
#: Probability, then red, green, blue and opacity. H&E has none of these colours.
_HEAT_COLOURS = np.array(
    [
        [0.00, 0, 150, 255, 0],
        [0.15, 0, 150, 255, 0],
        [0.40, 0, 190, 220, 110],
        [0.65, 255, 225, 0, 150],
        [1.00, 255, 90, 0, 175],
    ]
)
_TRANSPARENT_AND_OPAQUE = np.array([[0, 0, 0, 0], [0, 0, 0, 255]])


class PlacedPicture(NamedTuple):
    """A picture, and its [2,2] top left and bottom right at level 0."""

    pixels: Pixels
    corners_level0: Floats


def geometry_view(stored: StoredSlide, slides: OpenSlides) -> dict[str, Any]:
    """What the viewer needs to place a result's tiles, layers and outlines, and why its file cannot be shown."""
    grid = stored.grid
    has_overview = stored.result.overview_level0 is not None
    view: dict[str, Any] = {
        "bounds": grid.bounds_level0,
        "spacing_um": grid.spacing_um,
        "tile_px": TILE_PX,
        "overview": _overview_corners(stored).tolist(),
        "layers": _layer_corners(stored).tolist() if stored.result.is_scanned else None,
        "has_unjudged": bool(stored.result.summary.missed_mm2),
        "outlines": {id_: rings(outline) for id_, outline in model_outlines(stored).items()},
    }
    try:
        tiled = slides.open(stored, try_again=True)
    except InputError as error:
        return view | {"problem": cause_of(error).for_page(), "has_overview": has_overview}
    # Beyond this the viewer has the overview, which for release 0.1.0's results is made from the file.
    return view | {"max_zoom_out": tiled.max_quick_zoom_out, "is_dicom": tiled.slide.dicom_header is not None}


def _overview_corners(stored: StoredSlide) -> Floats:
    if stored.result.overview_level0 is not None:
        return np.reshape(stored.result.overview_level0, (2, 2))
    left, top, width, height = stored.grid.bounds_level0
    return np.array([[left, top], [left + width, top + height]], float)


def overview(stored: StoredSlide, slides: OpenSlides, max_side_px: int = OVERVIEW_PX) -> PlacedPicture:
    """All the tissue: the stored picture if there is one, since it outlives the slide's file."""
    corners = _overview_corners(stored)
    stored_overview = stored.overview()
    if stored_overview is not None:
        image, _ = stored_overview
        image.thumbnail((max_side_px, max_side_px))
        return PlacedPicture(np.asarray(image), corners)
    size_um = np.ptp(corners, axis=0) * stored.grid.spacing_um
    spacing_um = max(size_um.max() / max_side_px, *stored.grid.spacing_um)
    width, height = np.maximum(1, (size_um / spacing_um).round()).astype(int).tolist()
    return PlacedPicture(slides.open(stored).picture(corners[0], spacing_um, width, height), corners)


def close_up(
    stored: StoredSlide, slides: OpenSlides, centre_level0: Point, field_um: float, side_px: int = CLOSE_UP_PX
) -> PlacedPicture:
    """A square of the slide, from its file."""
    corners = _square(stored, centre_level0, field_um)
    return PlacedPicture(slides.open(stored).picture(corners[0], field_um / side_px, side_px, side_px), corners)


def _square(stored: StoredSlide, centre_level0: Point, field_um: float) -> Floats:
    reach_level0 = field_um / 2 / np.array(stored.grid.spacing_um)
    return np.array([centre_level0 - reach_level0, centre_level0 + reach_level0])


def cut_from_overview(stored: StoredSlide, slides: OpenSlides, centre_level0: Point, field_um: float) -> PlacedPicture:
    """What stands in for a close-up once the slide's file has moved. No cell can be judged on it."""
    corners = _square(stored, centre_level0, field_um)
    whole = overview(stored, slides)
    top_left, bottom_right = whole.corners_level0
    image = Image.fromarray(whole.pixels)
    box = (corners - top_left) / (bottom_right - top_left) * image.size
    cut = image.transform(
        (CLOSE_UP_PX, CLOSE_UP_PX),
        Image.Transform.EXTENT,
        box.ravel().tolist(),
        Image.Resampling.BICUBIC,
        fillcolor="white",
    )
    return PlacedPicture(np.asarray(cut), corners)


def heat_layer(stored: StoredSlide) -> bytes:
    """The windows' probabilities as a PNG, a pixel for each."""
    levels = (np.nan_to_num(_maps(stored).probability) * 255).round().astype(np.uint8)
    probabilities = np.linspace(0, 1, 256)
    stops, *channels = _HEAT_COLOURS.T
    palette = np.column_stack([np.interp(probabilities, stops, channel) for channel in channels])
    return _png(_pooled(levels, _pooling(stored)), palette)


def unjudged_layer(stored: StoredSlide) -> bytes:
    """A PNG that is opaque where the model could not judge the tissue."""
    unjudged = (_maps(stored).unjudged > 0).astype(np.uint8)
    return _png(_pooled(unjudged, _pooling(stored)), _TRANSPARENT_AND_OPAQUE)


def _maps(stored: StoredSlide) -> WindowMaps:
    # From a copy, or the slide would keep its scores in memory for as long as it is in use.
    return replace(stored).maps()


def _pooling(stored: StoredSlide) -> int:
    """How many windows lie along a side of a layer's pixel."""
    return max(1, math.ceil(max(stored.grid.rows, stored.grid.columns) / _MAX_LAYER_PX))


def _layer_corners(stored: StoredSlide) -> Floats:
    grid, pooling = stored.grid, _pooling(stored)
    cells = np.ceil(np.array([grid.columns, grid.rows]) / pooling) * pooling
    return grid.to_level0(np.array([[0, 0], cells]) - 0.5)


def _pooled(levels: Pixels, pooling: int) -> Pixels:
    """The highest of each block, so that one hot window is never averaged away."""
    if not levels.size:
        return np.zeros((1, 1), np.uint8)
    for axis in (0, 1):
        levels = np.maximum.reduceat(levels, np.arange(0, levels.shape[axis], pooling), axis)
    return levels


def _png(levels: Pixels, palette: Floats) -> bytes:
    image = Image.fromarray(levels)
    image.putpalette(palette.round().astype(np.uint8).tobytes(), "RGBA")
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()
