import pytest

from sentinode.cases.assigning.patterns import NamePattern
from sentinode.cases.places import Place
from sentinode.errors import UsageError
from tests.made import rows_of
from tests.made_laboratory import BROWN, SPACING_UM, glass, painted
from tests.made_slides import write_dicom_file


@pytest.mark.parametrize(
    ("pattern", "name", "cells"),
    [
        ("{case}_{node}_{stain}", "S27-1_A1_HE", ("S27-1", "A1", "HE")),
        ("{case}_{node}_{stain}.svs", "S27-1_A1_HE", ("S27-1", "A1", "HE")),
        ("{case}_{node}_{}", "S27-1_A1_HE_2027_01_04", ("S27-1", "A1", None)),
        ("{case}-{case}-{node}", "S27-0142-A1", ("S27-0142", "A1", None)),
        ("{case}_node_{node}", "patient_4_NODE_2", ("patient_4", "2", None)),
        ("scan ({case})", "scan (a.b)", ("a.b", None, None)),
        ("{case}_{node}_{stain}", "S27-1_A1_HE_rescan", None),
        ("{case}_{node}_{stain}", "S27-1_A1", None),
        ("{}_{case}_{}", "a_b_c_d", None),
    ],
)
def test_a_name_fits_a_pattern_in_one_way_or_in_none(pattern, name, cells):
    place = NamePattern(pattern).place_of(name)
    assert (place and (place.case, place.node, place.stain)) == cells


@pytest.mark.parametrize("pattern", ["{node}", "{case}{node}", "{case}_{block}", "{case}_{node", "{case}/{node}"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(UsageError, match="An example"):
        NamePattern(pattern)


def test_h_and_e_is_known_as_laboratories_write_it():
    for stain in (None, "HE", "H&E", "h+e", "H and E", "HES", "HE2", "L2", "Hämatoxylin-Eosin", "recut"):
        assert Place(case="A", stain=stain).role == "node"
    for stain in ("CK", "AE1/AE3", "HER2", "CAM5.2", "PD-L1", "keratin"):
        assert Place(case="A", stain=stain).role == "stain"


def test_a_pattern_gives_cases_with_no_hold_and_an_immunostain_is_shown_unscored(lab):
    lab.options["name_pattern"] = "{case}_{node}_{stain}"
    lab.put("P1_A_CK.tif", glass(0, tissue=BROWN))
    lab.put("P1_B_HE.tif", glass(0))
    assert [row.status for row in lab.command()] == ["unscored", "ok"] and lab.holds("P1") == ["stain_alone"]
    lab.put("P1_A_HE.tif", glass(0))
    lab.scan()
    assert lab.stages() == {"P1": "pN0"} and lab.case("P1").reviewed.stage.nodes == 2
    with lab.workstation.stored("P1_A_CK").open_slide() as shown:
        assert shown.spacing_um == pytest.approx((SPACING_UM, SPACING_UM))
    lab.do("mark", "P1_A_CK", points=[(30, 50), (60, 50)])
    assert [node.category for node in lab.case("P1").reviewed.nodes] == ["micrometastasis", "none"]


def test_a_slide_that_was_taken_for_an_immunostain_is_scored_once_its_row_is_right(running):
    running.list("a,P1,A,,CK")
    running.put("a.tif", glass(0.8))
    running.scan()
    assert running.stages() == {"P1": "pNX"}
    running.list("a,P1,A")
    running.scan()
    assert running.stages() == {"P1": "pN1mi"}


def test_dicom_gives_the_case_unless_a_table_does_and_two_patients_hold_it(lab):
    def put(name, size_mm, patient="7"):
        tags = {"AccessionNumber": "S27-1", "ContainerIdentifier": f"glass {name}", "PatientID": patient}
        write_dicom_file(lab.inbox / name / "0.dcm", painted(size_mm), SPACING_UM, codec="raw", **tags)

    put("a", 2.4)
    lab.scan()
    assert lab.stages() == {"S27-1": "pN1"} and rows_of(lab.out / "slides.csv")[0]["node"] == "glass a"
    put("b", 0, patient="8")
    lab.scan()
    assert lab.holds("S27-1") == ["patients"]
    lab.list("b,S27-2,A")
    lab.scan()
    assert lab.stages() == {"S27-1": "pN1", "S27-2": "pN0"}
    assert [entry.source for entry in lab.case("S27-2").entries] == ["table"]
    for name in "cde":
        put(name, 0.8)
    lab.scan()
    # The four containers may be levels of one node.
    assert lab.stages()["S27-1"] == "pN1 or higher" and lab.holds("S27-1") == ["node_count"] * 4
