"""Sequences from an ordinary week, each of which gave a wrong patient or too low a stage in release 0.2.0."""

import shutil

import pytest

from sentinode.errors import InputError, UsageError
from sentinode.eval.slide_report import write_report
from tests.made import rows_of
from tests.made_laboratory import BLURRED, BROWN, glass

MICRO, MACRO = 0.8, 2.4


def p1_awaits_b1(lab):
    lab.list("A1,P1,A1", "B1,P1,B1")
    lab.command(lab.put("d1/A1.tif", glass(0)))
    assert lab.stages() == {"P1": "pNX"}


@pytest.mark.parametrize("has_row", [True, False])
def test_another_patients_slide_is_not_taken_for_an_awaited_one(lab, has_row):
    p1_awaits_b1(lab)
    lab.list("d2/B1.tif,P2,B1")
    lab.command(lab.put("d2/B1.tif", glass(MICRO)), cases=lab.table if has_row else None)
    assert lab.stages() == {"P1": "pNX"} | ({"P2": "pN1mi"} if has_row else {})
    assert lab.holds("P1") == ["awaited"]


def test_what_was_decided_on_an_awaited_slide_stays_in_its_case(lab):
    p1_awaits_b1(lab)
    lab.do("mark", lab.slide("P1", "B1"), diameter_mm=5)
    lab.do("note", lab.slide("P1", "B1"), text="Seen on the glass.")
    lab.sign("P1", "The scan is lost.")
    lab.list("B1,P2,B1")
    lab.command(lab.put("d2/B1.tif", glass(0)))
    assert lab.stages() == {"P1": "pN1 or higher", "P2": "pN0"} and lab.case("P1").state == "signed"
    assert [entry.kind for entry in lab.case("P2").entries] == ["assign"]


def test_a_case_awaits_a_name_that_another_case_has(running):
    running.list("A1,P1,A1")
    running.put("d1/A1.tif", glass(MICRO))
    running.scan()
    running.list("A1,P1,A1", "A1,P2,A1", "A2,P2,A2")
    running.put("d2/A2.tif", glass(0))
    running.scan()
    assert running.stages() == {"P1": "pN1mi", "P2": "pNX"}
    running.put("d2/A1.tif", glass(0))
    running.scan()
    assert running.stages() == {"P1": "pN1mi", "P2": "pN0"}


@pytest.mark.parametrize("row_first", [True, False])
def test_a_row_and_a_file_are_used_again_for_the_next_patient(running, row_first):
    running.list("slide1.tif,P1,A")
    path = running.put("slide1.tif", glass(MICRO))
    running.scan()
    steps = [lambda: running.list("slide1.tif,P2,A"), lambda: running.put("slide1.tif", glass(0))]
    first, second = steps if row_first else reversed(steps)
    first()
    running.scan()
    assert running.stages() == {"P1": "pN1mi or higher"}
    assert running.holds("P1") == ["disputed" if row_first else "namesake"]
    second()
    running.scan()
    assert running.stages() == {"P1": "pN1mi", "P2": "pN0"}
    running.command(path)
    assert running.stages() == {"P1": "pN1mi", "P2": "pN0"}


def two_signed_cases(lab):
    rows = ["a,P1,A", "b,P2,A"]
    lab.list(*rows)
    lab.put("a.tif", glass(0))
    lab.put("b.tif", glass(0))
    lab.scan()
    lab.sign("P1")
    lab.sign("P2")
    lab.put("late.tif", glass(MICRO))
    return rows


def test_a_good_row_applies_beside_another_patients_empty_cell(running):
    rows = two_signed_cases(running)
    running.list(*rows, "late,P1,B", "c,P2,")
    running.scan()
    assert running.stages() == {"P1": "pN1mi", "P2": "pNX"} and running.case("P1").state == "changed"
    assert "line 5: the 'node' cell is empty" in running.workstation.notices()[0].cause
    running.list(*rows, "late,P1,B")
    running.scan()
    assert running.stages() == {"P1": "pN1mi", "P2": "pN0"} and running.case("P2").state == "signed"


@pytest.mark.parametrize(("encoding", "other"), [("cp1252", "pN0"), ("utf-16", "pNX")])
def test_a_table_that_cannot_be_read_is_shown_and_holds_what_it_might_change(lab, encoding, other):
    lab.list()
    with lab.watching():
        rows = [*two_signed_cases(lab), "late,P1,Wächter"]
        lab.list(*rows, encoding=encoding)
        lab.scan()
        assert lab.stages() == {"P1": "pNX", "P2": other} and lab.case("P1").state == "changed"
        assert "not UTF-8" in lab.workstation.notices()[0].cause and "not UTF-8" in (lab.out / "index.html").read_text()
        lab.list(*rows)
        lab.scan()
    assert lab.stages() == {"P1": "pN1mi", "P2": "pN0"} and not lab.workstation.notices()


