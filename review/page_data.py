"""A case, as the page's scripts get it."""

from itertools import zip_longest
from typing import Any

from sentinode.cases.conclusion import slide_conclusion
from sentinode.cases.entries import Entry, undone_numbers
from sentinode.cases.reviewed_case import CaseReview, model_limits
from sentinode.cases.reviewed_slide import ReviewedFinding, SlideReview
from sentinode.cases.shapes import outline_of, rings
from sentinode.review.worklist import hold_view


def case_view(case: CaseReview) -> dict[str, Any]:
    """All that changes with a decision. The model's outlines do not, and come with the slide's geometry."""
    stage = case.reviewed.stage
    undone = undone_numbers(case.history)
    earlier = case.earlier_entries
    return {
        "case": case.key.case,
        "slide": case.key.slide,
        "revision": case.revision,
        "state": case.state,
        "conclusion": case.reviewed.text,
        "proposed": case.proposed.text,
        "nodes": stage.nodes if stage else None,
        "positive_nodes": stage.positive_nodes if stage else None,
        "signed": _entry_view(case.signed) if case.signed else None,
        "open_points": [{"slide": name, "text": text} for name, text in case.open_points],
        "holds": [hold_view(hold) for hold in case.holds],
        "node_list": [node._asdict() for node in case.reviewed.nodes],
        "slides": [_slide_view(slide) | _nodes_view(slide, case) for slide in case.slides],
        "history": [
            _entry_view(entry) | {"is_undone": entry.number in undone, "is_earlier": entry.number in earlier}
            for entry in case.history
        ],
    }


def _slide_view(slide: SlideReview) -> dict[str, Any]:
    return {
        "name": slide.name,
        "label": slide.label,
        "role": slide.role,
        "place": slide.place and slide.place.model_dump(),
        "assigned_by": slide.source,
        "left_out": slide.member.left_out,
        "is_awaited": slide.is_awaited,
        "is_viewable": slide.result.is_viewable,
        "node": slide.summary.node,
        "result_id": slide.result.result_id,
        "source": slide.summary.source,
        "is_scanned": slide.result.is_scanned,
        "status": slide.summary.status,
        "verdict": slide.summary.verdict,
        "category": slide.summary.category,
        "largest_mm": slide.summary.largest_mm,
        "conclusion": slide_conclusion(slide.summary),
        "proposed": slide_conclusion(slide.result.summary),
        "is_reviewed": slide.is_reviewed,
        "earlier_decisions": sum(entry.result_id != slide.result.result_id for entry in slide.standing),
        "limits": list(model_limits(slide)),
        "read_by": [_entry_view(entry) for entry in slide.read_by],
        "notes": [_entry_view(entry) for entry in slide.notes],
        "findings": [_finding_view(each, slide) for each in slide.findings],
    }


def _nodes_view(slide: SlideReview, case: CaseReview) -> dict[str, Any]:
    on_slide = case.nodes.on_slide.get(slide.name)
    if on_slide is None:
        return {"nodes": [], "nodes_confirmed": False}
    nodes = []
    for index, (name, outline) in enumerate(zip_longest(on_slide.names, slide.outlines)):
        findings = [each.finding.id for each in slide.findings if on_slide.index_of(each) == index]
        # Where the table counts fewer nodes than there are outlines, the rest are pieces of the last.
        last = on_slide.names[-1] if on_slide.names else ""
        nodes.append({"name": last if name is None else name, "outline": outline, "findings": findings})
    return {"nodes": nodes, "nodes_confirmed": on_slide.is_counted}


def _finding_view(reviewed: ReviewedFinding, slide: SlideReview) -> dict[str, Any]:
    finding = reviewed.finding
    is_in_geometry = finding.kind == "lesion" and not reviewed.is_earlier
    outline = None if is_in_geometry else outline_of(finding, slide.stored)
    earlier_decision = slide.earlier_decision_near(reviewed)
    return {
        "id": finding.id,
        "name": finding.name,
        "kind": finding.kind,
        "x": finding.x_level0,
        "y": finding.y_level0,
        "probability": finding.probability,
        "proposed_mm": reviewed.model_diameter_mm,
        "diameter_mm": reviewed.diameter_mm,
        "category": reviewed.category,
        "state": reviewed.state,
        "needs_decision": reviewed.needs_decision,
        "is_earlier": reviewed.is_earlier,
        "is_disputed": reviewed.is_disputed,
        "outline": None if outline is None else rings(outline),
        "line": reviewed.measurement.ends_level0 if reviewed.measurement else None,
        "decisions": [_entry_view(entry) for entry in reviewed.decisions],
        "notes": [_entry_view(entry) for entry in reviewed.notes],
        "earlier_decision": _entry_view(earlier_decision) if earlier_decision else None,
    }


def _entry_view(entry: Entry) -> dict[str, Any]:
    return {
        "number": entry.number,
        "at": entry.at,
        "reviewer": entry.reviewer,
        "kind": entry.kind,
        "slide": entry.slide,
        "finding": entry.finding.id if entry.finding else None,
        "description": entry.describe(),
        "text": entry.text,
    }
