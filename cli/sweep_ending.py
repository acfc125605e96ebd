"""A sweep's last steps: export its winners, test their engines, and write the report."""

from pathlib import Path

from sentinode.atomic import sole_writer
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import Refusal
from sentinode.eval.sweep_report import write_sweep_report
from sentinode.export import export
from sentinode.formats.sweep import Cell, HeldOut
from sentinode.serve import Predictor
from sentinode.train.sweeps import Swept
from sentinode.wording import figure


def conclude_sweep(swept: Swept, out: Path, engines: bool, device: str, threads: int | None) -> None:
    """Each backbone's winner gets its test figures from a compiled engine."""
    sweep = swept.sweep
    failed = [
        Refusal(cell.name, f"failed: {cell.outcome.reason}") for cell in sweep.cells if cell.outcome.status == "failed"
    ]
    with sole_writer(out):
        # First without the engines, so that a failed export still leaves a report.
        report = write_sweep_report(out)
        winners = sweep.winners("backbone")
        for backbone, cell in winners.items():
            if engines and cell.outcome.test is not None and cell.outcome.test.source == "checkpoint":
                TERMINAL.note(f"Exporting {cell.name}, the best {backbone}.")
                figures = _engine_figures(swept, cell, out, device, threads)
                sweep = sweep.with_outcomes({cell.name: cell.outcome.model_copy(update={"test": figures})})
                sweep.write(out)
        if sweep is not swept.sweep:
            write_sweep_report(out)
    winner = sweep.winner()
    TERMINAL.say(f"The winner on validation is {winner.name}, with AUC {figure(winner.outcome.valid_auc)}.")
    if test := winner.outcome.test:
        TERMINAL.say(f"Its test AUC is {figure(test.auc)} ({test.source}).")
    TERMINAL.say(f"Report: {report}")
    TERMINAL.finish([*swept.refused, *failed])


def _engine_figures(swept: Swept, cell: Cell, out: Path, device: str, threads: int | None) -> HeldOut:
    assert swept.test is not None and swept.sweep.data is not None
    # FP32, so that the figure is the cell's own and stands fairly beside the other cells'.
    bundle = export(
        cell.folder(out),
        out / "winners" / cell.settings.backbone,
        data=swept.sweep.data.path,
        groups=swept.sweep.data.groups,
        precisions=(),
        device=device,
        threads=threads,
        overwrite=True,
        progress=TERMINAL,
    )
    with Predictor(bundle, device=device, threads=threads, progress=TERMINAL) as predictor:
        scores = predictor.predict(swept.test)
        source = "{runtime} {precision} engine of model {model_sha256:.12}".format(**predictor.made_with)
    return HeldOut.of(source, scores.logits, scores.decided, swept.test.truth[scores.places])
