"""An index of the slides' records, so that one is read only when it is needed or has changed."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Literal

from cachetools import LRUCache

from sentinode.cases.ledger.database import storable
from sentinode.cases.names import case_number, numbers_in
from sentinode.causes import Cause
from sentinode.errors import InputError
from sentinode.formats.slide import Content, SlideResult, Summary
from sentinode.slides.results.lookup import SlideNames, stems_of
from sentinode.slides.results.stored import StoredSlide, may_be_slide, read_slide, stamp_of

#: What a record can be found by.
Key = Literal["source", "stem", "number", "result", "size", "content", "unread", "finished"]

#: How many slides keep their spots and outlines in memory.
_SLIDES_IN_USE = 64
#: What is remembered of a record, by which its file is known again if the record is lost.
_REMEMBERED = {"summary", "file_name", "position", "content", "result_id"}


class RecordFiles:
    """The records as they are on the disk. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._in_use: LRUCache[tuple[str, str], StoredSlide] = LRUCache(_SLIDES_IN_USE)

    def stamp(self, name: str) -> str | None:
        """What changes when a record does. None if there is none."""
        stamp = stamp_of(f"{self.folder}/{name}/{SlideResult.FILE}") if may_be_slide(name) else None
        return None if stamp is None else str(stamp)

    def stamps(self) -> dict[str, str | None]:
        """The stamp of everything in the folder."""
        try:
            names = os.listdir(self.folder)  # noqa: PTH208 - only the names are needed
        except OSError as error:
            raise InputError(f"{self.folder} cannot be read: {error.strerror}.") from None
        return {name: self.stamp(name) for name in names}

    def read(self, name: str) -> StoredSlide | None:
        """The slide of this name, unless it has no record."""
        stamp = self.stamp(name)
        if stamp is None:
            return None
        with self._lock:
            stored = self._in_use.get((name, stamp))
        if stored is None or stored.is_stand_in:
            stored = read_slide(self.folder / name)
            with self._lock:
                self._in_use[name, stamp] = stored
        return stored


