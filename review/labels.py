"""Reviewers' decisions as labels for patches. Tissue that nobody judged gets none."""

from functools import partial
from pathlib import Path

import shapely
from shapely.affinity import scale

from sentinode.data.layouts import PCAM_SIDE
from sentinode.errors import InputError
from sentinode.progress import SILENT, Progress
from sentinode.review.exports import shape_of
from sentinode.review.slides import ReviewedFinding, SlideReview
from sentinode.review.workstation import Workstation
from sentinode.serve.slides.cutting import Cutting, Extracted, LabelledSlide, Labels, cut_slides
from sentinode.serve.slides.reader import Slide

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
    cutting = Cutting.checked(patch_spacing_um=patch_spacing_um, size=size, stride=stride, per_class=per_class)
    labelled = {}
    workstation = Workstation(Path(results))
    for slide in (slide for case in workstation.cases(with_spots=False) for slide in case.slides):
        decisions = [entry.key for entry in slide.on_this_file if entry.kind != "note"]
        if decisions and slide.result.is_scanned:
            labelled[slide.name] = LabelledSlide(
                source=slide.summary.source,
                made_with={"result_id": slide.result.result_id, "decisions": decisions},
                open=slide.stored.open_slide,
                labels=partial(_labels, workstation.slide(slide.name)),
            )
    if not labelled:
        raise InputError(f"{results} has no decision on a scanned slide. Make some with `sentinode review`.")
    return cut_slides(labelled, cutting, Path(out), overwrite, progress)


def _labels(review: SlideReview, _: Slide) -> Labels:
    tumour, normal, may_be_tumour = [], [], []
    for each in review.all_findings:
        if each.finding.x_level0 is None:
            continue
        if each.is_disputed or each.needs_decision:
            may_be_tumour.append(_extent(each, review))
        elif each.state == "accepted":
            tumour.append(_surely_tumour(each, review))
            may_be_tumour.append(_extent(each, review))
        elif each.state == "rejected":
            normal.append(_extent(each, review))
    # Beside tumour there are usually cells that nobody outlined, so only a slide with none is normal throughout.
    is_free_of_tumour = not may_be_tumour and review.summary.verdict == "clear"
    return Labels(
        tumour=shapely.union_all(tumour),
        rest_is_normal=bool(review.read_by) and is_free_of_tumour,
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
    spacing_um = review.stored.grid.spacing_um
    if reviewed.measurement is not None:
        # What lies beyond the line that was measured, the reviewer did not take for part of it.
        line = shapely.LineString(reviewed.measurement.ends_level0)
        radius_um = 500 * reviewed.measurement.diameter_mm
        disc = scale(line.centroid.buffer(1), radius_um / spacing_um[0], radius_um / spacing_um[1])
        shape = shape.intersection(disc)
        if not shape.area:
            return line
    inner = shape.buffer(-_RIM_UM / max(spacing_um))
    return shape.representative_point() if inner.is_empty else inner
