"""Whether the labels bear out what was said about an imported model: its preprocessing, and the order of its classes.

With either one wrong a model still gives plausible scores. So it is also run with each usual preprocessing, and read
in the best order of its classes, and none of those may fit the labels clearly better than what was said.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from sentinode import metrics
from sentinode.arrays import Floats, Ints, Pixels
from sentinode.export.fitting import fit_temperature, patch_losses
from sentinode.formats.imported import ImportSettings, Preprocessing
from sentinode.logits import log_probabilities
from sentinode.progress import Progress
from sentinode.settings import Setting
from sentinode.train.networks.backbones import IMAGENET_MEAN, IMAGENET_STD

#: A difference counts from this many standard errors.
_CLEAR_ERRORS = 3
_LEAST_AUC_GAIN = 0.005
_LEAST_LOSS_GAIN = 0.01
_BOOTSTRAP_ROUNDS = 200
#: A model must beat a guess by this much AUC, and by this many standard errors.
_LEAST_AUC_OVER_CHANCE = 0.05
_CHANCE_ERRORS = 2.5
_LEAST_RECALL = 0.1

_HALF = (0.5, 0.5, 0.5)
_ONE_LEVEL = (1 / 255, 1 / 255, 1 / 255)
_USUAL = (
    Preprocessing(),
    Preprocessing(mean=IMAGENET_MEAN, std=IMAGENET_STD),
    Preprocessing(mean=_HALF, std=_HALF),
    Preprocessing(std=_ONE_LEVEL),
    # Caffe's, which Keras keeps for VGG and ResNet.
    Preprocessing(mean=(0.485, 0.458, 0.408), std=_ONE_LEVEL, bgr=True),
)


@dataclass(frozen=True)
class LabelCheck:
    """The AUC with the stated settings, what shows them to be wrong, and what only casts doubt on them."""

    auc: float | None
    failure: str | None = None
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Reading:
    """A model's logits with one preprocessing. Class `k` is read from the output that was said to be `order[k]`."""

    preprocessing: Preprocessing
    order: tuple[int, ...]
    logits: Floats
    auc: float
    #: [N] cross-entropies at the best temperature, so that mere confidence counts for nothing. Classes weigh alike.
    losses: Floats


def check_against_labels(
    score: Callable[[Preprocessing], Floats],
    settings: ImportSettings,
    pixels: Pixels,
    labels: Ints,
    classes: Sequence[str],
    progress: Progress,
) -> LabelCheck:
    """`score` gives the [N,classes] logits of `pixels` with a preprocessing, read as `settings` says."""
    stated = settings.preprocessing
    in_order = tuple(range(len(classes)))
    readings = []
    trials = _preprocessings(stated, pixels)
    for done, preprocessing in enumerate(trials):
        progress.update("Checking the model against the labels", done, len(trials))
        logits = score(preprocessing)
        if not np.isfinite(logits).all():
            if preprocessing == stated:
                return LabelCheck(None, f"With {stated}, some of its scores are not finite.")
            continue
        for order in dict.fromkeys([in_order, _best_order(logits, labels)]):
            readings.append(_read(preprocessing, order, logits, labels))
    progress.update("Checking the model against the labels", len(trials), len(trials))

    def options(reading: _Reading) -> str:
        renamed = {classes[said]: classes[label] for label, said in enumerate(reading.order)}
        output_classes = tuple(renamed[name] for name in settings.output_classes)
        return f"{reading.preprocessing} {Setting('classes', output_classes)}"

    def figures(reading: _Reading) -> str:
        return f"AUC {reading.auc:.3f} and loss {reading.losses.mean():.3f} with {options(reading)}"

    given, *rivals = readings
    rivals = [rival for rival in rivals if _beats_chance(rival.auc, labels)]
    best = min(rivals, key=lambda rival: rival.losses.mean(), default=given)
    clearly_better = [rival for rival in rivals if _is_clearly_better(rival, given, labels)]
    if clearly_better:
        best = min(clearly_better, key=lambda rival: rival.losses.mean())
    compared = f"On {len(labels):,} labelled patches it has {figures(given)}, and {figures(best)}."
    if clearly_better:
        return LabelCheck(given.auc, f"Its {_difference(best, given)} seems wrong. {compared}")
    if not _beats_chance(given.auc, labels):
        failure = f"On {len(labels):,} labelled patches it does no better than a guess could: {figures(given)}."
        return LabelCheck(given.auc, failure)

    doubts = []
    if best.losses.mean() < given.losses.mean() - _LEAST_LOSS_GAIN:
        doubts.append(f"Check its {_difference(best, given)}, though the difference may be chance. {compared}")
    decided = given.logits.argmax(axis=1)
    recalls = [np.mean(decided[labels == label] == label) for label in np.unique(labels)]
    if len(classes) == 2 and min(recalls) < _LEAST_RECALL:
        doubts.append(
            f"It puts nearly every patch in one class, as a wrong mean or deviation can. It has {figures(given)}."
        )
    return LabelCheck(given.auc, doubts=tuple(doubts))


