"""The whole slide at a glance, and the check that its levels agree.

A file that has lost data often says nothing: the place reads as blank, as glass does. Only another level can tell.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sentinode.arrays import Floats, Mask, Pixels
from sentinode.causes import Cause
from sentinode.progress import Progress
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.readers.interface import likely_tissue
from sentinode.slides.reading.slide import Box, Slide
from sentinode.slides.reading.zeros import is_zero, zeros_amid_scan
from sentinode.system.ordered import in_order

_SPACING_UM = 16 * 0.972
_MAX_PIXELS = 24_000_000
# Small enough to keep every thread busy on a slide with no coarse level.
_PIECE_PX = 256
# The survey is searched for blanks in blocks of this side, and each level's tiles are looked up at this step.
_BLOCK_PX = 16
_LOOKUP_PX = 4
_ALONG_ROWS = [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
# These are grey levels. Tissue has more spread than a blank, and compression never makes two levels differ so much.
_BLANK_SPREAD = 16
_DISAGREEMENT = 40
_TISSUE_GREEN = 205
_TISSUE_CHROMA = 10
# The side of a blank that is looked up, in the survey's pixels. A fat cell's inside would not show in a smaller one.
_CELL_PX = 3
_CELL_SAMPLES = 6


class Survey:
    """The slide at about 16 um per pixel. Where that level is corrupt or blank, finer ones stand in."""

    def __init__(self, detail: Plane, threads: int, progress: Progress) -> None:
        """`detail` is the plane that will be scanned."""
        slide = detail.slide
        self.plane = plane = Plane(slide, _spacing_um(slide))
        self._from_detail = Plane(slide, plane.spacing_um, detail.level)
        self.pixels: Pixels = np.empty((plane.height, plane.width, 3), np.uint8)
        #: [height,width]: what could not be read, and so may be tissue.
        self.unreadable: Mask = np.zeros((plane.height, plane.width), bool)
        side = min(plane.block, _PIECE_PX)
        pieces = list(Box(0, 0, plane.width, plane.height).tiles(side, side))
        for done, _ in enumerate(in_order(self._fill, pieces, threads), 1):
            progress.update("Finding tissue", done, len(pieces))

        # Levels that are finer than the one scanned are large, and are looked at only if there is no other.
        finest = max(0, min(detail.level, plane.level - 1))
        room = {level: self._bytes_per_pixel(level) for level in range(finest, plane.level + 1)}
        for level in reversed(range(finest, plane.level)):
            has_more = (room[plane.level] == 0) & (room[level] > 0)
            self._fill_blanks(level, has_more, likely_tissue(room[level]))
        if detail.is_uncompressed:
            self.unreadable |= zeros_amid_scan(self.pixels)
        self.warnings = (Cause("gaps_unchecked"),) if self._gaps_may_hide_tissue(room) else ()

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
                self.unreadable[hole.moved(box.x, box.y).slices] = True

    def _bytes_per_pixel(self, number: int) -> Floats:
        """The room that a level's tiles take, at every few pixels of the survey."""
        level = self.plane.slide.levels[number]
        axes = zip((self.plane.width, self.plane.height), self.plane.origin_level0, self.plane.step_level0, strict=True)
        xs, ys = (origin + (np.arange(0, length, _LOOKUP_PX) + 0.5) * step for length, origin, step in axes)
        return level.bytes_per_pixel((xs // level.downsample).astype(int), (ys // level.downsample).astype(int))

    def _fill_blanks(self, level: int, has_more: Mask, is_likely: Mask) -> None:
        """Take from a finer level the tissue that it has where the survey has no tile, or a blank one."""
        lookups = _BLOCK_PX // _LOOKUP_PX
        green = self.pixels[..., 1]
        is_blank = _in_blocks(np.maximum, green, _BLOCK_PX) == _in_blocks(np.minimum, green, _BLOCK_PX)
        doubtful = _in_blocks(np.maximum, has_more, lookups) | (is_blank & _in_blocks(np.maximum, is_likely, lookups))
        finer = Plane(self.plane.slide, self.plane.spacing_um, level)
        runs, _ = ndimage.label(doubtful, _ALONG_ROWS)
        for rows, columns in ndimage.find_objects(runs):
            blocks = Box(columns.start, rows.start, columns.stop - columns.start, 1)
            run = Box(*(side * _BLOCK_PX for side in blocks))
            if self._take_tissue(finer, run):
                # A blank need not end where a block does.
                around = Box(run.x - _BLOCK_PX, run.y - _BLOCK_PX, run.width + 2 * _BLOCK_PX, 3 * _BLOCK_PX)
                self._take_tissue(finer, around)

    def _take_tissue(self, finer: Plane, wanted: Box) -> bool:
        """Whether the finer plane had any in this box that the survey lacked."""
        box = wanted.overlap(Box(0, 0, min(self.plane.width, finer.width), min(self.plane.height, finer.height)))
        if box is None:
            return False
        pixels, _ = finer.read(box)
        own = self.pixels[box.slices]
        is_new = _is_tissue(pixels) & ~_is_tissue(own) & _disagree(pixels[..., 1], own[..., 1])
        own[is_new] = pixels[is_new]
        return bool(is_new.any())

    def _gaps_may_hide_tissue(self, room: dict[int, Floats]) -> bool:
        """Whether tiles that no level has could be lost ones. Scanners also leave out bare glass."""
        gaps = np.logical_and.reduce([each == 0 for each in room.values()])
        if not gaps.any():
            return False
        if all(self.plane.slide.levels[level].may_lack_files for level in room):
            return True
        # With one level, the only sign is tissue that runs up to a gap.
        tissue = _is_tissue(self.pixels[::_LOOKUP_PX, ::_LOOKUP_PX])
        return len(room) == 1 and bool((ndimage.binary_dilation(tissue) & gaps).any())


class CheckedPlane(Plane):
    """A plane that counts as unreadable wherever it is blank and the survey shows tissue."""

    def __init__(self, detail: Plane, survey: Survey) -> None:
        super().__init__(detail.slide, detail.spacing_um, detail.level)
        self._survey = survey
        cell_px = _CELL_PX * survey.plane.spacing_um / self.spacing_um
        self._sample_px = max(1, round(cell_px / _CELL_SAMPLES))

    def read(self, box: Box) -> tuple[Pixels, list[Box]]:
        pixels, holes = super().read(box)
        step = self._sample_px
        side = step * _CELL_SAMPLES
        green = pixels[: box.height // side * side : step, : box.width // side * side : step, 1]
        if not green.size:
            return pixels, holes
        lightest = _in_blocks(np.maximum, green, _CELL_SAMPLES)
        is_blank = lightest - _in_blocks(np.minimum, green, _CELL_SAMPLES) <= _BLANK_SPREAD
        if not is_blank.any():
            return pixels, holes

        corners = np.argwhere(is_blank)[:, ::-1] * side
        seen = self._seen_around(self.to_level0(corners + box.corner + side / 2))
        is_lost = _is_tissue(seen) & _disagree(seen[..., 1], lightest[is_blank])
        # Levels can lie a pixel apart, so one cell has to be lost beyond doubt before any counts.
        if is_lost.all(axis=0).any():
            holes += [Box(x, y, side, side) for x, y in corners[is_lost.any(axis=0)].tolist()]
        return pixels, holes

    def _seen_around(self, points_level0: Floats) -> Pixels:
        """uint8 [9,N,3]: the survey's pixels at and around [N,2] points."""
        height, width, _ = self._survey.pixels.shape
        x, y = self._survey.plane.from_level0(points_level0).astype(int).T
        down, across = np.indices((_CELL_PX, _CELL_PX)).reshape(2, -1, 1) - _CELL_PX // 2
        seen: Pixels = self._survey.pixels[(y + down).clip(0, height - 1), (x + across).clip(0, width - 1)]
        return seen


def _spacing_um(slide: Slide) -> float:
    area_um2 = math.prod(slide.bounds.size) * math.prod(slide.spacing_um)
    wanted = max(_SPACING_UM, math.sqrt(area_um2 / _MAX_PIXELS))
    # A whole multiple of a level's spacing is the quickest to read.
    level_um = max(slide.spacing_um) * slide.downsamples[slide.level_for(wanted)]
    return level_um * max(1, round(wanted / level_um))


def _is_tissue(pixels: Pixels) -> Mask:
    """Which of the uint8 [...,3] pixels are stained beyond doubt."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return np.asarray((green < _TISSUE_GREEN) & (chroma >= _TISSUE_CHROMA))


def _disagree(one: Pixels, other: Pixels) -> Mask:
    return np.asarray(np.abs(one.astype(np.int16) - other) > _DISAGREEMENT)


def _in_blocks(extreme: np.ufunc, values: NDArray[Any], side: int) -> NDArray[Any]:
    """The `extreme` of each square of the [H,W] values. The last squares may be smaller."""
    height, width = values.shape
    rows = extreme.reduceat(values, np.arange(0, height, side), axis=0)
    return extreme.reduceat(rows, np.arange(0, width, side), axis=1)
