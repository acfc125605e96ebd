"""The large model here is a map of scores, so that what it would find alone is known."""

import numpy as np
import pytest
from scipy import ndimage

from sentinode.formats.slide import Grid, LesionRule
from sentinode.serve.slides.scoring.inquiry import Inquiry
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.lesions import interpret

SIDE = 150
GRID = Grid(
    rows=SIDE,
    columns=SIDE,
    first_centre_level0=(48, 48),
    step_level0=(32, 32),
    spacing_um=(0.972, 0.972),
    bounds_level0=(0, 0, 5000, 5000),
)
NOTHING = np.zeros((SIDE, SIDE), bool)


def disc(row, column, radius):
    rows, columns = np.indices(NOTHING.shape)
    return np.hypot(rows - row, columns - column) <= radius


def odds_of(tumour, seed=0):
    return (np.where(tumour, 4, -4) + np.random.default_rng(seed).normal(0, 1, tumour.shape)).astype(np.float32)


def inquire(screen, model, unjudged=NOTHING, seed=0):
    inquiry = Inquiry(ScoreMap(GRID, screen), unjudged, np.random.default_rng(seed))
    while (windows := inquiry.next_windows()).any():
        assert not (windows & inquiry.asked).any()
        inquiry.record(windows, model[windows])
    return inquiry


def sizes(odds):
    return [lesion.diameter_mm for lesion in interpret(ScoreMap(GRID, odds), LesionRule(threshold=0.75)).lesions]


@pytest.mark.parametrize("seed", range(5))
def test_ragged_lesions_measure_as_they_do_alone(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=NOTHING.shape), 4)
    model = odds_of(field > 1.2 * field.std(), seed)
    # The screen sees them smaller, and a little to one side.
    screen = odds_of(np.roll(field > 1.3 * field.std(), 1, axis=0), seed + 1)
    inquiry = inquire(screen, model)
    assert len(sizes(model)) > 5 and inquiry.asked.mean() < 1 / 3
    assert sizes(inquiry.scores().odds) == pytest.approx(sizes(model), abs=0.02)


def test_a_large_interior_is_only_probed_and_a_lesion_in_its_hole_is_its_own():
    tumour = (disc(75, 75, 60) & ~disc(75, 75, 15)) | disc(75, 75, 5)
    inquiry = inquire(odds_of(disc(75, 75, 60), 1), odds_of(tumour))
    assert sizes(inquiry.scores().odds) == pytest.approx(sizes(odds_of(tumour)), abs=0.01)
    assert inquiry.asked[disc(75, 75, 55) & ~disc(75, 75, 20)].mean() < 0.15 and not inquiry.is_widened


def test_a_strand_is_followed_into_what_the_screen_cleared():
    tumour = disc(30, 30, 6)
    tumour[29:32, 30:120] = True
    [size] = sizes(inquire(odds_of(disc(30, 30, 6)), odds_of(tumour)).scores().odds)
    assert size == pytest.approx(sizes(odds_of(tumour))[0], abs=0.01) and size > 2.5


def test_the_screens_false_alarm_is_overruled_by_probes():
    inquiry = inquire(odds_of(disc(75, 75, 30)), odds_of(NOTHING))
    assert np.max(inquiry.scores().odds) < 0 and inquiry.asked.mean() < 0.03 and not inquiry.is_widened


@pytest.mark.parametrize("seed", range(5))
def test_the_sample_meets_a_lesion_that_the_screen_missed_and_the_wider_look_finds_the_small_ones(seed):
    model = odds_of(disc(40, 40, 7) | disc(100, 20, 3) | disc(120, 130, 3))
    inquiry = inquire(odds_of(NOTHING), model, seed=seed)
    assert inquiry.is_widened and len(sizes(model)) == 3
    assert sizes(inquiry.scores().odds) == pytest.approx(sizes(model), abs=0.02)


def test_what_the_screen_could_not_judge_is_all_asked_and_what_the_model_cannot_is_not_estimated():
    screen, model = odds_of(disc(100, 100, 20)), odds_of(disc(30, 30, 6))
    screen[disc(30, 30, 10)] = model[disc(100, 100, 10)] = np.nan
    inquiry = inquire(screen, model, unjudged=disc(30, 30, 10))
    odds = inquiry.scores().odds
    assert inquiry.asked[disc(30, 30, 10)].all() and len(sizes(odds)) == 1
    np.testing.assert_array_equal(np.isnan(odds), disc(100, 100, 10))
