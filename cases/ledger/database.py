"""The ledger's file: its tables, and transactions on it."""

import os
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from sentinode.cases.ledger import whereabouts
from sentinode.errors import InputError, UnavailableError
from sentinode.formats.slide import SlideBatch

#: Version 1 had only the table `entries`.
FORMAT_VERSION = 2
#: How long a person may be kept waiting for another process.
WAIT_S = 5.0

#: A transaction that writes, one that reads, or none.
Begin = Literal["BEGIN IMMEDIATE", "BEGIN", ""]

_APPLICATION_ID = int.from_bytes(b"Sntr")
_OWNER_READS_AND_WRITES = 0o600
_GROUP_READS_AND_WRITES = 0o060
#: The triggers that keep the log whole, by their names.
GUARDS = {
    f"no_{change}": f"""TRIGGER IF NOT EXISTS no_{change} BEFORE {change} ON entries
        BEGIN SELECT RAISE(ABORT, 'Entries are only added'); END"""
    for change in ("update", "delete")
}
_SCHEMA = (
    # The log.
    """TABLE IF NOT EXISTS entries (
        number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, at TEXT NOT NULL, reviewer TEXT NOT NULL,
        kind TEXT NOT NULL, "case" TEXT, slide TEXT, result_id TEXT, details TEXT NOT NULL
    )""",
    *GUARDS.values(),
    # The roster. It changes in the same transaction as the entry that says why.
    "TABLE cases (id TEXT PRIMARY KEY, name TEXT NOT NULL, number TEXT NOT NULL, is_listed INTEGER, renamed_to TEXT)",
    "INDEX cases_by_number ON cases (number)",
    "TABLE members (slide TEXT PRIMARY KEY, case_id TEXT NOT NULL, row TEXT, is_awaited INTEGER, details TEXT)",
    "INDEX members_by_case ON members (case_id)",
    "INDEX members_by_row ON members (is_awaited, row, slide, case_id)",
    "TABLE filed (entry INTEGER PRIMARY KEY, case_id TEXT NOT NULL, slide TEXT)",
    "INDEX filed_by_case ON filed (case_id)",
    "INDEX filed_by_slide ON filed (slide)",
    "TABLE doubts (case_id TEXT, code TEXT NOT NULL, slide TEXT, detail TEXT)",
    "INDEX doubts_by_case ON doubts (case_id)",
    "INDEX doubts_by_slide ON doubts (slide)",
    # What was last seen of each slide's record, and what it can be found by.
    "TABLE records (name TEXT PRIMARY KEY, stamp TEXT, position INTEGER, last_known TEXT NOT NULL)",
    "INDEX records_stamps ON records (name, stamp)",
    "INDEX records_by_position ON records (position)",
    "TABLE keys (key BLOB, name TEXT, PRIMARY KEY (key, name)) WITHOUT ROWID",
    "INDEX keys_by_name ON keys (name)",
    """TRIGGER no_longer_awaited AFTER DELETE ON members WHEN old.is_awaited
    BEGIN DELETE FROM keys WHERE name = old.slide; END""",
    # Each case as it was last assembled, so that no list of them has to assemble them all.
    """TABLE overviews (
        case_id TEXT PRIMARY KEY, change INTEGER, concerns TEXT,
        position INTEGER, is_held INTEGER, line BLOB, overview TEXT
    )""",
    "INDEX overviews_by_change ON overviews (change)",
    """TABLE lines (
        slide TEXT PRIMARY KEY, case_id TEXT, position INTEGER, is_mislabelled INTEGER, line BLOB, for_index TEXT
    )""",
    "INDEX lines_by_position ON lines (position, slide)",
    "INDEX lines_by_case ON lines (case_id)",
    "INDEX lines_mislabelled ON lines (slide) WHERE is_mislabelled",
    "TABLE changes (number INTEGER PRIMARY KEY)",
    "TABLE counters (name TEXT PRIMARY KEY, value)",
)


