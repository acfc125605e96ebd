"""Reviewers' decisions as labels to learn from. Tissue that nobody judged gets none."""

from dataclasses import dataclass, field
from pathlib import Path

import shapely
from shapely.affinity import scale

from sentinode.cases.casebook import Casebook
from sentinode.cases.disputes import Disputes
from sentinode.cases.entries import Measurement
from sentinode.cases.exports import shape_of
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.slides.annotations.cutting import Labels

#: Whoever rejects a spot has seen at least this far around it.
_SPOT_RADIUS_UM = 40
#: An outline is only so exact, so the rim of one is not taken for tumour.
_RIM_UM = 16


@dataclass(frozen=True)
class Reviews:
    """What the ledger knows of a folder's slides, by their names in the results."""

    #: The case of each slide that has one.
    case_of: dict[str, str] = field(default_factory=dict)
    #: The slides that do not stand for a node's H&E: immunostains, and those that were repeated or left out.
    set_aside: set[str] = field(default_factory=set)
    #: Whether each slide of a signed case has tumour.
    signed: dict[str, bool] = field(default_factory=dict)
    #: Where tumour was accepted, and where a finding was seen and rejected.
    labels: dict[str, Labels] = field(default_factory=dict)


def read_reviews(results: Path) -> Reviews:
    """It changes no file."""
    reviews = Reviews()
    for case in Casebook(results, read_only=True).cases():
        # A signer who overrode the findings may have seen tumour that none of them stands for, or denied some.
        is_diagnosed = case.state == "signed" and not _is_overridden(case)
        is_negative = not any(each.counts_as_tumour for slide in case.slides for each in slide.findings)
        for slide in case.slides:
            if case.key.case and not slide.is_awaited:
                reviews.case_of[slide.name] = case.key.case
            if slide.role != "node":
                reviews.set_aside.add(slide.name)
            elif slide.result.is_scanned:
                if slide.on_this_file:
                    reviews.labels[slide.name] = labels_of(slide)
                disputes = case.work.disputes(slide)
                has_tumour = any(each.state == "accepted" and not disputes.about(each) for each in slide.findings)
                # In a positive case, a slide with nothing accepted may have findings that nobody needed to look at.
                if is_diagnosed and (has_tumour or (is_negative and not disputes.texts)):
                    reviews.signed[slide.name] = has_tumour
    return reviews


def _is_overridden(case: CaseReview) -> bool:
    sign_off = None if case.signed is None else case.signed.sign_off
    return sign_off is not None and sign_off.synoptic is not None and sign_off.synoptic.statement.overrides


def labels_of(review: SlideReview) -> Labels:
    """Where the slide has tumour, may have it, and has none."""
    tumour, normal, may_be_tumour = [], [], []
    disputes = Disputes(review)
    for each in review.all_findings:
        if not each.has_position:
            continue
        was_judged_on_this_file = all(entry.file_match(review.result) == "same" for entry in each.decisions)
        if disputes.about(each) or each.needs_decision or each.state in ("accepted", "joined"):
            may_be_tumour.append(_extent(each, review))
            if each.measurement is not None:
                may_be_tumour.append(_disc(each, each.measurement, review))
        if disputes.about(each) or not was_judged_on_this_file:
            continue
        if each.state == "accepted":
            tumour.append(_surely_tumour(each, review))
        elif each.state == "rejected":
            normal.append(_extent(each, review))
    if any(each.counts_as_tumour and not each.has_position for each in review.findings):
        # Someone saw tumour on this slide, and it could be anywhere.
        normal = []
    # Beside tumour there are usually cells that nobody outlined, so only a slide with none is normal throughout.
    is_read = any(entry.file_match(review.result) == "same" for entry in review.read_by)
    is_free_of_tumour = not may_be_tumour and review.summary.verdict == "clear"
    # What was only dismissed is no label, either way.
    may_be_tumour += [_extent(each, review) for each in review.all_findings if each.state == "dismissed"]
    return Labels(
        tumour=shapely.union_all(tumour),
        rest_is_normal=is_read and is_free_of_tumour,
        normal=shapely.union_all(normal),
        may_be_tumour=shapely.union_all(may_be_tumour),
    )


def _extent(reviewed: ReviewedFinding, review: SlideReview) -> shapely.Geometry:
    shape = shape_of(reviewed, review)
    return shape if shape.area else shape.buffer(_SPOT_RADIUS_UM / max(review.stored.grid.spacing_um))


def _surely_tumour(reviewed: ReviewedFinding, review: SlideReview) -> shapely.Geometry:
    shape = shape_of(reviewed, review)
    if not shape.area:
        return shape
    if reviewed.measurement is not None:
        # What lies beyond the line that was measured, the reviewer did not take for part of it.
        shape = shape.intersection(_disc(reviewed, reviewed.measurement, review))
        if not shape.area:
            return _axis(reviewed)
    inner = shape.buffer(-_RIM_UM / max(review.stored.grid.spacing_um))
    return shape.representative_point() if inner.is_empty else inner


def _axis(reviewed: ReviewedFinding) -> shapely.Geometry:
    """The line that was measured or, for a size that was typed, the finding's peak."""
    finding = reviewed.finding
    return shapely.LineString(reviewed.line) if reviewed.line else shapely.Point(finding.x_level0, finding.y_level0)


def _disc(reviewed: ReviewedFinding, measurement: Measurement, review: SlideReview) -> shapely.Geometry:
    """The circle on the glass that has the measured size as its diameter."""
    radius_um = 1000 * measurement.diameter_mm / 2
    across_um, down_um = review.stored.grid.spacing_um
    unit_circle = _axis(reviewed).centroid.buffer(1)
    return scale(unit_circle, radius_um / across_um, radius_um / down_um)
