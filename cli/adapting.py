"""`sentinode adapt`."""

from typing import Annotated

from typer import Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL


def adapt(
    bundle: options.Bundle,
    data: options.Data,
    out: options.OutFolder,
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
    """Fit a bundle to one site's labelled patches, if that is a real gain."""
    from sentinode.export import adapt
    from sentinode.export.writing import ADAPTATION_REPORT

    adapted = adapt(
        bundle,
        data,
        out,
        groups=groups,
        positive=positive,
        sensitivity=sensitivity,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=TERMINAL,
    )
    report = adapted.report
    if report.figures:
        TERMINAL.table(("With 95% intervals", "Before", "After", "Change"), report.rows())
    TERMINAL.say(report.conclusion)
    for warning in report.warnings:
        TERMINAL.note(warning)
    TERMINAL.say(
        f"{out} holds: {', '.join(adapted.bundle.manifest.variants)}. The report is {out / ADAPTATION_REPORT}."
    )
    TERMINAL.finish(adapted.refused)
