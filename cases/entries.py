"""What the log of decisions holds. An entry has all that it judged, so it outlives a rescan."""

from typing import Literal

from sentinode.formats.slide import SlideResult, size_text
from sentinode.formats.stored import Frozen

Kind = Literal["accept", "reject", "measure", "mark", "note", "read", "undo", "sign_off"]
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
    #: None for tumour that was seen under the microscope, on a slide that cannot be shown.
    x_level0: int | None = None
    y_level0: int | None = None
    probability: float | None = None
    diameter_mm: float | None = None
    #: Well-known text, at level 0.
    outline: str | None = None


class Measurement(Frozen):
    """A line that a reviewer drew across a finding."""

    ends_level0: tuple[Point, Point]
    diameter_mm: float


class SignedSlide(Frozen):
    """A slide as it stood at sign-off."""

    slide: str
    node: str | None
    result_id: str | None
    model_sha256: str | None
    content_sha256: str | None
    category: str
    largest_mm: float | None


class SignOff(Frozen):
    """What a reviewer put their name to."""

    #: The case's results and decisions. While it stays the same, the sign-off holds.
    revision: str
    conclusion: str
    proposed_conclusion: str
    slides: tuple[SignedSlide, ...]
    #: What was still unreviewed or unread, as the reviewer was told.
    open_points: tuple[str, ...]


class Entry(Frozen):
    """One thing that a reviewer did."""

    #: Its position in the log, from 1.
    number: int
    #: Chosen by the sender, so that a request which is sent again is saved once.
    key: str
    #: ISO 8601, in UTC.
    at: str
    reviewer: str
    kind: Kind
    case: str | None
    #: None for a sign-off of a case, and for the undoing of one.
    slide: str | None

    result_id: str | None = None
    model_sha256: str | None = None
    #: The slide's file, as its result knew it. Release 0.1.0's results have only the stamp.
    content_sha256: str | None = None
    content_stamp: str | None = None
    finding: Finding | None = None
    measurement: Measurement | None = None
    text: str | None = None
    #: The number of the entry that it takes back.
    undoes: int | None = None
    sign_off: SignOff | None = None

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
            return match == "same" or (match == "unknown" and was_on_glass)
        return match != "different" or was_on_glass

    def describe(self) -> str:
        """What was done, in a few words."""
        subject = self.finding.name if self.finding else "the slide"
        if self.measurement is not None and self.kind == "measure":
            return f"Measured {subject} as {size_text(self.measurement.diameter_mm)}"
        if self.sign_off is not None:
            return f"Signed off as {self.sign_off.conclusion}"
        if self.kind == "mark" and self.finding is not None:
            return f"Added {subject}, of {size_text(self.finding.diameter_mm)}"
        wordings = {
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
    """The entries that have not been taken back, without those that took others back."""
    undone = undone_numbers(entries)
    return [entry for entry in entries if entry.kind != "undo" and entry.number not in undone]
