"""Which windows of a slide's region the model can judge."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sentinode.arrays import Ints, Pixels
from sentinode.images import PatchShape
from sentinode.quality.appearance import CELL_PX, Appearance, describe_windows
from sentinode.quality.judging import Quality, QualityLimits, describe

#: A window's quality until all of its slide has been seen.
ONLY_HAEMATOXYLIN = 7
# In an immunostain, most windows have no eosin.
_MOST_WITHOUT_EOSIN = 0.15


def judge_windows(
    region: Pixels, tops: Ints, lefts: Ints, shape: PatchShape, limits: QualityLimits
) -> NDArray[np.uint8]:
    """[N] values of `Quality` or `ONLY_HAEMATOXYLIN`, for the windows with these corners in the uint8 [H,W,3] region.

    A window's quality depends on its own pixels alone, so it is the same at any stride, and as a patch.
    """
    if not len(tops):
        return np.empty(0, np.uint8)
    height, width, _ = shape
    if min(height, width) >= CELL_PX:
        return limits.qualities(describe_windows(region, tops, lefts, height, width), ONLY_HAEMATOXYLIN)
    windows = sliding_window_view(region, (height, width, 3))[tops, lefts, 0]
    return limits.qualities(Appearance(*describe(windows).T), ONLY_HAEMATOXYLIN)


def settle_stain(quality: NDArray[np.uint8]) -> None:
    """Among a slide's [N] qualities, pass the windows with only haematoxylin if the rest of the slide is H&E."""
    is_waiting = quality == ONLY_HAEMATOXYLIN
    is_rare = is_waiting.sum() <= _MOST_WITHOUT_EOSIN * (quality == Quality.OK).sum()
    quality[is_waiting] = Quality.OK if is_rare else Quality.UNUSUAL_COLOUR
