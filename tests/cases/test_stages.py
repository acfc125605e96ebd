import csv
from types import SimpleNamespace

import pytest

from sentinode.cases.stages import STAGE_COLUMNS, propose_stages, stage_of

NONE, CELLS, MICRO, MACRO = "none", "isolated_cells", "micrometastasis", "macrometastasis"


def slide(node, category, status="ok", verdict="clear", case="A"):
    return SimpleNamespace(slide="x", case=case, node=node, category=category, status=status, verdict=verdict)


@pytest.mark.parametrize(
    ("nodes", "stage"),
    [
        ([NONE, NONE], "pN0"),
        ([CELLS] * 5, "pN0(i+)"),
        ([CELLS, MICRO], "pN1mi"),
        ([MICRO] * 12, "pN1mi"),
        ([MACRO, MICRO, MICRO, CELLS, CELLS], "pN1"),
        ([MACRO, MICRO, MICRO, MICRO], "pN2"),
        ([MACRO] * 9 + [CELLS], "pN2"),
        ([MACRO] + [MICRO] * 9, "pN3"),
    ],
)
def test_stages_follow_the_tnm_system(nodes, stage):
    assert stage_of(nodes) == stage


def test_the_hundred_stages_of_camelyon17_come_out_exactly(real_data):
    path = real_data / "camelyon17_stage_labels.csv"
    if not path.exists():
        pytest.skip(f"{path.name} is not among the real data")
    labels = dict(list(csv.reader(path.read_text().splitlines()))[1:])
    classes = {"negative": NONE, "itc": CELLS, "micro": MICRO, "macro": MACRO}
    nodes = [slide(name, classes[label], case=name[:11]) for name, label in labels.items() if "node" in name]
    true_stages = {name[:11]: label for name, label in labels.items() if name.endswith(".zip")}
    assert len(true_stages) == 100
    assert {row.case: row.stage for row in propose_stages(nodes)} == true_stages


def test_a_node_with_several_slides_counts_once_by_its_worst():
    levels = [slide("1", category) for category in (MICRO, MACRO, MICRO, MACRO, NONE)]
    [row] = propose_stages([*levels, slide("2", NONE, verdict="suspicious"), slide(None, MACRO, case=None)])
    assert dict(zip(STAGE_COLUMNS, row.cells(), strict=True)) == {
        "case": "A",
        "stage": "pN1",
        "lower_bound": "false",
        "nodes": 2,
        "positive_nodes": 1,
        "macrometastasis_nodes": 1,
        "micrometastasis_nodes": 0,
        "isolated_cells_nodes": 0,
        "slides": 6,
        "suspicious_slides": 1,
        "incomplete_slides": 0,
    }


@pytest.mark.parametrize("status", ["partial", "no_tissue", "refused", "pending"])
def test_a_slide_that_was_not_judged_whole_never_leaves_a_case_negative(status):
    unjudged = slide("2", None, status=status, verdict="suspicious")
    [negative] = propose_stages([slide("1", NONE), unjudged])
    [positive] = propose_stages([slide("1", CELLS), unjudged])
    assert (negative.stage, negative.lower_bound) == ("pNX", False)
    assert (positive.stage, positive.lower_bound) == ("pN0(i+)", True)
