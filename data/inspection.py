"""A data set's counts, balance and leaks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinode.data.layouts import open_data
from sentinode.data.splitting.splits import find_leaks, only_one_class, survey_splits
from sentinode.errors import Refusal
from sentinode.images import PatchShape
from sentinode.progress import SILENT, Progress
from sentinode.wording import shown_classes


@dataclass(frozen=True)
class SplitCounts:
    """One split's readable patches."""

    patches: int
    #: None where the split has no labels, or no slide ids.
    by_class: tuple[int, ...] | None
    slides: int | None
    #: Patches that repeat an earlier one of the same split.
    repeats: int


@dataclass(frozen=True)
class Inspection:
    """What `inspect_data` found."""

    layout: str
    shape: PatchShape
    classes: tuple[str, ...]
    shown_classes: tuple[str, ...]
    splits: dict[str, SplitCounts]
    leaks: list[str]
    refused: tuple[Refusal, ...]


def inspect_data(path: str | Path, groups: str | Path | None = None, progress: Progress = SILENT) -> Inspection:
    """Read every patch once. Nothing is written."""
    data = open_data(path, groups)
    if len(data.classes) < 2:
        progress.note(only_one_class(data))
    parts = survey_splits(data, cache=False, progress=progress)
    counts = {}
    for name, part in parts.items():
        labels = part.patches.labels
        slides = part.patches.slides
        counts[name] = SplitCounts(
            patches=len(part.patches),
            by_class=None if labels is None else tuple(np.bincount(labels, minlength=len(data.classes)).tolist()),
            slides=None if slides is None else len(set(slides)),
            repeats=len(part.digests) - len(np.unique(part.digests)),
        )
    refused = tuple(refusal for part in parts.values() for refusal in part.refused)
    shape = next(iter(parts.values())).patches.source.shape
    positive = 1 if data.classes == ("0", "1") else None
    shown = shown_classes(data.classes, positive, data.layout)
    return Inspection(data.layout, shape, data.classes, shown, counts, find_leaks(parts), refused)
