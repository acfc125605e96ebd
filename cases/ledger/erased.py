"""What keeps an erased case from coming back: hashes of its slides' contents and of its rows in the table."""

import hashlib
import sqlite3
from collections.abc import Iterable

from sentinode.cases.ledger.database import has_table
from sentinode.formats.slide import SUPERSEDED, SlideResult
from sentinode.slides.reading.content import hashed_content, stamped_content
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.reading.pacs.server import is_on_pacs


class Erased:
    """The hashes, within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        #: Whether anything has ever been erased.
        self.exists = has_table(connection, "erased")

    def add(self, records: Iterable[SlideResult], rows: Iterable[str], awaited_rows: Iterable[str]) -> None:
        """Remember these slides, and the rows that have these keys."""
        marks = [f"row {key}" for key in rows] + [f"awaited {key}" for key in awaited_rows]
        for record in records:
            source, content = record.summary.source.removesuffix(SUPERSEDED), record.content
            if is_on_pacs(source):
                marks.append(f"series {source.rpartition('/')[2]}")
            elif content is not None:
                marks += [f"stamp {content.stamp}", f"size {content.size_bytes}", f"content {content.sha256}"]
        self._connection.execute("CREATE TABLE IF NOT EXISTS erased (hash BLOB PRIMARY KEY) WITHOUT ROWID")
        self._connection.executemany("REPLACE INTO erased VALUES (?)", [[_hash(mark)] for mark in marks])
        self.exists = True

    def has_row(self, key: str) -> bool:
        """Whether a table's row was an erased case's."""
        return self._has(f"row {key}")

    def awaited(self, key: str) -> bool:
        """Whether an erased case was still waiting for this row's slide."""
        return self._has(f"awaited {key}")

    def has_slide(self, slide: FoundSlide) -> bool:
        """Whether it is an erased slide, or a copy of one. Another file at the same path is not."""
        if slide.series is not None:
            return self._has(f"series {slide.path.name}")
        content = stamped_content(slide) if self.exists else None
        if content is None:
            return False
        if self._has(f"stamp {content.stamp}"):
            return True
        content = hashed_content(slide) if self._has(f"size {content.size_bytes}") else None
        return content is not None and self._has(f"content {content.sha256}")

    def _has(self, mark: str) -> bool:
        query = "SELECT 1 FROM erased WHERE hash = ?"
        return self.exists and self._connection.execute(query, [_hash(mark)]).fetchone() is not None


def _hash(mark: str) -> bytes:
    return hashlib.sha256(mark.encode(errors="surrogatepass")).digest()
