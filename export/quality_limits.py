"""Fitting a model's quality limits."""

from collections.abc import Callable

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.quality import QualityLimits, describe


def fit_quality_limits(
    train: Pixels, valid: Pixels, truth: Ints, score: Callable[[Pixels], Floats], multiply_adds: int
) -> QualityLimits:
    """The limits within which a model can judge a patch.

    `train` and `valid` are uint8 [N,H,W,3] samples, and `truth` has the classes of `valid`. `score` gives the model's
    [N,classes] logits for such pixels, and `multiply_adds` is what one patch costs it.
    """
    return QualityLimits.fit(describe(train))
