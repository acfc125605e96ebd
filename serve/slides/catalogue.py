"""A folder of results while a command adds to it: each file's record, and the views of them all."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from sentinode.cases.assignment import CaseAndNode, Cases, camelyon17_case
from sentinode.cases.changes import case_changes
from sentinode.cases.tables import write_tables
from sentinode.errors import InputError
from sentinode.formats.slide import INDEX, STAGES, SUPERSEDED, TABLE, SlideBatch, SlideResult, Summary
from sentinode.progress import Pace, Progress
from sentinode.serve.slides.job import SlideJob, result_files
from sentinode.serve.slides.matching import Match, Matcher
from sentinode.serve.slides.scanner import UNFINISHED_FILES
from sentinode.serve.slides.settings import ScanRequest
from sentinode.settings import Setting
from sentinode.slides.reading.content import stamped_content
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.results.naming import folder_names
from sentinode.slides.results.stored import RecordCache, StoredSlide, earlier_slides, read_batch
from sentinode.system.outputs import Output

WriteIndex = Callable[[Path, Sequence[StoredSlide]], object]


class Catalogue:
    """The slides' records, by name. Only the holder of the folder's lock has one."""

    def __init__(self, folder: Path, records: RecordCache, index: WriteIndex | None, progress: Progress) -> None:
        self._folder = folder
        self._index = index
        self._progress = progress
        self._pace = Pace()
        self._batch = _read_own_batch(folder)
        stored = records.read_results(folder) if SlideBatch.is_in(folder) or _has_records(folder) else []
        self._slides = {slide.name: slide for slide in stored}
        #: Records that differ from what is on disk. Release 0.1.0 wrote none for a slide that it refused.
        self._unsaved = {slide.name for slide in earlier_slides(folder)}
        #: Rows with no result, whose files turned out to be slides that have one.
        self._dropped: list[StoredSlide] = []

    def jobs_for(self, slides: Sequence[FoundSlide], request: ScanRequest) -> list[SlideJob]:
        """Give each file its record, a pending one if it is new. Nothing is written until `save`."""
        matcher = Matcher(list(self._slides.values()), request)
        matches = matcher.match(slides)
        names = {slide: self._update_source(slide, match) for slide, match in matches.items()}
        for slide in slides:
            displaced = matcher.unmatched_record_at(slide)
            if displaced is not None:
                self._supersede(displaced)
        names |= self._add_pending([slide for slide in slides if slide not in matches], request)

        jobs = []
        for slide in slides:
            replaces = slide in matches and matches[slide].replaces
            jobs.append(SlideJob(slide, self._slides[names[slide]], replaces))
        return jobs

    def lost_folders(self, inputs: Sequence[FoundSlide]) -> set[FoundSlide]:
        """The inputs that are folders which slides were scanned from, and which are now out of reach."""
        no_file = [slide for slide in inputs if not os.path.isfile(slide.path)]  # noqa: PTH113 - it never raises
        if not no_file:
            return set()
        sources = (Path(stored.result.summary.source) for stored in self._slides.values())
        folders = {folder for source in sources for folder in source.parents}
        return {slide for slide in no_file if slide.path in folders}

    def set_cases(self, cases: Cases | None, inputs: Collection[str]) -> None:
        """Give slides their cases. `inputs` are the names of this command's slides."""
        results = [slide.result for slide in self._slides.values()]
        changes = case_changes(results, inputs, self._batch.awaited, cases, self._progress)
        for name, origin in changes.origins.items():
            self._put(self._in_case(self._slides[name].result, origin))
        self._batch = self._batch.model_copy(update={"awaited": changes.awaited})

    def save(self) -> None:
        """Write the changed records, and the views."""
        if not SlideBatch.is_in(self._folder):
            SlideBatch().write(self._folder)
        while self._dropped:
            _delete_record(self._dropped.pop())
        for name in [name for name in self._slides if name in self._unsaved]:
            # A slide whose folder may not be written is refused when its turn comes.
            with suppress(PermissionError):
                self._slides[name].result.write(self._slides[name].folder)
        self._unsaved.clear()
        self._pace.now(self.write_views)

    def record(self, name: str) -> StoredSlide:
        """The slide of this name."""
        return self._slides[name]

    def take_in(self, stored: StoredSlide) -> None:
        """Keep a record that a job has written. The views are rebuilt now and then."""
        self._slides[stored.name] = stored
        self._pace.now_and_then(self.write_views)

    def write_views(self) -> None:
        """Rebuild `slides.csv`, `stages.csv` and the index."""
        slides = list(self._slides.values())
        self._batch = write_tables(self._folder, self._batch, slides, self._progress)
        if self._index is not None:
            self._index(self._folder, slides)

    def _add_pending(self, slides: Sequence[FoundSlide], request: ScanRequest) -> dict[FoundSlide, str]:
        """Give each of these new slides a pending record, and return their names."""
        names = dict(zip(slides, folder_names(slides, self._slides, self._is_free), strict=True))
        position = max((stored.result.position for stored in self._slides.values()), default=0)
        model_sha256 = request.settings.model_sha256
        for slide, name in names.items():
            position += 1
            row = Summary(slide=name, status="pending", source=str(slide.path), model_sha256=model_sha256)
            self._put(SlideResult(summary=row, file_name=slide.name, position=position, content=stamped_content(slide)))
        return names

    def _update_source(self, slide: FoundSlide, match: Match) -> str:
        """Bring what a record says of its file up to date, and return the record's name."""
        result = match.stored.result
        if match.content is not None:
            result = result.model_copy(update={"content": match.content})
        if match.has_moved or match.replaces or not result.is_scanned:
            result = result.with_row(source=str(slide.path))
        if match.has_moved and slide.name != result.file_name:
            result = result.model_copy(update={"file_name": slide.name})
            origin = camelyon17_case(slide.name)
            if origin is not None:
                result = self._in_case(result, origin)
        if not result.is_scanned:
            result = result.with_row(status="pending", cause=None)
        self._put(result)
        return match.stored.name

    def _in_case(self, result: SlideResult, origin: CaseAndNode | None) -> SlideResult:
        row = result.summary
        case, node = origin or (None, None)
        if row.case is not None and row.case != case:
            instead = f", but in {case}" if case else ""
            self._progress.note(f"{row.slide} is no longer in case {row.case}{instead}.")
        return result.with_row(case=case, node=node)

    def _supersede(self, stored: StoredSlide) -> None:
        """Another slide now lies at this record's path. The record stays, unless it has no result and no case."""
        if stored.result.is_scanned or stored.result.summary.case is not None:
            source = stored.result.summary.source
            self._put(stored.result.with_row(source=source + SUPERSEDED))
            self._progress.note(f"{source} is no longer the slide that is listed as {stored.name}. Both have a row.")
        elif self._slides.pop(stored.name, None) is not None:
            self._dropped.append(stored)

    def _put(self, result: SlideResult) -> None:
        name = result.summary.slide
        before = self._slides.get(name)
        if before is None or before.result != result:
            is_stand_in = before is not None and before.is_stand_in
            self._slides[name] = StoredSlide(self._folder / name, result, is_stand_in)
            if not is_stand_in:
                self._unsaved.add(name)

    def _is_free(self, name: str) -> bool:
        """Whether a slide's folder can go here without touching anyone's files."""
        folder = self._folder / name
        if not os.path.lexists(folder):
            return True
        return folder.is_dir() and not Output(folder, [SlideResult.FILE, *result_files(name)], {}, None).present


def _has_records(folder: Path) -> bool:
    return any(folder.glob(f"*/{SlideResult.FILE}"))


def _read_own_batch(folder: Path) -> SlideBatch:
    """The folder's record. With none, and no slide's either, files of our names are someone else's."""
    if not SlideBatch.is_in(folder) and not _has_records(folder):
        Output(folder, (TABLE, STAGES, INDEX), {}, None).check_ours()
    try:
        return read_batch(folder)
    except InputError as error:
        raise InputError(
            f"{error} If it is not Sentinode's, it is in the way. Move it, or change {Setting('out')}."
        ) from None


def _delete_record(stored: StoredSlide) -> None:
    for name in (SlideResult.FILE, *UNFINISHED_FILES):
        (stored.folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        stored.folder.rmdir()
