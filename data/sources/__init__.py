"""Where pixels live: image files, an array in memory or a raw file."""

import hashlib
import os
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.arrays import Ints, Pixels
from sentinode.causes import FileError, cause_of
from sentinode.errors import InputError, Refusal
from sentinode.images import MAX_PATCH_BYTES, MAX_PATCH_SIDE, SLIDE_HINT, PatchShape, decode_patch, shape_of

SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".dcm", ".czi")
_FILES_TO_FIND_SHAPE = 32


class Source(ABC):
    """Patches addressed by row. `read` may be called from many threads."""

    #: Whether single rows are cheap to read, so that training needs no cache.
    random_access = True

    @property
    @abstractmethod
    def shape(self) -> PatchShape:
        """The shape of the patches."""

    @abstractmethod
    def read(self, rows: Ints, out: Pixels, shape: PatchShape) -> dict[int, Refusal]:
        """Fill `out`, uint8 [len(rows),H,W,3]. Returns the refusals, by their index in `out`."""

    def files(self) -> Sequence[str]:
        """The files whose change makes a cache of this source stale. A source without files is not cached."""
        return ()

    def release(self) -> None:
        """Let go of what was opened for reading. The next `read` opens it again."""
        return

    def signature(self) -> str:
        """A hash that changes when any of the files does."""
        digest = hashlib.sha256()
        for name in self.files():
            with suppress(OSError):
                stat = os.stat(name)  # noqa: PTH116 - a Path for each file slows scoring
                digest.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        return digest.hexdigest()


def check_patch_file(name: str, size: int) -> None:
    """Raise if a file's name or its size in bytes shows that it is no patch."""
    if name.lower().endswith(SLIDE_SUFFIXES):
        raise InputError(f"is a slide, not a patch. {SLIDE_HINT}")
    if size > MAX_PATCH_BYTES:
        raise InputError(f"is over the limit of {MAX_PATCH_BYTES >> 20} MB for a patch. {SLIDE_HINT}")


def read_patch_file(path: str) -> bytes:
    """The bytes of one patch file, within the size limit."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each file slows scoring
            size = file.seek(0, os.SEEK_END)
            check_patch_file(path, size)
            file.seek(0)
            return file.readall()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None


class ImageFiles(Source):
    """One image file for each patch."""

    random_access = False

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    @cached_property
    def shape(self) -> PatchShape:
        """The commonest shape in a sample of the files, so that one stray file does not decide."""
        shapes: Counter[PatchShape] = Counter()
        reason = ""
        stride = max(1, len(self.paths) // _FILES_TO_FIND_SHAPE)
        for path in self.paths[::stride]:
            try:
                shapes[shape_of(read_patch_file(path))] += 1
            except InputError as error:
                reason = f"{path} {error}"
        if not shapes:
            raise InputError(f"No patch could be read. {reason}")
        [(commonest, _)] = shapes.most_common(1)
        return _within_limit(commonest, str(Path(self.paths[0]).parent))

    def read(self, rows: Ints, out: Pixels, shape: PatchShape) -> dict[int, Refusal]:
        refused = {}
        for index, row in enumerate(rows.tolist()):
            try:
                out[index] = self.decode(read_patch_file(self.paths[row]), shape)
            except InputError as error:
                refused[index] = Refusal(self.paths[row], str(error))
        return refused

    def decode(self, content: bytes, shape: PatchShape) -> Pixels:
        """The patch in one file's bytes."""
        return decode_patch(content, shape)

    def files(self) -> Sequence[str]:
        return self.paths


def _within_limit(shape: PatchShape, name: str) -> PatchShape:
    if max(shape.height, shape.width) > MAX_PATCH_SIDE:
        raise InputError(f"{name} holds patches of {shape}; the limit is {MAX_PATCH_SIDE} px a side.")
    return shape


def array_shape(array: Any, name: str) -> PatchShape:
    """The patch shape of a uint8 array [N,H,W], [N,H,W,1] or [N,H,W,3]."""
    if array.dtype != np.uint8:
        raise InputError(f"{name} holds {array.dtype} pixels. Store them as uint8, from 0 to 255.")
    channels = array.shape[3:]
    is_one_colour_patch = array.shape[2:] == (3,)
    if len(array.shape) < 3 or is_one_colour_patch or channels not in ((), (1,), (3,)):
        raise InputError(f"{name} has shape {array.shape}. Store patches as (N, height, width, 3).")
    height, width = array.shape[1:3]
    return _within_limit(PatchShape(height, width, grey=channels != (3,)), name)


