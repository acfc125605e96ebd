"""Each case in brief, as it was last assembled. The ledger keeps these, so that no list has to assemble every case."""

import json
import time
from datetime import datetime
from typing import NamedTuple

from sentinode import __version__
from sentinode.cases.assembly import assemble, cases_concerned
from sentinode.cases.entries import Entry
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import counter, set_counter
from sentinode.cases.names import CaseKey
from sentinode.cases.places import Role
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.stages import CaseStage
from sentinode.formats.slide import REPORT, ScanSettings, Summary
from sentinode.formats.stored import Frozen
from sentinode.slides.results.lookup import identity
from sentinode.tables import csv_line

#: Overviews that were made under another are made again.
VERSION = f"{__version__}/2"
#: Of `stages.csv`. The last two have the reviewers' decisions, and the others do not.
STAGE_COLUMNS = (*CaseStage._fields, "holds", "reviewed_stage", "review_state")


class SlideInBrief(NamedTuple):
    """A slide, after the decisions."""

    name: str
    label: str
    role: Role
    status: str
    verdict: str
    category: str | None


class Signature(NamedTuple):
    """A case's latest sign-off."""

    number: int
    reviewer: str
    at: str
    category: str


class Overview(Frozen):
    """A case, or a slide that has none. All but `proposed`, `stage` and `proposed_holds` is after the decisions."""

    key: CaseKey
    state: str
    conclusion: str
    holds: tuple[Hold, ...]
    proposed: str
    stage: CaseStage | None
    proposed_holds: tuple[Hold, ...]
    slides: tuple[SlideInBrief, ...]
    largest_mm: float
    probability: float
    undecided: int
    scanned_at: str | None
    signed: Signature | None

    @classmethod
    def of(cls, case: CaseReview) -> "Overview":
        """That of an assembled case."""
        counting = [slide for slide in case.slides if slide.role != "left_out"]
        rows = [slide.summary for slide in counting]
        signed = case.signed
        return cls(
            key=case.key,
            state=case.state,
            conclusion=case.reviewed.text,
            holds=case.holds,
            proposed=case.proposed.text,
            stage=case.proposed.stage,
            proposed_holds=case.proposed.holds,
            slides=tuple(map(_in_brief, case.slides)),
            largest_mm=max((row.largest_mm or 0.0 for row in rows), default=0.0),
            probability=max((row.probability or 0.0 for row in rows), default=0.0),
            undecided=sum(len(case.work.findings(slide)) for slide in counting),
            scanned_at=max(filter(None, (row.scanned_at for row in rows)), key=datetime.fromisoformat, default=None),
            signed=_signature(signed) if signed else None,
        )

    @classmethod
    def loaded(cls, stored: str) -> "Overview":
        """From the ledger's text."""
        return cls.model_validate(json.loads(stored))

    @property
    def is_held(self) -> bool:
        """Whether it has a hold that nobody has signed for."""
        return bool(self.holds) and self.state != "signed"

    @property
    def reviewed_stage(self) -> str:
        """The category that was signed, which a signer may have raised, for as long as that stands."""
        return self.signed.category if self.signed and self.state == "signed" else self.conclusion

    @property
    def stage_cells(self) -> tuple[object, ...] | None:
        """Its row of `stages.csv`, if it is a case."""
        if self.stage is None:
            return None
        return *self.stage.cells(), " ".join(map(str, self.proposed_holds)), self.reviewed_stage, self.state


class SlideRow(Frozen):
    """What the index says of a slide. It has the model's results."""

    summary: Summary
    role: Role
    settings: ScanSettings | None
    quality_checked: bool
    has_report: bool
    suspicious_spots: int
    spots_found: int | None


class Changes(NamedTuple):
    """The overviews that have changed, by their cases' ids. None is a case that is no longer listed."""

    latest: int
    overviews: dict[str, Overview | None]
    #: Whether they are all that there are, as when the ledger has been restored from a copy.
    is_whole: bool


def changes_since(books: Books, since: int | None) -> Changes:
    """Given an earlier `latest`, or None for them all."""
    run = books.connection.execute
    is_whole = since is None or run("SELECT 1 FROM changes WHERE number = ?", [since]).fetchone() is None
    rows = run("SELECT case_id, overview FROM overviews WHERE change > ?", [0 if is_whole else since])
    overviews = {case_id: stored and Overview.loaded(stored) for case_id, stored in rows}
    return Changes(latest_change(books), overviews, is_whole)


def latest_change(books: Books) -> int:
    """The number of the last transaction that changed an overview."""
    return int(books.connection.execute("SELECT ifnull(max(number), 0) FROM changes").fetchone()[0])


