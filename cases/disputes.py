"""Where a slide's reviewers disagree. What is disputed settles no node, and is no label to learn from."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import shapely

from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.shapes import shown_shape
from sentinode.errors import InputError
from sentinode.wording import count


class _Dispute(NamedTuple):
    text: str
    findings: list[ReviewedFinding]


class Disputes:
    """Those that stand on one slide."""

    def __init__(self, slide: SlideReview) -> None:
        #: A sentence for each.
        self.texts: list[str] = []
        self._about: dict[str, list[str]] = {}
        for text, findings in (*_contrary_opinions(slide), *_denials(slide), *_rejections_under_marks(slide)):
            self.texts.append(text)
            for each in findings:
                self._about.setdefault(each.finding.id, []).append(text)

    def about(self, reviewed: ReviewedFinding) -> list[str]:
        """The sentences of those that a finding is part of."""
        return self._about.get(reviewed.finding.id, [])


def _contrary_opinions(slide: SlideReview) -> Iterator[_Dispute]:
    for each in slide.findings:
        if each.has_contrary_opinions:
            opinions = "; ".join(map(str, each.opinions))
            text = f"Reviewers disagree on {each.finding.name}. {opinions}, which stands as the latest."
            yield _Dispute(text, [each])


def _denials(slide: SlideReview) -> Iterator[_Dispute]:
    """Whoever found the slide free of tumour disagrees with a later mark, though they never decided on it."""
    accepted = [each for each in slide.findings if each.state == "accepted" and not each.has_contrary_opinions]
    words = [entry for entry in slide.on_this_file if entry.confirms_tumour or entry.is_free_of_tumour]
    for reviewer, entry in {entry.reviewer: entry for entry in words}.items():
        if accepted and entry.is_free_of_tumour:
            text = f"Reviewers disagree: {reviewer} found no tumour on it, and tumour has been accepted since."
            yield _Dispute(text, accepted)


def _rejections_under_marks(slide: SlideReview) -> Iterator[_Dispute]:
    """Whoever rejected a finding disagrees with a mark on the same tissue, until they accept that."""
    placed = [each for each in slide.findings if each.has_position]
    for mark in (each for each in placed if each.finding.kind == "marked" and each.state == "accepted"):
        agreeing = {opinion.entry.reviewer for opinion in mark.opinions if opinion.size}
        marked = _shape(mark, slide)
        denied = defaultdict(list)
        for each in placed:
            for reviewer in _rejecters(each):
                if reviewer not in agreeing and marked.intersects(_shape(each, slide)):
                    denied[reviewer].append(each)
        for reviewer, rejected in denied.items():
            what = rejected[0].finding.name if len(rejected) == 1 else count(len(rejected), "finding")
            text = f"Reviewers disagree: {reviewer} rejected {what}, where {mark.finding.name} has been accepted."
            yield _Dispute(text, [mark, *rejected])


def _rejecters(reviewed: ReviewedFinding) -> list[str]:
    """Those whose last word was to reject it, if it stands rejected."""
    if reviewed.state != "rejected":
        return []
    return [opinion.entry.reviewer for opinion in reviewed.opinions if opinion.entry.kind == "reject"]


def _shape(reviewed: ReviewedFinding, slide: SlideReview) -> shapely.Geometry:
    """Empty if the file of outlines is damaged: the viewer says so, and the case must still open."""
    with suppress(InputError):
        return shown_shape(reviewed, slide.stored)
    return shapely.Point()
