"""A slide on a PACS, as frames for the DICOM reader. They are fetched in blocks, as they are needed."""

import math
import re
import threading
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from cachetools import LRUCache, TTLCache, cached
from pydicom import Dataset, uid

from sentinode.causes import FileError
from sentinode.slides.reading.pacs.headers import series_headers
from sentinode.slides.reading.pacs.server import Pacs, locate, pacs_failures
from sentinode.slides.reading.readers.dicom.placing import is_sparse
from sentinode.slides.reading.readers.dicom.pyramid import pyramid_of
from sentinode.slides.reading.readers.dicom.series import BAD_HEADER, WHOLE_SLIDE_CLASS, is_volume
from sentinode.slides.reading.readers.interface import Pyramid, not_understood
from sentinode.system.ordered import in_order
from sentinode.system.remote import TIMEOUT_S

# A request costs a server about the same for one frame as for 64, so a square of this side is fetched at once.
_BLOCK_PX = 2048
_MAX_BLOCK_TILES = 16
_CACHE_BYTES = 128 << 20
_AS_STORED = ("application/octet-stream", "*")
_REQUESTS_AT_ONCE = 4
# A slide is opened to be scanned, and again for its report's pictures.
_HEADERS_KEPT_S = 600

_Block = dict[int, bytes]
_blocks: LRUCache[Hashable, _Block] = LRUCache(_CACHE_BYTES, lambda block: sum(map(len, block.values())))


class PacsInstance:
    """A `FrameSource`. Where the server fails, it raises `FileError`."""

    def __init__(self, pacs: Pacs, header: Dataset) -> None:
        self._pacs = pacs
        self.header = header
        self._uids = (header.StudyInstanceUID, header.SeriesInstanceUID, header.SOPInstanceUID)
        self.frame_sizes: Sequence[int] = [1] * int(header.get("NumberOfFrames") or 1)
        self.syntax = self._stored_syntax()

    def frame(self, number: int, padding: int) -> bytes:
        return self._fetch(self._neighbours[number])[number]

    @cached(_blocks, condition=threading.Condition())
    def _fetch(self, numbers: tuple[int, ...]) -> _Block:
        with pacs_failures():
            frames = self._pacs.client.retrieve_instance_frames(
                *self._uids, [number + 1 for number in numbers], media_types=(_AS_STORED,)
            )
            return dict(zip(numbers, map(bytes, frames), strict=True))

    @cached_property
    def _neighbours(self) -> dict[int, tuple[int, ...]]:
        """For each frame, those of its block."""
        side = min(max(1, _BLOCK_PX // max(self.header.Columns, self.header.Rows)), _MAX_BLOCK_TILES)
        blocks = defaultdict(list)
        for number, (plane, row, column) in enumerate(self._places()):
            blocks[plane, row // side, column // side].append(number)
        return {number: block for block in map(tuple, blocks.values()) for number in block}

    def _places(self) -> list[tuple[int, int, int]]:
        """The focal plane, the row and the column of each frame."""
        header = self.header
        places = []
        if is_sparse(header):
            planes_seen: dict[tuple[int, int], int] = defaultdict(int)
            for groups in header.PerFrameFunctionalGroupsSequence:
                position = groups.PlanePositionSlideSequence[0]
                row = position.RowPositionInTotalImagePixelMatrix // header.Rows
                column = position.ColumnPositionInTotalImagePixelMatrix // header.Columns
                places.append((planes_seen[row, column], row, column))
                planes_seen[row, column] += 1
            return places
        columns = math.ceil(header.TotalPixelMatrixColumns / header.Columns)
        rows = math.ceil(header.TotalPixelMatrixRows / header.Rows)
        first = int(header.get("ConcatenationFrameOffsetNumber") or 0)
        for number in range(len(self.frame_sizes)):
            plane, tile = divmod(first + number, rows * columns)
            places.append((plane, *divmod(tile, columns)))
        return places

    def _stored_syntax(self) -> uid.UID:
        """The metadata need not name the compression, but a frame's headers do."""
        study, series, instance = self._uids
        reply = self._pacs.session.get(
            f"{self._pacs.url}/studies/{study}/series/{series}/instances/{instance}/frames/1",
            headers={"Accept": 'multipart/related; type="{}"; transfer-syntax={}'.format(*_AS_STORED)},
            timeout=TIMEOUT_S,
        )
        reply.raise_for_status()
        part_headers = reply.content.lstrip().partition(b"\r\n\r\n")[0].decode("latin-1")
        named = re.search(r'transfer-syntax="?([\d.]+)', f"{part_headers} {reply.headers['Content-Type']}")
        if named is None and "image/" in part_headers:
            raise ValueError("it does not name the frames' compression")
        return uid.UID(named[1]) if named else uid.ExplicitVRLittleEndian


def open_series(address: Path, resources: ExitStack) -> Pyramid:
    """The slide at this address."""
    instances = levels_at(address)
    try:
        return pyramid_of(instances, resources)
    except BAD_HEADER as error:
        raise not_understood(error) from None


def levels_at(address: str | Path) -> list[PacsInstance]:
    """The instances that hold its tissue."""
    pacs, study, series = locate(address)
    listed = pacs.series(study, series)
    if listed is None:
        raise FileError("not_on_pacs")
    return _levels_of(pacs, study, series, listed.instance_count)


@cached(TTLCache(1, _HEADERS_KEPT_S), lock=threading.Lock())
def _levels_of(pacs: Pacs, study: str, series: str, instance_count: int) -> list[PacsInstance]:
    with pacs_failures():
        headers = series_headers(pacs, study, series)
        if len(headers) != instance_count:
            detail = f"lists {instance_count} instances of it, and describes {len(headers)}"
            raise FileError("pacs_failed", detail=detail)
        volumes = [(header, profile) for header, profile in headers if _is_level(header)]
        if not volumes:
            raise FileError("dicom_without_scan")
        widest = max(header.TotalPixelMatrixColumns for header, _ in volumes)
        for header, profile in volumes:
            if profile is not None and header.TotalPixelMatrixColumns == widest:
                parts = pacs.client.retrieve_bulkdata(profile, media_types=("application/octet-stream",))
                header.OpticalPathSequence[0].ICCProfile = bytes(parts[0])
        return list(in_order(partial(PacsInstance, pacs), [header for header, _ in volumes], _REQUESTS_AT_ONCE))


def _is_level(header: Dataset) -> bool:
    is_microscopy = header.get("SOPClassUID") == WHOLE_SLIDE_CLASS or header.get("Modality") in ("SM", "GM")
    return is_microscopy and is_volume(header) and bool(header.get("TotalPixelMatrixColumns"))
