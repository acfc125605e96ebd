"""What every reader returns: a pyramid of levels that give 8-bit RGB pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

from sentinode.arrays import Pixels
from sentinode.causes import Cause, FileError

WHITE = 255
#: A width and a height.
Size = tuple[int, int]
#: Microns per pixel, in x and y.
Spacing = tuple[float, float]


class Box(NamedTuple):
    """A rectangle of pixels."""

    x: int
    y: int
    width: int
    height: int

    @property
    def corner(self) -> tuple[int, int]:
        """The x and y of its top left."""
        return self.x, self.y

    @property
    def size(self) -> Size:
        """Its width and height."""
        return self.width, self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns in an array."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def moved(self, right: int, down: int) -> "Box":
        """The same rectangle, shifted."""
        return Box(self.x + right, self.y + down, self.width, self.height)

    def overlap(self, other: "Box") -> "Box | None":
        """The part that it shares with `other`."""
        left, top = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        if right <= left or bottom <= top:
            return None
        return Box(left, top, right - left, bottom - top)

    def tiles(self, width: int, height: int) -> Iterator["Box"]:
        """Its pieces, row by row, cut at multiples of `width` and `height`."""
        rows = pairwise(_cuts(self.y, self.height, height))
        columns = pairwise(_cuts(self.x, self.width, width))
        for (top, bottom), (left, right) in product(rows, columns):
            yield Box(left, top, right - left, bottom - top)


def _cuts(start: int, length: int, step: int) -> list[int]:
    first_multiple = (start // step + 1) * step
    return [start, *range(first_multiple, start + length, step), start + length]


class Level(ABC):
    """The slide at one magnification. Threads may share it."""

    size: Size
    #: The level-0 pixels along one of this level's.
    downsample: float = 1.0
    #: The factors, in rising order, by which it can shrink its pixels as it decodes them.
    reductions: tuple[int, ...] = (1,)
    is_uncompressed = False

    @abstractmethod
    def read(self, box: Box, reduction: int) -> tuple[Pixels, list[Box]]:
        """A new uint8 [height,width,3] array, and the parts that are unreadable and left white.

        Boxes count in the level's pixels divided by `reduction`. What was never scanned is white too.
        """


@dataclass(frozen=True)
class Pyramid:
    """A slide as its file describes it."""

    #: Finest first.
    levels: Sequence[Level]
    #: Of level 0, as recorded. It may be absurd.
    spacing_um: Spacing | None
    #: The part that was scanned, at level 0. None means all of it.
    bounds: Box | None = None
    icc_profile: bytes | None = None
    warnings: tuple[Cause, ...] = ()
    dicom_files: tuple[Path, ...] = ()


def damaged(cause: object) -> FileError:
    """The refusal of a file whose structure cannot be read."""
    return FileError("damaged", detail=cause)


def unsupported_compression(name: str) -> FileError:
    """The refusal of a sound file that no decoder here reads."""
    return FileError("unsupported_compression", compression=name)


def several_regions(count: int) -> FileError:
    """The refusal of a file with several scanned images. Reading only one would leave tissue out."""
    return FileError("several_images", count=count)


def one_focal_plane(count: int) -> tuple[Cause, ...]:
    """The warning, if any, for a file with `count` focal planes."""
    return (Cause.of("one_focal_plane", count=count),) if count > 1 else ()
