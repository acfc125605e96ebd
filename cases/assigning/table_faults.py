"""Keeping a table's faults in the ledger, where they show on the worklist and hold the cases that they might change."""

import json
from datetime import UTC, datetime

from sentinode.cases.assigning.table import CaseTable
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import counter, set_counter, storable
from sentinode.cases.names import CaseKey
from sentinode.slides.results.lookup import stem_of

#: A hold, after the id of the case that it falls on, or None for the folder as a whole.
_Doubts = set[tuple[str | None, Hold]]


def note_faults(books: Books, table: CaseTable) -> None:
    """Add this reading's faults, and lift the earlier ones that it has put right."""
    # The ledger remembers what each table last listed, for when none of it can be made out.
    memory = storable(f"cases in {table.path}")
    if table.fault is None:
        set_counter(books.connection, memory, json.dumps(sorted(table.cases)))
        found = _bad_rows(books, table)
    else:
        hold = Hold(code="unreadable_table", detail=storable(table.fault + _when_saved(table)))
        case_ids = _might_change(books, table) if table.rows else json.loads(counter(books.connection, memory, "[]"))
        found = {(case_id, hold) for case_id in (None, *case_ids)}

    earlier = books.roster.doubts("unreadable_table", "bad_row")
    held_now = {case_id for case_id, _ in found}
    for case_id, hold in earlier - found:
        was_this_file = hold.code == "unreadable_table" and storable(str(table.path)) in str(hold.detail)
        # Another day's table, which says nothing of a case, puts none of its rows right.
        is_put_right = case_id is None or was_this_file or case_id in table.cases or not _is_listed(books, case_id)
        is_replaced = was_this_file and case_id in held_now
        if is_replaced or (table.fault is None and is_put_right):
            books.roster.remove_doubt(case_id, hold)
    for case_id, hold in found - earlier:
        books.roster.add_doubt(case_id, hold)


def _when_saved(table: CaseTable) -> str:
    """Whoever settles the hold has checked that version of the table, and no later one."""
    try:
        saved = datetime.fromtimestamp(table.path.stat().st_mtime, UTC)
    except OSError:
        return ""
    return f" It was saved at {saved:%Y-%m-%d %H:%M:%S %Z}."


def _is_listed(books: Books, case_id: str) -> bool:
    known = books.roster.case(case_id)
    return known is not None and known.is_listed


def _bad_rows(books: Books, table: CaseTable) -> _Doubts:
    doubts: _Doubts = set()
    cases = {*books.roster.case_names(), *table.cases.values()} if table.bad_rows else set()
    for row in table.bad_rows:
        hold = Hold(code="bad_row", detail=storable(str(row.fault)))
        doubts |= {(None, hold), *((CaseKey(case).id, hold) for case in row.might_be_of(cases))}
    return doubts


def _might_change(books: Books, table: CaseTable) -> set[str]:
    """The cases of the rows that are new, and of the newest slide that each of those could mean."""
    known = books.roster.answered_rows() | books.roster.awaited_rows()
    cases = books.roster.case_names()
    case_ids = set()
    for key, row in table.rows.items():
        if key in known:
            continue
        case_ids |= {CaseKey(case).id for case in row.might_be_of(cases)}
        if "\ufffd" in row.case:
            as_read = row.case.encode("ascii", "ignore")
            case_ids |= {CaseKey(case).id for case in cases if case.encode("ascii", "ignore") == as_read}
        for name in books.records.named("stem", stem_of(row.slide))[:1]:
            member = books.roster.member(name)
            if member is not None and member.place is not None:
                case_ids.add(member.key.id)
    return case_ids
