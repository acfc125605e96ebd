"""A case as its reviewers leave it: its stage, what is still open, and whether it is signed off."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from sentinode.formats.slide import Summary
from sentinode.review.entries import Entry, SignedSlide, SignOff, standing
from sentinode.review.slides import SlideReview
from sentinode.stages import CaseStage, propose_stages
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
    """What some slides come to. Only a case has a stage."""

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
        """What the decisions come to. A lesion that nobody has rejected counts."""
        return conclude([slide.summary for slide in self.slides])

    @cached_property
    def proposed(self) -> Conclusion:
        """What the model's results come to."""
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
        latest = next((entry for entry in reversed(self.entries) if entry.kind == "sign_off"), None)
        if latest is None or any(entry.undoes == latest.number for entry in self.entries):
            return None
        return latest

    @property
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
        entries = [*self.entries, *(entry for slide in self.slides for entry in slide.entries)]
        by_number = {entry.number: entry for entry in entries}
        return [by_number[number] for number in sorted(by_number)]

    @property
    def earlier_entries(self) -> set[int]:
        """The numbers of the decisions that were made on a result which has since been replaced."""
        return {
            entry.number
            for slide in self.slides
            for entry in slide.entries
            if entry.kind not in ("undo", "sign_off") and entry.result_id != slide.result.result_id
        }

    @property
    def open_points(self) -> list[tuple[str, str]]:
        """What is still unreviewed or unread: a slide's name, and a sentence."""
        points = [(slide.name, point) for slide in self.slides for point in _open_points(slide)]
        present = {entry.number for slide in self.slides for entry in slide.entries}
        left = Counter(entry.slide for entry in standing(self.entries) if entry.slide and entry.number not in present)
        for name, decisions in left.items():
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
    undecided = [each.finding.kind for each in slide.findings if each.needs_decision]
    if "lesion" in undecided:
        yield f"{count(undecided.count('lesion'), 'lesion')} with no decision, counted as the model proposed."
    if "suspicious" in undecided:
        yield f"{count(undecided.count('suspicious'), 'suspicious spot')} with no decision, not counted."
    if slide.result.is_scanned and not undecided and not slide.is_reviewed:
        yield "Nobody has decided on any of its spots, or read it."
    for each in slide.findings:
        if each.is_disputed:
            yield f"Reviewers disagree on {each.finding.name}. The latest decision stands: {each.state}."
        if each.is_earlier and each.counts:
            yield f"{each.finding.name} was accepted on an earlier result, and still counts."
    if slide.on_other_file:
        yield f"{count(len(slide.on_other_file), 'decision')} on what may be a different file, not counted."
    if not slide.read_by:
        yield from model_limits(slide)


def model_limits(slide: SlideReview) -> Iterator[str]:
    """What the model did not judge on a slide, and what it warned of."""
    row = slide.result.summary
    if row.status == "pending":
        yield "It has not been scanned yet." if row.source else "The case lists it, and it has not arrived."
    elif row.status == "refused":
        yield f"It was not scanned: the file {_for_reviewers(row.reason)}"
    elif row.status != "ok":
        yield f"It {_for_reviewers(row.reason)}"
    elif row.missed_mm2:
        causes = ", ".join(cause.replace("_", " ") for cause, area in slide.result.missed_mm2.items() if area)
        yield f"The model could not judge {row.missed_mm2:.2g} mm² of its tissue ({causes})."
    if slide.result.is_scanned and not slide.result.quality_checked:
        yield "It was scanned by release 0.1.0, which did not check focus or ink."
    if slide.result.is_superseded:
        yield "A different file has since taken the place of its own, and has a result of its own."
    yield from map(_for_reviewers, row.warnings)


def _for_reviewers(message: str | None) -> str:
    """The message without its advice on commands and options, which is for whoever runs the scan."""
    cause, *remedies = re.split(r"(?<=\.) (?=[A-Z])", message or "")
    return " ".join([cause, *(remedy for remedy in remedies if not re.search(r"`| --[a-z]", remedy))])
