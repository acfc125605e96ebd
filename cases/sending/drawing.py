"""What a slide's DICOM annotations are to show. It is taken at sign-off, and may be sent long after."""

from collections.abc import Sequence
from typing import Literal

import shapely

from sentinode.cases.entries import Entry
from sentinode.cases.exports import shape_of
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.formats.stored import Frozen

Kind = Literal["proposed", "marked", "accepted", "withdrawn"]


class Shape(Frozen):
    """One part of a finding, and the whole finding's size."""

    kind: Kind
    #: Well-known text, at level 0.
    text: str
    diameter_mm: float | None = None


class Drawing(Frozen):
    """One edition of a slide's annotations."""

    source: str
    shapes: tuple[Shape, ...]
    model_sha256: str | None
    #: The same review always has the same, so a PACS keeps one copy however often it is sent.
    identity: str
    #: That of the case's last entry in the ledger, so it rises with each edition even if the slide changes its case.
    number: int
    is_signed: bool
    changed_at: str | None

    @property
    def edition(self) -> str:
        """What tells it from the others on a viewer's screen."""
        return f"{'sign-off' if self.is_signed else 'draft'} {self.number}"


def drawing_of(case: CaseReview, slide: SlideReview, in_other_cases: Sequence[Entry] = ()) -> Drawing | None:
    """The findings that count towards the stage. None if there are none, and never were any to withdraw."""
    shapes = []
    for reviewed in slide.findings:
        if reviewed.counts_as_tumour and reviewed.has_position:
            for part in shapely.get_parts(shape_of(reviewed, slide)):
                shapes.append(Shape(kind=_kind_of(reviewed), text=part.wkt, diameter_mm=reviewed.diameter_mm))
    if not shapes:
        if not (slide.result.lesions or any(entry.confirms_tumour for entry in (*slide.entries, *in_other_cases))):
            return None
        # DICOM allows no empty set of annotations, so a point in the corner carries the word.
        shapes.append(Shape(kind="withdrawn", text=shapely.Point(1, 1).wkt))
    entries = case.entries
    return Drawing(
        source=slide.summary.source,
        shapes=tuple(shapes),
        model_sha256=slide.summary.model_sha256,
        identity=f"{case.revision} {entries[-1].key if entries else ''}",
        number=entries[-1].number if entries else 0,
        is_signed=case.state == "signed",
        changed_at=entries[-1].at if entries else slide.summary.scanned_at,
    )


def _kind_of(reviewed: ReviewedFinding) -> Kind:
    if reviewed.state == "undecided":
        return "proposed"
    return "marked" if reviewed.finding.kind == "marked" else "accepted"
