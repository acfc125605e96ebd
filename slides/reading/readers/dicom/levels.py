"""The pixels of a DICOM level: where each frame lies in its file and on the slide, and how it is decoded."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from pydicom import Dataset, uid

from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import unsupported_compression
from sentinode.slides.reading.readers.samples import Samples, decode_jpeg
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiles import TileCache, TiledLevel

_RAW = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_JPEG_XL = ("1.2.840.10008.1.2.4.110", "1.2.840.10008.1.2.4.111", "1.2.840.10008.1.2.4.112")
#: The name of each other compression's decoder in imagecodecs, which loads it when it is first used.
_DECODERS: dict[str, str] = {
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(_JPEG_XL, "jpegxl_decode"),
}
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_ITEM_HEADER = struct.Struct("<4sI")
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff")


class Frame(NamedTuple):
    """A frame's bytes in its file."""

    offset: int
    length: int


@dataclass(frozen=True)
class DicomFile:
    """An open file of a series."""

    path: Path
    header: Dataset
    content: StoredBytes
    #: Where the Pixel Data element starts.
    pixel_data_offset: int

    @property
    def syntax(self) -> uid.UID:
        """Its transfer syntax, which names the compression."""
        return uid.UID(self.header.file_meta.TransferSyntaxUID)

    @cached_property
    def frames(self) -> list[Frame]:
        """Where each frame lies in the file. Those after a break in the file are missing."""
        count = int(self.header.get("NumberOfFrames") or 1)
        element_header_bytes = 8 if self.syntax == uid.ImplicitVRLittleEndian else 12
        start = self.pixel_data_offset + element_header_bytes
        with suppress(ValueError):
            if self.content.read(self.pixel_data_offset, 4) != _PIXEL_DATA_TAG:
                return []
            if self.syntax not in _RAW:
                return self._compressed_frames(start, count)
            length = self.header.Rows * self.header.Columns * 3 * self.header.BitsAllocated // 8
            return [Frame(offset, length) for offset in range(start, self.content.size, length)[:count]]
        return []

    def _compressed_frames(self, start: int, count: int) -> list[Frame]:
        _, table_bytes = _ITEM_HEADER.unpack(self.content.read(start, _ITEM_HEADER.size))
        table = np.frombuffer(self.content.read(start + _ITEM_HEADER.size, table_bytes), "<u4")
        if self.header.get("ExtendedOffsetTable"):
            table = np.frombuffer(self.header.ExtendedOffsetTable, "<u8")
        first = start + _ITEM_HEADER.size + table_bytes
        edges = [first + offset for offset in table.tolist()]
        # The basic table overflows in a file of over 4 GB.
        if len(edges) == count and edges == sorted(edges):
            # The table does not say where the last frame ends.
            _, *later_edges = self._item_edges(edges[-1])
            edges += later_edges[-1:]
        else:
            edges = self._item_edges(first)
            if len(edges) != count + 1:
                # A frame may take several items.
                *item_starts, end = edges
                frame_starts = [offset for offset in item_starts if offset == first or self._starts_frame(offset)]
                edges = [*frame_starts, end]
        return [Frame(offset, end - offset) for offset, end in pairwise(edges)]

    def _item_edges(self, offset: int) -> list[int]:
        """Where each item from `offset` on starts, and then where the last one ends."""
        edges = [offset]
        with suppress(ValueError):
            while True:
                tag, length = _ITEM_HEADER.unpack(self.content.read(edges[-1], _ITEM_HEADER.size))
                if tag != _ITEM_TAG:
                    break
                edges.append(edges[-1] + _ITEM_HEADER.size + length)
        return edges

    def _starts_frame(self, item_offset: int) -> bool:
        with suppress(ValueError):
            return self.syntax in _JPEG_XL or self.content.read(item_offset + _ITEM_HEADER.size, 3) in _FRAME_STARTS
        return True


