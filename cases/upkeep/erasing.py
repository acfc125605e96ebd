"""Removing a case from a folder of results, so that nothing there names it."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sentinode.cases.casebook import PATIENT_WAIT_S, Casebook, NotFoundError
from sentinode.cases.entries import Entry
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import counter, set_counter
from sentinode.cases.ledger.erased import Erased
from sentinode.cases.ledger.roster import Member
from sentinode.cases.ledger.whereabouts import ledger_path
from sentinode.cases.names import CaseKey
from sentinode.cases.sending.outbox import Outbox, Parcel
from sentinode.cases.upkeep.access_log import erase_from_log
from sentinode.cases.upkeep.forgetting import forget_case, forget_rows, redact_others
from sentinode.cases.views import Views
from sentinode.formats.slide import SlideBatch, Summary
from sentinode.slides.results.stored import read_batch
from sentinode.system.atomic import sole_writer, write_file

# A shorter name, such as 12, would be found in other patients' notes and figures.
_SHORTEST_TELLING_NAME = 5


@dataclass(frozen=True)
class Erasure:
    """What would go."""

    #: The case, and then the names that it had before.
    keys: tuple[CaseKey, ...]
    members: tuple[Member, ...]
    entries: int
    sign_offs: int
    #: Reports and annotations that have not reached the LIS or the PACS, and now never would.
    parcels: tuple[Parcel, ...]

    @property
    def unsent(self) -> int:
        """How many of those there are."""
        return len(self.parcels)

    @property
    def case_ids(self) -> list[str]:
        """What the ledger files it under."""
        return [key.id for key in self.keys]

    @property
    def slides(self) -> list[str]:
        """The names of its slides that have a folder."""
        return [member.slide for member in self.members if not member.is_awaited]

    @cached_property
    def mention(self) -> re.Pattern[str]:
        """Finds one of its names in a text, but not within a longer number."""
        names = [re.escape(key.name) for key in self.keys if len(key.name) >= _SHORTEST_TELLING_NAME]
        return re.compile(rf"(?<![^\W_])({'|'.join(names) or '(?!)'})(?![^\W_])", re.IGNORECASE)

    def covers(self, case: str | None, slide: str | None) -> bool:
        """Whether a row or a line with this case and slide is about it."""
        return slide in self.slides or (case is not None and CaseKey(case).id in self.case_ids)


def plan_erasure(views: Views, case: str) -> Erasure:
    """What erasing a case, or else a slide that has none, would remove. It completes one that was cut short."""
    _tidy(views)
    with views.casebook.reading(PATIENT_WAIT_S) as books:
        return _erasure_of(books, case)


def erase(views: Views, case: str, by: str) -> list[Path]:
    """Erase it, once no scan is running. Returns the files that still have its name, for another slide's sake."""
    casebook = views.casebook
    folder = casebook.folder
    with sole_writer(folder, PATIENT_WAIT_S):
        casebook.refresh(PATIENT_WAIT_S)
        # This sets aside any table that has been edited, while its rows can still be taken out.
        views.write()
        # The files go before the ledger's rows, so that after a kill the case is still there to be erased.
        with casebook.changing(PATIENT_WAIT_S) as books:
            erasure = _erasure_of(books, case)
            records = filter(None, map(books.records.last_known, erasure.slides))
            awaited_rows = [member.row for member in erasure.members if member.is_awaited and member.row]
            Erased(books.connection).add(records, forget_rows(books, erasure.case_ids, erasure.members), awaited_rows)
            _remove_files(folder, erasure, books)
            books.log.add(Entry(kind="erase", case=None, reviewer=by), "", None)
            forget_case(books, erasure.case_ids, erasure.members)
            for parcel in erasure.parcels:
                Outbox(books.connection).remove(parcel)
            redact_others(books, erasure.mention, erasure.slides)
            set_counter(books.connection, "is_tidy", 0)
        _tidy(views)
    return list(_still_naming(casebook, erasure))