class Records:
    """The index, within one transaction."""

    def __init__(self, connection: sqlite3.Connection, files: RecordFiles) -> None:
        self._connection = connection
        self.files = files

    def names(self) -> list[str]:
        """The names of all the records, even of those that are lost."""
        return [name for (name,) in self._connection.execute("SELECT name FROM records")]

    def last_position(self) -> int:
        """That of the newest record."""
        return int(self._connection.execute("SELECT ifnull(max(position), 0) FROM records").fetchone()[0])

    def changed(self, stamps: dict[str, str | None]) -> list[str]:
        """The records that have come, changed or gone, given the stamps of all that is in the folder."""
        known = dict(self._connection.execute("SELECT name, stamp FROM records"))
        return [name for name in stamps.keys() | known.keys() if stamps.get(name) != known.get(name)]

    def named(self, key: Key, value: object) -> list[str]:
        """The names of the records that can be found by this, the newest first."""
        query = "SELECT name FROM keys LEFT JOIN records USING (name) WHERE key = ? ORDER BY position DESC, name"
        return [name for (name,) in self._connection.execute(query, [_blob(key, value)])]

    def has(self, key: Key, value: object) -> bool:
        """Whether any record can be found by this."""
        return bool(self._connection.execute("SELECT 1 FROM keys WHERE key = ?", [_blob(key, value)]).fetchone())

    def has_source_under(self, folder: Path) -> bool:
        """Whether any slide was scanned from this folder."""
        start = _blob("source", f"{folder}{os.sep}")
        query = "SELECT 1 FROM keys WHERE key BETWEEN ? AND ?"
        return bool(self._connection.execute(query, [start, start + b"\xff"]).fetchone())

    def is_finished(self, name: str) -> bool:
        """Whether a record has a result for which all of its file could be read."""
        query = "SELECT 1 FROM keys WHERE key = ? AND name = ?"
        return bool(self._connection.execute(query, [_blob("finished", True), name]).fetchone())

    def last_known(self, name: str) -> SlideResult | None:
        """The little that is remembered of a record. It is quicker to read than the record is."""
        row = self._connection.execute("SELECT last_known FROM records WHERE name = ?", [storable(name)]).fetchone()
        return None if row is None else SlideResult.model_validate(json.loads(row[0]))

    def read(self, name: str) -> StoredSlide:
        """A slide that is in the index. If its record is lost, what is remembered stands in for it."""
        stored = self.files.read(name)
        if stored is not None and not stored.is_stand_in:
            return stored
        known = self.last_known(name)
        assert known is not None
        if stored is not None or known.result_id is not None:
            missing = Cause.of("no_record", detail=f"{SlideResult.FILE} is missing.")
            row = known.summary.model_dump(include={"slide", "source", "model_sha256", "case", "node"})
            cause = missing if stored is None else stored.result.summary.cause
            summary = Summary(**row, status="refused", cause=cause)
            known = known.model_copy(update={"summary": summary, "result_id": None})
        return StoredSlide(self.files.folder / name, known, is_stand_in=True)

    def note(self, stored: StoredSlide, stamp: str | None) -> None:
        """Index a record as it now is."""
        result = stored.result
        remembered = json.dumps(result.model_dump(include=_REMEMBERED, exclude_defaults=True))
        self.forget(stored.name)
        self._connection.execute(
            "INSERT INTO records VALUES (?, ?, ?, ?)", [stored.name, stamp, result.position, remembered]
        )
        keys = {(_blob(key, value), stored.name) for key, value in _keys_of(result)}
        self._connection.executemany("INSERT INTO keys VALUES (?, ?)", keys)

    def note_awaited(self, name: str, listed_as: str) -> None:
        """A slide that has no record yet can be found by the numbers that its row bears."""
        keys = [(_blob("number", number), name) for number in numbers_in(listed_as)]
        self._connection.executemany("INSERT INTO keys VALUES (?, ?)", keys)

    def note_lost(self, name: str, stamp: str | None) -> None:
        """A record has gone, or cannot be read. It can still be found by what it was."""
        self._connection.execute("UPDATE records SET stamp = ? WHERE name = ?", [stamp, name])
        self._connection.execute("DELETE FROM keys WHERE key = ? AND name = ?", [_blob("finished", True), name])

    def forget(self, name: str) -> None:
        """Take a record out of the index."""
        for table in ("records", "keys"):
            self._connection.execute(f"DELETE FROM {table} WHERE name = ?", [name])


def numbers_borne(result: SlideResult) -> set[str]:
    """Each case number that a slide's file, or the folder that it is in, could be said to bear."""
    folder = PurePath(result.summary.source).parent.name
    return (numbers_in(result.file_name) | {case_number(folder)}) - {""}


def content_key(content: Content) -> str:
    """The surest thing that is known of a file's bytes."""
    return content.sha256 or content.quickhash or content.stamp


def _keys_of(result: SlideResult) -> Iterator[tuple[Key, object]]:
    yield "source", result.summary.source
    yield from _each("stem", stems_of(SlideNames.of(result)))
    numbers = numbers_borne(result)
    # A slide that bears its own case's number is no other case's concern, and most do.
    if case_number(result.summary.case or "") not in numbers:
        yield from _each("number", numbers)
    content = result.content
    if result.result_id is not None:
        yield "result", result.result_id
    if content is None:
        return
    if result.result_id is None:
        yield "unread", (content.size_bytes, content.modified_ns)
        return
    yield "size", content.size_bytes
    yield "content", content_key(content)
    if "unreadable" not in result.missed_mm2:
        yield "finished", True


def _each(key: Key, values: Iterable[object]) -> Iterator[tuple[Key, object]]:
    return ((key, value) for value in values)


def _blob(key: Key, value: object) -> bytes:
    return f"{key}:{value}".encode(errors="surrogatepass")
