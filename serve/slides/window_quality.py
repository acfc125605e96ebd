"""Which windows of a slide's region the model can judge."""

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Ints, Pixels
from sentinode.images import PatchShape
from sentinode.quality import QualityLimits, describe


def judge_windows(
    region: Pixels, tops: Ints, lefts: Ints, shape: PatchShape, limits: QualityLimits
) -> NDArray[np.uint8]:
    """[N] values of `Quality`, for the windows with these top-left corners in the uint8 [H,W,3] region."""
    if not len(tops):
        return np.empty(0, np.uint8)
    height, width = shape[:2]
    windows = np.stack([region[top : top + height, left : left + width] for top, left in zip(tops, lefts, strict=True)])
    return limits.judge(describe(windows)).astype(np.uint8)
