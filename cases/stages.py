"""A case's pN stage, from what its nodes hold. The rules are the TNM system's, as CAMELYON17 applies them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Protocol

#: What a node can hold, from least to worst.
NODE_CLASSES = ("none", "isolated_cells", "micrometastasis", "macrometastasis")
#: The stages, from lowest to highest.
STAGE_ORDER = ("pN0", "pN0(i+)", "pN1mi", "pN1", "pN2", "pN3")
#: No lesion was found, but not every slide was judged whole.
NOT_ASSESSED = "pNX"


class StagedSlide(Protocol):
    """What staging needs to know of a slide. A row of `slides.csv` has it all."""

    @property
    def slide(self) -> str: ...
    @property
    def case(self) -> str | None: ...
    @property
    def node(self) -> str | None: ...
    @property
    def category(self) -> str | None: ...
    @property
    def status(self) -> str: ...
    @property
    def verdict(self) -> str: ...


class CaseStage(NamedTuple):
    """A row of `stages.csv`."""

    case: str
    stage: str
    #: A lesion was found, and a slide that was not judged whole may hold more.
    lower_bound: bool
    nodes: int
    #: Nodes with a micrometastasis or a macrometastasis. Isolated cells do not make a node positive.
    positive_nodes: int
    macrometastasis_nodes: int
    micrometastasis_nodes: int
    isolated_cells_nodes: int
    slides: int
    #: Slides whose verdict is `suspicious`. They do not raise the stage.
    suspicious_slides: int
    #: Slides whose status is not `ok`.
    incomplete_slides: int

    def cells(self) -> tuple[object, ...]:
        """The row as `stages.csv` has it."""
        row = self._asdict() | {"lower_bound": "true" if self.lower_bound else "false"}
        return tuple(row.values())


STAGE_COLUMNS = CaseStage._fields


def worst_class(node_classes: Iterable[str]) -> str:
    """The worst of some of `NODE_CLASSES`."""
    return max(node_classes, key=NODE_CLASSES.index, default="none")


def stage_of(node_classes: Iterable[str]) -> str:
    """The stage of a case, given one of `NODE_CLASSES` for each of its nodes."""
    classes = list(node_classes)
    worst = worst_class(classes)
    if worst == "none":
        return "pN0"
    if worst == "isolated_cells":
        return "pN0(i+)"
    if worst == "micrometastasis":
        return "pN1mi"
    positive_nodes = classes.count("micrometastasis") + classes.count("macrometastasis")
    if positive_nodes <= 3:
        return "pN1"
    if positive_nodes <= 9:
        return "pN2"
    return "pN3"


def propose_stages(rows: Iterable[StagedSlide]) -> list[CaseStage]:
    """The stage of each case, in the order in which the cases first come. A slide with no case is left out."""
    by_case: dict[str, list[StagedSlide]] = defaultdict(list)
    for row in rows:
        if row.case is not None:
            by_case[row.case].append(row)
    return [_stage_case(case, slides) for case, slides in by_case.items()]


def _stage_case(case: str, slides: list[StagedSlide]) -> CaseStage:
    by_node: dict[str | None, list[str]] = defaultdict(list)
    for slide in slides:
        by_node[slide.node].append(slide.category or "none")
    classes = [worst_class(categories) for categories in by_node.values()]
    macrometastases = classes.count("macrometastasis")
    micrometastases = classes.count("micrometastasis")

    stage = stage_of(classes)
    has_lesion = stage != "pN0"
    incomplete_slides = sum(slide.status != "ok" for slide in slides)
    if incomplete_slides and not has_lesion:
        stage = NOT_ASSESSED
    return CaseStage(
        case=case,
        stage=stage,
        lower_bound=has_lesion and incomplete_slides > 0,
        nodes=len(classes),
        positive_nodes=macrometastases + micrometastases,
        macrometastasis_nodes=macrometastases,
        micrometastasis_nodes=micrometastases,
        isolated_cells_nodes=classes.count("isolated_cells"),
        slides=len(slides),
        suspicious_slides=sum(slide.verdict == "suspicious" for slide in slides),
        incomplete_slides=incomplete_slides,
    )
