"""Filling a new roster from what releases 0.1.0 and 0.2.0 stored.

They kept a slide's case in its record, or only in its name, and the awaited slides in `slides.json`. Their entries were
tied to a slide by its name alone. No entry is changed here: each is only filed.
"""

import csv
from contextlib import suppress
from pathlib import Path

from sentinode.cases.assigning.patterns import camelyon17_place
from sentinode.cases.entries import Entry
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.roster import Member
from sentinode.cases.names import CaseKey
from sentinode.cases.places import Place
from sentinode.causes import Cause
from sentinode.formats.slide import TABLE, SlideResult, Summary
from sentinode.slides.results.lookup import Lookup, comparable
from sentinode.slides.results.stored import StoredSlide, earlier_slides, may_be_slide, read_batch
from sentinode.tables import unescape


def migrate(books: Books) -> None:
    """For a ledger that has just been given today's tables."""
    files = books.records.files
    entries = books.log.all()
    books.take_in(books.records.changed(files.stamps()))
    for stored in earlier_slides(files.folder):
        books.add(stored, None)
    _add_lost_slides(books)
    for name in sorted(books.roster.without_case()):
        _place_by_name(books, name)
    for row in read_batch(files.folder).awaited:
        books.roster.wait_for(row.slide, Place(case=row.case, node=row.node), "earlier")

    filings: dict[int | None, tuple[str, str | None]] = {}
    for entry in entries:
        filings[entry.number] = filings.get(entry.undoes) or _filing_of(books, entry)
        books.log.file(entry, *filings[entry.number])


def _add_lost_slides(books: Books) -> None:
    """Only `slides.csv` has the case of a slide whose record cannot be read."""
    files = books.records.files
    without_case = books.roster.without_case()
    known = set(books.records.names())
    for row in _listed_rows(files.folder):
        name = row.slide
        if not (row.case and may_be_slide(name) and (files.folder / name).is_dir()):
            continue
        if name not in known or (name in without_case and books.records.read(name).is_stand_in):
            stand_in = SlideResult(summary=row, file_name=name)
            books.add(StoredSlide(files.folder / name, stand_in, is_stand_in=True), files.stamp(name))


def _listed_rows(folder: Path) -> list[Summary]:
    lost = Cause.of("no_record", detail=f"{SlideResult.FILE} is missing.")
    rows = []
    with suppress(OSError, csv.Error), (folder / TABLE).open(newline="", encoding="utf-8", errors="replace") as file:
        for row in csv.DictReader(file):
            slide, source, case, node = (unescape(row.get(name) or "") for name in ("slide", "source", "case", "node"))
            cells = {"slide": slide, "source": source, "case": case or None, "node": node or None}
            rows.append(Summary(**cells, status="refused", cause=lost))
    return rows


def _place_by_name(books: Books, name: str) -> None:
    """Release 0.1.0 stored no cases."""
    member, result = books.roster.member(name), books.records.last_known(name)
    assert member is not None and result is not None
    place = camelyon17_place(result.file_name)
    if place is not None and not result.is_superseded:
        books.place(member, place, "camelyon17")


def _filing_of(books: Books, entry: Entry) -> tuple[str, str | None]:
    """The id of the case, and the slide, that an entry belongs to."""
    if entry.kind == "sign_off" or entry.slide is None:
        return CaseKey(entry.case, entry.slide).id, entry.slide
    was_on_awaited_slide = entry.result_id is None and entry.model_sha256 is None
    if was_on_awaited_slide and entry.case is not None:
        member = _awaited_then(books, entry.case, entry.slide)
        return member.key.id, member.slide

    for name in (entry.slide, *books.records.named("result", entry.result_id)):
        found = books.roster.member(name)
        if found is None:
            continue
        if found.place is None and entry.case is not None and entry.confirms_tumour:
            # A damaged slide that was copied again lost its case, and the case its tumour.
            books.place(found, Place(case=entry.case), "earlier")
            return CaseKey(entry.case).id, name
        return found.key.id, name
    return CaseKey(entry.case, entry.slide).id, entry.slide


def _awaited_then(books: Books, case: str, listed_as: str) -> Member:
    """The slide of that name in that case. If another case's slide was taken for it, it is awaited again."""
    lookup = Lookup([listed_as])
    members = books.roster.members_of(CaseKey(case).id)
    for member in sorted(members, key=lambda member: not member.is_awaited):
        if comparable(member.label) == comparable(listed_as):
            return member
        if not member.is_awaited and lookup.fits(books.names_of(member)):
            return member
    return books.roster.wait_for(listed_as, Place(case=case), "earlier")
