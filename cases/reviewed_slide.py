"""A slide as its reviewers leave it: the model's findings, with the log's entries laid over them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sentinode.cases.entries import Entry, Finding, Measurement, standing
from sentinode.formats.slide import Spot, Summary, category_of
from sentinode.slides.results.stored import StoredSlide

#: The order of the gallery.
_KINDS = ("lesion", "marked", "suspicious", "low")
_CONFIRMING = ("accept", "measure", "mark")
#: Findings of two results that peak this near are probably the same tissue.
_SAME_PLACE_UM = 150


@dataclass
class ReviewedFinding:
    """A finding, and the standing entries about it, oldest first."""

    finding: Finding
    #: Whether it comes from an earlier result of the same file.
    is_earlier: bool = False
    entries: list[Entry] = field(default_factory=list)

    @property
    def decisions(self) -> list[Entry]:
        """The entries that say whether it is tumour."""
        return [entry for entry in self.entries if entry.kind != "note"]

    @property
    def notes(self) -> list[Entry]:
        """The entries that only comment on it."""
        return [entry for entry in self.entries if entry.kind == "note"]

    @property
    def state(self) -> str:
        """`accepted`, `rejected` or `undecided`. The latest decision stands, and to measure is to accept."""
        if not self.decisions:
            return "undecided"
        return "rejected" if self.decisions[-1].kind == "reject" else "accepted"

    @property
    def is_disputed(self) -> bool:
        """Whether one reviewer's last word is to accept it, and another's to reject it."""
        last_words = {entry.reviewer: entry.kind for entry in self.decisions}.values()
        return "reject" in last_words and any(kind != "reject" for kind in last_words)

    @property
    def measurement(self) -> Measurement | None:
        """The latest line that was drawn across it."""
        for entry in reversed(self.entries):
            if entry.measurement is not None:
                return entry.measurement
        return None

    @property
    def diameter_mm(self) -> float | None:
        """The reviewer's size, or else the model's."""
        return self.measurement.diameter_mm if self.measurement else self.finding.diameter_mm

    @property
    def category(self) -> str | None:
        """Its size class, if it counts towards the stage."""
        return category_of(self.diameter_mm) if self.counts_as_tumour and self.diameter_mm is not None else None

    @property
    def counts_as_tumour(self) -> bool:
        """Whether it counts towards the stage. A lesion does until it is rejected; a spot only once accepted."""
        return self.state == "accepted" or (self.state == "undecided" and self.finding.kind == "lesion")

    @property
    def has_position(self) -> bool:
        """False for tumour that was seen under the microscope, on a slide that cannot be shown."""
        return self.finding.x_level0 is not None

    @property
    def model_diameter_mm(self) -> float | None:
        """The size that the model gave it, unless a reviewer marked it."""
        return None if self.finding.kind == "marked" else self.finding.diameter_mm

    @property
    def needs_decision(self) -> bool:
        """Whether it is a lesion or a suspicious spot that nobody has decided on."""
        return self.state == "undecided" and self.finding.kind != "low"


class SlideReview:
    """A slide's result, and all the log's entries about it.

    The worklist gives no `spots`, and only counts them in `suspicious_spots`. The findings then lack any spot that
    no entry is about.
    """

    def __init__(self, stored: StoredSlide, entries: list[Entry], spots: Sequence[Spot], suspicious_spots: int) -> None:
        self.stored = stored
        self.name = stored.name
        self.result = stored.result
        self.entries = entries
        self._spots = spots
        self._suspicious_spots = suspicious_spots
        self.standing = [entry for entry in standing(entries) if entry.kind != "sign_off"]
        #: The standing entries that count here, whether made on this result or on an earlier one.
        self.on_this_file = [entry for entry in self.standing if entry.applies_to(self.result)]
        #: Those that were made on what is, or may be, a different file of this name. They count for nothing here.
        self.on_other_file = [entry for entry in self.standing if not entry.applies_to(self.result)]

    @cached_property
    def all_findings(self) -> list[ReviewedFinding]:
        """The model's findings, and every other that anyone judged on these pixels."""
        by_id = {finding.id: ReviewedFinding(finding) for finding in self._model_findings()}
        for entry in self.on_this_file:
            if entry.finding is None:
                continue
            if entry.finding.id not in by_id:
                is_earlier = entry.finding.result_id != self.result.result_id
                by_id[entry.finding.id] = ReviewedFinding(entry.finding, is_earlier)
            by_id[entry.finding.id].entries.append(entry)
        return list(by_id.values())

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

    @property
    def undecided(self) -> int:
        """How many of the result's lesions and suspicious spots have no decision."""
        decided = set()
        for entry in self.on_this_file:
            finding = entry.finding
            if finding is None or entry.kind == "note":
                continue
            if finding.result_id == self.result.result_id and finding.kind in ("lesion", "suspicious"):
                decided.add(finding.id)
        return max(0, len(self.result.lesions) + self._suspicious_spots - len(decided))

    @staticmethod
    def _is_shown(reviewed: ReviewedFinding) -> bool:
        was_confirmed = any(entry.kind in _CONFIRMING for entry in reviewed.entries)
        if reviewed.finding.kind == "marked":
            # With its mark taken back, it is gone, unless someone else has accepted it since.
            return was_confirmed
        return was_confirmed or not reviewed.is_earlier

    def _model_findings(self) -> Iterator[Finding]:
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
        for rank, spot in enumerate(self._spots, 1):
            if spot.kind != "lesion":
                yield Finding(
                    id=f"{result_id}/spot-{rank}",
                    name=f"Spot {rank}",
                    kind=spot.kind,
                    result_id=result_id,
                    x_level0=spot.x_level0,
                    y_level0=spot.y_level0,
                    probability=spot.probability,
                    diameter_mm=spot.diameter_mm or None,
                )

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
        return bool(self.read_by) or any(each.decisions and not each.is_earlier for each in self.findings)

    @cached_property
    def summary(self) -> Summary:
        """Its row of `slides.csv`, as the decisions change it."""
        model = self.result.summary
        if not self.on_this_file:
            return model
        sizes_mm = [
            each.diameter_mm for each in self.findings if each.counts_as_tumour and each.diameter_mm is not None
        ]
        status = "ok" if self.read_by else model.status
        if sizes_mm:
            verdict = "lesion"
        elif self.undecided or self._is_unchecked_suspicion:
            verdict = "suspicious"
        else:
            verdict = "clear" if status == "ok" else "incomplete"
        changes = {
            "status": status,
            "verdict": verdict,
            "category": category_of(max(sizes_mm)) if sizes_mm else "none",
            "lesions": len(sizes_mm),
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
        if one.x_level0 is None or one.y_level0 is None or other.x_level0 is None or other.y_level0 is None:
            return False
        across_um, down_um = self.stored.grid.spacing_um
        distance_um = math.hypot((one.x_level0 - other.x_level0) * across_um, (one.y_level0 - other.y_level0) * down_um)
        return distance_um <= _SAME_PLACE_UM


def count_suspicious(spots: Sequence[Spot]) -> int:
    """How many of the spots deserve a look."""
    return sum(spot.kind == "suspicious" for spot in spots)


def lesion_id(result_id: str | None, number: int) -> str:
    """The id of a result's lesion."""
    return f"{result_id}/lesion-{number}"


def lesion_number(finding_id: str) -> int:
    """The number in a `lesion_id`."""
    _, number = finding_id.rsplit("-", 1)
    return int(number)
