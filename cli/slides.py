"""`sentinode slide`, `data extract`, and `eval` on slides."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import Refusal, require
from sentinode.wording import figure

Slides = Annotated[list[Path], Argument(help="Slide files that OpenSlide reads, or folders of them.")]
SlideSpacing = Annotated[float | None, Option("--mpp", help="The slides' microns per pixel. [default: each file's]")]
Tumour = Annotated[list[str] | None, Option(help="An annotation class that is tumour. May be repeated.")]
NotTumour = Annotated[list[str] | None, Option(help="An annotation class that is not tumour. May be repeated.")]
ANNOTATIONS_HELP = "A folder of ASAP .xml or QuPath .geojson files, each named after its slide."


def slide(
    bundle: options.Bundle,
    slides: Slides,
    out: options.OutFolder,
    stride: Annotated[int, Option(help="The distance between windows, in the model's pixels.")] = 32,
    spacing_um: SlideSpacing = None,
    model_spacing_um: Annotated[
        float | None, Option("--model-mpp", help="The training patches' microns per pixel, if the bundle lacks it.")
    ] = None,
    positive: Annotated[str | None, Option(help="The class of lesions, for a model with more than two.")] = None,
    threshold: Annotated[float | None, Option(help="The score that a lesion reaches. [default: the bundle's]")] = None,
    smoothing_um: Annotated[float | None, Option(help="How far scores are smoothed. [default: 30]")] = None,
    min_area_mm2: Annotated[float | None, Option(help="The least area at the threshold. [default: 0.015]")] = None,
    dense: Annotated[bool, Option(help="Score whole regions at once, where the model allows it.")] = True,
    cluster: Annotated[str | None, Option(help="A Ray cluster's address, or local.")] = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Scan whole slides for lesions. Run again, it continues."""
    _require_extra()
    from sentinode.eval.slide_report import write_index, write_report
    from sentinode.serve.slides import scan_slides

    rows = scan_slides(
        bundle,
        slides,
        out,
        stride=stride,
        spacing_um=spacing_um,
        model_spacing_um=model_spacing_um,
        positive=positive,
        threshold=threshold,
        smoothing_um=smoothing_um,
        min_area_mm2=min_area_mm2,
        dense=dense,
        runtime=runtime,
        device=device,
        precision=precision,
        threads=threads,
        cluster=cluster,
        overwrite=overwrite,
        report=write_report,
        progress=TERMINAL,
    )
    TERMINAL.table(
        ["slide", "status", "probability", "lesions", "largest"],
        (
            [row.slide, row.status, None, None, None]
            if row.probability is None
            else [row.slide, row.status, figure(row.probability), row.lesions, _largest(row.category, row.largest_mm)]
            for row in rows
        ),
    )
    TERMINAL.say(f"Report: {write_index(out)}")
    unfinished = [row for row in rows if row.status in ("partial", "no_tissue")]
    for row in unfinished:
        TERMINAL.note(f"{row.source} {row.reason}")
    TERMINAL.finish([Refusal(row.source, row.reason or "") for row in rows if row.status == "refused"])
    if unfinished:
        raise Exit(3)


def _largest(category: str | None, diameter_mm: float | None) -> str | None:
    return None if diameter_mm is None else f"{diameter_mm:.2f} mm, {category}".replace("_", " ")


def extract(
    slides: Slides,
    annotations: Annotated[Path, Option(help=ANNOTATIONS_HELP)],
    out: options.OutFolder,
    spacing_um: SlideSpacing = None,
    patch_spacing_um: Annotated[float, Option("--patch-mpp", help="The patches' microns per pixel.")] = 0.972,
    size: Annotated[int, Option(help="The patches' side in pixels.")] = 96,
    stride: Annotated[int | None, Option(help="The distance between patches. [default: their side]")] = None,
    per_class: Annotated[int, Option(help="The most patches of each class from one slide.")] = 1000,
    tumour: Tumour = None,
    not_tumour: NotTumour = None,
    unannotated_are_normal: Annotated[
        bool, Option("--unannotated-are-normal", help="A slide with no annotation file has no tumour.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Cut labelled patches from annotated slides. Run again, it continues."""
    _require_extra()
    from sentinode.serve.slides import extract_patches

    cut = extract_patches(
        slides,
        annotations,
        out,
        spacing_um=spacing_um,
        patch_spacing_um=patch_spacing_um,
        size=size,
        stride=stride,
        per_class=per_class,
        tumour=tumour or (),
        not_tumour=not_tumour or (),
        unannotated_are_normal=unannotated_are_normal,
        overwrite=overwrite,
        progress=TERMINAL,
    )
    if cut.counts:
        TERMINAL.table(["slide", "normal", "tumour"], ([name, *counts] for name, counts in cut.counts.items()))
        TERMINAL.say(f"Train with: sentinode train {shlex.quote(str(out))} --out RUN")
    TERMINAL.finish(cut.refused)


def evaluate_slides(
    bundle: Path,
    results: Path,
    annotations: Path,
    out: Path,
    tumour: list[str],
    not_tumour: list[str],
    refit_specificity: float | None,
    overwrite: bool,
) -> None:
    """`sentinode eval`, where its data is what `sentinode slide` wrote."""
    _require_extra()
    from sentinode.eval.slide_evaluation import evaluate_slides

    result = evaluate_slides(
        bundle,
        results,
        annotations,
        out,
        tumour=tumour,
        not_tumour=not_tumour,
        refit_specificity=refit_specificity,
        overwrite=overwrite,
        progress=TERMINAL,
    )
    found = result.metrics
    slides = f"{found['slides']} slides, {found['tumour_slides']} with annotated tumour"
    TERMINAL.say(found["auc_undefined"] or f"Slide AUC {found['auc']:.4f} on {slides}")
    TERMINAL.say(f"FROC {figure(found['froc'])} on {found['lesions']} lesions")
    if refit := found["refit"]:
        TERMINAL.say(f"Refitted: slide AUC {figure(refit['auc'])}, FROC {figure(refit['froc'])} on these same slides")
        TERMINAL.say(f"Scan with: {refit['options']}")
    TERMINAL.say(f"Report: {result.report}")
    TERMINAL.finish(result.refused)


def _require_extra() -> None:
    require("slide", "openslide", "scipy", "shapely")
