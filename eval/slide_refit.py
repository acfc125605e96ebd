"""Fitting the lesion rule to a site's own slides."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import expit, logit

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.formats.slide import Grid, LesionRule
from sentinode.serve.slides.lesions import slide_probability, smoothed

_SMOOTHINGS_UM = (15.0, 30.0, 60.0)
_MIN_AREAS_MM2 = (0.004, 0.015, 0.03)


def slide_auc(probabilities: Sequence[float] | Floats, labels: Ints) -> float | None:
    """ROC AUC, or None where the slides are all of one kind. It depends on their order only."""
    return metrics.auc(np.column_stack([np.zeros(len(labels)), probabilities]), labels)


class Refit:
    """Takes in slides one at a time, and finds the smoothing and least area that rank them best."""

    def __init__(self, current: LesionRule) -> None:
        # The current pair comes first, so that it wins a tie.
        pairs = [(current.smoothing_um, current.min_area_mm2), *product(_SMOOTHINGS_UM, _MIN_AREAS_MM2)]
        self._scores: dict[tuple[float, float], list[float]] = {pair: [] for pair in pairs}

    def add(self, odds: Floats, grid: Grid) -> None:
        """Score a slide's [rows,columns] log-odds under every pair."""
        for (smoothing_um, min_area_mm2), scores in self._scores.items():
            scores.append(slide_probability(smoothed(odds, grid, smoothing_um), grid, min_area_mm2))

    def best(self, labels: Ints, specificity: float) -> tuple[LesionRule, list[float]]:
        """The rule under which `specificity` of the normal slides have no lesion, and the slides' scores under it."""
        pair = max(self._scores, key=lambda pair: slide_auc(self._scores[pair], labels) or 0)
        odds = logit(np.clip(self._scores[pair], 1e-12, 1 - 1e-12))
        normal = np.sort(odds[labels == 0])
        last_clear = normal[math.ceil(round(specificity * len(normal), 9)) - 1]
        # Half-way to the next slide leaves the most room on both sides.
        threshold = expit((last_clear + min(odds[odds > last_clear], default=last_clear + 1)) / 2)
        return LesionRule(threshold=threshold, smoothing_um=pair[0], min_area_mm2=pair[1]), self._scores[pair]
