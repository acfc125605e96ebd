"""A slide as one flat image at a chosen spacing, read piece by piece."""

import math

import numpy as np
from PIL import Image

from sentinode.arrays import Floats, Pixels
from sentinode.errors import InputError
from sentinode.formats.slide import Grid
from sentinode.images import PatchShape
from sentinode.serve.slides.reader import Box, Slide

MAX_WINDOWS = 40_000_000
# A scale this near a whole number is that number: resampling 4.0003 to 4 would only blur.
_SCALE_TOLERANCE = 0.002
# No read from the file is wider, whatever the scale, which is what bounds memory.
_BLOCK_PX = 2048


class Plane:
    """The slide within its bounds, at `spacing_um`. Pairs are x, then y."""

    def __init__(self, slide: Slide, spacing_um: float, level: int | None = None) -> None:
        self.slide, self.spacing_um = slide, spacing_um
        self.level = slide.level_for(spacing_um) if level is None else level
        factor = slide.downsamples[self.level]
        scale = spacing_um / np.array(slide.spacing_um) / factor
        self._whole = bool(np.allclose(scale, scale.round(), rtol=_SCALE_TOLERANCE))
        self._scale: Floats = scale.round() if self._whole else scale
        self._origin = (np.array(slide.bounds[:2]) / factor).round()
        self.origin_level0: Floats = self._origin * factor
        #: The level-0 pixels in one of this plane's.
        self.step_level0: Floats = self._scale * factor
        size = np.minimum((np.array(slide.bounds[2:]) / factor).round(), slide.sizes[self.level] - self._origin)
        self.width, self.height = (max(1, int(side + 1e-6)) for side in size / self._scale)
        #: A square of this side takes one read.
        self.block = max(1, int(_BLOCK_PX / self._scale.max()))

    def grid(self, shape: PatchShape, stride: int) -> Grid:
        """The windows of `shape` that lie wholly on the plane, at multiples of `stride`."""
        rows, columns = (
            max(0, spare // stride + 1) for spare in (self.height - shape.height, self.width - shape.width)
        )
        if rows * columns > MAX_WINDOWS:
            raise InputError(
                f"has room for {rows * columns:,} windows, and the limit is {MAX_WINDOWS:,}. Raise --stride."
            )
        return Grid(
            rows=rows,
            columns=columns,
            first_centre_level0=(self.origin_level0 + self.step_level0 * (shape.width, shape.height) / 2).tolist(),
            step_level0=(self.step_level0 * stride).tolist(),
            spacing_um=self.slide.spacing_um,
            bounds_level0=self.slide.bounds,
        )

    def from_level0(self, points: Floats) -> Floats:
        """[N,2] places on the plane, for [N,2] places at level 0."""
        return (points - self.origin_level0) / self.step_level0

    def to_level0(self, points: Floats) -> Floats:
        """[N,2] places at level 0, for [N,2] places on the plane."""
        return points * self.step_level0 + self.origin_level0

    def covering(self, corners_level0: Floats) -> Box:
        """The pixels of the plane, at least one, between the [2,2] top left and bottom right corners."""
        low, high = self.from_level0(corners_level0)
        low = np.floor(low).clip(0, (self.width - 1, self.height - 1))
        high = np.ceil(high).clip(low + 1, (self.width, self.height))
        return Box(*map(int, (*low, *(high - low))))

    def corners_level0(self, box: Box) -> Floats:
        """The [2,2] top left and bottom right corners of `box`."""
        return self.to_level0(np.array([box[:2], np.add(box[:2], box[2:])], float))

    def read(self, box: Box) -> tuple[Pixels, list[Box]]:
        """uint8 [height,width,3], and the parts that could not be read, counted from the box's corner."""
        pixels, missed = np.empty((box.height, box.width, 3), np.uint8), []
        for piece in Box(0, 0, box.width, box.height).tiles(self.block, self.block):
            image, holes = self._read_block(piece._replace(x=box.x + piece.x, y=box.y + piece.y))
            pixels[piece.slices] = np.asarray(image)
            for hole in holes:
                corners = (np.array([hole[:2], np.add(hole[:2], hole[2:])]) - self._origin) / self._scale - box[:2]
                low, high = np.floor(corners[0]).clip(0, box[2:]), np.ceil(corners[1]).clip(0, box[2:])
                if (high > low).all():
                    missed.append(Box(*map(int, (*low, *(high - low)))))
        return pixels, missed

    def _read_block(self, box: Box) -> tuple[Image.Image, list[Box]]:
        start = self._origin + self._scale * box[:2]
        end = start + self._scale * box[2:]
        if self._whole:
            image, holes = self.slide.read(self.level, Box(*map(int, (*start, *(end - start)))))
            across, down = map(int, self._scale)
            return image if across == down == 1 else image.reduce((across, down)), holes
        # With the filter's reach read too, a pixel does not depend on the block that it is in.
        reach = 2 * math.ceil(self._scale.max())
        low = np.floor(start - reach).clip(0)
        high = np.maximum(np.ceil(end - 1e-6), np.minimum(np.ceil(end + reach), self.slide.sizes[self.level]))
        image, holes = self.slide.read(self.level, Box(*map(int, (*low, *(high - low)))))
        (left, top), (right, bottom) = start - low, np.minimum(end, high) - low
        # When shrinking, Hamming is as sharp as bicubic at half the cost. When enlarging it is blocky.
        method = Image.Resampling.HAMMING if self._scale.min() >= 1.5 else Image.Resampling.BICUBIC
        return image.resize((box.width, box.height), method, (left, top, right, bottom)), holes
