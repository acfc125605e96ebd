"""The static pages: a slide's report and heat map, and the index of a folder of results."""

import io
import math
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely
from PIL import Image

from sentinode.arrays import Floats
from sentinode.data_uris import image_uri
from sentinode.errors import InputError
from sentinode.eval.pages import render
from sentinode.eval.slide_report.markers import place_markers
from sentinode.eval.slide_report.pictures import HEAT_RAMP, HeatMap, View, read_view
from sentinode.formats.slide import HEAT_MAP, INDEX, REPORT, Lesion, Spot
from sentinode.slides.findings.spots import MAX_SUSPICIOUS_SPOTS
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.atomic import write_file
from sentinode.system.machine import usable_cores

_OVERVIEW_PX = 1000
_CLOSE_UP_PX = 320
#: About the field of a 20x objective's centre.
_DETAIL_UM = 195
#: A finding's surroundings are this many times as wide as it is, and no narrower than this.
_SURROUNDINGS_FACTOR = 1.3
_MIN_SURROUNDINGS_UM = 580
#: As shares of the map's longer side: a marker's width and height, and the least room for markers.
_MARKER_SIZE = np.array([0.038, 0.021])
_MIN_MARKER_AREA = np.array([0.8, 0.2])
#: The longest that a scale bar may be, as a share of its picture's width.
_MAX_BAR_SHARE = 0.4


class _Quota(NamedTuple):
    """The most lesions, and the most other spots, that get something."""

    lesions: int
    spots: int


_CLOSE_UPS = _Quota(lesions=40, spots=5)
_MARKERS = _Quota(lesions=40, spots=10)
_TABLE_ROWS = _Quota(lesions=300, spots=100)


@dataclass(frozen=True)
class _Finding:
    """A lesion, or a spot that is not in one."""

    #: `L` and its number in `lesions.csv`, or `S` and its rank in `spots.csv`.
    label: str
    spot: Spot
    #: In `spots.csv`.
    rank: int
    lesion: Lesion | None = None
    outline: shapely.Geometry | None = None

    @property
    def peak_level0(self) -> Floats:
        return np.array([self.spot.x_level0, self.spot.y_level0], float)

    @property
    def extent_level0(self) -> Floats:
        """[2,2]: the top left and bottom right of its outline, or its peak twice."""
        if self.outline is None:
            return np.array([self.peak_level0, self.peak_level0])
        return np.reshape(self.outline.bounds, (2, 2))


def write_report(slide: StoredSlide) -> None:
    """Write a scanned slide's `heatmap.png`, and its `report.html`, which needs no other file.

    Close-ups come from the slide's file or, if that has gone, from the stored overview.
    """
    findings = _findings_of(slide)
    heat_map = HeatMap(slide.maps(), slide.grid)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(slide.open_slide())
        except InputError:
            file = None
        whole = _whole_slide(slide, file)
        overview = whole.shrunk(_OVERVIEW_PX)
        layer = heat_map.layer(overview)
        # Decoding and encoding pictures is most of the time, and releases the GIL.
        with ThreadPoolExecutor(usable_cores()) as pool:
            heat_map_png = pool.submit(_blended_png, overview.image, layer)
            close_up_of = partial(_close_up, slide, file or whole, heat_map)
            close_ups = pool.map(close_up_of, _first_of_each(findings, _CLOSE_UPS))

    write_file(slide.folder / HEAT_MAP, heat_map_png.result())
    listed = _first_of_each(findings, _TABLE_ROWS)
    page = render(
        "slide.html",
        name=slide.name,
        result=slide.result,
        findings=listed,
        unlisted=len(findings) - len(listed),
        suspicious_spots=sum(spot.kind == "suspicious" for spot in slide.spots),
        spots_found=slide.result.spots_found,
        most_spots=MAX_SUSPICIOUS_SPOTS,
        overview=_figure(slide, overview, layer, listed),
        markers=_markers(overview, listed),
        close_ups=list(close_ups),
        file_is_gone=file is None,
        ramp=HEAT_RAMP,
        index=INDEX,
    )
    write_file(slide.folder / REPORT, page)


def _findings_of(slide: StoredSlide) -> list[_Finding]:
    """The lesions, longest first, and then the other spots by rank."""
    lesions, spots = [], []
    for rank, spot in enumerate(slide.spots, 1):
        if spot.lesion is None:
            spots.append(_Finding(f"S{rank}", spot, rank))
        else:
            index = spot.lesion - 1
            lesions.append(_Finding(f"L{spot.lesion}", spot, rank, slide.result.lesions[index], slide.outlines[index]))
    # Release 0.1.0 did not number its lesions by length.
    lesions.sort(key=lambda finding: (-(finding.spot.diameter_mm or 0), finding.spot.lesion))
    return lesions + spots


def _first_of_each(findings: list[_Finding], quota: _Quota) -> list[_Finding]:
    """The first lesions and the first other spots, and always the spot of rank 1."""
    lesion_ranks = [finding.rank for finding in findings if finding.lesion]
    spot_ranks = [finding.rank for finding in findings if not finding.lesion]
    ranks = {1, *lesion_ranks[: quota.lesions], *spot_ranks[: quota.spots]}
    return [finding for finding in findings if finding.rank in ranks]


