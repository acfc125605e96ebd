"""A slide as its reviewers leave it: the model's findings, with the log's entries laid over them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from sentinode.cases.entries import Entry, Finding, standing
from sentinode.cases.ledger.roster import Member
from sentinode.cases.places import Role, node_names_in
from sentinode.cases.reviewed_finding import ReviewedFinding, sizes_agree
from sentinode.cases.stages import worst_class
from sentinode.errors import InputError
from sentinode.formats.slide import NodeOutline, Spot, Summary
from sentinode.slides.findings.nodes import node_of
from sentinode.slides.results.lookup import identity
from sentinode.slides.results.stored import StoredSlide

#: The order of the gallery.
_KINDS = ("lesion", "marked", "suspicious", "low")
#: Findings of two results that peak this near are probably the same tissue.
_SAME_PLACE_UM = 150


class SlideReview:
    """A slide's result, its place, and its case's entries about it. `repeated_by` is a rescan that stands for it."""

    def __init__(
        self, stored: StoredSlide, member: Member, entries: list[Entry], repeated_by: Member | None = None
    ) -> None:
        self.stored = stored
        self.member = member
        self.repeated_by = repeated_by
        #: Unique in the folder. An awaited slide's is not for showing: that is its `label`.
        self.name = member.slide
        self.label = member.label
        self.place = member.place
        self.source = member.source
        self.is_awaited = member.is_awaited
        self.result = stored.result
        self.entries = entries
        self.standing = [entry for entry in standing(entries) if entry.kind != "sign_off"]
        #: The standing entries that count here, whether made on this result or on an earlier one.
        self.on_this_file = [entry for entry in self.standing if entry.applies_to(self.result)]
        #: Those that were made on what is, or may be, a different file of this name. They count for nothing here.
        self.on_other_file = [entry for entry in self.standing if not entry.applies_to(self.result)]

    @cached_property
    def as_proposed(self) -> "SlideReview":
        """The slide with the model's findings as they are. What people have said of its nodes still counts."""
        entries = [entry for entry in self.standing if entry.kind in ("nodes", "separate")]
        if len(entries) == len(self.standing):
            return self
        return SlideReview(self.stored, self.member, entries, self.repeated_by)

    @property
    def role(self) -> Role:
        """What it is to its case."""
        if self.member.left_out is not None:
            return "left_out"
        if self.repeated_by is not None:
            return "repeated"
        if self.counted is not None and not self._is_stain:
            return "node" if any(self.counted.names) else "no_node"
        return self.place.role if self.place else "node"

    @property
    def _is_stain(self) -> bool:
        return self.place is not None and self.place.role == "stain"

    @property
    def block(self) -> tuple[str, str]:
        """Equal for the slides that are levels, stains or scans of the same nodes."""
        member = self.repeated_by or self.member
        if member.place is None or member.place.node is None:
            return "slide", member.slide
        return "node", identity(member.place.node)

    @property
    def block_name(self) -> str:
        """What its first node is called, unless a person has named it."""
        member = self.repeated_by or self.member
        return member.place.node if member.place and member.place.node else member.label

    @property
    def has_stated_node(self) -> bool:
        """Whether anyone has said which node it is of. A DICOM container is only a piece of glass."""
        kind, _ = self.block
        return kind == "node" and (self.repeated_by or self.member).source != "dicom"

    @property
    def outlines(self) -> tuple[NodeOutline, ...]:
        """Those of the nodes that were proposed from its tissue."""
        return () if self._is_stain else self.result.nodes or ()

    def outline_at(self, reviewed: ReviewedFinding) -> int | None:
        """The index of the outline that a finding is in, or nearest to."""
        x_level0, y_level0 = reviewed.finding.x_level0, reviewed.finding.y_level0
        if self.result.nodes is None or self._is_stain:
            return None
        if x_level0 is None or y_level0 is None:
            return reviewed.piece
        if len(self.outlines) < 2:
            return 0
        if (x_level0, y_level0) not in self._outlines_at:
            self._outlines_at[x_level0, y_level0] = node_of(self.outlines, x_level0, y_level0)
        return self._outlines_at[x_level0, y_level0]

    @cached_property
    def _outlines_at(self) -> dict[tuple[int, int], int]:
        return {}

    @cached_property
    def counted(self) -> Entry | None:
        """The latest word of a person on its nodes, unless a later scan has outlines that they did not see."""
        for entry in reversed(self.on_this_file):
            if entry.kind == "nodes":
                is_of_these_outlines = entry.file_match(self.result) == "same" or len(self.outlines) < 2
                if is_of_these_outlines and len(entry.names) >= len(self.outlines):
                    return self._in_present_block(entry)
                break
        return None

    def _in_present_block(self, counted: Entry) -> Entry:
        """Nodes that were called after the slide's block, such as `A` and `A (2)`, follow it to another."""
        places = [entry.place for entry in self.entries if entry.place and entry.number < counted.number]
        block_then = places[-1].node if places and places[-1].node else self.label
        # If one of them has the new name already, two would become one.
        is_name_taken = identity(self.block_name) in map(identity, counted.names)
        if is_name_taken or self.repeated_by is not None or identity(block_then) == identity(self.block_name):
            return counted
        renamed = dict(zip(map(identity, node_names_in(block_then)), node_names_in(self.block_name), strict=True))
        return counted.model_copy(update={"names": tuple(renamed.get(identity(name), name) for name in counted.names)})

    @property
    def are_lesions_separate(self) -> bool:
        """Whether a person has said of this result that its close lesions are separate foci."""
        return any(entry.kind == "separate" and entry.result_id == self.result.result_id for entry in self.standing)

    @cached_property
    def all_findings(self) -> list[ReviewedFinding]:
        """The model's findings, and every other that anyone judged on these pixels."""
        current = [ReviewedFinding(finding) for finding in self._model_findings()]
        by_id = {each.finding.id: each for each in current}
        others = []
        for entry in self.on_this_file:
            for finding in filter(None, (entry.finding, *entry.others)):
                if finding.id not in by_id:
                    reviewed = self._found_again(finding, entry, current)
                    if reviewed is None:
                        reviewed = ReviewedFinding(finding, finding.result_id != self.result.result_id)
                        others.append(reviewed)
                    else:
                        reviewed.formerly.append(finding)
                    by_id[finding.id] = reviewed
                by_id[finding.id].entries.append(entry)
        for entry in reversed(self.on_this_file):
            if entry.finding is not None:
                for piece in entry.others:
                    by_id[piece.id].follow(by_id[entry.finding.id], entry)
        findings = current + others
        beside_tumour = {one.number for one in self.on_this_file if one.kind == "finish" and not one.is_free_of_tumour}
        if beside_tumour and not any(each.counts_as_tumour for each in findings):
            # What was dismissed beside tumour matters again once that has gone.
            for each in findings:
                each.entries = [one for one in each.entries if one.number not in beside_tumour]
        return findings

    def _found_again(
        self, earlier: Finding, entry: Entry, current: Sequence[ReviewedFinding]
    ) -> ReviewedFinding | None:
        """The finding of this result that is the one which an entry judged on an earlier scan of the same file."""
        if earlier.kind == "marked" or entry.file_match(self.result) != "same":
            return None
        same = []
        for each in current:
            # Two findings of one result are never taken for one, or a rejection could undo an acceptance.
            is_taken = any(other.result_id == earlier.result_id for other in each.formerly)
            is_alike = sizes_agree(earlier.diameter_mm or 0, each.finding.diameter_mm or 0)
            if is_alike and not is_taken and self._are_near(earlier, each.finding):
                same.append(each)
        return min(same, key=lambda each: self._distance_um(earlier, each.finding), default=None)

    @cached_property
    def findings(self) -> list[ReviewedFinding]:
        """The gallery. Tumour that a reviewer confirmed stays in it, and in the stage, through a rescan."""
        shown = [each for each in self.all_findings if self._is_shown(each)]
        return sorted(shown, key=lambda each: (_KINDS.index(each.finding.kind), each.is_earlier))

    def finding(self, finding_id: str | None) -> ReviewedFinding | None:
        """The one in the gallery that has this id."""
        for each in self.findings:
            if each.finding.id == finding_id:
                return each
        return None

    @cached_property
    def _earlier_findings(self) -> list[ReviewedFinding]:
        return [each for each in self.all_findings if each.is_earlier]

    @cached_property
    def tumour(self) -> list[ReviewedFinding]:
        """The findings that count towards the stage."""
        return [each for each in self.findings if each.category is not None]

    @property
    def undecided(self) -> int:
        """How many of the result's lesions and suspicious spots have no decision."""
        return sum(each.needs_decision for each in self.findings)

    @staticmethod
    def _is_shown(reviewed: ReviewedFinding) -> bool:
        was_confirmed = any(entry.confirms_tumour for entry in reviewed.entries)
        if reviewed.finding.kind == "marked":
            # With its mark taken back, it is gone, unless someone else has accepted it since.
            return was_confirmed
        return (was_confirmed and reviewed.state != "joined") or not reviewed.is_earlier

    def _model_findings(self) -> Iterator[Finding]:
        """An immunostain has none, even if it was scored before anyone said what it is."""
        if self._is_stain or not self.result.is_scanned:
            return
        result_id = self.result.result_id
        for number, lesion in enumerate(self.result.lesions, 1):
            yield Finding(
                id=lesion_id(result_id, number),
                name=f"Lesion {number}",
                kind="lesion",
                result_id=result_id,
                x_level0=lesion.x_level0,
                y_level0=lesion.y_level0,
                probability=lesion.probability,
                diameter_mm=lesion.diameter_mm,
            )
        for rank, spot in enumerate(self._spots(), 1):
            if spot.kind != "lesion":
                yield Finding(
                    id=spot_id(result_id, rank),
                    name=f"Spot {rank}",
                    kind=spot.kind,
                    result_id=result_id,
                    x_level0=spot.x_level0,
                    y_level0=spot.y_level0,
                    probability=spot.probability,
                    diameter_mm=spot.diameter_mm or None,
                )

    def _spots(self) -> Sequence[Spot]:
        # If the files that have them are damaged, the viewer says so.
        with suppress(InputError):
            return self.stored.spots
        return ()

    @property
    def read_by(self) -> list[Entry]:
        """The entries which say that someone read the whole slide, on screen or under the microscope."""
        return [entry for entry in self.on_this_file if entry.kind == "read"]

    @property
    def notes(self) -> list[Entry]:
        """The notes on the slide as a whole."""
        return [entry for entry in self.on_this_file if entry.kind == "note" and entry.finding is None]

    @property
    def is_reviewed(self) -> bool:
        """Whether anyone has decided anything on this result, or read the slide."""
        has_decisions = any(each.decisions and not each.is_earlier for each in self.findings)
        return has_decisions or bool(self.read_by) or self.was_finished

    @cached_property
    def was_finished(self) -> bool:
        """Whether anyone has dismissed what was left, on this scan of its file or an earlier one."""
        return any(entry.kind == "finish" and entry.file_match(self.result) == "same" for entry in self.standing)

    @property
    def has_accepted_tumour(self) -> bool:
        """Whether a reviewer, and not only the model, says that it has tumour."""
        return any(each.state == "accepted" for each in self.findings)

    @property
    def model_summary(self) -> Summary:
        """The result's row. An immunostain is unscored, even if it was scanned before anyone said what it is."""
        row = self.result.summary
        return row.unscored() if self._is_stain and self.result.is_scanned else row

    @cached_property
    def summary(self) -> Summary:
        """Its row of `slides.csv`, as the decisions change it."""
        place = self.place
        named = {"slide": self.label, "case": place and place.case, "node": place and place.node}
        model = self.model_summary.model_copy(update=named)
        if not any(entry.finding or entry.kind in ("read", "finish") for entry in self.on_this_file):
            return model
        sizes_mm = [each.diameter_mm for each in self.tumour if each.diameter_mm is not None]
        status = "ok" if self.read_by else model.status
        if self.tumour:
            verdict = "lesion"
        elif self.undecided or self._is_unchecked_suspicion:
            verdict = "suspicious"
        else:
            verdict = "clear" if status == "ok" else "incomplete"
        changes = {
            "status": status,
            "verdict": verdict,
            "category": worst_class(each.category or "none" for each in self.tumour),
            "lesions": len(self.tumour),
            "largest_mm": max(sizes_mm, default=None),
        }
        return model.model_copy(update=changes)

    @property
    def _is_unchecked_suspicion(self) -> bool:
        """Release 0.1.0 checked too little to clear a slide, so only reading it does."""
        return self.result.summary.verdict == "suspicious" and not self.result.quality_checked and not self.read_by

    def earlier_decision_near(self, reviewed: ReviewedFinding) -> Entry | None:
        """The latest decision that was made at this finding's position on an earlier result."""
        if reviewed.is_earlier:
            return None
        near = [
            other.decisions[-1]
            for other in self._earlier_findings
            if other.decisions and self._are_near(reviewed.finding, other.finding)
        ]
        return max(near, key=lambda entry: entry.number, default=None)

    def _are_near(self, one: Finding, other: Finding) -> bool:
        """A large lesion's peak can be anywhere in it."""
        sizes_um = [1000 * (each.diameter_mm or 0) for each in (one, other)]
        return self._distance_um(one, other) <= max(_SAME_PLACE_UM, min(sizes_um) / 2)

    def _distance_um(self, one: Finding, other: Finding) -> float:
        if one.x_level0 is None or one.y_level0 is None or other.x_level0 is None or other.y_level0 is None:
            return math.inf
        across_um, down_um = self.stored.grid.spacing_um
        return math.hypot((one.x_level0 - other.x_level0) * across_um, (one.y_level0 - other.y_level0) * down_um)


def lesion_id(result_id: str | None, number: int) -> str:
    """The id of a result's lesion."""
    return f"{result_id}/lesion-{number}"


def spot_id(result_id: str | None, rank: int) -> str:
    """The id of a result's spot."""
    return f"{result_id}/spot-{rank}"


def lesion_number(finding_id: str) -> int:
    """The number in a `lesion_id`."""
    _, number = finding_id.rsplit("-", 1)
    return int(number)
