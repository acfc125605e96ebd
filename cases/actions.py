"""What a reviewer asks for."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from sentinode.cases.entries import Arrangement, Decision, Entry, Point
from sentinode.cases.holds import Hold
from sentinode.cases.places import MAX_NODES_ON_A_SLIDE, Place
from sentinode.cases.synoptic import MAX_DIAMETER_MM, Statement
from sentinode.errors import SentinodeError
from sentinode.formats.stored import Frozen

MAX_NOTE_CHARACTERS = 4000
MAX_POINTS = 4000
#: Less than a nucleus is a slip of the mouse.
MIN_DIAMETER_MM = 0.005

#: It has no control characters.
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^\P{Cc}*$")]
_NodeName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=600, pattern=r"^\P{Cc}*$")]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NOTE_CHARACTERS)]


class ConflictError(SentinodeError):
    """The case is no longer as the reviewer saw it."""


class Action(Frozen):
    """A request to add an entry. It names a case or a slide."""

    key: str = Field(min_length=16, max_length=64, pattern=r"^[\w-]+$")
    reviewer: _Name
    #: The workstation fills it in from the sign-in, whatever the request says.
    account: str | None = None
    kind: Decision | Arrangement
    case: str | None = None
    slide: str | None = None
    #: The result that the reviewer was looking at.
    result_id: str | None = None
    #: The number of the case's latest entry, as the reviewer saw it.
    last_entry: int | None = None
    finding: str | None = None
    #: The ids of the findings that a `mark` makes one deposit of, or that were seen before a `finish`.
    findings: tuple[str, ...] = ()
    #: The ends of a measurement, or the outline of a mark.
    points: tuple[Point, ...] = Field((), max_length=MAX_POINTS)
    #: A size that is typed; and for a mark, the index of the slide's node that it is in.
    diameter_mm: float | None = Field(None, ge=MIN_DIAMETER_MM, le=MAX_DIAMETER_MM)
    has_many_cells: bool = False
    piece: int | None = Field(None, ge=0, lt=2 * MAX_NODES_ON_A_SLIDE)
    text: _Text = ""
    undoes: int | None = None
    #: For a sign-off, the case's revision as the reviewer saw it.
    revision: str | None = None
    statement: Statement = Statement()
    #: For `nodes`: the node that each of the slide's outlines is, then any more; and which of those findings are in.
    names: tuple[_NodeName, ...] = Field((), max_length=2 * MAX_NODES_ON_A_SLIDE)
    placed: dict[str, int] = Field(default_factory=dict)
    #: For `settle`.
    hold: Hold | None = None
    #: For `assign`: the slide's place, and the awaited slide that it is, if that has another name.
    place: Place | None = None
    fills: str | None = None
    #: For `rename`.
    to: _Name | None = None

    def entry(self, **fields: Any) -> Entry:
        """The entry that records it, with these fields."""
        return Entry(key=self.key, reviewer=self.reviewer, account=self.account, kind=self.kind, **fields)

    def check_not_overtaken(self, entries: Iterable[Entry]) -> None:
        """Raise if the reviewer had not seen all these. A request can arrive long after it was made, or twice."""
        if self.last_entry is None:
            return
        newer = [entry for entry in entries if entry.number > self.last_entry]
        if newer:
            raise ConflictError(f"{newer[-1].reviewer} has since decided: “{newer[-1].describe()}”. Look again.")
