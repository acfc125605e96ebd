"""Labelled patches for a trained model: the right split, with the model's own class numbers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sentinode.data.layouts import DataSet, open_data
from sentinode.data.layouts.classes import is_lone_class_positive, positive_class
from sentinode.data.patches import PatchSet
from sentinode.data.splitting.splits import split_again
from sentinode.data.survey import survey
from sentinode.errors import InputError, check_choice, some
from sentinode.formats.data import DataFacts
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting


def labelled_split(
    facts: DataFacts,
    path: str | Path,
    split: str,
    *,
    groups: str | Path | None = None,
    positive: str | None = None,
    progress: Progress = SILENT,
) -> PatchSet:
    """The `test` or `valid` split for a model trained on `facts`. It leaves no copy of the pixels behind.

    A flat set that the model was not trained on is all test.
    """
    check_choice("split", split, ("test", "valid"))
    if split == "valid":
        return split_again(facts, path, groups, cache=False, progress=progress).valid
    data = open_data(path, groups)
    if (data.flat or facts.options.resplit) and _was_trained_on(data, facts, progress):
        patches = split_again(facts, path, groups, cache=False, progress=progress).test
    else:
        patches = data.splits.get("train" if data.flat else "test")
    if patches is None or patches.labels is None:
        hint = " Kaggle scores the file that `sentinode submit` writes." if data.layout == "kaggle" else ""
        raise InputError(
            f"{data.path} has no labelled test patches that were not trained on. Try {Setting('split', 'valid')}.{hint}"
        )
    return with_model_classes(patches, data, facts, positive)


def _was_trained_on(data: DataSet, facts: DataFacts, progress: Progress) -> bool:
    train = data.splits.get("train")
    if train is None:
        return False
    return survey(train, facts.shape, progress=progress).fingerprint() == facts.given_train_fingerprint


def with_model_classes(patches: PatchSet, data: DataSet, facts: DataFacts, positive: str | None) -> PatchSet:
    """Renumber the labels: by name or, for two classes under other names, by which is positive."""
    if positive is None and set(data.classes) <= set(facts.classes):
        numbers = [facts.classes.index(name) for name in data.classes]
    elif facts.positive is not None and len(data.classes) == 2:
        is_same_order = positive_class(data.classes, positive) == facts.positive
        numbers = [0, 1] if is_same_order else [1, 0]
    elif facts.positive is not None and len(data.classes) == 1:
        is_positive = is_lone_class_positive(data.classes[0], positive)
        numbers = [facts.positive if is_positive else 1 - facts.positive]
    else:
        raise InputError(f"{data.path} has the classes {some(data.classes)}; the model has {some(facts.classes)}.")
    return replace(patches, labels=np.array(numbers)[patches.truth])
