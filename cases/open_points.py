"""What a case still asks of its reviewers. It asks only for what can change the report."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from sentinode.cases.disputes import Disputes
from sentinode.cases.nodes import CaseNodes
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.formats.slide import category_of
from sentinode.wording import count

#: Nearly every slide has a few windows that could not be judged. The viewer hatches them all the same.
_LEAST_TOLD_MM2 = 0.01


class OpenWork:
    """The open points of a case's slides."""

    def __init__(self, nodes: CaseNodes) -> None:
        self._nodes = nodes
        self._disputes: dict[str, Disputes] = {}
        #: The size of the largest deposit that is accepted in each node.
        self._accepted_mm: dict[object, float] = {}
        for on_slide in nodes.on_slide.values():
            for each in on_slide.slide.tumour:
                is_agreed = each.state == "accepted" and not self.disputes(on_slide.slide).about(each)
                node = on_slide.node_key(each) if is_agreed else None
                if node is not None:
                    self._accepted_mm[node] = max(self._accepted_mm.get(node, 0), each.diameter_mm or 0)

    def disputes(self, slide: SlideReview) -> Disputes:
        """Where its reviewers disagree."""
        if slide.name not in self._disputes:
            self._disputes[slide.name] = Disputes(slide)
        return self._disputes[slide.name]

    def matters(self, slide: SlideReview, reviewed: ReviewedFinding) -> bool:
        """False beside a larger accepted deposit in its node, if that is a macrometastasis or the slide is finished."""
        if slide.role == "left_out":
            return False
        larger_mm = self._larger_mm(slide, reviewed)
        return larger_mm is None or not (category_of(larger_mm) == "macrometastasis" or slide.was_finished)

    def _larger_mm(self, slide: SlideReview, reviewed: ReviewedFinding) -> float | None:
        """The size of the largest accepted deposit in a finding's node, unless the finding is larger."""
        if not self._accepted_mm:
            return None
        accepted_mm = self._accepted_mm.get(self._nodes.on_slide[slide.name].node_key(reviewed))
        return None if accepted_mm is None or (reviewed.diameter_mm or 0) > accepted_mm else accepted_mm

    def may_be_free_of_tumour(self, slide: SlideReview) -> bool:
        """Not if it has accepted tumour, or lesions that nobody is asked about because another level has."""
        return not slide.has_accepted_tumour and all(self.matters(slide, each) for each in slide.tumour)

    def left_to_dismiss(self, slide: SlideReview) -> list[ReviewedFinding]:
        """What finishing the slide would settle. Beside tumour, that is no lesion that could change the report."""
        if self.may_be_free_of_tumour(slide):
            return [each for each in slide.findings if each.state == "undecided" or each.was_dismissed_beside_tumour]
        left = [each for each in slide.findings if each.state == "undecided" and self.matters(slide, each)]
        return [each for each in left if each.finding.kind != "lesion" or self._larger_mm(slide, each) is not None]

    def findings(self, slide: SlideReview) -> list[ReviewedFinding]:
        """Those that await a decision."""
        return [each for each in slide.findings if each.needs_decision and self.matters(slide, each)]

    def is_unopened(self, slide: SlideReview) -> bool:
        """Whether it is a node's H&E on which the model suspects nothing, and at which nobody has looked."""
        if not slide.result.is_scanned or slide.role != "node" or slide.undecided or slide.is_reviewed:
            return False
        return not slide.findings or any(self.matters(slide, each) for each in slide.findings)

    @staticmethod
    def needs_reading(slide: SlideReview) -> bool:
        """Whether a person must read it, since the model could not, or may have been wrong."""
        return slide.role not in ("left_out", "repeated") and not slide.read_by and any(_reasons_to_read(slide))

    @cached_property
    def _unplaced(self) -> list[SlideReview]:
        return self._nodes.unplaced_slides()

    def points(self, slide: SlideReview) -> Iterator[str]:
        """A sentence for each thing that is open."""
        if slide.role == "left_out":
            if slide.has_accepted_tumour:
                yield "It is left out, so the tumour that was accepted on it is not counted."
            return
        undecided = Counter(each.finding.kind for each in self.findings(slide))
        if undecided["lesion"]:
            yield f"{count(undecided['lesion'], 'lesion')} with no decision, counted as the model proposed."
        if undecided["suspicious"]:
            yield f"{count(undecided['suspicious'], 'suspicious spot')} with no decision, not counted."
        lesions = [each for each in slide.findings if each.finding.kind == "lesion"]
        unseen = sum(each.was_dismissed_unseen and self.matters(slide, each) for each in lesions)
        if unseen and not slide.read_by:
            yield f"{count(unseen, 'lesion')} dismissed without being seen."
        if self.is_unopened(slide):
            yield "Nobody has decided on any of its spots, or read it."
        yield from self.disputes(slide).texts
        for each in slide.findings:
            if each.is_earlier and each.counts_as_tumour:
                yield f"{each.finding.name} was accepted on an earlier result, and still counts."
        if slide in self._unplaced:
            yield "Which nodes its tumour is in is a guess, and so is the count. Confirm or change its nodes."
        if slide.on_other_file:
            yield f"{count(len(slide.on_other_file), 'decision')} on what may be a different file, not counted."
        if self.needs_reading(slide):
            yield from _reasons_to_read(slide)


def model_limits(slide: SlideReview) -> Iterator[str]:
    """What the model did not judge on a slide, and what it warned of."""
    row = slide.model_summary
    if row.status == "ok" and (row.missed_mm2 or 0) >= _LEAST_TOLD_MM2:
        causes = ", ".join(cause.replace("_", " ") for cause, area in slide.result.missed_mm2.items() if area)
        yield f"The model could not judge {row.missed_mm2:.2g} mm² of its tissue ({causes})."
    yield from _reasons_to_read(slide)


def _reasons_to_read(slide: SlideReview) -> Iterator[str]:
    """The specks that an `ok` slide may have unjudged are none."""
    row = slide.model_summary
    reason = row.cause.for_page() if row.cause else ""
    if row.status == "pending":
        yield "It has not been scanned yet." if row.source else "The case lists it, and it has not arrived."
    elif row.status == "refused":
        yield f"It was not scanned: the file {reason}"
    elif row.status == "unscored":
        yield "It is an immunostain, which the model does not score."
    elif row.status != "ok":
        yield f"It {reason}"
    if slide.result.is_scanned and not slide.result.quality_checked:
        yield "It was scanned by release 0.1.0, which did not check focus or ink."
    if slide.result.is_superseded:
        yield "Its file has since been replaced by a different one, which has its own result."
    yield from (caution.for_page() for caution in row.cautions)
