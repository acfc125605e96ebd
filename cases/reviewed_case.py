"""A case as its reviewers leave it: its stage, what is still open, and whether it is signed off."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from sentinode.cases.conclusion import QUESTIONS, Conclusion, conclude, holds_of, slide_conclusion
from sentinode.cases.entries import Entry, SignedSlide, SignOff, standing, undone_numbers
from sentinode.cases.holds import Hold
from sentinode.cases.names import CaseKey
from sentinode.cases.nodes import CaseNodes
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.slides.results.lookup import identity
from sentinode.wording import count


class CaseReview:
    """A case's slides, its entries, and the doubts that come from outside it. Only `assemble` makes one.

    Some entries may be about a slide that has since left it.
    """

    def __init__(self, key: CaseKey, slides: list[SlideReview], entries: list[Entry], doubts: Sequence[Hold]) -> None:
        self.key = key
        self.slides = slides
        self.entries = entries
        settled = {entry.hold for entry in standing(entries) if entry.kind == "settle"}
        self._doubts = tuple(hold for hold in dict.fromkeys(doubts) if hold not in settled)

    def slide(self, name: str) -> SlideReview:
        """One of its slides."""
        return {slide.name: slide for slide in self.slides}[name]

    @cached_property
    def reviewed(self) -> Conclusion:
        """The conclusion after the decisions. A lesion that nobody has rejected counts."""
        holds = holds_of(self.slides)
        if self.state == "signed" and self.signed and self.signed.sign_off:
            left_open = {hold.code for hold in self.signed.sign_off.holds}
            holds = tuple(hold for hold in holds if hold.code not in QUESTIONS or hold.code in left_open)
        return self._conclude(self.slides, holds)

    @cached_property
    def proposed(self) -> Conclusion:
        """The conclusion from the model's findings, in the cases and nodes that people have given them."""
        slides = [slide.as_proposed for slide in self.slides]
        return self._conclude(slides, holds_of(slides))

    def _conclude(self, slides: Sequence[SlideReview], holds: Sequence[Hold]) -> Conclusion:
        if self.key.case is None:
            return Conclusion(None, slide_conclusion(slides[0].summary))
        return conclude(self.key.case, slides, [*self._doubts, *holds])

    @property
    def holds(self) -> tuple[Hold, ...]:
        """What leaves it in doubt, after the decisions."""
        return self.reviewed.holds

    @cached_property
    def nodes(self) -> CaseNodes:
        """Which nodes each slide shows, and which of them each finding is in."""
        return CaseNodes(self.slides)

    @cached_property
    def revision(self) -> str:
        """Changes with the case's slides, their places and results, the decisions on them, and its doubts."""
        slides = [
            [
                slide.name,
                slide.role,
                slide.place and slide.place.meaning,
                slide.result.summary.status,
                slide.result.result_id,
                [entry.number for entry in slide.standing],
                [entry.number for entry in slide.on_this_file],
            ]
            for slide in self.slides
        ]
        parts = [sorted(slides), sorted(hold.cause for hold in self._doubts)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    @cached_property
    def signed(self) -> Entry | None:
        """The latest sign-off, unless it was taken back. The case may have changed since."""
        sign_offs = [entry for entry in self.entries if entry.kind == "sign_off"]
        if not sign_offs or sign_offs[-1].number in undone_numbers(self.entries):
            return None
        return sign_offs[-1]

    @cached_property
    def state(self) -> str:
        """`new`, `started`, `signed`, or `changed` where the case is no longer as it was signed off."""
        if self.signed is not None:
            return "signed" if self._is_as_signed(self.signed) else "changed"
        return "started" if any(slide.standing for slide in self.slides) else "new"

    def _is_as_signed(self, entry: Entry) -> bool:
        """It depends on what the signer saw, and not on how a later release would word or stage it."""
        signed = entry.sign_off
        assert signed is not None
        unmatched = list(signed.slides)
        for slide in self.slides:
            then = next((each for each in unmatched if _is_unchanged(slide, each)), None)
            is_newer = any(each.number > entry.number for each in slide.standing)
            if then is None or is_newer:
                return False
            unmatched.remove(then)
        is_same_case = identity(entry.case) == identity(self.key.case)
        return is_same_case and not unmatched and set(self._doubts) <= set(signed.holds)

    @property
    def history(self) -> list[Entry]:
        """Every entry about the case or its slides, oldest first."""
        return self.entries

    @property
    def earlier_entries(self) -> set[int]:
        """The numbers of the decisions that were made on a result which has since been replaced."""
        numbers = set()
        for slide in self.slides:
            for entry in slide.entries:
                is_decision = entry.is_decision and entry.kind not in ("undo", "sign_off")
                if is_decision and entry.result_id != slide.result.result_id:
                    numbers.add(entry.number)
        return numbers

    @property
    def open_points(self) -> list[tuple[str, str]]:
        """What is still unreviewed or unread: a slide's name, and a sentence."""
        points = []
        on_present_slides = set()
        for slide in self.slides:
            if slide.role != "left_out":
                points += [(slide.label, point) for point in _open_points(slide)]
            on_present_slides |= {entry.number for entry in slide.entries}
        others = [entry for entry in standing(self.entries) if entry.number not in on_present_slides]
        decisions_by_former_slide = Counter(entry.slide for entry in others if entry.slide)
        for name, decisions in decisions_by_former_slide.items():
            points.append((name, f"It is no longer in this case. Not counted: {count(decisions, 'decision')} on it."))
        return points

    def sign_off(self) -> SignOff:
        """What a sign-off would record now."""
        return SignOff(
            revision=self.revision,
            conclusion=self.reviewed.text,
            proposed_conclusion=self.proposed.text,
            slides=tuple(map(_as_signed, self.slides)),
            open_points=tuple(f"{name}: {point}" for name, point in self.open_points),
            holds=self.holds,
        )


def _as_signed(slide: SlideReview) -> SignedSlide:
    return SignedSlide(
        slide=slide.label,
        node=slide.summary.node,
        result_id=slide.result.result_id,
        model_sha256=slide.summary.model_sha256,
        content_sha256=slide.result.content.sha256 if slide.result.content else None,
        category=slide.summary.category or "none",
        largest_mm=slide.summary.largest_mm,
        role=slide.role,
        nodes=slide.place.nodes if slide.place else None,
    )


def _is_unchanged(slide: SlideReview, then: SignedSlide) -> bool:
    """A rescan of the same file changes nothing if all that it finds has been decided."""
    now = _as_signed(slide)
    if (now.slide, now.role, now.nodes, identity(now.node)) != (then.slide, then.role, then.nodes, identity(then.node)):
        return False
    if now.role == "left_out":
        return True
    is_same_file = now.content_sha256 is not None and now.content_sha256 == then.content_sha256
    is_all_decided = is_same_file and slide.summary.status == "ok" and not slide.undecided
    is_same_result = now.result_id == then.result_id and (is_same_file or then.content_sha256 is None)
    return (is_same_result or is_all_decided) and (now.category, now.largest_mm) == (then.category, then.largest_mm)


def _open_points(slide: SlideReview) -> Iterator[str]:
    undecided = Counter(each.finding.kind for each in slide.findings if each.needs_decision)
    if undecided["lesion"]:
        yield f"{count(undecided['lesion'], 'lesion')} with no decision, counted as the model proposed."
    if undecided["suspicious"]:
        yield f"{count(undecided['suspicious'], 'suspicious spot')} with no decision, not counted."
    if slide.result.is_scanned and slide.role == "node" and not undecided and not slide.is_reviewed:
        yield "Nobody has decided on any of its spots, or read it."
    for each in slide.findings:
        if each.is_disputed:
            yield f"Reviewers disagree on {each.finding.name}. The latest decision stands: {each.state}."
        if each.is_earlier and each.counts_as_tumour:
            yield f"{each.finding.name} was accepted on an earlier result, and still counts."
    if slide.on_other_file:
        yield f"{count(len(slide.on_other_file), 'decision')} on what may be a different file, not counted."
    if not slide.read_by:
        yield from model_limits(slide)


def model_limits(slide: SlideReview) -> Iterator[str]:
    """What the model did not judge on a slide, and what it warned of."""
    row = slide.result.summary
    reason = row.cause.for_page() if row.cause else ""
    if row.status == "pending":
        yield "It has not been scanned yet." if row.source else "The case lists it, and it has not arrived."
    elif row.status == "refused":
        yield f"It was not scanned: the file {reason}"
    elif row.status == "unscored":
        yield "It is an immunostain, which the model does not score."
    elif row.status != "ok":
        yield f"It {reason}"
    elif row.missed_mm2:
        causes = ", ".join(cause.replace("_", " ") for cause, area in slide.result.missed_mm2.items() if area)
        yield f"The model could not judge {row.missed_mm2:.2g} mm² of its tissue ({causes})."
    if slide.result.is_scanned and not slide.result.quality_checked:
        yield "It was scanned by release 0.1.0, which did not check focus or ink."
    if slide.result.is_superseded:
        yield "Its file has since been replaced by a different one, which has its own result."
    yield from (caution.for_page() for caution in row.cautions)
