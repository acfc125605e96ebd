"""The ROC and precision-recall curves. scikit-learn has them too, but is slow to import."""

from typing import NamedTuple

import numpy as np

from sentinode.arrays import Floats, Mask


class Curves(NamedTuple):
    """[thresholds] each, from a threshold that calls nothing positive down to one that calls everything so."""

    #: One minus the specificity.
    false_alarm_rate: Floats
    #: Also called recall.
    sensitivity: Floats
    precision: Floats


def threshold_curves(scores: Floats, is_positive: Mask) -> Curves:
    """With each distinct one of the [N] scores as the threshold. Both classes must be present."""
    _, ranks = np.unique(-scores, return_inverse=True)
    called_positive = np.cumsum(np.bincount(ranks))
    true_positives = np.cumsum(np.bincount(ranks, weights=is_positive))
    false_positives = called_positive - true_positives
    return Curves(
        false_alarm_rate=np.insert(false_positives / np.sum(~is_positive), 0, 0),
        sensitivity=np.insert(true_positives / np.sum(is_positive), 0, 0),
        precision=np.insert(true_positives / called_positive, 0, 1),
    )
