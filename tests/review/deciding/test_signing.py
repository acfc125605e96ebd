"""The signed block, and what becomes of a signer's answers when the case changes."""

import numpy as np
import pytest

from sentinode.cases.actions import Action
from sentinode.errors import UsageError
from sentinode.review.page_data import case_view
from sentinode.review.worklist import select
from tests.made_results import store_slide
from tests.made_review import decide
from tests.review.deciding.two_nodes import AROUND_THE_FIRST_THREE, CASE, SLIDE, open_points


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


def test_a_case_that_waits_for_an_immunostain_leaves_the_list_to_review(workstation):
    decide(workstation, "wait", SLIDE, text="Keratin.", statement={"treatment": "effect"})
    assert case_view(workstation.case(CASE))["conclusion"].startswith("ypN1")
    counts = select(workstation.worklist(), "open", "", None, 10)["counts"]
    assert counts == {"waiting": 1, "all": 1} and "has not come" in open_points(workstation)


def test_a_wait_keeps_the_answers_and_its_override_is_only_an_open_point(workstation):
    statement = {"extension": "over_2_mm", "sentinel_nodes": 2, "category": "pN3c", "reason": "Supraclavicular."}
    decide(workstation, "mark", SLIDE, points=AROUND_THE_FIRST_THREE)
    decide(workstation, "nodes", SLIDE, names=["A", "B"])
    decide(workstation, "wait", SLIDE, text="Keratin.", statement=statement)
    view = case_view(workstation.case(CASE))
    assert (view["conclusion"], view["synoptic"]["comment"]) == ("pN1a(sn)", None)
    assert f"A drafted {CASE} as pN3c(sn) by an override" in open_points(workstation)


def test_extension_is_kept_while_its_tumour_is_and_is_then_asked_about(workstation):
    decide(workstation, "measure", SLIDE, "Lesion 1", diameter_mm=3)
    decide(workstation, "wait", SLIDE, statement={"extension": "over_2_mm"})
    decide(workstation, "reject", SLIDE, "Lesion 4")
    assert workstation.case(CASE).earlier_statement.extension == "over_2_mm"
    assert "extension" not in open_points(workstation)
    decide(workstation, "reject", SLIDE, "Lesion 1")
    assert workstation.case(CASE).earlier_statement.extension is None and "extension" in open_points(workstation)
    signed = decide(workstation, "sign_off", SLIDE, statement={"extension": "none"})
    assert "extension" not in " ".join(signed.sign_off.open_points)


def test_answers_that_are_corrected_after_a_rename_are_no_conflict(workstation):
    signed = decide(workstation, "sign_off", SLIDE, statement={"side": "left", "extension": "over_2_mm"}, text="Held.")
    decide(workstation, "undo", SLIDE, undoes=signed.number)
    workstation.record(Action(key="k" * 16, reviewer="A", kind="rename", case=CASE, to="Other"))
    decide(workstation, "wait", SLIDE, statement={"side": "right", "extension": "none"})
    case = workstation.case("Other")
    assert not case.earlier_sign_offs.conflicts and case.earlier_statement.extension == "none"


def test_merging_keeps_a_waiting_cases_extension_and_asks_about_its_side(workstation, tmp_path):
    store_slide(tmp_path, "B1", np.full((20, 20), 0.01), case="Other", node="B")
    workstation.refresh()
    decide(workstation, "wait", SLIDE, statement={"side": "left", "extension": "over_2_mm"})
    decide(workstation, "sign_off", "B1", statement={"side": "right"})
    workstation.record(Action(key="k" * 16, reviewer="A", kind="rename", case="Other", to=CASE, text="One patient."))
    assert workstation.case(CASE).earlier_statement.extension == "over_2_mm"
    decide(workstation, "wait", SLIDE, statement={"side": "right"})
    assert "Left; Right" in open_points(workstation)
