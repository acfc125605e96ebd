"""A site's labelled patches, for fitting a model to that site, and their folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Ints, Pixels
from sentinode.data.layouts import open_data
from sentinode.data.patches import PatchSet
from sentinode.data.splitting.folds import deal_folds
from sentinode.data.splitting.labelled import with_model_classes
from sentinode.data.survey import Survey, survey
from sentinode.errors import InputError
from sentinode.formats.data import DataFacts
from sentinode.formats.seen import PatchHashes
from sentinode.formats.slide import Extraction
from sentinode.gate import MAX_PATCHES, MIN_PATCHES_A_SIDE
from sentinode.images import PatchShape
from sentinode.progress import Progress
from sentinode.wording import count

_FOLDS = 5
_STAIN_CLUSTERS = 10


@dataclass(frozen=True)
class Site:
    """Distinct, readable patches, labelled with a model's class numbers. Their pixels are in memory."""

    survey: Survey
    classes: tuple[str, ...]
    #: Whether the patches are a reviewer's decisions on a model's findings, and so were picked by its scores.
    reviewed: bool
    #: How many patches were left out because the model was trained on them.
    already_learned: int
    #: Of the slides that `data extract` cut the patches from.
    slide_fingerprints: tuple[str, ...]

    @property
    def patches(self) -> PatchSet:
        """The patches."""
        return self.survey.patches

    @property
    def class_counts(self) -> list[int]:
        """How many patches each class has."""
        return list(np.bincount(self.patches.truth, minlength=len(self.classes)).tolist())

    @property
    def slide_count(self) -> int | None:
        """How many slides the patches come from, if that is known."""
        return None if self.patches.slides is None else len(set(self.patches.slides))

    def why_too_little(self) -> str | None:
        """Why no model could be fitted to these patches and then judged on them, if none could."""
        slides = self.patches.slides
        for label, patches in enumerate(self.class_counts):
            if patches < MIN_PATCHES_A_SIDE:
                return f"one class has {count(patches, 'patch', 'patches')}, and each needs {MIN_PATCHES_A_SIDE}"
            if slides is not None and len(set(slides[self.patches.truth == label])) < 2:
                return "all of one class comes from one slide, and judging by slide needs each class on two"
        return None

    @cached_property
    def _groups(self) -> NDArray[Any]:
        """Each patch's slide. Where that is unknown, patches that are stained alike stand in for one."""
        if self.patches.slides is not None:
            return self.patches.slides
        labels = self.patches.truth
        if self.why_too_little():
            return np.arange(len(labels))
        clusters = _stain_clusters(self.patches.pixels())
        each_class_is_spread = all(len(set(clusters[labels == label])) > 1 for label in range(len(self.classes)))
        return clusters if each_class_is_spread else np.arange(len(labels))

    def folds(self) -> list[Ints]:
        """The rows of each fold. No slide is in two folds, and no fold has all of a class."""
        _, group_numbers = np.unique(self._groups.astype(str), return_inverse=True)
        fold_of = deal_folds(self.patches.truth, group_numbers, _FOLDS)
        return [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]


def _stain_clusters(pixels: Pixels) -> Ints:
    """[N] clusters, by the hue of each patch's dark and middling pixels, and by how dark its nuclei are."""
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.preprocessing import scale

    dark, middling = np.log1p(np.percentile(pixels[:, ::2, ::2], [10, 50], axis=(1, 2)))
    # Differences between the channels' logarithms are ratios, which tell the hue and not the brightness.
    features = np.column_stack([np.diff(dark), np.diff(middling), dark.mean(axis=1)])
    return np.asarray(AgglomerativeClustering(_STAIN_CLUSTERS).fit_predict(scale(features)))


def open_site(
    path: str | Path,
    facts: DataFacts,
    learned: PatchHashes,
    groups: str | Path | None,
    positive: str | None,
    progress: Progress,
) -> Site:
    """The patches at `path`, for a model trained on `facts`. A test split is left alone, to evaluate on.

    The patches that it has `learned` from are left out: its scores for them say nothing of its scores for new ones.
    """
    data = open_data(path, groups)
    facts.check_spacing(data.spacing_um, data.path)
    splits = [data.splits[name] for name in ("train", "valid") if name in data.splits]
    if not splits:
        raise InputError(f"{data.path} has only a test split, which is kept for `eval`. Name other patches.")
    whole = splits[0] if len(splits) == 1 else PatchSet.joined(splits)
    if len(whole) > MAX_PATCHES:
        progress.note(f"Using {MAX_PATCHES:,} of the {len(whole):,} patches.")
    labelled = with_model_classes(whole.sample(MAX_PATCHES), data, facts, positive)
    readable = survey(labelled, facts.shape, progress=progress)
    if not len(readable.patches):
        first = readable.refused[0]
        raise InputError(f"No patch could be used. {first.source} {first.reason}")

    # A copy in another fold would leak. The digests' order also makes the result independent of the files' names.
    digests, rows = np.unique(readable.digests, return_index=True)
    copies = len(readable.patches) - len(rows)
    if copies:
        progress.note(f"Leaving out {count(copies, 'copy', 'copies')} of other patches.")
    is_learned = learned.holds(digests)
    usable = _in_memory(readable.patches[rows[~is_learned]], facts.shape)
    extraction = Extraction.read(data.path) if Extraction.is_in(data.path) else None
    return Site(
        survey=Survey(usable, digests[~is_learned], readable.refused),
        classes=facts.classes,
        reviewed=extraction is not None and bool(extraction.made_with.get("reviewed")),
        already_learned=int(is_learned.sum()),
        slide_fingerprints=() if extraction is None else extraction.fingerprints,
    )


def _in_memory(patches: PatchSet, shape: PatchShape) -> PatchSet:
    pixels = np.empty((len(patches), shape.height, shape.width, 3), np.uint8)
    patches.source.read(patches.rows, pixels, shape)
    return replace(PatchSet.from_array(pixels, patches.truth), slides=patches.slides)
