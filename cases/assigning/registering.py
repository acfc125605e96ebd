"""Rows that an interface engine gives, in place of a table's. The ledger is all that remembers them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sentinode.cases.assigning.rows import Inputs, Pairing
from sentinode.cases.assigning.table import CaseTable, ListedSlide
from sentinode.cases.ledger.books import Books
from sentinode.cases.names import CaseKey
from sentinode.slides.results.lookup import stem_of

#: Stands for a table's path. A real one is absolute.
_REGISTERED = Path("registered")


def register(books: Books, case: str, rows: Sequence[ListedSlide]) -> None:
    """These are the case's slides. It stops waiting for any other that was registered, and not yet decided on."""
    keys = {row.key for row in rows}
    for member in books.roster.members_of(CaseKey(case).id):
        is_withdrawn = member.is_awaited and member.table == str(_REGISTERED) and member.row not in keys
        if is_withdrawn and not any(entry.is_decision for entry in books.log.of_slide(member.slide)):
            books.roster.stop_waiting(member)
    fitting = {name for row in rows for name in books.records.named("stem", stem_of(row.slide))}
    came_first = fitting & books.roster.without_case()
    # Other cases may await slides of the same names, and a slide must not be given to one by chance.
    _pair(books, [*_awaited_rows(books), *rows], Inputs(came_first, came_first, is_watched=True))


def pair_registered(books: Books, inputs: Inputs) -> set[str]:
    """Give the slides that have arrived to the cases that registered them. Returns those that some row fits."""
    rows = _awaited_rows(books)
    return _pair(books, rows, inputs) if rows and inputs.arrived else set()


def _awaited_rows(books: Books) -> list[ListedSlide]:
    """All the rows of each case that awaits a registered slide."""
    query = """SELECT row FROM members WHERE row NOT NULL AND case_id IN
        (SELECT case_id FROM members WHERE is_awaited = 1 AND json_extract(details, '$.table') = ?)"""
    return [ListedSlide.with_key(key) for (key,) in books.connection.execute(query, [str(_REGISTERED)])]


def _pair(books: Books, rows: Iterable[ListedSlide], inputs: Inputs) -> set[str]:
    pairing = Pairing(books, CaseTable(_REGISTERED, {row.key: row for row in rows}), inputs)
    pairing.apply()
    return pairing.listed
