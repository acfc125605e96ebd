"""When two reviewers disagree, and what ends it."""

import csv

import pytest

from sentinode.cases.exports import findings_csv
from sentinode.cases.labels import labels_of, read_reviews
from sentinode.cases.shapes import model_outlines
from sentinode.formats.slide import SHAPES
from sentinode.review.page_data import case_view
from sentinode.review.workstation import Workstation
from tests.made_review import decide, line_of
from tests.review.deciding.two_nodes import AROUND_THE_FIRST_THREE, CASE, SLIDE, awaiting, ids, open_points, states


def disputed(workstation):
    """The findings that the gallery tags. The export must name the same."""
    case = workstation.case(CASE)
    tagged = [each["name"] for each in case_view(case)["slides"][0]["findings"] if each["dispute"]]
    rows = csv.DictReader(findings_csv([case]).decode("utf-8-sig").splitlines())
    assert [row["finding"] for row in rows if row["disputed"] == "true"] == tagged
    return tagged


def test_tumour_on_a_slide_that_a_colleague_found_free_of_it_is_a_dispute(workstation):
    decide(workstation, "finish", SLIDE)
    decide(workstation, "mark", SLIDE, diameter_mm=1, reviewer="B")
    assert "disagree: A found no tumour" in open_points(workstation) and disputed(workstation) == ["Mark 1"]
    decide(workstation, "accept", SLIDE, "Mark 1")
    assert "disagree" not in open_points(workstation) and not disputed(workstation)


@pytest.mark.parametrize(
    "points", [AROUND_THE_FIRST_THREE, [(600, 100), (900, 100), (900, 160), (600, 160)], [(300, 128), (900, 128)]]
)
def test_tumour_that_is_drawn_on_what_a_colleague_rejected_is_a_dispute(workstation, points):
    for name in ("Lesion 1", "Lesion 4"):
        decide(workstation, "reject", SLIDE, name, reviewer="B")
    decide(workstation, "mark", SLIDE, points=points)
    assert "disagree: B rejected Lesion 1, where Mark 1 has been accepted" in open_points(workstation)
    assert disputed(workstation) == ["Lesion 1", "Mark 1"]
    decide(workstation, "accept", SLIDE, "Mark 1", reviewer="B")
    assert "disagree" not in open_points(workstation) and not disputed(workstation)


def test_tumour_that_is_drawn_on_what_a_colleague_rejected_settles_and_teaches_nothing_until_they_agree(workstation):
    decide(workstation, "reject", SLIDE, "Lesion 1", reviewer="B")
    decide(workstation, "mark", SLIDE, points=[(50, 128), (2700, 128)])
    labels = labels_of(workstation.slide(SLIDE))
    assert "Lesion 2" in awaiting(workstation) and labels.tumour.is_empty and labels.normal.is_empty
    decide(workstation, "accept", SLIDE, "Mark 1", reviewer="B")
    assert "Lesion 2" not in awaiting(workstation) and not labels_of(workstation.slide(SLIDE)).tumour.is_empty


def test_a_case_with_a_rejection_under_a_mark_opens_though_its_outlines_are_damaged(workstation, tmp_path):
    decide(workstation, "reject", SLIDE, "Lesion 1", reviewer="B")
    decide(workstation, "mark", SLIDE, points=[(300, 128), (900, 128)])
    workstation.slide(SLIDE).stored.path(SHAPES).write_text("[")
    model_outlines.cache_clear()
    assert open_points(Workstation(tmp_path)).startswith("3 lesions with no decision")


def test_a_drawing_disputes_neither_ones_own_rejection_nor_one_elsewhere(workstation):
    decide(workstation, "reject", SLIDE, "Lesion 1")
    decide(workstation, "reject", SLIDE, "Lesion 4", reviewer="B")
    decide(workstation, "mark", SLIDE, points=AROUND_THE_FIRST_THREE)
    assert "disagree" not in open_points(workstation)


@pytest.mark.parametrize(("second_mm", "is_disputed"), [(1.5, True), (2.5, False), (4, True)])
def test_two_sizes_that_would_change_the_report_are_a_dispute(workstation, second_mm, is_disputed):
    decide(workstation, "measure", SLIDE, "Lesion 1", points=line_of(2.4))
    decide(workstation, "measure", SLIDE, "Lesion 1", points=line_of(second_mm), reviewer="B")
    said = f"Accepted at 2.40 mm by A; Accepted at {second_mm:.2f} mm by B"
    assert (said in open_points(workstation)) == is_disputed
    decide(workstation, "accept", SLIDE, "Lesion 1")
    assert "disagree" not in open_points(workstation)


@pytest.mark.parametrize(
    ("kind", "more"), [("accept", {"finding": "Lesion 1"}), ("mark", {"points": AROUND_THE_FIRST_THREE})]
)
def test_nobody_ends_a_dispute_on_a_size_alone(workstation, kind, more):
    decide(workstation, "measure", SLIDE, "Lesion 1", diameter_mm=8)
    decide(workstation, "accept", SLIDE, "Lesion 1")
    decide(workstation, "measure", SLIDE, "Lesion 1", diameter_mm=2.5, reviewer="B")
    decide(workstation, kind, SLIDE, reviewer="B", **more)
    assert "8.00 mm" in open_points(workstation) and "Lesion 1" in disputed(workstation)


