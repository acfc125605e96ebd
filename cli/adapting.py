"""`sentinode adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL


def adapt(
    bundle: options.Bundle,
    data: Annotated[Path, Argument(help="The results of `sentinode slide`, or labelled patches.")],
    out: options.OutFolder,
    labels: Annotated[
        Path | None, Option(help="A table of the slides' or the cases' diagnoses. [default: the signed cases]")
    ] = None,
    annotations: Annotated[Path | None, Option(help="Outlines of tumour, for any slides that have them.")] = None,
    patches: Annotated[
        Path | None, Option(help="PatchCamelyon, or other labelled patches, to learn beside the slides.")
    ] = None,
    groups: options.Groups = None,
    positive: options.Positive = None,
    sensitivity: Annotated[
        float | None,
        Option(help="Fit the threshold to find this share of the site's positives. [default: the bundle's aim]"),
    ] = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a bundle to one site's slides and diagnoses, or to its labelled patches, if that is a real gain."""
    from sentinode.export import adapt
    from sentinode.export.writing import ADAPTATION_REPORT
    from sentinode.formats.slide import SlideBatch

    adapted = adapt(
        bundle,
        data,
        out,
        labels=labels,
        annotations=annotations,
        patches=patches,
        groups=groups,
        positive=positive,
        sensitivity=sensitivity,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=TERMINAL,
    )
    report = adapted.report
    if table := report.table():
        TERMINAL.table(table[0], table[1:])
    TERMINAL.say(report.conclusion)
    for warning in report.warnings:
        TERMINAL.note(warning)
    TERMINAL.say(
        f"{out} holds: {', '.join(adapted.bundle.manifest.variants)}. The report is {out / ADAPTATION_REPORT}."
    )
    if table and SlideBatch.is_in(data):
        from sentinode.export.adapting.from_slides.report import page_path

        TERMINAL.say(f"{page_path(out)} shows the fields that changed.")
    TERMINAL.finish(adapted.refused)
