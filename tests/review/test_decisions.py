"""What decisions do to the stage, the sign-off and the worklist."""

import shutil
from datetime import datetime

import numpy as np
import pytest

from sentinode.cases.actions import Action, ConflictError
from sentinode.causes import Cause
from sentinode.errors import InputError, UsageError
from sentinode.formats.slide import Content, SlideResult
from sentinode.review.worklist import select
from sentinode.review.workstation import Workstation
from tests.made_results import scores_with, store_refused, store_slide
from tests.made_review import action, await_slide, decide, line_of

FIRST, SECOND = "patient_001_node_0", "patient_001_node_1"


def store(out, name, scores, result_id="first", file_hash=None, **row):
    """Store a result, or replace it as a rescan does."""
    shutil.rmtree(out / name, ignore_errors=True)
    result = store_slide(out, name, scores, **row).result
    file_hash = file_hash or name
    content = Content(stamp=file_hash, hashes=(file_hash,))
    result.model_copy(update={"result_id": f"{name}-{result_id}", "content": content}).write(out / name)


@pytest.fixture
def workstation(tmp_path):
    """A case with a lesion of 2.5 mm in one node, and nothing in the other."""
    store(tmp_path, FIRST, scores_with(0.99, 2.5))
    store(tmp_path, SECOND, scores_with())
    return Workstation(tmp_path)


def case_of(workstation):
    workstation.refresh()
    return workstation.case("patient_001", None)


def stages(workstation):
    case = case_of(workstation)
    return case.reviewed.text, case.proposed.text


def open_points(workstation):
    return " ".join(f"{name}: {point}" for name, point in case_of(workstation).open_points)


def listed(workstation, show="open", search="", since=None):
    workstation.refresh()
    rows = select(workstation.worklist(), show, search, since, 100)["rows"]
    return [row["case"] or row["slide"] for row in rows]


def test_the_stage_follows_the_reviewer_and_the_proposal_stays(workstation, tmp_path):
    assert stages(workstation) == ("pN1", "pN1")
    decide(workstation, "measure", FIRST, "Lesion 1", points=line_of(2.0))
    assert stages(workstation) == ("pN1mi", "pN1")
    rejection = decide(workstation, "reject", FIRST, "Lesion 1")
    assert stages(workstation) == ("pN0", "pN1")
    decide(workstation, "mark", SECOND, points=[(100, 100), (220, 100), (220, 190), (100, 190)])
    assert stages(workstation) == ("pN0(i+)", "pN1")
    assert workstation.slide(SECOND).summary.largest_mm == 0.15
    decide(workstation, "undo", FIRST, undoes=rejection.number)
    assert stages(workstation) == stages(Workstation(tmp_path)) == ("pN1mi", "pN1")


def test_a_node_with_several_slides_counts_once(tmp_path):
    for number in range(4):
        store(tmp_path, f"level {number}", scores_with(), case="patient_001", node="A" if number < 2 else str(number))
    workstation = Workstation(tmp_path)
    for number in range(4):
        decide(workstation, "mark", f"level {number}", points=line_of(2.5))
    assert (case_of(workstation).reviewed.stage.positive_nodes, stages(workstation)[0]) == (3, "pN1")


def test_a_spot_with_no_size_is_accepted_by_measuring_it(workstation):
    spot = workstation.slide(SECOND).findings[0].finding
    assert spot.diameter_mm is None
    with pytest.raises(UsageError, match="Measure it"):
        decide(workstation, "accept", SECOND, spot.name)
    decide(workstation, "measure", SECOND, spot.name, points=line_of(0.3))
    assert workstation.slide(SECOND).summary.category == "micrometastasis"


def test_what_is_unreviewed_or_unread_is_said_and_kept_with_the_sign_off(workstation, tmp_path):
    blurred = np.zeros((5, 90), np.uint8)
    blurred[:, 40:] = 2
    store(tmp_path, "patient_001_node_2", scores_with(), quality=blurred)
    store_refused(
        tmp_path,
        "patient_001_node_3",
        Cause.of("worded_earlier", text="is damaged. Copy it again.", advice="Try --mpp."),
    )
    await_slide(workstation, "late", "patient_001", "4")
    said = open_points(workstation)
    for expected in ("node_0: 1 lesion with no", "node_1: Nobody", "node_2: It was not all", "is damaged", "late: The"):
        assert expected in said
    assert "Copy it again." in said and "--mpp" not in said
    decide(workstation, "reject", FIRST, "Lesion 1")
    assert stages(workstation) == ("pNX", "pN1 or higher")

    with pytest.raises(UsageError, match="takes a reason"):
        decide(workstation, "sign_off", FIRST, reviewer="B")
    signed = decide(workstation, "sign_off", FIRST, reviewer="B", text="The clinic is today.").sign_off
    assert " ".join(signed.open_points) == open_points(workstation)
    assert (signed.conclusion, signed.slides[0].result_id) == ("pNX", f"{FIRST}-first")


