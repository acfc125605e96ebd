"""MIRAX, Hamamatsu VMS, Sakura, Trestle and other scanners' own formats, through OpenSlide."""

import queue
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import openslide

from sentinode.causes import Cause, FileError
from sentinode.slides.reading.readers.interface import (
    Box,
    Pyramid,
    Spacing,
    damaged,
    not_understood,
    unsupported_compression,
)
from sentinode.slides.reading.readers.samples import Samples, on_white
from sentinode.slides.reading.readers.stored_bytes import ends_in_zeros
from sentinode.slides.reading.readers.tiles import TileCache, TiledLevel

_TILE_PX = 256
# For the file's own tiles, which need not lie on our grid.
_CACHE_BYTES = 64 << 20
_MIN_LOST_PIXELS = 64
# A level of up to this many tiles is quick to look through.
_FEW_TILES = 400
_COMPRESSION = re.compile(r"(.+) compression is not supported|Unsupported (TIFF compression: \d+)")
_UNSUPPORTED = re.compile(r"unsupported|not supported|can(no|')t handle", re.IGNORECASE)


class Handles:
    """OpenSlide handles on one file. A bad tile spoils the handle that read it, so each thread borrows its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        #: Whether the file ends in zeros, as a copy that stalled does.
        self.stalled = ends_in_zeros(path)
        self._tiles = openslide.OpenSlideCache(_CACHE_BYTES)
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
            raise (damaged("it ends in zeros") if self.stalled else not_understood(error)) from None
        handle.set_cache(self._tiles)
        return handle

    def give_back(self, handle: openslide.OpenSlide) -> None:
        """Keep a sound handle for the next read."""
        self._idle.put(handle)

    def close(self) -> None:
        """Close every handle."""
        while not self._idle.empty():
            self._idle.get_nowait().close()


class OpenSlideLevel(TiledLevel):
    """A level that OpenSlide decodes at full size, in tiles of our own choosing."""

    def __init__(self, handles: Handles, handle: openslide.OpenSlide, number: int, cache: TileCache) -> None:
        super().__init__(handle.level_dimensions[number], (_TILE_PX, _TILE_PX), cache)
        self._handles = handles
        self._number = number
        self.downsample = handle.level_downsamples[number]

    def stored_sizes(self) -> Sequence[int]:
        # OpenSlide does not tell. A small level counts as uncompressed, so that all of it is compared with the others.
        count = self.columns * self.rows
        return [3 * _TILE_PX**2 if count <= _FEW_TILES else 1] * count

    def decode(self, number: int, reduction: int) -> Samples:
        row, column = divmod(number, self.columns)
        corner_level0 = (round(column * _TILE_PX * self.downsample), round(row * _TILE_PX * self.downsample))
        handle = self._handles.borrow()
        try:
            image = handle.read_region(corner_level0, self._number, self.used_size(number))
        except openslide.OpenSlideError as error:
            handle.close()
            _check_supported(error)
            raise ValueError(error) from None
        self._handles.give_back(handle)
        pixels = on_white(image)
        # An uncompressed tile that the copy never reached is pure black.
        if self._handles.stalled and (pixels.max(axis=2) == 0).sum() >= _MIN_LOST_PIXELS:
            raise ValueError("the tile is zeros")
        return pixels


def open_with_openslide(path: Path, resources: ExitStack) -> Pyramid:
    """The slide in a scanner's own format."""
    handles = resources.enter_context(closing(Handles(path)))
    handle = handles.borrow()
    handles.give_back(handle)
    cache = TileCache()
    resources.callback(cache.clear)
    stacks = [[OpenSlideLevel(handles, handle, number, cache)] for number in range(handle.level_count)]
    profile = None
    with suppress(OSError):
        profile = handle.color_profile
    planes = _focal_planes(handle.properties)
    warnings = (Cause.of("one_focal_plane", count=planes),) if planes > 1 else ()
    return Pyramid(stacks, _spacing(handle), _bounds(handle), profile.tobytes() if profile else None, warnings)


def _focal_planes(properties: Mapping[str, str]) -> int:
    """OpenSlide reads one plane, and only the scanners' own fields say that there are more."""
    with suppress(ValueError, KeyError):
        if "argos.MaxZ" in properties:
            return int(properties["argos.MaxZ"]) - int(properties["argos.MinZ"]) + 1
        for name in properties:
            if name.startswith("mirax.HIERARCHICAL.") and properties[name] == "Microscope focus level":
                return int(properties[name.replace("_NAME", "_COUNT")])
        return int(properties["hamamatsu.NoLayers"])
    return 1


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
