"""Training and validation splits: official ones as they are, and otherwise made without leaks."""

import hashlib
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np

from sentinode.arrays import Ints, Mask
from sentinode.data.layouts import PCAM_SIDE, DataSet, open_data
from sentinode.data.layouts.classes import positive_class
from sentinode.data.patches import PatchSet
from sentinode.data.splitting.folds import class_shares
from sentinode.data.survey import Survey, survey
from sentinode.errors import InputError, Refusal, some
from sentinode.formats.data import DataFacts, DataOptions, DataRecord
from sentinode.formats.seen import PatchHashes, SeenPatches
from sentinode.formats.slide import Extraction
from sentinode.images import PatchShape
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting

# Not the run's seed, so that every run on a data set validates on the same patches.
_SPLIT_SEED = 2016
_SLIDE_DRAWS = 500


@dataclass(frozen=True)
class Split:
    """Labelled patches ready for training, and the record that identifies them."""

    train: PatchSet
    valid: PatchSet
    test: PatchSet | None
    record: DataRecord
    refused: tuple[Refusal, ...]
    #: The hashes of the `train` and `valid` patches, by which a bundle knows them again.
    seen: SeenPatches
    #: The digest of each patch's pixels, in the order of `train` and of `valid`.
    train_digests: Ints
    valid_digests: Ints
    #: Whether the patches came with no split names at all.
    flat: bool


def split_data(
    path: str | Path,
    options: DataOptions | None = None,
    *,
    groups: str | Path | None = None,
    cache: bool = True,
    progress: Progress = SILENT,
) -> Split:
    """Open, check and split a data set. Without `cache`, nothing is written."""
    options = options or DataOptions()
    data = open_data(path, groups)
    if "train" not in data.splits:
        raise InputError(f"{data.path} has no training split, only: {', '.join(data.splits)}.")
    if len(data.classes) < 2:
        raise InputError(only_one_class(data))
    positive = positive_class(data.classes, options.positive)
    parts = survey_splits(data, cache=cache, progress=progress)
    refused = tuple(refusal for part in parts.values() for refusal in part.refused)
    given_train = parts["train"]
    split_by: Literal["official", "slide", "patch"] = "official"
    if options.resplit is not None or "valid" not in parts:
        parts = _make_splits(parts, options)
        split_by = "patch" if parts["train"].patches.slides is None else "slide"
    if split_by == "patch":
        progress.note(
            "Slide ids are unknown, so patches of one slide may be on both sides of the split, "
            f"and validation will flatter. Give them with {Setting('groups')}."
        )
    for leak in find_leaks(parts):
        progress.note(leak)
    train, valid = parts["train"], parts["valid"]
    if len(np.unique(train.patches.truth)) < 2 or not len(valid.patches):
        raise InputError(f"{data.path} is too small to train on: it needs two classes and validation patches.")
    shape = train.patches.source.shape
    facts = DataFacts(
        layout=data.layout,
        classes=data.classes,
        positive=positive,
        height=shape.height,
        width=shape.width,
        grey=shape.grey,
        spacing_um=options.spacing_um or _known_spacing_um(data, shape),
        synthetic=data.synthetic,
        options=options,
        split_by=split_by,
        train_patches=len(train.patches),
        valid_patches=len(valid.patches),
        fingerprint=hashlib.sha256((train.fingerprint() + valid.fingerprint()).encode()).hexdigest(),
        given_train_fingerprint=given_train.fingerprint(),
    )
    cut_from = Extraction.read(data.path).fingerprints if Extraction.is_in(data.path) else ()
    groups_path = str(Path(groups).resolve()) if groups else None
    return Split(
        train=train.patches,
        valid=valid.patches,
        test=parts["test"].patches if "test" in parts else None,
        record=DataRecord(path=str(data.path), groups=groups_path, facts=facts),
        refused=refused,
        seen=SeenPatches(PatchHashes.of(train.digests), PatchHashes.of(valid.digests), frozenset(cut_from)),
        train_digests=train.digests,
        valid_digests=valid.digests,
        flat=data.flat,
    )


def only_one_class(data: DataSet) -> str:
    """What to say of data that has one class. An unpacked archive's own folder looks like one."""
    return (
        f"{data.path} has only the class {some(data.classes)}, and training needs two. "
        "If that is a folder with the classes or the patients inside, name it instead."
    )


def _known_spacing_um(data: DataSet, shape: PatchShape) -> float | None:
    """PCam's spacing no longer holds for a copy whose patches have been resized."""
    is_resized = data.layout in ("pcam", "kaggle") and (shape.height, shape.width) != (PCAM_SIDE, PCAM_SIDE)
    return None if is_resized else data.spacing_um


