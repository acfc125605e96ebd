"""What is still to be sent. It is queued in the same transaction as its sign-off, so neither is without the other."""

import sqlite3
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sentinode.cases.ledger.database import has_table
from sentinode.cases.names import CaseKey

Receiver = Literal["LIS", "PACS"]


class Parcel(NamedTuple):
    """One thing to send, without its body."""

    number: int
    receiver: Receiver
    case_id: str
    #: The case or the slide that it is about.
    name: str
    queued_at: str
    #: What went wrong when it was last tried.
    problem: str | None


class Outbox:
    """The queue, within one transaction. A ledger has none until something is to be sent."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add(self, receiver: Receiver, case_id: str, name: str, body: str) -> None:
        """Queue a body. It never changes, so a receiver that gets it twice can tell."""
        self._connection.execute(
            """CREATE TABLE IF NOT EXISTS outbox (
                number INTEGER PRIMARY KEY AUTOINCREMENT, receiver TEXT NOT NULL, case_id TEXT NOT NULL,
                name TEXT NOT NULL, queued_at TEXT NOT NULL, problem TEXT, body TEXT NOT NULL
            )"""
        )
        now = datetime.now(UTC).isoformat(timespec="seconds")
        query = "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, NULL, ?)"
        self._connection.execute(query, [receiver, case_id, name, now, body])

    def waiting(self) -> list[Parcel]:
        """Oldest first."""
        if not has_table(self._connection, "outbox"):
            return []
        rows = self._connection.execute(f"SELECT {', '.join(Parcel._fields)} FROM outbox ORDER BY number")
        return [Parcel(*row) for row in rows]

    def body_of(self, parcel: Parcel) -> str | None:
        """None if it has since been sent or erased."""
        row = self._connection.execute("SELECT body FROM outbox WHERE number = ?", [parcel.number]).fetchone()
        return None if row is None else str(row[0])

    def remove(self, parcel: Parcel) -> None:
        """Its receiver has taken it, or is not to get it."""
        self._connection.execute("DELETE FROM outbox WHERE number = ?", [parcel.number])

    def note_problem(self, parcel: Parcel, problem: str) -> None:
        """It stays in the queue."""
        self._connection.execute("UPDATE outbox SET problem = ? WHERE number = ?", [problem, parcel.number])

    def refile(self, old_id: str, new_id: str) -> None:
        """A case has been renamed."""
        if has_table(self._connection, "outbox"):
            self._connection.execute("UPDATE outbox SET case_id = ? WHERE case_id = ?", [new_id, old_id])

    def drop_misnumbered(self, case_id: str) -> None:
        """A case's reports under its former numbers are about to be withdrawn, so those that wait need never go."""
        for parcel in self.waiting():
            if parcel.receiver == "LIS" and parcel.case_id == case_id != CaseKey(parcel.name).id:
                self.remove(parcel)
