"""Calibrating `clear`, with a bound that needs no assumption about how scores are distributed.

The limit is the k-th lowest score among n cases with tumour. It keeps less than a share s of all such cases out of
`clear` only if fewer than k of the n fell among the lowest 1 - s, and the chance of that is binomial (Wilks's tolerance
limit). So k is the highest rank for which that chance is at most 5%.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

CONFIDENCE = 0.95


def lowest_by_case(scores: Sequence[float], cases: Sequence[str]) -> list[float]:
    """Each case's lowest score, in rising order. A case's slides are alike, so they count as one piece of evidence."""
    lowest: dict[str, float] = {}
    for score, case in zip(scores, cases, strict=True):
        lowest[case] = min(score, lowest.get(case, score))
    return sorted(lowest.values())


def rank_of_limit(cases: int, sensitivity: float) -> int:
    """Which of so many cases' scores is the limit, counting from 1 for the lowest. It is 0 if they are too few."""
    chances_of_failing = bdtr(np.arange(cases), cases, 1 - sensitivity)
    return int((chances_of_failing <= 1 - CONFIDENCE).sum())


def cases_needed(sensitivity: float) -> int:
    """The fewest cases with tumour that give a limit."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(sensitivity))


def sensitivity_in_reach(cases: int) -> float:
    """The highest sensitivity for which so many cases give a limit, rounded down to three decimals."""
    return math.floor(1000 * math.pow(1 - CONFIDENCE, 1 / cases)) / 1000 if cases else 0
