"""A slide's pixels for the browser: tiles at powers of two, and pictures of a region. All come through `Plane`."""

import math
import threading
import weakref
from pathlib import Path

import numpy as np
import simplejpeg
from cachetools import LRUCache

from sentinode.arrays import Floats, Pixels
from sentinode.causes import cause_of
from sentinode.errors import InputError
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from sentinode.slides.results.stored import Stamp, StoredSlide, stamp_of

TILE_PX = 512
_OPEN_SLIDES = 8
#: Where the file has no level within this factor, one tile would take seconds.
_MAX_REDUCTION = 16
_HATCH_PX = 12
_HATCH_LIGHT = 200
_HATCH_DARK = 140
#: The grey of the viewer's background.
GLASS = 243


def jpeg(pixels: Pixels) -> bytes:
    """uint8 [H,W,3] as JPEG. Chroma is kept whole, since nuclei differ from cytoplasm mostly in colour."""
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=88, colorsubsampling="444"))


class TiledSlide:
    """An open slide. At zoom-out 0 a pixel is the scanner's finest, and each step doubles it."""

    def __init__(self, slide: Slide) -> None:
        self.slide = slide
        # It is closed once no request has it, whether or not it is still among the open ones.
        weakref.finalize(self, slide.__exit__)
        self._finest_um = min(slide.spacing_um)
        #: The level-0 pixels in one at zoom-out 0. They differ in x and y where the scanner's are not square.
        self._step_level0 = self._finest_um / np.array(slide.spacing_um)
        left, top, width, height = slide.bounds
        self._corner_level0 = np.array([left, top])
        self._size_level0 = np.array([width, height])
        longest_px = (self._size_level0 / self._step_level0).max()
        #: At this zoom-out the slide is one tile.
        self.max_zoom_out = max(0, math.ceil(math.log2(longest_px / TILE_PX)))

    @property
    def max_quick_zoom_out(self) -> int:
        """The furthest zoom-out at which the file has a level near enough to make tiles quickly."""
        furthest = math.log2(max(self.slide.downsamples) * _MAX_REDUCTION)
        # A downsample of 15.99 counts as 16.
        return min(self.max_zoom_out, math.floor(furthest + 0.1))

    def tile(self, zoom_out: int, column: int, row: int) -> Pixels | None:
        """uint8 [512,512,3], counted from the corner of the slide's bounds. None if it is off the slide."""
        if zoom_out > self.max_zoom_out:
            return None
        offset_level0 = np.array([column, row]) * float(TILE_PX * 2**zoom_out) * self._step_level0
        if (offset_level0 >= self._size_level0).any():
            return None
        plane = Plane(self.slide, self._finest_um * 2**zoom_out)
        return _read(plane, self._corner_level0 + offset_level0, TILE_PX, TILE_PX)

    def picture(self, corner_level0: Floats, spacing_um: float, width: int, height: int) -> Pixels:
        """uint8 [height,width,3] at `spacing_um`, from its top left corner."""
        return _read(Plane(self.slide, spacing_um), corner_level0, width, height)


def _read(plane: Plane, corner_level0: Floats, width: int, height: int) -> Pixels:
    """What lies beyond the slide is glass."""
    # Each picture is placed by its own corner, so that a level of 16.004 drifts no further than within one tile.
    left, top = plane.from_level0(corner_level0).round().astype(int).tolist()
    x, y = max(left, 0), max(top, 0)
    on_slide = Box(x, y, min(left + width, plane.width) - x, min(top + height, plane.height) - y)
    picture = np.full((height, width, 3), GLASS, np.uint8)
    if on_slide.width > 0 and on_slide.height > 0:
        pixels, holes = plane.read(on_slide)
        covered = picture[on_slide._replace(x=x - left, y=y - top).slices]
        covered[:] = pixels
        for hole in holes:
            _hatch(covered[hole.slices])
    return picture


def _hatch(pixels: Pixels) -> None:
    """Left white, a corrupt tile would pass for glass."""
    rows, columns = np.indices(pixels.shape[:2])
    stripes = (rows + columns) // _HATCH_PX
    pixels[:] = _HATCH_LIGHT
    pixels[stripes % 2 == 0] = _HATCH_DARK


class OpenSlides:
    """The slides that were looked at last, kept open. Only a file that a result names is ever opened."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: By result, file and stamp.
        self._slides: LRUCache[tuple[str | None, str, Stamp | None], _Opening] = LRUCache(_OPEN_SLIDES)

    def open(self, stored: StoredSlide, *, try_again: bool = False) -> TiledSlide:
        """Raises `InputError`, with the rest of a sentence about the file, if it has moved or changed.

        A failure is remembered until the file changes or `try_again`, since finding it can mean reading gigabytes.
        """
        source = stored.result.summary.source
        key = (stored.result.result_id, source, stamp_of(Path(source)))
        with self._lock:
            opening = self._slides.setdefault(key, _Opening(stored))
        return opening.open(try_again)


class _Opening:
    """Opens a slide once, however many tiles ask. That can mean hashing it, so other slides do not wait for it."""

    def __init__(self, stored: StoredSlide) -> None:
        self._stored = stored
        self._lock = threading.Lock()
        self._slide: TiledSlide | None = None
        self._problem: str | None = None

    def open(self, try_again: bool) -> TiledSlide:
        with self._lock:
            if self._slide is None and (self._problem is None or try_again):
                try:
                    self._slide = TiledSlide(self._stored.open_slide())
                except InputError as error:
                    self._problem = cause_of(error).for_page()
            if self._slide is None:
                raise InputError(self._problem)
            return self._slide
