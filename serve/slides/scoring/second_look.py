"""A closer look at the best candidates and at lesions' ends: half the stride, and all eight views.

It knows nothing of the lesion rule, so another rule can use what it stored.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product, zip_longest

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.logits import log_odds
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.serve.slides.scoring.views import distinct_views
from sentinode.slides.findings.heat_map import MEASURING_STRIDE, ScoreMap
from sentinode.slides.findings.outlines import farthest_points
from sentinode.slides.findings.regions import Regions
from sentinode.slides.findings.spots import MIN_SPOTS
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box
from sentinode.system.ordered import in_order

#: The share of the scan's own work that a closer look may add. Reading and choosing add half as much again.
SHARE_OF_SCAN = 0.05

# A field is this many cells a side. With 96 px patches, four fields fill one run of the dense engine.
_FIELD_CELLS = 6
_FINE_STRIDE = MEASURING_STRIDE // 2
_FINE_WINDOWS = 2 * _FIELD_CELLS + 1
_FIELDS_IN_A_RUN = 4
# Even a small slide gets the fields that this much work pays for, up to a limit.
_SMALL_SLIDE_MULTIPLY_ADDS = 2e11
_MAX_SMALL_SLIDE_FIELDS = 8


class SecondLooker:
    """Looks again at slide after slide, with a scorer at the measuring stride."""

    def __init__(self, scorer: WindowScorer, positive: int) -> None:
        self._scorer = scorer
        self._positive = positive
        self._views = distinct_views(scorer.predictor)

    def look(self, plane: Plane, scores: ScoreMap, windows_scanned: int) -> Ints:
        """Improve `scores` in place, and return the indices into its flattened grid of the cells that changed."""
        count = self._affordable_fields(windows_scanned)
        corners = _choose_fields(scores, count) if count else []
        group_size = max(1, _FIELDS_IN_A_RUN // len(self._views))
        groups = [corners[start : start + group_size] for start in range(0, len(corners), group_size)]
        threads = min(len(groups), self._scorer.threads)
        scored_groups = in_order(partial(self._score_fields, plane), groups, threads)
        changed = [np.empty(0, np.int64)]
        for (row, column), odds in zip(corners, chain.from_iterable(scored_groups), strict=True):
            field = scores.odds[row : row + _FIELD_CELLS, column : column + _FIELD_CELLS]
            odds = odds[: field.shape[0], : field.shape[1]]
            # What was not judged stays so.
            rows, columns = np.nonzero(~np.isnan(field) & ~np.isnan(odds))
            field[rows, columns] = odds[rows, columns]
            changed.append((row + rows) * scores.grid.columns + column + columns)
        return np.unique(np.concatenate(changed))

    def _affordable_fields(self, windows_scanned: int) -> int:
        manifest = self._scorer.predictor.manifest
        windows = _FINE_WINDOWS**2 * len(self._views)
        field_multiply_adds = windows * manifest.multiply_adds
        min_fields = min(_MAX_SMALL_SLIDE_FIELDS, int(_SMALL_SLIDE_MULTIPLY_ADDS / field_multiply_adds))
        if manifest.dense_stride is not None:
            # Scored densely, a view of a field costs what its area would in the scan.
            windows = (_FIELD_CELLS + 2) ** 2 * len(self._views)
        return max(min_fields, int(SHARE_OF_SCAN * windows_scanned / windows))

    def _score_fields(self, plane: Plane, corners: Sequence[tuple[int, int]]) -> list[Floats]:
        """Each field's [cells,cells] log-odds. They are NaN if it could not all be read."""
        fields = [self._read_field(plane, *corner) for corner in corners]
        pictures = [view.of(pixels) for pixels, _ in fields for view in self._views]
        fine: list[Floats] = []
        for start in range(0, len(pictures), _FIELDS_IN_A_RUN):
            fine += self._score_side_by_side(pictures[start : start + _FIELDS_IN_A_RUN])
        views = len(self._views)
        results = []
        for number, (_, was_read_whole) in enumerate(fields):
            by_view = zip(self._views, fine[number * views : (number + 1) * views], strict=True)
            mean = np.mean([view.undo(odds) for view, odds in by_view], axis=0)
            if not was_read_whole:
                mean[:] = np.nan
            results.append(_cells_of(mean))
        return results

    def _read_field(self, plane: Plane, row: int, column: int) -> tuple[Pixels, bool]:
        """The pixels of a field's fine windows, mirrored where the slide ends, and whether all could be read."""
        height, width, _ = self._scorer.shape
        top = row * MEASURING_STRIDE - _FINE_STRIDE
        left = column * MEASURING_STRIDE - _FINE_STRIDE
        bottom = top + _FIELD_CELLS * MEASURING_STRIDE + height
        right = left + _FIELD_CELLS * MEASURING_STRIDE + width
        x, y = max(left, 0), max(top, 0)
        box = Box(x, y, min(right, plane.width) - x, min(bottom, plane.height) - y)
        pixels, holes = plane.read(box)
        missing_rows = (box.y - top, bottom - box.y - box.height)
        missing_columns = (box.x - left, right - box.x - box.width)
        return np.pad(pixels, (missing_rows, missing_columns, (0, 0)), "symmetric"), not holes

    def _score_side_by_side(self, pictures: Sequence[Pixels]) -> list[Floats]:
        """The [fine,fine] log-odds of up to four pictures, from one region that has them two by two."""
        height, width, _ = pictures[0].shape
        region = np.zeros((2 * height, 2 * width, 3), np.uint8)
        steps = np.arange(_FINE_WINDOWS) * _FINE_STRIDE
        tops, lefts = [], []
        for picture, (top, left) in zip(pictures, product((0, height), (0, width)), strict=False):
            region[top : top + height, left : left + width] = picture
            tops.append(top + steps.repeat(_FINE_WINDOWS))
            lefts.append(left + np.tile(steps, _FINE_WINDOWS))
        logits = self._scorer.logits(region, np.concatenate(tops), np.concatenate(lefts))
        return list(log_odds(logits, self._positive).reshape(-1, _FINE_WINDOWS, _FINE_WINDOWS))


