"""Sizes and places on a slide where no x equals its y: not the spacing, the step, the corner or the sides."""

import numpy as np
import pytest
import shapely
from scipy.special import ndtr

from sentinode.formats.slide import Grid, LesionRule
from sentinode.serve.slides.scoring import second_look
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.lesions import interpret
from sentinode.slides.findings.outlines import INSET_UM
from sentinode.slides.findings.regions import Regions
from sentinode.slides.findings.spots import spot_outlines
from tests.made_slides import rectangle, write_qupath

#: Cells are 20 um wide and 30 um high.
GRID = Grid(
    rows=60,
    columns=150,
    first_centre_level0=(3000, 500),
    step_level0=(80, 60),
    spacing_um=(0.25, 0.5),
    bounds_level0=(2960, 470, 12000, 3600),
)
Y_UM, X_UM = np.mgrid[: GRID.rows, : GRID.columns] * np.reshape([30, 20], (2, 1, 1))
RULE = LesionRule(threshold=0.9, smoothing_um=0)
NO_LESIONS = LesionRule(threshold=0.999, smoothing_um=0)


def capsule(x_um, y_um, width_um, length_um=None):
    """The log-odds around tumour with round ends, lying along x. With no length, it is a disc."""
    half_straight = ((length_um or width_um) - width_um) / 2
    from_axis_um = np.hypot((np.abs(X_UM - x_um) - half_straight).clip(0), Y_UM - y_um)
    return (width_um / 2 + INSET_UM - from_axis_um) * 0.03


def scores_of(*tumours):
    return ScoreMap(GRID, np.max(tumours, axis=0).astype(np.float32))


def test_a_lesion_has_its_length_area_and_place_on_the_glass():
    found = interpret(scores_of(capsule(1500, 900, width_um=300, length_um=2100)), RULE)
    [lesion], [outline] = found.lesions, found.outlines
    assert (lesion.diameter_mm, lesion.category) == (pytest.approx(2.1, abs=0.01), "macrometastasis")
    assert lesion.area_mm2 == pytest.approx(1.8 * 0.3 + np.pi * 0.15**2, rel=0.03)
    corners_um = (np.reshape(outline.bounds, (2, 2)) - (3000, 500)) * (0.25, 0.5)
    np.testing.assert_allclose(corners_um, [[450, 750], [2550, 1050]], atol=5)


@pytest.mark.parametrize("beyond_edge_um", [X_UM - 1490, Y_UM - 885], ids=["x", "y"])
def test_smoothing_reaches_as_far_in_x_as_in_y(beyond_edge_um):
    means = scores_of(np.sign(beyond_edge_um) * 30).mean_probability(smoothing_um=100)
    np.testing.assert_allclose(means[15:45, 30:120], ndtr(beyond_edge_um / 100)[15:45, 30:120], atol=0.01)


def test_spots_in_one_field_are_one_with_the_largest_size_and_every_outline():
    beside = capsule(500, 600, 40) * 1.5, capsule(720, 600, 120) * 0.6
    above_each_other = capsule(2000, 600, 60), capsule(2000, 900, 60)
    scores = scores_of(*beside, *above_each_other)
    found = interpret(scores, NO_LESIONS)
    assert found.spots_found == 3
    pair = min(found.spots[:3], key=lambda spot: spot.x_level0)
    assert pair.diameter_mm == pytest.approx(0.12, abs=0.02)
    for spot, outline in zip(found.spots, spot_outlines(scores, found.spots), strict=True):
        assert outline.contains(shapely.Point(spot.x_level0, spot.y_level0))


def test_the_second_look_goes_to_both_ends_of_a_lesion():
    targets = list(second_look._targets(Regions(scores_of(capsule(1500, 900, width_um=60, length_um=2100)))))
    one_end, other_end = sorted(targets[1:3], key=lambda row_and_column: row_and_column[1])
    np.testing.assert_allclose([one_end, other_end], [(30, 21), (30, 129)], atol=1)


def test_an_annotation_counts_from_the_bounds_and_ends_with_the_slide(tmp_path):
    file = write_qupath(tmp_path / "a.geojson", ("Tumor", rectangle(11_000, 3000, 13_000, 4000)))
    assert Annotations(file).tumour(file, GRID.bounds_level0).bounds == (13_960, 3470, 14_960, 4070)
