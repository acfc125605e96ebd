"""CAMELYON16's lesion scoring, on cases worked out by hand. Pixels are 1 um here."""

import numpy as np
import pytest
import shapely

from sentinode.eval.slide_evaluation.froc import Hits, TrueLesions, froc_curve, sensitivities
from sentinode.formats.slide import Lesion

MISSED = -np.inf


def hits(tumour, *detections):
    lesions = [Lesion(probability=p, x_level0=x, y_level0=y, area_mm2=1, diameter_mm=1) for p, x, y in detections]
    return TrueLesions(tumour, (1, 1)).hits(lesions)


def disc(x, diameter):
    return shapely.Point(x, 1000).buffer(diameter / 2)


def test_a_lesion_keeps_its_best_hit_and_reaches_37_um_further():
    assert hits(disc(1000, 600), (0.5, 1000, 1000), (0.7, 1325, 1000), (0.9, 1350, 1000), (0.2, 9, 9)) == (
        [0.7],
        [0.9, 0.2],
    )


def test_holes_are_filled_and_near_lesions_are_one():
    assert hits(disc(1000, 900) - disc(1000, 600), (0.6, 1000, 1000)) == ([0.6], [])
    assert hits(disc(1000, 400) | disc(1455, 400)) == ([MISSED], [])
    assert hits(disc(1000, 400) | disc(1495, 400)) == ([MISSED, MISSED], [])


def test_isolated_cells_count_neither_way():
    assert hits(disc(1000, 190), (0.9, 1000, 1000)) == ([], [])
    assert hits(disc(1000, 220), (0.9, 1000, 1000)) == ([0.9], [])


@pytest.mark.parametrize("spacing_um", [0.226, 0.243])
def test_the_limit_for_isolated_cells_is_as_many_pixels_on_both_of_the_challenges_scanners(spacing_um):
    """It is 35.4 pixels of level 5, or 1,132 of level 0, after some 280 of growth."""
    for diameter_px, counted in ((820, []), (880, [MISSED])):
        assert TrueLesions(disc(1000, diameter_px), (spacing_um, spacing_um)).hits([]).lesions == counted


def test_on_a_normal_slide_every_detection_is_false():
    assert hits(shapely.Polygon(), (0.9, 0, 0), (0.3, 700, 700)) == ([], [0.9, 0.3])


def test_the_score_is_the_mean_interpolated_sensitivity():
    slides = [Hits([0.9, 0.6, MISSED], [0.8]), Hits([0.3], [0.7, 0.3]), Hits([], [0.3] * 5), Hits([], [])]
    # From the top, as false positives on four slides and lesions found of four: (0, 1), (1, 1), (2, 1), (2, 2), (8, 3).
    assert sensitivities(froc_curve(slides)) == pytest.approx([1 / 4, 2 / 4, (2 + 1 / 3) / 4, 3 / 4, 3 / 4, 3 / 4])
    assert froc_curve([Hits([], [0.5])]) is None
