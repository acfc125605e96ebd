"""Reviewers' decisions as labels for patches. Tissue that nobody judged gets none."""

from functools import partial
from itertools import chain
from pathlib import Path

import shapely
from shapely.affinity import scale

from sentinode.cases.casebook import Casebook
from sentinode.cases.entries import Measurement
from sentinode.cases.exports import shape_of
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.data.layouts import PCAM_SIDE
from sentinode.errors import InputError
from sentinode.progress import SILENT, Progress
from sentinode.slides.annotations.cutting import Cutting, Extracted, LabelledSlide, Labels, cut_slides
from sentinode.slides.annotations.reviews import Reviews
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results.stored import check_is_results

#: Whoever rejects a spot has seen at least this far around it.
_SPOT_RADIUS_UM = 40
#: An outline is only so exact, so the rim of one is not taken for tumour.
_RIM_UM = 16


def extract_reviewed(
    results: str | Path,
    out: str | Path,
    *,
    patch_spacing_um: float | None = None,
    size: int = PCAM_SIDE,
    stride: int | None = None,
    per_class: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Extracted:
    """Write class folders and `groups.csv` from the decisions in a folder of results."""
    # At this stride the patches' centre thirds cover the slide, so even a spot is in one of them.
    stride = size // 3 if stride is None else stride
    cutting = Cutting.checked(
        patch_spacing_um=patch_spacing_um, size=size, stride=stride, per_class=per_class, reviewed=True
    )
    labelled = {}
    check_is_results(Path(results))
    slides = chain.from_iterable(case.slides for case in Casebook(Path(results), read_only=True).cases())
    for slide in slides:
        decisions = [entry.key for entry in slide.on_this_file if entry.kind not in ("note", "nodes", "separate")]
        if decisions and slide.result.is_scanned and slide.role not in ("stain", "left_out"):
            labelled[slide.name] = LabelledSlide(
                source=slide.summary.source,
                made_with={"result_id": slide.result.result_id, "decisions": decisions},
                open=slide.stored.open_slide,
                labels=partial(_labels, slide),
            )
    if not labelled:
        raise InputError(f"{results} has no decision on a scanned slide. Make some with `sentinode review`.")
    return cut_slides(labelled, cutting, Path(out), overwrite, progress)


def _labels(review: SlideReview, _: Slide | None = None) -> Labels:
    tumour, normal, may_be_tumour = [], [], []
    for each in review.all_findings:
        if not each.has_position:
            continue
        was_judged_on_this_file = all(entry.file_match(review.result) == "same" for entry in each.decisions)
        if each.is_disputed or each.needs_decision or each.state in ("accepted", "joined"):
            may_be_tumour.append(_extent(each, review))
            if each.measurement is not None:
                may_be_tumour.append(_disc(each, each.measurement, review))
        if each.is_disputed or not was_judged_on_this_file:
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


def read_reviews(results: str | Path) -> Reviews:
    """The signed cases' diagnoses and the reviewers' decisions, for `adapt` to learn from."""
    check_is_results(Path(results))
    signed = {}
    labels = {}
    for case in Casebook(Path(results), read_only=True).cases():
        has_tumour = {slide.name: any(each.counts_as_tumour for each in slide.findings) for slide in case.slides}
        for slide in case.slides:
            if slide.role != "node" or not slide.result.is_scanned:
                continue
            if slide.on_this_file:
                labels[slide.name] = _labels(slide)
            # In a positive case, a slide with nothing accepted may have findings that nobody needed to look at.
            if case.state == "signed" and (has_tumour[slide.name] or not any(has_tumour.values())):
                signed[slide.name] = has_tumour[slide.name]
    return Reviews(signed, labels)
