"""The patch set: one type for patches from every source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Ints, Pixels
from sentinode.data.sources import ImageFiles, Joined, MemoryArray, Source
from sentinode.errors import InputError


@dataclass(frozen=True)
class PatchSet:
    """Patches whose pixels are read on demand. Every array has one entry for each patch."""

    source: Source
    #: Where each patch is in `source`.
    rows: Ints
    ids: NDArray[Any]
    labels: Ints | None = None
    slides: NDArray[Any] | None = None

    @classmethod
    def of(
        cls, source: Source, ids: Sequence[str], labels: Ints | None = None, slides: Sequence[str] | None = None
    ) -> Self:
        """All the rows of `source`."""
        slide_names = None if slides is None else np.array(slides, dtype=object)
        return cls(source, np.arange(len(ids)), np.array(ids, dtype=object), labels, slide_names)

    @classmethod
    def from_array(cls, pixels: Pixels, labels: Ints | None = None) -> Self:
        """Patches from uint8 [N,H,W,3], or [N,H,W] if grey, with their row numbers as ids."""
        return cls.of(MemoryArray(pixels), [str(row) for row in range(len(pixels))], labels)

    @classmethod
    def joined(cls, parts: Sequence["PatchSet"]) -> Self:
        """The parts end to end. Labels and slides survive if every part has them."""

        def gather(columns: list[Any]) -> Any:
            return None if any(column is None for column in columns) else np.concatenate(columns)

        ids = gather([part.ids for part in parts])
        return cls(
            source=Joined((part.source, part.rows) for part in parts),
            rows=np.arange(len(ids)),
            ids=ids,
            labels=gather([part.labels for part in parts]),
            slides=gather([part.slides for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: slice | NDArray[Any]) -> Self:
        labels = None if self.labels is None else self.labels[indices]
        slides = None if self.slides is None else self.slides[indices]
        return type(self)(self.source, self.rows[indices], self.ids[indices], labels, slides)

    @property
    def truth(self) -> Ints:
        """The labels of a set that must have them."""
        if self.labels is None:
            raise InputError("These patches have no labels.")
        return self.labels

    def name_of(self, index: int) -> str:
        """A patch's file, or else its id."""
        if isinstance(self.source, ImageFiles):
            return self.source.paths[int(self.rows[index])]
        return str(self.ids[index])

    def pixels(self) -> Pixels:
        """Every patch, as uint8 [N,H,W,3]. Slice a large set first."""
        shape = self.source.shape
        out = np.empty((len(self), shape.height, shape.width, 3), np.uint8)
        refused = self.source.read(self.rows, out, shape)
        if refused:
            refusal = next(iter(refused.values()))
            raise InputError(f"{refusal.source} {refusal.reason}")
        return out

    def sample(self, count: int | None) -> Self:
        """At most `count` patches, always the same ones, with the classes in proportion."""
        return self[self.sample_places(count)]

    def sample_places(self, count: int | None) -> Ints:
        """The indices of the patches that `sample` gives."""
        if count is None or count >= len(self):
            return np.arange(len(self))
        order = np.random.default_rng(0).permutation(len(self))
        if self.labels is not None:
            # Each class is spread evenly from 0 to 1, so any first part of the order has them in proportion.
            position = np.empty(len(self))
            for label in np.unique(self.labels):
                members = order[self.labels[order] == label]
                position[members] = np.arange(len(members)) / len(members)
            order = np.argsort(position, kind="stable")
        return np.sort(order[:count])
