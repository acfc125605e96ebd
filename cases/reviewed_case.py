"""A case as its reviewers leave it: its stage, what is still open, and whether it is signed off."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from sentinode.cases.conclusion import QUESTIONS, Conclusion, conclude, holds_of, slide_conclusion
from sentinode.cases.earlier_sign_offs import EarlierSignOffs
from sentinode.cases.entries import Entry, SignOff, standing, undone_numbers
from sentinode.cases.holds import Hold
from sentinode.cases.names import CaseKey
from sentinode.cases.nodes import CaseNodes
from sentinode.cases.open_points import OpenWork
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.sign_offs import as_signed, changes_since
from sentinode.cases.synoptic import Statement, Synoptic, Tally, check_statement
from sentinode.wording import count

#: The states of a review, in words.
STATES = {
    "new": "Not started",
    "started": "In progress",
    "waiting": "Waiting for an immunostain",
    "resumed": "An immunostain has come",
    "signed": "Signed off",
    "changed": "Changed since sign-off",
}


class CaseReview:
    """A case's slides, its entries, and the doubts that come from outside it. Only `assemble` makes one.

    Some entries may be about a slide that has since left it.
    """

    def __init__(self, key: CaseKey, slides: list[SlideReview], entries: list[Entry], doubts: Sequence[Hold]) -> None:
        self.key = key
        self.slides = slides
        #: Every entry about the case or its slides, oldest first.
        self.entries = entries
        settled = {entry.hold for entry in standing(entries) if entry.kind == "settle"}
        self._doubts = tuple(hold for hold in dict.fromkeys(doubts) if hold not in settled)

    def slide(self, name: str) -> SlideReview:
        """One of its slides."""
        return {slide.name: slide for slide in self.slides}[name]

    @cached_property
    def reviewed(self) -> Conclusion:
        """The conclusion after the decisions. A lesion that nobody has rejected counts."""
        return self._as_signed if self.state == "signed" else self._conclude(self.slides, holds_of(self.slides))

    @cached_property
    def _as_signed(self) -> Conclusion:
        """The same, without the questions that its signer has answered by signing."""
        assert self.signed is not None and self.signed.sign_off is not None
        left_open = {hold.code for hold in self.signed.sign_off.holds}
        holds = [hold for hold in holds_of(self.slides) if hold.code not in QUESTIONS or hold.code in left_open]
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
        # One that a slide brought with it, from when it had no case, does not take the place of the case's own.
        sign_offs = [entry for entry in sign_offs if entry.case is not None] or sign_offs
        if not sign_offs or sign_offs[-1].number in undone_numbers(self.entries):
            return None
        return sign_offs[-1]

    @cached_property
    def state(self) -> str:
        """One of `STATES`."""
        if self.signed is not None:
            return "changed" if self.changes else "signed"
        if self.waiting is not None:
            return "waiting" if self.is_waiting else "resumed"
        return "started" if any(slide.standing for slide in self.slides) else "new"

    @cached_property
    def changes(self) -> list[str]:
        """How it differs from what was signed off, if anything was."""
        if self.signed is None or self.signed.sign_off is None:
            return []
        changes = list(changes_since(self.signed, self.key.case, self.slides, self._doubts))
        if not changes and self._as_signed.text != self.signed.sign_off.conclusion:
            return [f"Its slides now give {self._as_signed.text}, since what held it has changed."]
        return changes

    @cached_property
    def waiting(self) -> Entry | None:
        """The request for an immunostain, until it is taken back or the case is signed."""
        signed = max((entry.number for entry in self.entries if entry.kind == "sign_off"), default=0)
        waits = [entry for entry in standing(self.entries) if entry.kind == "wait" and entry.number > signed]
        return waits[-1] if waits else None

    @property
    def is_waiting(self) -> bool:
        """Whether no immunostain has come since that request."""
        return self.waiting is not None and set(self.immunostains) <= set(self.waiting.seen)

    @property
    def immunostains(self) -> list[str]:
        """The names of those that have come."""
        return [slide.name for slide in self.slides if slide.role == "stain" and not slide.is_awaited]

    @cached_property
    def work(self) -> OpenWork:
        """What its slides still ask of a reviewer."""
        return OpenWork(self.nodes)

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
            points += [(slide.label, point) for point in self.work.points(slide)]
            on_present_slides |= {entry.number for entry in slide.entries}
        others = [entry for entry in standing(self.entries) if entry.number not in on_present_slides]
        decisions_by_former_slide = Counter(entry.slide for entry in others if entry.slide)
        for name, decisions in decisions_by_former_slide.items():
            points.append((name, f"It is no longer in this case. Not counted: {count(decisions, 'decision')} on it."))
        if self.is_waiting:
            points.append((self.key.name, "An immunostain was asked for, and has not come."))
        earlier = self.earlier_sign_offs
        of_the_case = (*earlier.lapsed_overrides, *self._lapsed_extension, *earlier.conflicts)
        return points + [(self.key.name, point) for point in of_the_case]

    @property
    def _lapsed_extension(self) -> list[str]:
        return [] if self._found is None else self.earlier_sign_offs.lapsed_extension(self._found)

    @cached_property
    def earlier_sign_offs(self) -> EarlierSignOffs:
        """What its signers have said, for the next to start from."""
        return EarlierSignOffs(self.entries, self.revision, is_signed=self.state == "signed")

    @cached_property
    def earlier_statement(self) -> Statement:
        """What was last said of the specimen, as far as it still fits."""
        return Statement() if self._found is None else self.earlier_sign_offs.statement_for(self._found)

    @cached_property
    def _found(self) -> Tally | None:
        stage = self.reviewed.stage
        return stage and Tally(
            examined=stage.nodes,
            macrometastasis=stage.macrometastasis_nodes,
            micrometastasis=stage.micrometastasis_nodes,
            isolated_cells=stage.isolated_cells_nodes,
            largest_mm=max((node.largest_mm for node in self.reviewed.nodes if node.largest_mm), default=None),
        )

    def synoptic(self, statement: Statement) -> Synoptic | None:
        """The block that its findings give, with what a signer states. A slide that has no case has none."""
        stage = self.reviewed.stage
        if stage is None or self._found is None:
            return None
        check_statement(statement, self._found)
        return Synoptic.of(self._found, statement, held_at=stage.stage if self.holds else None)

    def sign_off(self, statement: Statement) -> SignOff:
        """What a sign-off would record now."""
        answered = self.earlier_sign_offs.lapsed_overrides if statement.overrides else []
        answered += self._lapsed_extension if statement.extension else []
        return SignOff(
            revision=self.revision,
            conclusion=self.reviewed.text,
            proposed_conclusion=self.proposed.text,
            slides=tuple(map(as_signed, self.slides)),
            open_points=tuple(f"{name}: {point}" for name, point in self.open_points if point not in answered),
            holds=self.holds,
            synoptic=self.synoptic(statement),
        )
