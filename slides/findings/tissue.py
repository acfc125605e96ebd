"""Telling tissue from glass on a thumbnail. What is in doubt is tissue."""

from functools import reduce

import numpy as np
from scipy import ndimage

from sentinode.arrays import Mask, Pixels
from sentinode.causes import FileError
from sentinode.formats.slide import Grid
from sentinode.progress import Progress
from sentinode.slides.findings.masks import remove_small_regions
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.survey import CheckedPlane, Survey

# Fixed limits, since one fitted to the slide (Otsu's) finds tissue in a blank slide's noise.
_MIN_CHROMA = 10
_GLASS_LEVEL = 200
_FADED_DARKENING = 3
_FADED_WIDTH_PX = 13
_MOST_STAINED_IF_FADED = 0.1
# Some scanners store what they did not scan as black.
_BLACK_LEVEL = 8
# Smoothing spreads one stained pixel over nine, so this drops only the faintest specks.
_MIN_PIXELS = 6
# Even a solid lymph node is far brighter than this, in its brightest channel.
_DARK_FIELD_LEVEL = 50
_MIN_GLASS_SHARE = 0.01


class Thumbnail:
    """The whole slide at about 16 um per pixel, and where its tissue is."""

    def __init__(self, detail: Plane, threads: int, progress: Progress) -> None:
        """`detail` is the plane that will be scanned."""
        survey = Survey(detail, threads, progress)
        _check_brightfield(survey.pixels)
        self.plane = survey.plane
        self.pixels = survey.pixels
        self.warnings = survey.warnings
        self.tissue: Mask = _stained(survey.pixels) | survey.unreadable
        #: To be read in place of the plane that was given. It knows tissue that its level has lost from glass.
        self.detail: Plane = CheckedPlane(detail, survey)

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
    stained = remove_small_regions(coloured | dark, _MIN_PIXELS, diagonals_touch=False)
    return stained | _faded(red, green, stained)


def _faded(red: Pixels, green: Pixels, stained: Mask) -> Mask:
    """Solid pieces that are a little darker and pinker than this slide's glass. Pale fat has stained walls too."""
    pink = red.astype(np.int16) - green
    sampled_green, sampled_pink = green[::8, ::8], pink[::8, ::8]
    glass_green = np.percentile(sampled_green, 80, method="lower")
    glass_pink = np.median(sampled_pink[sampled_green >= glass_green])
    tinted = (green <= int(glass_green) - _FADED_DARKENING) & (pink > glass_pink)
    numbers, _ = ndimage.label(ndimage.grey_opening(tinted, _FADED_WIDTH_PX))
    sizes = np.bincount(numbers.ravel())
    is_faded = np.bincount(numbers[stained], minlength=len(sizes)) < _MOST_STAINED_IF_FADED * sizes
    is_faded[0] = False
    return np.asarray(is_faded[numbers])


def _smoothed(channel: Pixels) -> Pixels:
    """The mean of each 3 x 3 square. Sums of slices are quicker than SciPy's filter."""
    padded = np.pad(channel, 1, "edge").astype(np.uint16)
    rows = (padded[:-2] + padded[1:-1] + padded[2:]) // 3
    means: Pixels = ((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) // 3).astype(np.uint8)
    return means
