"""What the ledger holds. An entry has all that it judged, so it outlives a rescan."""

import uuid
from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import Field

from sentinode.cases.holds import Hold
from sentinode.cases.places import Place, Role, Source
from sentinode.cases.synoptic import Synoptic
from sentinode.formats.slide import SlideResult, category_of, size_text
from sentinode.formats.stored import Frozen
from sentinode.wording import count

#: What a reviewer can say of a slide or a case.
Decision = Literal[
    "accept", "reject", "measure", "mark", "finish", "note", "read", "nodes", "separate", "settle", "wait", "undo",
    "sign_off",
]  # fmt: skip
#: What a person can say of who belongs to whom.
Arrangement = Literal["assign", "leave_out", "rename"]
#: What follows from those, or from a table.
Consequence = Literal["await", "stop_waiting", "move_out", "erase"]
#: x and y at level 0.
Point = tuple[float, float]


class Finding(Frozen):
    """A place on a slide that the model or a reviewer pointed at."""

    #: Unique across results, which its name is not.
    id: str
    name: str
    kind: Literal["lesion", "suspicious", "low", "marked"]
    #: The result that has it, or on which it was marked.
    result_id: str | None
    #: None for tumour that was seen under the microscope, and only given a size.
    x_level0: int | None = None
    y_level0: int | None = None
    probability: float | None = None
    diameter_mm: float | None = None
    #: Well-known text, at level 0.
    outline: str | None = None


class Measurement(Frozen):
    """The size that a reviewer gave a finding."""

    #: Of the line that they drew across it. None if they typed the size.
    ends_level0: tuple[Point, Point] | None = None
    diameter_mm: float
    #: More than 200 in the section, which are a micrometastasis however they are scattered.
    has_many_cells: bool = False

    @property
    def category(self) -> str:
        """Its size class."""
        by_size = category_of(self.diameter_mm)
        return "micrometastasis" if self.has_many_cells and by_size == "isolated_cells" else by_size

    def __str__(self) -> str:
        return size_text(self.diameter_mm) + (", with more than 200 cells" if self.has_many_cells else "")


class SignedSlide(Frozen):
    """A slide as it stood at sign-off."""

    slide: str
    node: str | None
    result_id: str | None
    model_sha256: str | None
    content_sha256: str | None
    category: str
    largest_mm: float | None
    role: Role = "node"
    #: How many nodes its place says that it shows.
    nodes: int | None = None


class SignOff(Frozen):
    """What a reviewer put their name to."""

    #: The state of the case that the signer was shown.
    revision: str
    conclusion: str
    proposed_conclusion: str
    slides: tuple[SignedSlide, ...]
    #: What was still unreviewed or unread, as the reviewer was told.
    open_points: tuple[str, ...]
    holds: tuple[Hold, ...] = ()
    #: None for a slide that has no case, and in release 0.2.0's sign-offs.
    synoptic: Synoptic | None = None

    @property
    def category(self) -> str:
        """The conclusion in full, as the report gives it."""
        return self.synoptic.category if self.synoptic else self.conclusion


