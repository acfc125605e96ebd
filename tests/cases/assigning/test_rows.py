"""Which slide answers which row."""

import pytest
from typer.testing import CliRunner

from sentinode.cli.main import app
from tests.made_laboratory import glass


def test_a_row_that_fits_two_slides_gives_neither_a_case(lab):
    lab.list("a,P1,A", "x,P1,B")
    for name, size_mm in (("a", 0), ("monday/x", 0.8), ("tuesday/x", 0)):
        lab.put(f"{name}.tif", glass(size_mm))
    lab.scan()
    assert lab.holds("P1") == ["ambiguous", "ambiguous", "awaited"]
    lab.list("a,P1,A", "monday/x,P1,B", "tuesday-x,P2,A")
    lab.scan()
    assert lab.stages() == {"P1": "pN1mi", "P2": "pN0"}


def test_a_slide_that_two_cases_await_goes_to_neither(lab):
    lab.list("a,P1,A", "x,P1,B", "x,P2,B")
    lab.command(lab.put("a.tif", glass(0)), lab.put("x.tif", glass(0.8)))
    assert lab.holds("P1") == lab.holds("P2")[:2] == ["ambiguous", "awaited"] and lab.stages() == {"P1": "pNX"}


@pytest.mark.parametrize(
    ("rows", "stage"),
    [(["a,P1,A"], "pN0"), (["c,P1,C"], "pNX"), (["a,P1,A", "b,P1,"], "pNX"), (["b,P2,B"], "pNX"), ([], "pNX")],
)
def test_only_a_table_that_still_lists_a_case_whole_ends_its_wait(lab, rows, stage):
    lab.list("a,P1,A", "b,P1,B")
    lab.command(lab.put("a.tif", glass(0)))
    lab.list(*rows)
    lab.command(lab.put("c.tif", glass(0)))
    assert lab.stages()["P1"] == stage


def test_a_row_with_tumour_marked_on_it_is_still_awaited_when_it_is_deleted(lab):
    lab.list("a,P1,A", "b,P1,B")
    lab.command(lab.put("a.tif", glass(0)))
    lab.do("mark", lab.slide("P1", "b"), diameter_mm=3)
    lab.list("a,P1,A")
    lab.scan()
    assert lab.stages() == {"P1": "pN1 or higher"}


def test_an_earlier_days_slide_with_no_case_is_taken_only_if_it_bears_the_cases_number(lab):
    lab.command(lab.put("d1/A.tif", glass(0.8)), lab.put("d1/P2_A.tif", glass(0.8)))
    lab.list("A,P1,A", "B,P1,B", "P2_A,P2,A")
    lab.command(lab.put("d2/B.tif", glass(0)))
    assert lab.stages() == {"P1": "pNX", "P2": "pN1mi"}


def test_another_days_table_does_not_lift_a_bad_rows_hold(lab):
    lab.list("a,P1,A", "b,P1,")
    lab.command(lab.put("a.tif", glass(0)))
    lab.list("c,P2,A")
    lab.command(lab.put("c.tif", glass(0)))
    assert lab.stages() == {"P1": "pNX", "P2": "pN0"}
    [hold] = lab.case("P1").holds
    settled = lab.do("settle", case="P1", hold=hold, text="There is no such block.")
    assert lab.stages()["P1"] == "pN0"
    lab.do("undo", case="P1", undoes=settled.number)
    assert lab.stages()["P1"] == "pNX"


def test_a_wrong_case_in_a_row_shows_by_the_number_in_the_files_name(lab):
    lab.list("S27-01_A,S27-01,A", "S27-01_B,S27-02,B", "S27-02_A,S27-02,A")
    for name, size_mm in (("S27-01_A", 0), ("S27-01_B", 0.8), ("S27-02_A", 0)):
        lab.put(f"{name}.tif", glass(size_mm))
    lab.scan()
    assert lab.holds("S27-01") == lab.holds("S27-02") == ["misnamed"]
    lab.do("assign", "S27-01_B", place={"case": "S27-01", "node": "B"})
    lab.scan()
    assert lab.stages() == {"S27-01": "pN1mi", "S27-02": "pN0"}


def test_the_command_tells_of_holds_and_exits_with_3_for_a_bad_row(lab):
    lab.list("a,P1,A", "b,P1,B", "c,,C")
    words = ["slide", "pcam-small", lab.put("a.tif", glass(0)), "--cases", lab.table, "--out", lab.out]
    ended = CliRunner().invoke(app, list(map(str, words)))
    said = ended.output
    assert ended.exit_code == 3
    assert "line 4: the 'case' cell is empty" in said and "Case P1 is held. b is listed, and has not come." in said


@pytest.mark.parametrize("later_row", ["c,P1,C", "c,P1,A"])
def test_the_next_days_table_at_the_same_path_ends_no_wait_for_a_node_that_it_does_not_list(lab, later_row):
    lab.list("a,P1,A", "b,P1,B", "x,P2,A")
    lab.command(lab.put("x.tif", glass(0)))
    lab.list(later_row)
    lab.command(lab.put("c.tif", glass(0)))
    lab.scan()
    assert lab.stages()["P1"] == "pNX" and "b" in [hold.slide for hold in lab.case("P1").holds]


def test_deleting_a_row_ends_its_wait_if_a_row_that_was_added_later_stays(lab):
    lab.list("a,P1,A", "x,P2,A")
    lab.command(lab.put("x.tif", glass(0)))
    lab.list("a,P1,A", "b,P1,B", "x,P2,A")
    lab.scan()
    lab.list("b,P1,B", "x,P2,A")
    lab.command(lab.put("b.tif", glass(0)))
    assert lab.stages()["P1"] == "pN0"
