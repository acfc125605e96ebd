"""The entries, which are only ever added to, and the case and slide under which each is filed."""

import json
import sqlite3
from typing import Any

from pydantic import ValidationError

from sentinode.cases.entries import Entry
from sentinode.cases.ledger.whereabouts import FILE
from sentinode.errors import InputError
from sentinode.formats.stored import explain

#: The fields of an entry that have a column each. The rest are JSON, in `details`.
_COLUMNS = ("number", "key", "at", "reviewer", "kind", "case", "slide", "result_id")


class Log:
    """The log, within one transaction. An entry keeps the names of its day, and its filing follows later ones."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add(self, entry: Entry, case_id: str, slide: str | None) -> Entry:
        """Save an entry, and return it with its number."""
        # In ASCII, since a file's name need not be valid UTF-8.
        details = json.dumps(entry.model_dump(exclude=set(_COLUMNS), exclude_defaults=True))
        row = [*(getattr(entry, column) for column in _COLUMNS[1:]), details]
        number = self._connection.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
        entry = entry.model_copy(update={"number": number})
        self.file(entry, case_id, slide)
        return entry

    def file(self, entry: Entry, case_id: str, slide: str | None) -> None:
        """Put a saved entry under a case, and perhaps under one of its slides."""
        self._connection.execute("INSERT INTO filed VALUES (?, ?, ?)", [entry.number, case_id, slide])

    def refile_case(self, old_id: str, new_id: str) -> None:
        """Put all of one case's entries under another."""
        self._connection.execute("UPDATE filed SET case_id = ? WHERE case_id = ?", [new_id, old_id])

    def refile_slide(self, old_name: str, new_name: str) -> None:
        """Put all of one slide's entries under another name."""
        self._connection.execute("UPDATE filed SET slide = ? WHERE slide = ?", [new_name, old_name])

    def all(self) -> list[Entry]:
        """Every entry, oldest first."""
        return [_entry(row) for row in self._connection.execute("SELECT * FROM entries ORDER BY number")]

    def with_key(self, key: str) -> Entry | None:
        """The entry that its sender gave this key."""
        row = self._connection.execute("SELECT * FROM entries WHERE key = ?", [key]).fetchone()
        return None if row is None else _entry(row)

    def of_case(self, case_id: str) -> list[tuple[str | None, Entry]]:
        """A case's entries, oldest first, each after the slide that it is filed under."""
        query = """SELECT filed.slide, entries.* FROM filed JOIN entries ON number = entry
            WHERE case_id = ? ORDER BY number"""
        return [(slide, _entry(row)) for slide, *row in self._connection.execute(query, [case_id])]

    def of_slide(self, slide: str, *, outside: str = "") -> list[Entry]:
        """A slide's entries, oldest first, but for those of one case."""
        query = """SELECT entries.* FROM filed JOIN entries ON number = entry
            WHERE filed.slide = ? AND case_id != ? ORDER BY number"""
        return [_entry(row) for row in self._connection.execute(query, [slide, outside])]


def _entry(row: Any) -> Entry:
    *cells, details = row
    fields = dict(zip(_COLUMNS, cells, strict=True))
    try:
        return Entry(**fields, **json.loads(details))
    except (ValueError, TypeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{FILE} is damaged at entry {fields['number']} ({cause}). Restore it.") from None
