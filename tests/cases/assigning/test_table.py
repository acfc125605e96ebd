import pytest

from sentinode.cases.assigning.table import read_cases
from sentinode.slides.results.lookup import SlideNames


@pytest.fixture
def table(tmp_path):
    def written(rows, header="slide,case,node,nodes\n"):
        (tmp_path / "cases.csv").write_bytes((header + rows).encode())
        return read_cases(tmp_path / "cases.csv")

    return written


@pytest.mark.parametrize(
    "written",
    ["S1.2_A", "S1.2 A", "s1.2\u00a0a.SVS", "S1.2 A.tif", "/scans/in/S1.2 A.svs", r"in\S1.2 A.svs", "./in/S1.2 A"],
)
def test_a_row_may_name_a_slide_in_any_usual_way(table, written):
    cases = table(f"{written},007,1\n")
    [(row, _)] = cases.rows_fitting(SlideNames("S1.2_A", "S1.2 A", "/scans/in/S1.2 A.svs"))
    assert row.place.case == "007" and not cases.rows_fitting(SlideNames("S1", "S1", "/scans/in/S1.svs"))


def test_a_row_fits_a_dicom_slides_folder_and_no_namesake_in_another(table):
    cases = table("pacs/node_a,A,1\n")
    assert cases.rows_fitting(SlideNames("node_a", "node_a", "/pacs/node_a/0.dcm"))
    assert not cases.rows_fitting(SlideNames("node_a", "node_a", "/scans/node_a.svs"))


def test_a_table_as_a_spreadsheet_saves_it(table):
    cases = table(
        "left;S-1;a;A;2,0\r\n;;;\r\n;s-1;b;a;\r\n", header="\ufeffWeek 7;;;\r\nNote;Case;Slide;Node;Nodes\r\n"
    )
    first, second = (row.place for row in cases.rows.values())
    assert first.block == second.block and (first.nodes, second.nodes) == (2, None)


@pytest.mark.parametrize(
    ("row", "cause", "might_be_of"),
    [
        ("x,,1", "line 3: the 'case' cell is empty", ["A1", "C3"]),
        ("B2_x,,1", "the 'case' cell is empty", ["B2"]),
        ("x,B2,1,some", "no count of nodes", ["B2"]),
        ("x,B2,1,51", "no count of nodes", ["B2"]),
        ('x,"2,701E+11",1', "spreadsheet has rounded", ["270123456789"]),
        (f"x,B2,{'1' * 501}", "over the limit", ["B2"]),
    ],
)
def test_a_bad_row_says_why_and_whose_it_might_be(table, row, cause, might_be_of):
    cases = table(f"a,A1,1\n{row}\nc,C3,1\n")
    [bad] = cases.bad_rows
    assert cause in bad.fault and len(cases.rows) == 3
    assert bad.might_be_of(["A1", "B2", "C3", "270123456789", "280123456789"]) == might_be_of


def test_an_open_quote_that_swallows_rows_spoils_the_table(table):
    assert "Check its quotes" in table('a,A,"1\nb,A,2\nc,A,3"\n').fault
