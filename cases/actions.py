"""What a reviewer asks for, and the entry that it becomes if it is allowed."""

from typing import Annotated, Any

import shapely
from pydantic import Field, StringConstraints

from sentinode.cases.entries import Arrangement, Decision, Entry, Finding, Measurement, Point, standing
from sentinode.cases.holds import Hold
from sentinode.cases.places import MAX_NODES_ON_A_SLIDE, Place
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_slide import ReviewedFinding, SlideReview
from sentinode.cases.shapes import drawn_outline, longest_line, outline_of
from sentinode.errors import SentinodeError, UsageError
from sentinode.formats.stored import Frozen

MAX_NOTE_CHARACTERS = 4000
MAX_POINTS = 4000
#: Less than a nucleus is a slip of the mouse.
_MIN_DIAMETER_MM = 0.005

#: It has no control characters.
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^\P{Cc}*$")]
_NodeName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=600, pattern=r"^\P{Cc}*$")]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NOTE_CHARACTERS)]


class ConflictError(SentinodeError):
    """The case is no longer as the reviewer saw it."""


class Action(Frozen):
    """A request to add an entry. It names a case or a slide."""

    key: str = Field(min_length=16, max_length=64, pattern=r"^[\w-]+$")
    reviewer: _Name
    kind: Decision | Arrangement
    case: str | None = None
    slide: str | None = None
    #: The result that the reviewer was looking at.
    result_id: str | None = None
    finding: str | None = None
    #: The ends of a measurement, or the outline of a mark.
    points: tuple[Point, ...] = Field((), max_length=MAX_POINTS)
    #: The size of tumour on a slide that cannot be shown.
    diameter_mm: float | None = Field(None, ge=_MIN_DIAMETER_MM, le=100)
    text: _Text = ""
    undoes: int | None = None
    #: For a sign-off, the case's revision as the reviewer saw it.
    revision: str | None = None
    #: For `nodes`: the node that each of the slide's outlines is, then any more; and which of those findings are in.
    names: tuple[_NodeName, ...] = Field((), max_length=2 * MAX_NODES_ON_A_SLIDE)
    placed: dict[str, int] = Field(default_factory=dict)
    #: For `settle`.
    hold: Hold | None = None
    #: For `assign`: the slide's place, and the awaited slide that it is, if that has another name.
    place: Place | None = None
    fills: str | None = None
    #: For `rename`.
    to: _Name | None = None

    def entry(self, **fields: Any) -> Entry:
        """The entry that records it, with these fields."""
        return Entry(key=self.key, reviewer=self.reviewer, kind=self.kind, **fields)


def decision_for(action: Action, case: CaseReview) -> tuple[Entry, str | None]:
    """The entry that records a decision, and the slide that it is about. Raises if the case no longer allows it."""
    if action.kind == "undo":
        fields = _undo_fields(action, case)
    elif action.kind == "sign_off":
        fields = _sign_off_fields(action, case)
    elif action.kind == "settle":
        fields = _settle_fields(action, case)
    else:
        fields = _decision_fields(action, case)
    slide = fields.pop("slide", None)
    label = None if slide is None else case.slide(slide).label
    return action.entry(case=case.key.case, slide=label, **fields), slide


def _check_not_signed(case: CaseReview) -> None:
    if case.signed is not None and case.state == "signed":
        raise ConflictError(f"{case.signed.reviewer} has signed this off. Reopen it first.")


def _undo_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    if case.signed is not None and action.undoes == case.signed.number:
        return {"slide": case.key.slide, "undoes": action.undoes}
    _check_not_signed(case)
    if any(entry.kind == "settle" and entry.number == action.undoes for entry in standing(case.entries)):
        return {"undoes": action.undoes}
    for slide in case.slides:
        for entry in slide.standing:
            if entry.number != action.undoes:
                continue
            if entry.reviewer != action.reviewer:
                raise ConflictError(f"That is {entry.reviewer}'s decision. Make your own, which will then stand.")
            return {"slide": slide.name, "result_id": slide.result.result_id, "undoes": action.undoes}
    raise ConflictError("That decision has been taken back already.")


def _sign_off_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    _check_not_signed(case)
    if action.revision != case.revision:
        raise ConflictError("A result or a decision has changed since this was shown. Look again, and then sign.")
    if case.holds and not action.text:
        raise UsageError(f"The case is held, so signing it takes a reason. {case.holds[0].cause}")
    return {"slide": case.key.slide, "sign_off": case.sign_off(), "text": action.text or None}


def _settle_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    if action.hold not in case.holds:
        raise ConflictError("The case no longer has that hold.")
    if not action.hold.is_from_outside:
        raise UsageError(action.hold.remedy)
    if not action.text:
        raise UsageError("Say what you checked.")
    return {"hold": action.hold, "text": action.text}