def _cells_of(fine: Floats) -> Floats:
    """Each cell's mean of the nine fine windows that overlap it, weighted by how much they do."""
    rows = (fine[:-2:2] + 2 * fine[1::2] + fine[2::2]) / 4
    return (rows[:, :-2:2] + 2 * rows[:, 1::2] + rows[:, 2::2]) / 4


def _choose_fields(scores: ScoreMap, count: int) -> list[tuple[int, int]]:
    """The top-left rows and columns of up to `count` fields, the most useful first."""
    covered = np.zeros(scores.odds.shape, bool)
    corners: list[tuple[int, int]] = []
    for row, column in _targets(Regions(scores)):
        if len(corners) == count:
            break
        if covered[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2].all():
            continue
        top = max(0, row - _FIELD_CELLS // 2)
        left = max(0, column - _FIELD_CELLS // 2)
        covered[top : top + _FIELD_CELLS, left : left + _FIELD_CELLS] = True
        corners.append((top, left))
    return corners


def _targets(regions: Regions) -> Iterator[tuple[int, int]]:
    """Rows and columns to look at. The highest peaks take turns with the two ends of the largest regions."""
    peaks = regions.peaks()
    by_height = peaks[np.argsort(-regions.smooth.flat[peaks], kind="stable")].tolist()
    sizes = regions.sizes()
    large_count = int((sizes > _FIELD_CELLS).sum())
    largest_first = np.argsort(-sizes, kind="stable")[:large_count]
    region_numbers = (largest_first + 1).tolist()
    for peak, number in zip_longest(by_height, region_numbers):
        yield divmod(peak, regions.grid.columns)
        if number is not None:
            ends = farthest_points(regions.cells(number).astype(float))
            for column, row in ends.astype(int).tolist():
                yield row, column
    for peak in regions.low_peaks(MIN_SPOTS - regions.count, ()):
        yield divmod(peak, regions.grid.columns)
