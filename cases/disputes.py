"""Where a slide's reviewers disagree. What is disputed settles no node, and is no label to learn from.

Those who decided on one finding are compared by what they said of it. Any other reviewer is held to what they said of
the same tissue, or of the whole slide, until they accept the finding too.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

import shapely

from sentinode.cases.reviewed_finding import Opinion, ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import shown_shape
from sentinode.cases.stages import NODE_CLASSES
from sentinode.errors import InputError
from sentinode.wording import count

#: One reviewer's verdicts, each with the finding that it is on.
_Verdicts = list[tuple[ReviewedFinding, Opinion]]


class Disputes:
    """Those that stand on one slide."""

    def __init__(self, slide: SlideReview) -> None:
        #: A sentence for each.
        self.texts: list[str] = []
        self._slide = slide
        self._about: dict[str, list[str]] = {}
        self._shapes: dict[str, shapely.Geometry] = {}
        self._deposits = {each.finding.id: set(_deposits_around(each, slide)) for each in slide.findings}
        self._found_none = {entry.reviewer for entry in slide.on_this_file if entry.is_free_of_tumour}
        self._verdicts: dict[str, _Verdicts] = defaultdict(list)
        for each in slide.findings:
            for verdict in each.verdicts:
                self._verdicts[verdict.entry.reviewer].append((each, verdict))
        for each in slide.findings:
            self._compare_verdicts(each)
            if each.state == "accepted":
                self._compare_colleagues(each)

    def about(self, reviewed: ReviewedFinding) -> list[str]:
        """The sentences of those that a finding is part of."""
        return self._about.get(reviewed.finding.id, [])

    def _add(self, text: str, *findings: ReviewedFinding) -> None:
        self.texts.append(text)
        for each in findings:
            self._about.setdefault(each.finding.id, []).append(text)

    def _compare_verdicts(self, reviewed: ReviewedFinding) -> None:
        """A deposit stands for its pieces."""
        verdicts = reviewed.verdicts
        if reviewed.state != "joined" and any(one.contradicts(other) for one, other in combinations(verdicts, 2)):
            said = "; ".join(map(str, verdicts))
            self._add(f"Reviewers disagree on {reviewed.finding.name}. {said}, which stands as the latest.", reviewed)

    def _compare_colleagues(self, accepted: ReviewedFinding) -> None:
        colleagues = {*self._verdicts, *self._found_none} - {each.entry.reviewer for each in accepted.verdicts}
        tumour = f"{accepted.finding.name} has been accepted at {accepted.verdicts[-1].size}"
        for reviewer in sorted(colleagues):
            here = [(each, verdict) for each, verdict in self._verdicts[reviewer] if self._is_one_place(each, accepted)]
            objections = list(_objections(accepted, here))
            saw_tumour_here = any(verdict.size for _, verdict in here)
            if not objections and not saw_tumour_here and self._had_found_none(reviewer, accepted):
                objections = [("found no tumour on the slide", [])]
            for said, findings in objections:
                self._add(f"Reviewers disagree: {reviewer} {said}, where {tumour}.", accepted, *findings)

    def _had_found_none(self, reviewer: str, accepted: ReviewedFinding) -> bool:
        """Whether, at some time when the finding was accepted, that was their last word on the slide."""
        if reviewer not in self._found_none:
            return False
        has_found_none = False
        for entry in self._slide.on_this_file:
            if entry.reviewer == reviewer and (entry.is_free_of_tumour or entry.confirms_tumour):
                has_found_none = entry.is_free_of_tumour
            elif has_found_none and entry.confirms_tumour and entry.finding and entry.finding.id in accepted.ids:
                return True
        return False

    def _is_one_place(self, one: ReviewedFinding, other: ReviewedFinding) -> bool:
        """The model's own findings are separate, even where they touch."""
        if other.finding.id in self._deposits[one.finding.id] or one.finding.id in self._deposits[other.finding.id]:
            return True
        is_drawn = any(each.finding.kind == "marked" or each.line for each in (one, other))
        return is_drawn and bool(self._shape(one).intersects(self._shape(other)))

    def _shape(self, reviewed: ReviewedFinding) -> shapely.Geometry:
        """Empty if it has no place, or the outlines' file is damaged: the viewer says so, and the case must open."""
        if reviewed.finding.id not in self._shapes:
            self._shapes[reviewed.finding.id] = shapely.Point()
            with suppress(InputError):
                if reviewed.has_position:
                    self._shapes[reviewed.finding.id] = shown_shape(reviewed, self._slide.stored)
        return self._shapes[reviewed.finding.id]


def _deposits_around(piece: ReviewedFinding | None, slide: SlideReview) -> Iterator[str]:
    """The id of the deposit that a finding was joined into, then of the one that that was, and so on."""
    while piece is not None and (deposit := piece.deposit) is not None:
        yield deposit.id
        piece = slide.finding(deposit.id)


def _objections(accepted: ReviewedFinding, here: _Verdicts) -> Iterator[tuple[str, list[ReviewedFinding]]]:
    """What one reviewer said against an accepted finding, and of which others, by their verdicts on the same tissue."""
    rejected = [each for each, verdict in here if verdict.state == "rejected"]
    if accepted.finding.kind != "marked":
        # To reject a deposit is also how it is taken apart.
        rejected = [each for each in rejected if each.finding.kind != "marked"]
    if rejected:
        what = rejected[0].finding.name if len(rejected) == 1 else count(len(rejected), "finding")
        yield f"rejected {what}", rejected
    standing = accepted.verdicts[-1]
    sized = sorted((each for each in here if each[1].size), key=lambda each: _rank(each[1]), reverse=True)
    # A deposit may be larger than a piece, so of the smaller ones only the largest speaks for the reviewer.
    for each, verdict in sized[:1] + [each for each in sized[1:] if _rank(each[1]) > _rank(standing)]:
        # The larger of two that both count is the one to agree on.
        counts_for_more = each.state == "accepted" and _rank(each.verdicts[-1]) > _rank(standing)
        if not counts_for_more and verdict.contradicts(standing):
            yield f"accepted {each.finding.name} at {verdict.size}", [each]


def _rank(verdict: Opinion) -> tuple[int, float]:
    """Many cells can outrank a larger size."""
    return (NODE_CLASSES.index(verdict.size.category), verdict.size.diameter_mm) if verdict.size else (0, 0)
