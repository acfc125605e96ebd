"""What a sweep's folder already holds: the cells that a plan continues, and other slices of the same study."""

from pathlib import Path

from sentinode.errors import InputError, some
from sentinode.formats.run import BEST_WEIGHTS, Run
from sentinode.formats.sweep import LOGITS, REPORT, RESULTS, SUBMISSION, Cell, Sweep
from sentinode.results import Output
from sentinode.train.recipes import as_begun
from sentinode.train.runs import remove_run
from sentinode.train.study import Grid
from sentinode.wording import count


def continued(folder: Path, sweep: Sweep, grid: Grid, overwrite: bool) -> Sweep:
    """`sweep`, with the outcomes that `folder` already has and the cells of `grid` that other slices left there.

    Work that does not fit is refused, or with `overwrite` deleted.
    """
    if not Sweep.is_in(folder):
        Output(folder, (RESULTS, REPORT), {}, claim=None).check_same(overwrite)
        return sweep
    old = Sweep.read(folder)
    if sweep.data is None:
        known = {"data": old.data, "test_patches": old.test_patches, "test_fingerprint": old.test_fingerprint}
        sweep = sweep.model_copy(update=known)
    same_data = old.data is None or (sweep.data is not None and old.data.facts == sweep.data.facts)

    planned = {cell.name for cell in sweep.cells}
    begun = [cell for cell in old.cells if cell.folder(folder).exists()]
    others = [grid.cell(cell.axes, cell.settings.seed) for cell in begun if grid.has(cell.axes)]
    wanted = {cell.name: cell for cell in (*others, *sweep.cells)}
    if old.data is not None:
        wanted = _as_begun(wanted, old)
    fitting = {
        cell.name: cell
        for cell in old.cells
        if same_data and cell.name in wanted and wanted[cell.name].settings == cell.settings
    }
    _remove_misfits(folder, [cell for cell in begun if cell.name not in fitting], wanted, same_data, overwrite)

    cells = sorted((cell for name, cell in wanted.items() if name in planned or name in fitting), key=grid.place)
    sweep = sweep.model_copy(update={"cells": tuple(cells), "scaled_down": grid.scaled_down(cells)})
    if old.test_fingerprint != sweep.test_fingerprint:
        # The runs stay, and are only scored again.
        return sweep
    return sweep.with_outcomes({name: cell.outcome for name, cell in fitting.items() if _is_intact(folder, cell)})


def cells_to_run(folder: Path, sweep: Sweep, asked: Sweep) -> list[Cell]:
    """The cells of `asked` that have not ended, and those of other slices that need only be scored again."""
    names = {cell.name for cell in asked.cells}
    unended = [cell for cell in sweep.cells if cell.outcome.status in ("planned", "failed")]
    return [cell for cell in unended if cell.name in names or _is_trained(cell.folder(folder))]


def _as_begun(wanted: dict[str, Cell], old: Sweep) -> dict[str, Cell]:
    """All of a sweep's cells keep to the defaults as they were when it began, so that they can be compared."""
    for stored in old.cells:
        cell = wanted.get(stored.name)
        if cell is not None and as_begun(cell.settings, stored.settings) != cell.settings:
            wanted = {
                name: cell.model_copy(update={"settings": as_begun(cell.settings, stored.settings)})
                for name, cell in wanted.items()
            }
    return wanted


def _remove_misfits(
    folder: Path, misfits: list[Cell], wanted: dict[str, Cell], same_data: bool, overwrite: bool
) -> None:
    if misfits and not overwrite:
        cause = _difference(misfits[0], wanted) if same_data else "of other data"
        raise InputError(
            f"{folder} holds {count(len(misfits), 'cell')} {cause}: {some((cell.name for cell in misfits), 3)}. "
            "To add to them, use the same study, data, --epochs and --limit. "
            "Otherwise change --out, or pass --overwrite to delete them."
        )
    for cell in misfits:
        remove_run(cell.folder(folder))
        for name in (LOGITS, SUBMISSION):
            (cell.folder(folder) / name).unlink(missing_ok=True)


def _difference(stored: Cell, wanted: dict[str, Cell]) -> str:
    if stored.name not in wanted:
        return "that this study does not have"
    settings = wanted[stored.name].settings
    return f"of other settings ({some(name for name, value in stored.settings if getattr(settings, name) != value)})"


def _is_intact(folder: Path, cell: Cell) -> bool:
    files = (BEST_WEIGHTS, LOGITS) if cell.outcome.status == "finished" else ()
    return all((cell.folder(folder) / name).exists() for name in files)


def _is_trained(run_folder: Path) -> bool:
    if not Run.is_in(run_folder):
        return False
    status = Run.read(run_folder).status
    return status == "diverged" or (status == "finished" and (run_folder / BEST_WEIGHTS).exists())