def newest_cases(books: Books, most: int) -> tuple[int, list[Overview]]:
    """How many cases there are, and the held and then the newest of them."""
    run = books.connection.execute
    (total,) = run("SELECT count(*) FROM overviews WHERE line NOT NULL").fetchone()
    query = """SELECT overview FROM overviews WHERE case_id IN
        (SELECT case_id FROM overviews WHERE line NOT NULL ORDER BY is_held DESC, position DESC LIMIT ?)
        ORDER BY position"""
    return total, [Overview.loaded(stored) for (stored,) in run(query, [most])]


def newest_slides(books: Books, most: int) -> tuple[int, list[SlideRow]]:
    """How many slides there are, and the newest of them, oldest first."""
    run = books.connection.execute
    (total,) = run("SELECT count(*) FROM lines").fetchone()
    rows = run("SELECT for_index FROM lines ORDER BY position DESC, slide DESC LIMIT ?", [most]).fetchall()
    return total, [SlideRow.model_validate(json.loads(stored)) for (stored,) in reversed(rows)]


def update_overviews(books: Books) -> None:
    """Assemble again each case that the transaction has touched, and the others that those concern or concerned."""
    touched = books.roster.touched
    if counter(books.connection, "overviews") != VERSION:
        touched |= books.roster.case_ids()
        set_counter(books.connection, "overviews", VERSION)
    if not touched:
        return
    # From the clock, so that a ledger which was restored from a copy never gives a number again.
    change = max(time.time_ns(), latest_change(books) + 1)
    books.connection.execute("INSERT INTO changes VALUES (?)", [change])
    concerned = set()
    for case_id in touched:
        concerned |= _update(books, case_id, change)
    for case_id in concerned - touched:
        _update(books, case_id, change)
    touched.clear()


def _update(books: Books, case_id: str, change: int) -> set[str]:
    """Returns the ids of the other cases that it concerns or concerned."""
    run = books.connection.execute
    before = run("SELECT concerns FROM overviews WHERE case_id = ?", [case_id]).fetchone()
    case = assemble(books, case_id)
    concerns = set() if case is None else cases_concerned(case, books)
    # The row of a case that has gone stays, empty, so that whoever follows the changes hears of it.
    row = [case_id, change, json.dumps(sorted(concerns))]
    run("REPLACE INTO overviews (case_id, change, concerns) VALUES (?, ?, ?)", row)
    run("DELETE FROM lines WHERE case_id = ?", [case_id])
    if case is not None:
        _store(books, case)
    return concerns | set(json.loads(before[0]) if before else ())


def _store(books: Books, case: CaseReview) -> None:
    run = books.connection.execute
    case_id = case.key.id
    arrived = [slide for slide in case.slides if not slide.is_awaited]
    for slide in arrived:
        if not (slide.result.is_lost and slide.role == "left_out"):
            shown = _slide_row(slide.as_proposed)
            views = [csv_line(shown.summary.cells().values()), json.dumps(shown.model_dump(exclude_defaults=True))]
            row = [slide.name, case_id, slide.result.position, _is_mislabelled(slide), *views]
            run("REPLACE INTO lines VALUES (?, ?, ?, ?, ?, ?)", row)
    known = books.roster.case(case_id)
    if known is not None and not known.is_listed:
        return

    overview = Overview.of(case)
    position = min((slide.result.position for slide in arrived), default=0)
    stage_line = None if overview.stage_cells is None else csv_line(overview.stage_cells)
    cells = [position, overview.is_held, stage_line, json.dumps(overview.model_dump()), case_id]
    run("UPDATE overviews SET position = ?, is_held = ?, line = ?, overview = ? WHERE case_id = ?", cells)


def _signature(entry: Entry) -> Signature:
    assert entry.sign_off is not None
    return Signature(entry.number, entry.reviewer, entry.at, entry.sign_off.category)


def _in_brief(slide: SlideReview) -> SlideInBrief:
    row = slide.summary
    return SlideInBrief(slide.name, slide.label, slide.role, row.status, row.verdict, row.category)


def _slide_row(slide: SlideReview) -> SlideRow:
    result = slide.result
    return SlideRow(
        summary=slide.summary,
        role=slide.role,
        settings=result.settings,
        quality_checked=result.quality_checked,
        has_report=REPORT in result.files,
        suspicious_spots=sum(spot.kind == "suspicious" for spot in result.spots),
        spots_found=result.spots_found,
    )


def _is_mislabelled(slide: SlideReview) -> bool:
    """Whether the slide's own record, and so its report, names another case or node than the ledger does."""
    stored, right = slide.result.summary, slide.summary
    if slide.stored.is_stand_in or stored.status == "pending":
        return False
    return (identity(stored.case), identity(stored.node)) != (identity(right.case), identity(right.node))
