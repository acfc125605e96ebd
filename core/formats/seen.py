"""The hashes of the patches that a model has seen, by which `eval` and `adapt` know them again."""

import io
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from sentinode.arrays import Ints, Mask
from sentinode.errors import InputError
from sentinode.formats import bundle_migration
from sentinode.formats.bundle import SEEN_PATCHES, Manifest

#: In a run's folder: the patches of its own split, and those that its starting weights and its teachers had seen.
SPLIT_PATCHES = "split-patches.npz"
INHERITED_PATCHES = "inherited-patches.npz"
#: Of the patches that a model is judged on. Official splits can share a few, and are still used as they are.
MAX_TRAINED_SHARE = 0.1
# With 48 bits, 32,768 new patches match one of 262,144 seen ones by chance in one evaluation of 30,000.
_HASH_BITS = 48
_LARGEST_HASH = (1 << _HASH_BITS) - 1


def _shortened(digests: Ints) -> Ints:
    return np.asarray(digests.view("<u8") >> (64 - _HASH_BITS), np.int64)


@dataclass(frozen=True)
class PatchHashes:
    """The hashes of a set of patches."""

    #: int64, sorted.
    hashes: Ints
    #: No hash up to this value is missing. Some above it may be.
    complete_to: int = _LARGEST_HASH

    @classmethod
    def of(cls, digests: Ints, are_all: bool = True) -> Self:
        """From the 64-bit digests of a survey: all of them, or only the smallest."""
        hashes = np.unique(_shortened(digests))
        return cls(hashes) if are_all else cls(hashes, complete_to=int(hashes[-1]))

    @property
    def is_complete(self) -> bool:
        """Whether every patch of the set has its hash here."""
        return self.complete_to == _LARGEST_HASH

    def __or__(self, other: Self) -> Self:
        return type(self)(np.union1d(self.hashes, other.hashes), min(self.complete_to, other.complete_to))

    def without(self, digests: Ints) -> Self:
        """The set, less the patches with these digests."""
        return type(self)(np.setdiff1d(self.hashes, _shortened(digests)), self.complete_to)

    def holds(self, digests: Ints) -> Mask:
        """Which of the patches with these digests are known to be in the set."""
        return np.isin(_shortened(digests), self.hashes)

    def share_of(self, digests: Ints) -> float:
        """What share of the patches with these digests is in the set. It is an estimate if hashes are missing."""
        hashes = _shortened(digests)
        is_known = self.holds(digests)
        if not is_known.any():
            return 0.0
        # The patches with the smallest hashes are a random sample, and for them the answer is sure.
        random_sample = is_known[hashes <= self.complete_to]
        estimate = random_sample.mean() if len(random_sample) else 0.0
        return float(max(is_known.mean(), estimate))


NO_PATCHES = PatchHashes(np.empty(0, np.int64))


@dataclass(frozen=True)
class SeenPatches:
    """The patches that a model learned from, and those that chose it or set its thresholds."""

    train: PatchHashes = NO_PATCHES
    valid: PatchHashes = NO_PATCHES
    #: The slides that they were cut from, where that is known, as in a manifest's `fitted_on`.
    slides: frozenset[str] = frozenset()

    @classmethod
    def read(cls, folder: Path, manifest: Manifest) -> Self:
        """Those of the bundle in `folder`."""
        if SEEN_PATCHES in manifest.files:
            return replace(cls._of_file(folder / SEEN_PATCHES), slides=frozenset(manifest.fitted_on))
        return cls(
            train=PatchHashes.of(*bundle_migration.seen_digests(folder / Manifest.FILE, "train")),
            valid=PatchHashes.of(*bundle_migration.seen_digests(folder / Manifest.FILE, "valid")),
        )

    @classmethod
    def in_split_of(cls, run_folder: Path) -> Self | None:
        """Those of a run's own split. None if it has not stored them."""
        path = run_folder / SPLIT_PATCHES
        return cls._of_file(path) if path.exists() else None

    @classmethod
    def inherited_by(cls, run_folder: Path) -> Self:
        """Those that a run's teachers had seen, and the run or bundle that it started from."""
        path = run_folder / INHERITED_PATCHES
        return cls._of_file(path) if path.exists() else cls()

    @classmethod
    def _of_file(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.load(file) as stored:
                train_complete_to, valid_complete_to = stored["complete_to"].tolist()
                return cls(
                    train=PatchHashes(np.cumsum(stored["train_gaps"]), train_complete_to),
                    valid=PatchHashes(np.cumsum(stored["valid_gaps"]), valid_complete_to),
                    slides=frozenset(map(str, stored.get("slides", ()))),
                )
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, KeyError):
            raise InputError(f"{path} is damaged. Restore it from a copy.") from None

    def __or__(self, other: Self) -> Self:
        return type(self)(self.train | other.train, self.valid | other.valid, self.slides | other.slides)

    def to_bytes(self) -> bytes:
        """The content of a bundle's or a run's file. The gaps between sorted hashes compress better than the hashes."""
        file = io.BytesIO()
        np.savez_compressed(
            file,
            train_gaps=np.diff(self.train.hashes, prepend=0),
            valid_gaps=np.diff(self.valid.hashes, prepend=0),
            complete_to=[self.train.complete_to, self.valid.complete_to],
            slides=np.array(sorted(self.slides), str),
        )
        return file.getvalue()
