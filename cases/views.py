"""The files that show the ledger to people and programs: `slides.csv`, `stages.csv`, the index, and each report."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sentinode.cases.casebook import PATIENT_WAIT_S, Casebook
from sentinode.cases.ledger.database import counter, set_counter
from sentinode.cases.overview import STAGE_COLUMNS, latest_change
from sentinode.errors import InputError
from sentinode.formats.slide import COLUMNS, HEAT_MAP, REPORT, STAGES, TABLE, SlideBatch
from sentinode.progress import SILENT, Progress
from sentinode.slides.results.replacing import finish_commit
from sentinode.slides.results.stored import StoredSlide, read_batch, read_slide
from sentinode.system.atomic import locked, sha256_of, sole_writer, write_file
from sentinode.tables import csv_line

#: Called with the folder and its casebook.
WriteIndex = Callable[[Path, Casebook], object]
WriteReport = Callable[[StoredSlide], None]


@dataclass(frozen=True)
class Views:
    """The views of one folder. A scan and a workstation may both rebuild them."""

    casebook: Casebook
    index: WriteIndex | None = None
    report: WriteReport | None = None
    progress: Progress = SILENT

    def write(self) -> None:
        """Rebuild the tables and the index, and the report of each slide whose case has changed."""
        folder = self.casebook.folder
        self._relabel()
        with locked(folder / ".views.lock", folder, PATIENT_WAIT_S):
            with self.casebook.reading(PATIENT_WAIT_S) as books:
                run = books.connection.execute
                change = latest_change(books)
                slides = run("SELECT line FROM lines ORDER BY position, slide").fetchall()
                stages = run("SELECT line FROM overviews WHERE line NOT NULL ORDER BY position, case_id").fetchall()
            tables = {
                TABLE: csv_line(COLUMNS) + b"".join(line for (line,) in slides),
                STAGES: csv_line(STAGE_COLUMNS) + b"".join(line for (line,) in stages),
            }
            self._write_tables(tables)
            if self.index is not None:
                self.index(folder, self.casebook)
            with self.casebook.changing(PATIENT_WAIT_S) as books:
                set_counter(books.connection, "shown", change)

    def write_if_behind(self) -> None:
        """Rebuild them if the ledger has changed since anyone did."""
        with self.casebook.reading() as books:
            is_behind = counter(books.connection, "shown", 0) != latest_change(books)
        if is_behind:
            self.write()

    def _write_tables(self, tables: dict[str, bytes]) -> None:
        folder = self.casebook.folder
        batch = read_batch(folder)
        hashes = {}
        for name, content in tables.items():
            hashes[name] = (*self._keep_if_edited(folder / name, batch), hashlib.sha256(content).hexdigest())
        # The record comes first, and knows both versions, so that a kill does not look like an edit.
        SlideBatch(tables=hashes, earlier_rows=batch.earlier_rows).write(folder)
        for name, content in tables.items():
            write_file(folder / name, content)

    def _keep_if_edited(self, path: Path, batch: SlideBatch) -> tuple[str, ...]:
        """Copy a table that someone has edited, since it is about to be rebuilt. Returns its hash, if it exists."""
        if not path.is_file():
            return ()
        digest = sha256_of(path)
        if digest not in batch.tables.get(path.name, ()):
            copy = path.with_name(f"{path.stem}.edited-{digest[:8]}.csv")
            shutil.copy2(path, copy)
            self.progress.note(f"{path} had been edited. It is rebuilt, and the edited one is kept as {copy.name}.")
        return (digest,)

    def _relabel(self) -> None:
        """A slide's record and its report have a copy of its case. Bring those up to date."""
        with self.casebook.reading(PATIENT_WAIT_S) as books:
            names = [name for (name,) in books.connection.execute("SELECT slide FROM lines WHERE is_mislabelled")]
        for name in names:
            folder = self.casebook.folder / name
            # If it is being scanned, its turn comes after that.
            with suppress(InputError, PermissionError), sole_writer(folder):
                with self.casebook.reading(PATIENT_WAIT_S) as books:
                    member = books.roster.member(name)
                stored = read_slide(folder)
                if member is not None and member.place is not None and not stored.is_stand_in:
                    self._write_label(stored, member.place.case, member.place.node)
        if names:
            with self.casebook.changing(PATIENT_WAIT_S) as books:
                books.take_in(names)

    def _write_label(self, stored: StoredSlide, case: str, node: str | None) -> None:
        """A report that cannot be drawn again is removed, since it names another case."""
        finish_commit(stored)
        result = stored.result.with_row(case=case, node=node)
        files = {name: digest for name, digest in result.files.items() if name != REPORT}
        if REPORT in result.files:
            (stored.folder / REPORT).unlink(missing_ok=True)
            if self.report is not None:
                with suppress(InputError):
                    self.report(StoredSlide(stored.folder, result))
                    drawn = [name for name in (REPORT, HEAT_MAP) if (stored.folder / name).exists()]
                    files |= {name: sha256_of(stored.folder / name) for name in drawn}
        result.model_copy(update={"files": files}).write(stored.folder)