def test_a_command_that_cannot_read_its_table_says_so_in_the_results_too(lab):
    lab.list(*two_signed_cases(lab), "late,P1,Wächter", encoding="cp1252")
    with pytest.raises(InputError, match="not UTF-8"):
        lab.command()
    assert lab.stages() == {"P1": "pNX", "P2": "pN0"}


def test_a_slide_with_no_case_holds_the_case_whose_number_it_bears(running):
    rows = ["S27-0207_A1_HE,S27-0207,A1", "x,S27-020,A1"]
    running.list(*rows)
    for name, size_mm in (("S27-0207_A1_HE", 0), ("S27-0207_B1_HE", MICRO), ("x", 0)):
        running.put(f"{name}.tif", glass(size_mm))
    running.scan()
    assert running.stages() == {"S27-0207": "pNX", "S27-020": "pN0"} and running.holds("S27-0207") == ["stray"]
    running.list(*rows, "S27-0207_B1_HE,S27-0207,B1")
    running.scan()
    assert running.stages() == {"S27-0207": "pN1mi", "S27-020": "pN0"}


def test_names_that_differ_in_capitals_or_spaces_are_one(running):
    running.list("a,S27-0101,A1")
    running.put("a.tif", glass(MICRO))
    running.scan()
    running.sign("S27-0101")
    running.list("a,s27- 0101,a1")
    running.scan()
    assert running.case("S27-0101").state == "signed"
    running.list("b,s27-0101,a 1")
    running.put("b.tif", glass(MICRO))
    running.scan()
    assert running.stages() == {"S27-0101": "pN1mi"} and running.case("s27-0101").reviewed.stage.nodes == 1


def test_numbers_that_a_spreadsheet_rounded_are_refused(running):
    running.list("a,270100000001,A")
    running.put("a.tif", glass(0))
    running.scan()
    running.list("b,2.701E+11,B", "c,2.701E+11,A")
    running.put("b.tif", glass(MICRO))
    running.put("c.tif", glass(0))
    running.scan()
    assert running.stages() == {"270100000001": "pNX"}
    assert ["spreadsheet has rounded" in notice.cause for notice in running.workstation.notices()] == [True, True]
    running.list("b,270100000001,B", "c,270100000002,A")
    running.scan()
    assert running.stages() == {"270100000001": "pN1mi", "270100000002": "pN0"}


@pytest.mark.parametrize("second", ["d1/b", "d2/a"])
def test_one_file_in_two_cases_holds_both(lab, second):
    content = glass(MICRO)
    lab.list("d1/a,P1,A", f"{second},P2,A")
    lab.command(lab.put("d1/a.tif", content))
    [row] = lab.command(lab.put(f"{second}.tif", content))
    assert lab.stages() == {"P1": "pN1mi or higher", "P2": "pN1mi or higher"}
    assert lab.holds("P1") == lab.holds("P2") == ["twin"]
    lab.do("leave_out", row.slide, text="A copy of P1's.")
    assert lab.stages() == {"P1": "pN1mi", "P2": "pNX"}


@pytest.mark.parametrize("loss", ["record", "folder", "unreadable"])
def test_a_result_that_is_lost_holds_its_case_until_it_is_back(lab, loss):
    lab.list("n,P1,A", "t,P1,B")
    negative = lab.put("n.tif", glass(0))
    lab.put("t.tif", glass(MICRO))
    lab.scan()
    record = lab.out / "t/slide.json"
    shutil.rmtree(record.parent) if loss == "folder" else record.unlink()
    if loss == "unreadable":
        # A link to itself fails even for root.
        record.symlink_to(record)
    lab.command(negative, cases=None)
    assert lab.stages() == {"P1": "pNX"} and lab.holds("P1") == ["lost"]
    assert [row["status"] for row in rows_of(lab.out / "slides.csv")] == ["ok", "refused"]
    record.unlink(missing_ok=True)
    assert [row.slide for row in lab.command()] == ["n", "t"] and lab.stages() == {"P1": "pN1mi"}


