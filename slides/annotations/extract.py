"""Labelled patches from annotated slides, so that a site can train on its own scanner and stain."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import shapely

from sentinode.data.layouts import PCAM_SIDE
from sentinode.errors import InputError
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.slides.annotations.cutting import Cutting, Extracted, LabelledSlide, Labels, cut_slides
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.reading.content import stamped_content
from sentinode.slides.reading.inputs import find_some_slides
from sentinode.slides.reading.slide import Slide, check_spacing
from sentinode.slides.results.naming import folder_names
from sentinode.system.atomic import sha256_of


def extract_patches(
    slides: str | Path | Sequence[str | Path],
    annotations: str | Path,
    out: str | Path,
    *,
    spacing_um: float | None = None,
    force_spacing: bool = False,
    patch_spacing_um: float | None = None,
    size: int = PCAM_SIDE,
    stride: int | None = None,
    per_class: int | None = None,
    tumour: Sequence[str] = (),
    not_tumour: Sequence[str] = (),
    unannotated_are_normal: bool = False,
    ignore_unmatched_annotations: bool = False,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Extracted:
    """Write class folders and `groups.csv`. A patch is tumour if any of its centre third is, as in PatchCamelyon."""
    check_spacing("spacing_um", spacing_um)
    cutting = Cutting.checked(
        patch_spacing_um=patch_spacing_um, size=size, stride=size if stride is None else stride, per_class=per_class
    )
    inputs = find_some_slides(slides, progress)
    by_name = dict(zip(folder_names(inputs), inputs, strict=True))
    marks = Annotations(annotations, tumour, not_tumour)
    sources = {name: slide.path for name, slide in by_name.items()}
    files, _ = marks.match(sources, progress, ignore_unmatched=ignore_unmatched_annotations)

    labelled = {}
    for name, slide in by_name.items():
        content = stamped_content(slide)
        file = files.get(name)
        labelled[name] = LabelledSlide(
            source=str(slide.path),
            made_with={
                "stamp": None if content is None else content.stamp,
                "spacing_um": [spacing_um, force_spacing],
                "annotations": unannotated_are_normal if file is None else sha256_of(file),
                "classes": [list(tumour), list(not_tumour)],
            },
            open=partial(Slide, slide.path, spacing_um, force_spacing=force_spacing),
            labels=partial(_labels, marks, file, unannotated_are_normal),
        )
    return cut_slides(labelled, cutting, Path(out), overwrite, progress)


def _labels(marks: Annotations, file: Path | None, unannotated_are_normal: bool, slide: Slide) -> Labels:
    if file is None:
        if not unannotated_are_normal:
            raise InputError(
                f"has no annotation file. If it has no tumour, pass {Setting('unannotated_are_normal', True)}."
            )
        return Labels(shapely.Polygon(), rest_is_normal=True)
    try:
        return Labels(marks.tumour(file, slide.bounds), rest_is_normal=True)
    except InputError as error:
        raise InputError(f"was left out. {error}") from None
