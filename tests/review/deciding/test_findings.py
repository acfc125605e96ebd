"""Finishing a slide, one deposit from several findings, their sizes and their nodes."""

import numpy as np
import pytest

from sentinode.cases.actions import Action, ConflictError
from sentinode.cases.exports import cases_csv, findings_geojson
from sentinode.cases.labels import labels_of, read_reviews
from sentinode.errors import UsageError
from sentinode.review.worklist import select
from sentinode.review.workstation import Workstation
from tests.made_results import store_slide
from tests.made_review import action, decide, line_of
from tests.review.deciding.two_nodes import (
    AROUND_THE_FIRST_THREE,
    CASE,
    NODES,
    SLIDE,
    awaiting,
    ids,
    open_points,
    states,
)


def test_one_action_finishes_a_slide_and_one_undoes_it(workstation):
    before = states(workstation)
    finish = decide(workstation, "finish", SLIDE, findings=ids(workstation, "Lesion 1", "Lesion 2", "Lesion 3"))
    assert list(states(workstation).values()) == ["rejected"] * 3 + ["dismissed"] * 2
    assert (workstation.case(CASE).reviewed.text, workstation.slide(SLIDE).summary.verdict) == ("pN0", "clear")
    assert open_points(workstation) == "1 lesion dismissed without being seen."
    assert len(findings_geojson(workstation.slide(SLIDE))["features"]) == 5
    decide(workstation, "undo", SLIDE, undoes=finish.number)
    assert states(workstation) == before


def test_only_what_was_seen_on_a_slide_with_no_tumour_is_a_training_label(workstation):
    seen = ids(workstation, "Lesion 2")
    finish = decide(workstation, "finish", SLIDE, findings=seen)
    outlines = workstation.slide(SLIDE).stored.outlines
    assert labels_of(workstation.slide(SLIDE)).normal.equals(outlines[1])
    decide(workstation, "read", SLIDE)
    labels = labels_of(workstation.slide(SLIDE))
    assert labels.rest_is_normal and labels.may_be_tumour.contains(outlines[0])

    # Beside accepted tumour, the rest may well be tumour too.
    decide(workstation, "undo", SLIDE, undoes=finish.number)
    decide(workstation, "accept", SLIDE, "Lesion 1")
    decide(workstation, "finish", SLIDE, findings=ids(workstation, *states(workstation)))
    assert "dismissed" in states(workstation).values() and labels_of(workstation.slide(SLIDE)).normal.is_empty


def test_dismissing_the_rest_leaves_open_a_larger_lesion_and_that_of_another_node(workstation):
    decide(workstation, "accept", SLIDE, "Lesion 2")
    decide(workstation, "finish", SLIDE, findings=ids(workstation, *states(workstation)))
    decide(workstation, "read", SLIDE)
    assert awaiting(workstation) == ["Lesion 1", "Lesion 4"]
    assert workstation.case(CASE).reviewed.stage.positive_nodes == 2


@pytest.mark.parametrize(
    ("kind", "more", "comes_back"),
    [
        ("reject", {"finding": "Lesion 1"}, True),
        ("measure", {"finding": "Lesion 1", "diameter_mm": 0.5}, True),
        ("measure", {"finding": "Lesion 1", "diameter_mm": 2.6}, False),
        ("nodes", {"names": ["A", "B", "C"]}, True),
        ("nodes", {"names": ["A", "B"]}, False),
    ],
)
def test_a_lesion_beside_a_larger_one_is_asked_about_again_once_it_may_matter(workstation, kind, more, comes_back):
    decide(workstation, "reject", SLIDE, "Lesion 4")
    decide(workstation, "accept", SLIDE, "Lesion 1")
    decide(workstation, "finish", SLIDE)
    assert not open_points(workstation)
    decide(workstation, kind, SLIDE, **more)
    assert ("Lesion 2" in awaiting(workstation)) == comes_back


def test_spots_that_were_dismissed_beside_tumour_come_back_once_it_has_gone(workstation):
    decide(workstation, "accept", SLIDE, "Lesion 1")
    decide(workstation, "finish", SLIDE)
    for number in (1, 2, 3, 4):
        assert "dismissed" in states(workstation).values()
        decide(workstation, "reject", SLIDE, f"Lesion {number}")
    assert open_points(workstation) == "1 suspicious spot with no decision, not counted."


def test_one_action_finishes_a_slide_whose_accepted_tumour_was_taken_back(workstation):
    for kind, finding in (("accept", "Lesion 1"), ("finish", None), ("reject", "Lesion 1"), ("finish", None)):
        decide(workstation, kind, SLIDE, finding)
    assert not awaiting(workstation) and workstation.slide(SLIDE).summary.verdict == "clear"