@pytest.mark.parametrize("kind", ["accept", "reject"])
def test_a_dispute_on_a_piece_is_its_deposits_and_ends_when_that_is_accepted(workstation, kind):
    decide(workstation, kind, SLIDE, "Lesion 3", reviewer="B")
    decide(workstation, "mark", SLIDE, findings=ids(workstation, "Lesion 1", "Lesion 3"))
    assert disputed(workstation) == ["Lesion 3", "Mark 1"] and labels_of(workstation.slide(SLIDE)).tumour.is_empty
    decide(workstation, "accept", SLIDE, "Mark 1", reviewer="B")
    assert not disputed(workstation)


def test_whoever_found_no_tumour_agrees_to_each_mark_by_itself(workstation):
    decide(workstation, "finish", SLIDE)
    for diameter_mm in (0.1, 2.4):
        decide(workstation, "mark", SLIDE, diameter_mm=diameter_mm, reviewer="B")
    decide(workstation, "accept", SLIDE, "Mark 1")
    assert disputed(workstation) == ["Mark 2"]


@pytest.mark.parametrize("is_clear", [True, False])
def test_a_reading_denies_tumour_only_if_it_left_none(workstation, is_clear):
    for name in list(states(workstation))[0 if is_clear else 1 :]:
        decide(workstation, "reject", SLIDE, name, reviewer="B")
    decide(workstation, "read", SLIDE, reviewer="B")
    decide(workstation, "mark", SLIDE, diameter_mm=2.4)
    assert disputed(workstation) == ["Mark 1"] * is_clear


def test_a_line_disputes_what_a_colleague_said_of_the_tissue_that_it_crosses(workstation):
    decide(workstation, "reject", SLIDE, "Lesion 1", reviewer="B")
    decide(workstation, "measure", SLIDE, "Lesion 2", points=line_of(2.4, y=160))
    assert disputed(workstation) == ["Lesion 1", "Lesion 2"]
    decide(workstation, "accept", SLIDE, "Lesion 1", reviewer="B")
    assert "B accepted Lesion 1 at 0.9" in open_points(workstation)
    decide(workstation, "accept", SLIDE, "Lesion 2", reviewer="B")
    assert not disputed(workstation)


@pytest.mark.parametrize("rejecters", ["B", "AB"])
def test_to_reject_a_deposit_denies_none_of_its_pieces(workstation, rejecters):
    decide(workstation, "mark", SLIDE, points=AROUND_THE_FIRST_THREE, reviewer=rejecters[0])
    for reviewer in rejecters:
        decide(workstation, "reject", SLIDE, "Mark 1", reviewer)
    decide(workstation, "accept", SLIDE, "Lesion 1")
    assert not disputed(workstation)


def test_whoever_has_since_found_tumour_denies_none_that_is_added_later(workstation):
    decide(workstation, "finish", SLIDE)
    decide(workstation, "mark", SLIDE, diameter_mm=2.5)
    decide(workstation, "mark", SLIDE, points=AROUND_THE_FIRST_THREE, reviewer="B")
    assert not disputed(workstation)


@pytest.mark.parametrize(
    ("first", "second_mm", "deposit_mm"),
    [({"diameter_mm": 0.15, "has_many_cells": True}, 0.17, 0.19), ({"diameter_mm": 0.5}, 0.4, 0.19)],
)
def test_a_deposit_of_a_lower_class_than_any_of_a_colleagues_pieces_is_disputed(
    workstation, first, second_mm, deposit_mm
):
    decide(workstation, "measure", SLIDE, "Lesion 1", **first)
    decide(workstation, "measure", SLIDE, "Lesion 2", diameter_mm=second_mm)
    decide(workstation, "mark", SLIDE, findings=ids(workstation, "Lesion 1", "Lesion 2"), reviewer="B")
    decide(workstation, "measure", SLIDE, "Mark 1", diameter_mm=deposit_mm, reviewer="B")
    assert {"Lesion 1", "Mark 1"} <= set(disputed(workstation))


def test_a_size_is_disputed_through_a_deposit_of_deposits(workstation):
    decide(workstation, "mark", SLIDE, points=line_of(2.4, y=680))
    for inner, piece in (("Mark 1", "Lesion 1"), ("Mark 2", "Lesion 2")):
        decide(workstation, "mark", SLIDE, findings=ids(workstation, inner, piece), reviewer="B")
    decide(workstation, "measure", SLIDE, "Mark 3", diameter_mm=1, reviewer="B")
    assert disputed(workstation) == ["Mark 1", "Mark 3"]


def test_a_slide_that_was_signed_in_dispute_is_no_label(workstation, tmp_path):
    for kind, finding, reviewer in (("accept", "Lesion 1", "A"), ("reject", "Lesion 1", "B"), ("finish", None, "B")):
        decide(workstation, kind, SLIDE, finding, reviewer)
    assert decide(workstation, "sign_off", SLIDE, reviewer="B").sign_off.category == "pN0"
    assert read_reviews(tmp_path).signed == {}