def split_again(
    facts: DataFacts, path: str | Path, groups: str | Path | None, *, cache: bool, progress: Progress = SILENT
) -> Split:
    """The split that `facts` describes, from the data at `path`. Any other split is refused."""
    split = split_data(path, facts.options, groups=groups, cache=cache, progress=progress)
    if split.record.facts.fingerprint != facts.fingerprint:
        groups_hint = f" Give it the same {Setting('groups')} too." if facts.split_by == "slide" else ""
        raise InputError(
            f"{path} does not give the split that the model was trained with, so validating on it could "
            f"use training patches. Name the data that it was trained on.{groups_hint}"
        )
    return split


def survey_splits(data: DataSet, *, cache: bool, progress: Progress = SILENT) -> dict[str, Survey]:
    """Survey every split, holding the later ones to the first one's patch shape."""
    parts: dict[str, Survey] = {}
    shape = None
    for name in ("train", "valid", "test"):
        if name not in data.splits:
            continue
        parts[name] = survey(data.splits[name], shape, cache=cache, progress=progress)
        if shape is None:
            shape = parts[name].patches.source.shape
    return parts


def find_leaks(parts: dict[str, Survey]) -> list[str]:
    """A sentence for each pair of splits that shares pixels or slides."""
    leaks = []
    for (first_name, first), (second_name, second) in combinations(parts.items(), 2):
        copies = int(np.isin(second.digests, first.digests).sum())
        if copies:
            leaks.append(f"Leak: {copies:,} {second_name} patches have the same pixels as a {first_name} patch.")
        if first.patches.slides is None or second.patches.slides is None:
            continue
        shared = sorted(set(first.patches.slides) & set(second.patches.slides))
        if shared:
            leaks.append(f"Leak: {len(shared)} slides are in {first_name} and {second_name}: {some(shared)}.")
    return leaks


def _make_splits(parts: dict[str, Survey], options: DataOptions) -> dict[str, Survey]:
    if options.resplit is None:
        train, valid = hold_out(parts["train"], options.valid_fraction)
        splits = {"train": train, "valid": valid}
        if "test" in parts:
            splits["test"] = parts["test"]
        return splits
    labelled = [part for part in parts.values() if part.patches.labels is not None]
    pool = Survey(
        patches=PatchSet.joined([part.patches for part in labelled]),
        digests=np.concatenate([part.digests for part in labelled]),
    )
    train_share, valid_share, test_share = options.resplit
    rest, test = hold_out(pool, test_share / sum(options.resplit))
    train, valid = hold_out(rest, valid_share / (train_share + valid_share))
    return {"train": train, "valid": valid, "test": test}


def hold_out(whole: Survey, fraction: float) -> tuple[Survey, Survey]:
    """Set aside about `fraction` of each class, with no slide and no identical pixels on both sides."""
    held = _hold_patches(whole, fraction) if whole.patches.slides is None else _hold_slides(whole, fraction)
    # Two slides can hold the same blank patch. Its held-out copies are dropped.
    copied = np.isin(whole.digests, whole.digests[~held])
    return whole[np.flatnonzero(~held)], whole[np.flatnonzero(held & ~copied)]


def _hold_patches(whole: Survey, fraction: float) -> Mask:
    # Sorting by digest makes the choice independent of the files' names and order.
    distinct, first = np.unique(whole.digests, return_index=True)
    labels = whole.patches.truth[first]
    rng = np.random.default_rng(_SPLIT_SEED)
    chosen = [np.empty(0, distinct.dtype)]
    for label in np.unique(labels):
        members = rng.permutation(distinct[labels == label])
        wanted = max(1, round(fraction * len(members)))
        # At least one of each class is left to train on.
        chosen.append(members[: min(wanted, len(members) - 1)])
    return np.isin(whole.digests, np.concatenate(chosen))


def _hold_slides(whole: Survey, fraction: float) -> Mask:
    """Of many random sets of slides, the one whose share of every class is nearest to `fraction`."""
    names, slide_of_patch = np.unique(np.asarray(whole.patches.slides, dtype=str), return_inverse=True)
    if len(names) < 2:
        raise InputError(f"All the patches come from one slide, {names[0]}. A split by slide needs two or more.")
    shares = class_shares(whole.patches.truth, slide_of_patch)
    rng = np.random.default_rng(_SPLIT_SEED)
    best_error = np.inf
    best_slides = np.empty(0, np.int64)
    for _ in range(_SLIDE_DRAWS):
        order = rng.permutation(len(names))
        # Row n has each class's share in the first n + 1 slides. The last slide is never held out.
        held_shares = np.cumsum(shares[order], axis=0)[:-1]
        is_on_one_side = (held_shares < 1e-9) | (held_shares > 1 - 1e-9)
        errors = (np.abs(held_shares - fraction) + is_on_one_side).sum(axis=1)
        if errors.min() < best_error:
            best_error = errors.min()
            best_slides = order[: errors.argmin() + 1]
    return np.isin(slide_of_patch, best_slides)
