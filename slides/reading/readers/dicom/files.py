"""Where the frames of a DICOM instance come from, and how to find them in a file."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
import pydicom
from pydicom import Dataset, uid

from sentinode.slides.reading.readers.stored_bytes import StoredBytes

RAW = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
JPEG_XL = ("1.2.840.10008.1.2.4.110", "1.2.840.10008.1.2.4.111", "1.2.840.10008.1.2.4.112")
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_ITEM_HEADER = struct.Struct("<4sI")
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff")


class FrameSource(Protocol):
    """An instance of a series, wherever it is kept. Threads share it."""

    #: All but the pixels.
    header: Dataset
    #: The transfer syntax, which names the frames' compression.
    syntax: uid.UID

    @property
    def frame_sizes(self) -> Sequence[int]:
        """The bytes of each frame that is there, or 1 for each if that is not known."""

    def frame(self, number: int, padding: int) -> bytes:
        """A frame as it is stored, counted from 0. Raises `ValueError` or `OSError` if it cannot be had whole.

        Its last `padding` bytes may rightly be zeros.
        """


class DicomFile:
    """An open file of a series."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.header: Dataset = pydicom.dcmread(file, stop_before_pixels=True)
            self._pixel_data_offset = file.tell()
        self.syntax = uid.UID(self.header.file_meta.TransferSyntaxUID)
        self._content = StoredBytes(path)

    def close(self) -> None:
        """Release the file."""
        self._content.close()

    @cached_property
    def frame_sizes(self) -> Sequence[int]:
        return [end - start for start, end in pairwise(self._frame_edges)]

    def frame(self, number: int, padding: int) -> bytes:
        start, end = self._frame_edges[number : number + 2]
        content = self._content.read(start, end - start, padding)
        return content if self.syntax in RAW else _without_item_headers(content)

    @cached_property
    def _frame_edges(self) -> list[int]:
        """Where each frame starts, and then where the last one ends. Those after a break in the file are missing."""
        count = int(self.header.get("NumberOfFrames") or 1)
        element_header_bytes = 8 if self.syntax == uid.ImplicitVRLittleEndian else 12
        start = self._pixel_data_offset + element_header_bytes
        with suppress(ValueError):
            if self._content.read(self._pixel_data_offset, 4) != _PIXEL_DATA_TAG:
                return []
            if self.syntax not in RAW:
                return self._compressed_edges(start, count)
            length = self.header.Rows * self.header.Columns * 3 * self.header.BitsAllocated // 8
            return list(range(start, self._content.size + 1, length)[: count + 1])
        return []

    def _compressed_edges(self, start: int, count: int) -> list[int]:
        _, table_bytes = _ITEM_HEADER.unpack(self._content.read(start, _ITEM_HEADER.size))
        table = np.frombuffer(self._content.read(start + _ITEM_HEADER.size, table_bytes), "<u4")
        if self.header.get("ExtendedOffsetTable"):
            table = np.frombuffer(self.header.ExtendedOffsetTable, "<u8")
        first = start + _ITEM_HEADER.size + table_bytes
        edges = [first + offset for offset in table.tolist()]
        # The basic table overflows in a file of over 4 GB.
        if len(edges) == count and edges == sorted(edges):
            # The table does not say where the last frame ends.
            _, *later_edges = self._item_edges(edges[-1])
            return edges + later_edges[-1:]
        edges = self._item_edges(first)
        if len(edges) == count + 1:
            return edges
        # A frame may take several items.
        *item_starts, end = edges
        return [offset for offset in item_starts if offset == first or self._starts_frame(offset)] + [end]

    def _item_edges(self, offset: int) -> list[int]:
        """Where each item from `offset` on starts, and then where the last one ends."""
        edges = [offset]
        with suppress(ValueError):
            while True:
                tag, length = _ITEM_HEADER.unpack(self._content.read(edges[-1], _ITEM_HEADER.size))
                if tag != _ITEM_TAG:
                    break
                edges.append(edges[-1] + _ITEM_HEADER.size + length)
        return edges

    def _starts_frame(self, item_offset: int) -> bool:
        with suppress(ValueError):
            return self.syntax in JPEG_XL or self._content.read(item_offset + _ITEM_HEADER.size, 3) in _FRAME_STARTS
        return True


def _without_item_headers(items: bytes) -> bytes:
    parts = []
    offset = 0
    while offset + _ITEM_HEADER.size <= len(items):
        _, length = _ITEM_HEADER.unpack_from(items, offset)
        offset += _ITEM_HEADER.size
        parts.append(items[offset : offset + length])
        offset += length
    return b"".join(parts)
