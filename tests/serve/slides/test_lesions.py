"""The lesion rule, on maps that are worked out by hand, and reading at any scale."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from
from PIL import Image
from scipy.special import expit

from sentinode.formats.slide import Grid, LesionRule
from sentinode.serve.slides.lesions import find_lesions, slide_probability, smoothed
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box, Slide
from tests.made_slides import write_slide


def grid_of(odds):
    """Cells of 100 px at 0.4 um, so 40 um."""
    geometry = {"first_centre_level0": (50, 50), "step_level0": (100, 100), "spacing_um": (0.4, 0.4)}
    return Grid(rows=len(odds), columns=odds.shape[1], bounds_level0=(0, 0, 1, 1), **geometry)


def lesions_in(odds, smoothing_um=0, min_area_mm2=0):
    rule = LesionRule(threshold=0.9, smoothing_um=smoothing_um, min_area_mm2=min_area_mm2)
    return find_lesions(smoothed(odds, grid_of(odds), smoothing_um), grid_of(odds), rule)


@pytest.mark.parametrize(
    ("height", "width", "diameter_mm", "category"),
    [
        (3, 4, 0.2, "isolated_cells"),
        (4, 4, 0.2263, "micrometastasis"),
        (30, 40, 2.0, "micrometastasis"),
        (1, 50, 2.0004, "macrometastasis"),
    ],
)
def test_a_rectangle_is_measured_and_classed(height, width, diameter_mm, category):
    odds = np.full((40, 60), -5, np.float32)
    odds[2 : 2 + height, 5 : 5 + width] = 3
    odds[2, 6] = 4
    [(lesion, outline)] = lesions_in(odds)
    assert (lesion.diameter_mm, lesion.category, lesion.x_level0, lesion.y_level0) == (diameter_mm, category, 650, 250)
    assert (lesion.area_mm2, lesion.probability) == pytest.approx((height * width * 0.0016, expit(4)))
    assert outline.bounds == (500, 200, 500 + 100 * width, 200 + 100 * height)


def test_a_lesion_needs_the_threshold_somewhere_and_reaches_beyond_it():
    odds = np.array([[3, 1, 1, 3, 0.5, 2, 2, 2, np.nan, 3]], np.float32)
    assert [outline.bounds[::2] for _, outline in lesions_in(odds)] == [(0, 400), (900, 1000)]


@pytest.mark.parametrize(
    ("cells", "odds_needed"), [(2, np.log(9)), (7, np.log(9)), (8, np.log(3)), (32, np.log(3) / 2)]
)
def test_four_times_the_area_needs_half_the_log_odds(cells, odds_needed):
    odds = np.full((1, cells), odds_needed, np.float32)
    assert lesions_in(odds + 0.01, min_area_mm2=0.0032) and not lesions_in(odds - 0.01, min_area_mm2=0.0032)
    assert slide_probability(odds, grid_of(odds), 0.0032) == pytest.approx(0.9)


def test_one_wild_window_is_no_lesion():
    odds = np.full((20, 20), -3, np.float32)
    odds[10, 10] = 80
    assert len(lesions_in(odds)) == 1
    assert not lesions_in(odds, smoothing_um=30) and not lesions_in(odds, min_area_mm2=0.002)


def test_glass_does_not_dilute_the_edge_of_the_tissue():
    odds = np.pad(np.full((3, 3), 2.5, np.float32), 2, constant_values=np.nan)
    np.testing.assert_allclose(smoothed(odds, grid_of(odds), 60)[2:5, 2:5], 2.5, rtol=1e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(np.float32, (7, 9), elements=sampled_from([np.nan, -4, -1, 2.5, 3, 5]), fill=sampled_from([np.nan, 3])))
def test_outlines_are_valid_and_the_slides_score_says_whether_there_is_one(odds):
    found = lesions_in(odds, min_area_mm2=0.004)
    assert all(outline.is_valid for _, outline in found)
    assert [outline.area * 0.16e-6 for _, outline in found] == pytest.approx([each.area_mm2 for each, _ in found])
    assert (slide_probability(smoothed(odds, grid_of(odds), 0), grid_of(odds), 0.004) >= 0.9) == bool(found)


def test_a_rescaled_plane_has_no_seams(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (400, 2600, 3), np.uint8)
    with Slide(write_slide(tmp_path / "noise.tif", pixels, levels=1), 0.46) as slide:
        plane = Plane(slide, 0.972)
        read, missed = plane.read(Box(7, 5, 1200, 180))
    box = np.array([7, 5, 1207, 185]) * 0.972 / 0.46
    expected = Image.fromarray(pixels).resize((1200, 180), Image.Resampling.HAMMING, tuple(box))
    assert plane.block < 1200 and not missed
    np.testing.assert_allclose(read.astype(int), np.asarray(expected), atol=1)
