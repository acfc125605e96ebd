"""Training and validation splits: official ones as they are, and otherwise made without leaks."""

import hashlib
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from sentinode.arrays import Ints, Mask
from sentinode.data.classes import positive_class
from sentinode.data.layouts import PCAM_SIDE, DataSet, open_data
from sentinode.data.patches import PatchSet
from sentinode.data.survey import Survey, survey
from sentinode.errors import InputError, Refusal, some
from sentinode.formats.data import DataFacts, DataOptions, DataRecord
from sentinode.formats.seen import PatchHashes, SeenPatches
from sentinode.progress import SILENT, Progress

# Apart from --seed, so that every run on a data set validates on the same patches.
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
    #: Of each `train` patch's pixels.
    train_digests: Ints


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
    positive = positive_class(data.classes, options.positive)
    parts = survey_splits(data, cache=cache, progress=progress)
    refused = tuple(refusal for part in parts.values() for refusal in part.refused)
    given_train = parts["train"]
    made = options.resplit is not None or "valid" not in parts
    if made:
        parts = _make_splits(parts, options)
        if parts["train"].patches.slides is None:
            progress.note(
                "Slide ids are unknown, so patches of one slide may be on both sides of the split, "
                "and validation will flatter. Give them with --groups."
            )
    for leak in find_leaks(parts):
        progress.note(leak)
    train, valid = parts["train"], parts["valid"]
    if len(np.unique(train.patches.truth)) < 2 or not len(valid.patches):
        raise InputError(f"{data.path} is too small to train on: it needs two classes and validation patches.")
    shape = train.patches.source.shape
    resized = data.layout in ("pcam", "kaggle") and shape[:2] != (PCAM_SIDE, PCAM_SIDE)
    facts = DataFacts(
        layout=data.layout,
        classes=data.classes,
        positive=positive,
        height=shape.height,
        width=shape.width,
        grey=shape.grey,
        spacing_um=options.spacing_um or (None if resized else data.spacing_um),
        synthetic=data.synthetic,
        options=options,
        split_by="official" if not made else "patch" if train.patches.slides is None else "slide",
        train_patches=len(train.patches),
        valid_patches=len(valid.patches),
        fingerprint=hashlib.sha256((train.fingerprint() + valid.fingerprint()).encode()).hexdigest(),
        given_train_fingerprint=given_train.fingerprint(),
    )
    record = DataRecord(path=str(data.path), groups=str(Path(groups).resolve()) if groups else None, facts=facts)
    test = parts["test"].patches if "test" in parts else None
    seen = SeenPatches(PatchHashes.of(train.digests), PatchHashes.of(valid.digests))
    return Split(train.patches, valid.patches, test, record, refused, seen, train.digests)


def split_again(
    facts: DataFacts, path: str | Path, groups: str | Path | None, *, cache: bool, progress: Progress = SILENT
) -> Split:
    """The split that `facts` describes, from the data at `path`. Any other split is refused."""
    split = split_data(path, facts.options, groups=groups, cache=cache, progress=progress)
    if split.record.facts.fingerprint != facts.fingerprint:
        also = ", with the same --groups" if facts.split_by == "slide" else ""
        raise InputError(
            f"{path} does not give the split that the model was trained with, so validating on it could "
            f"use training patches. Name the data that it was trained on{also}."
        )
    return split


def survey_splits(data: DataSet, *, cache: bool, progress: Progress = SILENT) -> dict[str, Survey]:
    """Survey every split, holding the later ones to the first one's patch shape."""
    parts: dict[str, Survey] = {}
    shape = None
    for name in (name for name in ("train", "valid", "test") if name in data.splits):
        parts[name] = survey(data.splits[name], shape, cache=cache, progress=progress)
        shape = parts[name].patches.source.shape if shape is None else shape
    return parts


def find_leaks(parts: dict[str, Survey]) -> list[str]:
    """A sentence for each pair of splits that shares pixels or slides."""
    leaks = []
    for (first_name, first), (second_name, second) in combinations(parts.items(), 2):
        if count := int(np.isin(second.digests, first.digests).sum()):
            leaks.append(f"Leak: {count:,} {second_name} patches have the same pixels as a {first_name} patch.")
        if first.patches.slides is None or second.patches.slides is None:
            continue
        if shared := sorted(set(first.patches.slides) & set(second.patches.slides)):
            leaks.append(f"Leak: {len(shared)} slides are in {first_name} and {second_name}: {some(shared)}.")
    return leaks


def _make_splits(parts: dict[str, Survey], options: DataOptions) -> dict[str, Survey]:
    if options.resplit is None:
        train, valid = hold_out(parts["train"], options.valid_fraction)
        return {"train": train, "valid": valid} | {name: part for name, part in parts.items() if name == "test"}
    labelled = [part for part in parts.values() if part.patches.labels is not None]
    pool = Survey(
        PatchSet.joined([part.patches for part in labelled]), np.concatenate([part.digests for part in labelled])
    )
    train_share, valid_share, test_share = options.resplit
    rest, test = hold_out(pool, test_share / sum(options.resplit))
    train, valid = hold_out(rest, valid_share / (train_share + valid_share))
    return {"train": train, "valid": valid, "test": test}


def hold_out(whole: Survey, fraction: float) -> tuple[Survey, Survey]:
    """Set aside about `fraction` of each class, with no slide and no identical pixels on both sides."""
    held = _hold_patches(whole, fraction) if whole.patches.slides is None else _hold_slides(whole, fraction)
    # Two slides can hold the same blank patch. Its held-out copies go to neither side.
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
        chosen.append(members[: min(max(1, round(fraction * len(members))), len(members) - 1)])
    return np.isin(whole.digests, np.concatenate(chosen))


def _hold_slides(whole: Survey, fraction: float) -> Mask:
    """Of many random sets of slides, the one whose share of every class is nearest to `fraction`."""
    names, slide = np.unique(np.asarray(whole.patches.slides, dtype=str), return_inverse=True)
    if len(names) < 2:
        raise InputError(f"All the patches come from one slide, {names[0]}. A split by slide needs two or more.")
    _, labels = np.unique(whole.patches.truth, return_inverse=True)
    shares = np.zeros((len(names), labels.max() + 1))
    np.add.at(shares, (slide, labels), 1)
    shares /= shares.sum(axis=0)
    rng = np.random.default_rng(_SPLIT_SEED)
    best_error, best = np.inf, np.empty(0, np.int64)
    for _ in range(_SLIDE_DRAWS):
        order = rng.permutation(len(names))
        taken = np.cumsum(shares[order], axis=0)[:-1]
        one_sided = (taken < 1e-9) | (taken > 1 - 1e-9)
        errors = (np.abs(taken - fraction) + one_sided).sum(axis=1)
        if errors.min() < best_error:
            best_error, best = errors.min(), order[: errors.argmin() + 1]
    return np.isin(slide, best)
