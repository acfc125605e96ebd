"""What was said of a case at one time must not hide what happens to it later."""

import os
from dataclasses import replace

import pytest

from sentinode.cases.actions import Action, ConflictError
from sentinode.review.page_data import case_view
from tests.made_laboratory import BLURRED, glass

MICRO, MACRO = 0.8, 2.4


def scan(lab, rows, **slides):
    lab.list(*rows)
    for name, content in slides.items():
        lab.put(f"{name}.tif", content)
    lab.scan()


def test_a_result_that_is_lost_holds_its_case_though_the_slide_had_been_read(lab):
    scan(lab, ["a,P1,A"], a=glass(MICRO))
    lab.do("read", "a")
    (lab.out / "a/slide.json").unlink()
    lab.workstation.keep_up()
    assert lab.stages() == {"P1": "pNX"} and lab.holds("P1") == ["lost"]
    lab.do("read", "a")
    assert lab.holds("P1") == []


def test_a_result_that_is_lost_holds_its_case_though_the_glass_was_read_before_its_scan(lab):
    scan(lab, ["a,P1,A", "b,P1,B"], a=glass(0))
    lab.do("read", lab.slide("P1", "b"))
    scan(lab, ["a,P1,A", "b,P1,B"], b=glass(MICRO))
    assert lab.case("P1").reviewed.text == "pN1mi"
    (lab.out / "b/slide.json").unlink()
    lab.workstation.keep_up()
    assert lab.case("P1").reviewed.text == "pNX" and lab.holds("P1") == ["lost"]


def test_nodes_that_were_confirmed_follow_their_slide_to_its_right_block(lab):
    scan(lab, ["a,P1,A", "b,P1,A"], a=glass(MACRO, MICRO), b=glass(MICRO, MICRO))
    for name in "ab":
        lab.do("nodes", name, names=lab.case("P1").nodes.on_slide[name].names)
    assert lab.stages() == {"P1": "pN1"}
    scan(lab, ["a,P1,A", "b,P1,B"])
    assert lab.stages() == {"P1": "pN2"}
    assert [node.name for node in lab.case("P1").reviewed.nodes] == ["A", "A (2)", "B", "B (2)"]


@pytest.mark.parametrize("row", ["c,P1,B,,,a", "c,P1,A,,CK,a"])
def test_a_row_repeats_no_slide_of_another_node_or_stain(lab, row):
    scan(lab, ["a,P1,A", "b,P1,B", row], a=glass(0, tissue=BLURRED), b=glass(0), c=glass(0))
    assert lab.stages() == {"P1": "pNX"} and lab.holds("P1") == ["unjudged"]


def test_another_tables_row_for_the_same_node_ends_no_wait(lab):
    scan(lab, ["level1,P1,A", "x,P2,A"], x=glass(0))
    lab.table = lab.table.with_name("afternoon.csv")
    scan(lab, ["level2,P1,A"], level2=glass(0))
    assert lab.stages() == {"P1": "pNX", "P2": "pN0"} and lab.holds("P1") == ["awaited"]


def test_a_table_that_was_checked_holds_again_when_it_is_saved_wrongly_again(lab):
    scan(lab, ["a,P1,A"], a=glass(0))
    lab.sign("P1")
    with lab.watching():
        for day, late in enumerate([[], ["late,P1,B"]], 1):
            lab.list("a,P1,A", *late, encoding="utf-16")
            os.utime(lab.table, (day * 86400,) * 2)
            lab.scan()
            assert lab.stages() == {"P1": "pNX"}
            [hold] = lab.case("P1").holds
            lab.do("settle", case="P1", hold=hold, text="No row of it has changed.")
            assert lab.case("P1").state == "signed"
        assert len(lab.workstation.notices()) == 1