def _whole_slide(slide: StoredSlide, file: Slide | None) -> View:
    """The stored overview, or else one read from the file, or else a blank."""
    stored = slide.overview()
    if stored:
        return View(*stored)
    corners = _bounds_level0(slide)
    if file:
        return read_view(file, corners, _OVERVIEW_PX)
    sides = np.ptp(corners, axis=0)
    width, height = np.ceil(sides / sides.max() * _OVERVIEW_PX).astype(int)
    return View(Image.new("RGB", (width, height), "white"), corners)


def _bounds_level0(slide: StoredSlide) -> Floats:
    """[2,2]: the top left and bottom right of the scanned part of the slide."""
    x, y, width, height = slide.grid.bounds_level0
    return np.array([[x, y], [x + width, y + height]], float)


def _blended_png(picture: Image.Image, layer: Image.Image) -> bytes:
    colours = layer.convert("RGBA")
    blended = picture.copy()
    blended.paste(colours, mask=colours)
    content = io.BytesIO()
    # Tissue has few repeats to find, so looking only for runs is quicker and no larger.
    blended.save(content, "png", compress_level=1, compress_type=zlib.Z_RLE)
    return content.getvalue()


def _close_up(slide: StoredSlide, source: Slide | View, heat_map: HeatMap, finding: _Finding) -> dict[str, Any]:
    """The finding in its surroundings with the heat map, and its peak at high power with nothing over it."""
    spacing_um = np.array(slide.grid.spacing_um)
    slide_start, slide_end = _bounds_level0(slide)

    def view_around(centre_level0: Floats, side_um: float) -> View:
        half_side = side_um / spacing_um / 2
        # Near the slide's edge the view moves inwards, and so stays square.
        centre = np.minimum(centre_level0, slide_end - half_side)
        centre = np.maximum(centre, slide_start + half_side)
        corners = np.array([centre - half_side, centre + half_side])
        if isinstance(source, View):
            return source.cropped(corners).shrunk(_CLOSE_UP_PX)
        return read_view(source, corners, _CLOSE_UP_PX)

    extent = finding.extent_level0
    extent_um = float((np.ptp(extent, axis=0) * spacing_um).max())
    surroundings = view_around(extent.mean(axis=0), max(_SURROUNDINGS_FACTOR * extent_um, _MIN_SURROUNDINGS_UM))
    detail = view_around(finding.peak_level0, _DETAIL_UM)
    top_left, bottom_right = surroundings.to_pixels(detail.corners_level0).round(1)
    return {
        "finding": finding,
        "surroundings": _figure(slide, surroundings, heat_map.layer(surroundings), [finding]),
        "detail": _figure(slide, detail, None, []),
        "inset": [*top_left, *(bottom_right - top_left)],
    }


def _figure(slide: StoredSlide, view: View, layer: Image.Image | None, outlined: Sequence[_Finding]) -> dict[str, Any]:
    """What the template draws: a picture, its heat map, outlines and a scale bar."""
    width, height = view.image.size
    width_um, _ = (np.ptp(view.corners_level0, axis=0) * slide.grid.spacing_um).tolist()
    bar_um = _round_length(_MAX_BAR_SHARE * width_um)
    return {
        "picture": image_uri(view.image, "jpeg", quality=85),
        "heat": None if layer is None else image_uri(layer, compress_level=1),
        "width": width,
        "height": height,
        "outlines": "".join(_svg_path(finding.outline, view) for finding in outlined if finding.outline),
        "bar_share": bar_um / width_um,
        "bar": f"{bar_um / 1000:g} mm" if bar_um >= 1000 else f"{bar_um:g} µm",
    }


def _round_length(most: float) -> float:
    """The largest of 1, 2, 5, 10, 20 and so on that is no more than `most`."""
    decade = 10.0 ** math.floor(math.log10(most))
    return max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= most)


def _svg_path(outline: shapely.Geometry, view: View) -> str:
    shape = shapely.transform(outline, view.to_pixels).simplify(0.3)
    path = ""
    for ring in shapely.get_rings(shapely.get_parts(shape)):
        points = shapely.get_coordinates(ring).tolist()
        path += "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + "Z"
    return path


def _markers(overview: View, findings: list[_Finding]) -> dict[str, Any]:
    """A numbered marker for the first findings, each with a line to its peak."""
    marked = _first_of_each(findings, _MARKERS)
    size = np.array(overview.image.size)
    marker_size = _MARKER_SIZE * size.max()
    # A narrow map has room for markers beside it, and a flat one is given some above and below.
    margin = np.maximum(0, size.max() * _MIN_MARKER_AREA - size) / 2
    peaks = overview.to_pixels(np.reshape([finding.peak_level0 for finding in marked], (-1, 2)))
    extents = overview.to_pixels(np.reshape([finding.extent_level0 for finding in marked], (-1, 2, 2)))
    centres = place_markers(peaks, extents, marker_size, np.array([-margin, size + margin]))
    placed = [
        {"finding": finding, "peak": peak.round(1), "centre": centre.round(1)}
        for finding, peak, centre in zip(marked, peaks, centres, strict=True)
        if not np.isnan(centre).any()
    ]
    width, height = marker_size.round(1)
    return {"width": width, "height": height, "margin": margin, "placed": placed}
