"""A folder of results while a command adds to it: each file's record, and the views of them all."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sentinode.atomic import sole_writer
from sentinode.errors import InputError
from sentinode.formats.slide import INDEX, STAGES, SUPERSEDED, TABLE, SlideBatch, SlideResult, Summary
from sentinode.progress import Pace, Progress
from sentinode.results import Output
from sentinode.serve.slides.case_changes import case_changes
from sentinode.serve.slides.cases import CaseAndNode, Cases, camelyon17_case
from sentinode.serve.slides.content import glance
from sentinode.serve.slides.inputs import FoundSlide
from sentinode.serve.slides.job import UNFINISHED_SCAN, SlideJob, result_files
from sentinode.serve.slides.matching import Match, Matcher
from sentinode.serve.slides.naming import folder_names
from sentinode.serve.slides.settings import ScanRequest
from sentinode.serve.slides.stored import StoredSlide, read_batch, read_results
from sentinode.serve.slides.tables import write_tables

WriteIndex = Callable[[Path, Sequence[StoredSlide]], object]


class Catalogue:
    """The slides' records, by name. Only the holder of the folder's lock has one."""

    def __init__(self, folder: Path, index: WriteIndex | None, progress: Progress) -> None:
        self._folder = folder
        self._index = index
        self._progress = progress
        self._pace = Pace()
        self._batch = _read_own_batch(folder)
        stored = read_results(folder) if SlideBatch.is_in(folder) or _has_records(folder) else []
        self._slides = {slide.name: slide for slide in stored}
        #: Records that differ from what is on disk.
        self._unsaved = {slide.name for slide in stored if not SlideResult.is_in(slide.folder)}
        #: Rows with no result, whose files turned out to be slides that have one.
        self._dropped: list[StoredSlide] = []

    def jobs_for(self, slides: Sequence[FoundSlide], request: ScanRequest) -> list[SlideJob]:
        """Give each file its record, a pending one if it is new. Nothing is written until `save`."""
        matcher = Matcher(list(self._slides.values()), request)
        matches = matcher.match(slides)
        names = {found: self._follow(found, match) for found, match in matches.items()}
        for found in slides:
            left = matcher.left_at(found)
            if left is not None:
                self._supersede(left)
        new = [found for found in slides if found not in matches]
        position = max((slide.result.position for slide in self._slides.values()), default=0)
        for found, name in zip(new, folder_names(new, self._slides, self._is_free), strict=True):
            position += 1
            row = Summary(
                slide=name, status="pending", source=str(found.path), model_sha256=request.settings.model_sha256
            )
            self._put(SlideResult(summary=row, file_name=found.name, position=position, content=glance(found)))
            names[found] = name
        return [
            SlideJob(found, self._slides[names[found]], replaces=found in matches and matches[found].replaces)
            for found in slides
        ]

    def lost_folders(self, inputs: Sequence[FoundSlide]) -> set[FoundSlide]:
        """The inputs that are folders which slides were scanned from, and which are now out of reach."""
        no_file = [found for found in inputs if not os.path.isfile(found.path)]  # noqa: PTH113 - it never raises
        if not no_file:
            return set()
        sources = (Path(slide.result.summary.source) for slide in self._slides.values())
        folders = {folder for source in sources for folder in source.parents}
        return {found for found in no_file if found.path in folders}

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

    def note(self, stored: StoredSlide) -> None:
        """Take in a record that a job has written. The views follow soon."""
        self._slides[stored.name] = stored
        self._pace.now_and_then(self.write_views)

    def write_views(self) -> None:
        """Rebuild `slides.csv`, `stages.csv` and the index."""
        slides = list(self._slides.values())
        self._batch = write_tables(self._folder, self._batch, slides, self._progress)
        if self._index is not None:
            self._index(self._folder, slides)

    def _follow(self, found: FoundSlide, match: Match) -> str:
        """Bring a record's idea of its file up to date, and return its name."""
        result = match.stored.result
        if match.content is not None:
            result = result.model_copy(update={"content": match.content})
        if match.has_moved or match.replaces or not result.is_scanned:
            result = result.with_row(source=str(found.path))
        if match.has_moved and found.name != result.file_name:
            result = result.model_copy(update={"file_name": found.name})
            if origin := camelyon17_case(found.name):
                result = self._in_case(result, origin)
        if not result.is_scanned:
            result = result.with_row(status="pending", reason=None)
        self._put(result)
        return match.stored.name

    def _in_case(self, result: SlideResult, origin: CaseAndNode | None) -> SlideResult:
        row = result.summary
        case, node = origin or (None, None)
        if row.case is not None and row.case != case:
            self._progress.note(f"{row.slide} is no longer in case {row.case}" + (f", but in {case}." if case else "."))
        return result.with_row(case=case, node=node)

    def _supersede(self, stored: StoredSlide) -> None:
        """Another slide now lies at this record's path. Only a row with neither a result nor a case goes."""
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


@contextmanager
def open_catalogue(folder: Path, index: WriteIndex | None, progress: Progress) -> Iterator[Catalogue]:
    """Lock the folder, and read its records."""
    with sole_writer(folder):
        yield Catalogue(folder, index, progress)


def _has_records(folder: Path) -> bool:
    return any(folder.glob(f"*/{SlideResult.FILE}"))


def _read_own_batch(folder: Path) -> SlideBatch:
    """The folder's record. With none, and no slide's either, files of our names are someone else's."""
    if not SlideBatch.is_in(folder) and not _has_records(folder):
        Output(folder, (TABLE, STAGES, INDEX), {}, None).check_ours()
    try:
        return read_batch(folder)
    except InputError as error:
        raise InputError(f"{error} If it is not Sentinode's, it is in the way: move it, or change --out.") from None


def _delete_record(stored: StoredSlide) -> None:
    for name in (SlideResult.FILE, UNFINISHED_SCAN):
        (stored.folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        stored.folder.rmdir()
