"""One pass over a patch set: a digest of each patch, the unreadable ones, and for training a pixel cache."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sentinode.arrays import Ints, Pixels
from sentinode.data.patches import PatchSet
from sentinode.data.sources import RawFile
from sentinode.errors import Refusal
from sentinode.images import PatchShape
from sentinode.progress import SILENT, Progress
from sentinode.system.atomic import locked, replacing, write_arrays
from sentinode.system.machine import cache_folder, usable_cores
from sentinode.system.ordered import in_order

_CHUNK = 256
_MAX_THREADS = 8


@dataclass(frozen=True)
class Survey:
    """The readable patches of a set, with a 64-bit digest of each one's pixels."""

    patches: PatchSet
    digests: Ints
    refused: tuple[Refusal, ...] = ()

    def __getitem__(self, indices: Ints) -> "Survey":
        return Survey(self.patches[indices], self.digests[indices])

    def fingerprint(self) -> str:
        """A hash of the pixels and labels, whatever their order, names or layout."""
        pairs = np.stack([self.digests, self.patches.truth]).astype("<i8")
        return hashlib.sha256(pairs[:, np.lexsort(pairs)].tobytes()).hexdigest()


class _Chunk(NamedTuple):
    """Consecutive patches of a set."""

    start: int
    pixels: Pixels
    #: Eight bytes for each patch.
    digests: bytes
    #: By the index in this chunk.
    refused: dict[int, Refusal]


def survey(
    patches: PatchSet, shape: PatchShape | None = None, *, cache: bool = False, progress: Progress = SILENT
) -> Survey:
    """Read a whole split once. With `cache`, keep what was learned, and the pixels if they are slow to read."""
    if cache and patches.source.files():
        return _cached_survey(patches, shape, progress)
    return _survey(patches, shape or patches.source.shape, None, progress)


def _cached_survey(patches: PatchSet, shape: PatchShape | None, progress: Progress) -> Survey:
    """An entry is named after where the files are and their state. A new state replaces the old one's entry."""
    folder = cache_folder("patches")
    files = patches.source.files()
    location = str(Path(files[0]).parent) if len(files) > 1 else files[0]
    location_key = _sha256(ascii(location))[:16]
    state_key = _sha256(f"{patches.source.signature()} {len(patches)} {shape!r}")[:32]
    index_file = folder / f"{location_key}-{state_key}.npz"
    pixel_file = index_file.with_suffix(".rgb")
    with locked(folder / f"{location_key}.lock", index_file, wait_s=-1):
        cached = _load(patches, index_file, pixel_file)
        if cached is not None:
            return cached
        for stale in folder.glob(f"*{location_key}-*"):
            stale.unlink()
        shape = shape or patches.source.shape
        copies_pixels = not patches.source.random_access
        result = _survey(patches, shape, pixel_file if copies_pixels else None, progress)
        write_arrays(
            index_file,
            rows=result.patches.rows,
            digests=result.digests,
            refused=np.array(result.refused, dtype=str),
            shape=shape,
            copied=copies_pixels,
        )
        return result


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _load(patches: PatchSet, index_file: Path, pixel_file: Path) -> Survey | None:
    if not index_file.exists():
        return None
    with np.load(index_file) as saved:
        height, width, grey = saved["shape"].tolist()
        if saved["copied"]:
            if not pixel_file.exists() or pixel_file.stat().st_size != len(patches) * height * width * 3:
                return None
            patches = replace(patches, source=RawFile(pixel_file, PatchShape(height, width, bool(grey))))
        refused = tuple(Refusal(*pair) for pair in saved["refused"].tolist())
        return Survey(patches[saved["rows"]], saved["digests"], refused)


def _survey(patches: PatchSet, shape: PatchShape, pixel_file: Path | None, progress: Progress) -> Survey:
    """Read every patch. Given `pixel_file`, the pixels are copied there, and the result reads them from it."""
    digests = bytearray()
    refused: dict[int, Refusal] = {}
    with ExitStack() as stack:
        file = None
        if pixel_file:
            scratch = stack.enter_context(replacing(pixel_file))
            file = stack.enter_context(scratch.open("wb"))
        for chunk in _chunks(patches, shape):
            digests += chunk.digests
            for index, refusal in chunk.refused.items():
                refused[chunk.start + index] = refusal
            if file:
                file.write(chunk.pixels.data)
            progress.update("Reading patches", chunk.start + len(chunk.pixels), len(patches))
    if pixel_file:
        patches = replace(patches, source=RawFile(pixel_file, shape))
    readable = np.delete(np.arange(len(patches)), list(refused))
    return Survey(patches[readable], np.frombuffer(digests, "<i8")[readable], tuple(refused.values()))


def _chunks(patches: PatchSet, shape: PatchShape) -> Iterator[_Chunk]:
    def read(start: int) -> _Chunk:
        rows = patches.rows[start : start + _CHUNK]
        pixels = np.zeros((len(rows), shape.height, shape.width, 3), np.uint8)
        refused = patches.source.read(rows, pixels, shape)
        digests = b"".join(hashlib.sha256(patch.data).digest()[:8] for patch in pixels)
        return _Chunk(start, pixels, digests, refused)

    return in_order(read, range(0, len(patches), _CHUNK), min(usable_cores(), _MAX_THREADS))
