"""Counting a case's nodes. A slide may show several, and a node may be on several slides."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sentinode.cases.places import MAX_NODES_ON_A_SLIDE, node_names_in
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.stages import NODE_CLASSES, POSITIVE, stage_of, worst_class
from sentinode.slides.results.lookup import identity

#: The size class of a finding, or None if it does not count as tumour.
ClassOf = Callable[[ReviewedFinding], str | None]


class Node(NamedTuple):
    """A node, and the worst that it holds on any slide."""

    name: str
    slides: tuple[str, ...]
    category: str
    largest_mm: float | None


class PositiveCount(NamedTuple):
    """How many nodes are positive: surely, and at most."""

    least: int
    most: int


@dataclass(frozen=True)
class SlideNodes:
    """The nodes on one slide."""

    slide: SlideReview
    #: That of each of the slide's outlines, and then of any node that has none. "" is tissue that is no node.
    names: tuple[str, ...]
    #: Whether a person gave the names. Otherwise they are its block's, handed out by size.
    is_named: bool = False
    #: Whether a person or the table has said how many there are.
    is_counted: bool = False
    #: Whether its block has several slides and several nodes, and nobody has said which are on this one.
    is_guessed: bool = False

    def index_of(self, reviewed: ReviewedFinding) -> int:
        """Which of `names` a finding is in, or is most likely in."""
        known = self._known_index(reviewed)
        if known is not None:
            return known
        nearest = self.slide.outline_at(reviewed)
        return 0 if nearest is None else min(nearest, len(self.names) - 1)

    def name_of(self, reviewed: ReviewedFinding) -> str:
        """The name of a finding's node, or "" if it is in none."""
        return self.names[self.index_of(reviewed)] if self.names else ""

    def node_key(self, reviewed: ReviewedFinding) -> tuple[str, int | None] | None:
        """Equal for findings that are in one node, on any of the case's slides. None if it could be in any."""
        is_one_node = len(set(map(identity, self.names))) == 1 and (self.is_counted or not self.has_unknown_nodes)
        if (is_one_node and not self.is_guessed) or (self.is_named and self._known_index(reviewed) is not None):
            return identity(self.name_of(reviewed)), None
        # With more nodes than outlines, one outline may hold two.
        outline = self.slide.outline_at(reviewed) if len(self.names) <= len(self.slide.outlines) else None
        return None if outline is None else (self.slide.name, outline)

    @property
    def has_unknown_nodes(self) -> bool:
        """Whether its nodes were never looked for, as on a slide that could not be scanned."""
        return self.slide.role == "node" and self.slide.result.nodes is None

    def surely_positive(self, class_of: ClassOf) -> set[str]:
        """The `identity` of each node that is known to hold a positive finding."""
        positive = self._positive(class_of)
        return {identity(self.name_of(each)) for each in positive if self._known_index(each) is not None}

    def positive_count(self, class_of: ClassOf) -> PositiveCount:
        """For this slide alone."""
        positive = self._positive(class_of)
        sure = len(self.surely_positive(class_of))
        unsure = [each for each in positive if self._known_index(each) is None]
        # With no word on the count, the findings in one proposed outline are in one node. Any other may have its own.
        outlines = [None if self.is_counted else self.slide.outline_at(each) for each in unsure]
        possible = sure + len(set(outlines) - {None}) + outlines.count(None)
        return PositiveCount(max(sure, min(1, len(positive))), possible)

    def _positive(self, class_of: ClassOf) -> list[ReviewedFinding]:
        return [each for each in self.slide.tumour if class_of(each) in POSITIVE and self.name_of(each)]

    def _known_index(self, reviewed: ReviewedFinding) -> int | None:
        """None unless someone has placed the finding, or has confirmed the outlines that place it."""
        if not self.is_counted:
            return None
        counted = self.slide.counted
        if counted is not None:
            for finding_id in reviewed.ids:
                if finding_id in counted.placed:
                    return counted.placed[finding_id]
        if len(set(map(identity, self.names))) == 1:
            return 0
        if reviewed.piece is not None and reviewed.piece < len(self.names):
            return reviewed.piece
        return self.slide.outline_at(reviewed) if len(self.names) == len(self.slide.outlines) else None


