"""Finishing a slide, one deposit from several findings, sizes, disputes and the signed block."""

import csv

import numpy as np
import pytest

from sentinode.cases.actions import Action, ConflictError
from sentinode.cases.exports import cases_csv, findings_csv, findings_geojson
from sentinode.cases.labels import labels_of
from sentinode.cases.shapes import model_outlines
from sentinode.errors import UsageError
from sentinode.formats.slide import SHAPES
from sentinode.review.page_data import case_view
from sentinode.review.worklist import select
from sentinode.review.workstation import Workstation
from tests.made_results import store_slide
from tests.made_review import action, decide, line_of

CASE, SLIDE = "Müller 7", "A1"
#: Two nodes, side by side. A window is 32 µm, and so are 32 pixels.
NODES = (((0, 0), (4000, 0), (4000, 700), (0, 700)), ((4200, 0), (6400, 0), (6400, 700), (4200, 700)))
AROUND_THE_FIRST_THREE = [(50, 20), (2700, 20), (2700, 400), (50, 400)]


@pytest.fixture
def workstation(tmp_path):
    """Lesions 1 to 3 lie in a row of 2.5 mm in one node, and a suspicious spot too. Lesion 4 is in the other node."""
    scores = np.full((20, 200), 0.01)
    for start, stop in ((2, 32), (36, 58), (62, 80), (150, 160)):
        scores[2:6, start:stop] = 0.99
    scores[12:18, 100:110] = 0.85
    store_slide(tmp_path, SLIDE, scores, nodes=NODES, case=CASE, node="A")
    return Workstation(tmp_path)


def states(workstation):
    return {each.finding.name: each.state for each in workstation.slide(SLIDE).findings}


def ids(workstation, *names):
    return [each.finding.id for each in workstation.slide(SLIDE).findings if each.finding.name in names]


def open_points(workstation):
    return " ".join(point for _, point in workstation.case(CASE).open_points)


def disputed(workstation):
    """The findings that the gallery tags. The export must name the same."""
    case = workstation.case(CASE)
    tagged = [each["name"] for each in case_view(case)["slides"][0]["findings"] if each["dispute"]]
    rows = csv.DictReader(findings_csv([case]).decode("utf-8-sig").splitlines())
    assert [row["finding"] for row in rows if row["disputed"] == "true"] == tagged
    return tagged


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


def awaiting(workstation, slide=SLIDE):
    case = workstation.case(CASE)
    return [each.finding.name for each in case.work.findings(case.slide(slide))]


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
    assert "disagree: B rejected Lesion 1, where Mark 1 has been accepted." in open_points(workstation)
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
    assert states(workstation)["Lesion 3"] == "joined" and "Rejected by B; Joined" in open_points(workstation)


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


@pytest.mark.parametrize(("second_mm", "is_disputed"), [(1.5, True), (2.5, False), (4, True)])
def test_two_sizes_that_would_change_the_report_are_a_dispute(workstation, second_mm, is_disputed):
    decide(workstation, "measure", SLIDE, "Lesion 1", points=line_of(2.4))
    decide(workstation, "measure", SLIDE, "Lesion 1", points=line_of(second_mm), reviewer="B")
    said = f"Accepted at 2.40 mm by A; Accepted at {second_mm:.2f} mm by B"
    assert (said in open_points(workstation)) == is_disputed
    decide(workstation, "accept", SLIDE, "Lesion 1")
    assert "disagree" not in open_points(workstation)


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


def test_a_sign_off_keeps_its_block_and_an_override_takes_a_reason(workstation):
    decide(workstation, "mark", SLIDE, points=AROUND_THE_FIRST_THREE)
    statement = {"sentinel_nodes": 2, "treatment": "effect", "side": "left"}
    with pytest.raises(UsageError, match="takes a reason"):
        decide(workstation, "sign_off", SLIDE, statement=statement | {"category": "pN1c"})
    signed = decide(workstation, "sign_off", SLIDE, statement=statement)
    found = signed.sign_off.synoptic.found
    assert (signed.sign_off.category, found.macrometastasis, found.micrometastasis) == ("ypN1a(sn)", 1, 1)
    assert workstation.worklist()[0].for_browser["conclusion"] == "ypN1a(sn)"
    decide(workstation, "undo", SLIDE, undoes=signed.number)
    assert workstation.case(CASE).earlier_statement.side == "left"


