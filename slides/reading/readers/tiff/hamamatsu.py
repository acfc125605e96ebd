"""Hamamatsu NDPI: a page for each level of each focal plane, which is usually one huge JPEG."""

import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
from tifffile import COMPRESSION, TiffFile, TiffPage

from sentinode.arrays import Ints
from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import Pyramid, Size
from sentinode.slides.reading.readers.samples import JPEG_END, Samples, decode_jpeg
from sentinode.slides.reading.readers.scales import scaled_stacks
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiff.levels import TiffLevel
from sentinode.slides.reading.readers.tiff.pages import all_pages, by_size, tagged_spacing
from sentinode.slides.reading.readers.tiles import TileCache, TiledLevel

# Photographs of the glass have a negative one.
_MAGNIFICATION = 65421
_DEPTH = 65424
_FRAME_HEADER, _RESTART_INTERVAL, _SCAN_HEADER = 0xFFC0, 0xFFDD, 0xFFDA
_RESTARTS = [bytes([0xFF, 0xD0 + number]) for number in range(8)]
_RESTART = re.compile(b"\xff[\xd0-\xd7]")
_MAX_HEADER_BYTES = 1 << 16
_SEARCH_BYTES = 1 << 24
_TILE_ROWS = 128
_UNUSABLE = (ValueError, struct.error, FileError)


class Intervals(NamedTuple):
    """How restart markers cut a JPEG into runs of blocks that can each be decoded alone."""

    header: bytes
    #: Where the header has the image's height and width.
    size_offset: int
    #: Of one run, in pixels.
    size: Size


class RestartedJpegLevel(TiledLevel):
    """A tile is a column of runs, joined under a header of its own."""

    decodes_reduced = True

    def __init__(self, page: TiffPage, intervals: Intervals, file: StoredBytes, cache: TileCache) -> None:
        width, height = intervals.size
        super().__init__((page.imagewidth, page.imagelength), (width, _TILE_ROWS), cache)
        self._page = page
        self._intervals = intervals
        self._file = file
        self._runs_in_tile = _TILE_ROWS // height
        self._run_count = self.columns * math.ceil(page.imagelength / height)

    @cached_property
    def _edges(self) -> Ints:
        """Where each run starts in the file, and then where the last one ends."""
        page = self._page
        end = page.dataoffsets[-1] + page.databytecounts[-1]
        starts = list(page.dataoffsets) if page.jpegheader else self._search_for_starts(end)
        if len(starts) != self._run_count:
            raise FileError("damaged", detail="a level has lost some of its restart markers")
        return np.array([*starts, end])

    def _search_for_starts(self, end: int) -> list[int]:
        """For a page that does not list them."""
        starts = [self._page.dataoffsets[0] + len(self._intervals.header)]
        for offset in range(starts[0], end, _SEARCH_BYTES):
            content = self._file.read(offset, min(_SEARCH_BYTES + 1, end - offset))
            starts += [offset + marker.end() for marker in _RESTART.finditer(content)]
        return starts

    def stored_sizes(self) -> Sequence[int]:
        lengths = np.diff(self._edges).reshape(-1, self.columns)
        sizes: list[int] = np.add.reduceat(lengths, range(0, len(lengths), self._runs_in_tile)).ravel().tolist()
        return sizes

    def decode(self, number: int, reduction: int) -> Samples:
        row, column = divmod(number, self.columns)
        first = row * self._runs_in_tile * self.columns + column
        runs = np.arange(first, self._run_count, self.columns)[: self._runs_in_tile]
        header, size_offset, (width, height) = self._intervals
        size = struct.pack(">HH", len(runs) * height, width)
        parts = [header[:size_offset], size, header[size_offset + len(size) :]]
        for start, end, restart in zip(self._edges[runs].tolist(), self._edges[runs + 1].tolist(), cycle(_RESTARTS)):
            content = self._file.read(start, end - start)
            # Its own marker has the number of its place in the whole image.
            parts += [content[: content.rindex(b"\xff")], restart]
        parts[-1] = JPEG_END
        return decode_jpeg(b"".join(parts), reduction)


def open_hamamatsu(tiff: TiffFile, file: StoredBytes, cache: TileCache) -> Pyramid:
    """The slide in an NDPI file."""
    scans = [page for page in all_pages(tiff) if page.tags.valueof(_MAGNIFICATION, 1) > 0]
    if not scans:
        raise FileError("only_label")
    groups = by_size(sorted(scans, key=lambda page: page.tags.valueof(_DEPTH, 0)))
    stacks: list[list[TiledLevel]] = []
    spacings = []
    for pages in groups:
        # A finer level is read in place of a coarse one that cannot be.
        with suppress(*_UNUSABLE if stacks else ()):
            stacks.append([_level(page, file, cache) for page in pages])
            spacings.append(tagged_spacing(pages[0]))
    if groups[0][0].bitspersample == 16:
        stacks[0][0].check_16_bit_range()
    return Pyramid(scaled_stacks(stacks, spacings), spacings[0], icc_profile=groups[0][0].iccprofile)


def _level(page: TiffPage, file: StoredBytes, cache: TileCache) -> TiledLevel:
    is_one_jpeg = page.compression == COMPRESSION.JPEG and (page.jpegheader or len(page.dataoffsets) == 1)
    if is_one_jpeg and page.samplesperpixel == 3:
        start = page.jpegheader or file.read(page.dataoffsets[0], min(page.databytecounts[0], _MAX_HEADER_BYTES))
        intervals = _intervals(start, page.imagewidth)
        if intervals is not None:
            return RestartedJpegLevel(page, intervals, file, cache)
    return TiffLevel([page], file, cache)


def _intervals(jpeg: bytes, image_width: int) -> Intervals | None:
    """None unless each row of blocks is a whole number of runs."""
    offsets = {}
    offset = 2
    while _SCAN_HEADER not in offsets:
        marker, length = struct.unpack_from(">HH", jpeg, offset)
        offsets[marker] = offset + 4
        offset += 2 + length
    if _FRAME_HEADER not in offsets or _RESTART_INTERVAL not in offsets:
        return None
    (blocks,) = struct.unpack_from(">H", jpeg, offsets[_RESTART_INTERVAL])
    # The first channel's sampling factors give the size of a block.
    block_width, block_height = (8 * factor for factor in divmod(jpeg[offsets[_FRAME_HEADER] + 7], 16))
    if not blocks or math.ceil(image_width / block_width) % blocks:
        return None
    return Intervals(jpeg[:offset], offsets[_FRAME_HEADER] + 1, (blocks * block_width, block_height))
