"""After an erasure, no byte in the results names the case, and every other case is as it was."""

import shutil

import pytest

from sentinode.cases.casebook import NotFoundError
from sentinode.cases.places import Place
from sentinode.cases.sending import queueing
from sentinode.cases.sending.courier import waiting_parcels
from sentinode.cases.upkeep import erasing
from sentinode.cases.upkeep.access_log import log_access
from sentinode.cases.views import Views
from sentinode.eval.slide_report import write_index
from tests.made import sentinode
from tests.made_laboratory import glass

ROWS = ["S27-0142_A1,S27-0142,A1", "barcode7731,S27-0142,A2", "late9904,S27-0142,A3", "S27-01420_A1,S27-01420,A1"]


def traces(folder, *names):
    """The files and folders that have one of the names in any byte. The other case's longer number does not count."""
    found = []
    for path in folder.rglob("*"):
        content = str(path.relative_to(folder)).encode() + (path.read_bytes() if path.is_file() else b"")
        content = content.lower().replace(b"01420", b"")
        found += [(path.name, name) for name in names if name.lower().encode() in content]
    return found


def erase(lab, case):
    return erasing.erase(Views(lab.workstation, write_index), case, "admin")


@pytest.fixture
def two_cases(lab):
    lab.put("S27-0142_A1.tif", glass(1))
    lab.put("barcode7731.tif", glass(0))
    lab.put("S27-01420_A1.tif", glass(0))
    lab.list(*ROWS)
    return lab


def test_no_byte_names_the_case_and_a_watcher_does_not_bring_it_back(two_cases):
    lab = two_cases
    with lab.watching():
        lab.scan()
        lab.do("note", "barcode7731", text="Mrs Quillfeather has a lobular carcinoma")
        lab.sign("S27-0142", "Signed without its third slide")
        lab.do("note", "S27-01420_A1", text="Compare s27-0142, her sister.")
        lab.sign("S27-01420")
        log_access(lab.out, name="A", case="S27-0142", slide=None)
        log_access(lab.out, name="A", case=None, slide="barcode7731")
        log_access(lab.out, name="A", case="S27-01420", slide=None)
        with (lab.out / "slides.csv").open("a") as table:
            table.write("an edit\n")
        names = ("S27-0142", "s270142", "barcode7731", "late9904", "Quillfeather")
        assert {name for _, name in traces(lab.out, *names)} == set(names)
        assert len(lab.workstation.worklist()) == 2

        assert erase(lab, "s27-0142") == []
        assert traces(lab.out, *names) == []
        shutil.copy(lab.inbox / "barcode7731.tif", lab.inbox / "copied.tif")
        lab.put("new.tif", glass(0))
        lab.put("late9904.tif", glass(1))
        lab.list(*ROWS, "new,S27-0200,A1")
        lab.scan()
    lab.scan()
    assert traces(lab.out, *names, "copied") == []
    assert lab.stages() == {"S27-01420": "pN0", "S27-0200": "pN0"}
    assert lab.case("S27-01420").state == "signed"
    assert "Compare [erased], her sister." in [entry.text for entry in lab.case("S27-01420").entries]
    [record] = [entry for entry in lab.workstation.entries() if entry.kind == "erase"]
    assert (record.reviewer, record.case, record.slide) == ("admin", None, None)
    assert (lab.out / "access.log").read_text().count('"name": "A"') == 3

    [row] = lab.command(lab.inbox / "barcode7731.tif")
    assert (row.case, row.status) == ("S27-0142", "ok")


