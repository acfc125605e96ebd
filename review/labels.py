"""Cutting labelled patches from reviewers' decisions."""

from functools import partial
from itertools import chain
from pathlib import Path

from sentinode.cases.casebook import Casebook
from sentinode.cases.labels import labels_of
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.data.layouts import PCAM_SIDE
from sentinode.errors import InputError
from sentinode.progress import SILENT, Progress
from sentinode.slides.annotations.cutting import Cutting, Extracted, LabelledSlide, Labels, cut_slides
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results.stored import check_is_results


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


def _labels(review: SlideReview, _: Slide) -> Labels:
    return labels_of(review)
