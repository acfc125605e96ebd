"""Counting nodes, and when the count or the lesions' nearness makes the stage a lower bound."""

import csv

import pytest

from sentinode.cases.casebook import Casebook
from sentinode.formats.slide import Lesion
from tests.made_laboratory import glass
from tests.made_results import scores_with, store_slide

MICRO, MACRO = 0.8, 2.4


def case_of(lab, *slides):
    """Each slide is its row's cells after the case, and its nodes' lesions."""
    lab.list(*(f"s{number},P1,{cells}" for number, (cells, _) in enumerate(slides)))
    for number, (_, lesions) in enumerate(slides):
        lab.put(f"s{number}.tif", glass(*lesions))
    lab.scan()


def counts(lab):
    stage = lab.case("P1").reviewed.stage
    return lab.stages()["P1"], stage.positive_nodes, stage.nodes


@pytest.mark.parametrize(
    ("slides", "expected"),
    [
        ([("A", [MACRO]), ("A", [MICRO]), ("A", [0]), ("B", [0])], ("pN1", 1, 2)),
        ([("A", [MACRO]), ("B", [MICRO]), ("C", [MICRO]), ("D", [MICRO])], ("pN2", 4, 4)),
        ([("A", [MACRO, MICRO, MICRO, 0])], ("pN1", 3, 4)),
        ([("A", [MICRO] * 4)], ("pN1mi", 4, 4)),
        ([("A,1", [MACRO, MICRO, MICRO, MICRO])], ("pN1", 1, 1)),
        ([("A", [MACRO, MICRO]), ("B", [MICRO, MICRO])], ("pN1 or higher", 4, 4)),
        # Nobody has said which node on one level is which on the other, or where the table's fourth node lies.
        ([("A,4", [MACRO, MICRO, 0, 0]), ("A,4", [MICRO, MICRO, 0, 0])], ("pN1 or higher", 2, 4)),
        ([("A,2", [MACRO, MICRO]), ("A,2", [MICRO, MICRO])], ("pN1", 2, 2)),
        ([("A,4", [MACRO, MICRO, [(0, 0.4), (2, 0.4)]])], ("pN1 or higher", 3, 4)),
        ([("A", [0]), ("B,0", [MICRO])], ("pNX", 0, 1)),
        ([("A", [MICRO]), ("A,,,s0", [0])], ("pN1mi", 1, 1)),
    ],
)
def test_the_stage_is_a_lower_bound_only_where_the_count_could_change_it(lab, slides, expected):
    case_of(lab, *slides)
    assert counts(lab) == expected


def test_isolated_cells_make_no_node_positive_and_count_on_an_immunostain_too(lab):
    case_of(lab, ("A", [MACRO]), ("B", [MICRO]), ("C", [MICRO]), ("D", [0]), ("D,0,CK", [0]))
    lab.do("mark", "s4", diameter_mm=0.1)
    assert counts(lab) == ("pN1", 3, 4) and lab.case("P1").reviewed.stage.isolated_cells_nodes == 1


def test_a_reviewer_joins_pieces_across_slides_and_puts_a_lesion_in_a_node(lab):
    case_of(lab, ("A", [MACRO, MICRO]), ("B", [MICRO, [(0, 0.4), (2, 0.4)]]))
    lab.do("nodes", "s0", names=["1", "2"])
    assert [hold.slide for hold in lab.case("P1").holds] == ["s1"]
    lab.do("nodes", "s1", names=["3", "4"])
    assert counts(lab) == ("pN2", 4, 4)
    joined = lab.do("nodes", "s1", names=["2", "3"])
    assert counts(lab) == ("pN1", 3, 3)
    placed = {each.finding.id: index for index, each in enumerate(lab.workstation.slide("s1").tumour)}
    lab.do("nodes", "s1", names=["2", "3", "5"], placed=placed)
    assert counts(lab) == ("pN2", 4, 4) and joined.names == ("2", "3")


@pytest.mark.parametrize(("gap_mm", "stage"), [(0.3, "pN1mi or higher"), (0.7, "pN1mi")])
def test_lesions_that_as_one_would_be_of_a_higher_class_make_a_lower_bound(lab, gap_mm, stage):
    case_of(lab, ("A", [[(0, 1), (1 + gap_mm, 1)]]))
    assert lab.stages() == {"P1": stage}
    lab.do("separate", "s0")
    assert lab.stages() == {"P1": "pN1mi"}


def test_close_lesions_hold_nothing_where_they_could_not_raise_the_stage(lab):
    case_of(lab, ("A", [[(0, 1), (1.3, 1)]]), ("B", [MACRO]))
    assert lab.stages() == {"P1": "pN1"}


@pytest.mark.slow
def test_the_hundred_stages_of_camelyon17_come_out_exactly_with_no_hold(real_data, tmp_path):
    path = real_data / "camelyon17_stage_labels.csv"
    if not path.exists():
        pytest.skip(f"{path.name} is not among the real data")
    labels = dict(list(csv.reader(path.read_text().splitlines()))[1:])
    sizes_mm = {"negative": (), "itc": (0.1,), "micro": (1,), "macro": (3,)}
    blank = store_slide(tmp_path / "blank", "blank", scores_with()).result
    for file_name, label in labels.items():
        if "node" in file_name:
            name = file_name.removesuffix(".tif")
            peak = {"probability": 0.99, "x_level0": 99, "y_level0": 99, "area_mm2": 1}
            lesions = tuple(Lesion(diameter_mm=size_mm, **peak) for size_mm in sizes_mm[label])
            result = blank.model_copy(update={"file_name": name, "result_id": name, "lesions": lesions})
            result.with_row(slide=name).write(tmp_path / "results" / name)
    true_stages = {name[:11]: label for name, label in labels.items() if name.endswith(".zip")}
    cases = Casebook(tmp_path / "results", read_only=True).overviews()
    assert len(true_stages) == 100 and {case.key.case: case.proposed for case in cases} == true_stages
