"""The temperature and the thresholds, fitted on validation logits."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from sentinode.arrays import Floats, Ints
from sentinode.errors import InputError
from sentinode.metrics import log_loss
from sentinode.scores import probabilities

# A validation set that separates perfectly, or not at all, would otherwise drive it to zero or infinity.
_TEMPERATURE_RANGE = (0.25, 20.0)
LESION_SPECIFICITY = 0.99


def fit_temperature(logits: Floats, labels: Ints) -> float:
    """The divisor of the logits that minimises cross-entropy."""
    wide = logits.astype(np.float64)
    found = minimize_scalar(lambda log: log_loss(wide / math.exp(log), labels), bounds=np.log(_TEMPERATURE_RANGE))
    return round(math.exp(found.x), 4)


def threshold_for_sensitivity(logits: Floats, labels: Ints, positive: int, sensitivity: float) -> float:
    """The highest threshold that finds at least this share of the positives."""
    found = np.sort(probabilities(logits)[labels == positive, positive])[::-1]
    if not len(found):
        raise InputError("The validation split has no positive patch, so no threshold can be fitted on it.")
    # Engines differ in the last digits, which must not move the deciding patch across.
    return float(found[math.ceil(round(sensitivity * len(found), 9)) - 1]) * (1 - 1e-4)


def lesion_threshold(logits: Floats, labels: Ints, positive: int) -> float | None:
    """The probability that few negatives reach. It is never under a half."""
    negatives = probabilities(logits)[labels != positive, positive]
    return max(0.5, float(np.quantile(negatives, LESION_SPECIFICITY))) if len(negatives) else None
