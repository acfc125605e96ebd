"""`sentinode data extract`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sentinode.cli import options
from sentinode.cli.slides import ANNOTATIONS_HELP, ForceSpacing, NotTumour, SlideSpacing, Tumour
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import UsageError, require


def extract(
    out: options.OutFolder,
    slides: Annotated[list[Path] | None, Argument(help="Slide files, or folders of them.")] = None,
    annotations: Annotated[Path | None, Option(help=ANNOTATIONS_HELP)] = None,
    reviewed: Annotated[
        Path | None, Option(help="In place of slides and annotations: a folder of results, with its decisions.")
    ] = None,
    spacing_um: SlideSpacing = None,
    force_spacing: ForceSpacing = False,
    patch_spacing_um: Annotated[float, Option("--patch-mpp", help="The patches' microns per pixel.")] = 0.972,
    size: Annotated[int, Option(help="The patches' side in pixels.")] = 96,
    stride: Annotated[
        int | None, Option(help="The distance between patches. [default: their side; with --reviewed, a third of it]")
    ] = None,
    per_class: Annotated[int, Option(help="The most patches of each class from one slide.")] = 1000,
    tumour: Tumour = None,
    not_tumour: NotTumour = None,
    unannotated_are_normal: Annotated[
        bool, Option("--unannotated-are-normal", help="A slide with no annotation file has no tumour.")
    ] = False,
    ignore_unmatched_annotations: Annotated[
        bool, Option("--ignore-unmatched-annotations", help="Annotations that match no slide are for other slides.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Cut labelled patches from annotated or reviewed slides. Run again, it continues."""
    require("slide", "openslide", "scipy", "shapely")
    from sentinode.formats.slide import SlideBatch
    from sentinode.review.labels import extract_reviewed
    from sentinode.serve.slides import extract_patches

    if reviewed is not None:
        if any([slides, annotations, spacing_um, force_spacing, tumour, not_tumour, unannotated_are_normal]):
            raise UsageError("With --reviewed, the slides, their spacing and their labels all come from the results.")
        cut = extract_reviewed(
            reviewed,
            out,
            patch_spacing_um=patch_spacing_um,
            size=size,
            stride=stride,
            per_class=per_class,
            overwrite=overwrite,
            progress=TERMINAL,
        )
    elif not slides or annotations is None or SlideBatch.is_in(annotations):
        raise UsageError("Name slides and their --annotations or, for reviewers' decisions, only --reviewed RESULTS.")
    else:
        cut = extract_patches(
            slides,
            annotations,
            out,
            spacing_um=spacing_um,
            force_spacing=force_spacing,
            patch_spacing_um=patch_spacing_um,
            size=size,
            stride=stride,
            per_class=per_class,
            tumour=tumour or (),
            not_tumour=not_tumour or (),
            unannotated_are_normal=unannotated_are_normal,
            ignore_unmatched_annotations=ignore_unmatched_annotations,
            overwrite=overwrite,
            progress=TERMINAL,
        )
    if cut.counts:
        TERMINAL.table(["slide", "normal", "tumour"], ([name, *counts] for name, counts in cut.counts.items()))
        TERMINAL.say(f"Train with: sentinode train {shlex.quote(str(out))} --out RUN")
    TERMINAL.finish(cut.refused)
