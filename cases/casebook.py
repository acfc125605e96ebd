"""The cases of a folder of results: the way in, for the scan, the workstation and `eval` alike."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from sentinode.cases.actions import Action
from sentinode.cases.arranging import arrange
from sentinode.cases.assembly import assemble
from sentinode.cases.deciding import decision_for
from sentinode.cases.entries import Entry
from sentinode.cases.holds import Hold
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import FORMAT_VERSION, Database, counter, create_tables
from sentinode.cases.ledger.migration import migrate
from sentinode.cases.ledger.records import RecordFiles
from sentinode.cases.names import CaseKey, natural_order
from sentinode.cases.overview import VERSION, Changes, Overview, changes_since, update_overviews
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.sending.outbox import Outbox, Receiver
from sentinode.cases.sending.queueing import queue_closing, queue_sign_off
from sentinode.errors import SentinodeError
from sentinode.slides.results.stored import StoredSlide

#: For work that nobody is waiting at a screen for. Another process may be indexing a year of slides.
PATIENT_WAIT_S = 600.0


class NotFoundError(SentinodeError):
    """The results have no such case, slide or picture."""


class Casebook:
    """A folder's ledger and records. Threads and processes may share it. If it is `read_only`, it changes no file."""

    def __init__(self, results: Path, *, read_only: bool = False, is_fresh: bool = False) -> None:
        """With `is_fresh`, a scan has only just brought the ledger up to date, so the folder is not looked through."""
        self.folder = results
        #: Those for whom a sign-off is queued.
        self.receivers: Collection[Receiver] = ()
        self._files = RecordFiles(results)
        self._database = Database(results, read_only=read_only)
        needs_tying = not (read_only or self._database.is_tied(PATIENT_WAIT_S))
        if not is_fresh:
            self.refresh(PATIENT_WAIT_S)
        if needs_tying:
            self._database.tie_to_results(PATIENT_WAIT_S)

    @contextmanager
    def reading(self, wait_s: float | None = None) -> Iterator[Books]:
        """The ledger as it stands, unchanged until the block ends."""
        with self._database.connected("BEGIN", wait_s) as connection:
            yield Books(connection, self._files)

    @contextmanager
    def consulting(self) -> Iterator[Books]:
        """The ledger, for slow work such as hashing files. It keeps no writer waiting, so it may change meanwhile."""
        with self._database.connected("", PATIENT_WAIT_S) as connection:
            yield Books(connection, self._files)

    @contextmanager
    def changing(self, wait_s: float | None = None) -> Iterator[Books]:
        """The ledger, with no other writer. What the block changes is saved with the overviews, or not at all."""
        with self._database.connected("BEGIN IMMEDIATE", wait_s) as connection:
            books = Books(connection, self._files)
            if self._database.version(connection) < FORMAT_VERSION:
                create_tables(connection)
                migrate(books)
            yield books
            update_overviews(books)

    def refresh(self, wait_s: float | None = None) -> None:
        """Look through the whole folder for records that have come, changed or gone."""
        stamps = self._files.stamps()
        with self.reading(wait_s) as books:
            is_current = self._database.version(books.connection) == FORMAT_VERSION
            is_current = is_current and counter(books.connection, "overviews") == VERSION
            if is_current and not books.records.changed(stamps):
                return
        with self.changing(wait_s) as books:
            books.take_in(books.records.changed(stamps))

    def case(self, case: str | None, slide: str | None = None) -> CaseReview:
        """The case of this name, or else the one that this slide is in, as it stands now."""
        with self.reading() as books:
            return _named_case(books, case, slide)

    def cases(self) -> Iterator[CaseReview]:
        """Every listed case, and every slide that has none, in the order of their names."""
        for overview in sorted(self.overviews(), key=lambda overview: natural_order(overview.key.name)):
            with self.reading() as books:
                case = assemble(books, overview.key.id)
            if case is not None:
                yield case

    def overviews(self) -> list[Overview]:
        """The same, each in brief."""
        return [overview for overview in self.changes(None).overviews.values() if overview is not None]

    def changes(self, since: int | None) -> Changes:
        """What has changed since an earlier call's `latest`."""
        with self.reading() as books:
            return changes_since(books, since)

    def notices(self) -> list[Hold]:
        """What is wrong with the table of cases."""
        with self.reading() as books:
            return books.roster.doubts_on(None)

    def entries(self) -> list[Entry]:
        """The whole log."""
        with self.reading() as books:
            return books.log.all()

    def stored(self, name: str) -> StoredSlide:
        """A slide's record. It does not open the ledger, so tiles never wait for a decision to be saved."""
        stored = self._files.read(name)
        if stored is None:
            raise NotFoundError("The results have no slide of that name.")
        return stored

    def record(self, action: Action) -> Entry:
        """Save what a person did. Once this returns, it is on the disk. An action that is sent again is saved once."""
        if action.kind == "sign_off":
            # A slide may have joined the case within the last second.
            self.refresh()
        with self.changing() as books:
            saved = books.log.with_key(action.key)
            if saved is not None:
                return saved
            case = _named_case(books, action.case, action.slide)
            if action.kind == "rename":
                Outbox(books.connection).refile(case.key.id, CaseKey(action.to).id)
            if action.kind in ("assign", "leave_out", "rename"):
                entry = arrange(action, case, books)
                if action.kind == "leave_out" and action.slide is None:
                    queue_closing(books, case, entry)
                return entry
            entry, slide = decision_for(action, case)
            entry = books.roster.record(entry, case.key, slide)
            if action.kind == "sign_off":
                queue_sign_off(books, _named_case(books, action.case, action.slide), self.receivers)
            return entry


def _named_case(books: Books, case: str | None, slide: str | None) -> CaseReview:
    if case is None:
        member = books.roster.member(slide or "")
        if member is None:
            raise NotFoundError("The results have no slide of that name.")
        key = member.key
    else:
        key = CaseKey(case)
        known = books.roster.case(key.id)
        if known is not None and known.renamed_to is not None and not known.is_listed:
            raise NotFoundError(f"The case has been renamed {known.renamed_to}.")
    assembled = assemble(books, key.id)
    if assembled is None:
        raise NotFoundError("The results have no case of that name.")
    return assembled