def _decision_fields(action: Action, case: CaseReview) -> dict[str, Any]:
    _check_not_signed(case)
    if action.slide is None or action.case is not None:
        raise UsageError("A decision must name its slide, and no case.")
    slide = case.slide(action.slide)
    if action.result_id != slide.result.result_id:
        raise ConflictError("The slide has been scanned again since it was shown. Decide on the new result.")
    fields: dict[str, Any] = {
        "slide": slide.name,
        "result_id": slide.result.result_id,
        "model_sha256": slide.summary.model_sha256,
    }
    if slide.result.content is not None:
        fields |= {"content_sha256": slide.result.content.sha256, "content_stamp": slide.result.content.stamp}
    fields["file_was_damaged"] = "unreadable" in slide.result.missed_mm2
    if action.kind in ("read", "separate"):
        return fields
    if action.kind == "nodes":
        return fields | _node_fields(action, slide)
    if action.kind == "mark":
        return fields | _mark_fields(action, slide)
    if action.kind == "note":
        if not action.text:
            raise UsageError("The note is empty.")
        fields["text"] = action.text
        if action.finding is None:
            return fields

    reviewed = slide.finding(action.finding)
    if reviewed is None:
        raise ConflictError("The slide no longer has that finding.")
    if action.kind == "accept":
        if reviewed.diameter_mm is None:
            raise UsageError(f"{reviewed.finding.name} has no size, which the stage needs. Measure it to accept it.")
        # It is accepted at this size, even if whoever measured it takes that back.
        fields["measurement"] = reviewed.measurement
    if action.kind == "measure":
        fields["measurement"] = _measurement(action, slide)
    return fields | {"finding": _with_outline(reviewed, slide)}


def _node_fields(action: Action, slide: SlideReview) -> dict[str, Any]:
    names = action.names or ("",) * len(slide.outlines)
    if len(names) < len(slide.outlines):
        raise UsageError(f"The slide has {len(slide.outlines)} outlines. Name the node that each is, or none.")
    for finding_id, index in action.placed.items():
        if slide.finding(finding_id) is None:
            raise ConflictError("The slide no longer has that finding.")
        if not 0 <= index < len(names):
            raise UsageError("A finding is put in a node that the slide does not have.")
    return {"names": names, "placed": action.placed}


def _with_outline(reviewed: ReviewedFinding, slide: SlideReview) -> Finding:
    """An entry keeps a lesion's outline, since a rescan replaces the model's."""
    finding = reviewed.finding
    if finding.kind != "lesion" or reviewed.is_earlier:
        return finding
    outline = outline_of(finding, slide.stored)
    return finding.model_copy(update={"outline": _as_text(outline)})


def _measurement(action: Action, slide: SlideReview) -> Measurement:
    if not slide.result.is_viewable or len(action.points) < 2:
        raise UsageError("Drag across the tumour to measure it.")
    left, top, width, height = slide.stored.grid.bounds_level0
    # A drag may end a little beyond the edge of the slide.
    for x, y in action.points:
        if not (left - width <= x <= left + 2 * width and top - height <= y <= top + 2 * height):
            raise UsageError("That is not on the slide.")
    measurement = longest_line(action.points, slide.stored.grid)
    if measurement.diameter_mm < _MIN_DIAMETER_MM:
        raise UsageError("That is smaller than a cell. Drag across the tumour, or around it.")
    return measurement


def _mark_fields(action: Action, slide: SlideReview) -> dict[str, Any]:
    marks = sum(entry.kind == "mark" for entry in slide.entries)
    finding = Finding(id=action.key, name=f"Mark {marks + 1}", kind="marked", result_id=slide.result.result_id)
    if action.diameter_mm is not None and not action.points:
        return {"finding": finding.model_copy(update={"diameter_mm": action.diameter_mm})}

    measurement = _measurement(action, slide)
    outline = drawn_outline(action.points)
    fields: dict[str, Any] = {}
    if outline is None:
        # A straight drag encloses nothing, so the line is all that there is to show of it.
        fields["measurement"] = measurement
        centre = shapely.LineString(measurement.ends_level0).centroid
    else:
        finding = finding.model_copy(update={"outline": _as_text(outline)})
        centre = outline.representative_point()
    drawn = {"x_level0": round(centre.x), "y_level0": round(centre.y), "diameter_mm": measurement.diameter_mm}
    return fields | {"finding": finding.model_copy(update=drawn)}


def _as_text(outline: shapely.Geometry) -> str:
    return str(shapely.to_wkt(outline, rounding_precision=2))
