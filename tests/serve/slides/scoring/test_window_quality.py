import numpy as np
import pytest

from sentinode.images import PatchShape
from sentinode.quality.judging import Quality
from sentinode.serve.slides.scoring.window_quality import judge_windows
from tests import made_artefacts as made
from tests.core.quality.test_judging import LIMITS, TISSUE, qualities

# Two patches of each, side by side: sharp, blurred, glass and inked.
KINDS = [
    TISSUE[:2],
    made.gaussian_blur(TISSUE[2:4], 3),
    made.glass(240, 2),
    made.under_pen(TISSUE[4:6], (60, 180, 130)),
]
REGION = np.hstack([np.vstack(pair) for pair in KINDS])


def test_each_window_gets_the_quality_of_what_it_lies_on():
    found = judge_windows(REGION, np.array([40, 0, 96, 7]), np.arange(4) * 96, PatchShape(96, 96), LIMITS)
    assert found.dtype == np.uint8
    assert found.tolist() == [Quality.OK, Quality.BLURRED, Quality.BACKGROUND, Quality.INK]


@pytest.mark.parametrize(("height", "width", "stride"), [(96, 96, 32), (96, 96, 16), (90, 100, 37), (28, 28, 50)])
def test_a_window_is_judged_as_its_pixels_are_as_a_patch(height, width, stride):
    region = REGION[:, 3:]
    tops, lefts = np.mgrid[: len(region) - height + 1 : stride, : region.shape[1] - width + 1 : stride].reshape(2, -1)
    patches = np.stack([region[top : top + height, left : left + width] for top, left in zip(tops, lefts, strict=True)])
    found = judge_windows(region, tops, lefts, PatchShape(height, width), LIMITS)
    assert found.tolist() == qualities(patches).tolist()
    assert len(set(found.tolist())) >= 3


def test_no_windows():
    assert len(judge_windows(REGION, np.empty(0, int), np.empty(0, int), PatchShape(96, 96), LIMITS)) == 0