@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_a_copy_that_pauses_is_one_slide_with_one_name(running, filler):
    content = glass(MICRO, 0, 0)
    running.list("a,P1,A")
    for length in (0, 100, len(content) * 3 // 4, len(content)):
        running.put("a.tif", content[:length] + filler * (len(content) - length))
        running.scan()
        assert [row["slide"] for row in rows_of(running.out / "slides.csv")] == ["a"]
        assert (running.stages() == {"P1": "pN1mi"}) == (length == len(content))


def test_a_copy_whose_row_slips_while_it_pauses_is_still_one_slide(running):
    content = glass(MICRO, 0, 0)
    for case, length in (("P1", len(content) // 2), ("P2", len(content)), ("P1", len(content))):
        running.list(f"a,{case},A")
        running.put("a.tif", content[:length])
        running.scan()
    assert running.stages() == {"P1": "pN1mi"} and len(rows_of(running.out / "slides.csv")) == 1


def test_tumour_from_the_microscope_stays_when_a_damaged_slide_is_copied_again(running):
    running.list("a,P1,A")
    running.put("a.tif", b"damaged")
    running.scan()
    running.do("mark", "a", diameter_mm=3.5)
    running.do("read", "a")
    running.sign("P1")
    running.put("a.tif", glass(0))
    running.scan()
    assert running.stages() == {"P1": "pN1"} and len(rows_of(running.out / "slides.csv")) == 1


@pytest.mark.parametrize("by", [pytest.param("command", marks=pytest.mark.slow), "workstation"])
def test_a_corrected_slides_report_names_its_new_case(lab, by):
    lab.options["report"] = write_report
    lab.list("a,P1,A")
    path = lab.put("a.tif", glass(MICRO))
    lab.scan()
    if by == "command":
        lab.list("a,P2,A")
        # Other settings, as after an upgrade, do not stand in its way.
        lab.command(path, threshold=0.6)
    else:
        lab.do("assign", "a", place={"case": "P2", "node": "A"})
    report = (lab.out / "a/report.html").read_text()
    assert "Case P2" in report and "Case P1" not in report
    assert lab.stages() == {"P1": "pNX", "P2": "pN1mi"} and lab.holds("P1") == ["empty"]
    assert [(row.status, row.case) for row in lab.command(path)] == [("ok", "P2")]


def test_a_finding_that_a_rescan_finds_again_keeps_its_decision_and_note(lab):
    lab.list("a,P1,A")
    lab.put("a.tif", glass([(0, 0.5), (1.8, 0.4)]))
    lab.scan()
    before = lab.workstation.slide("a")
    for each in before.tumour:
        lab.do("reject", "a", finding=each.finding.id)
    lab.do("note", "a", finding=before.tumour[1].finding.id, text="Histiocytes.")
    lab.sign("P1")
    lab.command(threshold=0.6, overwrite=True)
    after = lab.workstation.slide("a")
    assert after.result.result_id != before.result.result_id and len(after.result.lesions) == 2
    assert lab.stages() == {"P1": "pN0"} and lab.case("P1").state == "signed"
    assert [[entry.text for entry in each.notes] for each in after.findings[:2]] == [[], ["Histiocytes."]]


@pytest.mark.parametrize("by", ["table", "workstation"])
def test_four_positive_nodes_on_a_slide_are_a_lower_bound_until_they_are_counted(lab, by):
    lab.list("a,P1,A")
    lab.put("a.tif", glass(MACRO, MICRO, MICRO, MICRO))
    lab.scan()
    assert lab.stages() == {"P1": "pN1 or higher"} and lab.holds("P1") == ["node_count"]
    with pytest.raises(UsageError, match="takes a reason"):
        lab.sign("P1")
    if by == "table":
        lab.list("a,P1,A,4")
        lab.scan()
    else:
        lab.do("nodes", "a", names=lab.case("P1").nodes.on_slide["a"].names)
    [row] = rows_of(lab.out / "stages.csv")
    assert lab.stages() == {"P1": "pN2"} and (row["stage"], row["nodes"], row["positive_nodes"]) == ("pN2", "4", "4")


@pytest.mark.parametrize("by", ["table", "workstation"])
def test_slides_that_are_no_nodes_h_and_e_hold_nothing_once_their_roles_are_known(lab, by):
    lab.list("sharp,P1,A", "keratin,P1,A", "fat,P1,B", "blurred,P1,A")
    files = {"sharp": glass(0), "keratin": glass(0, tissue=BROWN), "fat": glass(), "blurred": glass(0, tissue=BLURRED)}
    for name, content in files.items():
        lab.put(f"{name}.tif", content)
    lab.scan()
    assert lab.stages() == {"P1": "pNX"} and lab.holds("P1") == ["unjudged"] * 3
    if by == "table":
        lab.list("sharp,P1,A,,,blurred.tif", "keratin,P1,A,,AE1/AE3", "fat,P1,B,0", "blurred,P1,A")
        lab.scan()
    else:
        lab.do("assign", "sharp", place={"case": "P1", "node": "A", "repeats": "blurred"})
        lab.do("assign", "keratin", place={"case": "P1", "node": "A", "stain": "AE1/AE3"})
        lab.do("nodes", "fat", names=())
    case = lab.case("P1")
    assert lab.stages() == {"P1": "pN0"} and (case.reviewed.stage.nodes, len(case.slides)) == (1, 4)
