"""The lesion rule: from a map of scores to lesions, ranked spots and the slide's score.

A lesion is a connected area that scores over a half. Somewhere in it, the mean score of a whole field must also reach
the threshold.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from scipy.special import expit

from sentinode.arrays import Floats, Ints, Mask
from sentinode.formats.slide import Grid, Lesion, LesionRule, Spot
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.masks import TOUCHING, remove_small_regions
from sentinode.slides.findings.outlines import area_mm2, diameter_mm, outline_of

#: Lesions are outlined at these log-odds whatever the threshold, so that their sizes do not depend on it.
OUTLINE_LEVEL = 0.0
#: Beside its lesions, a slide shows at most this many suspicious spots.
MAX_SUSPICIOUS_SPOTS = 100
#: Low spots are added until a slide has this many spots of any kind.
MIN_SPOTS = 5
# Peaks that lie closer than this are seen in one field of view.
_SPOT_SEPARATION_UM = 120
_OUTLINE_MARGIN_CELLS = 2


class Findings(NamedTuple):
    """What a rule finds on a slide."""

    #: Longest first.
    lesions: tuple[Lesion, ...]
    #: The lesions' shapes at level 0.
    outlines: list[shapely.Geometry]
    #: Most likely first.
    spots: tuple[Spot, ...]
    #: The highest threshold at which the slide has a lesion, or None if no tissue was judged.
    probability: float | None


class Regions:
    """The connected areas that score over a half. They are numbered from 1."""

    def __init__(self, scores: ScoreMap) -> None:
        self.grid = scores.grid
        self.smooth = scores.smoothed_odds()
        self.numbers, self.count = ndimage.label(self.smooth >= OUTLINE_LEVEL, TOUCHING)
        self._boxes = ndimage.find_objects(self.numbers) if self.count else []

    def peaks(self) -> Ints:
        """[count] indices into the flattened grid: each region's highest cell."""
        return _peaks(self.smooth, self.numbers)

    def sizes(self) -> Ints:
        """[count]: how many cells each region has."""
        return np.bincount(self.numbers[self.numbers > 0], minlength=1)[1:]

    def cells(self, number: int) -> Ints:
        """[N,2] columns and rows of a region's cells."""
        rows, columns = self._boxes[number - 1]
        rows_in_box, columns_in_box = np.nonzero(self.numbers[rows, columns] == number)
        return np.column_stack([columns_in_box + columns.start, rows_in_box + rows.start])

    def outline_around(self, cell: int) -> shapely.Geometry:
        """The level-0 shape of the region that holds this cell, or of the cell alone if it scores under a half."""
        number = self.numbers.flat[cell]
        if number == 0:
            row, column = divmod(cell, self.grid.columns)
            corners = self.grid.to_level0(np.array([[column - 0.5, row - 0.5], [column + 0.5, row + 0.5]]))
            return shapely.box(*corners.ravel())
        rows, columns = (_widened(side, _OUTLINE_MARGIN_CELLS) for side in self._boxes[number - 1])
        inside = self.numbers[rows, columns] == number
        return outline_of(inside, self.smooth[rows, columns] - OUTLINE_LEVEL, (columns.start, rows.start), self.grid)

    def describe(self, cell: int) -> dict[str, Any]:
        """A cell's position and probability, as the fields of a `Lesion` or a `Spot`."""
        row, column = divmod(cell, self.grid.columns)
        x, y = self.grid.to_level0(np.array([column, row])).round().astype(int).tolist()
        odds = float(self.smooth.flat[cell])
        return {"x_level0": x, "y_level0": y, "probability": float(expit(odds))}

    def low_peaks(self, count: int, away_from: Sequence[int]) -> list[int]:
        """The highest `count` cells outside the regions, each apart from the others and from those cells."""
        if count <= 0:
            return []
        candidates = np.where(self.numbers == 0, self.smooth, -np.inf)
        if self.count:
            candidates[ndimage.binary_dilation(self.numbers > 0, TOUCHING, iterations=2)] = -np.inf
        across, down = np.ceil(_SPOT_SEPARATION_UM / self.grid.cell_um).astype(int)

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


class _MeasuredLesion(NamedTuple):
    lesion: Lesion
    outline: shapely.Geometry
    #: Its highest cell, as an index into the flattened grid.
    peak: int


def interpret(scores: ScoreMap, rule: LesionRule) -> Findings:
    """Apply the rule."""
    regions = Regions(scores)
    means = scores.mean_probability(rule.smoothing_um)
    measured = [_measure(regions, peak) for peak in _lesion_peaks(regions, means, rule)]
    measured.sort(key=lambda each: -each.lesion.diameter_mm)
    lesions = tuple(each.lesion for each in measured)
    return Findings(
        lesions=lesions,
        outlines=[each.outline for each in measured],
        spots=_spots(regions, lesions, [each.peak for each in measured]),
        probability=_highest_threshold(means, scores.grid, rule.min_area_mm2),
    )


