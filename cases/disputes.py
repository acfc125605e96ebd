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
            if not objections and reviewer in self._found_none:
                objections = [("found no tumour on the slide", [])]
            for said, findings in objections:
                self._add(f"Reviewers disagree: {reviewer} {said}, where {tumour}.", accepted, *findings)

    def _is_one_place(self, one: ReviewedFinding, other: ReviewedFinding) -> bool:
        """The model's own findings are separate, even where they touch."""
        if one.deposit == other.finding or other.deposit == one.finding:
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


def _objections(accepted: ReviewedFinding, here: _Verdicts) -> Iterator[tuple[str, list[ReviewedFinding]]]:
    """What one reviewer said against an accepted finding, and of which others, by their verdicts on the same tissue."""
    # To reject one's own mark is only to take it back.
    rejected = [each for each, verdict in here if not verdict.size and verdict.entry.reviewer != each.marked_by]
    if rejected:
        yield (
            f"rejected {rejected[0].finding.name if len(rejected) == 1 else count(len(rejected), 'finding')}",
            rejected,
        )
    sized = [(verdict.size.diameter_mm, each, verdict) for each, verdict in here if verdict.size]
    if sized:
        _, largest, verdict = max(sized, key=lambda each: each[0])
        # The larger of two that both count is the one to agree on.
        counts_for_more = largest.state == "accepted" and (largest.diameter_mm or 0) > (accepted.diameter_mm or 0)
        if not counts_for_more and verdict.contradicts(accepted.verdicts[-1]):
            yield f"accepted {largest.finding.name} at {verdict.size}", [largest]
