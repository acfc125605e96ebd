"""Figures of merit, from logits and labels."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Floats, Ints, Mask
from sentinode.logits import log_odds, log_probabilities, probabilities

_CALIBRATION_BINS = 15
_MOST_RESAMPLES = 2000
#: 95% of a normal distribution lies within this many deviations.
_Z_95 = 1.959964


class Auc:
    """ROC AUC, one class against the rest and averaged. It sorts once, so that each resample is linear."""

    def __init__(self, logits: Floats, labels: Ints) -> None:
        classes = np.unique(labels).tolist()
        if len(classes) < 2:
            classes = []
        elif logits.shape[1] == 2:
            # Both classes would give the same figure.
            classes = classes[1:]
        #: For each class: every patch's rank, with ties sharing one, and whether the patch is of that class.
        self._ranked: list[tuple[Ints, Mask]] = []
        for label in classes:
            _, ranks = np.unique(log_odds(logits, label), return_inverse=True)
            self._ranked.append((ranks, labels == label))
        self._count = len(labels)

    def __call__(self, weights: NDArray[Any] | None = None) -> float | None:
        """The AUC with each patch counted `weights` times, or None where only one class is present."""
        weights = np.ones(self._count) if weights is None else weights
        areas = []
        for ranks, is_positive in self._ranked:
            positives = np.bincount(ranks, weights * is_positive)
            negatives = np.bincount(ranks, weights) - positives
            pairs = positives.sum() * negatives.sum()
            if pairs:
                # A tie counts as half a win.
                negatives_beaten = np.cumsum(negatives) - negatives / 2
                areas.append((positives * negatives_beaten).sum() / pairs)
        return float(np.mean(areas)) if areas else None


def auc(logits: Floats, labels: Ints) -> float | None:
    """ROC AUC (macro, for many classes), or None where only one class is present."""
    return Auc(logits, labels)()


def resamples(count: int, slides: NDArray[Any] | None, rounds: int) -> Iterator[Ints]:
    """Bootstrap weights [count]. Whole slides are drawn where known, since their patches are alike."""
    unit = np.arange(count) if slides is None else np.unique(slides.astype(str), return_inverse=True)[1]
    units = int(unit.max()) + 1
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        yield np.bincount(rng.integers(units, size=units), minlength=units)[unit]


def auc_interval(
    logits: Floats, labels: Ints, slides: NDArray[Any] | None = None, minus: Floats | None = None
) -> tuple[float, float] | None:
    """The 95% bootstrap interval of the AUC, or of its lead over the logits `minus` on the same patches."""
    if slides is not None and len(set(slides)) < 2:
        return None
    ours = Auc(logits, labels)
    theirs = None if minus is None else Auc(minus, labels)
    rounds = int(np.clip(2e8 // logits.size, 200, _MOST_RESAMPLES))
    areas = []
    for weights in resamples(len(labels), slides, rounds):
        area = ours(weights)
        if area is not None and theirs is not None:
            area -= theirs(weights) or 0
        areas.append(area)
    return _middle_95(areas)


def _middle_95(resampled: Sequence[float | None]) -> tuple[float, float] | None:
    defined = [value for value in resampled if value is not None]
    if not defined:
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def confusion(labels: Ints, decided: Ints, classes: int) -> Ints:
    """Counts [true class, decided class]."""
    return np.bincount(labels * classes + decided, minlength=classes**2).reshape(classes, classes)


def recall(labels: Ints, decided: Ints, label: int | None = None) -> float | None:
    """The share of class `label` that was found. With no label, the mean share: balanced accuracy."""
    wanted = np.unique(labels) if label is None else np.intersect1d(labels, [label])
    shares = [np.mean(decided[labels == each] == each) for each in wanted]
    return float(np.mean(shares)) if shares else None


def share_interval(hits: int, total: int) -> tuple[float, float] | None:
    """Wilson's 95% interval of the share `hits / total`. Unlike a bootstrap's, it has a width at 0% and at 100%."""
    if not total:
        return None
    centre = (hits + _Z_95**2 / 2) / (total + _Z_95**2)
    spread = _Z_95 * math.sqrt(hits * (total - hits) / total + _Z_95**2 / 4) / (total + _Z_95**2)
    low = 0.0 if hits == 0 else centre - spread
    high = 1.0 if hits == total else centre + spread
    return low, high


def quadratic_kappa(labels: Ints, decided: Ints) -> float | None:
    """Cohen's kappa with quadratic weights, for grades numbered in order. None where both give one grade only."""
    if len({*labels.tolist(), *decided.tolist()}) < 2:
        return None
    observed = np.mean((labels - decided) ** 2)
    by_chance = labels.var() + decided.var() + (labels.mean() - decided.mean()) ** 2
    return float(1 - observed / by_chance)


def kappa_interval(labels: Ints, decided: Ints) -> tuple[float, float] | None:
    """The 95% bootstrap interval of `quadratic_kappa`."""
    if quadratic_kappa(labels, decided) is None:
        return None
    kappas = [
        quadratic_kappa(labels.repeat(weights), decided.repeat(weights))
        for weights in resamples(len(labels), None, _MOST_RESAMPLES)
    ]
    return _middle_95(kappas)


def log_loss(logits: Floats, labels: Ints) -> float:
    """Mean cross-entropy."""
    return float(-log_probabilities(logits)[np.arange(len(labels)), labels].mean())


def reliability(logits: Floats, labels: Ints, positive: int | None) -> tuple[Floats, Floats, Ints]:
    """Mean probability, observed frequency and count in each occupied bin of equal width.

    The probability is the positive class's or, where there is none, the likeliest class's.
    """
    claimed = logits.argmax(axis=1) if positive is None else np.full(len(labels), positive)
    stated = probabilities(logits)[np.arange(len(labels)), claimed]
    bins = np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    counts = np.bincount(bins)
    used = counts > 0
    mean_stated = np.bincount(bins, stated)[used] / counts[used]
    observed = np.bincount(bins, labels == claimed)[used] / counts[used]
    return mean_stated, observed, counts[used]


def calibration_error(logits: Floats, labels: Ints, positive: int | None) -> float:
    """Expected calibration error: the mean gap between stated probability and observed frequency."""
    stated, observed, counts = reliability(logits, labels, positive)
    return float(np.average(np.abs(stated - observed), weights=counts))
