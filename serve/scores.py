"""What the predictor returns, and its rows in a CSV file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Floats, Ints
from sentinode.errors import Refusal
from sentinode.formats.bundle import Manifest
from sentinode.logits import decisions, probabilities
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import QUALITIES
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
    #: [N,measures], from `sentinode.quality.judging.describe`.
    described: Floats
    refused: tuple[Refusal, ...]

    @classmethod
    def of_batch(
        cls,
        manifest: Manifest,
        ids: NDArray[Any],
        logits: Floats,
        described: Floats,
        refused: dict[int, Refusal],
        first: int = 0,
    ) -> "Scores":
        """A batch's rows, without those at the places in `refused`. The batch starts at the input's place `first`."""
        is_kept = np.ones(len(ids), bool)
        is_kept[list(refused)] = False
        return cls(
            manifest,
            places=first + np.flatnonzero(is_kept),
            ids=ids[is_kept],
            logits=logits[is_kept],
            described=described[is_kept],
            refused=tuple(refused[place] for place in sorted(refused)),
        )

    @classmethod
    def joined(cls, manifest: Manifest, parts: Sequence["Scores"]) -> "Scores":
        """The parts end to end."""
        if not parts:
            no_logits = np.empty((0, len(manifest.data.classes)), np.float32)
            no_measures = np.empty((0, len(Appearance._fields)), np.float32)
            return cls.of_batch(manifest, np.empty(0, object), no_logits, no_measures, refused={})
        return cls(
            manifest,
            places=np.concatenate([part.places for part in parts]),
            ids=np.concatenate([part.ids for part in parts], dtype=object),
            logits=np.concatenate([part.logits for part in parts]),
            described=np.concatenate([part.described for part in parts]),
            refused=tuple(refusal for part in parts for refusal in part.refused),
        )

    @property
    def probability(self) -> Floats:
        """float64 [N] for the positive class or, with more than two classes, [N,classes]."""
        of_classes = probabilities(self.logits)
        positive = self.manifest.data.positive
        return of_classes if positive is None else of_classes[:, positive]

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
        lines += self._first_lines()
        if len(self) > _ROWS_PRINTED:
            lines.append(f"  and {len(self) - _ROWS_PRINTED:,} more")
        if self.refused:
            lines.append(f"  First refused: {self.refused[0].source!r} {self.refused[0].reason}")
        return "\n".join(lines)

    def _first_lines(self) -> list[str]:
        names = self.manifest.data.shown_classes
        positive = self.manifest.data.positive
        chances = probabilities(self.logits[:_ROWS_PRINTED])
        lines = []
        for id_, of_classes, decided, quality in zip(self.ids, chances, self.decided, self.quality, strict=False):
            shown = decided if positive is None else positive
            lines.append(f"  {id_!r}: {names[decided]}, P({names[shown]}) = {of_classes[shown]:.4f}, quality {quality}")
        return lines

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
    return ["id", *manifest.data.probability_columns, "prediction", "quality"]
