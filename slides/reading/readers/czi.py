"""Zeiss CZI: a directory of overlapping tiles, each with its own place, scale and focal plane."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import combinations
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import imagecodecs
import numpy as np

from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import (
    Box,
    Pyramid,
    Size,
    Spacing,
    box_around,
    damaged,
    not_understood,
    several_regions,
    unsupported_compression,
)
from sentinode.slides.reading.readers.mosaic import MosaicLevel, Pieces
from sentinode.slides.reading.readers.samples import Samples, decode_jpeg
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiles import TileCache, TiledLevel

# The file is a series of segments, each of which starts with its name and two lengths.
_SEGMENT = struct.Struct("<16sqq")
# The offsets of the directory and of the XML.
_FILE_HEADER = struct.Struct("<52xqq")
# A tile's pixel type, offset, part of the file, compression, and number of axes.
_ENTRY = struct.Struct("<2xiqii6xi")
# An axis's name, and the tile's start, extent and stored extent on it.
_AXIS = struct.Struct("<4sii4xi")
# The bytes of a tile's own XML and of its pixels.
_TILE_HEADER = struct.Struct("<i4xq")
_COUNT = struct.Struct("<i")
_DIRECTORY_HEADER_BYTES = 128
_HEADER_BYTES = 256

_SAMPLE_TYPES = {3: "u1", 4: "<u2"}
_GREY_TYPES = (0, 1, 2, 12, 13)
_NONE, _JPEG, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER = 0, 1, 4, 5, 6
# After this header come all the low bytes, and then all the high ones.
_SPLIT_BYTES = b"\x03\x01\x01"
# Focal plane, scene, and the order of painting. Along any other axis lie separate images.
_AXES_OF_ONE_SLIDE = {"Z", "S", "M"}
# Zeiss's own tiles can decode to a few pixels less than the directory says.
_MAX_SHORTFALL_PX = 8


class Entry(NamedTuple):
    """What the directory says of a tile."""

    offset: int
    #: The bytes of this entry, which the tile's segment repeats.
    length: int
    pixel_type: int
    compression: int
    #: At level 0.
    box: Box
    stored_size: Size
    #: Its index on each axis but X and Y.
    indices: dict[str, int]

    @property
    def downsample(self) -> int:
        """The level that it belongs to."""
        return round(max(self.box.size) / max(self.stored_size))


class CziTile(TiledLevel):
    """One tile, as an image of its own."""

    def __init__(self, entry: Entry, file: StoredBytes, cache: TileCache) -> None:
        super().__init__(entry.stored_size, entry.stored_size, cache)
        self._entry = entry
        self._file = file
        self.is_uncompressed = entry.compression == _NONE

    def stored_sizes(self) -> Sequence[int]:
        try:
            return [self._pixel_bytes()[1]]
        except ValueError:
            return [1]

    def _pixel_bytes(self) -> tuple[int, int]:
        """Their offset and length."""
        start = _content_of(self._file, self._entry.offset, b"ZISRAWSUBBLOCK")
        xml_bytes, length = _TILE_HEADER.unpack(self._file.read(start, _TILE_HEADER.size))
        return start + max(_HEADER_BYTES, _TILE_HEADER.size + self._entry.length) + xml_bytes, length

    def decode(self, number: int, reduction: int) -> Samples:
        content = self._file.read(*self._pixel_bytes())
        compression = self._entry.compression
        if compression == _JPEG:
            return decode_jpeg(content, 1)
        if compression == _JPEG_XR:
            return self._filled_out(imagecodecs.jpegxr_decode(content))
        if compression == _ZSTD:
            content = bytes(imagecodecs.zstd_decode(content))
        elif compression == _ZSTD_WITH_HEADER:
            is_split = content.startswith(_SPLIT_BYTES)
            content = bytes(imagecodecs.zstd_decode(content[content[0] :]))
            if is_split:
                content = np.frombuffer(content, np.uint8).reshape(2, -1).T.tobytes()
        width, height = self.size
        blue_first = np.frombuffer(content, _SAMPLE_TYPES[self._entry.pixel_type]).reshape(height, width, 3)
        return np.dstack([blue_first[..., channel] for channel in (2, 1, 0)])

    def _filled_out(self, samples: Samples) -> Samples:
        width, height = self.size
        lacking = [(0, max(0, height - samples.shape[0])), (0, max(0, width - samples.shape[1])), (0, 0)]
        return np.pad(samples, lacking, "edge") if 0 < np.max(lacking) <= _MAX_SHORTFALL_PX else samples


def open_czi(path: Path, resources: ExitStack) -> Pyramid:
    """The slide in a CZI, with all its scenes in their places."""
    file = resources.enter_context(closing(StoredBytes(path)))
    try:
        directory, xml = _FILE_HEADER.unpack(file.read(_content_of(file, 0, b"ZISRAWFILE"), _FILE_HEADER.size))
        entries = list(_entries(file, directory))
        description = _description(file, xml) if xml else None
    except (ValueError, struct.error) as error:
        raise damaged(error) from None
    _check_one_colour_image(entries)
    cache = TileCache()
    resources.callback(cache.clear)
    try:
        return Pyramid(_stacks(entries, file, cache), _spacing(description) if description else None)
    except (ValueError, ArithmeticError, SyntaxError) as error:
        raise not_understood(error) from None


def _content_of(file: StoredBytes, offset: int, name: bytes) -> int:
    """Where the content of the segment at `offset` starts."""
    found, _, _ = _SEGMENT.unpack(file.read(offset, _SEGMENT.size))
    if found.rstrip(b"\0") != name:
        raise ValueError(f"its segment {name.decode()} is missing")
    return offset + _SEGMENT.size


def _entries(file: StoredBytes, directory: int) -> Iterator[Entry]:
    start = _content_of(file, directory, b"ZISRAWDIRECTORY")
    (count,) = _COUNT.unpack(file.read(start, _COUNT.size))
    start += _DIRECTORY_HEADER_BYTES
    for _ in range(count):
        pixel_type, offset, part, compression, axis_count = _ENTRY.unpack(file.read(start, _ENTRY.size))
        if part:
            raise FileError("unsupported_format", format="multi-file CZI")
        listed = file.read(start + _ENTRY.size, axis_count * _AXIS.size)
        axes = {name.rstrip(b"\0").decode(): values for name, *values in _AXIS.iter_unpack(listed)}
        if not {"X", "Y"} <= axes.keys():
            raise ValueError("a tile in its directory has no place")
        (x, width, stored_width), (y, height, stored_height) = axes.pop("X"), axes.pop("Y")
        indices = {name: index for name, (index, _, _) in axes.items()}
        length = _ENTRY.size + len(listed)
        box = Box(x, y, width, height)
        yield Entry(offset, length, pixel_type, compression, box, (stored_width, stored_height), indices)
        start += length


def _description(file: StoredBytes, offset: int) -> bytes:
    start = _content_of(file, offset, b"ZISRAWMETADATA")
    (length,) = _COUNT.unpack(file.read(start, _COUNT.size))
    return file.read(start + _HEADER_BYTES, length).rstrip(b"\0")


def _spacing(description: bytes) -> Spacing | None:
    root = ElementTree.fromstring(description)
    across, down = (root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "XY")
    return (float(across) * 1e6, float(down) * 1e6) if across and down else None


def _check_one_colour_image(entries: list[Entry]) -> None:
    for entry in entries:
        if entry.pixel_type in _GREY_TYPES:
            raise FileError("grey")
        if entry.pixel_type not in _SAMPLE_TYPES:
            raise FileError("unsupported_format", format=f"CZI pixel type {entry.pixel_type}")
        if entry.compression not in (_NONE, _JPEG, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER):
            raise unsupported_compression(f"CZI's scheme {entry.compression}")
    other_axes = {axis for entry in entries for axis in entry.indices} - _AXES_OF_ONE_SLIDE
    images = {tuple(entry.indices.get(axis, 0) for axis in other_axes) for entry in entries}
    if len(images) > 1:
        raise several_regions(len(images))


def _stacks(entries: list[Entry], file: StoredBytes, cache: TileCache) -> list[list[MosaicLevel]]:
    finest = [entry for entry in entries if entry.downsample == 1]
    if not finest:
        raise ValueError("it has no tile at full resolution")
    if finest[0].pixel_type == 4:
        CziTile(finest[len(finest) // 2], file, cache).check_16_bit_range()
    whole = box_around(entry.box for entry in entries)
    scenes = {index: box_around(entry.box for entry in tiles) for index, tiles in _along("S", finest).items()}
    # A coarse tile has a background, which would hide the tissue of a scene that it overlaps.
    scenes_overlap = any(one.overlap(other) for one, other in combinations(scenes.values(), 2))

    def level(tiles: list[Entry], downsample: int) -> MosaicLevel:
        def placed(box: Box) -> Box:
            return Box(*(round(side / downsample) for side in box.moved(-whole.x, -whole.y)))

        tiles = sorted(tiles, key=lambda entry: entry.indices.get("M", 0))
        images = [CziTile(entry, file, cache) for entry in tiles]
        pieces = Pieces.whole(images, [placed(entry.box).corner for entry in tiles])
        size = (math.ceil(whole.width / downsample), math.ceil(whole.height / downsample))
        return MosaicLevel(size, downsample, images, pieces, [placed(scene) for scene in scenes.values()])

    stacks = []
    for downsample in [1] if scenes_overlap else sorted({entry.downsample for entry in entries}):
        planes = _along("Z", (entry for entry in entries if entry.downsample == downsample)).values()
        if downsample == 1 or all(_covers(tiles, finest) for tiles in planes):
            stacks.append([level(tiles, downsample) for tiles in planes])
    return stacks


def _covers(tiles: list[Entry], finest: list[Entry]) -> bool:
    """Whether a coarse plane has most of every scene. A small scene has fewer levels than a large one."""
    by_scene = _along("S", tiles)
    for scene, wanted in _along("S", finest).items():
        one_plane = next(iter(_along("Z", wanted).values()))
        if 2 * _area(by_scene.get(scene, [])) < _area(one_plane):
            return False
    return True


def _area(tiles: list[Entry]) -> int:
    return sum(math.prod(entry.box.size) for entry in tiles)


def _along(axis: str, entries: Iterable[Entry]) -> dict[int, list[Entry]]:
    """The entries at each index of an axis, in its order."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.indices.get(axis, 0)].append(entry)
    return dict(sorted(groups.items()))
