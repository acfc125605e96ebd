"""The lesion rule and the measuring of lesions, on maps whose answers are known."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from
from scipy.special import expit

from sentinode.formats.slide import Grid, LesionRule
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.lesions import interpret
from sentinode.slides.findings.outlines import INSET_UM, outline_of
from sentinode.slides.findings.spots import MAX_SUSPICIOUS_SPOTS, MIN_SPOTS, spot_outlines


def score_map(odds, step=100):
    """Cells of 100 px at 0.4 um, so 40 um."""
    geometry = {"first_centre_level0": (50, 50), "step_level0": (step, step), "spacing_um": (0.4, 0.4)}
    grid = Grid(rows=len(odds), columns=odds.shape[1], bounds_level0=(0, 0, 1, 1), **geometry)
    return ScoreMap(grid, np.array(odds, np.float32))


def findings_in(odds, threshold=0.9, smoothing_um=0, min_area_mm2=0):
    return interpret(
        score_map(odds), LesionRule(threshold=threshold, smoothing_um=smoothing_um, min_area_mm2=min_area_mm2)
    )


def cone(diameter_mm, side=80):
    """Log-odds as a disc of tumour gives them: they cross zero a little outside it. It is off the grid's centre."""
    rows, columns = np.mgrid[:side, :side] * 0.04
    return (diameter_mm / 2 + INSET_UM / 1000 - np.hypot(rows - 1.53, columns - 1.61)) * 30


@pytest.mark.parametrize(
    ("diameter_mm", "category"),
    [(0.18, "isolated_cells"), (0.22, "micrometastasis"), (1.98, "micrometastasis"), (2.02, "macrometastasis")],
)
def test_a_disc_is_measured_between_the_cells_and_classed(diameter_mm, category):
    [lesion] = findings_in(cone(diameter_mm)).lesions
    assert (lesion.diameter_mm, lesion.category) == (pytest.approx(diameter_mm, abs=0.005), category)
    assert lesion.area_mm2 == pytest.approx(np.pi * diameter_mm**2 / 4, rel=0.1)


def test_the_threshold_decides_what_is_a_lesion_and_never_its_size():
    odds = cone(0.5).clip(max=3)
    sizes = {findings_in(odds, threshold).lesions[0].diameter_mm for threshold in (0.2, 0.5, 0.8, 0.95)}
    strict = findings_in(odds, 0.96)
    assert not strict.lesions and strict.spots[0].kind == "suspicious"
    assert sizes == {strict.spots[0].diameter_mm}


def test_under_a_low_threshold_a_weak_place_is_a_lesion_of_one_cell():
    odds = np.full((9, 9), -5.0)
    odds[2:5, 2:5] = -0.5
    [lesion] = findings_in(odds, threshold=0.3).lesions
    assert (lesion.category, lesion.area_mm2) == ("isolated_cells", 0.0016)


def test_one_wild_window_is_no_lesion():
    odds = np.full((20, 20), -3.0)
    odds[10, 10] = 80
    assert len(findings_in(odds).lesions) == 1
    assert not findings_in(odds, smoothing_um=50).lesions and not findings_in(odds, min_area_mm2=0.002).lesions


def test_a_speck_is_no_spot_and_no_spot_is_of_no_size():
    odds = np.full((30, 30), -1.0)
    odds[5, 5] = 2
    odds[20, 20:22] = 1
    [spot] = [spot for spot in findings_in(odds).spots if spot.kind == "suspicious"]
    assert spot.y_level0 == 2050 and spot.diameter_mm >= 0.04


def test_near_neighbours_are_one_spot_with_the_size_of_the_largest():
    odds = np.full((30, 30), -4.0)
    odds[5:7, 5:7] = 2
    odds[5:7, 9:11] = 1.8
    odds[20:22, 20:22] = 1.9
    found = findings_in(odds)
    pair, single = found.spots[:2]
    assert found.spots_found == 2 and pair.diameter_mm == pytest.approx(single.diameter_mm, abs=0.01)
    assert [len(shapely.get_parts(shape)) for shape in spot_outlines(score_map(odds), found.spots)[:2]] == [2, 1]


