"""Patches in HDF5 files: PCam's, and those that CLAM and other tools write."""

import gzip
import math
import shutil
import tempfile
import threading
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sentinode.arrays import Ints, Pixels
from sentinode.data.sources import ArraySource, RawFile, array_shape, runs_of
from sentinode.errors import InputError, some
from sentinode.images import PatchShape
from sentinode.system.machine import cache_folder

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".h5.gz", ".hdf5.gz")
#: Where a file holds several arrays of pictures, the first of these is the patches.
_PIXEL_NAMES = ("x", "imgs", "images", "img", "image", "patches", "tiles")
_FEWEST_PIXELS = 64
_CHUNK_CACHE_BYTES = 256 << 20


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _arrays_in(path: Path) -> dict[str, Any]:
    """Every data set of the file, by name. A `.gz` is unpacked into a nameless file."""
    import h5py

    try:
        target: Any = path
        if _is_packed(path):
            target = tempfile.TemporaryFile(dir=cache_folder("unpacking"))  # noqa: SIM115 - h5py keeps it open
            with gzip.open(path) as packed:
                shutil.copyfileobj(packed, target, 1 << 22)
        file = h5py.File(target, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False)
        # `visit` enters groups, but passes over links.
        names = list(file)
        file.visit(names.append)
        members = {name: file.get(name) for name in names}
    except (OSError, EOFError, RuntimeError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as HDF5 ({error}). Copy or download it again.") from None
    return {name: member for name, member in members.items() if isinstance(member, h5py.Dataset)}


def open_labels(path: Path) -> Any:
    """The data set `y` of an HDF5 file, or its only one."""
    arrays = _arrays_in(path)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if "y" not in arrays:
        raise InputError(f"{path} has no data set named 'y'. It holds: {some(arrays) or 'nothing'}.")
    return arrays["y"]


def _open_pixels(path: Path) -> Any:
    """The data set that holds the patches, whatever its name."""
    arrays = _arrays_in(path)
    pictures = {name: array for name, array in arrays.items() if _holds_pictures(array)}
    if not pictures:
        raise InputError(
            f"{path} holds no pixels, only: {some(arrays) or 'an empty group'}. "
            "For coordinates or features that come from a slide, scan that slide with `sentinode slide`."
        )
    for name in _PIXEL_NAMES:
        if name in pictures:
            return pictures[name]
    # Masks beside the patches have one channel.
    in_colour = {name: array for name, array in pictures.items() if array.shape[3:] == (3,)}
    candidates = in_colour or pictures
    if len(candidates) > 1:
        raise InputError(
            f"{path} holds {len(candidates):,} arrays of pixels: {some(candidates)}. "
            "Store the patches as one array (N, height, width, 3), named x."
        )
    return next(iter(candidates.values()))


def _holds_pictures(array: Any) -> bool:
    """Coordinates and features have two axes, or three that do not hold bytes. PCam's labels are (N,1,1,1)."""
    has_picture_axes = array.ndim == 4 or (array.ndim == 3 and array.dtype == "uint8")
    return has_picture_axes and math.prod(array.shape[1:]) >= _FEWEST_PIXELS


class _Opened(NamedTuple):
    array: Any
    shape: PatchShape
    #: The same pixels, where they lie in the file back to back.
    raw: RawFile | None


class Hdf5File(ArraySource):
    """The patches of an HDF5 file, which is opened when first needed."""

    def __init__(self, path: Path, labelled_rows: int | None = None) -> None:
        """`labelled_rows` is how many patches its label file speaks of, if it has one."""
        self.name = str(path)
        self._path = path
        self._labelled_rows = labelled_rows
        self._opening = threading.Lock()
        self._opened: _Opened | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Hdf5File, (self._path, self._labelled_rows)

    def _open(self) -> _Opened:
        with self._opening:
            if self._opened is None:
                array = _open_pixels(self._path)
                shape = array_shape(array, self.name)
                if self._labelled_rows not in (None, len(array)):
                    raise InputError(
                        f"{self._path} holds {len(array):,} patches, but its label file holds "
                        f"{self._labelled_rows:,} labels. Use the pair that belongs together."
                    )
                self._opened = _Opened(array, shape, self._as_raw_file(array, shape))
            return self._opened

    def _as_raw_file(self, array: Any, shape: PatchShape) -> RawFile | None:
        """h5py reads under one global lock, so RGB pixels that lie back to back in this file are read without it."""
        is_linked_from_elsewhere = array.file.filename != self.name
        if _is_packed(self._path) or shape.grey or is_linked_from_elsewhere:
            return None
        offset = array.id.get_offset()
        return None if offset is None else RawFile(self._path, shape, offset)

    def release(self) -> None:
        # Unpacking again would take longer than scoring.
        if not _is_packed(self._path):
            with self._opening:
                self._opened = None

    def __len__(self) -> int:
        return len(self._open().array)

    @property
    def random_access(self) -> bool:  # type: ignore[override]
        return not _is_packed(self._path) and self._open().raw is not None

    @property
    def shape(self) -> PatchShape:
        return self._open().shape

    def fill(self, rows: Ints, out: Pixels) -> None:
        array, shape, raw = self._open()
        if raw is not None:
            return raw.fill(rows, out)
        try:
            for start, stop, row in runs_of(rows):
                length = stop - start
                out[start:stop] = array[row : row + length].reshape(length, shape.height, shape.width, -1)
        except OSError as error:
            raise InputError(f"{self._path} is damaged ({error}). Copy or download it again.") from None

    def files(self) -> Sequence[str]:
        return [str(self._path)]