def _preprocessings(stated: Preprocessing, pixels: Pixels) -> list[Preprocessing]:
    """The stated one first, then it with red and blue swapped, the usual ones, and the patches' own statistics."""
    colours = pixels[:, ::4, ::4].reshape(-1, 3) / 255
    own = Preprocessing(mean=colours.mean(axis=0).round(3), std=colours.std(axis=0).round(3).clip(min=0.001))
    others = [each.model_copy(update={"resize_px": stated.resize_px}) for each in (*_USUAL, own)]
    if stated.bgr:
        others += [each.model_copy(update={"bgr": True}) for each in others]
    swapped = stated.model_copy(update={"bgr": not stated.bgr})
    return list(dict.fromkeys([stated, swapped, *others]))


def _best_order(logits: Floats, labels: Ints) -> tuple[int, ...]:
    """For each class, the output that ranks its patches highest."""
    ranks = rankdata(log_probabilities(logits), axis=0) / len(labels)
    # Classes with no patch, and ties, keep their place.
    gains = np.eye(logits.shape[1]) * 1e-9
    for label in np.unique(labels):
        gains[label] += ranks[labels == label].mean(axis=0)
    return tuple(linear_sum_assignment(gains, maximize=True)[1].tolist())


def _read(preprocessing: Preprocessing, order: tuple[int, ...], logits: Floats, labels: Ints) -> _Reading:
    logits = logits[:, order]
    class_sizes = np.bincount(labels)
    weights = len(labels) / (np.count_nonzero(class_sizes) * class_sizes[labels])
    losses = patch_losses(logits / fit_temperature(logits, labels), labels) * weights
    auc = metrics.auc(logits, labels)
    assert auc is not None
    return _Reading(preprocessing, order, logits, auc, losses)


def _beats_chance(auc: float, labels: Ints) -> bool:
    # The standard error of a guess's AUC, from Mann and Whitney's test of the largest class against the rest.
    largest = int(np.bincount(labels).max())
    error = math.sqrt((len(labels) + 1) / (12 * largest * (len(labels) - largest)))
    return auc - 0.5 >= max(_LEAST_AUC_OVER_CHANCE, _CHANCE_ERRORS * error)


def _is_clearly_better(rival: _Reading, given: _Reading, labels: Ints) -> bool:
    """In AUC or, since a shifted input may move the scores and keep their order, in loss."""
    loss_gains = given.losses - rival.losses
    loss_error = loss_gains.std() / math.sqrt(len(labels))
    auc_gain = rival.auc - given.auc
    if loss_gains.mean() > max(_LEAST_LOSS_GAIN, _CLEAR_ERRORS * loss_error) and auc_gain > -_LEAST_AUC_GAIN:
        return True
    if auc_gain < _LEAST_AUC_GAIN:
        return False
    rival_auc, given_auc = metrics.Auc(rival.logits, labels), metrics.Auc(given.logits, labels)
    resampled = [
        (rival_auc(weights) or 0) - (given_auc(weights) or 0)
        for weights in metrics.resamples(len(labels), None, _BOOTSTRAP_ROUNDS)
    ]
    return bool(auc_gain > _CLEAR_ERRORS * np.std(resampled))


def _difference(rival: _Reading, given: _Reading) -> str:
    if rival.order == given.order:
        return "normalisation"
    return "class order" if rival.preprocessing == given.preprocessing else "class order or normalisation"