def test_slides_that_were_read_under_the_microscope_complete_the_case(workstation, tmp_path):
    store_refused(tmp_path, "patient_001_node_2")
    decide(workstation, "reject", FIRST, "Lesion 1")
    assert stages(workstation)[0] == "pNX"
    decide(workstation, "read", "patient_001_node_2")
    assert stages(workstation)[0] == "pN0"
    decide(workstation, "mark", "patient_001_node_2", diameter_mm=3)
    assert stages(workstation)[0] == "pN1"


def test_a_sign_off_is_of_what_was_shown_and_locks_the_case_until_it_is_reopened(workstation):
    stale = Action(**action(workstation, "sign_off", FIRST))
    decide(workstation, "accept", FIRST, "Lesion 1", reviewer="B")
    with pytest.raises(ConflictError, match="has changed"):
        workstation.record(stale)
    signed = decide(workstation, "sign_off", FIRST)
    assert listed(workstation) == [] and listed(workstation, "signed") == ["patient_001"]
    with pytest.raises(ConflictError, match="A has signed"):
        decide(workstation, "reject", FIRST, "Lesion 1", reviewer="B")
    decide(workstation, "undo", FIRST, undoes=signed.number, reviewer="B")
    assert case_of(workstation).state == "started" and listed(workstation) == ["patient_001"]


@pytest.mark.parametrize("slide", [SECOND, "patient_001_node_9"])
def test_a_new_result_in_a_signed_case_puts_it_first(workstation, tmp_path, slide):
    store(tmp_path, "larger", scores_with(0.99, 2.8))
    decide(workstation, "sign_off", FIRST)
    store(tmp_path, slide, scores_with(0.99, 0.5), "second")
    assert listed(workstation) == ["patient_001", "larger"] and case_of(workstation).state == "changed"


def test_a_rescan_keeps_confirmed_tumour_in_the_stage_and_asks_again_about_the_rest(workstation, tmp_path):
    store(tmp_path, SECOND, scores_with(0.99, 0.5))
    decide(workstation, "accept", FIRST, "Lesion 1")
    decide(workstation, "reject", SECOND, "Lesion 1")
    in_flight = Action(**action(workstation, "reject", FIRST, "Lesion 1"))
    store(tmp_path, FIRST, scores_with(), "second")
    store(tmp_path, SECOND, scores_with(0.99, 0.8), "second")
    with pytest.raises(ConflictError, match="scanned again"):
        workstation.record(in_flight)

    assert stages(workstation) == ("pN1", "pN1mi") and case_of(workstation).earlier_entries == {3, 4}
    assert "Lesion 1 was accepted on an earlier result" in open_points(workstation)
    second = workstation.slide(SECOND)
    assert second.findings[0].state == "undecided" and second.earlier_decision_near(second.findings[0]).kind == "reject"
    decide(workstation, "reject", FIRST, "Lesion 1")
    assert stages(workstation)[0] == "pN1mi"


def test_decisions_never_pass_to_another_file_of_the_same_name(workstation, tmp_path):
    decide(workstation, "accept", FIRST, "Lesion 1")
    decide(workstation, "read", FIRST)
    store(tmp_path, FIRST, scores_with(), "second", file_hash="b" * 64)
    assert stages(workstation)[0] == "pNX" and not workstation.slide(FIRST).read_by
    assert [hold.code for hold in case_of(workstation).holds] == ["marked_earlier"]
    assert "2 decisions on what may be a different file" in open_points(workstation)
    decide(workstation, "read", FIRST)
    assert stages(workstation)[0] == "pN0"


@pytest.mark.parametrize("listed_as", ["patient_001_node_2", "Patient_001_node_2.tif"])
def test_tumour_seen_under_the_microscope_stays_when_the_slide_arrives(workstation, tmp_path, listed_as):
    awaited = await_slide(workstation, listed_as, "patient_001", "2")
    decide(workstation, "reject", FIRST, "Lesion 1")
    decide(workstation, "mark", awaited, diameter_mm=3)
    store(tmp_path, "patient_001_node_2", scores_with())
    assert stages(workstation)[0] == "pN1"


def test_in_doubt_about_the_file_tumour_stays_and_a_reading_and_a_sign_off_do_not(workstation, tmp_path):
    decide(workstation, "mark", SECOND, points=line_of(0.5))
    decide(workstation, "read", SECOND)
    decide(workstation, "sign_off", SECOND)
    unhashed = {"result_id": "second", "content": Content(stamp="touched")}
    SlideResult.read(tmp_path / SECOND).model_copy(update=unhashed).write(tmp_path / SECOND)
    slide = workstation.slide(SECOND)
    assert (slide.summary.largest_mm, slide.read_by, case_of(workstation).state) == (0.5, [], "changed")


