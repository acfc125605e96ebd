"""Which frame of which instance is each tile of each focal plane."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from pydicom import Dataset

from sentinode.causes import FileError
from sentinode.slides.reading.readers.dicom.files import FrameSource

#: The instance and the number of the frame, by the number of the tile.
Frames = dict[int, tuple[FrameSource, int]]

_SAMPLED_FRAMES = 64


class Placement:
    """The instances of one magnification. They may divide it by focal plane, by area, or both."""

    def __init__(self, sources: Sequence[FrameSource]) -> None:
        self.sources = sources
        self.header = header = sources[0].header
        self.size = (int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows))
        self.tile = (int(header.Columns), int(header.Rows))
        if min(self.tile) < 1:
            raise ValueError("its frames have no pixels")
        self._columns = math.ceil(self.size[0] / self.tile[0])
        self._rows = math.ceil(self.size[1] / self.tile[1])
        #: Whether each frame records its place, so that tiles may rightly be left out.
        self.is_sparse = is_sparse(header)

        concatenations = defaultdict(list)
        for source in sources:
            if source.header.get("ConcatenationUID"):
                concatenations[source.header.ConcatenationUID].append(source.header)
        #: Whether the instances' own numbers show that one is missing.
        self.lacks_a_part = any(map(_lacks_a_part, concatenations.values()))
        is_in_parts = len(sources) > 1 or bool(concatenations)
        #: Whether one could be missing with no trace.
        self.may_lack_a_part = is_in_parts and not header.get("InConcatenationTotalNumber")

    @property
    def plane_count(self) -> int:
        """How many focal planes have frames. Placing a large level is slow, so one plane is told without that."""
        if self.is_sparse:
            has_one = len(set().union(*map(_sampled_depths, self.sources))) == 1
        else:
            has_one = declared_planes(self.header) == 1 and len({_image_of(each.header) for each in self.sources}) == 1
        return 1 if has_one else len(self.planes)

    @cached_property
    def planes(self) -> list[Frames]:
        """In the order of their depths."""
        return self._planes_by_position() if self.is_sparse else self._planes_by_order()

    def _planes_by_order(self) -> list[Frames]:
        tiles = self._columns * self._rows
        planes: dict[tuple[float, str, int], Frames] = defaultdict(dict)
        for source in self.sources:
            header = source.header
            image = _image_of(header)
            first = int(header.get("ConcatenationFrameOffsetNumber") or 0)
            # Any frames after the last plane's are of other optical paths.
            left = tiles * declared_planes(header) - first
            for frame in range(min(int(header.get("NumberOfFrames") or 1), left)):
                plane, tile = divmod(first + frame, tiles)
                planes[*image, plane][tile] = source, frame
        return [planes[key] for key in sorted(planes)] or [{}]

    def _planes_by_position(self) -> list[Frames]:
        by_tile: dict[int, dict[float, tuple[FrameSource, int]]] = defaultdict(dict)
        for source in self.sources:
            for frame, groups in enumerate(source.header.PerFrameFunctionalGroupsSequence):
                position = groups.PlanePositionSlideSequence[0]
                column, left = divmod(position.ColumnPositionInTotalImagePixelMatrix - 1, self.tile[0])
                row, top = divmod(position.RowPositionInTotalImagePixelMatrix - 1, self.tile[1])
                if left or top:
                    raise FileError("frames_off_grid")
                if 0 <= column < self._columns and 0 <= row < self._rows:
                    by_tile[row * self._columns + column].setdefault(_frame_depth(source, position), (source, frame))
        depths = sorted(set().union(*by_tile.values()))
        planes: list[Frames] = [{} for _ in range(max(map(len, by_tile.values()), default=1))]
        for tile, frames in by_tile.items():
            own_depths = depths
            if len(depths) > len(planes):
                # A scanner that follows the section's surface gives each tile depths of its own, and some fewer.
                own_depths = sorted(frames) + [max(frames)] * (len(planes) - len(frames))
            for plane, depth in zip(planes, own_depths, strict=True):
                if depth in frames:
                    plane[tile] = frames[depth]
        return planes


def is_sparse(header: Dataset) -> bool:
    """Whether the frames are placed by their own positions, and not by their order."""
    if header.get("DimensionOrganizationType") == "TILED_FULL":
        return False
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    return bool(per_frame) and "PlanePositionSlideSequence" in per_frame[0]


def declared_planes(header: Dataset) -> int:
    """Writers that give each focal plane a file count either that one plane, or all of them."""
    return int(header.get("TotalPixelMatrixFocalPlanes") or 1)


def origin_of(header: Dataset) -> tuple[object, object]:
    """Where the image starts on the glass."""
    origin = _origin_item(header)
    return origin.get("XOffsetInSlideCoordinateSystem"), origin.get("YOffsetInSlideCoordinateSystem")


def depth_of(header: Dataset) -> float:
    """Of the image's first focal plane."""
    return float(_origin_item(header).get("ZOffsetInSlideCoordinateSystem") or 0)


def _image_of(header: Dataset) -> tuple[float, str]:
    """What the parts of one image share. Images sort by their depths."""
    return depth_of(header), str(header.get("ConcatenationUID") or header.get("SOPInstanceUID"))


def _origin_item(header: Dataset) -> Dataset:
    items = header.get("TotalPixelMatrixOriginSequence")
    return items[0] if items else Dataset()


def _frame_depth(source: FrameSource, position: Dataset) -> float:
    depth = position.get("ZOffsetInSlideCoordinateSystem")
    return depth_of(source.header) if depth is None else float(depth)


def _sampled_depths(source: FrameSource) -> set[float]:
    frames = source.header.PerFrameFunctionalGroupsSequence
    sample = random.Random(0).sample(range(len(frames)), min(len(frames), _SAMPLED_FRAMES))
    return {_frame_depth(source, frames[number].PlanePositionSlideSequence[0]) for number in sample}


def _lacks_a_part(parts: list[Dataset]) -> bool:
    numbers = {int(part.get("InConcatenationNumber") or 0) for part in parts}
    total = int(parts[0].get("InConcatenationTotalNumber") or 0)
    return max(numbers) > len(numbers) or total > len(parts)
