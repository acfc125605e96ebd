"""From a map of window scores to lesions and the slide's score."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from scipy.special import expit, logit

from sentinode.arrays import Floats, Mask
from sentinode.formats.slide import CATEGORIES, Grid, Lesion, LesionRule

_TOUCHING = np.ones((3, 3), bool)
# Unlimited, one wild window would outvote all its neighbours.
_MAX_LOG_ODDS = 12
# Chance cancels over an area as its square root, so a region four times as large needs half the log-odds.
# Outlines lie at the last share: lower they spill over, and higher they break a large lesion into small ones.
_SHARES = (1, 1 / 2, 1 / 4)


class Outlined(NamedTuple):
    """A lesion, and its shape at level 0."""

    lesion: Lesion
    outline: shapely.Geometry


def smoothed(odds: Floats, grid: Grid, smoothing_um: float) -> Floats:
    """The Gaussian mean of the scored windows' log-odds, float32 [rows,columns], with -inf elsewhere."""
    scored, sigma = ~np.isnan(odds), (smoothing_um / grid.cell_um)[::-1]
    total = np.nan_to_num(odds).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    weight = scored.astype(np.float32)
    for layer in (total, weight):
        ndimage.gaussian_filter(layer, sigma, output=layer, mode="constant")
    np.divide(total, weight, out=total, where=scored)
    total[~scored] = -np.inf
    return total


def _tiers(grid: Grid, min_area_mm2: float) -> list[tuple[float, float]]:
    """Each share of the threshold's log-odds, with the area that must reach it."""
    return [(share, max(min_area_mm2, grid.cell_mm2) / share**2) for share in _SHARES]


def _cores(smooth: Floats, level: float, grid: Grid, min_area_mm2: float) -> Mask:
    """The connected regions that reach `level` over the least area."""
    numbers, _ = ndimage.label(high := smooth >= np.float64(level), _TOUCHING)
    members = numbers[high]
    high[high] = (np.bincount(members) >= math.ceil(min_area_mm2 / grid.cell_mm2 - 1e-9))[members]
    return high


def slide_probability(smooth: Floats, grid: Grid, min_area_mm2: float) -> float:
    """The highest threshold at which the slide has a lesion."""
    scored = np.isfinite(smooth)
    # Rows and columns of glass part regions as well when there is one of them as when there are many.
    rows, columns = (ndimage.binary_dilation(scored.any(axis)) for axis in (1, 0))
    smooth = smooth[np.ix_(rows, columns)]
    levels = np.unique(smooth[np.isfinite(smooth)])[::-1]

    def highest(area_mm2: float) -> float:
        first = bisect_left(levels, True, key=lambda level: bool(_cores(smooth, level, grid, area_mm2).any()))
        return float(levels[first]) if first < len(levels) else -np.inf

    return float(expit(max(highest(area_mm2) / share for share, area_mm2 in _tiers(grid, min_area_mm2))))


def find_lesions(smooth: Floats, grid: Grid, rule: LesionRule) -> list[Outlined]:
    """The lesions, largest class first and then by peak."""
    level = float(logit(rule.threshold))
    cores = np.zeros(smooth.shape, bool)
    for share, area_mm2 in _tiers(grid, rule.min_area_mm2):
        cores |= _cores(smooth, share * level, grid, area_mm2)
    if not cores.any():
        return []
    numbers, _ = ndimage.label(smooth >= np.float64(min(level, _SHARES[-1] * level)), _TOUCHING)
    places = ndimage.find_objects(numbers)
    found = []
    for number in np.unique(numbers[cores]).tolist():
        rows, columns = place = places[number - 1]
        inside = numbers[place] == number
        found.append(_measure(inside, np.where(inside, smooth[place], -np.inf), (columns.start, rows.start), grid))
    return sorted(found, key=lambda each: (-CATEGORIES[each.lesion.category], -each.lesion.probability))


def _measure(inside: Mask, smooth: Floats, corner: tuple[int, int], grid: Grid) -> Outlined:
    row, column = np.unravel_index(smooth.argmax(), smooth.shape)
    [[x, y]] = grid.to_level0(np.array([[column, row]]) + corner).round()
    rows, edges = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    # Joined in whole cells, where the arithmetic is exact, the runs always make a valid shape.
    cells = shapely.union_all(shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)).simplify(0)
    hull_um = shapely.get_coordinates(cells.convex_hull) * grid.cell_um
    lesion = Lesion(
        probability=expit(float(smooth[row, column])),
        x_level0=int(x),
        y_level0=int(y),
        area_mm2=round(int(inside.sum()) * grid.cell_mm2, 6),
        diameter_mm=round(float(np.linalg.norm(hull_um[:, None] - hull_um, axis=2).max()) / 1000, 4),
    )
    return Outlined(lesion, shapely.transform(cells, lambda points: grid.to_level0(points + corner - 0.5)))
