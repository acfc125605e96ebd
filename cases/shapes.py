"""The shapes of findings: the model's outlines, and what reviewers draw. All are at level 0."""

import math
from collections.abc import Sequence
from dataclasses import replace
from threading import Lock

import numpy as np
import shapely
from cachetools import LRUCache, cached

from sentinode.cases.entries import Finding, Measurement, Point
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import lesion_id, lesion_number, spot_id
from sentinode.formats.slide import Grid
from sentinode.slides.findings.outlines import farthest_points
from sentinode.slides.results.stored import StoredSlide

#: A path that encloses less than this share of the square of its length is a line.
_MIN_ENCLOSED = 0.005
_RESULTS_KEPT = 16


@cached(LRUCache(_RESULTS_KEPT), key=lambda stored: (stored.folder, stored.result.result_id), lock=Lock())
def model_outlines(stored: StoredSlide) -> dict[str, shapely.Geometry]:
    """The outline of each of the result's lesions and spots, by its finding's id."""
    if not (stored.result.is_scanned and stored.spots):
        return {}
    result_id = stored.result.result_id
    # From a copy, or the slide would keep its scores in memory for as long as it is in use.
    spots = enumerate(zip(stored.spots, replace(stored).spot_outlines(), strict=True), 1)
    outlines = {spot_id(result_id, rank): outline for rank, (spot, outline) in spots if spot.kind != "lesion"}
    return outlines | {lesion_id(result_id, number): outline for number, outline in enumerate(stored.outlines, 1)}


def shown_shape(reviewed: ReviewedFinding, stored: StoredSlide) -> shapely.Geometry:
    """What the workstation draws of a finding that has a position: its outline and its line, or else its peak."""
    finding = reviewed.finding
    outline = outline_of(finding, stored) or model_outlines(stored).get(finding.id)
    parts = [outline, reviewed.line and shapely.LineString(reviewed.line)]
    return shapely.union_all([part for part in parts if part]) or shapely.Point(finding.x_level0, finding.y_level0)


def on_glass(shape: shapely.Geometry, grid: Grid) -> shapely.Geometry:
    """A shape in microns."""
    return shapely.transform(shape, lambda points: points * grid.spacing_um)


def as_text(outline: shapely.Geometry) -> str:
    """For `Finding.outline`."""
    return str(shapely.to_wkt(outline, rounding_precision=2))


def outline_of(finding: Finding, stored: StoredSlide) -> shapely.Geometry | None:
    """The outline of a lesion, or of a mark that has one."""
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
    ends_um = farthest_points(np.multiply(points, grid.spacing_um))
    ends = (ends_um / grid.spacing_um).round(1).tolist()
    return Measurement(ends_level0=ends, diameter_mm=round(math.dist(*ends_um) / 1000, 3))


def drawn_outline(points: Sequence[Point]) -> shapely.Geometry | None:
    """What a freehand path encloses, even if it crosses itself. None if it is only a line."""
    if len(set(points)) < 3:
        return None
    path = shapely.Polygon(points)
    outline = shapely.make_valid(path, method="structure", keep_collapsed=False)
    return outline if outline.area > _MIN_ENCLOSED * path.length**2 else None