def test_spots_past_the_list_are_counted():
    found = findings_in(np.tile(np.pad(np.full((2, 2), 2.0), 4, constant_values=-4), (12, 12)))
    assert (found.spots_found, len(found.spots)) == (144, MAX_SUSPICIOUS_SPOTS)


def test_sure_lymphocytes_among_tumour_do_not_hide_it():
    odds = np.full((20, 20), 2.0)
    odds[::3, ::3] = -30
    assert findings_in(odds, 0.75, smoothing_um=50).probability > 0.75


def test_a_crumb_of_tissue_is_no_lesion():
    found = findings_in(np.pad([[5.0, 5.0]], 5, constant_values=np.nan), 0.75, smoothing_um=50)
    assert not found.lesions and found.spots[0].kind == "suspicious"


def test_glass_neither_dilutes_the_tissue_nor_joins_its_outline():
    found = findings_in(np.pad(np.full((3, 4), 2.5), 2, constant_values=np.nan), smoothing_um=50)
    assert found.probability == pytest.approx(expit(2.5))
    assert found.lesions[0].probability == pytest.approx(expit(2.5))
    assert found.outlines[0].bounds == pytest.approx((200, 200, 600, 500))


def test_a_slide_with_nothing_high_still_has_ranked_spots_that_lie_apart():
    odds = np.random.default_rng(0).uniform(-6, -3, (30, 30))
    odds[4, 20] = -1
    spots = findings_in(odds).spots
    assert [spot.kind for spot in spots] == ["low"] * MIN_SPOTS
    assert (spots[0].x_level0, spots[0].y_level0, spots[0].probability) == (
        2050,
        450,
        pytest.approx(expit(-2.7), abs=0.03),
    )
    assert [spot.probability for spot in spots] == sorted((spot.probability for spot in spots), reverse=True)
    places = np.array([(spot.x_level0, spot.y_level0) for spot in spots])
    assert np.sort(np.linalg.norm(places[:, None] - places, axis=2))[:, 1].min() * 0.4 > 120


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    arrays(np.float32, (7, 9), elements=sampled_from([np.nan, -4, -1, 0, 1, 2.5, 5]), fill=sampled_from([np.nan, 3])),
    sampled_from([0.2, 0.6, 0.9]),
)
def test_outlines_are_valid_and_the_slides_score_says_whether_there_is_one(odds, threshold):
    found = findings_in(odds, threshold, min_area_mm2=0.004)
    assert all(outline.is_valid for outline in found.outlines)
    assert ((found.probability or 0) >= threshold) == bool(found.lesions)
    numbers = sorted(spot.lesion for spot in found.spots if spot.kind == "lesion")
    assert numbers == list(range(1, len(found.lesions) + 1))


@pytest.mark.parametrize(("side", "is_kept"), [(2, False), (6, True)])
def test_a_crumb_on_a_thread_does_not_lengthen_a_lesion_and_a_large_part_does(side, is_kept):
    odds = np.full((40, 50), -1.0)
    odds[5:20, 5:20] = 4
    odds[12, 20:35] = 0.01
    odds[13, 20:35] = -4
    odds[11 : 11 + side, 35 : 35 + side] = 4
    outline = outline_of(odds > 0, odds, (0, 0), score_map(odds).grid)
    assert (outline.bounds[2] > 3500) == is_kept


def test_a_lace_keeps_its_holes():
    odds = np.full((69, 69), 4.0)
    odds[5:65:3, 5:65:3] = -6
    [outline] = findings_in(odds).outlines
    assert len(outline.interiors) == 400 and outline.is_valid


def test_resampling_interpolates_and_leaves_glass_as_it_is():
    coarse = score_map(np.array([[0, 3, np.nan], [3, 6, np.nan]]), step=300)
    fine = coarse.resampled(score_map(np.zeros((4, 7))).grid).odds
    np.testing.assert_allclose(fine[:, :4], np.add.outer(range(4), range(4)), atol=1e-6)
    assert np.isnan(fine[:, 5:]).all()
