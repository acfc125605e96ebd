"""Folds for cross-validation, with no slide and no identical pixels on both sides of one."""

import numpy as np

from sentinode.arrays import Floats, Ints
from sentinode.data.survey import Survey
from sentinode.errors import InputError


def class_shares(labels: Ints, groups: Ints) -> Floats:
    """[groups,classes]: the share of each class's patches that is in each group. `groups` are numbers from 0."""
    _, classes = np.unique(labels, return_inverse=True)
    counts = np.zeros((groups.max(initial=-1) + 1, classes.max(initial=-1) + 1))
    np.add.at(counts, (groups, classes), 1)
    return np.asarray(counts / counts.sum(axis=0))


def deal_folds(labels: Ints, groups: Ints, folds: int) -> Ints:
    """[N] fold numbers from 0, with the classes spread evenly. Patches of one group stay together."""
    group_shares = class_shares(labels, groups)
    fold_shares = np.zeros((folds, group_shares.shape[1]))
    fold_of_group = np.empty(len(group_shares), np.int64)
    largest_first = np.argsort(-group_shares.sum(axis=1), kind="stable")
    for group in largest_first:
        # It goes to the fold that so far has the least of its classes. Among equals, that is the smallest fold.
        has_of_its_classes = fold_shares @ group_shares[group]
        fold_sizes = fold_shares.sum(axis=1)
        fold = np.lexsort([fold_sizes, has_of_its_classes])[0]
        fold_of_group[group] = fold
        fold_shares[fold] += group_shares[group]
    return fold_of_group[groups]


def fold_indices(whole: Survey, folds: int) -> list[tuple[Ints, Ints]]:
    """For each fold, the indices of the patches to train on and of those held out. Each patch is held out once."""
    labels = whole.patches.truth
    if whole.patches.slides is None:
        # Grouping by digest keeps copies together, and makes the folds independent of the files' names and order.
        names, groups = np.unique(whole.digests, return_inverse=True)
        unit = "distinct patches"
    else:
        names, groups = np.unique(whole.patches.slides.astype(str), return_inverse=True)
        unit = "slides"
    if len(names) < folds:
        raise InputError(f"{folds} folds need {folds} {unit} to train on, and there are {len(names)}. Ask for fewer.")
    fold_of_patch = deal_folds(labels, groups, folds)
    indices: list[tuple[Ints, Ints]] = []
    for fold in range(folds):
        is_held_out = fold_of_patch == fold
        # By digest, because two slides can hold the same blank patch.
        is_trained_on = ~np.isin(whole.digests, whole.digests[is_held_out])
        if len(np.unique(labels[is_trained_on])) < 2:
            raise InputError(f"Without fold {fold + 1}, one class is left to train on. Each class needs more {unit}.")
        indices.append((np.flatnonzero(is_trained_on), np.flatnonzero(is_held_out)))
    return indices
