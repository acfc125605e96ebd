"""A case as its reviewers leave it: its stage, what is still open, and whether it is signed off."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from sentinode.cases.entries import Entry, SignedSlide, SignOff, standing, undone_numbers
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.stages import CaseStage, propose_stages
from sentinode.formats.slide import Summary
from sentinode.wording import count

_VERDICTS = {"suspicious": "Suspicious", "clear": "No lesion found", "incomplete": "Incomplete"}


class CaseKey(NamedTuple):
    """What is signed off as one: a case, or a slide that has none. One of the two is None."""

    case: str | None
    slide: str | None

    @classmethod
    def of(cls, row: Summary) -> "CaseKey":
        """The key of the case that a slide is in."""
        return cls(None, row.slide) if row.case is None else cls(row.case, None)

    @property
    def name(self) -> str:
        """The case's or the slide's name."""
        return self.case or self.slide or ""


class Conclusion(NamedTuple):
    """The stage of a case, or the verdict of a lone slide, and its wording."""

    stage: CaseStage | None
    text: str


def category_name(category: str) -> str:
    """A size class, for people."""
    return category.replace("_", " ").capitalize()


def slide_conclusion(row: Summary) -> str:
    """A slide's verdict, for people. It never says negative."""
    if row.verdict == "lesion" and row.category is not None:
        return category_name(row.category)
    return "Waiting for its scan" if row.status == "pending" else _VERDICTS[row.verdict]


def conclude(rows: Sequence[Summary]) -> Conclusion:
    """The stage of a case's slides, or the verdict of a slide that has no case."""
    stages = propose_stages(rows)
    if not stages:
        return Conclusion(None, slide_conclusion(rows[0]))
    stage = stages[0]
    return Conclusion(stage, f"{stage.stage} or higher" if stage.lower_bound else stage.stage)


class CaseReview:
    """A case's slides, and the entries that were made in it. Some may be about a slide that has since left it."""

    def __init__(self, key: CaseKey, slides: list[SlideReview], entries: list[Entry]) -> None:
        self.key = key
        self.slides = slides
        self.entries = entries

    def slide(self, name: str) -> SlideReview:
        """One of its slides."""
        return {slide.name: slide for slide in self.slides}[name]

    @cached_property
    def reviewed(self) -> Conclusion:
        """The conclusion after the decisions. A lesion that nobody has rejected counts."""
        return conclude([slide.summary for slide in self.slides])

    @cached_property
    def proposed(self) -> Conclusion:
        """The conclusion from the model's results alone."""
        return conclude([slide.result.summary for slide in self.slides])

    @cached_property
    def revision(self) -> str:
        """Changes with the case's slides, their results and the decisions on them."""
        parts = [
            [
                slide.name,
                slide.summary.node,
                slide.result.summary.status,
                slide.result.result_id,
                [entry.number for entry in slide.standing],
                [entry.number for entry in slide.on_this_file],
            ]
            for slide in self.slides
        ]
        return hashlib.sha256(json.dumps(sorted(parts)).encode()).hexdigest()[:32]

    @cached_property
    def signed(self) -> Entry | None:
        """The latest sign-off, unless it was taken back. The case may have changed since."""
        sign_offs = [entry for entry in self.entries if entry.kind == "sign_off"]
        if not sign_offs or sign_offs[-1].number in undone_numbers(self.entries):
            return None
        return sign_offs[-1]

    @cached_property
    def state(self) -> str:
        """`new`, `started`, `signed`, or `changed` where the results are no longer those that were signed off."""
        if self.signed is not None and self.signed.sign_off is not None:
            signed = self.signed.sign_off
            holds = signed.revision == self.revision and signed.conclusion == self.reviewed.text
            return "signed" if holds else "changed"
        return "started" if any(slide.standing for slide in self.slides) else "new"

    @cached_property
    def history(self) -> list[Entry]:
        """Every entry about the case or its slides, oldest first."""
        by_number = {entry.number: entry for entry in self.entries}
        for slide in self.slides:
            by_number |= {entry.number: entry for entry in slide.entries}
        return [by_number[number] for number in sorted(by_number)]

    @property
    def earlier_entries(self) -> set[int]:
        """The numbers of the decisions that were made on a result which has since been replaced."""
        numbers = set()
        for slide in self.slides:
            for entry in slide.entries:
                is_decision = entry.kind not in ("undo", "sign_off")
                if is_decision and entry.result_id != slide.result.result_id:
                    numbers.add(entry.number)
        return numbers

    @property
    def open_points(self) -> list[tuple[str, str]]:
        """What is still unreviewed or unread: a slide's name, and a sentence."""
        points = []
        on_present_slides = set()
        for slide in self.slides:
            points += [(slide.name, point) for point in _open_points(slide)]
            on_present_slides |= {entry.number for entry in slide.entries}
        others = [entry for entry in standing(self.entries) if entry.number not in on_present_slides]
        decisions_by_former_slide = Counter(entry.slide for entry in others if entry.slide)
        for name, decisions in decisions_by_former_slide.items():
            points.append((name, f"It is no longer in this case. Not counted: {count(decisions, 'decision')} on it."))
        return points

    def sign_off(self) -> SignOff:
        """What a sign-off would record now."""
        slides = tuple(
            SignedSlide(
                slide=slide.name,
                node=slide.summary.node,
                result_id=slide.result.result_id,
                model_sha256=slide.summary.model_sha256,
                content_sha256=slide.result.content.sha256 if slide.result.content else None,
                category=slide.summary.category or "none",
                largest_mm=slide.summary.largest_mm,
            )
            for slide in self.slides
        )
        return SignOff(
            revision=self.revision,
            conclusion=self.reviewed.text,
            proposed_conclusion=self.proposed.text,
            slides=slides,
            open_points=tuple(f"{name}: {point}" for name, point in self.open_points),
        )


def _open_points(slide: SlideReview) -> Iterator[str]:
    undecided = Counter(each.finding.kind for each in slide.findings if each.needs_decision)
    if undecided["lesion"]:
        yield f"{count(undecided['lesion'], 'lesion')} with no decision, counted as the model proposed."
    if undecided["suspicious"]:
        yield f"{count(undecided['suspicious'], 'suspicious spot')} with no decision, not counted."
    if slide.result.is_scanned and not undecided and not slide.is_reviewed:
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
