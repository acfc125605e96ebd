"""A level that is put together from pieces of other images, each at a place of its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.slides.reading.readers.interface import WHITE, Box, Level, Size


class Pieces(NamedTuple):
    """N rectangles. Where they overlap, the later one shows."""

    #: [N]: the number of the image that each is cut from.
    images: Ints
    #: [N,4]: its x, y, width and height in that image.
    boxes: Ints
    #: [N,2]: the x and y of its top left in the mosaic.
    corners: Ints

    @classmethod
    def whole(cls, images: Sequence[Level], corners: Sequence[tuple[int, int]]) -> "Pieces":
        """Each image in one piece."""
        boxes = [Box(0, 0, *image.size) for image in images]
        return cls(np.arange(len(images)), np.array(boxes), np.array(corners))


class MosaicLevel(Level):
    """What no piece covers is white. Within the `scenes`, that is a gap, and elsewhere it is no part of the scan."""

    def __init__(
        self, size: Size, downsample: float, images: Sequence[Level], pieces: Pieces, scenes: Sequence[Box] = ()
    ) -> None:
        self.size = size
        self.downsample = downsample
        self._images = images
        self._pieces = pieces
        self._scenes = scenes
        self._ends = pieces.corners + pieces.boxes[:, 2:]
        self.reductions = min((image.reductions for image in images), key=len)
        self.is_uncompressed = any(image.is_uncompressed for image in images)

    def read(self, box: Box, reduction: int) -> tuple[Pixels, list[Box]]:
        pixels = np.full((box.height, box.width, 3), WHITE, np.uint8)
        holes = []
        start = np.multiply(box.corner, reduction)
        end = start + np.multiply(box.size, reduction)
        is_near = (self._pieces.corners < end) & (self._ends > start)
        for number in np.flatnonzero(is_near[:, 0] & is_near[:, 1]).tolist():
            left, top, width, height = self._pieces.boxes[number].tolist()
            x, y = self._pieces.corners[number].tolist()
            placed = Box(x // reduction, y // reduction, math.ceil(width / reduction), math.ceil(height / reduction))
            shown = placed.overlap(box)
            if shown is None:
                continue
            right, down = placed.x - left // reduction, placed.y - top // reduction
            image = self._images[self._pieces.images[number]]
            part, part_holes = image.read(shown.moved(-right, -down), reduction)
            pixels[shown.moved(-box.x, -box.y).slices] = part
            holes += [hole.moved(right, down) for hole in part_holes]
        return pixels, holes

    def bytes_per_pixel(self, xs: Ints, ys: Ints) -> Floats:
        room = np.full((len(ys), len(xs)), np.nan, np.float32)
        for scene in self._scenes:
            room[_within(ys, scene.y, scene.height), _within(xs, scene.x, scene.width)] = 0
        pieces = zip(*(part.tolist() for part in self._pieces), strict=True)
        for image, (left, top, width, height), (x, y) in pieces:
            rows, columns = _within(ys, y, height), _within(xs, x, width)
            if room[rows, columns].size:
                room[rows, columns] = self._images[image].bytes_per_pixel(xs[columns] + left - x, ys[rows] + top - y)
        return room


def _within(rising: Ints, start: int, length: int) -> slice:
    return slice(*rising.searchsorted((start, start + length)))
