"""A finding, and what its reviewers have said of it."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sentinode.cases.entries import Entry, Finding, Measurement, Point
from sentinode.formats.slide import category_of

#: A `joined` finding is part of a deposit, which counts in its place. Of a `dismissed` one, nobody has said what it is.
State = Literal["undecided", "accepted", "joined", "rejected", "dismissed"]
#: Two sizes agree if they are of one class, and differ by no more than this share or length.
_SAME_SIZE_SHARE = 0.2
_SAME_SIZE_MM = 0.05


class Opinion(NamedTuple):
    """One reviewer's last word on a finding."""

    entry: Entry
    state: State
    #: The size at which they accepted it, if they did.
    size: Measurement | None

    def __str__(self) -> str:
        size = f" at {self.size}" if self.size else ""
        return f"{self.state.capitalize()}{size} by {self.entry.reviewer}"

    def contradicts(self, other: "Opinion") -> bool:
        """Whether the report would differ with the one and with the other."""
        if self.size is None or other.size is None:
            return (self.size is None) != (other.size is None)
        if self.size.category != other.size.category:
            return True
        are_both_measured = self._is_measured and other._is_measured
        return are_both_measured and not sizes_agree(self.size.diameter_mm, other.size.diameter_mm)

    @property
    def _is_measured(self) -> bool:
        """Whether its size is a person's. Whoever accepts the model's size vouches only for its class."""
        finding = self.entry.finding
        return self.entry.measurement is not None or (finding is not None and finding.kind == "marked")


@dataclass
class ReviewedFinding:
    """A finding, and the standing entries about it, oldest first."""

    finding: Finding
    #: Whether it comes from an earlier result of the same file.
    is_earlier: bool = False
    entries: list[Entry] = field(default_factory=list)
    #: What it was in the earlier results that found it too.
    formerly: list[Finding] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        """Its id, and those that it had in earlier results."""
        return [each.id for each in (self.finding, *self.formerly)]

    @property
    def decisions(self) -> list[Entry]:
        """The entries that say whether it is tumour, or that dismiss it."""
        return [entry for entry in self.entries if entry.kind != "note"]

    @property
    def notes(self) -> list[Entry]:
        """The entries that only comment on it."""
        return [entry for entry in self.entries if entry.kind == "note"]

    @property
    def state(self) -> State:
        """The latest decision stands, and to measure is to accept."""
        return self._state_after(self.decisions[-1]) if self.decisions else "undecided"

    def _state_after(self, entry: Entry) -> State:
        if entry.kind == "finish":
            return "rejected" if entry.is_free_of_tumour and self._is_seen_in(entry) else "dismissed"
        if entry.kind == "reject":
            return "rejected"
        return "accepted" if self._is_subject_of(entry) else "joined"

    def _is_subject_of(self, entry: Entry) -> bool:
        return entry.finding is not None and entry.finding.id in self.ids

    def _is_seen_in(self, entry: Entry) -> bool:
        return any(each in entry.seen for each in self.ids)

    @property
    def deposit(self) -> Finding | None:
        """The deposit that it was last made a part of, unless that has been rejected."""
        marks = [entry for entry in self.entries if entry.kind == "mark" and not self._is_subject_of(entry)]
        return marks[-1].finding if marks else None

    def follow(self, deposit: "ReviewedFinding", mark: Entry) -> None:
        """A deposit's piece is a finding of its own again once that is rejected. Until then it is tumour."""
        if deposit.state == "rejected":
            self.entries.remove(mark)
        else:
            # They no longer stand, but are still their makers' opinions.
            denials = [each for each in self.entries if each.number > mark.number and each.kind in ("reject", "finish")]
            self.entries.sort(key=lambda each: each not in denials and each.number >= mark.number)

    @property
    def was_dismissed_beside_tumour(self) -> bool:
        """Whether it was dismissed only since the slide had tumour anyway."""
        return self.state == "dismissed" and not self.decisions[-1].is_free_of_tumour

    @property
    def was_dismissed_unseen(self) -> bool:
        """Whether it was dismissed with the rest, and had never been on the screen."""
        return self.state == "dismissed" and not self._is_seen_in(self.decisions[-1])

    @property
    def opinions(self) -> list[Opinion]:
        """Each reviewer's last word. The one that stands comes last."""
        last_words = {entry.reviewer: entry for entry in self.decisions}
        return [self._opinion(entry) for entry in sorted(last_words.values(), key=self.entries.index)]

    def _opinion(self, entry: Entry) -> Opinion:
        state, size = self._state_after(entry), None
        if state == "accepted" and entry.finding is not None:
            size = entry.measurement
            if size is None and entry.finding.diameter_mm is not None:
                size = Measurement(diameter_mm=entry.finding.diameter_mm)
        return Opinion(entry, state, size)

    @property
    def verdicts(self) -> list[Opinion]:
        """The opinions that accept or reject the finding itself."""
        return [opinion for opinion in self.opinions if opinion.state in ("accepted", "rejected")]

    @property
    def measurement(self) -> Measurement | None:
        """The latest size that a reviewer gave it."""
        for entry in reversed(self.entries):
            if entry.measurement is not None and self._is_subject_of(entry):
                return entry.measurement
        return None

    @property
    def line(self) -> tuple[Point, Point] | None:
        """The ends of that measurement, unless it was typed."""
        return self.measurement.ends_level0 if self.measurement else None

    @property
    def diameter_mm(self) -> float | None:
        """The reviewer's size, or else the model's."""
        return self.measurement.diameter_mm if self.measurement else self.finding.diameter_mm

    @property
    def has_many_cells(self) -> bool:
        """Whether a reviewer has counted more than 200 cells in it."""
        return self.measurement is not None and self.measurement.has_many_cells

    @property
    def category(self) -> str | None:
        """Its size class, if it counts towards the stage."""
        if not self.counts_as_tumour or self.diameter_mm is None:
            return None
        return self.measurement.category if self.measurement else category_of(self.diameter_mm)

    @property
    def counts_as_tumour(self) -> bool:
        """Whether it counts towards the stage. A lesion does until it is rejected; a spot only once accepted."""
        return self.state == "accepted" or (self.state == "undecided" and self.finding.kind == "lesion")

    @property
    def has_position(self) -> bool:
        """False for tumour that was seen under the microscope, and only given a size."""
        return self.finding.x_level0 is not None

    @property
    def piece(self) -> int | None:
        """For a mark on this result, the index of the slide's node that its maker put it in, if they did."""
        if self.is_earlier:
            return None
        return next((entry.placed[self.finding.id] for entry in self.entries if self.finding.id in entry.placed), None)

    @property
    def model_diameter_mm(self) -> float | None:
        """The size that the model gave it, unless a reviewer marked it."""
        return None if self.finding.kind == "marked" else self.finding.diameter_mm

    @property
    def needs_decision(self) -> bool:
        """Whether it is a lesion or a suspicious spot that nobody has decided on."""
        return self.state == "undecided" and self.finding.kind != "low"


def sizes_agree(one_mm: float, other_mm: float) -> bool:
    """Whether two sizes could be measurements of one thing, with one result."""
    is_close = math.isclose(one_mm, other_mm, rel_tol=_SAME_SIZE_SHARE, abs_tol=_SAME_SIZE_MM)
    return is_close and category_of(one_mm) == category_of(other_mm)
