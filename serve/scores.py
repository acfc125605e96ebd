"""What the predictor returns, and its rows in a CSV file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sentinode.appearance import Appearance
from sentinode.arrays import Floats, Ints
from sentinode.errors import Refusal
from sentinode.formats.bundle import Manifest
from sentinode.quality import QUALITIES
from sentinode.scores import decisions, probabilities
from sentinode.wording import count

_ROWS_PRINTED = 5


@dataclass(frozen=True, repr=False)
class Scores:
    """The patches that were scored, in their input's order, and those that were refused."""

    manifest: Manifest
    #: [N] places in the input, which has gaps where patches were refused.
    places: Ints
    ids: NDArray[Any]
    #: float32 [N,classes].
    logits: Floats
    #: [N,measures], from `sentinode.quality.describe`.
    described: Floats
    refused: tuple[Refusal, ...]

    @classmethod
    def joined(cls, manifest: Manifest, parts: Sequence["Scores"]) -> "Scores":
        """The parts end to end."""
        empty = np.empty((0, len(manifest.data.classes)), np.float32)
        return cls(
            manifest,
            np.concatenate([np.empty(0, np.int64), *(part.places for part in parts)]),
            np.concatenate([np.empty(0, object), *(part.ids for part in parts)]),
            np.concatenate([empty, *(part.logits for part in parts)]),
            np.concatenate([part.described for part in parts]) if parts else np.empty((0, len(Appearance._fields))),
            tuple(refusal for part in parts for refusal in part.refused),
        )

    def between(self, start: int, stop: int, first: int) -> "Scores":
        """Those of the input's places from `start` up to `stop`, which become places from `first`."""
        kept = slice(*self.places.searchsorted((start, stop)).tolist())
        return Scores(
            self.manifest,
            self.places[kept] + (first - start),
            self.ids[kept],
            self.logits[kept],
            self.described[kept],
            self.refused[start - kept.start : stop - kept.stop],
        )

    @property
    def probability(self) -> Floats:
        """float64 [N] for the positive class or, with more than two classes, [N,classes]."""
        positive = self.manifest.data.positive
        return probabilities(self.logits)[:, slice(None) if positive is None else positive]

    @property
    def decided(self) -> Ints:
        """[N] class numbers, at the bundle's threshold."""
        return decisions(self.logits, self.manifest.data.positive, self.manifest.threshold)

    @property
    def prediction(self) -> list[str]:
        """The decided classes' names."""
        classes = self.manifest.data.classes
        return [classes[number] for number in self.decided.tolist()]

    @property
    def quality(self) -> list[str]:
        """`ok`, `background`, `blurred` or `unusual_colour`, for each patch."""
        return [QUALITIES[number] for number in self.manifest.quality.judge(self.described).tolist()]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        lines = [f"Scores of {count(len(self), 'patch', 'patches')}, {len(self.refused):,} refused"]
        names, positive = self.manifest.data.shown_classes, self.manifest.data.positive
        first = slice(_ROWS_PRINTED)
        rows = zip(self.ids[first], probabilities(self.logits[first]), self.decided[first], self.quality, strict=False)
        for id_, chances, decided, quality in rows:
            shown = decided if positive is None else positive
            lines.append(f"  {id_!r}: {names[decided]}, P({names[shown]}) = {chances[shown]:.4f}, quality {quality}")
        if len(self) > _ROWS_PRINTED:
            lines.append(f"  and {len(self) - _ROWS_PRINTED:,} more")
        if self.refused:
            lines.append(f"  First refused: {self.refused[0].source!r} {self.refused[0].reason}")
        return "\n".join(lines)

    def table(self) -> dict[str, list[Any]]:
        """The columns of a scores file, by name: `pandas.DataFrame(scores.table())` makes a data frame."""
        return dict(zip(score_columns(self.manifest), self._columns(), strict=True))

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The rows that go under `score_columns`."""
        return zip(*self._columns(), strict=True)

    def _columns(self) -> list[list[Any]]:
        probability_columns = np.atleast_2d(self.probability.T).tolist()
        return [self.ids.tolist(), *probability_columns, self.prediction, self.quality]


def score_columns(manifest: Manifest) -> list[str]:
    """The header of a scores file."""
    many = [f"probability_{name}" for name in manifest.data.classes]
    return ["id", *(many if manifest.data.positive is None else ["probability"]), "prediction", "quality"]
