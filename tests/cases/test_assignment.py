import pytest

from sentinode.cases.assignment import read_cases
from sentinode.cases.changes import case_changes
from sentinode.cases.lookup import SlideNames
from sentinode.errors import InputError
from sentinode.formats.slide import SlideResult, Summary
from sentinode.progress import SILENT, Progress

TWINS = [SlideNames("x", "x", "/scans/monday/x.svs"), SlideNames("x-2", "x", "/scans/tuesday/x.svs")]


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def assign_cases(slides, cases, progress=SILENT):
    """The cases that new slides get."""
    rows = [Summary(slide=slide.name, source=str(slide.source), status="pending") for slide in slides]
    results = [SlideResult(summary=row, file_name=slide.file_name) for row, slide in zip(rows, slides, strict=True)]
    return case_changes(results, {slide.name for slide in slides}, (), cases, progress).origins


@pytest.fixture
def cases(tmp_path):
    def written(rows, header="slide,case,node\n"):
        path = tmp_path / "cases.csv"
        path.write_bytes((header + rows).encode())
        return read_cases(path)

    return written


@pytest.mark.parametrize(
    "written",
    ["S1.2_A", "S1.2 A", "s1.2\u00a0a.SVS", "S1.2 A.tif", "/scans/in/S1.2 A.svs", r"in\S1.2 A.svs", "./in/S1.2 A"],
)
def test_a_table_may_name_a_slide_in_any_usual_way(cases, written):
    slides = [SlideNames("S1.2_A", "S1.2 A", "/scans/in/S1.2 A.svs"), SlideNames("S1", "S1", "/scans/in/S1.svs")]
    assert assign_cases(slides, cases(f"{written},007,1\n")) == {"S1.2_A": ("007", "1")}


def test_a_dicom_slide_is_named_by_its_folder(cases):
    slides = [SlideNames("node_a", "node_a", "/pacs/node_a/0.dcm"), SlideNames("0", "0", "/pacs/0.svs")]
    assert assign_cases(slides, cases("pacs/node_a,A,1\n0,B,1\n")) == {"node_a": ("A", "1"), "0": ("B", "1")}


def test_a_table_as_a_spreadsheet_saves_it(cases):
    table = cases("left;S-1;a;A\r\n;;;\r\n;s-1;b;a\r\n", header="\ufeffWeek 7;;;\r\nNote;Case;Slide;Node\r\n")
    assert table.rows == {"a": ("S-1", "A"), "b": ("S-1", "A")}


def test_a_name_that_fits_two_slides_says_how_to_tell_them_apart(cases):
    with pytest.raises(InputError, match=r"'x' fits 2 slides: /scans/monday/x.svs .*enough of its path"):
        assign_cases(TWINS, cases("x,A,1\n"))
    expected = {"x": ("A", "1"), "x-2": ("B", "1")}
    assert assign_cases(TWINS, cases("monday/x,A,1\ntuesday/x.svs,B,1\n")) == expected
    assert assign_cases(TWINS, cases("x,A,1\nx-2,B,1\n")) == expected


def test_a_row_for_another_file_of_the_same_name_is_not_taken(cases):
    assert assign_cases(TWINS[:1], cases("tuesday/x.svs,B,1\n")) == {}
    assert assign_cases(TWINS[:1], cases("x.svs,A,1\nx.ndpi,B,1\n")) == {"x": ("A", "1")}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x,A,1\nx,A,2\n", "and also in case 'A', node '2'"),
        ("x,A,1\nx.svs,B,1\n", "and also in case 'B'"),
        ("x,,1\n", "line 2: the 'case' cell is empty"),
        ("", "has no rows"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused(cases, rows, cause):
    with pytest.raises(InputError, match=cause):
        assign_cases(TWINS[:1], cases(rows))


def test_only_camelyon17_names_give_a_case_and_the_rest_is_noted(cases):
    names = ["patient_004_node_4", "patient_005_node_0", "patient_7_slide_1", "case_1_node_2"]
    slides = [SlideNames(name, name, f"/scans/{name}.tif") for name in names]
    assert assign_cases(slides, None) == {names[0]: ("patient_004", "4"), names[1]: ("patient_005", "0")}

    progress = Notes()
    assigned = assign_cases(slides, cases("patient_005_node_0,A,1\nlost,A,2\n"), progress)
    assert assigned == {names[0]: ("patient_004", "4"), names[1]: ("A", "1")}
    assert "1 slide that cannot be found: lost" in progress.notes[0]
    assert "no row for 2 slides: patient_7_slide_1, case_1_node_2" in progress.notes[1]
