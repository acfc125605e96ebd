"""Scoring the windows that a wide stride skipped, around what it found, so that sizes do not depend on the stride."""

import math

import numpy as np
from scipy import ndimage

from sentinode.arrays import Floats, Mask
from sentinode.logits import log_odds
from sentinode.quality.judging import Quality
from sentinode.serve.slides.scoring.first_look import beside_blur, score_windows
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.serve.slides.scoring.second_look import SHARE_OF_SCAN
from sentinode.serve.slides.scoring.window_quality import ONLY_HAEMATOXYLIN
from sentinode.slides.findings.heat_map import MEASURING_STRIDE, ScoreMap
from sentinode.slides.findings.regions import Regions
from sentinode.slides.findings.spots import MIN_SPOTS
from sentinode.slides.reading.plane import Plane
from sentinode.system.ordered import in_order

# Even a scan of few windows may spend this much work on measuring what it found.
_LEAST_MULTIPLY_ADDS = 3e11
_LEAST_BLOCKS = 4
# Below that of any region, whose cells each add at least 1.
_LOW_PEAK_PRIORITY = 0.5
# One run of the dense engine scores a block, for the price of about this many separate windows.
_DENSE_BLOCK_CELLS = 16
_DENSE_BLOCK_WINDOWS = 64
_BLOCK_CELLS = 8


def fill_in(
    scorer: WindowScorer, plane: Plane, scores: ScoreMap, positive: int, stride: int, windows_scanned: int
) -> tuple[Mask, bool]:
    """Replace interpolated `scores` by real ones, block by block, following each region's edge.

    Returns the [rows,columns] cells that changed, and whether every edge was followed before the work ran out.
    """
    side = _DENSE_BLOCK_CELLS if scorer.is_dense else _BLOCK_CELLS
    block_windows = _DENSE_BLOCK_WINDOWS if scorer.is_dense else side**2
    windows = max(SHARE_OF_SCAN * windows_scanned, _LEAST_MULTIPLY_ADDS / scorer.predictor.manifest.multiply_adds)
    blocks_left = max(_LEAST_BLOCKS, int(windows / block_windows))
    # Between windows that all score high, the interpolated scores will do.
    reach = 2 * math.ceil(stride / MEASURING_STRIDE) + 1
    surely_inside = ndimage.minimum_filter(scores.odds > 0, reach, mode="constant")
    filled = np.zeros(scores.odds.shape, bool)

    def score(block: tuple[slice, slice]) -> Floats:
        rows, columns = np.mgrid[block] * MEASURING_STRIDE
        logits, quality = score_windows(scorer, plane, rows.ravel(), columns.ravel())
        odds = np.full(len(logits), np.nan, np.float32)
        # Only tissue that the scan has passed is filled in.
        quality[quality == ONLY_HAEMATOXYLIN] = Quality.OK
        is_beside_blur = beside_blur(quality.reshape(rows.shape), scorer).ravel()
        judged = (quality == Quality.OK) & ~is_beside_blur
        odds[judged] = log_odds(logits[judged], positive)
        return odds.reshape(rows.shape)

    while True:
        wanted = _wanted_blocks(scores, filled | surely_inside, side, with_low_peaks=not filled.any())
        blocks = wanted[:blocks_left]
        if not blocks:
            all_measured = not wanted
            return filled, all_measured
        for block, odds in zip(blocks, in_order(score, blocks, scorer.threads), strict=True):
            scores.odds[block] = odds
            filled[block] = True
        blocks_left -= len(blocks)


def _wanted_blocks(scores: ScoreMap, known: Mask, side: int, *, with_low_peaks: bool) -> list[tuple[slice, slice]]:
    """The blocks that have an unknown cell in or beside a region, those of the strongest regions first."""
    regions = Regions(scores)
    inside = regions.numbers > 0
    strength_by_region = np.bincount(regions.numbers[inside], weights=regions.smooth[inside] + 1, minlength=1)
    strengths = strength_by_region.astype(np.float32)[regions.numbers]
    # The cells beside a region share its priority.
    priority = ndimage.maximum_filter(strengths, 5)
    if with_low_peaks:
        priority.flat[regions.low_peaks(MIN_SPOTS - regions.count, ())] = _LOW_PEAK_PRIORITY
    priority[known] = 0

    rows, columns = np.nonzero(priority)
    order = np.argsort(-priority[rows, columns], kind="stable")
    tops = rows[order] // side * side
    lefts = columns[order] // side * side
    corners = dict.fromkeys(zip(tops.tolist(), lefts.tolist(), strict=True))
    height, width = scores.odds.shape
    return [(slice(top, min(top + side, height)), slice(left, min(left + side, width))) for top, left in corners]
