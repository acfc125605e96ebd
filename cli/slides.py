"""`sentinode slide`."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions
from sentinode.errors import Refusal, require
from sentinode.wording import figure

if TYPE_CHECKING:
    from sentinode.formats.slide import Summary

Slides = Annotated[list[Path], Argument(help="Slide files, or folders of them.")]
SlideSpacing = Annotated[float | None, Option("--mpp", help="Microns per pixel, for slides that record none.")]
ForceSpacing = Annotated[bool, Option("--force-mpp", help="Use --mpp for slides that record their own, too.")]
Tumour = Annotated[list[str] | None, Option(help="An annotation class that is tumour. May be repeated.")]
NotTumour = Annotated[list[str] | None, Option(help="An annotation class that is not tumour. May be repeated.")]
ANNOTATIONS_HELP = "A folder of ASAP .xml or QuPath .geojson files, each named after its slide."


def slide(
    bundle: options.Bundle,
    out: options.OutFolder,
    slides: Annotated[list[Path] | None, Argument(help="Slide files, or folders of them.")] = None,
    pacs: Annotated[
        str | None,
        Option(help="A DICOMweb server to scan instead, as in URL?StudyDate=20270101-. Set SENTINODE_PACS_LOGIN."),
    ] = None,
    cases: Annotated[Path | None, Option(help="A CSV of slide,case,node, for each case's stage.")] = None,
    name_pattern: Annotated[
        str | None, Option(help="Cases from file names, as in {case}_{node}_{stain}. {} matches anything.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Go on scanning what arrives, until stopped.")] = False,
    screen: Annotated[
        str | None, Option(help="A small bundle that scans all the tissue. BUNDLE judges what it cannot clear.")
    ] = None,
    stride: Annotated[int, Option(help="The distance between windows, in the model's pixels.")] = 32,
    spacing_um: SlideSpacing = None,
    force_spacing: ForceSpacing = False,
    model_spacing_um: Annotated[
        float | None, Option("--model-mpp", help="The training patches' microns per pixel, if the bundle lacks it.")
    ] = None,
    positive: Annotated[str | None, Option(help="The class of lesions, for a model with more than two.")] = None,
    rule: Annotated[Path | None, Option(help="A lesion rule that `eval --refit` saved.")] = None,
    threshold: Annotated[
        float | None, Option(help="The mean score that makes a lesion. [default: the bundle's]")
    ] = None,
    smoothing_um: Annotated[float | None, Option(help="How far scores are averaged for that. [default: 50]")] = None,
    min_area_mm2: Annotated[float | None, Option(help="The least area at the threshold. [default: 0]")] = None,
    dense: Annotated[bool, Option(help="Score whole regions at once, where the model allows it.")] = True,
    jobs: Annotated[
        int | None, Option(help="Slides to scan at once, each in a process. [default: what suits the machine]")
    ] = None,
    cluster: Annotated[str | None, Option(help="A Ray cluster's address, or local.")] = None,
    engine: EngineOptions = FASTEST_ENGINE,
    overwrite: options.Overwrite = False,
) -> None:
    """Scan whole slides for lesions. Run again, it continues."""
    require("slide", "openslide", "scipy", "shapely")
    from sentinode.eval.slide_report import write_index, write_report
    from sentinode.serve.slides import Watch, scan_slides
    from sentinode.slides.results.privacy import write_privately

    write_privately(out)
    if watch:
        # A container is stopped as Ctrl-C stops it: the work so far is saved, and the tables are rebuilt.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    rows = scan_slides(
        bundle,
        slides or [],
        out,
        pacs=pacs,
        pacs_login=os.environ.get("SENTINODE_PACS_LOGIN"),
        cases=cases,
        name_pattern=name_pattern,
        screen=screen,
        stride=stride,
        spacing_um=spacing_um,
        force_spacing=force_spacing,
        model_spacing_um=model_spacing_um,
        positive=positive,
        rule=rule,
        threshold=threshold,
        smoothing_um=smoothing_um,
        min_area_mm2=min_area_mm2,
        dense=dense,
        jobs=jobs,
        cluster=cluster,
        overwrite=overwrite,
        watch=Watch(poll_s=5 if pacs else 1, on_rows=_log_rows) if watch else None,
        report=write_report,
        index=write_index,
        progress=TERMINAL,
        **engine.keywords(),
    )
    TERMINAL.table(["slide", "status", "verdict", "probability", "lesions", "largest"], map(_cells, rows))
    TERMINAL.say(f"Report: {out / 'index.html'}")
    unfinished = [row for row in rows if row.status in ("partial", "no_tissue")]
    for row in unfinished:
        TERMINAL.note(f"{row.source} {row.reason}")
    has_bad_rows = _tell_of_holds(out, rows) and cases is not None
    TERMINAL.finish([Refusal(row.source, row.reason or "") for row in rows if row.status == "refused"])
    if unfinished or (has_bad_rows and not watch):
        raise Exit(3)


def _tell_of_holds(out: Path, rows: list["Summary"]) -> bool:
    """Say what is wrong with the table, and what holds these slides' cases. Returns whether a row was refused."""
    from sentinode.cases.casebook import Casebook

    casebook = Casebook(out, is_fresh=True)
    notices = casebook.notices()
    for notice in notices:
        TERMINAL.note(str(notice))
    for name in dict.fromkeys(row.case for row in rows if row.case):
        for hold in casebook.case(name).holds:
            if hold not in notices:
                TERMINAL.note(f"Case {name} is held. {hold}")
    return bool(notices)


def _cells(row: "Summary") -> list[object]:
    from sentinode.formats.slide import size_text

    probability = None if row.probability is None else figure(row.probability)
    largest = None if row.largest_mm is None else f"{size_text(row.largest_mm)}, {row.category}".replace("_", " ")
    return [row.slide, row.status, row.verdict, probability, row.lesions, largest]


def _log_rows(rows: list["Summary"]) -> None:
    for row in rows:
        TERMINAL.say(f"{row.slide}: {row.status}, {row.verdict}" + (f". It {row.reason}" if row.reason else ""))
