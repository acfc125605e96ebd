"""The connected areas of high scores, of which lesions and spots are made."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from scipy import ndimage
from scipy.special import expit

from sentinode.arrays import Floats, Ints
from sentinode.formats.slide import Grid
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.masks import TOUCHING, remove_small_regions
from sentinode.slides.findings.outlines import outline_of

#: Regions are outlined at these log-odds whatever the threshold, so that their sizes do not depend on it.
OUTLINE_LEVEL = 0.0
#: A few tumour cells raise the scores of every window whose centre they touch, over 60 um or more.
MIN_REGION_MM2 = 0.0028
_LOW_PEAK_SEPARATION_UM = 120
_OUTLINE_MARGIN_CELLS = 2


class Regions:
    """The connected areas that score over a half, and are large enough to hold a few cells. They count from 1."""

    def __init__(self, scores: ScoreMap) -> None:
        self.grid = scores.grid
        self.smooth = scores.smoothed_odds()
        inside = remove_small_regions(self.smooth >= OUTLINE_LEVEL, cells_in(MIN_REGION_MM2, self.grid))
        self.numbers, self.count = ndimage.label(inside, TOUCHING)
        self._boxes = ndimage.find_objects(self.numbers) if self.count else []

    def peaks(self) -> Ints:
        """[count] indices into the flattened grid: each region's highest cell."""
        return highest_cells(self.smooth, self.numbers)

    def sizes(self) -> Ints:
        """[count]: how many cells each region has."""
        return np.bincount(self.numbers[self.numbers > 0], minlength=1)[1:]

    def cells(self, number: int) -> Ints:
        """[N,2] columns and rows of a region's cells."""
        rows, columns = self._boxes[number - 1]
        rows_in_box, columns_in_box = np.nonzero(self.numbers[rows, columns] == number)
        return np.column_stack([columns_in_box + columns.start, rows_in_box + rows.start])

    def outline_around(self, cell: int) -> shapely.Geometry:
        """The level-0 shape of the region that holds this cell, if any does. It is never smaller than the cell."""
        row, column = divmod(cell, self.grid.columns)
        corners = self.grid.to_level0(np.array([[column - 0.5, row - 0.5], [column + 0.5, row + 0.5]]))
        square = shapely.box(*corners.ravel())
        number = self.numbers.flat[cell]
        if number == 0:
            return square
        rows, columns = (_widened(side, _OUTLINE_MARGIN_CELLS) for side in self._boxes[number - 1])
        inside = self.numbers[rows, columns] == number
        outline = outline_of(inside, self.smooth[rows, columns] - OUTLINE_LEVEL, (columns.start, rows.start), self.grid)
        return outline if outline.area >= square.area else outline.union(square)

    def centres_level0(self, cells: Ints) -> Floats:
        """[N,2] x and y, for [N] indices into the flattened grid."""
        rows, columns = np.divmod(cells, self.grid.columns)
        return self.grid.to_level0(np.column_stack([columns, rows]))

    def describe(self, cell: int) -> dict[str, Any]:
        """A cell's position and probability, as the fields of a `Lesion` or a `Spot`."""
        [[x, y]] = self.centres_level0(np.array([cell])).round().astype(int).tolist()
        odds = float(self.smooth.flat[cell])
        return {"x_level0": x, "y_level0": y, "probability": float(expit(odds))}

    def low_peaks(self, count: int, away_from: Sequence[int]) -> list[int]:
        """The highest `count` cells outside the regions, each apart from the others and from those cells."""
        if count <= 0:
            return []
        candidates = np.where(self.numbers == 0, self.smooth, -np.inf)
        if self.count:
            candidates[ndimage.binary_dilation(self.numbers > 0, TOUCHING, iterations=2)] = -np.inf
        across, down = np.ceil(_LOW_PEAK_SEPARATION_UM / self.grid.cell_um).astype(int)

        def strike_out(cell: int) -> None:
            row, column = divmod(cell, self.grid.columns)
            candidates[max(0, row - down) : row + down + 1, max(0, column - across) : column + across + 1] = -np.inf

        for cell in away_from:
            strike_out(cell)
        peaks: list[int] = []
        while len(peaks) < count and candidates.max(initial=-np.inf) > -np.inf:
            peaks.append(int(candidates.argmax()))
            strike_out(peaks[-1])
        return peaks


def cells_in(area_mm2: float, grid: Grid) -> int:
    """How many cells cover this area."""
    return math.ceil(area_mm2 / grid.cell_mm2 - 1e-9)


def highest_cells(smooth: Floats, numbers: Ints) -> Ints:
    """The flat index of the highest cell of each numbered region, in the order of their numbers."""
    cells = np.flatnonzero(numbers)
    cells = cells[np.argsort(-smooth.flat[cells], kind="stable")]
    _, firsts = np.unique(numbers.flat[cells], return_index=True)
    return np.asarray(cells[firsts])


def _widened(span: slice, margin: int) -> slice:
    return slice(max(0, span.start - margin), span.stop + margin)
