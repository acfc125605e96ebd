"""The reviewed findings as tables, and as GeoJSON for QuPath."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import shapely
from shapely.geometry import mapping

from sentinode.cases.entries import Entry
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import outline_of
from sentinode.tables import csv_line

#: QuPath's class for each state, and its colour. `Tumor` is one of QuPath's own.
_CLASSES = {
    "accepted": ("Tumor", (255, 176, 32)),
    "joined": ("Tumor", (255, 176, 32)),
    "rejected": ("Rejected", (130, 140, 155)),
    "dismissed": ("Dismissed", (195, 199, 209)),
    "undecided": ("Undecided", (0, 190, 220)),
}
_FINDING_COLUMNS = (
    "case", "node", "slide", "finding", "kind", "decision", "category", "diameter_mm", "model_diameter_mm",
    "probability", "x_level0", "y_level0", "reviewer", "decided_at", "disputed", "notes", "on_earlier_result",
    "result_id", "review_state",
)  # fmt: skip
_CASE_COLUMNS = (
    "case", "slide", "conclusion", "model_conclusion", "nodes", "positive_nodes", "slides", "review_state",
    "signed_by", "signed_at", "signed_conclusion", "holds", "signed_category", "slide_notes",
    "signer_verified", "signed_nodes", "signed_positive_nodes",
)  # fmt: skip
_ENTRY_COLUMNS = (
    "number", "at", "reviewer", "kind", "case", "slide", "description", "text", "x_level0", "y_level0", "undoes",
    "result_id", "model_sha256", "verified", "account",
)  # fmt: skip


def findings_csv(cases: Iterable[CaseReview]) -> bytes:
    """A row for each of the `exported_findings`."""

    def rows() -> Iterator[dict[str, Any]]:
        for case in cases:
            for slide in case.slides:
                if slide.role != "left_out":
                    yield from (_finding_row(case, slide, reviewed) for reviewed in exported_findings(slide))

    return _csv(_FINDING_COLUMNS, rows())


def exported_findings(slide: SlideReview) -> list[ReviewedFinding]:
    """The findings that exports have: all but the low-scoring spots that no entry is about."""
    return [each for each in slide.findings if each.finding.kind != "low" or each.entries]


def _finding_row(case: CaseReview, slide: SlideReview, reviewed: ReviewedFinding) -> dict[str, Any]:
    finding = reviewed.finding
    row = {
        "case": case.key.case,
        "node": slide.summary.node,
        "slide": slide.label,
        "finding": finding.name,
        "kind": finding.kind,
        "decision": reviewed.state,
        "category": reviewed.category,
        "diameter_mm": reviewed.diameter_mm,
        "model_diameter_mm": reviewed.model_diameter_mm,
        "probability": finding.probability,
        "x_level0": finding.x_level0,
        "y_level0": finding.y_level0,
        "disputed": str(bool(case.work.disputes(slide).about(reviewed))).lower(),
        "notes": _notes(reviewed),
        "on_earlier_result": str(reviewed.is_earlier).lower(),
        "result_id": finding.result_id,
        "review_state": case.state,
    }
    if reviewed.decisions:
        latest = reviewed.decisions[-1]
        row |= {"reviewer": latest.reviewer, "decided_at": latest.at}
    return row


def _notes(reviewed: ReviewedFinding) -> str:
    return "\n".join(map(_note, reviewed.notes))


def _note(entry: Entry) -> str:
    return f"{entry.reviewer}: {entry.text}"


def cases_csv(cases: Iterable[CaseReview]) -> bytes:
    """A row for each case, and for each slide that has no case."""
    return _csv(_CASE_COLUMNS, map(_case_row, cases))


def _case_row(case: CaseReview) -> dict[str, Any]:
    row: dict[str, Any] = {
        "case": case.key.case,
        "slide": case.key.slide,
        "conclusion": case.reviewed.text,
        "model_conclusion": case.proposed.text,
        "slides": len(case.slides),
        "review_state": case.state,
        "holds": " ".join(map(str, case.holds)),
        "slide_notes": "\n".join(f"{slide.label}: {_note(entry)}" for slide in case.slides for entry in slide.notes),
    }
    if case.reviewed.stage is not None:
        row |= {"nodes": case.reviewed.stage.nodes, "positive_nodes": case.reviewed.stage.positive_nodes}
    if case.signed is not None and case.signed.sign_off is not None:
        row |= {"signed_by": case.signed.reviewer, "signed_at": case.signed.at}
        row["signer_verified"] = case.signed.account is not None
        row["signed_conclusion"] = case.signed.sign_off.conclusion
        row["signed_category"] = case.signed.sign_off.category
        block = case.signed.sign_off.synoptic
        if block is not None:
            row |= {"signed_nodes": block.tally.examined, "signed_positive_nodes": block.tally.positive}
    return row


def entries_csv(entries: Iterable[Entry]) -> bytes:
    """The log, with what was taken back and what was decided on earlier results."""
    return _csv(_ENTRY_COLUMNS, map(_entry_row, entries))


def _entry_row(entry: Entry) -> dict[str, Any]:
    row = dict(entry) | {"description": entry.describe(), "verified": entry.account is not None}
    if entry.finding is not None:
        row |= {"x_level0": entry.finding.x_level0, "y_level0": entry.finding.y_level0}
    return row


def _csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> bytes:
    """It starts with a byte-order mark, without which Excel garbles accents."""
    lines = (csv_line(row.get(column) for column in columns) for row in rows)
    return codecs.BOM_UTF8 + csv_line(columns) + b"".join(lines)


def findings_geojson(slide: SlideReview) -> dict[str, Any]:
    """A slide's findings as QuPath's annotations: an outline where there is one, or else a line or a point."""
    features = [_feature(each, slide) for each in exported_findings(slide) if each.has_position]
    return {"type": "FeatureCollection", "features": features}


def shape_of(reviewed: ReviewedFinding, slide: SlideReview) -> shapely.Geometry:
    """The most that is known of a finding's shape, at level 0."""
    outline = outline_of(reviewed.finding, slide.stored)
    if outline is not None:
        return outline
    if reviewed.line is not None:
        return shapely.LineString(reviewed.line)
    return shapely.Point(reviewed.finding.x_level0, reviewed.finding.y_level0)


def _feature(reviewed: ReviewedFinding, slide: SlideReview) -> dict[str, Any]:
    # QuPath crops a slide to its bounds, and counts from their corner.
    left, top, _, _ = slide.stored.grid.bounds_level0
    shape = shapely.transform(shape_of(reviewed, slide), lambda points: (points - (left, top)).round(2))
    name, colour = _CLASSES[reviewed.state]
    figures = {"diameter_mm": reviewed.diameter_mm, "probability": reviewed.finding.probability}
    metadata = {
        "decision": reviewed.state,
        "category": reviewed.category,
        "reviewer": reviewed.decisions[-1].reviewer if reviewed.decisions else None,
        "notes": _notes(reviewed),
        "result_id": reviewed.finding.result_id,
    }
    return {
        "type": "Feature",
        "geometry": mapping(shape),
        "properties": {
            "objectType": "annotation",
            "name": reviewed.finding.name + (" (earlier result)" if reviewed.is_earlier else ""),
            "classification": {"name": name, "color": colour},
            "measurements": {key: value for key, value in figures.items() if value is not None},
            "metadata": {key: value for key, value in metadata.items() if value},
        },
    }
