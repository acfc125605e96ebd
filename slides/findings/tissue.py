"""Telling tissue from glass on a thumbnail. What is in doubt is tissue."""

import math
from functools import reduce

import numpy as np
from scipy import ndimage

from sentinode.arrays import Mask, Pixels
from sentinode.causes import FileError
from sentinode.formats.slide import Grid
from sentinode.progress import Progress
from sentinode.slides.findings.masks import remove_small_regions
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from sentinode.slides.reading.zeros import is_zero, zeros_amid_scan
from sentinode.system.ordered import in_order

_SPACING_UM = 16 * 0.972
_MAX_PIXELS = 24_000_000
# Fixed limits, since one fitted to the slide (Otsu's) finds tissue in a blank slide's noise.
_MIN_CHROMA = 10
_GLASS_LEVEL = 200
_FADED_DARKENING = 3
_FADED_WIDTH_PX = 13
# Some scanners store what they did not scan as black.
_BLACK_LEVEL = 8
# Smoothing spreads one stained pixel over nine, so this drops only the faintest specks.
_MIN_PIXELS = 6
# Even a solid lymph node is far brighter than this, in its brightest channel.
_DARK_FIELD_LEVEL = 50
_MIN_GLASS_SHARE = 0.01
# Small enough to keep every thread busy on a slide with no coarse level.
_PIECE_PX = 256


class Thumbnail:
    """The whole slide at about 16 um per pixel, and where its tissue is."""

    def __init__(self, detail: Plane, threads: int, progress: Progress) -> None:
        """`detail` is the plane that will be scanned. It stands in where the thumbnail's level is corrupt."""
        plane = Plane(detail.slide, _spacing_um(detail.slide))
        self.plane = plane
        self._from_detail = Plane(detail.slide, plane.spacing_um, detail.level)
        self.pixels: Pixels = np.empty((plane.height, plane.width, 3), np.uint8)
        self._unreadable = np.zeros((plane.height, plane.width), bool)
        side = min(plane.block, _PIECE_PX)
        pieces = list(Box(0, 0, plane.width, plane.height).tiles(side, side))
        for done, _ in enumerate(in_order(self._fill, pieces, threads), 1):
            progress.update("Finding tissue", done, len(pieces))
        _check_brightfield(self.pixels)
        if detail.is_uncompressed:
            self._unreadable |= zeros_amid_scan(self.pixels)
        self.tissue: Mask = _stained(self.pixels) | self._unreadable

    def _fill(self, piece: Box) -> None:
        pixels, holes = self.plane.read(piece)
        self.pixels[piece.slices] = pixels
        doubtful = [hole.moved(piece.x, piece.y) for hole in holes]
        has_finer_level = self._from_detail.level != self.plane.level
        if self.plane.is_uncompressed and has_finer_level and is_zero(pixels).any():
            doubtful = [piece]
        for box in doubtful:
            pixels, holes = self._from_detail.read(box)
            self.pixels[box.slices] = pixels
            for hole in holes:
                self._unreadable[hole.moved(box.x, box.y).slices] = True

    def windows_on_tissue(self, grid: Grid) -> Mask:
        """[rows,columns]: the windows whose cell is on tissue, or within a thumbnail's pixel of it."""
        cell_px = np.ceil(grid.step_level0 / self.plane.step_level0).astype(int)
        # Odd, so that it is centred, with a pixel to spare on each side.
        across, down = cell_px // 2 * 2 + 3
        near = ndimage.maximum_filter(self.tissue, (down, across))
        # The grid's diagonal has the x of every column and the y of every row.
        steps = np.arange(max(grid.rows, grid.columns))
        diagonal_level0 = grid.to_level0(np.column_stack([steps, steps]))
        x, y = self.plane.from_level0(diagonal_level0).astype(int).T
        columns = x[: grid.columns].clip(0, self.plane.width - 1)
        rows = y[: grid.rows].clip(0, self.plane.height - 1)
        wanted: Mask = near[np.ix_(rows, columns)]
        return wanted


def _spacing_um(slide: Slide) -> float:
    area_um2 = math.prod(slide.bounds.size) * math.prod(slide.spacing_um)
    wanted = max(_SPACING_UM, math.sqrt(area_um2 / _MAX_PIXELS))
    # A whole multiple of a level's spacing is the quickest to read.
    level_um = max(slide.spacing_um) * slide.downsamples[slide.level_for(wanted)]
    return level_um * max(1, round(wanted / level_um))


def _check_brightfield(pixels: Pixels) -> None:
    """Raise if the slide glows on a dark ground, as fluorescence does when it is saved as RGB."""
    red, green, blue = (pixels[::2, ::2, channel] for channel in range(3))
    brightness = reduce(np.maximum, (red, green, blue))
    lit = brightness[brightness > _BLACK_LEVEL]
    shows_glass = (green >= _GLASS_LEVEL).sum() > _MIN_GLASS_SHARE * len(lit)
    if len(lit) and np.median(lit) < _DARK_FIELD_LEVEL and not shows_glass:
        raise FileError("dark")


def _stained(pixels: Pixels) -> Mask:
    """Where the thumbnail is coloured or dark."""
    channels = [pixels[..., channel] for channel in range(3)]
    smoothed = [_smoothed(channel) for channel in channels]
    least, most = reduce(np.minimum, smoothed), reduce(np.maximum, smoothed)
    dark = least < _GLASS_LEVEL
    black = reduce(np.maximum, channels) <= _BLACK_LEVEL
    if black.any():
        # Beside black, glass is smoothed into grey.
        dark &= ~ndimage.maximum_filter(black, 5)
    coloured = most - least >= _MIN_CHROMA
    red, green, _ = smoothed
    return remove_small_regions(coloured | dark, _MIN_PIXELS, diagonals_touch=False) | _faded(red, green)


def _faded(red: Pixels, green: Pixels) -> Mask:
    """Solid areas that are a little darker and pinker than this slide's glass. Pale fat is too uneven to be one."""
    pink = red.astype(np.int16) - green
    sampled_green, sampled_pink = green[::8, ::8], pink[::8, ::8]
    glass_green = np.percentile(sampled_green, 80, method="lower")
    glass_pink = np.median(sampled_pink[sampled_green >= glass_green])
    tinted = (green <= int(glass_green) - _FADED_DARKENING) & (pink > glass_pink)
    return np.asarray(ndimage.grey_opening(tinted, _FADED_WIDTH_PX))


def _smoothed(channel: Pixels) -> Pixels:
    """The mean of each 3 x 3 square. Sums of slices are quicker than SciPy's filter."""
    padded = np.pad(channel, 1, "edge").astype(np.uint16)
    rows = (padded[:-2] + padded[1:-1] + padded[2:]) // 3
    means: Pixels = ((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) // 3).astype(np.uint8)
    return means
