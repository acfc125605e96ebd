"""Hamamatsu, MIRAX, Leica, Ventana, Zeiss and other scanners' own formats, through OpenSlide."""

import math
import queue
import re
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import openslide

from sentinode.arrays import Pixels
from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import (
    WHITE,
    Box,
    Level,
    Pyramid,
    Spacing,
    damaged,
    unsupported_compression,
)
from sentinode.slides.reading.readers.samples import on_white
from sentinode.slides.reading.readers.stored_bytes import ends_in_zeros
from sentinode.slides.reading.readers.tiles import CACHE_BYTES

_USUAL_TILE_PX = 256
_MIN_TILE_PX = 64
_COMPRESSION = re.compile(r"(.+) compression is not supported|Unsupported (TIFF compression: \d+)")
_UNSUPPORTED = re.compile(r"unsupported|not supported|can(no|')t handle", re.IGNORECASE)


class Handles:
    """OpenSlide handles on one file. A bad tile spoils the handle that read it, so each thread borrows its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tiles = openslide.OpenSlideCache(CACHE_BYTES)
        self._idle: queue.LifoQueue[openslide.OpenSlide] = queue.LifoQueue()

    def borrow(self) -> openslide.OpenSlide:
        """A sound handle, to be given back or closed."""
        with suppress(queue.Empty):
            return self._idle.get_nowait()
        try:
            handle = openslide.OpenSlide(self._path)
        except UnicodeError:
            raise FileError("name_not_utf8") from None
        except openslide.OpenSlideUnsupportedFormatError:
            raise FileError("unknown_to_openslide") from None
        except openslide.OpenSlideError as error:
            _check_supported(error)
            raise damaged(error) from None
        handle.set_cache(self._tiles)
        return handle

    def give_back(self, handle: openslide.OpenSlide) -> None:
        """Keep a sound handle for the next read."""
        self._idle.put(handle)

    def close(self) -> None:
        """Close every handle."""
        while not self._idle.empty():
            self._idle.get_nowait().close()


class OpenSlideLevel(Level):
    """A level that OpenSlide decodes at full size."""

    def __init__(self, handles: Handles, handle: openslide.OpenSlide, number: int, stalled: bool) -> None:
        self._handles = handles
        self._number = number
        #: Whether the file ends in zeros, as a copy that stalled does.
        self._stalled = stalled
        self.size = handle.level_dimensions[number]
        self.downsample = handle.level_downsamples[number]
        self._tile = [_tile_side(handle, number, side) for side in ("width", "height")]

    def read(self, box: Box, reduction: int) -> tuple[Pixels, list[Box]]:
        if not self._stalled:
            with suppress(openslide.OpenSlideError):
                return self._read(box), []
        pixels = np.full((box.height, box.width, 3), WHITE, np.uint8)
        holes = []
        for piece in box.tiles(*self._tile):
            try:
                part = self._read(piece)
            except openslide.OpenSlideError as error:
                _check_supported(error)
                holes.append(piece)
                continue
            # An uncompressed tile that the copy never reached is pure black.
            if self._stalled and (part.max(axis=2) == 0).sum() >= _MIN_TILE_PX:
                holes.append(piece)
            else:
                pixels[piece.moved(-box.x, -box.y).slices] = part
        return pixels, holes

    def _read(self, box: Box) -> Pixels:
        handle = self._handles.borrow()
        corner_level0 = (round(box.x * self.downsample), round(box.y * self.downsample))
        try:
            image = handle.read_region(corner_level0, self._number, (box.width, box.height))
        except openslide.OpenSlideError:
            handle.close()
            raise
        self._handles.give_back(handle)
        return on_white(image)


def open_with_openslide(path: Path, resources: ExitStack) -> Pyramid:
    """The slide in a scanner's own format."""
    stalled = ends_in_zeros(path)
    handles = resources.enter_context(closing(Handles(path)))
    handle = handles.borrow()
    handles.give_back(handle)
    levels = [OpenSlideLevel(handles, handle, number, stalled) for number in range(handle.level_count)]
    profile = None
    with suppress(OSError):
        profile = handle.color_profile
    return Pyramid(levels, _spacing(handle), _bounds(handle), profile.tobytes() if profile else None)


def _tile_side(handle: openslide.OpenSlide, level: int, side: str) -> int:
    recorded = handle.properties.get(f"openslide.level[{level}].tile-{side}") or _USUAL_TILE_PX
    return max(_MIN_TILE_PX, math.ceil(float(recorded)))


def _bounds(handle: openslide.OpenSlide) -> Box:
    def recorded(name: str, default: int) -> int:
        return int(handle.properties.get(f"openslide.bounds-{name}") or default)

    width, height = handle.dimensions
    return Box(recorded("x", 0), recorded("y", 0), recorded("width", width), recorded("height", height))


def _spacing(handle: openslide.OpenSlide) -> Spacing | None:
    try:
        return float(handle.properties["openslide.mpp-x"]), float(handle.properties["openslide.mpp-y"])
    except (KeyError, ValueError):
        return None


def _check_supported(error: openslide.OpenSlideError) -> None:
    """OpenSlide has one error for a sound file that it cannot read and for a damaged one. Only the text differs."""
    compression = _COMPRESSION.search(str(error))
    if compression:
        raise unsupported_compression(compression[1] or compression[2]) from None
    # libjpeg calls the garbage in a corrupt tile an unsupported marker or process.
    if _UNSUPPORTED.search(str(error)) and not re.search("marker|JPEG process", str(error)):
        raise FileError("unsupported_by_openslide", detail=error) from None