class Database:
    """The ledger of a folder of results. Threads and processes may share it.

    If it is `read_only`, it is a copy in memory, and the folder is left as it is.
    """

    def __init__(self, results: Path, *, read_only: bool) -> None:
        self._results = results
        self.path = whereabouts.ledger_path(results)
        self._check_is_there()
        self._copy: sqlite3.Connection | None = None
        self._copy_lock = threading.RLock()
        if read_only:
            copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            if self.path.exists():
                with self.connected("BEGIN") as stored:
                    self._own_id(stored)
                    stored.backup(copy)
            self._copy = copy
        else:
            self._create_file()

    @contextmanager
    def connected(self, begin: Begin, wait_s: float | None = None) -> Iterator[sqlite3.Connection]:
        """All that a transaction writes is on the disk when the block ends, or none of it is."""
        try:
            with self._connection(WAIT_S if wait_s is None else wait_s) as connection, connection:
                connection.execute(begin)
                yield connection
        except sqlite3.OperationalError as error:
            self._check_is_there()
            raise UnavailableError(
                f"{self.path} cannot be used: {error}. "
                "Check that it can be written, that its disk has room, and that no other program holds it. "
                f"Is it on a network share? {whereabouts.ON_A_LOCAL_DISK}"
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path} is damaged ({error}). Restore it from a copy.") from None

    def version(self, connection: sqlite3.Connection) -> int:
        """The file's format version, or 0 if it is empty. Raises for one that this release must not touch."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not tables:
            return 0
        if application != _APPLICATION_ID:
            raise InputError(f"{self.path} is another program's database. Move it.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this Sentinode reads up to {FORMAT_VERSION}. "
                "Upgrade Sentinode."
            )
        return int(version)

    def tie_to_results(self, wait_s: float) -> None:
        """Give the ledger and its folder one id. The folder gets it first, so a kill between does no harm."""
        with self.connected("BEGIN IMMEDIATE", wait_s) as connection:
            own_id = self._own_id(connection) or whereabouts.marked_id(self._results) or uuid.uuid4().hex
            whereabouts.mark(self._results, own_id)
            set_counter(connection, "id", own_id)

    def is_tied(self, wait_s: float) -> bool:
        """Whether it has its folder's id. Raises if it is the ledger of other results."""
        with self.connected("BEGIN", wait_s) as connection:
            return self._own_id(connection) is not None and whereabouts.marked_id(self._results) is not None

    def _own_id(self, connection: sqlite3.Connection) -> str | None:
        """None until it has one. Raises if the folder has another's."""
        own_id: str | None = counter(connection, "id") if self.version(connection) == FORMAT_VERSION else None
        marked_id = whereabouts.marked_id(self._results)
        is_in_folder = self.path.parent == self._results
        if own_id not in (None, marked_id) and not (marked_id is None and is_in_folder):
            raise whereabouts.of_other_results(self.path, self._results)
        return own_id

    def _check_is_there(self) -> None:
        is_there = self.path.exists() and self.path.stat().st_size > 0
        if not is_there and whereabouts.marked_id(self._results) is not None:
            raise whereabouts.gone(self.path)

    @contextmanager
    def _connection(self, wait_s: float) -> Iterator[sqlite3.Connection]:
        """A connection of its own each time, so that it is never to a file that has since been moved or replaced."""
        if self._copy is not None:
            with self._copy_lock:
                yield self._copy
            return
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, timeout=wait_s, isolation_level=None, uri=True)) as connection:
            # The default journal, and not WAL, which is unsafe on a network share and spreads over three files.
            connection.execute("PRAGMA synchronous = EXTRA")
            yield connection

    def _create_file(self) -> None:
        """Only its owner may read the ledger, and the group that shares the results."""
        batch = self.path.with_name(SlideBatch.FILE)
        try:
            mode = _OWNER_READS_AND_WRITES
            if batch.exists():
                mode |= batch.stat().st_mode & _GROUP_READS_AND_WRITES
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, mode))
        except OSError as error:
            raise UnavailableError(f"{self.path} cannot be made: {error.strerror}.") from None


def create_tables(connection: sqlite3.Connection) -> None:
    """Give an empty file, or one of version 1, today's tables."""
    for definition in _SCHEMA:
        connection.execute(f"CREATE {definition}")
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def is_a_ledger(path: Path) -> bool:
    """Whether the file is a ledger or its backup, by the id in its header."""
    with path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:]) == _APPLICATION_ID


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    """For the tables that are made when they are first needed."""
    return connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone() is not None


def storable(text: str) -> str:
    """SQLite takes only valid UTF-8, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def counter(connection: sqlite3.Connection, name: str, default: Any = None) -> Any:
    """One of the few values that are about the ledger as a whole."""
    row = connection.execute("SELECT value FROM counters WHERE name = ?", [name]).fetchone()
    return default if row is None else row[0]


def set_counter(connection: sqlite3.Connection, name: str, value: int | str) -> None:
    """Store such a value."""
    connection.execute("REPLACE INTO counters VALUES (?, ?)", [name, value])
