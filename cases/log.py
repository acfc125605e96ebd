"""`review.sqlite`: the reviewers' decisions, which are only ever added to."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from sentinode.cases.entries import Entry
from sentinode.errors import InputError, UnavailableError
from sentinode.formats.slide import SlideBatch
from sentinode.formats.stored import explain

FILE = "review.sqlite"
FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"Sntr")
_WAIT_S = 5.0
_OWNER_READS_AND_WRITES = 0o600
_ALL_READ_AND_WRITE = 0o666
#: The fields of an entry that have a column each. The rest are JSON, in `details`.
_COLUMNS = ("number", "key", "at", "reviewer", "kind", "case", "slide", "result_id")
_SCHEMA = (
    """CREATE TABLE entries (
        number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, at TEXT NOT NULL, reviewer TEXT NOT NULL,
        kind TEXT NOT NULL, "case" TEXT, slide TEXT, result_id TEXT, details TEXT NOT NULL
    )""",
    "CREATE TRIGGER no_update BEFORE UPDATE ON entries BEGIN SELECT RAISE(ABORT, 'Entries are only added'); END",
    "CREATE TRIGGER no_delete BEFORE DELETE ON entries BEGIN SELECT RAISE(ABORT, 'Entries are only added'); END",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class DecisionLog:
    """The log of a folder of results, and a copy of it in memory. Processes may share it; threads need a lock."""

    def __init__(self, results: Path) -> None:
        self.path = results / FILE
        self._forget()
        self.catch_up()

    def _forget(self) -> None:
        self.entries: list[Entry] = []
        self.by_slide: dict[str, list[Entry]] = defaultdict(list)
        self.by_case: dict[str, list[Entry]] = defaultdict(list)
        #: The names that a slide has had, by its result's id and by its content's hash.
        self.slide_names: dict[str, set[str]] = defaultdict(set)
        self._by_key: dict[str, Entry] = {}

    @property
    def _newest_number(self) -> int:
        return self.entries[-1].number if self.entries else 0

    def catch_up(self) -> None:
        """Take in what other processes have added."""
        if not self.path.exists():
            self._forget()
            return
        with self._connected() as database:
            self._read_new(database)

    def add(self, key: str, make_entry: Callable[[int], Entry]) -> Entry:
        """Save the entry that `make_entry` makes for the next number, unless one with this key is saved already.

        No other process can write meanwhile, and `make_entry` sees all that they wrote. On return it is on the disk.
        """
        self._create_file()
        with self._connected() as database:
            database.execute("BEGIN IMMEDIATE")
            if not self._has_table(database):
                for statement in _SCHEMA:
                    database.execute(statement)
            self._read_new(database)
            if key in self._by_key:
                return self._by_key[key]
            entry = make_entry(self._newest_number + 1)
            details = entry.model_dump_json(exclude=set(_COLUMNS), exclude_defaults=True)
            row = [*(getattr(entry, column) for column in _COLUMNS), details]
            database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            database.execute("COMMIT")
        self._keep(entry)
        return entry

    def _create_file(self) -> None:
        """The decisions are as private as the results beside them."""
        batch = self.path.with_name(SlideBatch.FILE)
        try:
            mode = _OWNER_READS_AND_WRITES
            if batch.exists():
                mode |= batch.stat().st_mode & _ALL_READ_AND_WRITE
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, mode))
        except OSError as error:
            raise UnavailableError(f"{self.path} cannot be made: {error.strerror}.") from None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """A connection of its own each time, so that it is never to a file that has since been moved or replaced."""
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, timeout=_WAIT_S, isolation_level=None, uri=True)) as database:
                # The default journal, and not WAL, which is unsafe on a network share and spreads over three files.
                database.execute("PRAGMA synchronous = EXTRA")
                yield database
        except sqlite3.OperationalError as error:
            raise UnavailableError(
                f"{self.path} cannot be used: {error}. "
                "Check that it can be written, that its disk has room, and that no other program holds it."
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path} is damaged ({error}). Restore it from a copy.") from None

    def _has_table(self, database: sqlite3.Connection) -> bool:
        """False for an empty file. Raises for one that this release must not touch."""
        application, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not tables:
            return False
        if application != _APPLICATION_ID:
            raise InputError(f"{self.path} is another program's database. Move it.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this Sentinode reads up to {FORMAT_VERSION}. "
                "Upgrade Sentinode."
            )
        return True

    def _read_new(self, database: sqlite3.Connection) -> None:
        if not self._has_table(database):
            self._forget()
            return
        if self.entries:
            last = self.entries[-1]
            stored_key = database.execute("SELECT key FROM entries WHERE number = ?", [last.number]).fetchone()
            if stored_key != (last.key,):
                # The file was replaced, as by a restored copy.
                self._forget()
        query = "SELECT * FROM entries WHERE number > ? ORDER BY number"
        for *cells, details in database.execute(query, [self._newest_number]).fetchall():
            fields = dict(zip(_COLUMNS, cells, strict=True))
            try:
                entry = Entry(**fields, **json.loads(details))
            except (ValueError, TypeError) as error:
                cause = explain(error) if isinstance(error, ValidationError) else error
                raise InputError(f"{self.path} is damaged at entry {fields['number']} ({cause}). Restore it.") from None
            self._keep(entry)

    def _keep(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._by_key[entry.key] = entry
        if entry.case is not None:
            self.by_case[entry.case].append(entry)
        if entry.slide is not None:
            self.by_slide[entry.slide].append(entry)
            for identity in (entry.result_id, entry.content_sha256):
                if identity:
                    self.slide_names[identity].add(entry.slide)
