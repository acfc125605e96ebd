"""The outline and the size of a region of high scores."""

from typing import Any

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from sentinode.arrays import Floats, Mask
from sentinode.formats.slide import Grid

#: A window scores high as soon as tumour touches its centre, 16 um from its middle, and smoothing spreads that
#: a little further. Outlines lie this far inside the place where the scores cross the level.
INSET_UM = 34
_GAP_CELLS = 4
# The inset can cut off a crumb that only a thread joined to the lesion. It would lengthen the lesion for nothing.
_CRUMB_SHARE = 0.1
_CRUMB_CELLS = 10
# Keeps every cell off the outline itself, so that the outline never touches itself.
_MIN_HEIGHT = 1e-3


def outline_of(inside: Mask, above_level: Floats, corner: tuple[int, int], grid: Grid) -> shapely.Geometry:
    """The level-0 shape of the cells `inside`, drawn between the cells' centres.

    `above_level` is each cell's log-odds less the level's, and `corner` is the column and row of the first cell.
    """
    polygons = _polygons_above_zero(_inset_heights(inside, above_level, grid), corner, grid)
    areas = shapely.area(polygons)
    is_crumb = (areas < _CRUMB_SHARE * areas.max()) & (areas < _CRUMB_CELLS * np.prod(grid.step_level0))
    polygons = polygons[~is_crumb]
    return polygons[0] if len(polygons) == 1 else shapely.multipolygons(polygons)


def _inset_heights(inside: Mask, above_level: Floats, grid: Grid) -> Floats:
    """Heights that cross zero `INSET_UM` inside the region's edge. They have a border of one cell more."""
    # Small gaps in patchy tumour are no edge of it, and are not widened.
    with_gaps_closed = ndimage.maximum_filter(inside, _GAP_CELLS + 1, mode="constant")
    is_interior = ndimage.minimum_filter(with_gaps_closed, _GAP_CELLS + 5, mode="constant")
    lowered = above_level - np.where(is_interior, 0, INSET_UM * _steepness(above_level, grid))
    kept = inside & (lowered > 0)
    peak = np.where(inside, above_level, -np.inf).argmax()
    kept.flat[peak] = True
    heights = np.where(kept, np.maximum(lowered, _MIN_HEIGHT), np.minimum(lowered, -_MIN_HEIGHT))
    heights = _with_border(heights.astype(np.float64), -np.inf)
    # Where the tissue ends, the outline lies half-way to the next cell.
    no_tissue = np.isneginf(heights)
    heights[no_tissue] = -_highest_neighbour(heights)[no_tissue].clip(min=_MIN_HEIGHT)
    return heights


def _polygons_above_zero(heights: Floats, corner: tuple[int, int], grid: Grid) -> NDArray[Any]:
    """The level-0 polygons in which the heights are positive. `corner` is that of the cells within their border."""
    contours = contourpy.contour_generator(z=heights, fill_type=contourpy.FillType.ChunkCombinedOffsetOffset)
    filled: Any = contours.filled(0, np.inf)
    [points], [ring_starts], [polygon_starts] = filled
    points_level0 = grid.to_level0(np.asarray(points) + corner - 1)
    starts = (np.asarray(ring_starts, np.int64), np.asarray(polygon_starts, np.int64))
    return np.asarray(shapely.from_ragged_array(shapely.GeometryType.POLYGON, points_level0, starts))


def _with_border(values: Floats, border: float) -> Floats:
    """One cell more on every side. For a slide's many small regions, this is quicker than `np.pad`."""
    height, width = values.shape
    wider = np.full((height + 2, width + 2), border, values.dtype)
    wider[1:-1, 1:-1] = values
    return wider


def _steepness(odds: Floats, grid: Grid) -> Floats:
    """How fast the log-odds change, for each micron. Where the tissue ends, they do not."""
    wider = _with_border(np.where(np.isfinite(odds), odds, np.nan), np.nan)
    cell_width_um, cell_height_um = grid.cell_um
    across = (wider[1:-1, 2:] - wider[1:-1, :-2]) / (2 * cell_width_um)
    down = (wider[2:, 1:-1] - wider[:-2, 1:-1]) / (2 * cell_height_um)
    return np.asarray(np.hypot(np.nan_to_num(across), np.nan_to_num(down)))


def _highest_neighbour(heights: Floats) -> Floats:
    wider = _with_border(heights, -np.inf)
    above_or_below = np.maximum(wider[:-2, 1:-1], wider[2:, 1:-1])
    left_or_right = np.maximum(wider[1:-1, :-2], wider[1:-1, 2:])
    return np.asarray(np.maximum(above_or_below, left_or_right))


def farthest_points(points: Floats) -> Floats:
    """[2,2]: the two of the [N,2] points that lie farthest apart."""
    # A line is the cheapest geometry to make. Repeating a point lets one point be a line too.
    line = shapely.linestrings(np.vstack([points[:1], points]))
    hull = shapely.get_coordinates(shapely.convex_hull(line))
    distances = np.linalg.norm(hull[:, np.newaxis] - hull, axis=2)
    one_end, other_end = np.unravel_index(distances.argmax(), distances.shape)
    return np.array([hull[one_end], hull[other_end]])


def diameter_mm(outline: shapely.Geometry, grid: Grid) -> float:
    """The longest distance across a level-0 shape."""
    one_end, other_end = farthest_points(shapely.get_coordinates(outline.convex_hull) * grid.spacing_um)
    return round(float(np.linalg.norm(one_end - other_end)) / 1000, 4)


def area_mm2(outline: shapely.Geometry, grid: Grid) -> float:
    """The area of a level-0 shape."""
    return round(float(outline.area * np.prod(grid.spacing_um)) / 1e6, 6)
