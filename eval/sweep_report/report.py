"""The report of a sweep."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from scipy.stats import rankdata

from sentinode.eval.pages import render
from sentinode.eval.sweep_report.claims import check_findings
from sentinode.eval.sweep_report.panels import panels
from sentinode.eval.sweep_report.results import SweepResults, grouped, means
from sentinode.formats.sweep import REPORT, Cell
from sentinode.system.atomic import write_file

_TIMES = ("best_epoch", "epochs", "steps_to_converge", "seconds_to_converge")


@dataclass(frozen=True)
class Standing:
    """How one optimizer, or one value of another axis, did."""

    name: str
    #: One for each group of cells that differ in nothing else.
    ranks: list[float]
    auc: float
    #: The range of its mean AUCs at each rate. None where it ran at one rate.
    spread: float | None
    accuracy: float
    #: The means of `_TIMES`, or None where no cell finished.
    times: dict[str, float | None]

    @property
    def mean_rank(self) -> float:
        """1 is best."""
        return fmean(self.ranks)


def write_sweep_report(folder: str | Path) -> Path:
    """Write `report.html` from a sweep's stored files, and return its path."""
    results = SweepResults(Path(folder))
    sweep = results.sweep
    best_seeds = [seeds[0] for seeds in sweep.ranked()]
    winner = best_seeds[0] if best_seeds else None
    runner_up = best_seeds[1] if len(best_seeds) > 1 else None
    axis = _compared_axis(results)
    page = render(
        "sweep.html",
        sweep=sweep,
        results=results,
        statuses=Counter(cell.outcome.status for cell in sweep.cells),
        winner=winner,
        runner_up=runner_up,
        better_on_test=None if winner is None else _better_on_test(results, winner),
        findings=check_findings(results),
        panels=panels(results, winner),
        compared_axis=axis,
        standings=_standings(results, axis),
    )
    write_file(results.folder / REPORT, page)
    return results.folder / REPORT


def _better_on_test(results: SweepResults, winner: Cell) -> Cell | None:
    """A cell of the setting with the best mean test AUC, unless that is the winner's."""

    def mean_auc(cell: Cell) -> float:
        return fmean(map(results.auc, results.seeds_of(cell)))

    best = max(results.finished, key=mean_auc)
    return best if results.split == "test" and mean_auc(best) > mean_auc(winner) else None


def _compared_axis(results: SweepResults) -> str:
    """The axis whose values the report ranks."""
    axes = list(results.sweep.cells[0].axes)
    for axis in ("method", "optimizer"):
        if axis in axes:
            return axis
    return axes[0]


def _ranks(results: SweepResults, axis: str) -> dict[str, list[float]]:
    """The ranks by AUC of each value of `axis`, where all else is equal."""

    def other_axes(cell: Cell) -> tuple[str, ...]:
        return tuple(value for name, value in cell.axes.items() if name != axis)

    ranks: dict[str, list[float]] = {}
    for rivals in grouped(results.cells, other_axes).values():
        aucs = means(rivals, lambda cell: cell.axes[axis], results.auc)
        best_first_ranks = rankdata([-auc for auc in aucs.values()])
        for name, rank in zip(aucs, best_first_ranks, strict=True):
            ranks.setdefault(name, []).append(float(rank))
    return ranks


def _mean_times(cells: list[Cell]) -> dict[str, float | None]:
    finished = [cell.outcome for cell in cells if cell.outcome.status == "finished"]
    if not finished:
        return dict.fromkeys(_TIMES)
    return {name: fmean(getattr(outcome, name) for outcome in finished) for name in _TIMES}


def _standings(results: SweepResults, axis: str) -> list[Standing]:
    ranks = _ranks(results, axis)
    standings = []
    for name, cells in grouped(results.cells, lambda cell: cell.axes[axis]).items():
        by_rate = means(cells, lambda cell: cell.settings.lr, results.auc).values()
        standing = Standing(
            name=name,
            ranks=ranks[name],
            auc=fmean(map(results.auc, cells)),
            spread=max(by_rate) - min(by_rate) if len(by_rate) > 1 else None,
            accuracy=fmean(map(results.accuracy, cells)),
            times=_mean_times(cells),
        )
        standings.append(standing)
    return sorted(standings, key=lambda standing: standing.mean_rank)