def test_an_override_outlasts_a_reopening_and_is_an_open_point_once_the_findings_change(workstation):
    decide(workstation, "finish", SLIDE)
    tally = {"examined": 3, "macrometastasis": 1}
    statement = {"sentinel_nodes": 2, "side": "left", "tally": tally, "reason": "A third, in the frozen section."}
    signed = decide(workstation, "sign_off", SLIDE, statement=statement, text="Phoned.")
    decide(workstation, "undo", SLIDE, undoes=signed.number)
    view = case_view(workstation.case(CASE))
    assert (view["conclusion"], view["synoptic"]["comment"]) == ("pN1a", "Phoned.")
    assert "override" not in open_points(workstation)

    decide(workstation, "mark", SLIDE, diameter_mm=1)
    # Two sentinel nodes of three say nothing of the two that the slide shows, so there is no (sn).
    assert case_view(workstation.case(CASE))["conclusion"] == "pN1mi"
    assert f"A signed {CASE} as pN1a by an override (“A third" in open_points(workstation)
    again = decide(workstation, "sign_off", SLIDE, statement=statement)
    assert "override" not in " ".join(again.sign_off.open_points)


def test_an_override_hides_no_new_tumour_even_if_the_counts_stay_the_same(workstation):
    statement = {"tally": {"examined": 2}, "reason": "Naevus cells."}
    signed = decide(workstation, "sign_off", SLIDE, statement=statement, text="They are no tumour.")
    decide(workstation, "undo", SLIDE, undoes=signed.number)
    decide(workstation, "mark", SLIDE, diameter_mm=0.5, piece=0)
    assert not workstation.case(CASE).earlier_statement.overrides and "Naevus" in open_points(workstation)


def test_merging_two_signed_cases_loses_no_treatment_and_no_override(workstation, tmp_path):
    store_slide(tmp_path, "B1", np.full((20, 20), 0.01), case="Other", node="B")
    workstation.refresh()
    statement = {"side": "left", "treatment": "effect", "category": "pN3c", "reason": "Supraclavicular."}
    decide(workstation, "sign_off", SLIDE, statement=statement, text="Phoned.")
    decide(workstation, "sign_off", "B1", statement={"side": "right"})
    workstation.record(Action(key="k" * 16, reviewer="A", kind="rename", case="Other", to=CASE, text="One patient."))
    assert "as ypN3c by an override" in open_points(workstation) and "Left; Right" in open_points(workstation)
    assert workstation.case(CASE).earlier_statement.treatment == "effect"


def test_a_slide_that_was_scored_before_it_was_known_for_an_immunostain_must_be_read(workstation):
    decide(workstation, "assign", SLIDE, place={"case": CASE, "node": "A", "stain": "CK"})
    assert open_points(workstation) == "It is an immunostain, which the model does not score."
    decide(workstation, "read", SLIDE)
    assert not open_points(workstation)


def test_a_case_that_waits_for_an_immunostain_leaves_the_list_to_review(workstation):
    decide(workstation, "wait", SLIDE, text="Keratin.", statement={"treatment": "effect"})
    assert case_view(workstation.case(CASE))["conclusion"].startswith("ypN1")
    counts = select(workstation.worklist(), "open", "", None, 10)["counts"]
    assert counts == {"waiting": 1, "all": 1} and "has not come" in open_points(workstation)


@pytest.mark.parametrize("search", ["muller", "MÜLLER 7", "a1.tif", "A1.ome.TIFF"])
def test_a_search_passes_over_accents_and_extensions(workstation, search):
    assert select(workstation.worklist(), "all", search, None, 10)["matching"] == 1


def test_a_slides_notes_are_exported_in_a_table_that_excel_reads(workstation):
    decide(workstation, "note", SLIDE, text="Fältchen.")
    table = cases_csv(workstation.cases())
    assert table.startswith(b"\xef\xbb\xbfcase,") and "A1: A: Fältchen." in table.decode()
