"""A case's pN stage, from what its nodes hold. The rules are the TNM system's, as CAMELYON17 applies them."""

from collections.abc import Iterable
from typing import NamedTuple

#: What a node can hold, from least to worst.
NODE_CLASSES = ("none", "isolated_cells", "micrometastasis", "macrometastasis")
#: Isolated cells do not make a node positive.
POSITIVE = ("micrometastasis", "macrometastasis")
#: The stages, from lowest to highest.
STAGE_ORDER = ("pN0", "pN0(i+)", "pN1mi", "pN1", "pN2", "pN3")
#: No lesion was found, and the case is held.
NOT_ASSESSED = "pNX"


class CaseStage(NamedTuple):
    """A case's stage and counts, as the first columns of `stages.csv` have them."""

    case: str
    stage: str
    #: A lesion was found, and the case is held.
    lower_bound: bool
    nodes: int
    positive_nodes: int
    macrometastasis_nodes: int
    micrometastasis_nodes: int
    isolated_cells_nodes: int
    slides: int
    #: Slides whose verdict is `suspicious`. They do not raise the stage.
    suspicious_slides: int
    #: Nodes' H&E slides whose status is not `ok`.
    incomplete_slides: int

    def cells(self) -> tuple[object, ...]:
        """As `stages.csv` has them."""
        row = self._asdict() | {"lower_bound": "true" if self.lower_bound else "false"}
        return tuple(row.values())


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
    positive_nodes = count_positive(classes)
    if positive_nodes <= 3:
        return "pN1"
    if positive_nodes <= 9:
        return "pN2"
    return "pN3"


def count_positive(classes: Iterable[str]) -> int:
    """How many of these are a micrometastasis or a macrometastasis."""
    return sum(each in POSITIVE for each in classes)