def test_a_level_is_not_called_free_of_the_tumour_that_was_accepted_on_another(tmp_path):
    scores = np.full((20, 200), 0.01)
    scores[2:6, 2:90] = 0.99
    for name in ("A1", "A2"):
        store_slide(tmp_path, name, scores, nodes=NODES[:1], case=CASE, node="A")
    workstation = Workstation(tmp_path)
    decide(workstation, "accept", "A1", "Lesion 1")
    decide(workstation, "finish", "A2", findings=[each.finding.id for each in workstation.slide("A2").findings])
    assert labels_of(workstation.slide("A2")).normal.is_empty
    decide(workstation, "measure", "A1", "Lesion 1", diameter_mm=1.5)
    assert awaiting(workstation, "A2") == ["Lesion 1"]


@pytest.mark.parametrize("node", ["A", None])
def test_tumour_on_an_immunostain_is_an_open_point_until_its_node_is_known(workstation, tmp_path, node):
    store_slide(tmp_path, "CK", np.full((20, 200), 0.01))
    workstation.refresh()
    decide(workstation, "assign", "CK", place={"case": CASE, "node": node, "stain": "CK"})
    decide(workstation, "read", "CK")
    decide(workstation, "nodes", SLIDE, names=["A", "B"])
    decide(workstation, "mark", "CK", diameter_mm=2.4)
    assert "is a guess" in open_points(workstation) and {"Lesion 1", "Lesion 4"} < set(awaiting(workstation))
    decide(workstation, "nodes", "CK", names=["B"])
    stage = workstation.case(CASE).reviewed.stage
    assert (stage.nodes, stage.macrometastasis_nodes, stage.micrometastasis_nodes) == (2, 1, 1)
    assert "is a guess" not in open_points(workstation) and "Lesion 4" not in awaiting(workstation)


def test_naming_a_stains_node_moves_no_name_that_was_proposed_on_its_h_and_e(workstation, tmp_path):
    store_slide(tmp_path, "CK", np.full((20, 200), 0.01))
    workstation.refresh()
    decide(workstation, "assign", "CK", place={"case": CASE, "node": "A", "stain": "CK"})
    decide(workstation, "nodes", "CK", names=["a (2)"])
    assert workstation.case(CASE).nodes.on_slide[SLIDE].names == ("A", "a (2)")


def test_a_level_takes_no_name_that_a_person_has_removed_from_another(workstation, tmp_path):
    store_slide(tmp_path, "A2", np.full((20, 200), 0.01), nodes=NODES[:1], case=CASE, node="A")
    workstation.refresh()
    decide(workstation, "nodes", SLIDE, names=["", "A (2)"])
    assert workstation.case(CASE).reviewed.stage.nodes == 1


@pytest.mark.parametrize("diameter_mm", [1, 3])
def test_a_new_deposit_that_could_change_a_nodes_class_is_asked_about(workstation, diameter_mm):
    decide(workstation, "finish", SLIDE)
    marks = [decide(workstation, "mark", SLIDE, diameter_mm=mm).finding.id for mm in (2.4, 0.1)]
    decide(workstation, "nodes", SLIDE, names=["A", "B"], placed={marks[0]: 0, marks[1]: 1})
    assert "is a guess" not in open_points(workstation)
    decide(workstation, "mark", SLIDE, diameter_mm=diameter_mm)
    assert "is a guess" in open_points(workstation)


def test_a_signed_slide_is_no_tumour_label_on_the_models_word_alone(tmp_path):
    scores = np.full((20, 200), 0.01)
    scores[2:6, 2:90] = 0.99
    for name in ("A1", "A2"):
        store_slide(tmp_path, name, scores, nodes=NODES[:1], case=CASE, node="A")
    workstation = Workstation(tmp_path)
    decide(workstation, "accept", "A1", "Lesion 1")
    decide(workstation, "sign_off", "A1")
    assert read_reviews(tmp_path).signed == {"A1": True}


def test_a_macrometastasis_settles_its_own_node_and_no_other(workstation):
    decide(workstation, "measure", SLIDE, "Lesion 1", diameter_mm=2)
    assert open_points(workstation).startswith("3 lesions with no decision")
    decide(workstation, "measure", SLIDE, "Lesion 1", diameter_mm=2.4)
    assert awaiting(workstation) == ["Lesion 4"]
    assert workstation.worklist()[0].for_browser["undecided"] == 1
    decide(workstation, "nodes", SLIDE, names=["A", "B", "C"])
    assert open_points(workstation).startswith("3 lesions with no decision")