def test_patients_ids_that_were_checked_do_not_excuse_a_later_slides(lab):
    def add(name, patient):
        lab.list(f"{name},P1,{name}")
        lab.command(lab.put(f"{name}.tif", glass(0)))
        with lab.workstation.changing() as books:
            books.roster.put(replace(books.roster.member(name), patient=patient))

    add("a", "0012")
    add("b", "12")
    lab.do("settle", case="P1", hold=lab.case("P1").holds[0], text="One scanner drops the zeros.")
    assert lab.holds("P1") == []
    add("c", "77")
    assert lab.holds("P1") == ["patients"]


def test_a_slide_that_was_signed_alone_does_not_hide_its_cases_sign_off(lab):
    scan(lab, ["a,P1,A"], a=glass(0), late=glass(MICRO))
    signed = lab.sign("P1")
    alone = lab.do("sign_off", "late", revision=lab.workstation.case(None, "late").revision)
    lab.do("undo", "late", undoes=alone.number)
    lab.do("assign", "late", place={"case": "P1", "node": "B"})
    assert (lab.case("P1").state, lab.case("P1").signed) == ("changed", signed)


def test_a_note_written_in_one_case_does_not_follow_a_slide_that_was_moved_meanwhile(lab):
    scan(lab, ["a,P1,A"], a=glass(0))
    shown = lab.case("P1").entries[-1].number
    lab.do("assign", "a", place={"case": "P1", "node": "B"})
    lab.do("note", "a", text="Folded.", last_entry=shown)
    lab.do("assign", "a", place={"case": "P2", "node": "A"})
    with pytest.raises(ConflictError, match="case P2"):
        lab.do("note", "a", text="She had a mastectomy.", last_entry=shown)


def test_a_measurement_disputes_the_size_that_a_colleague_marked(lab):
    scan(lab, ["a,P1,A"], a=glass(0))
    mark = lab.do("mark", "a", diameter_mm=8)
    about = {"slide": "a", "result_id": mark.result_id, "finding": mark.finding.id}
    lab.workstation.record(Action(key="k" * 16, reviewer="B", kind="measure", diameter_mm=2.5, **about))
    [(_, point)] = lab.case("P1").open_points
    assert point.startswith("Reviewers disagree on Mark 1")


def test_a_deposit_that_is_made_smaller_disputes_the_piece_that_a_colleague_accepted(lab):
    scan(lab, ["a,P1,A"], a=glass([(0, 2.2), (2.5, 0.3)]))
    slide = lab.workstation.slide("a")
    pieces = [each.finding.id for each in slide.tumour]
    about = {"slide": "a", "result_id": slide.result.result_id, "finding": pieces[0]}
    lab.workstation.record(Action(key="k" * 16, reviewer="B", kind="accept", **about))
    deposit = lab.do("mark", "a", findings=pieces).finding
    assert lab.case("P1").open_points == []
    lab.do("measure", "a", finding=deposit.id, diameter_mm=1.5)
    [(_, point)] = lab.case("P1").open_points
    assert point.startswith("Reviewers disagree: B accepted Lesion 1 at 2.1")


def test_a_case_that_waits_for_an_immunostain_heads_the_worklist_once_a_new_doubt_holds_it(lab):
    scan(lab, ["a,S27-01,A", "keratin,S27-01,A,,CK"], a=glass(0))
    lab.do("wait", case="S27-01")
    assert [row.tabs for row in lab.workstation.worklist()] == [{"all", "waiting"}]
    lab.command(lab.put("S27-01_B.tif", glass(MICRO)))
    first = min(lab.workstation.worklist(), key=lambda row: row.order)
    assert first.for_browser["case"] == "S27-01" and {"held", "open"} <= first.tabs


def test_a_signed_cases_heading_has_the_counts_that_were_signed(lab):
    scan(lab, ["a,P1,A"], a=glass(MACRO))
    statement = {"tally": {"examined": 6, "macrometastasis": 4}, "reason": "Five more on the glass."}
    lab.do("sign_off", case="P1", revision=lab.case("P1").revision, statement=statement)
    page = case_view(lab.case("P1"))
    assert (page["conclusion"], page["subtitle"]) == ("pN2a", "6 nodes, 4 positive")
