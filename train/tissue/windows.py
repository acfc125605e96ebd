"""Windows of one class, cut on demand from pieces of slides."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sentinode.arrays import Floats, Ints, Pixels


@dataclass(frozen=True)
class Field:
    """A piece of a slide at the model's spacing, and those of its windows whose class is known."""

    case: str
    #: uint8 [H,W,3].
    pixels: Pixels
    #: [N,2]: each window's top and left.
    corners: Ints
    #: [N]: the probability of tumour that the model in use gave each.
    scores: Floats


class Windows:
    """The windows of some fields, numbered from 0."""

    def __init__(self, fields: Sequence[Field], height: int, width: int) -> None:
        self.fields = fields
        self.height = height
        self.width = width
        counts = [len(field.corners) for field in fields]
        self._field_of = np.repeat(np.arange(len(fields)), counts)
        self._corners = np.concatenate([np.empty((0, 2), int), *(field.corners for field in fields)])
        self.scores: Floats = np.concatenate([np.empty(0), *(field.scores for field in fields)])
        self.cases = np.repeat([field.case for field in fields], counts)

    def __len__(self) -> int:
        return len(self._corners)

    def without(self, cases: Collection[str]) -> "Windows":
        """The windows of the other cases."""
        return Windows([field for field in self.fields if field.case not in cases], self.height, self.width)

    def cut(self, rows: Ints, shifts: Ints | None = None, zooms: Floats | None = None) -> Pixels:
        """uint8 [N,H,W,3]. [N,2] `shifts` move each window down and across, and [N] `zooms` magnify its tissue."""
        size = np.array([self.height, self.width])
        centres = self._corners[rows] + size // 2 + (0 if shifts is None else shifts)
        spans = np.tile(size, (len(rows), 1)) if zooms is None else (size / zooms[:, np.newaxis]).round().astype(int)
        patches = np.empty((len(rows), self.height, self.width, 3), np.uint8)
        for patch, number, centre, span in zip(patches, self._field_of[rows], centres, spans, strict=True):
            pixels = self.fields[number].pixels
            top, left = np.maximum(np.minimum(centre - span // 2, pixels.shape[:2] - span), 0)
            piece = pixels[top : top + span[0], left : left + span[1]]
            patch[:] = cv2.resize(piece, (self.width, self.height), interpolation=cv2.INTER_CUBIC)
        return patches

    def draw(self, weights: Floats, count: int, rng: Generator) -> Ints:
        """Rows, by their [N] weights. A case's share grows with the root of its weight, so no case drowns the rest."""
        _, case_of = np.unique(self.cases, return_inverse=True)
        chances = weights / np.sqrt(np.bincount(case_of, weights))[case_of]
        return np.asarray(rng.choice(len(self), count, p=chances / chances.sum()))
