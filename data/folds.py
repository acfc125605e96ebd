"""Folds for cross-validation, with no slide and no identical pixels on both sides of one."""

import numpy as np

from sentinode.arrays import Ints
from sentinode.data.survey import Survey
from sentinode.errors import InputError


def deal_folds(labels: Ints, groups: Ints, folds: int) -> Ints:
    """[N] fold numbers from 0, with the classes spread evenly. `groups` number, from 0, the sets that stay together."""
    classes = np.unique(labels, return_inverse=True)[1]
    shares = np.zeros((groups.max(initial=-1) + 1, classes.max(initial=-1) + 1))
    np.add.at(shares, (groups, classes), 1)
    shares /= shares.sum(axis=0)
    # The largest group goes first, each to the fold that so far has the least of its classes.
    held = np.zeros((folds, shares.shape[1]))
    fold_of = np.empty(len(shares), np.int64)
    for group in np.argsort(-shares.sum(axis=1), kind="stable"):
        fold_of[group] = np.lexsort([held.sum(axis=1), held @ shares[group]])[0]
        held[fold_of[group]] += shares[group]
    return fold_of[groups]


def fold_places(whole: Survey, folds: int) -> list[tuple[Ints, Ints]]:
    """For each fold, the places of the patches to train on and of those held out. Each patch is held out once."""
    labels, slides = whole.patches.truth, whole.patches.slides
    # Grouping by digest keeps copies together, and makes the folds independent of the files' names and order.
    names, groups = np.unique(whole.digests if slides is None else slides.astype(str), return_inverse=True)
    unit = "distinct patches" if slides is None else "slides"
    if len(names) < folds:
        raise InputError(f"{folds} folds need {folds} {unit} to train on, and there are {len(names)}. Ask for fewer.")
    fold_of = deal_folds(labels, groups, folds)
    places: list[tuple[Ints, Ints]] = []
    for fold in range(folds):
        held = fold_of == fold
        # Two slides can hold the same blank patch.
        trained = ~np.isin(whole.digests, whole.digests[held])
        if len(np.unique(labels[trained])) < 2:
            raise InputError(f"Without fold {fold + 1}, one class is left to train on. Each class needs more {unit}.")
        places.append((np.flatnonzero(trained), np.flatnonzero(held)))
    return places