def _erasure_of(books: Books, case: str) -> Erasure:
    known = books.roster.case(CaseKey(case).id)
    key = CaseKey(None, case) if known is None else CaseKey(known.name)
    members = books.roster.members_of(key.id)
    entries = [entry for _, entry in books.log.of_case(key.id)]
    if known is None and not members:
        raise NotFoundError("The results have no case of that name.")
    if known is not None and known.renamed_to is not None and not entries:
        raise NotFoundError(f"The case has been renamed {known.renamed_to}. Erase that.")
    names = {key.id, *(CaseKey(entry.case).id for entry in entries if entry.kind == "rename")}
    keys = [key]
    for former in filter(None, map(books.roster.case, sorted(names))):
        # A rename leaves nothing under the old name. Whatever has come since may be another patient's.
        if former.renamed_to and CaseKey(former.renamed_to).id in names and not books.log.of_case(former.id):
            keys.append(CaseKey(former.name))
    slides = {member.slide for member in members}
    waiting = Outbox(books.connection).waiting()
    unsent = [each for each in waiting if each.case_id == key.id or (each.receiver == "PACS" and each.name in slides)]
    sign_offs = sum(bool(each.sign_off) for each in entries)
    return Erasure(tuple(keys), tuple(members), len(entries), sign_offs, tuple(unsent))


def _remove_files(folder: Path, erasure: Erasure, books: Books) -> None:
    for name in erasure.slides:
        if (folder / name).is_symlink():
            shutil.rmtree((folder / name).resolve(), ignore_errors=True)
            (folder / name).unlink()
        elif (folder / name).exists():
            shutil.rmtree(folder / name)
    # A slide that has moved to another case keeps copies of its earlier results, which name this one.
    former = {slide for case_id in erasure.case_ids for slide, _ in books.log.of_case(case_id) if slide}
    for name in former - {member.slide for member in erasure.members}:
        for copy in (folder / name).glob("replaced-*"):
            if any(_has(path, erasure) for path in copy.iterdir()):
                shutil.rmtree(copy)

    def others(rows: tuple[Summary, ...]) -> tuple[Summary, ...]:
        return tuple(row for row in rows if not erasure.covers(row.case, row.slide if row.source else None))

    if SlideBatch.is_in(folder):
        batch = read_batch(folder)
        rows = {"awaited": others(batch.awaited), "earlier_rows": others(batch.earlier_rows)}
        batch.model_copy(update=rows).write(folder)
    erase_from_log(folder, erasure.covers)
    _strip_edited_tables(folder, erasure)
    # A kill leaves these half-written tables and pages behind.
    for scratch in folder.glob(".*.partial"):
        if _has(scratch, erasure):
            scratch.unlink(missing_ok=True)


def _tidy(views: Views) -> None:
    """After an erasure, draw the tables and pages again, and rewrite the ledger without its free pages."""
    casebook = views.casebook
    with casebook.consulting() as books:
        if counter(books.connection, "is_tidy", 1):
            return
    views.write()
    with casebook.consulting() as books:
        books.connection.execute("VACUUM")
        set_counter(books.connection, "is_tidy", 1)


def _strip_edited_tables(folder: Path, erasure: Erasure) -> None:
    """The copies that are kept of tables which someone edited lose the case's rows."""
    names = {key.name for key in erasure.keys} | set(erasure.slides)
    for path in folder.glob("*.edited-*.csv"):
        lines = path.read_bytes().splitlines(keepends=True)
        texts = {line: line.decode(errors="replace") for line in lines}
        gone = {line for line, text in texts.items() if erasure.mention.search(text)}
        gone |= {line for line, text in texts.items() if re.split("[,;\t]", text)[0].strip('"') in names}
        write_file(path, b"".join(line for line in lines if line not in gone))


def _still_naming(casebook: Casebook, erasure: Erasure) -> Iterator[Path]:
    """Another slide's folder has the name only if the tables do, so only the folder's own files are searched."""
    for path in sorted({*casebook.folder.iterdir(), ledger_path(casebook.folder)}):
        if erasure.mention.search(path.name) or _has(path, erasure):
            yield path


def _has(path: Path, erasure: Erasure) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open(errors="replace", encoding="utf-8") as file:
        return any(map(erasure.mention.search, file))
