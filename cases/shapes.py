"""The shapes of findings: the model's outlines, and what reviewers draw. All are at level 0."""

from collections.abc import Sequence

import numpy as np
import shapely

from sentinode.cases.entries import Finding, Measurement, Point
from sentinode.cases.reviewed_slide import lesion_id, lesion_number
from sentinode.formats.slide import Grid
from sentinode.slides.results.stored import StoredSlide

#: A path that encloses less than this share of the square of its length is a line.
_MIN_ENCLOSED = 0.005


def model_outlines(stored: StoredSlide) -> dict[str, shapely.Geometry]:
    """The outline of each of the result's lesions, by its finding's id."""
    outlines = stored.outlines if stored.result.lesions else []
    return {lesion_id(stored.result.result_id, number): outline for number, outline in enumerate(outlines, 1)}


def outline_of(finding: Finding, stored: StoredSlide) -> shapely.Geometry | None:
    """A finding's outline, if it has one."""
    if finding.outline is not None:
        # Rounding its points may have made it touch itself.
        return shapely.make_valid(shapely.from_wkt(finding.outline), method="structure", keep_collapsed=False)
    if finding.kind == "lesion" and finding.result_id == stored.result.result_id:
        return stored.outlines[lesion_number(finding.id) - 1]
    return None


def rings(outline: shapely.Geometry) -> list[list[list[float]]]:
    """The points of each edge of an outline, holes' too."""
    edges = shapely.get_rings(shapely.get_parts(outline))
    return [shapely.get_coordinates(edge).round(1).tolist() for edge in edges]


def longest_line(points: Sequence[Point], grid: Grid) -> Measurement:
    """The line between the two points that are furthest apart on the glass."""
    corners = shapely.get_coordinates(shapely.MultiPoint(points).convex_hull)
    corners_um = corners * grid.spacing_um
    distances_um = np.linalg.norm(corners_um[:, np.newaxis] - corners_um, axis=2)
    first, second = np.unravel_index(distances_um.argmax(), distances_um.shape)
    ends = corners[[first, second]].round(1).tolist()
    return Measurement(ends_level0=ends, diameter_mm=round(float(distances_um.max()) / 1000, 3))


def drawn_outline(points: Sequence[Point]) -> shapely.Geometry | None:
    """What a freehand path encloses, even if it crosses itself. None if it is only a line."""
    if len(set(points)) < 3:
        return None
    path = shapely.Polygon(points)
    outline = shapely.make_valid(path, method="structure", keep_collapsed=False)
    return outline if outline.area > _MIN_ENCLOSED * path.length**2 else None