def slide_probability(scores: ScoreMap, rule: LesionRule) -> float | None:
    """The highest threshold at which the slide has a lesion, or None if no tissue was judged."""
    return _highest_threshold(scores.mean_probability(rule.smoothing_um), scores.grid, rule.min_area_mm2)


def spots_beside(scores: ScoreMap, lesions: Sequence[Lesion], outlines: Sequence[shapely.Geometry]) -> tuple[Spot, ...]:
    """The spots of a slide whose lesions another rule has outlined."""
    regions = Regions(scores)
    peaks = regions.peaks()
    rows, columns = np.divmod(peaks, scores.grid.columns)
    points = shapely.points(scores.grid.to_level0(np.column_stack([columns, rows])))
    within, _ = shapely.STRtree(outlines).query(points, predicate="intersects")
    return _spots(regions, lesions, peaks[within].tolist())


def _measure(regions: Regions, peak: int) -> _MeasuredLesion:
    outline = regions.outline_around(peak)
    size = {"area_mm2": area_mm2(outline, regions.grid), "diameter_mm": diameter_mm(outline, regions.grid)}
    return _MeasuredLesion(Lesion.model_validate(regions.describe(peak) | size), outline, peak)


def _lesion_peaks(regions: Regions, means: Floats, rule: LesionRule) -> list[int]:
    """The highest cell of each lesion. A lesion's core is where the mean reaches the threshold."""
    reaches_threshold = means >= np.float64(rule.threshold)
    cores = remove_small_regions(reaches_threshold, _cells_in(rule.min_area_mm2, regions.grid))
    regions_with_core = np.setdiff1d(regions.numbers[cores], [0])
    peaks: list[int] = regions.peaks()[regions_with_core - 1].tolist()
    # Under a low threshold, a core may have no cell that scores over a half.
    core_numbers, _ = ndimage.label(cores, TOUCHING)
    core_peaks = _peaks(regions.smooth, core_numbers)
    is_outside_regions = regions.numbers.flat[core_peaks] == 0
    peaks += core_peaks[is_outside_regions].tolist()
    return peaks


def _spots(regions: Regions, lesions: Sequence[Lesion], lesion_peaks: list[int]) -> tuple[Spot, ...]:
    spots = [
        Spot(kind="lesion", lesion=number, **lesion.model_dump(exclude={"area_mm2"}))
        for number, lesion in enumerate(lesions, 1)
    ]
    others = np.setdiff1d(regions.peaks(), lesion_peaks)
    highest_first = others[np.argsort(-regions.smooth.flat[others], kind="stable")]
    for peak in highest_first[:MAX_SUSPICIOUS_SPOTS].tolist():
        size = diameter_mm(regions.outline_around(peak), regions.grid)
        spots.append(Spot(**regions.describe(peak), kind="suspicious", diameter_mm=size))
    for peak in regions.low_peaks(MIN_SPOTS - len(spots), lesion_peaks):
        spots.append(Spot(**regions.describe(peak), kind="low"))
    return tuple(sorted(spots, key=lambda spot: -spot.probability))


def _highest_threshold(means: Floats, grid: Grid, min_area_mm2: float) -> float | None:
    levels = np.unique(means[np.isfinite(means)])[::-1]
    if not len(levels):
        return None
    least_cells = _cells_in(min_area_mm2, grid)

    def has_core(level: float) -> bool:
        return bool(remove_small_regions(_without_gaps(means >= level), least_cells).any())

    # The answer is nearly always among the highest few levels, where few cells are left to label.
    bound = 1
    while bound < len(levels) and not has_core(levels[bound]):
        bound *= 8
    first = bisect_left(levels, True, lo=bound // 8, hi=min(bound + 1, len(levels)), key=has_core)
    if first == len(levels):
        return 0.0
    return min(1.0, float(levels[first]))


def _without_gaps(mask: Mask) -> Mask:
    """Collapse runs of empty rows and columns: regions stay apart, and labelling is faster."""
    rows = ndimage.binary_dilation(mask.any(axis=1))
    columns = ndimage.binary_dilation(mask.any(axis=0))
    return np.asarray(mask[rows][:, columns])


def _widened(span: slice, margin: int) -> slice:
    return slice(max(0, span.start - margin), span.stop + margin)


def _cells_in(area: float, grid: Grid) -> int:
    return math.ceil(area / grid.cell_mm2 - 1e-9)


def _peaks(smooth: Floats, numbers: Ints) -> Ints:
    """The flat index of the highest cell of each numbered region, in the order of their numbers."""
    cells = np.flatnonzero(numbers)
    cells = cells[np.argsort(-smooth.flat[cells], kind="stable")]
    _, firsts = np.unique(numbers.flat[cells], return_index=True)
    return np.asarray(cells[firsts])
