"""A picture of all a slide's tissue. Stored, it lets results be shown when the slide itself is out of reach."""

from pathlib import Path

import numpy as np
from PIL import Image

from sentinode.arrays import Floats
from sentinode.slides.findings.tissue import Thumbnail
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box
from sentinode.system.atomic import replacing

_LONGEST_PX = 1600
# A thumbnail of the tissue that is shorter than this is too coarse to show.
_SHORTEST_PX = 400
_MARGIN = 0.03


def write_overview(path: Path, thumbnail: Thumbnail, scanned: Plane) -> tuple[float, float, float, float]:
    """Write the JPEG, and return its left, top, right and bottom at level 0."""
    corners = _tissue_corners(thumbnail)
    plane = thumbnail.plane
    box = plane.covering(corners)
    if max(box.width, box.height) >= _SHORTEST_PX:
        pixels = thumbnail.pixels[box.slices]
    else:
        plane = _finer_plane(scanned, corners)
        box = plane.covering(corners)
        pixels, _ = plane.read(box)
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_PX, _LONGEST_PX))
    with replacing(path) as scratch:
        image.save(scratch, "JPEG", quality=88)
    left, top, right, bottom = plane.corners_level0(box).ravel().tolist()
    return left, top, right, bottom


def _tissue_corners(thumbnail: Thumbnail) -> Floats:
    plane = thumbnail.plane
    if not thumbnail.tissue.any():
        return plane.corners_level0(Box(0, 0, plane.width, plane.height))
    columns = np.flatnonzero(thumbnail.tissue.any(axis=0))
    rows = np.flatnonzero(thumbnail.tissue.any(axis=1))
    corners = np.array([[columns[0], rows[0]], [columns[-1] + 1, rows[-1] + 1]])
    margin = _MARGIN * np.ptp(corners, axis=0).max()
    top_left, bottom_right = corners
    return plane.to_level0(np.array([top_left - margin, bottom_right + margin]))


def _finer_plane(scanned: Plane, corners_level0: Floats) -> Plane:
    """The scanned plane, halved until the tissue fits. Those are the quickest scales to read."""
    box = scanned.covering(corners_level0)
    factor = 1
    while max(box.width, box.height) > factor * _LONGEST_PX:
        factor *= 2
    return Plane(scanned.slide, scanned.spacing_um * factor) if factor > 1 else scanned