class Entry(Frozen):
    """One thing that a person or a scan did."""

    #: Its position in the ledger, from 1. It is 0 until it is saved.
    number: int = 0
    #: Chosen by the sender, so that a request which is sent again is saved once.
    key: str = Field(default_factory=lambda: uuid.uuid4().hex)
    #: ISO 8601, in UTC.
    at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    reviewer: str = "Sentinode"
    #: The sign-in provider's id of the reviewer. None if the name was only typed.
    account: str | None = None
    kind: Decision | Arrangement | Consequence
    case: str | None
    #: A record's name, or a table's for a slide that is awaited. None for an entry about the whole case.
    slide: str | None = None

    result_id: str | None = None
    model_sha256: str | None = None
    #: The slide's file, as its result knew it. Release 0.1.0's results have only the stamp.
    content_sha256: str | None = None
    content_stamp: str | None = None
    #: Whether part of that file could not be read, so that a repaired copy may take its place.
    file_was_damaged: bool = False
    result_was_lost: bool = False
    finding: Finding | None = None
    measurement: Measurement | None = None
    #: The findings that a `mark` joins into one deposit, or that a `finish` dismisses.
    others: tuple[Finding, ...] = ()
    #: The ids of the findings that a `finish`'s reviewer had seen, or the immunostains that a `wait` found there.
    seen: tuple[str, ...] = ()
    #: Whether a `finish` or a `read` leaves the slide with no tumour, and nothing that is suspected of it.
    is_free_of_tumour: bool = False
    #: For a `wait`, what the signer had filled in so far.
    draft: SignOff | None = None
    text: str | None = None
    #: The number of the entry that it takes back.
    undoes: int | None = None
    sign_off: SignOff | None = None

    place: Place | None = None
    source: Source | None = None
    #: A case's new name.
    to: str | None = None
    #: The hold that it settles.
    hold: Hold | None = None
    #: The node that each of the slide's outlines is, then any that have no outline. "" is no node.
    names: tuple[str, ...] = ()
    #: Indices into `names`, by the ids of findings.
    placed: dict[str, int] = Field(default_factory=dict)

    @property
    def signature(self) -> str:
        """The reviewer's name, and whether it can be relied on."""
        return f"{self.reviewer} ({'name not verified' if self.account is None else 'verified by sign-in'})"

    @property
    def is_decision(self) -> bool:
        """Whether it is a reviewer's word on a slide or a case, and not on who belongs to whom."""
        return self.kind in get_args(Decision)

    @property
    def confirms_tumour(self) -> bool:
        """Whether it says that its finding is tumour."""
        return self.kind in ("accept", "measure", "mark")

    def file_match(self, result: SlideResult) -> Literal["same", "different", "unknown"]:
        """Whether it was made on the same pixels as `result`, even if by another scan of them."""
        if self.result_id is not None and self.result_id == result.result_id:
            return "same"
        if result.content is None:
            return "unknown"
        if self.content_sha256 and result.content.sha256:
            return "same" if self.content_sha256 == result.content.sha256 else "different"
        return "same" if self.content_stamp == result.content.stamp else "unknown"

    def applies_to(self, result: SlideResult) -> bool:
        """Whether it counts for the slide that now has `result`. In doubt, tumour is kept and a reading is not."""
        match = self.file_match(result)
        # With no result to show, it was made on the glass, under the microscope.
        was_on_glass = self.result_id is None
        if self.kind == "read":
            # A reading leaves the model's lesions to count, so it cannot make up for a result that is lost later.
            if result.is_lost:
                return self.result_was_lost
            return match != "different" if was_on_glass else match == "same" and result.result_id is not None
        is_glass_the_same = was_on_glass or self.file_was_damaged
        has_no_position = self.finding is not None and self.finding.x_level0 is None
        return match != "different" or is_glass_the_same or has_no_position

    def describe(self) -> str:
        """What was done, in a few words."""
        subject = self.finding.name if self.finding else "the slide"
        if self.measurement is not None and self.kind == "measure":
            return f"Measured {subject} as {self.measurement}"
        if self.sign_off is not None:
            return f"Signed off as {self.sign_off.category}"
        if self.kind == "mark" and self.finding is not None:
            joined = f", joining {count(len(self.others), 'finding')}" if self.others else ""
            return f"Added {subject}, of {self.measurement or size_text(self.finding.diameter_mm)}{joined}"
        if self.kind == "finish":
            seen = f"{count(len(self.seen), 'finding')} seen, {len(self.others) - len(self.seen)} only dismissed"
            return f"{'Found no tumour' if self.is_free_of_tumour else 'Dismissed the rest'}: {seen}"
        if self.place is not None and self.kind == "assign":
            return f"Assigned to {self.place.describe()} ({self.source})"
        wordings = {
            "await": "Listed in the table",
            "stop_waiting": "No longer listed in the table",
            "leave_out": "Left out" if self.slide else "Closed the case",
            "rename": f"Renamed case {self.case} to {self.to}",
            "move_out": "Moved to another case",
            "erase": "Erased a case",
            "settle": f"Checked this: {self.hold.cause if self.hold else ''}",
            "nodes": f"Counted {count(len(set(self.names) - {''}), 'node')}",
            "separate": "Took its close lesions for separate foci",
            "wait": "Asked for an immunostain",
            "accept": f"Accepted {subject}",
            "reject": f"Rejected {subject}",
            "note": f"Noted on {subject}",
            "read": "Read the whole slide",
            "undo": f"Took back entry {self.undoes}",
        }
        return wordings[self.kind]


def undone_numbers(entries: list[Entry]) -> set[int]:
    """The numbers of the entries that have been taken back."""
    return {entry.undoes for entry in entries if entry.undoes is not None}


def standing(entries: list[Entry]) -> list[Entry]:
    """The decisions that have not been taken back, without those that took others back."""
    undone = undone_numbers(entries)
    return [entry for entry in entries if entry.is_decision and entry.kind != "undo" and entry.number not in undone]
