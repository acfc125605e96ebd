import numpy as np
import pytest

from sentinode.export.fitting.quality_limits import fit_quality_limits
from sentinode.quality import judging as quality
from sentinode.quality.judging import Quality, QualityLimits
from tests import made_artefacts as made
from tests.core.quality.test_judging import kinds, qualities
from tests.made import drawn

# Drawn patches are softer than tissue. Every second pixel of them is as crisp.
PIXELS = drawn(96, seed=5, side=128)[0][:, ::2, ::2]
# Every patch is of class 1 or 0 by its place, which the made-up models below know.
TRUTH = np.arange(len(PIXELS)) % 2
LIGHT = 1_000_000


def detail(pixels):
    return np.abs(np.diff(pixels[..., 1].astype(np.float32))).mean() / pixels[..., 1].std()


def model_that_fails_at(sigma_px):
    """It is always right, until blur has taken this much detail. Then it finds no tumour."""
    least = detail(made.gaussian_blur(PIXELS, sigma_px))
    return lambda pixels: np.eye(2)[TRUTH * (detail(pixels) > least)]


def blurred_share(limits, sigma_px):
    return (qualities(made.gaussian_blur(PIXELS[:32], sigma_px), limits) == Quality.BLURRED).mean()


def test_the_focus_limit_follows_the_model():
    frail, tolerant = (
        fit_quality_limits(PIXELS, PIXELS, TRUTH, model_that_fails_at(sigma_px), LIGHT) for sigma_px in (1.2, 2.7)
    )
    assert blurred_share(frail, 1.7) > 0.9
    assert blurred_share(tolerant, 1.7) < 0.2
    assert blurred_share(tolerant, 3) > 0.9
    for limits in (frail, tolerant):
        assert QualityLimits.model_validate_json(limits.model_dump_json()) == limits
        assert (qualities(PIXELS, limits) == Quality.OK).mean() > 0.97
        assert kinds(made.under_pen(PIXELS[:4], made.PENS["green"]), limits) == {Quality.INK}


@pytest.mark.parametrize(("count", "multiply_adds"), [(20, LIGHT), (96, 10**11)])
def test_too_few_patches_or_too_heavy_a_network_get_defaults_untried(count, multiply_adds):
    limits = fit_quality_limits(PIXELS, PIXELS[:count], TRUTH[:count], pytest.fail, multiply_adds)
    assert limits.min_focus == quality.DEFAULT_MIN_FOCUS


def test_a_model_that_only_guesses_is_not_taken_for_a_tolerant_one():
    limits = fit_quality_limits(PIXELS, PIXELS, TRUTH, lambda pixels: np.zeros((len(pixels), 2)), LIGHT)
    assert limits.min_focus == quality.DEFAULT_MIN_FOCUS


@pytest.mark.parametrize(
    "pixels",
    [
        made.as_grey(PIXELS),
        made.as_ihc(PIXELS, 2),
        made.as_fluorescence(PIXELS),
        made.gaussian_blur(PIXELS, 3),
        np.random.default_rng(0).integers(0, 200, (96, 16, 16, 3), np.uint8),
        PIXELS[:1],
    ],
    ids=["grey", "ihc", "fluorescence", "soft", "noise", "one patch"],
)
def test_whatever_a_model_learned_from_is_ok_for_it(pixels):
    truth = TRUTH[: len(pixels)]
    limits = fit_quality_limits(pixels, pixels, truth, lambda _: np.eye(2)[truth], LIGHT)
    assert (qualities(pixels, limits) == Quality.OK).mean() > 0.97
    assert not limits.wrongly_grey(quality.describe(pixels)).any()
