"""What a sweep's folder already holds: the cells that a plan continues, and other slices of the same study."""

from pathlib import Path

from sentinode.errors import InputError, some
from sentinode.formats.data import DataFacts
from sentinode.formats.run import BEST_WEIGHTS, Run
from sentinode.formats.sweep import LOGITS, REPORT, RESULTS, SUBMISSION, Cell, Sweep
from sentinode.settings import Setting
from sentinode.system.outputs import Output
from sentinode.train.runs.migration import as_begun
from sentinode.train.runs.single import remove_run
from sentinode.train.sweeps.study import Grid
from sentinode.wording import count

_DATA_FIELDS = ("data", "test_data", "test_patches", "test_fingerprint")


def earlier_test_data(folder: Path, facts: DataFacts) -> Path | None:
    """The test data that an earlier slice on the same data was given, if it is still there. Later slices keep to it."""
    if not Sweep.is_in(folder):
        return None
    stored = Sweep.read(folder)
    if stored.test_data is None or stored.data is None or stored.data.facts != facts:
        return None
    path = Path(stored.test_data)
    return path if path.exists() else None


def continued(folder: Path, sweep: Sweep, grid: Grid, overwrite: bool) -> Sweep:
    """`sweep`, with the outcomes that `folder` already has and the cells of `grid` that other slices left there.

    Work that does not fit is refused, or with `overwrite` deleted.
    """
    if not Sweep.is_in(folder):
        Output(folder, (RESULTS, REPORT), made_with={}, claim=None).check_same(overwrite)
        return sweep
    stored = Sweep.read(folder)
    if sweep.data is None:
        # A dry run reads no data.
        sweep = sweep.model_copy(update={name: getattr(stored, name) for name in _DATA_FIELDS})
    same_data = stored.data is None or (sweep.data is not None and stored.data.facts == sweep.data.facts)

    begun = [cell for cell in stored.cells if cell.folder(folder).exists()]
    of_other_slices = [grid.cell(cell.axes, cell.settings.seed) for cell in begun if grid.has(cell.axes)]
    wanted = {cell.name: cell for cell in (*of_other_slices, *sweep.cells)}
    if stored.data is not None:
        wanted = _as_begun(wanted, stored)
    fitting = {cell.name: cell for cell in stored.cells if same_data and _fits(cell, wanted)}
    misfits = [cell for cell in begun if cell.name not in fitting]
    if not overwrite:
        _refuse_misfits(folder, misfits, wanted, same_data)
        _refuse_to_lose_test_figures(folder, stored, sweep)
    for cell in misfits:
        _remove_cell(cell.folder(folder))

    planned = {cell.name for cell in sweep.cells}
    cells = [cell for cell in wanted.values() if cell.name in planned or cell.name in fitting]
    cells.sort(key=grid.sort_key)
    sweep = sweep.model_copy(update={"cells": tuple(cells), "scaled_down": grid.scaled_down(cells)})
    if stored.test_fingerprint != sweep.test_fingerprint:
        # The runs stay, and are only scored again.
        return sweep
    return sweep.with_outcomes({name: cell.outcome for name, cell in fitting.items() if _is_intact(folder, cell)})


def cells_to_run(folder: Path, sweep: Sweep, asked: Sweep) -> list[Cell]:
    """The cells of `asked` that have not ended, and those of other slices that need only be scored again."""
    names = {cell.name for cell in asked.cells}
    unended = [cell for cell in sweep.cells if cell.outcome.status in ("planned", "failed")]
    return [cell for cell in unended if cell.name in names or _is_trained(cell.folder(folder))]


def _as_begun(wanted: dict[str, Cell], stored: Sweep) -> dict[str, Cell]:
    """All of a sweep's cells keep to the defaults as they were when it began, so that they can be compared."""
    for earlier in stored.cells:
        namesake = wanted.get(earlier.name)
        if namesake is None or as_begun(namesake.settings, earlier.settings) == namesake.settings:
            continue
        wanted = {
            name: cell.model_copy(update={"settings": as_begun(cell.settings, earlier.settings)})
            for name, cell in wanted.items()
        }
    return wanted


def _fits(stored: Cell, wanted: dict[str, Cell]) -> bool:
    return stored.name in wanted and wanted[stored.name].settings == stored.settings


def _refuse_misfits(folder: Path, misfits: list[Cell], wanted: dict[str, Cell], same_data: bool) -> None:
    if not misfits:
        return
    cause = _difference(misfits[0], wanted) if same_data else "of other data"
    raise InputError(
        f"{folder} holds {count(len(misfits), 'cell')} {cause}: {some((cell.name for cell in misfits), 3)}. "
        f"To add to them, use the same study, data, {Setting('epochs')} and {Setting('limit')}. "
        f"Otherwise change {Setting('out')}, or pass {Setting('overwrite', True)} to delete them."
    )


def _difference(stored: Cell, wanted: dict[str, Cell]) -> str:
    if stored.name not in wanted:
        return "that this study does not have"
    settings = wanted[stored.name].settings
    differing = [name for name, value in stored.settings if getattr(settings, name) != value]
    return f"of other settings ({some(differing)})"


def _refuse_to_lose_test_figures(folder: Path, stored: Sweep, sweep: Sweep) -> None:
    """New cells could not be tested, and the report compares all cells on the same patches."""
    has_test_figures = any(cell.outcome.test for cell in stored.cells)
    if has_test_figures and sweep.test_fingerprint is None:
        raise InputError(
            f"{folder} has test figures on {stored.test_patches}, which cannot be found now. "
            f"Put the test split back, or name PCam's folder with {Setting('test_data')}. "
            f"To drop those figures, pass {Setting('overwrite', True)}."
        )


def _remove_cell(run_folder: Path) -> None:
    remove_run(run_folder)
    for name in (LOGITS, SUBMISSION):
        (run_folder / name).unlink(missing_ok=True)


def _is_intact(folder: Path, cell: Cell) -> bool:
    if cell.outcome.status != "finished":
        return True
    return all((cell.folder(folder) / name).exists() for name in (BEST_WEIGHTS, LOGITS))


def _is_trained(run_folder: Path) -> bool:
    if not Run.is_in(run_folder):
        return False
    status = Run.read(run_folder).status
    return status == "diverged" or (status == "finished" and (run_folder / BEST_WEIGHTS).exists())
