import pytest

from sentinode.cases.stages import stage_of

NONE, CELLS, MICRO, MACRO = "none", "isolated_cells", "micrometastasis", "macrometastasis"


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
