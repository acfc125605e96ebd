"""The connected regions of a mask."""

import numpy as np
from scipy import ndimage

from sentinode.arrays import Mask

#: The neighbours of a cell, with the diagonal ones.
TOUCHING = np.ones((3, 3), bool)


def remove_small_regions(mask: Mask, min_cells: int, *, diagonals_touch: bool = True) -> Mask:
    """The connected regions of `mask` that have at least `min_cells` cells."""
    region_numbers, _ = ndimage.label(mask, TOUCHING if diagonals_touch else None)
    region_of_each_cell = region_numbers[mask]
    is_large = np.bincount(region_of_each_cell) >= min_cells
    kept = np.zeros_like(mask)
    kept[mask] = is_large[region_of_each_cell]
    return kept
