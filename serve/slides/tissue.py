"""Telling tissue from glass on a thumbnail. What is in doubt is tissue."""

import math

import numpy as np
from scipy import ndimage

from sentinode.arrays import Mask, Pixels
from sentinode.formats.slide import Grid
from sentinode.ordered import in_order
from sentinode.progress import Progress
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box, Slide

_SPACING_UM = 16 * 0.972
_MAX_PIXELS = 24_000_000
# Fixed limits, since one fitted to the slide (Otsu's) finds tissue in a blank slide's noise.
_MIN_CHROMA = 10
_GLASS_LEVEL = 200
# Some scanners store what they did not scan as black.
_BLACK_LEVEL = 8
# Smoothing spreads one stained pixel over nine, so this drops only the faintest specks.
_MIN_PIXELS = 6


class Thumbnail:
    """The whole slide at about 16 um per pixel, and where its tissue is."""

    def __init__(self, detail: Plane, threads: int, progress: Progress) -> None:
        """`detail` is the plane that will be scanned. It stands in where the thumbnail's level is corrupt."""
        self.plane = plane = Plane(detail.slide, _spacing_um(detail.slide))
        self._spare = Plane(detail.slide, plane.spacing_um, detail.level)
        self.pixels: Pixels = np.empty((plane.height, plane.width, 3), np.uint8)
        self._unreadable = np.zeros((plane.height, plane.width), bool)
        side = min(plane.block, 1024)
        pieces = list(Box(0, 0, plane.width, plane.height).tiles(side, side))
        for done, _ in enumerate(in_order(self._fill, pieces, threads), 1):
            progress.update("Finding tissue", done, len(pieces))
        self.tissue: Mask = _stained(self.pixels) | self._unreadable

    def _fill(self, piece: Box) -> None:
        self.pixels[piece.slices], holes = self.plane.read(piece)
        for hole in holes:
            box = hole._replace(x=piece.x + hole.x, y=piece.y + hole.y)
            self.pixels[box.slices], still = self._spare.read(box)
            for part in still:
                self._unreadable[box.slices][part.slices] = True

    def windows_on_tissue(self, grid: Grid) -> Mask:
        """[rows,columns]: the windows whose cell is on tissue, or within a thumbnail's pixel of it."""
        across, down = np.ceil(grid.step_level0 / self.plane.step_level0).astype(int) // 2 * 2 + 3
        near = ndimage.maximum_filter(self.tissue, (down, across))
        steps = np.arange(max(grid.rows, grid.columns))
        centres = self.plane.from_level0(grid.to_level0(np.column_stack([steps, steps]))).astype(int)
        columns, rows = centres.clip(0, (self.plane.width - 1, self.plane.height - 1)).T
        wanted: Mask = near[np.ix_(rows[: grid.rows], columns[: grid.columns])]
        return wanted


def _spacing_um(slide: Slide) -> float:
    area_um2 = math.prod((*slide.bounds[2:], *slide.spacing_um))
    wanted = max(_SPACING_UM, math.sqrt(area_um2 / _MAX_PIXELS))
    # A whole multiple of a level's spacing is the quickest to read.
    level_um = max(slide.spacing_um) * slide.downsamples[slide.level_for(wanted)]
    return level_um * max(1, round(wanted / level_um))


def _stained(pixels: Pixels) -> Mask:
    """Where the thumbnail is coloured or dark."""
    red, green, blue = (ndimage.uniform_filter(pixels[..., channel], 3) for channel in range(3))
    least, most = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    black = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]) <= _BLACK_LEVEL
    # Beside black, glass is smoothed into grey.
    dark = (least < _GLASS_LEVEL) & ~(ndimage.maximum_filter(black, 5) if black.any() else black)
    specks, _ = ndimage.label(stained := (most - least >= _MIN_CHROMA) | dark)
    numbers = specks[stained]
    stained[stained] = (np.bincount(numbers) >= _MIN_PIXELS)[numbers]
    result: Mask = stained
    return result
