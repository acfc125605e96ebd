"""From a case's slides to its stage, its nodes, and what holds it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from sentinode.arrays import Ints
from sentinode.cases.holds import Hold
from sentinode.cases.nodes import CaseNodes, Node
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import on_glass, outline_of
from sentinode.cases.stages import NOT_ASSESSED, CaseStage, count_positive, worst_class
from sentinode.errors import InputError
from sentinode.formats.slide import Summary, category_of
from sentinode.slides.findings.outlines import farthest_points

#: The holds that ask about what the slides show. Whoever signs the slides has answered them.
QUESTIONS = ("node_count", "close_lesions")

#: Tumour's own stroma, or cells that the model passed over, may fill a gap this wide.
_CLOSE_UM = 500
_VERDICTS = {"suspicious": "Suspicious", "clear": "No lesion found", "incomplete": "Incomplete"}
_WITHOUT_VERDICT = {"pending": "Waiting for its scan", "unscored": "Not scored"}


class Conclusion(NamedTuple):
    """The stage of a case, or the verdict of a lone slide, and its wording."""

    stage: CaseStage | None
    text: str
    holds: tuple[Hold, ...] = ()
    #: The best count. Under the hold `node_count`, the stage may be lower than these would give.
    nodes: tuple[Node, ...] = ()


def category_name(category: str) -> str:
    """A size class, for people."""
    return category.replace("_", " ").capitalize()


def slide_conclusion(row: Summary) -> str:
    """A slide's verdict, for people. It never says negative."""
    if row.verdict == "lesion" and row.category is not None:
        return category_name(row.category)
    return _WITHOUT_VERDICT.get(row.status) or _VERDICTS[row.verdict]


def holds_of(slides: Sequence[SlideReview]) -> tuple[Hold, ...]:
    """What a case's own slides leave in doubt."""
    counting = [slide for slide in slides if slide.role != "left_out"]
    nodes = CaseNodes(counting)
    return (*_missing_slides(counting), *_gaps(counting, nodes), *_questions(counting, nodes))


def conclude(case: str, slides: Sequence[SlideReview], holds: Sequence[Hold]) -> Conclusion:
    """A case's stage. If anything holds it, that is a lower bound, or `pNX`."""
    counting = [slide for slide in slides if slide.role != "left_out"]
    counted = CaseNodes(counting)
    nodes = counted.nodes
    classes = [node.category for node in nodes]
    lowest, _ = counted.stages(_own_class)
    has_lesion = lowest != "pN0"
    stage = CaseStage(
        case=case,
        stage=NOT_ASSESSED if holds and not has_lesion else lowest,
        lower_bound=has_lesion and bool(holds),
        nodes=len(nodes),
        positive_nodes=count_positive(classes),
        macrometastasis_nodes=classes.count("macrometastasis"),
        micrometastasis_nodes=classes.count("micrometastasis"),
        isolated_cells_nodes=classes.count("isolated_cells"),
        slides=len(counting),
        suspicious_slides=sum(slide.summary.verdict == "suspicious" for slide in counting),
        incomplete_slides=sum(slide.role == "node" and slide.summary.status != "ok" for slide in counting),
    )
    text = f"{stage.stage} or higher" if stage.lower_bound else stage.stage
    return Conclusion(stage, text, tuple(holds), nodes)


def _own_class(reviewed: ReviewedFinding) -> str | None:
    return reviewed.category


def _missing_slides(slides: Sequence[SlideReview]) -> Iterator[Hold]:
    if not slides:
        yield Hold(code="empty")
    elif not any(slide.role == "node" for slide in slides):
        yield Hold(code="no_node")
    blocks_with_h_and_e = {slide.block for slide in slides if slide.role != "stain"}
    for slide in slides:
        if slide.role == "stain" and slide.has_stated_node and slide.block not in blocks_with_h_and_e:
            yield Hold(code="stain_alone", slide=slide.label)


def _gaps(slides: Sequence[SlideReview], nodes: CaseNodes) -> Iterator[Hold]:
    for slide in slides:
        status = slide.summary.status
        must_be_judged = slide.role == "node" or (slide.role == "no_node" and status == "pending")
        if status != "ok" and slide.role != "repeated":
            if slide.is_awaited:
                yield Hold(code="awaited", slide=slide.label)
            elif slide.result.is_lost:
                yield Hold(code="lost", slide=slide.label)
            elif must_be_judged:
                yield Hold(code="unjudged", slide=slide.label)
        if not all(map(nodes.on_slide[slide.name].name_of, slide.tumour)):
            yield Hold(code="tumour_outside_node", slide=slide.label)


def _questions(slides: Sequence[SlideReview], nodes: CaseNodes) -> Iterator[Hold]:
    lowest, highest = nodes.stages(_own_class)
    if lowest != highest:
        yield from (Hold(code="node_count", slide=slide.label) for slide in nodes.uncounted_slides(_own_class))

    raised = {slide: _classes_if_joined(slide, nodes) for slide in slides if not slide.are_lesions_separate}
    joined = {id(reviewed): category for each in raised.values() for reviewed, category in each}
    if joined and nodes.stages(lambda reviewed: joined.get(id(reviewed), reviewed.category)) != (lowest, highest):
        yield from (Hold(code="close_lesions", slide=slide.label) for slide, each in raised.items() if each)


def _classes_if_joined(slide: SlideReview, nodes: CaseNodes) -> list[tuple[ReviewedFinding, str]]:
    """Each finding that would be in a deposit of a higher class, if those that lie close in one node were one."""
    raised = []
    on_slide = nodes.on_slide[slide.name]
    by_node = defaultdict(list)
    for each in slide.tumour:
        if each.has_position and slide.result.is_viewable:
            by_node[on_slide.name_of(each)].append(each)
    for findings in by_node.values():
        if len(findings) < 2 or any(each.category == "macrometastasis" for each in findings):
            continue
        shapes_um = np.array([_shape_um(each, slide) for each in findings])
        for cluster in _clusters(shapes_um):
            worst = worst_class(findings[index].category or "none" for index in cluster)
            as_one = category_of(math.dist(*farthest_points(shapely.get_coordinates(shapes_um[cluster]))) / 1000)
            if worst_class([worst, as_one]) != worst:
                raised += [(findings[index], as_one) for index in cluster]
    return raised


def _clusters(shapes_um: NDArray[Any]) -> list[Ints]:
    """The indices of each two or more shapes that lie close, each to the next."""
    cluster_of = np.arange(len(shapes_um))
    for one, other in shapely.STRtree(shapes_um).query(shapes_um, "dwithin", _CLOSE_UM).T:
        if cluster_of[one] != cluster_of[other]:
            cluster_of[cluster_of == cluster_of[other]] = cluster_of[one]
    return [np.flatnonzero(cluster_of == number) for number in np.flatnonzero(np.bincount(cluster_of) > 1)]


def _shape_um(reviewed: ReviewedFinding, slide: SlideReview) -> shapely.Geometry:
    """What a reviewer measured, or else the outline, or else a disc."""
    finding, grid = reviewed.finding, slide.stored.grid
    shape = shapely.LineString(reviewed.line) if reviewed.line else None
    with suppress(InputError):
        shape = shape or outline_of(finding, slide.stored)
    if shape:
        return on_glass(shape, grid)
    centre = on_glass(shapely.Point(finding.x_level0, finding.y_level0), grid)
    return centre.buffer(1000 * (reviewed.diameter_mm or 0) / 2)
