"""What is fitted on validation patches: here the temperature and the thresholds, and beside it the quality limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logit

from sentinode.arrays import Floats, Ints
from sentinode.errors import InputError, UsageError
from sentinode.logits import log_odds, log_probabilities, probabilities
from sentinode.metrics import log_loss
from sentinode.settings import Setting

# A validation set that separates perfectly, or not at all, would otherwise drive it to zero or infinity.
_TEMPERATURE_RANGE = (0.25, 20.0)
LESION_SPECIFICITY = 0.99


def fit_temperature(logits: Floats, labels: Ints) -> float:
    """The divisor of the logits that minimises cross-entropy."""
    wide = logits.astype(np.float64)

    def cost(log_temperature: float) -> float:
        return log_loss(wide / math.exp(log_temperature), labels)

    best = minimize_scalar(cost, bounds=np.log(_TEMPERATURE_RANGE)).x
    return round(math.exp(best), 4)


@dataclass(frozen=True)
class Calibration:
    """A divisor for the logits, and then an offset for each class."""

    temperature: float
    offsets: Floats

    def __call__(self, logits: Floats) -> Floats:
        return np.asarray(logits / self.temperature + self.offsets)


def fit_calibration(logits: Floats, labels: Ints) -> Calibration:
    """The calibration that minimises cross-entropy with every class weighted alike.

    A site's classes are in whatever proportion was convenient to label, and that must not move the scores.
    """

    def cost(values: Floats) -> float:
        """`values` are the logarithm of the temperature, and then the offsets."""
        calibrated = Calibration(math.exp(values[0]), values[1:])(logits)
        # A weak pull towards no change keeps the fit finite where the classes separate perfectly.
        return class_mean(patch_losses(calibrated, labels), labels) + float(values @ values) / len(labels)

    logits = logits.astype(np.float64)
    classes = logits.shape[1]
    bounds = [np.log(_TEMPERATURE_RANGE), *[(None, None)] * classes]
    best = minimize(cost, np.zeros(1 + classes), bounds=bounds).x
    return Calibration(round(math.exp(best[0]), 4), best[1:])


def keeping_hits(logits: Floats, old: Floats, positive: int, thresholds: Sequence[float]) -> Calibration:
    """The least offset that leaves tumour patches as high as `old` on average, with as many over each threshold."""
    new_odds = np.sort(log_odds(logits, positive))[::-1]
    old_odds = log_odds(old, positive)
    offset = float(old_odds.mean() - new_odds.mean())
    for bar in logit(thresholds):
        hits = int(np.sum(old_odds >= bar))
        if hits:
            offset = max(offset, float(bar - new_odds[hits - 1]) + 1e-4)
    return Calibration(1, offset * np.eye(2)[positive])


def patch_losses(logits: Floats, labels: Ints) -> Floats:
    """[N] cross-entropies."""
    return np.asarray(-log_probabilities(logits)[np.arange(len(labels)), labels])


def class_mean(values: Floats, labels: Ints, weights: Ints | None = None) -> float:
    """The mean over the classes of each one's mean value, with each patch counted `weights` times."""
    counted = np.ones(len(labels)) if weights is None else weights
    counts = np.bincount(labels, counted)
    sums = np.bincount(labels, counted * values)
    return float(np.mean(sums[counts > 0] / counts[counts > 0]))


def check_sensitivity(sensitivity: float | None, positive: int | None) -> None:
    """Raise unless a threshold can be fitted to `sensitivity`, or none is asked for."""
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise UsageError(f"{Setting('sensitivity')} is a share, above 0 and at most 1, such as 0.95.")
    if sensitivity is not None and positive is None:
        raise UsageError(f"{Setting('sensitivity')} needs a model with two classes.")


def patch_threshold(logits: Floats, labels: Ints, positive: int | None, sensitivity: float | None) -> float:
    """A half, unless a sensitivity is asked for."""
    if sensitivity is None or positive is None:
        return 0.5
    return threshold_for_sensitivity(logits, labels, positive, sensitivity)


def threshold_for_sensitivity(logits: Floats, labels: Ints, positive: int, sensitivity: float) -> float:
    """The highest threshold that finds at least this share of the positives."""
    highest_first = np.sort(probabilities(logits)[labels == positive, positive])[::-1]
    if not len(highest_first):
        raise InputError("The validation split has no positive patch, so no threshold can be fitted on it.")
    hits_needed = math.ceil(round(sensitivity * len(highest_first), 9))
    lowest_hit = float(highest_first[hits_needed - 1])
    # Engines differ in the last digits, which must not move that patch across.
    return lowest_hit * (1 - 1e-4)


def lesion_threshold(logits: Floats, labels: Ints, positive: int | None) -> float | None:
    """The probability that few negatives reach. It is never under a half."""
    if positive is None:
        return None
    negatives = probabilities(logits)[labels != positive, positive]
    if not len(negatives):
        return None
    return max(0.5, float(np.quantile(negatives, LESION_SPECIFICITY)))