def runs_of(rows: Ints) -> Iterator[tuple[int, int, int]]:
    """(start, stop, first row) of each stretch of consecutive rows, which is read in one go."""
    breaks = np.flatnonzero(np.diff(rows) != 1) + 1
    for start, stop in pairwise([0, *breaks.tolist(), len(rows)]):
        if stop > start:
            yield start, stop, int(rows[start])


def check_stored_shape(stored: PatchShape, wanted: PatchShape) -> None:
    """Raise unless an array's patches suit `wanted`. Three channels may hold grey, which only the pixels can show."""
    wanted.check(stored._replace(grey=stored.grey or wanted.grey))


class ArraySource(Source):
    """Patches of one shape, of which none can fail alone."""

    name: str

    def check(self, shape: PatchShape) -> None:
        """Raise unless the patches suit a model made for `shape`."""
        # Finding the shape may open the file, whose errors are not about each patch.
        stored = self.shape
        try:
            check_stored_shape(stored, shape)
        except InputError as error:
            raise FileError("each_patch", name=self.name, because=cause_of(error)) from None

    def read(self, rows: Ints, out: Pixels, shape: PatchShape) -> dict[int, Refusal]:
        self.check(shape)
        self.fill(rows, out)
        if shape.grey and not self.shape.grey and (out != out[..., :1]).any():
            raise InputError(f"{self.name} holds colour patches, but the model takes grey ones.")
        return {}

    @abstractmethod
    def fill(self, rows: Ints, out: Pixels) -> None:
        """Copy `rows` into `out`."""


class MemoryArray(ArraySource):
    """An array that is already in memory."""

    def __init__(self, pixels: Pixels, name: str = "the array") -> None:
        self.name = name
        self._shape = array_shape(pixels, name)
        self._pixels = pixels if pixels.ndim == 4 else pixels[..., None]

    @property
    def shape(self) -> PatchShape:
        return self._shape

    def fill(self, rows: Ints, out: Pixels) -> None:
        out[:] = self._pixels[rows]


class RawFile(ArraySource):
    """RGB patches stored back to back. Plain reads, unlike a memory map, keep the process small."""

    def __init__(self, path: Path, shape: PatchShape, offset: int = 0) -> None:
        self.name = str(path)
        self._path = path
        self._shape = shape
        self._offset = offset
        # Held open, so that a cache that another command renews stays readable here.
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return RawFile, (self._path, self._shape, self._offset)

    @property
    def shape(self) -> PatchShape:
        return self._shape

    def fill(self, rows: Ints, out: Pixels) -> None:
        for start, stop, row in runs_of(rows):
            unfilled = out[start:stop].data.cast("B")
            position = self._offset + row * out[0].nbytes
            # One read may return less than was asked for.
            while unfilled:
                bytes_read = os.preadv(self._descriptor, [unfilled], position)
                if not bytes_read:
                    raise InputError(f"{self._path} is cut short. Copy or download it again.")
                unfilled = unfilled[bytes_read:]
                position += bytes_read


class Joined(Source):
    """Several sources, end to end."""

    def __init__(self, parts: Iterable[tuple[Source, Ints]]) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([0] + [len(rows) for _, rows in self._parts])

    @property
    def shape(self) -> PatchShape:
        first_source, _ = self._parts[0]
        return first_source.shape

    def read(self, rows: Ints, out: Pixels, shape: PatchShape) -> dict[int, Refusal]:
        refused = {}
        part_of_row = np.searchsorted(self._starts, rows, side="right") - 1
        for part in np.unique(part_of_row):
            source, source_rows = self._parts[part]
            indices = np.flatnonzero(part_of_row == part)
            pixels = np.empty_like(out[: len(indices)])
            rows_in_part = rows[indices] - self._starts[part]
            for index, refusal in source.read(source_rows[rows_in_part], pixels, shape).items():
                refused[int(indices[index])] = refusal
            out[indices] = pixels
        return refused