def test_former_names_twins_and_former_cases_keep_no_trace(lab):
    twin = glass(1)
    for name, content in {"slide5501": twin, "other": twin, "slide5502": glass(0), "stays": glass(0)}.items():
        lab.put(f"{name}.tif", content)
    lab.list("slide5501,TYPO-7788,A1", "other,S27-0300,A1", "slide5502,S27-0300,A2", "stays,TYPO-7788,A2")
    lab.scan()
    assert "twin" in lab.holds("S27-0300")
    lab.do("rename", case="TYPO-7788", to="S27-0142")
    lab.do("assign", "slide5502", place=Place(case="S27-0142", node="A3"))
    lab.do("assign", "stays", place=Place(case="S27-0300", node="A3"))
    with pytest.raises(NotFoundError, match="renamed S27-0142"):
        erase(lab, "TYPO-7788")
    assert erase(lab, "S27-0142") == []
    assert traces(lab.out, "S27-0142", "TYPO-7788", "slide5501", "slide5502") == []
    assert [slide.name for slide in lab.case("S27-0300").slides] == ["other", "stays"]
    assert "twin" not in lab.holds("S27-0300")


@pytest.mark.parametrize("step", ["forget_case", "_tidy"])
def test_an_erasure_that_was_cut_short_is_completed_by_the_same_command(two_cases, monkeypatch, step):
    lab = two_cases
    lab.scan()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(erasing, step, lambda *_: 1 / 0)
        erase(lab, "S27-0142")
    try:
        erasing.plan_erasure(Views(lab.workstation, write_index), "S27-0142")
        erase(lab, "S27-0142")
    except NotFoundError:
        assert step == "_tidy"
    assert traces(lab.out, "S27-0142", "barcode7731") == []


@pytest.mark.slow
def test_the_command_says_what_will_go_and_what_is_left(two_cases):
    lab = two_cases
    lab.put("S27-0142_stray.tif", glass(0))
    lab.scan()
    said = sentinode("erase", lab.out, "--case", "S27-0142", code=2)
    assert all(name in said for name in ("barcode7731", "late9904", "--yes")) and (lab.out / "barcode7731").exists()
    assert "still in" in sentinode("erase", lab.out, "--case", "S27-0142", "--yes", code=3)
    sentinode("erase", lab.out, "--case", "S27-0142_stray", "--yes")
    assert traces(lab.out, "S27-0142") == []


def test_tumour_on_a_slide_that_moved_out_still_holds_its_new_case(lab):
    lab.put("moved.tif", glass(0))
    lab.put("other.tif", glass(0))
    lab.list("moved,S27-0142,A1", "other,S27-0300,A1")
    lab.scan()
    lab.do("mark", "moved", diameter_mm=3, text="Mrs Quillfeather")
    lab.do("assign", "moved", place=Place(case="S27-0300", node="A2"))
    assert lab.holds("S27-0300") == ["marked_elsewhere"]
    assert erase(lab, "S27-0142") == [] and traces(lab.out, "S27-0142", "Quillfeather") == []
    assert lab.holds("S27-0300") == ["marked_elsewhere"] and lab.stages() == {"S27-0300": "pNX"}


@pytest.mark.parametrize("has_come", [False, True])
def test_a_former_name_that_is_now_another_patients_is_spared(lab, has_come):
    lab.put("first.tif", glass(0))
    lab.list("first,S27-0300,A1")
    lab.scan()
    lab.do("rename", case="S27-0300", to="S27-0142")
    lab.list("first,S27-0300,A1", "second,S27-0300,B1", "third,S27-0300,B2")
    if has_come:
        lab.put("second.tif", glass(0))
    lab.scan()
    assert erase(lab, "S27-0142") == [] and traces(lab.out, "S27-0142") == []
    lab.put("third.tif", glass(1))
    lab.scan()
    assert [slide.label for slide in lab.case("S27-0300").slides] == ["second", "third"]


def test_outlines_that_waited_under_a_slides_former_case_are_not_sent(lab, monkeypatch):
    monkeypatch.setattr(queueing, "is_on_pacs", lambda _: True)
    lab.put("S27-0142_A1.tif", glass(1))
    lab.list("S27-0142_A1,P1,A1")
    lab.scan()
    lab.workstation.receivers = {"PACS"}
    lab.sign("P1")
    lab.do("assign", "S27-0142_A1", place=Place(case="S27-0142", node="A1"))
    assert erasing.plan_erasure(Views(lab.workstation, write_index), "S27-0142").unsent == 1
    assert erase(lab, "S27-0142") == [] and waiting_parcels(lab.workstation) == []
