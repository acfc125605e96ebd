"""One pass over a patch set: a digest of each patch, the unreadable ones, and for training a pixel cache."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from sentinode.arrays import Ints, Pixels
from sentinode.atomic import replacing, write_arrays
from sentinode.data.patches import PatchSet
from sentinode.data.sources import RawFile
from sentinode.errors import Refusal
from sentinode.images import PatchShape
from sentinode.machine import cache_folder, usable_cores
from sentinode.ordered import in_order
from sentinode.progress import SILENT, Progress

_CHUNK = 256


@dataclass(frozen=True)
class Survey:
    """The readable patches of a set, with a 64-bit digest of each one's pixels."""

    patches: PatchSet
    digests: Ints
    refused: tuple[Refusal, ...] = ()

    def __getitem__(self, places: Ints) -> "Survey":
        return Survey(self.patches[places], self.digests[places])

    def fingerprint(self) -> str:
        """A hash of the pixels and labels, whatever their order, names or layout."""
        pairs = np.stack([self.digests, self.patches.truth]).astype("<i8")
        return hashlib.sha256(pairs[:, np.lexsort(pairs)].tobytes()).hexdigest()


def survey(
    patches: PatchSet, shape: PatchShape | None = None, *, cache: bool = False, progress: Progress = SILENT
) -> Survey:
    """Read a whole split once. With `cache`, keep what was learned, and the pixels if they are slow to read."""
    files = patches.source.files()
    if not (cache and files):
        return _survey(patches, shape or patches.source.shape, None, progress)
    folder = cache_folder("patches")
    place = hashlib.sha256(ascii(str(Path(files[0]).parent if len(files) > 1 else files[0])).encode()).hexdigest()
    state = hashlib.sha256(f"{patches.source.signature()} {len(patches)} {shape!r}".encode()).hexdigest()
    index, raw = (folder / f"{place[:16]}-{state[:32]}.{suffix}" for suffix in ("npz", "rgb"))
    with FileLock(folder / f"{place[:16]}.lock"):
        if (found := _load(patches, index, raw)) is not None:
            return found
        for stale in folder.glob(f"*{place[:16]}-*"):
            stale.unlink()
        shape = shape or patches.source.shape
        copied = not patches.source.random_access
        found = _survey(patches, shape, raw if copied else None, progress)
        refused = np.array(found.refused, dtype=str)
        write_arrays(index, rows=found.patches.rows, digests=found.digests, refused=refused, shape=shape, copied=copied)
        return found


def _load(patches: PatchSet, index: Path, raw: Path) -> Survey | None:
    if not index.exists():
        return None
    with np.load(index) as saved:
        height, width, grey = saved["shape"].tolist()
        if saved["copied"]:
            if not raw.exists() or raw.stat().st_size != len(patches) * height * width * 3:
                return None
            patches = replace(patches, source=RawFile(raw, PatchShape(height, width, bool(grey))))
        refused = tuple(Refusal(*pair) for pair in saved["refused"].tolist())
        return Survey(patches[saved["rows"]], saved["digests"], refused)


def _survey(patches: PatchSet, shape: PatchShape, raw: Path | None, progress: Progress) -> Survey:
    digests = bytearray()
    refused: dict[int, Refusal] = {}
    with ExitStack() as stack:
        file = stack.enter_context(stack.enter_context(replacing(raw)).open("wb")) if raw else None
        for start, pixels, hashed, missed in _chunks(patches, shape):
            digests += hashed
            refused.update({start + place: refusal for place, refusal in missed.items()})
            if file:
                file.write(pixels.data)
            progress.update("Reading patches", start + len(pixels), len(patches))
    if raw:
        patches = replace(patches, source=RawFile(raw, shape))
    kept = np.setdiff1d(np.arange(len(patches)), list(refused))
    return Survey(patches[kept], np.frombuffer(digests, "<i8")[kept], tuple(refused.values()))


def _chunks(patches: PatchSet, shape: PatchShape) -> Iterator[tuple[int, Pixels, bytes, dict[int, Refusal]]]:
    def read(start: int) -> tuple[int, Pixels, bytes, dict[int, Refusal]]:
        rows = patches.rows[start : start + _CHUNK]
        pixels = np.zeros((len(rows), shape.height, shape.width, 3), np.uint8)
        missed = patches.source.read(rows, pixels, shape)
        return start, pixels, b"".join(hashlib.sha256(patch.data).digest()[:8] for patch in pixels), missed

    return in_order(read, range(0, len(patches), _CHUNK), min(usable_cores(), 8))
