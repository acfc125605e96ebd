"""Taking an erased case out of the ledger's tables. Nothing else ever deletes or changes an entry."""

import json
import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sentinode.cases.assigning.table import ListedSlide
from sentinode.cases.entries import standing
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import GUARDS, set_counter
from sentinode.cases.ledger.roster import Member
from sentinode.cases.names import CaseKey
from sentinode.cases.upkeep.access_log import ERASED

_LISTED = "IN (SELECT value FROM json_each(?))"
#: The fields of an entry in which another case can be spoken of. Its own case, nodes and figures are never changed.
_PROSE = ("text", "reason", "detail", "open_points")


def forget_rows(books: Books, case_ids: Sequence[str], members: Sequence[Member]) -> set[str]:
    """Part the case's rows of the table from their slides, of which some may have moved. Returns their keys."""
    keys = {member.row for member in members if member.row}
    for key, slide in books.connection.execute("SELECT row, slide FROM members WHERE row NOT NULL").fetchall():
        member = books.roster.member(slide) if ListedSlide.with_key(key).place.case_id in case_ids else None
        if member is not None:
            keys.add(key)
            books.roster.put(replace(member, row=None))
    return keys


def forget_case(books: Books, case_ids: Sequence[str], members: Sequence[Member]) -> None:
    """Delete the case's rows, with what was decided on its slides while they were in another."""
    run = books.connection.execute
    ids, slides = json.dumps(case_ids), json.dumps([member.slide for member in members])
    filed = f"FROM filed WHERE case_id {_LISTED} OR slide {_LISTED}"
    books.roster.touched.update(case_id for (case_id,) in run(f"SELECT case_id {filed}", [ids, slides]))
    # A slide has an overview of its own from before it had a case.
    gone = {*case_ids, *(CaseKey(None, member.slide).id for member in members)}
    _forget_overviews(books, gone)
    with _unguarded(books.connection):
        _keep_tumour_that_moved_out(books, case_ids[0], {member.slide for member in members})
        run(f"DELETE FROM entries WHERE number IN (SELECT entry {filed})", [ids, slides])
    run(f"DELETE {filed}", [ids, slides])
    for member in members:
        books.roster.remove(member)
        books.records.forget(member.slide)
    run(f"DELETE FROM cases WHERE id {_LISTED}", [ids])
    for case_id, renamed_to in run("SELECT id, renamed_to FROM cases WHERE renamed_to NOT NULL").fetchall():
        if CaseKey(renamed_to).id in gone:
            run("UPDATE cases SET renamed_to = NULL WHERE id = ?", [case_id])
            books.roster.touched.add(case_id)
    for table in ("doubts", "lines"):
        run(f"DELETE FROM {table} WHERE case_id {_LISTED}", [ids])
    for table, listed in run("SELECT name, value FROM counters WHERE name GLOB 'cases in *'").fetchall():
        set_counter(books.connection, table, json.dumps(sorted(set(json.loads(listed)) - gone)))
    books.roster.touched -= gone


def _keep_tumour_that_moved_out(books: Books, case_id: str, erased: Collection[str]) -> None:
    """It is another patient's, and holds the slide's new case. Its entries stay, with no case and no text."""
    run = books.connection.execute
    filed = books.log.of_case(case_id)
    moved = [entry for slide, entry in filed if slide and slide not in erased and books.roster.member(slide)]
    for number in (entry.number for entry in standing(moved) if entry.confirms_tumour):
        run("""UPDATE entries SET "case" = NULL, details = json_remove(details, '$.text') WHERE number = ?""", [number])
        run("UPDATE filed SET case_id = '' WHERE entry = ?", [number])


def _forget_overviews(books: Books, gone: set[str]) -> None:
    """The cases that these concerned are assembled again. With no changes on record, each worklist is read afresh."""
    run = books.connection.execute
    for case_id, stored in run("SELECT case_id, concerns FROM overviews").fetchall():
        concerns = set(json.loads(stored))
        if case_id in gone:
            run("DELETE FROM overviews WHERE case_id = ?", [case_id])
            books.roster.touched |= concerns
        elif concerns & gone:
            run("UPDATE overviews SET concerns = ? WHERE case_id = ?", [json.dumps(sorted(concerns - gone)), case_id])
            books.roster.touched.add(case_id)
    run("DELETE FROM changes")
    books.roster.touched.add("")


def redact_others(books: Books, mention: re.Pattern[str], slides: Collection[str]) -> None:
    """Blank the case's name where another case's notes or holds have it."""
    run = books.connection.execute
    for row_id, case_id, detail in run("SELECT rowid, case_id, detail FROM doubts").fetchall():
        if mention.search(detail or ""):
            run("UPDATE doubts SET detail = ? WHERE rowid = ?", [mention.sub(ERASED, detail), row_id])
            books.roster.touched.add(case_id or "")
    for case_id, overview in run("SELECT case_id, overview FROM overviews"):
        if mention.search(overview or ""):
            books.roster.touched.add(case_id)

    def redacted(value: Any, field: str) -> Any:
        if isinstance(value, dict):
            return {name: redacted(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [redacted(each, field) for each in value]
        is_prose = field in _PROSE or (field in ("slide", "seen") and value in slides)
        return mention.sub(ERASED, value) if is_prose and isinstance(value, str) else value

    changed = []
    for number, case_id, details in run("SELECT number, case_id, details FROM entries JOIN filed ON number = entry"):
        before = json.loads(details)
        after = redacted(before, "")
        if after != before:
            changed.append([json.dumps(after), number])
            books.roster.touched.add(case_id)
    with _unguarded(books.connection):
        books.connection.executemany("UPDATE entries SET details = ? WHERE number = ?", changed)


@contextmanager
def _unguarded(connection: sqlite3.Connection) -> Iterator[None]:
    """If the block fails, its transaction brings the triggers back."""
    for name in GUARDS:
        connection.execute(f"DROP TRIGGER {name}")
    yield
    for definition in GUARDS.values():
        connection.execute(f"CREATE {definition}")