def test_a_sign_off_ends_when_a_decision_stops_counting(workstation, tmp_path):
    name = "patient_001_node_2"
    store_refused(tmp_path, name)
    refused = SlideResult.read(tmp_path / name)
    refused.model_copy(update={"content": Content(stamp="a", hashes=("a",))}).write(tmp_path / name)
    workstation.refresh()
    decide(workstation, "read", name)
    decide(workstation, "sign_off", name)
    refused.model_copy(update={"content": Content(stamp="b", hashes=("b",))}).write(tmp_path / name)
    assert (case_of(workstation).state, stages(workstation)[0]) == ("changed", "pN1 or higher")


def test_an_acceptance_keeps_its_size_when_the_measurement_is_undone(workstation):
    spot = workstation.slide(SECOND).findings[0].finding
    measured = decide(workstation, "measure", SECOND, spot.name, points=line_of(2.5))
    decide(workstation, "accept", SECOND, spot.name, reviewer="B")
    decide(workstation, "undo", SECOND, undoes=measured.number)
    assert workstation.slide(SECOND).summary.largest_mm == 2.5


def test_a_slide_whose_record_cannot_be_read_stays_in_its_case_with_its_tumour(workstation, tmp_path):
    decide(workstation, "accept", FIRST, "Lesion 1")
    # A link to itself fails even for root.
    record = tmp_path / FIRST / SlideResult.FILE
    record.unlink()
    record.symlink_to(record)
    assert stages(workstation) == ("pN1 or higher", "pNX")


def test_decisions_follow_a_renamed_folder_and_outlast_a_deleted_one(workstation, tmp_path):
    decide(workstation, "mark", SECOND, points=line_of(0.5))
    (tmp_path / SECOND).rename(tmp_path / "renamed")
    workstation.refresh()
    assert workstation.slide("renamed").summary.largest_mm == 0.5
    store(tmp_path, "renamed", scores_with(), "second", file_hash=SECOND, case="patient_001", node="1")
    assert workstation.slide("renamed").summary.largest_mm == 0.5
    shutil.rmtree(tmp_path / "renamed")
    assert [hold.code for hold in case_of(workstation).holds] == ["lost"]
    assert workstation.slide("renamed").summary.largest_mm == 0.5


def test_reviewers_see_each_other_disagree_and_cannot_undo_each_other(workstation, tmp_path):
    other = Workstation(tmp_path)
    accepted = decide(workstation, "accept", FIRST, "Lesion 1")
    decide(other, "reject", FIRST, "Lesion 1", reviewer="B")
    assert "disagree on Lesion 1" in open_points(workstation) and stages(workstation)[0] == "pN0"
    assert workstation.worklist()[0].for_browser["conclusion"] == "pN0"
    with pytest.raises(ConflictError, match="A's decision"):
        decide(other, "undo", FIRST, undoes=accepted.number, reviewer="B")


def test_the_worklist_follows_the_folder_with_what_needs_attention_first(tmp_path):
    workstation = Workstation(tmp_path)
    store(tmp_path, "clear", scores_with(), scanned_at="2027-01-01T23:30:00-02:00")
    store(tmp_path, "Small Ünï", scores_with(0.99, 0.5), scanned_at="2027-01-02T00:30:00+00:00")
    store(tmp_path, "doubtful", scores_with(0.8, 0.1))
    store(tmp_path, "large", scores_with(0.99, 2.5))
    store_refused(tmp_path, "broken")
    assert listed(workstation) == ["large", "Small Ünï", "doubtful", "broken", "clear"]
    assert listed(workstation, search="üNÏ sm") == ["Small Ünï"] and listed(workstation, "incomplete") == ["broken"]
    recent = listed(workstation, since=datetime.fromisoformat("2027-01-02T01:00:00+00:00"))
    assert "clear" in recent and "Small Ünï" not in recent

    (tmp_path / "large" / SlideResult.FILE).write_text("{")
    shutil.rmtree(tmp_path / "doubtful")
    assert listed(workstation) == ["Small Ünï", "broken", "large", "clear"]


def test_the_worklist_counts_the_same_spots_as_the_case_and_refuses_a_newer_record(tmp_path):
    scores = scores_with(0.99, 0.5)
    scores[:, 40:46] = scores[:, 70:76] = 0.8
    store(tmp_path, FIRST, scores)
    workstation = Workstation(tmp_path)
    undecided = [each for each in workstation.slide(FIRST).findings if each.needs_decision]
    assert workstation.worklist()[0].for_browser["undecided"] == len(undecided) == 3

    SlideResult.read(tmp_path / FIRST).model_copy(update={"format_version": 99}).write(tmp_path / FIRST)
    assert "Upgrade Sentinode" in Workstation(tmp_path).stored(FIRST).result.summary.reason


def test_a_folder_that_holds_no_results_is_refused(workstation, tmp_path):
    for folder, cause in ((tmp_path / "none", "does not exist"), (tmp_path / FIRST, "folder above")):
        with pytest.raises(InputError, match=cause):
            Workstation(folder)
