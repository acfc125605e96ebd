"""The lesion rule: from a map of scores to lesions, ranked spots and the slide's score.

A lesion is a connected area that scores over a half. Somewhere in it, the mean score of a whole field must also reach
the threshold.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from sentinode.arrays import Floats, Mask
from sentinode.formats.slide import Grid, Lesion, LesionRule, Spot
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.masks import TOUCHING, remove_small_regions
from sentinode.slides.findings.outlines import area_mm2, diameter_mm
from sentinode.slides.findings.regions import Regions, cells_in, highest_cells
from sentinode.slides.findings.spots import ranked_spots, under_limit


class Findings(NamedTuple):
    """What a rule finds on a slide."""

    #: Longest first.
    lesions: tuple[Lesion, ...]
    #: The lesions' shapes at level 0.
    outlines: list[shapely.Geometry]
    #: Most likely first.
    spots: tuple[Spot, ...]
    #: How many suspicious spots there are, listed or not.
    spots_found: int
    #: The highest threshold at which the slide has a lesion, or None if no tissue was judged.
    probability: float | None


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
    spots, spots_found = ranked_spots(regions, lesions, [each.peak for each in measured])
    if rule.clear is not None:
        spots, spots_found = under_limit(spots, spots_found, rule.clear.limit)
    return Findings(
        lesions=lesions,
        outlines=[each.outline for each in measured],
        spots=spots,
        spots_found=spots_found,
        probability=_highest_threshold(means, scores.grid, rule.min_area_mm2),
    )


def slide_probability(scores: ScoreMap, rule: LesionRule) -> float | None:
    """The highest threshold at which the slide has a lesion, or None if no tissue was judged."""
    return _highest_threshold(scores.mean_probability(rule.smoothing_um), scores.grid, rule.min_area_mm2)


def _measure(regions: Regions, peak: int) -> _MeasuredLesion:
    outline = regions.outline_around(peak)
    size = {"area_mm2": area_mm2(outline, regions.grid), "diameter_mm": diameter_mm(outline, regions.grid)}
    return _MeasuredLesion(Lesion.model_validate(regions.describe(peak) | size), outline, peak)


def _lesion_peaks(regions: Regions, means: Floats, rule: LesionRule) -> list[int]:
    """The highest cell of each lesion. A lesion's core is where the mean reaches the threshold."""
    reaches_threshold = means >= np.float64(rule.threshold)
    cores = remove_small_regions(reaches_threshold, cells_in(rule.min_area_mm2, regions.grid))
    regions_with_core = np.setdiff1d(regions.numbers[cores], [0])
    peaks: list[int] = regions.peaks()[regions_with_core - 1].tolist()
    # Under a low threshold, a core may have no cell that scores over a half.
    core_numbers, _ = ndimage.label(cores, TOUCHING)
    core_peaks = highest_cells(regions.smooth, core_numbers)
    is_outside_regions = regions.numbers.flat[core_peaks] == 0
    peaks += core_peaks[is_outside_regions].tolist()
    return peaks


def _highest_threshold(means: Floats, grid: Grid, min_area_mm2: float) -> float | None:
    levels = np.unique(means[np.isfinite(means)])[::-1]
    if not len(levels):
        return None
    least_cells = cells_in(min_area_mm2, grid)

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
