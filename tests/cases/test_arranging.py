"""A person assigns, moves, leaves out and renames."""

import pytest

from sentinode.cases.actions import ConflictError
from sentinode.cases.casebook import NotFoundError
from sentinode.errors import UsageError
from tests.made_laboratory import glass

ROWS = ("a,P1,A", "b,P1,B")


@pytest.fixture
def lab(lab):
    """P1 has a slide with no lesion, and awaits another."""
    lab.list(*ROWS)
    lab.command(lab.put("a.tif", glass(0)))
    return lab


def test_a_moved_slide_leaves_its_decisions_behind_and_no_table_moves_it_back(lab):
    lab.do("mark", "a", diameter_mm=3)
    lab.do("note", "a", text="She had a mastectomy.")
    signed = lab.sign("P1", "The other block is lost.")
    lab.do("assign", "a", place={"case": "P2", "node": "A"})
    lab.command(lab.inbox / "a.tif")
    assert lab.stages() == {"P1": "pNX", "P2": "pNX"} and lab.holds("P2") == ["marked_elsewhere"]
    assert (lab.case("P1").state, lab.case("P1").signed) == ("changed", signed)
    assert not any(entry.text for entry in lab.case("P2").entries)
    lab.do("assign", "a", place={"case": "p1", "node": "A"})
    assert lab.case("P1").state == "signed"
    with pytest.raises(ConflictError, match="still has slides"):
        lab.do("leave_out", case="P1", text="A slip.")
    lab.do("leave_out", case="P2", text="A slip.")
    assert lab.stages() == {"P1": "pN1 or higher"}


@pytest.mark.parametrize("name", ["b", "other"])
def test_a_slide_that_a_person_assigns_fills_an_awaited_one_and_keeps_its_decisions(lab, name):
    awaited = lab.slide("P1", "b")
    lab.do("note", awaited, text="On the glass.")
    lab.command(lab.put(f"{name}.tif", glass(0)), cases=None)
    lab.do("mark", name, diameter_mm=1)
    lab.do("assign", name, place={"case": "P1", "node": "B"}, fills=None if name == "b" else awaited.name)
    lab.scan()
    assert lab.stages() == {"P1": "pN1mi"} and lab.workstation.slide(name).notes[0].text == "On the glass."


def test_a_slide_that_is_left_out_takes_a_reason_and_counts_again_if_it_comes(lab):
    with pytest.raises(UsageError, match="takes a reason"):
        lab.do("leave_out", lab.slide("P1", "b"))
    lab.do("leave_out", lab.slide("P1", "b"), text="Broken.")
    lab.scan()
    lab.sign("P1")
    lab.command(lab.put("b.tif", glass(0.8)))
    assert lab.stages() == {"P1": "pN1mi"} and lab.case("P1").state == "changed"


def test_a_renamed_case_keeps_its_rows_and_a_new_row_in_its_old_name_is_held(lab):
    signed = lab.sign("P1", "For the clinic.")
    lab.do("rename", case="P1", to="P7")
    assert (lab.case("P7").state, lab.case("P7").signed) == ("changed", signed)
    with pytest.raises(NotFoundError, match="renamed P7"):
        lab.case("P1")
    lab.put("b.tif", glass(0))
    lab.scan()
    assert lab.stages() == {"P7": "pN0"}
    lab.list(*ROWS, "c,P1,C")
    lab.command(lab.put("c.tif", glass(0.8)))
    assert lab.holds("P7") == lab.holds("P1") == ["renamed"]
    with pytest.raises(UsageError, match="takes a reason"):
        lab.do("rename", case="P1", to="P7")
    lab.do("rename", case="P1", to="P7", text="A late block.")
    assert lab.stages() == {"P7": "pN1mi"}


def test_the_index_follows_a_case_that_waits_for_an_immunostain(lab):
    lab.do("wait", case="P1")
    assert "pNX. Waiting for an immunostain" in (lab.out / "index.html").read_text()
