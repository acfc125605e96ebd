"""A slide as one flat image at a chosen spacing, read piece by piece."""

import math

import numpy as np
from PIL import Image

from sentinode.arrays import Floats, Pixels
from sentinode.causes import FileError
from sentinode.formats.slide import Grid
from sentinode.images import PatchShape
from sentinode.slides.reading.resampling import resample
from sentinode.slides.reading.slide import LEVEL_TOLERANCE, Box, Slide

MAX_WINDOWS = 40_000_000
# A scale this near a whole number is that number: resampling 4.0003 to 4 would only blur.
_SCALE_TOLERANCE = 0.002
# No read from the file is wider, whatever the scale, which is what bounds memory.
_BLOCK_PX = 2048
# Resampling makes several copies. Small ones reuse memory, where large ones have the system map it anew.
_RESAMPLED_BLOCK_PX = 560
_ROUNDING_ERROR = 1e-6


class Plane:
    """The slide within its bounds, at `spacing_um`. Pairs are x, then y."""

    def __init__(self, slide: Slide, spacing_um: float, level: int | None = None) -> None:
        self.slide = slide
        self.spacing_um = spacing_um
        self.level = slide.level_for(spacing_um) if level is None else level
        self._source = slide.levels[self.level]
        downsample = self._source.downsample
        #: Whether lost data would read as black, with no error.
        self.is_uncompressed = self._source.is_uncompressed

        # These count in the level's pixels.
        scale = spacing_um / np.array(slide.spacing_um) / downsample
        self._has_whole_scale = bool(np.allclose(scale, scale.round(), rtol=_SCALE_TOLERANCE))
        if self._has_whole_scale:
            scale = scale.round()
        origin = (np.array(slide.bounds.corner) / downsample).round()
        size = (np.array(slide.bounds.size) / downsample).round()
        size = np.minimum(size, self._source.size - origin)

        self.origin_level0: Floats = origin * downsample
        #: The level-0 pixels in one of this plane's.
        self.step_level0: Floats = scale * downsample
        self.width, self.height = (max(1, int(side + _ROUNDING_ERROR)) for side in size / scale)

        # The decoder does as much of the shrinking as it can. What follows counts in the pixels that it returns.
        self._reduction = max(factor for factor in self._source.reductions if self._can_reduce(factor, scale, origin))
        self._scale: Floats = scale / self._reduction
        self._origin: Floats = origin / self._reduction
        self._source_size = np.array(self._source.size) // self._reduction
        #: A square of this side takes one read.
        block_px = _BLOCK_PX if self._has_whole_scale else _RESAMPLED_BLOCK_PX
        self.block = max(1, int(block_px / self._scale.max()))

    def _can_reduce(self, reduction: int, scale: Floats, origin: Floats) -> bool:
        if self._has_whole_scale:
            return not (scale % reduction).any() and not (origin % reduction).any()
        return reduction == 1 or bool(reduction <= scale.min() * LEVEL_TOLERANCE)

    def grid(self, shape: PatchShape, stride: int) -> Grid:
        """The windows of `shape` that lie wholly on the plane, at multiples of `stride`."""
        rows = max(0, (self.height - shape.height) // stride + 1)
        columns = max(0, (self.width - shape.width) // stride + 1)
        if rows * columns > MAX_WINDOWS:
            raise FileError("too_many_windows", count=rows * columns, limit=MAX_WINDOWS)
        first_centre = np.array([shape.width, shape.height]) / 2
        return Grid(
            rows=rows,
            columns=columns,
            first_centre_level0=self.to_level0(first_centre).tolist(),
            step_level0=(self.step_level0 * stride).tolist(),
            spacing_um=self.slide.spacing_um,
            bounds_level0=self.slide.bounds,
        )

    def from_level0(self, points: Floats) -> Floats:
        """[N,2] points on the plane, for [N,2] points at level 0."""
        return (points - self.origin_level0) / self.step_level0

    def to_level0(self, points: Floats) -> Floats:
        """[N,2] points at level 0, for [N,2] points on the plane."""
        return points * self.step_level0 + self.origin_level0

    def covering(self, corners_level0: Floats) -> Box:
        """The pixels of the plane, at least one, between the [2,2] top left and bottom right corners."""
        low, high = self.from_level0(corners_level0)
        low = np.floor(low).clip(0, (self.width - 1, self.height - 1))
        high = np.ceil(high).clip(low + 1, (self.width, self.height))
        return _box_between(low, high)

    def corners_level0(self, box: Box) -> Floats:
        """The [2,2] top left and bottom right corners of `box`."""
        return self.to_level0(np.array([box.corner, np.add(box.corner, box.size)], float))

    def read(self, box: Box) -> tuple[Pixels, list[Box]]:
        """The uint8 [height,width,3] pixels, and the parts that could not be read, counted from the box's corner."""
        if max(box.width, box.height) <= self.block:
            return self._read_block(box)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        holes = []
        for piece in Box(0, 0, box.width, box.height).tiles(self.block, self.block):
            piece_pixels, piece_holes = self._read_block(piece.moved(box.x, box.y))
            pixels[piece.slices] = piece_pixels
            holes += [hole.moved(piece.x, piece.y) for hole in piece_holes]
        return pixels, holes

    def _read_block(self, box: Box) -> tuple[Pixels, list[Box]]:
        start = self._origin + self._scale * box.corner
        end = start + self._scale * box.size
        if self._has_whole_scale:
            pixels, holes = self._read_averaged(start, end)
        else:
            pixels, holes = self._read_resampled(start, end, box)
        if self.slide.to_srgb is not None:
            pixels = self.slide.to_srgb.apply(pixels)
        on_plane = (self._on_plane(hole).overlap(box) for hole in holes)
        return pixels, [hole.moved(-box.x, -box.y) for hole in on_plane if hole]

    def _read_averaged(self, start: Floats, end: Floats) -> tuple[Pixels, list[Box]]:
        pixels, holes = self._source.read(_box_between(start, end), self._reduction)
        across, down = map(int, self._scale)
        if across > 1 or down > 1:
            pixels = np.array(Image.fromarray(pixels).reduce((across, down)))
        return pixels, holes

    def _read_resampled(self, start: Floats, end: Floats, box: Box) -> tuple[Pixels, list[Box]]:
        # With the filter's reach read too, a pixel does not depend on the block that it is in.
        reach = 2 * math.ceil(self._scale.max())
        low = np.floor(start - reach).clip(min=0)
        high = np.ceil(end + reach).clip(max=self._source_size)
        # The box itself is always read, even where the slide's bounds reach beyond its image.
        low = np.minimum(low, np.floor(start))
        high = np.maximum(high, np.ceil(end - _ROUNDING_ERROR))
        pixels, holes = self._source.read(_box_between(low, high), self._reduction)
        left, top = start - low
        right, bottom = np.minimum(end, high) - low
        return resample(pixels, (left, top, right, bottom), box.width, box.height), holes

    def _on_plane(self, hole: Box) -> Box:
        """The plane's pixels that a box of decoded pixels touches."""
        start = (np.array(hole.corner) - self._origin) / self._scale
        return _box_between(np.floor(start), np.ceil(start + hole.size / self._scale))


def _box_between(low: Floats, high: Floats) -> Box:
    """The box with these whole-numbered corners."""
    x, y = map(int, low)
    width, height = map(int, high - low)
    return Box(x, y, width, height)
