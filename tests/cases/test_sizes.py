"""From a finding's size, through the decisions, to its slide's class and its case's stage."""

import uuid

import pytest

from sentinode.cases.actions import Action
from sentinode.cases.casebook import Casebook
from tests.made_results import scores_with, store_slide

SLIDE = "patient_001_node_0"


class Reviewer:
    """Of a slide with lesions of 1.5 and 0.5 mm, whose pixels are 1 um wide and `height_um` high."""

    def __init__(self, out, height_um=1):
        scores = scores_with(0.99, 1.5)
        scores[1:4, 72:88] = 0.99
        result = store_slide(out, SLIDE, scores).result
        grid = result.grid.model_copy(update={"spacing_um": (1, height_um)})
        result.model_copy(update={"grid": grid}).write(out / SLIDE)
        self.casebook = Casebook(out)
        self.large, self.small = (each.finding.id for each in self.slide.findings[:2])

    @property
    def slide(self):
        return self.casebook.case(None, SLIDE).slide(SLIDE)

    @property
    def stage(self):
        return self.casebook.case(None, SLIDE).reviewed.text

    def do(self, kind, **fields):
        about = {"slide": SLIDE, "result_id": SLIDE}
        return self.casebook.record(Action(key=uuid.uuid4().hex, reviewer="A", kind=kind, **about | fields))

    def measure(self, finding, length_mm):
        return self.do("measure", finding=finding, points=[(100, 110), (100 + 1000 * length_mm, 110)])


def test_a_reviewed_slide_and_its_node_take_the_class_and_size_of_their_largest_lesion(tmp_path):
    reviewer = Reviewer(tmp_path)
    reviewer.measure(reviewer.large, 2.4)
    row, [node] = reviewer.slide.summary, reviewer.casebook.case(None, SLIDE).reviewed.nodes
    assert (row.category, row.largest_mm, row.lesions) == ("macrometastasis", 2.4, 2)
    assert (node.category, node.largest_mm, reviewer.stage) == ("macrometastasis", 2.4, "pN1")


def test_the_latest_measurement_and_decision_stand_until_they_are_taken_back(tmp_path):
    reviewer = Reviewer(tmp_path)
    reviewer.do("reject", finding=reviewer.small)
    reviewer.measure(reviewer.large, 0.15)
    second = reviewer.measure(reviewer.large, 2.4)
    assert (reviewer.slide.summary.largest_mm, reviewer.stage) == (2.4, "pN1")
    reviewer.do("undo", undoes=second.number)
    assert (reviewer.slide.summary.largest_mm, reviewer.stage) == (0.15, "pN0(i+)")
    reviewer.do("accept", finding=reviewer.small)
    assert reviewer.stage == "pN1mi"


@pytest.mark.parametrize(("end", "length_mm"), [((1100, 20), 1.0), ((100, 120), 0.3), ((500, 120), 0.5)])
def test_the_ruler_takes_x_and_y_each_at_its_own_spacing(tmp_path, end, length_mm):
    entry = Reviewer(tmp_path, height_um=3).do("mark", points=[(100, 20), end])
    assert entry.finding.diameter_mm == length_mm


@pytest.mark.parametrize(("size_mm", "stage"), [(0.2, "pN0(i+)"), (0.201, "pN1mi"), (2.0, "pN1mi"), (2.001, "pN1")])
def test_a_size_on_a_limit_is_of_the_lower_class(tmp_path, size_mm, stage):
    reviewer = Reviewer(tmp_path)
    reviewer.do("reject", finding=reviewer.small)
    reviewer.measure(reviewer.large, size_mm)
    assert reviewer.stage == stage


def test_lesions_are_joined_at_their_own_spacing_in_x(tmp_path):
    reviewer = Reviewer(tmp_path, height_um=3)
    assert reviewer.stage == "pN1mi"
    reviewer.measure(reviewer.large, 1.9)
    assert reviewer.stage == "pN1mi or higher"
