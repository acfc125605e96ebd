"""The pictures in a slide's report: views of its tissue, and the layer of scores that lies over them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sentinode.arrays import Floats
from sentinode.formats.slide import Grid
from sentinode.slides.findings.window_scores import WindowMaps
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Slide

#: Probability, then red, green, blue and opacity: colours that H&E does not have.
HEAT_RAMP = ((0.3, 0, 110, 255, 0), (0.55, 0, 190, 230, 100), (0.8, 40, 220, 70, 140), (1.0, 255, 240, 0, 170))

# The layer's shades. Where one pixel covers several windows the highest shows, so a small lesion does not vanish.
_NOT_SCANNED, _LOW_SCORE, _UNJUDGED, _HATCHING, _FIRST_HEAT = range(5)
_HEAT_SHADES = 48
_HATCHING_PX = 8
_STRIPE_PX = 2
_COOLEST_PROBABILITY = HEAT_RAMP[0][0]
#: A level may be this much coarser than the picture that is wanted.
_COARSER_LEVEL = 1.2


def _palette() -> NDArray[np.uint8]:
    """[shades,4] red, green, blue and opacity."""
    stops, *channels = np.transpose(HEAT_RAMP)
    probabilities = np.linspace(_COOLEST_PROBABILITY, 1, _HEAT_SHADES)
    heat = np.column_stack([np.interp(probabilities, stops, channel) for channel in channels])
    plain = {
        _NOT_SCANNED: (128, 128, 128, 40),
        _LOW_SCORE: (0, 0, 0, 0),
        _UNJUDGED: (255, 150, 0, 90),
        _HATCHING: (60, 35, 0, 200),
    }
    return np.vstack([*plain.values(), heat]).astype(np.uint8)


_PALETTE = _palette()


class View(NamedTuple):
    """A picture of part of the slide."""

    image: Image.Image
    #: [2,2]: the top left and the bottom right.
    corners_level0: Floats

    def to_pixels(self, points_level0: Floats) -> Floats:
        """[N,2] x and y in the picture, for [N,2] points at level 0."""
        top_left, bottom_right = self.corners_level0
        return np.asarray((points_level0 - top_left) / (bottom_right - top_left) * self.image.size)

    def cropped(self, corners_level0: Floats) -> "View":
        """The whole pixels, at least one, between these corners."""
        size = np.array(self.image.size)
        start, end = self.to_pixels(corners_level0)
        start = np.floor(start).clip(0, size - 1)
        end = np.ceil(end).clip(start + 1, size)
        top_left, bottom_right = self.corners_level0
        corners = top_left + np.array([start, end]) / size * (bottom_right - top_left)
        return View(self.image.crop((*start, *end)), corners)

    def shrunk(self, side_px: int) -> "View":
        """The same view, with no side longer than `side_px`."""
        scale = side_px / max(self.image.size)
        if scale >= 1:
            return self
        width, height = (max(1, round(side * scale)) for side in self.image.size)
        return self._replace(image=self.image.resize((width, height), Image.Resampling.HAMMING))


def read_view(slide: Slide, corners_level0: Floats, side_px: int) -> View:
    """That part of the slide, about `side_px` long, or shorter where the scan has no more detail."""
    side_um = float((np.ptp(corners_level0, axis=0) * slide.spacing_um).max())
    wanted_um = side_um / side_px
    # A whole multiple of a level's spacing needs no resampling, which is most of the cost of a small picture.
    level = slide.level_for(wanted_um * _COARSER_LEVEL)
    level_um = max(slide.spacing_um) * slide.downsamples[level]
    plane = Plane(slide, level_um * max(1, round(wanted_um / level_um)), level)
    box = plane.covering(corners_level0)
    pixels, _ = plane.read(box)
    return View(Image.fromarray(pixels), plane.corners_level0(box))


class HeatMap:
    """The windows' scores, and the tissue that was not judged, as a layer for any view."""

    def __init__(self, maps: WindowMaps, grid: Grid) -> None:
        self._grid = grid
        shades = np.where(np.isnan(maps.probability), np.uint8(_NOT_SCANNED), np.uint8(_LOW_SCORE))
        is_hot = maps.probability > _COOLEST_PROBABILITY
        heat = (maps.probability[is_hot] - _COOLEST_PROBABILITY) / (1 - _COOLEST_PROBABILITY)
        shades[is_hot] = _FIRST_HEAT + heat * (_HEAT_SHADES - 1)
        shades[maps.unjudged > 0] = _UNJUDGED
        self._shades = shades

    def layer(self, view: View) -> Image.Image:
        """A picture of the view's size, with a palette that is partly transparent."""
        width, height = view.image.size
        first_cell_level0 = self._grid.to_level0(np.array([[-0.5, -0.5], [0.5, 0.5]]))
        (left, top), (right, bottom) = view.to_pixels(first_cell_level0)
        rows = _cells_under(height, top, cell_px=bottom - top)
        columns = _cells_under(width, left, cell_px=right - left)
        shades = _highest(self._shades, rows, axis=0)
        shades = _highest(shades, columns, axis=1)

        y, x = np.nonzero(shades == _UNJUDGED)
        on_stripe = (x + y) % _HATCHING_PX < _STRIPE_PX
        shades[y[on_stripe], x[on_stripe]] = _HATCHING
        image = Image.fromarray(shades)
        image.putpalette(_PALETTE.tobytes(), "RGBA")
        return image


def _cells_under(pixels: int, grid_start_px: float, cell_px: float) -> NDArray[np.int64]:
    """[samples,pixels]: the cells under each pixel along one axis. There are enough samples to skip none."""
    samples = math.ceil(1 / cell_px)
    within_pixel = (np.arange(samples) + 0.5) / samples
    samples_px = np.arange(pixels) + within_pixel[:, np.newaxis]
    return np.floor((samples_px - grid_start_px) / cell_px).astype(np.int64)


def _highest(shades: NDArray[np.uint8], cells: NDArray[np.int64], axis: int) -> NDArray[np.uint8]:
    """The highest shade among each pixel's `cells` along `axis`. What lies off the grid was not scanned."""
    count = shades.shape[axis]
    padding = [(0, 0), (0, 0)]
    padding[axis] = (0, 1)
    padded = np.pad(shades, padding, constant_values=_NOT_SCANNED)
    cells = np.where((cells >= 0) & (cells < count), cells, count)
    return np.asarray(np.maximum.reduce([padded.take(sample, axis) for sample in cells]))