def test_drawing_around_findings_makes_one_deposit_until_it_is_rejected(workstation):
    decide(workstation, "mark", SLIDE, points=AROUND_THE_FIRST_THREE)
    assert [states(workstation)[f"Lesion {number}"] for number in (1, 2, 3, 4)] == ["joined"] * 3 + ["undecided"]
    summary = workstation.slide(SLIDE).summary
    assert (summary.lesions, summary.largest_mm) == (2, pytest.approx(np.hypot(2.65, 0.38), abs=0.001))
    decide(workstation, "reject", SLIDE, "Mark 1")
    assert workstation.slide(SLIDE).summary.lesions == 4


def test_a_drawing_swallows_nothing_larger_and_nothing_in_another_node(workstation):
    decide(workstation, "measure", SLIDE, "Lesion 2", diameter_mm=6)
    decide(workstation, "mark", SLIDE, points=[(50, 20), (5400, 20), (5400, 400), (50, 400)])
    found = states(workstation)
    assert (found["Lesion 1"], found["Lesion 2"], found["Lesion 4"]) == ("joined", "accepted", "undecided")


def test_chosen_findings_are_one_deposit_from_end_to_end(workstation):
    with pytest.raises(UsageError, match="different nodes"):
        decide(workstation, "mark", SLIDE, findings=ids(workstation, "Lesion 1", "Lesion 4"))
    decide(workstation, "mark", SLIDE, findings=ids(workstation, "Lesion 1", "Lesion 3"))
    assert workstation.slide(SLIDE).summary.largest_mm == pytest.approx(77 * 0.032, abs=0.032)
    # Without one of them it would be smaller.
    with pytest.raises(UsageError, match="counts in the size of Mark 1"):
        decide(workstation, "reject", SLIDE, "Lesion 3")
    decide(workstation, "reject", SLIDE, "Mark 1")
    decide(workstation, "reject", SLIDE, "Lesion 3", reviewer="B")
    assert workstation.slide(SLIDE).summary.largest_mm < 1
    decide(workstation, "accept", SLIDE, "Mark 1")
    assert states(workstation)["Lesion 3"] == "joined" and "B rejected Lesion 3" in open_points(workstation)


def test_a_typed_size_counts_in_its_node_and_many_cells_are_a_micrometastasis(workstation):
    decide(workstation, "finish", SLIDE)
    decide(workstation, "nodes", SLIDE, names=["A", "B"])
    decide(workstation, "mark", SLIDE, diameter_mm=0.1, piece=0)
    assert workstation.case(CASE).reviewed.text == "pN0(i+)"
    decide(workstation, "mark", SLIDE, diameter_mm=0.1, piece=1, has_many_cells=True)
    reviewed = workstation.case(CASE).reviewed
    assert (reviewed.text, [node.category for node in reviewed.nodes]) == (
        "pN1mi",
        ["isolated_cells", "micrometastasis"],
    )


def test_a_line_that_misses_a_finding_does_not_measure_it(workstation):
    decide(workstation, "reject", SLIDE, "Lesion 4")
    with pytest.raises(UsageError, match="misses Lesion 4"):
        decide(workstation, "measure", SLIDE, "Lesion 4", points=line_of(2.5))
    assert states(workstation)["Lesion 4"] == "rejected"


def test_a_decision_that_another_has_overtaken_is_refused(workstation):
    last_entry = workstation.entries()[-1].number
    late = [action(workstation, kind, SLIDE, "Lesion 1", last_entry=last_entry) for kind in ("reject", "finish")]
    decide(workstation, "accept", SLIDE, "Lesion 1")
    for each in late:
        with pytest.raises(ConflictError, match="Accepted Lesion 1"):
            workstation.record(Action(**each))
    decide(workstation, "reject", SLIDE, "Lesion 2", last_entry=last_entry)


def test_a_slide_that_was_scored_before_it_was_known_for_an_immunostain_must_be_read(workstation):
    decide(workstation, "assign", SLIDE, place={"case": CASE, "node": "A", "stain": "CK"})
    assert open_points(workstation) == "It is an immunostain, which the model does not score."
    decide(workstation, "read", SLIDE)
    assert not open_points(workstation)


@pytest.mark.parametrize("search", ["muller", "MÜLLER 7", "a1.tif", "A1.ome.TIFF"])
def test_a_search_passes_over_accents_and_extensions(workstation, search):
    assert select(workstation.worklist(), "all", search, None, 10)["matching"] == 1


def test_a_slides_notes_are_exported_in_a_table_that_excel_reads(workstation):
    decide(workstation, "note", SLIDE, text="Fältchen.")
    table = cases_csv(workstation.cases())
    assert table.startswith(b"\xef\xbb\xbfcase,") and "A1: A: Fältchen." in table.decode()