class DicomLevel(TiledLevel):
    """One file, or the several of a concatenation."""

    def __init__(self, files: Sequence[DicomFile], cache: TileCache) -> None:
        self._files = files
        header = files[0].header
        self.header = header
        self._syntax = files[0].syntax
        _check_samples(header, self._syntax)
        size = (int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows))
        super().__init__(size, (int(header.Columns), int(header.Rows)), cache)
        self.focal_planes = int(header.get("TotalPixelMatrixFocalPlanes") or 1)
        self._is_sparse = header.get("DimensionOrganizationType") != "TILED_FULL" and _has_positions(header)
        self.decodes_reduced = self._syntax in _JPEG
        self.is_uncompressed = self._syntax in _RAW
        self._says_rgb = header.PhotometricInterpretation == "RGB"
        self.is_ycbcr = self._decodes_to_ycbcr()

    def _decodes_to_ycbcr(self) -> bool | None:
        """None where writers are known to get the header wrong."""
        if self._syntax in _JPEG_XL:
            return False
        if self._says_rgb or self._syntax in uid.JPEG2000TransferSyntaxes:
            return None
        return self._syntax not in _JPEG

    @cached_property
    def _frames(self) -> dict[int, tuple[DicomFile, int]]:
        """The file and the frame of each tile, in the middle focal plane."""
        if self._is_sparse:
            return self._placed_frames()
        tiles = self.columns * self.rows
        skipped = self.focal_planes // 2 * tiles
        frames = {}
        for file in self._files:
            first_tile = int(file.header.get("ConcatenationFrameOffsetNumber") or 0) - skipped
            for frame in range(max(0, -first_tile), min(len(file.frames), tiles - first_tile)):
                frames[first_tile + frame] = file, frame
        return frames

    def _placed_frames(self) -> dict[int, tuple[DicomFile, int]]:
        """For a sparse level, whose frames each record their position."""
        tile_width, tile_height = self.tile
        by_tile: dict[int, list[tuple[float, DicomFile, int]]] = {}
        for file in self._files:
            for frame, groups in enumerate(file.header.PerFrameFunctionalGroupsSequence):
                position = groups.PlanePositionSlideSequence[0]
                column, left = divmod(position.ColumnPositionInTotalImagePixelMatrix - 1, tile_width)
                row, top = divmod(position.RowPositionInTotalImagePixelMatrix - 1, tile_height)
                if left or top:
                    raise FileError("frames_off_grid")
                depth = float(position.get("ZOffsetInSlideCoordinateSystem") or 0)
                if 0 <= column < self.columns and 0 <= row < self.rows:
                    by_tile.setdefault(row * self.columns + column, []).append((depth, file, frame))
        frames = {}
        for number, planes in by_tile.items():
            by_depth = sorted(planes, key=itemgetter(0))
            _, file, frame = by_depth[len(planes) // 2]
            frames[number] = file, frame
        return frames

    def stored_sizes(self) -> Sequence[int]:
        sizes = [0] * (self.columns * self.rows)
        for number, (file, frame) in self._frames.items():
            if frame < len(file.frames):
                sizes[number] = file.frames[frame].length
        return sizes

    def decode(self, number: int, reduction: int) -> Samples | None:
        if number not in self._frames:
            has_every_file = len(self._files) >= int(self.header.get("InConcatenationTotalNumber") or 1)
            if self._is_sparse and has_every_file:
                return None
            raise ValueError("the frame is missing")
        file, frame = self._frames[number]
        offset, length = file.frames[frame]
        if self._syntax in _RAW:
            return self._raw_frame(file, offset, length, number)
        content = _without_item_headers(file.content.read(offset, length))
        if self._syntax in _JPEG:
            return decode_jpeg(content, reduction, rgb=self._says_rgb)
        samples: Samples = getattr(imagecodecs, _DECODERS[self._syntax])(content)
        return samples

    def _raw_frame(self, file: DicomFile, offset: int, length: int, number: int) -> Samples:
        width, height = self.tile
        used_width, used_height = self.used_size(number)
        is_planar = self.header.get("PlanarConfiguration") == 1
        sample_bytes = self.header.BitsAllocated // 8
        # Only the padding after the last used pixel, in the last plane, can rightly end the frame in zeros.
        unused_pixels = (height - used_height) * width + width - used_width
        unused_samples = unused_pixels if is_planar else 3 * unused_pixels
        content = file.content.read(offset, length, unused_samples * sample_bytes)
        samples = np.frombuffer(content, f"<u{sample_bytes}")
        if is_planar:
            return samples.reshape(3, height, width).transpose(1, 2, 0)
        return samples.reshape(height, width, 3)


def _has_positions(header: Dataset) -> bool:
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    return bool(per_frame) and "PlanePositionSlideSequence" in per_frame[0]


def _without_item_headers(items: bytes) -> bytes:
    parts = []
    offset = 0
    while offset + _ITEM_HEADER.size <= len(items):
        _, length = _ITEM_HEADER.unpack_from(items, offset)
        offset += _ITEM_HEADER.size
        parts.append(items[offset : offset + length])
        offset += length
    return b"".join(parts)


def _check_samples(header: Dataset, syntax: uid.UID) -> None:
    """Raise unless the header describes colour that can be decoded."""
    if header.SamplesPerPixel != 3:
        raise FileError("grey")
    if header.BitsStored not in (8, 16) or header.BitsStored != header.BitsAllocated:
        raise FileError("spare_bits", bits=header.BitsStored, file_bits=header.BitsAllocated)
    if syntax not in (*_RAW, *_JPEG, *_DECODERS):
        raise unsupported_compression(syntax.name)
    if syntax in _RAW and header.PhotometricInterpretation not in ("RGB", "YBR_FULL"):
        raise unsupported_compression(f"{header.PhotometricInterpretation} outside JPEG")
