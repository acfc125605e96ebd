"""What every reader returns: a pyramid of levels that give 8-bit RGB pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sentinode.arrays import Floats, Ints, Mask, Pixels
from sentinode.causes import Cause, FileError

if TYPE_CHECKING:
    from pydicom import Dataset

WHITE = 255
# A blank JPEG tile takes less room than this, and one of tissue ten times as much.
_BLANK_BYTES_PER_PIXEL = 1 / 24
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


def box_around(boxes: Iterable[Box]) -> Box:
    """The smallest box that holds them all."""
    lefts, tops, rights, bottoms = zip(*((x, y, x + width, y + height) for x, y, width, height in boxes), strict=True)
    return Box(min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops))


def _cuts(start: int, length: int, step: int) -> list[int]:
    first_multiple = (start // step + 1) * step
    return [start, *range(first_multiple, start + length, step), start + length]


class Level(ABC):
    """One focal plane of the slide at one magnification. Threads may share it."""

    size: Size
    #: The level-0 pixels along one of this level's.
    downsample: float = 1.0
    #: The factors, in rising order, by which it can shrink its pixels as it decodes them.
    reductions: tuple[int, ...] = (1,)
    is_uncompressed = False
    #: Whether it comes in files that do not say how many there are, so that its gaps may be a lost one's tiles.
    may_lack_files = False

    @abstractmethod
    def read(self, box: Box, reduction: int) -> tuple[Pixels, list[Box]]:
        """A new uint8 [height,width,3] array, and the parts that are unreadable and left white.

        Boxes count in the level's pixels divided by `reduction`. What was never scanned is white too.
        """

    @abstractmethod
    def bytes_per_pixel(self, xs: Ints, ys: Ints) -> Floats:
        """[len(ys),len(xs)]: the room that the tile at each point of a rising grid takes. Nothing is decoded.

        It is 0 where the file has no tile, and NaN beyond the image.
        """


def likely_tissue(bytes_per_pixel: Floats) -> Mask:
    """Which tiles of a level take too much room to be bare glass. In an uncompressed level, all do."""
    most = np.fmax.reduce(bytes_per_pixel, axis=None, initial=0)
    return np.asarray(bytes_per_pixel > max(_BLANK_BYTES_PER_PIXEL, most / 4))


@dataclass(frozen=True)
class Pyramid:
    """A slide as its file describes it."""

    #: For each magnification, finest first: its focal planes, in the order of their depths.
    stacks: Sequence[Sequence[Level]]
    #: Of level 0, as recorded. It may be absurd.
    spacing_um: Spacing | None
    #: The part that was scanned, at level 0. None means all of it.
    bounds: Box | None = None
    icc_profile: bytes | None = None
    warnings: tuple[Cause, ...] = ()
    dicom_header: "Dataset | None" = None


def damaged(cause: object) -> FileError:
    """The refusal of a file that is known to have lost data."""
    return FileError("damaged", detail=cause)


def not_understood(cause: object) -> FileError:
    """The refusal of a file that may be damaged, or may be a sound one of a kind that is not known here."""
    return FileError("decoder_failed", detail=cause)


def unsupported_compression(name: str) -> FileError:
    """The refusal of a sound file that no decoder here reads."""
    return FileError("unsupported_compression", compression=name)


def several_regions(count: int) -> FileError:
    """The refusal of a file with several scanned images. Reading only one would leave tissue out."""
    return FileError("several_images", count=count)