class CaseNodes:
    """The nodes on a case's slides. Slides whose places have the same `node` are a block: levels of the same nodes."""

    def __init__(self, slides: Iterable[SlideReview]) -> None:
        blocks: dict[tuple[str, str], list[SlideReview]] = defaultdict(list)
        for slide in slides:
            if slide.role != "left_out":
                blocks[slide.block].append(slide)
        self._blocks = [_name_nodes(block) for block in blocks.values()]
        self.on_slide = {each.slide.name: each for block in self._blocks for each in block}

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The best count. A slide that is no node's H&E adds a node only by its tumour."""
        spelling: dict[str, str] = {}
        slides: dict[str, list[str]] = defaultdict(list)
        tumour: dict[str, list[ReviewedFinding]] = defaultdict(list)
        for on_slide in self.on_slide.values():
            for reviewed in on_slide.slide.tumour:
                tumour[identity(on_slide.name_of(reviewed))].append(reviewed)
            for name in filter(None, on_slide.names):
                slides[identity(name)].append(on_slide.slide.name)
                if on_slide.slide.role == "node" or identity(name) in tumour:
                    spelling.setdefault(identity(name), name)
        return tuple(_node(name, slides[key], tumour[key]) for key, name in spelling.items())

    def stages(self, class_of: ClassOf) -> tuple[str, str]:
        """The lowest and the highest stage that the case can have, however its nodes are counted."""
        classes = []
        for on_slide in self.on_slide.values():
            classes += [class_of(each) or "none" for each in on_slide.slide.tumour if on_slide.name_of(each)]
        worst = worst_class(classes)
        least, most = self._positive_count(class_of)
        return stage_of([worst] * max(least, 1)), stage_of([worst] * max(most, 1))

    def uncounted_slides(self, class_of: ClassOf) -> list[SlideReview]:
        """The slides with a positive finding whose node is not settled. If some blocks are in doubt, only theirs."""
        unsettled, in_doubt = [], []
        for block in self._blocks:
            in_block = _count_block(block, set(), class_of)
            for each in block:
                own = each.positive_count(class_of)
                if own.most and not (each.is_named and own.least == own.most):
                    unsettled.append(each.slide)
                    if in_block.least < in_block.most or not each.slide.has_stated_node:
                        in_doubt.append(each.slide)
        return in_doubt or unsettled

    def unplaced_slides(self) -> list[SlideReview]:
        """Those whose tumour could be in other nodes than it is counted in, so that the report's counts may be off."""
        slides = []
        # The report counts the nodes of each class.
        for at_least in range(1, len(NODE_CLASSES)):
            class_of = partial(_as_positive, NODE_CLASSES[at_least:])
            least, most = self._positive_count(class_of)
            if least < most:
                slides += self.uncounted_slides(class_of)
        for block in self._blocks:
            involved = [each for each in block if each.slide.tumour]
            slides += [each.slide for each in involved if each.is_guessed and len(involved) > 1]
        # An immunostain shows no node that an H&E does not.
        known = {identity(name) for each in self.on_slide.values() if each.slide.role != "stain" for name in each.names}
        for each in self.on_slide.values():
            involved_names = {identity(each.name_of(one)) for one in each.slide.tumour}
            if each.slide.role == "stain" and not involved_names <= known:
                slides.append(each.slide)
        return slides

    def _positive_count(self, class_of: ClassOf) -> PositiveCount:
        named: set[str] = set()
        for on_slide in self.on_slide.values():
            if on_slide.is_named:
                named |= on_slide.surely_positive(class_of)
        least = most = len(named)
        least_anywhere = 0
        for block in self._blocks:
            more = _count_block(block, named, class_of)
            most += more.most
            if any(each.slide.has_stated_node for each in block):
                least += more.least
            else:
                # It may be a level of any other node.
                least_anywhere = max(least_anywhere, more.least)
        return PositiveCount(max(least, least_anywhere), most)


def _as_positive(classes: Sequence[str], reviewed: ReviewedFinding) -> str | None:
    """For counting the nodes that have any of these classes."""
    return "micrometastasis" if reviewed.category in classes else None


def _count_block(block: Sequence[SlideNodes], named: set[str], class_of: ClassOf) -> PositiveCount:
    """A block's positive nodes, beyond the `named` ones. Which node on one level is which on another is not known."""
    already = len(named & {identity(name) for each in block for name in each.names})
    least = possible = 0
    for each in block:
        own = each.positive_count(class_of)
        least = max(least, own.least)
        possible += own.most - len(each.surely_positive(class_of) & named if each.is_named else ())
    capacity = max(len(set(map(identity, each.names)) - {""}) for each in block)
    if not any(each.is_counted for each in block) and any(each.has_unknown_nodes for each in block):
        capacity = MAX_NODES_ON_A_SLIDE
    least = max(0, least - already)
    return PositiveCount(least, max(least, min(possible, capacity - already)))


def _name_nodes(block: Sequence[SlideReview]) -> list[SlideNodes]:
    """A person's names stand, and the block's other slides borrow them."""
    given = {identity(name): name for slide in block if slide.counted for name in slide.counted.names if name}
    proposed = node_names_in(block[0].block_name)
    nodes = []
    for slide in block:
        if slide.counted is not None:
            nodes.append(SlideNodes(slide, slide.counted.names, is_named=True, is_counted=True))
            continue
        stated = slide.place.nodes if slide.place and slide.role != "stain" else None
        count = max(1, len(slide.outlines)) if stated is None else stated
        nodes.append(SlideNodes(slide, _borrow(given, proposed[:count]), is_counted=stated is not None))
    if len(block) > 1 and len({identity(name) for each in nodes for name in each.names if name}) > 1:
        return [replace(each, is_guessed=not each.is_named) for each in nodes]
    return nodes


def _borrow(given: dict[str, str], proposed: Sequence[str]) -> tuple[str, ...]:
    """A slide's names. One that it was shown with stays on its tissue, and the other `given` ones replace the rest."""
    keys = [identity(name) for name in proposed]
    others = (name for key, name in given.items() if key not in keys)
    return tuple(given.get(key) or next(others, name) for key, name in zip(keys, proposed, strict=True))


def _node(name: str, slides: Sequence[str], tumour: Sequence[ReviewedFinding]) -> Node:
    category = worst_class(each.category or "none" for each in tumour)
    largest_mm = max((each.diameter_mm for each in tumour if each.diameter_mm is not None), default=None)
    return Node(name, tuple(dict.fromkeys(slides)), category, largest_mm)
