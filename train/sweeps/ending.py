"""A sweep's last steps: test its winners as engines, and write the report. Their libraries load only when needed."""

from pathlib import Path

from sentinode.data import PatchSet
from sentinode.formats.sweep import Sweep
from sentinode.progress import Progress


def end_sweep(
    folder: Path, sweep: Sweep, test: PatchSet | None, device: str, threads: int | None, progress: Progress
) -> tuple[Sweep, Path]:
    """The sweep and its report. Given `test` patches, each backbone's winner gets its figures from an engine."""
    from sentinode.eval.sweep_report import write_sweep_report

    # First without the engines, so that a failed export still leaves a report.
    report = write_sweep_report(folder)
    if test is None or not sweep.ranked():
        return sweep, report
    from sentinode.train.sweeps.winners import engine_figures

    winners = sweep.so_far().winners("backbone").values()
    untested = [cell for cell in winners if cell.outcome.test and cell.outcome.test.source == "checkpoint"]
    for cell in untested:
        progress.note(f"Exporting {cell.name}, the best {cell.settings.backbone}.")
        figures = engine_figures(folder, sweep, cell, test, device, threads, progress)
        sweep = sweep.with_outcomes({cell.name: cell.outcome.model_copy(update={"test": figures})})
        sweep.write(folder)
    if untested:
        write_sweep_report(folder)
    return sweep, report
