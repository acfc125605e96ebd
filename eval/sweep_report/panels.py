"""A sweep's heat maps and learning curves."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, stdev

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from sentinode.eval.plots import plot_uri, plotting
from sentinode.eval.sweep_report.results import SweepResults, grouped
from sentinode.formats.run import Run
from sentinode.formats.sweep import Cell

_LINE_STYLES = ("-", "--", ":", "-.")
_COLOURS = colormaps["Purples"]
#: Shades go from 0 to 1 along `_COLOURS`.
_DARKEST = 0.85
_NEEDS_WHITE_TEXT = 0.58
_LEGEND_ROWS = 12

#: The seeds of each setting, by row and then by column. A setting that the sweep lacks has none.
Grid = dict[str, dict[str, list[Cell]]]
#: A figure for each of a setting's seeds that has one.
Figures = Callable[[list[Cell]], list[float]]


@dataclass(frozen=True)
class Square:
    """One setting in a heat map."""

    text: str
    colour: str = "#ffffff"
    is_dark: bool = False
    is_winner: bool = False


@dataclass(frozen=True)
class Panel:
    """The settings that differ only on the last two axes."""

    title: str
    corner: str
    #: For `valid_auc`, `auc`, `accuracy` and `paper`: the squares by row and then by column.
    maps: dict[str, dict[str, dict[str, Square]]]
    curves: str


def panels(results: SweepResults, winner: Cell | None) -> list[Panel]:
    """The last axis makes the columns and the one before it the rows. Any others make panels."""
    cells = results.sweep.cells
    axes = list(cells[0].axes)
    column_axis = axes.pop()
    row_axis = axes.pop() if axes else ""
    maps = {
        "valid_auc": _HeatMap(cells, _measured(results.valid_auc), winner),
        "auc": _HeatMap(cells, _measured(results.auc), winner),
        "accuracy": _HeatMap(cells, _measured(results.accuracy), winner),
        "paper": _HeatMap(cells, _published(results), winner=None, notes_unfinished=False),
    }

    def title_of(cell: Cell) -> str:
        return ", ".join(f"{axis} {cell.axes[axis]}" for axis in axes)

    all_panels = []
    for title, members in grouped(cells, title_of).items():
        grid = _grid(members, row_axis, column_axis)
        squares = {name: heat_map.squares(grid) for name, heat_map in maps.items()}
        corner = f"{row_axis} \\ {column_axis}" if row_axis else column_axis
        all_panels.append(Panel(title, corner, squares, _curves(results, grid, row_axis, column_axis)))
    return all_panels


def _grid(cells: list[Cell], row_axis: str, column_axis: str) -> Grid:
    columns = dict.fromkeys(cell.axes[column_axis] for cell in cells)
    grid = {}
    for row, members in grouped(cells, lambda cell: cell.axes.get(row_axis, "")).items():
        by_column = grouped(members, lambda cell: cell.axes[column_axis])
        grid[row] = {column: by_column.get(column, []) for column in columns}
    return grid


def _measured(value: Callable[[Cell], float]) -> Figures:
    def figures(seeds: list[Cell]) -> list[float]:
        if not any(cell.outcome.status == "finished" for cell in seeds):
            return []
        # A seed that diverged counts as chance here, as it does when the winner is chosen.
        values = [value(cell) for cell in seeds if cell.outcome.status in ("finished", "diverged")]
        return [] if any(map(math.isnan, values)) else values

    return figures


def _published(results: SweepResults) -> Figures:
    rows = results.sweep.published
    paper = {(row.backbone, row.optimizer, row.lr, row.batch_size): row.kaggle_test_auc for row in rows}

    def figures(seeds: list[Cell]) -> list[float]:
        settings = seeds[0].settings
        auc = paper.get((settings.backbone, settings.optimizer, settings.lr, settings.batch_size))
        return [] if auc is None else [auc]

    return figures


class _HeatMap:
    """Shaded by rank among all the sweep's settings, so that one collapsed cell does not wash out the rest."""

    def __init__(
        self, cells: tuple[Cell, ...], figures: Figures, winner: Cell | None, *, notes_unfinished: bool = True
    ) -> None:
        self._figures = figures
        self._winner = winner
        self._notes_unfinished = notes_unfinished
        seeds_by_setting = grouped(cells, lambda cell: tuple(cell.axes.values()))
        figures_by_setting = [figures(seeds) for seeds in seeds_by_setting.values()]
        self._sorted_means = sorted(fmean(values) for values in figures_by_setting if values)

    def squares(self, grid: Grid) -> dict[str, dict[str, Square]]:
        squares = {}
        for row, columns in grid.items():
            squares[row] = {column: self._square(seeds) for column, seeds in columns.items()}
        return squares

    def _square(self, seeds: list[Cell]) -> Square:
        if not seeds:
            return Square("not run")
        is_winner = self._winner in seeds
        unfinished = _unfinished(seeds) if self._notes_unfinished else ""
        values = self._figures(seeds)
        if not values:
            return Square(unfinished or "undefined", is_winner=is_winner)
        text = f"{fmean(values):.4f}"
        if len(set(values)) > 1:
            text += f" ± {stdev(values):.4f}"
        if unfinished:
            text += f" ({unfinished})"
        settings_beaten = bisect_left(self._sorted_means, fmean(values))
        shade = _DARKEST * settings_beaten / len(self._sorted_means)
        return Square(text, to_hex(_COLOURS(shade)), is_dark=shade > _NEEDS_WHITE_TEXT, is_winner=is_winner)


def _unfinished(seeds: list[Cell]) -> str:
    """What became of the seeds that did not finish."""
    statuses = Counter(cell.outcome.status for cell in seeds if cell.outcome.status != "finished")
    if len(seeds) == 1:
        return ", ".join(statuses)
    return ", ".join(f"{count} {status}" for status, count in statuses.items())


def _curves(results: SweepResults, grid: Grid, row_axis: str, column_axis: str) -> str:
    """Validation accuracy by epoch, for each setting's first seed. The longer side of the grid gives the colours."""
    rows = list(grid)
    columns = list(grid[rows[0]])
    rows_are_coloured = len(rows) > len(columns)
    coloured, styled = (rows, columns) if rows_are_coloured else (columns, rows)
    coloured_axis, styled_axis = (row_axis, column_axis) if rows_are_coloured else (column_axis, row_axis)
    colours = {name: f"C{number}" for number, name in enumerate(coloured)}
    styles = {name: _LINE_STYLES[number % len(_LINE_STYLES)] for number, name in enumerate(styled)}
    with plotting(7.5, 2.8) as axes:
        for row in rows:
            for column, seeds in grid[row].items():
                if not seeds or not Run.is_in(seeds[0].folder(results.folder)):
                    continue
                history = Run.read(seeds[0].folder(results.folder)).history
                axes.plot(
                    [epoch.epoch for epoch in history],
                    [epoch.valid_accuracy for epoch in history],
                    linestyle=styles[column if rows_are_coloured else row],
                    color=colours[row if rows_are_coloured else column],
                    marker="." if len(history) == 1 else None,
                    linewidth=1,
                )
        for name, colour in colours.items():
            axes.plot([], [], color=colour, label=f"{coloured_axis} {name}")
        if len(styles) > 1:
            for name, style in styles.items():
                axes.plot([], [], linestyle=style, color="black", linewidth=1, label=f"{styled_axis} {name}")
        legend_columns = 1 + (len(colours) + len(styles)) // _LEGEND_ROWS
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), ncols=legend_columns)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="Epoch", ylabel="Validation accuracy")
        return plot_uri(axes)
