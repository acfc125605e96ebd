"""The report of a sweep."""

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from scipy.stats import rankdata

from sentinode.atomic import write_file
from sentinode.eval.findings import judge_findings
from sentinode.eval.pages import render
from sentinode.eval.plots import plot_uri, plotting
from sentinode.eval.sweep_results import Results, grouped, means
from sentinode.formats.run import Run
from sentinode.formats.sweep import REPORT, Cell

_LINE_STYLES = ("-", "--", ":", "-.")
_DARKEST = 0.85


def write_sweep_report(folder: str | Path) -> Path:
    """Write `report.html` from a sweep's stored files, and return its path."""
    results = Results(Path(folder))
    sweep = results.sweep
    ranked = sweep.ranked()
    page = render(
        "sweep.html",
        sweep=sweep,
        results=results,
        statuses=Counter(cell.outcome.status for cell in sweep.cells),
        ranked=ranked,
        lead=results.lead(ranked[0][0], ranked[1][0]) if len(ranked) > 1 else None,
        findings=judge_findings(results),
        panels=_panels(results),
        compared_axis=(axis := _compared_axis(results)),
        standings=_standings(results, axis),
    )
    write_file(results.folder / REPORT, page)
    return results.folder / REPORT


def _axes_of(results: Results) -> list[str]:
    return list(results.sweep.cells[0].axes)


def _compared_axis(results: Results) -> str:
    axes = _axes_of(results)
    return next((axis for axis in ("method", "optimizer") if axis in axes), axes[0])


def _panels(results: Results) -> list[dict[str, Any]]:
    """The last axis makes the columns and the one before it the rows. Any others make panels."""
    *outer, rows, columns = ["", *_axes_of(results)]
    paper = {
        (row.backbone, row.optimizer, row.lr, row.batch_size): row.kaggle_test_auc for row in results.sweep.published
    }

    def published(cell: Cell) -> float:
        settings = cell.settings
        return paper.get((settings.backbone, settings.optimizer, settings.lr, settings.batch_size), math.nan)

    def measured(value: Callable[[Cell], float]) -> Callable[[Cell], float]:
        return lambda cell: value(cell) if cell.outcome.status == "finished" else math.nan

    figures = {"auc": measured(results.auc), "accuracy": measured(results.accuracy)}
    if paper:
        figures["paper"] = published
    panels = []
    for title, cells in grouped(
        results.sweep.cells, lambda cell: ", ".join(f"{axis} {cell.axes[axis]}" for axis in outer if axis)
    ).items():
        grid = {
            row: grouped(members, lambda cell: cell.axes[columns])
            for row, members in grouped(cells, lambda cell: cell.axes.get(rows, "")).items()
        }
        maps = {name: _heat_map(grid, value, list(map(value, results.sweep.cells))) for name, value in figures.items()}
        panels.append(
            {
                "title": title,
                "corner": f"{rows} \\ {columns}" if rows else columns,
                "maps": maps,
                "curves": _curves(results, grid),
            }
        )
    return panels


def _heat_map(
    grid: dict[str, dict[str, list[Cell]]], value: Callable[[Cell], float], everywhere: list[float]
) -> dict[str, dict[str, dict[str, Any]]]:
    """Shaded by rank among all the sweep's cells, so that one collapsed cell does not wash out the rest."""
    known = sorted(figure for figure in everywhere if not math.isnan(figure))

    def square(cells: list[Cell]) -> dict[str, Any]:
        values = [figure for figure in map(value, cells) if not math.isnan(figure)]
        lost = Counter(cell.outcome.status for cell in cells if math.isnan(value(cell)))
        note = ", ".join(
            status if len(cells) == 1 else f"{count} {status}" for status, count in lost.items() if status != "finished"
        )
        if not values:
            return {"text": note or "undefined", "colour": "#ffffff", "dark": False}
        shade = _DARKEST * sum(figure < fmean(values) for figure in known) / len(known)
        spread = f" ± {stdev(values):.3f}" if len(set(values)) > 1 else ""
        text = f"{fmean(values):.4f}{spread}" + (f" ({note})" if note else "")
        return {"text": text, "colour": to_hex(colormaps["Purples"](shade)), "dark": shade > 0.58}

    return {row: {column: square(cells) for column, cells in columns.items()} for row, columns in grid.items()}


def _curves(results: Results, grid: dict[str, dict[str, list[Cell]]]) -> str:
    """Validation accuracy by epoch, for each cell's first seed. The longer side of the grid gives the colours."""
    rows, columns = list(grid), list(next(iter(grid.values())))
    colours, styles = (rows, columns) if len(rows) > len(columns) else (columns, rows)
    with plotting(7.5, 2.8) as axes:
        for row in rows:
            for column, (cell, *_) in grid[row].items():
                folder = cell.folder(results.folder)
                history = Run.read(folder).history if Run.is_in(folder) else ()
                coloured, styled = (row, column) if colours is rows else (column, row)
                axes.plot(
                    [epoch.epoch for epoch in history],
                    [epoch.valid_accuracy for epoch in history],
                    linestyle=_LINE_STYLES[styles.index(styled) % len(_LINE_STYLES)],
                    color=f"C{colours.index(coloured)}",
                    marker="." if len(history) == 1 else None,
                    linewidth=1,
                )
        for number, name in enumerate(colours):
            axes.plot([], [], color=f"C{number}", label=name)
        for number, name in enumerate(styles if len(styles) > 1 else ()):
            axes.plot(
                [], [], linestyle=_LINE_STYLES[number % len(_LINE_STYLES)], color="black", linewidth=1, label=name
            )
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + (len(colours) + len(styles)) // 12)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="Epoch", ylabel="Validation accuracy")
        return plot_uri(axes)


def _standings(results: Results, axis: str) -> list[dict[str, Any]]:
    """For each value of `axis`: its ranks where all else is equal, its spread across rates, and its time."""

    def own(cell: Cell) -> str:
        return cell.axes[axis]

    ranks: dict[str, list[float]] = {}
    for rivals in grouped(
        results.cells, lambda cell: tuple(value for key, value in cell.axes.items() if key != axis)
    ).values():
        aucs = means(rivals, own, results.auc)
        for name, rank in zip(aucs, rankdata([-value for value in aucs.values()]), strict=True):
            ranks.setdefault(name, []).append(float(rank))
    standings = []
    for name, cells in grouped(results.cells, own).items():
        by_rate = means(cells, lambda cell: cell.settings.lr, results.auc).values()
        finished = [cell.outcome for cell in cells if cell.outcome.status == "finished"]
        times = {
            field: fmean(getattr(outcome, field) for outcome in finished) if finished else None
            for field in ("best_epoch", "epochs", "steps_to_converge", "seconds_to_converge")
        }
        standings.append(
            {"name": name, "rank": fmean(ranks[name]), "best_rank": min(ranks[name]), "worst_rank": max(ranks[name])}
            | {"auc": fmean(map(results.auc, cells)), "spread": max(by_rate) - min(by_rate)}
            | {"accuracy": fmean(map(results.accuracy, cells))}
            | times
        )
    return sorted(standings, key=lambda standing: standing["rank"])
