"""Tumour as a reviewer gives it: measured, typed, drawn around, or chosen from several findings."""

from collections.abc import Sequence
from typing import Any

import shapely

from sentinode.cases.actions import MIN_DIAMETER_MM, Action, ConflictError
from sentinode.cases.entries import Finding, Measurement
from sentinode.cases.nodes import CaseNodes, SlideNodes
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import as_text, drawn_outline, longest_line, on_glass, outline_of, shown_shape
from sentinode.errors import UsageError

#: A line that measures a finding comes this near to it, since the model's outline is only so exact.
_NEAR_UM = 50
#: A finding is inside a drawn outline if this much of it is.
_INSIDE_SHARE = 0.5


def named_finding(slide: SlideReview, finding_id: str | None) -> ReviewedFinding:
    """The finding that a request names."""
    reviewed = slide.finding(finding_id)
    if reviewed is None:
        raise ConflictError("The slide no longer has that finding.")
    return reviewed


def for_keeping(reviewed: ReviewedFinding, slide: SlideReview) -> Finding:
    """An entry keeps a lesion's outline, since a rescan replaces the model's."""
    finding = reviewed.finding
    if finding.kind != "lesion" or reviewed.is_earlier:
        return finding
    return finding.model_copy(update={"outline": as_text(outline_of(finding, slide.stored))})


def measurement_of(action: Action, reviewed: ReviewedFinding, slide: SlideReview) -> Measurement:
    """The size that is typed for a finding, or the line that is drawn across it."""
    if action.diameter_mm is not None and not action.points:
        return Measurement(diameter_mm=action.diameter_mm, has_many_cells=action.has_many_cells)
    measurement = _longest_line(action, slide)
    if not reviewed.has_position:
        raise UsageError(f"{reviewed.finding.name} has no place on the slide. Type its size.")
    grid = slide.stored.grid
    line = on_glass(shapely.LineString(measurement.ends_level0), grid)
    if line.distance(on_glass(shown_shape(reviewed, slide.stored), grid)) > _NEAR_UM:
        raise UsageError(f"The line misses {reviewed.finding.name}. Drag across it, or mark other tumour as new.")
    return measurement.model_copy(update={"has_many_cells": reviewed.has_many_cells})


def mark_fields(action: Action, slide: SlideReview, nodes: CaseNodes) -> dict[str, Any]:
    """Those of the entry for a new deposit."""
    if slide.role == "left_out":
        raise UsageError("The slide is left out, so its tumour would not count. Put it back first.")
    marks = sum(entry.kind == "mark" for entry in slide.entries)
    mark = Finding(id=action.key, name=f"Mark {marks + 1}", kind="marked", result_id=slide.result.result_id)
    if action.findings:
        return _chosen(action, mark, nodes.on_slide[slide.name])
    if action.diameter_mm is not None and not action.points:
        return _typed(action, mark, action.diameter_mm)
    return _drawn(action, mark, nodes.on_slide[slide.name])


def _typed(action: Action, mark: Finding, diameter_mm: float) -> dict[str, Any]:
    return {
        "finding": mark.model_copy(update={"diameter_mm": diameter_mm}),
        "measurement": Measurement(diameter_mm=diameter_mm, has_many_cells=action.has_many_cells),
        "placed": {} if action.piece is None else {mark.id: action.piece},
    }


def _drawn(action: Action, mark: Finding, on_slide: SlideNodes) -> dict[str, Any]:
    slide = on_slide.slide
    measurement = _longest_line(action, slide)
    outline = drawn_outline(action.points)
    if outline is None:
        # A straight drag encloses nothing, so the line is all that there is to show of it.
        centre = shapely.LineString(measurement.ends_level0).centroid
        return {"finding": _placed(mark, centre, measurement), "measurement": measurement}

    mark = _placed(mark, outline.representative_point(), measurement).model_copy(update={"outline": as_text(outline)})
    node = on_slide.name_of(ReviewedFinding(mark))
    pieces = []
    for each in slide.findings:
        # What is larger, or in another node, stays a finding of its own, so that a drawing never lowers the stage.
        may_be_piece = each.has_position and each.state in ("undecided", "accepted", "dismissed")
        is_smaller = (each.diameter_mm or 0) <= measurement.diameter_mm
        if may_be_piece and is_smaller and _is_inside(each, outline, slide) and on_slide.name_of(each) == node:
            pieces.append(each)
    fields: dict[str, Any] = {"finding": mark, "others": [for_keeping(each, slide) for each in pieces]}
    if any(each.has_many_cells for each in pieces):
        fields["measurement"] = measurement.model_copy(update={"has_many_cells": True})
    return fields


def _is_inside(reviewed: ReviewedFinding, outline: shapely.Geometry, slide: SlideReview) -> bool:
    shape = shown_shape(reviewed, slide.stored)
    if not shape.area:
        return bool(outline.contains(shape))
    return bool(outline.intersects(shape) and outline.intersection(shape).area >= _INSIDE_SHARE * shape.area)


def _chosen(action: Action, mark: Finding, on_slide: SlideNodes) -> dict[str, Any]:
    slide = on_slide.slide
    pieces = [named_finding(slide, finding_id) for finding_id in dict.fromkeys(action.findings)]
    if len(pieces) < 2 or not all(each.has_position for each in pieces):
        raise UsageError("Choose two or more findings that have a place on the slide.")
    if len({on_slide.name_of(each) for each in pieces}) > 1:
        raise UsageError("Those are in different nodes. If they are in one, change the slide's nodes first.")
    action.check_not_overtaken(entry for each in pieces for entry in each.decisions)

    shapes = [shown_shape(each, slide.stored) for each in pieces]
    largest = max(pieces, key=lambda each: each.diameter_mm or 0)
    measurement = _across(shapes, largest.diameter_mm or 0, slide)
    mark = _placed(mark, shapely.Point(largest.finding.x_level0, largest.finding.y_level0), measurement)
    areas = [part for part in shapely.get_parts(shapes) if part.area]
    return {
        "finding": mark.model_copy(update={"outline": as_text(shapely.union_all(areas)) if areas else None}),
        "measurement": measurement.model_copy(update={"has_many_cells": any(each.has_many_cells for each in pieces)}),
        "others": [for_keeping(each, slide) for each in pieces],
        "placed": {mark.id: on_slide.index_of(largest)} if on_slide.is_named else {},
    }


def _across(shapes: Sequence[shapely.Geometry], at_least_mm: float, slide: SlideReview) -> Measurement:
    measurement = longest_line(shapely.get_coordinates(shapes).tolist(), slide.stored.grid)
    return measurement if measurement.diameter_mm >= at_least_mm else Measurement(diameter_mm=at_least_mm)


def _placed(mark: Finding, centre: shapely.Point, measurement: Measurement) -> Finding:
    place = {"x_level0": round(centre.x), "y_level0": round(centre.y), "diameter_mm": measurement.diameter_mm}
    return mark.model_copy(update=place)


def _longest_line(action: Action, slide: SlideReview) -> Measurement:
    if not slide.result.is_viewable or len(action.points) < 2:
        raise UsageError("Drag across the tumour to measure it.")
    left, top, width, height = slide.stored.grid.bounds_level0
    # A drag may end a little beyond the edge of the slide.
    for x, y in action.points:
        if not (left - width <= x <= left + 2 * width and top - height <= y <= top + 2 * height):
            raise UsageError("That is not on the slide.")
    measurement = longest_line(action.points, slide.stored.grid)
    if measurement.diameter_mm < MIN_DIAMETER_MM:
        raise UsageError("That is smaller than a cell. Drag across the tumour, or around it.")
    return measurement
