import numpy as np
import pytest
from PIL import Image, ImageDraw

from sentinode.formats import bundle_migration
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import QUALITIES, ColourDrift, Quality, QualityLimits, describe
from tests import made_artefacts as made
from tests.made import drawn

_DRAWN, _ = drawn(36, seed=3)
# Those with the most nuclei, which are most like a lymph node.
TISSUE = _DRAWN[np.argsort(-_DRAWN[..., 0].std(axis=(1, 2)))[:12]]
# As release 0.1.0 stored them for `pcam-small`.
STORED = {
    "min_tissue": 0.01,
    "min_sharpness": 0.389,
    "colour_mean": (-0.211, -0.192, 1.332),
    "colour_whitening": ((24.3, 0, 0), (-11.1, 10.4, 0), (-2.19, 0.486, 4.85)),
    "max_colour_distance": 4.06,
    "min_purple": 0.113,
    "knows_grey": False,
}


def migrated(**changes):
    return QualityLimits(**bundle_migration.quality_limits(STORED | changes))


LIMITS = migrated()


def qualities(pixels, limits=LIMITS):
    return limits.qualities(Appearance(*describe(pixels).T))


def kinds(pixels, limits=LIMITS):
    return set(qualities(pixels, limits).tolist())


def windows(path, stride=32):
    pixels = np.asarray(Image.open(path).convert("RGB"))
    every = np.lib.stride_tricks.sliding_window_view(pixels, (96, 96, 3))
    return every[::stride, ::stride].reshape(-1, 96, 96, 3)


def test_sharp_tissue_is_ok_through_noise_jpeg_and_a_weaker_stain():
    for pixels in (TISSUE, made.noisy(TISSUE, 8), made.as_jpeg(TISSUE, 50), made.with_stain_times(TISSUE, 0.6)):
        assert kinds(pixels) == {Quality.OK}


@pytest.mark.parametrize(
    "blur",
    [
        lambda pixels: made.gaussian_blur(pixels, 2),
        lambda pixels: made.gaussian_blur(pixels, 5),
        lambda pixels: made.disc_blur(pixels, 4),
        lambda pixels: made.motion_blur(pixels, 15, 0),
        lambda pixels: made.motion_blur(pixels, 15, 55),
    ],
)
def test_blur_is_not_hidden_by_noise_or_jpeg(blur):
    blurred = blur(TISSUE[:6])
    for pixels in (blurred, made.noisy(blurred, 4), made.as_jpeg(blurred)):
        assert kinds(pixels) == {Quality.BLURRED}


def test_a_window_at_the_border_of_a_blurred_field_goes_the_way_of_its_centre():
    blurred = made.gaussian_blur(TISSUE, 3)
    assert kinds(np.concatenate([blurred[:, :, :64], TISSUE[:, :, 64:]], axis=2)) == {Quality.BLURRED}
    assert kinds(np.concatenate([blurred[:, :, :32], TISSUE[:, :, 32:]], axis=2)) == {Quality.OK}


@pytest.mark.parametrize(
    "colour", [(255, 255, 255), (225, 205, 225), (230, 225, 190), (190, 190, 190), (160, 160, 165)]
)
def test_glass_of_any_tint_is_background(colour):
    glass = made.glass(colour)
    for pixels in (glass, made.noisy(glass, 6), made.as_jpeg(made.noisy(glass, 4))):
        assert kinds(pixels) == {Quality.BACKGROUND}
        assert not LIMITS.wrongly_grey(describe(pixels)).any()


def test_a_bubble_is_background_but_a_few_cells_on_glass_are_not():
    bubble = Image.fromarray(made.glass(240)[0])
    ImageDraw.Draw(bubble).line([(30, 0), (60, 96)], (70, 70, 70), 4)
    assert kinds(np.asarray(bubble)[None]) == {Quality.BACKGROUND}
    cluster = made.glass(240, len(TISSUE))
    cluster[:, 34:62, 34:62] = TISSUE[:, 34:62, 34:62]
    assert kinds(cluster) == {Quality.OK}


@pytest.mark.parametrize("colour", made.PENS.values(), ids=made.PENS)
def test_pen_is_ink_on_glass_and_over_tissue(colour):
    assert kinds(made.noisy(made.glass(colour), 2)) == {Quality.INK}
    inked = made.under_pen(TISSUE, colour)
    assert kinds(inked) == {Quality.INK}
    assert {QUALITIES[number] for number in LIMITS.judge(describe(inked))} == {"unusual_colour"}


def test_other_stains_are_unusual():
    ihc = [made.as_ihc(TISSUE, dab) for dab in (0, 0.5, 2)]
    for pixels in (*ihc, made.as_grey(TISSUE), made.as_fluorescence(TISSUE)):
        assert kinds(pixels) == {Quality.UNUSUAL_COLOUR}


def test_an_old_bundle_of_another_stain_or_of_soft_pictures_keeps_its_own_pictures():
    brown = made.as_ihc(TISSUE, 2)
    colour_mean = describe(brown)[:, 2:5].mean(axis=0).tolist()
    assert kinds(brown, migrated(colour_mean=colour_mean)) == {Quality.OK}
    assert kinds(made.gaussian_blur(TISSUE, 2), migrated(min_sharpness=0.26)) == {Quality.OK}


def test_tinted_glass_does_not_switch_off_the_colour_warning():
    def warning(tissue):
        drift = ColourDrift(LIMITS)
        drift.add(describe(np.tile(tissue, (3, 1, 1, 1))))
        drift.add(describe(made.glass((215, 190, 212), 200)))
        return drift.warning()

    assert warning(TISSUE) is None
    assert "standard deviations" in str(warning(made.as_ihc(TISSUE, 0)))


@pytest.mark.parametrize("shape", [(0, 96, 96), (2, 1, 1), (2, 28, 28), (2, 20, 100), (70, 33, 47)])
def test_patches_of_any_size_have_finite_measures(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    for pixels in (noise, noise * 0, noise * 0 + 255):
        described = describe(pixels)
        assert len(described) == len(pixels)
        assert np.isfinite(described).all()


def test_real_sharp_tissue_is_ok(real_data):
    for path in (real_data / "tissue/five-hospitals").iterdir():
        assert kinds(windows(path)) == {Quality.OK}, path.name
    for path in (real_data / "tissue/regions").glob("*.jpg"):
        assert (qualities(windows(path, 64)) > Quality.BACKGROUND).mean() < 0.05, path.name


def test_real_glass_and_pen_have_no_window_that_is_ok(real_data):
    kinds_by_name = {path.stem: kinds(windows(path)) for path in (real_data / "tissue/artefacts").glob("no-tissue*")}
    assert all(Quality.OK not in each for each in kinds_by_name.values())
    assert kinds_by_name["no-tissue-line"] == kinds_by_name["no-tissue2"] == {Quality.BACKGROUND}
    assert Quality.INK in kinds_by_name["no-tissue-green-pen"] & kinds_by_name["no-tissue-red-pen"]
