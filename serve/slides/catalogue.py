"""A folder of results while a command adds to it: each file's record, its case, and the job that it needs."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.assigning.rows import Inputs
from sentinode.cases.assigning.sources import Sources
from sentinode.cases.casebook import PATIENT_WAIT_S, Casebook
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.erased import Erased
from sentinode.causes import Cause
from sentinode.errors import InputError, some
from sentinode.formats.slide import INDEX, STAGES, SUPERSEDED, TABLE, SlideBatch, SlideResult, Summary
from sentinode.progress import Progress
from sentinode.serve.slides.job import Outcome, SlideJob, result_files
from sentinode.serve.slides.matching import Match, Matcher
from sentinode.serve.slides.scoring.scanner import UNFINISHED_FILES
from sentinode.serve.slides.settings import ScanRequest
from sentinode.settings import Setting
from sentinode.slides.reading.content import stamped_content
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.results.lookup import SlideNames
from sentinode.slides.results.naming import folder_names
from sentinode.slides.results.privacy import make_private
from sentinode.slides.results.replacing import finish_commit
from sentinode.slides.results.stored import StoredSlide, read_batch
from sentinode.system.outputs import Output
from sentinode.wording import count

_OUT_OF_REACH = Cause("folder_out_of_reach")


class Round(NamedTuple):
    """The files that a command, or one round of a watcher, takes in."""

    arrived: Sequence[FoundSlide]
    sources: Sources
    #: The files that a person named one by one, and not by their folder.
    named: Collection[FoundSlide] = ()
    #: For a watcher: the files that it took in earlier, and that lie there unchanged, by their records' names.
    earlier: Mapping[str, FoundSlide] | None = None


def open_casebook(folder: Path) -> Casebook:
    """Claim the folder for results. With no record in it, files of our names are someone else's."""
    if not SlideBatch.is_in(folder):
        if not any(folder.glob(f"*/{SlideResult.FILE}")):
            Output(folder, (TABLE, STAGES, INDEX), {}, None).check_ours()
        make_private(folder)
        SlideBatch().write(folder)
    try:
        read_batch(folder)
    except InputError as error:
        raise InputError(
            f"{error} If it is not Sentinode's, it is in the way. Move it, or change {Setting('out')}."
        ) from None
    return Casebook(folder)


class Catalogue:
    """Takes in one round of files. Only the holder of the folder's lock has one."""

    def __init__(self, casebook: Casebook, request: ScanRequest, progress: Progress) -> None:
        self._casebook = casebook
        self._folder = casebook.folder
        self._request = request
        self._progress = progress
        #: The records to write, or with None to delete.
        self._changed: dict[str, SlideResult | None] = {}
        self._matches: dict[FoundSlide, Match] = {}
        #: The records that were given a case, or another.
        self._assigned: set[str] = set()
        #: Each file's record.
        self.names: dict[FoundSlide, str] = {}
        #: The files that were passed over, since their cases have been erased.
        self.erased: set[FoundSlide] = set()

    def take_in(self, files: Round) -> list[SlideJob]:
        """Give each file a record, a pending one if it is new, and a case. Returns the jobs that they need."""
        with self._casebook.consulting() as books:
            files = self._without_erased(books, files)
            self._find_records(books, files)
        self._save()
        with self._casebook.changing(PATIENT_WAIT_S) as books:
            books.take_in(self._changed)
            slides = self._assign(books, files)
        with self._casebook.consulting() as books:
            jobs = (self._job(books, name, slide, files) for name, slide in slides.items())
            return [job for job in jobs if job is not None]

    def row_of(self, slide: FoundSlide, outcome: Outcome | None) -> Summary:
        """What the caller is told of an input, given the outcome of its job if it had one."""
        if slide not in self.names:
            # The tables do not get this row.
            return Summary(slide=slide.name, status="refused", cause=_OUT_OF_REACH, source=slide.source)
        with self._casebook.reading(PATIENT_WAIT_S) as books:
            row = books.records.read(self.names[slide]).result.summary if outcome is None else outcome.row
            member = books.roster.member(self.names[slide])
        place = member and member.place
        return row.model_copy(update={"case": place.case, "node": place.node}) if place else row

    def _without_erased(self, books: Books, files: Round) -> Round:
        """An erased slide, and its row, come back only if a person names its file."""
        erased = Erased(books.connection)
        if not erased.exists:
            return files
        table = files.sources.table

        def rows_of(slide: FoundSlide) -> set[str]:
            fitting = table.rows_fitting(SlideNames(slide.name, slide.name, slide.source)) if table else ()
            return {row.key for row, _ in fitting}

        def is_erased(slide: FoundSlide) -> bool:
            rows = rows_of(slide)
            return erased.has_slide(slide) or (bool(rows) and all(map(erased.awaited, rows)))

        self.erased = {slide for slide in files.arrived if slide not in files.named and is_erased(slide)}
        if self.erased:
            self._progress.note(f"Passed over {count(len(self.erased), 'erased slide')}.")
        if files.earlier is not None:
            known = set(books.records.names())
            self.erased |= {slide for name, slide in files.earlier.items() if name not in known}
            files = files._replace(earlier={name: slide for name, slide in files.earlier.items() if name in known})
        if table is not None:
            wanted = {key for slide in files.named for key in rows_of(slide)}
            rows = {key: row for key, row in table.rows.items() if key in wanted or not erased.has_row(key)}
            files = files._replace(sources=replace(files.sources, table=replace(table, rows=rows)))
        return files._replace(arrived=[slide for slide in files.arrived if slide not in self.erased])

    def _find_records(self, books: Books, files: Round) -> None:
        slides = [slide for slide in files.arrived if not _is_lost_folder(books, slide)]
        matcher = Matcher(books, files.sources, self._request)
        self._matches = matcher.match(slides)
        for slide, match in self._matches.items():
            self._update_source(books, slide, match)
        for slide in slides:
            displaced = matcher.unmatched_record_at(slide)
            if displaced is not None:
                self._supersede(books, displaced)
        names = {slide: match.name for slide, match in self._matches.items()}
        names |= self._add_pending(books, [slide for slide in slides if slide not in self._matches])
        self.names = {slide: names[slide] for slide in slides}

    def _update_source(self, books: Books, slide: FoundSlide, match: Match) -> None:
        """Bring what a record says of its file up to date."""
        if match == Match(match.name) and books.records.is_finished(match.name):
            return
        stored = books.records.read(match.name)
        result = stored.result
        if stored.is_stand_in:
            if books.records.files.stamp(match.name) is not None:
                # It may be a later release's, or only out of reach.
                return
            _set_aside(stored)
        if match.content is not None:
            result = result.model_copy(update={"content": match.content})
        if match.has_moved:
            result = result.model_copy(update={"file_name": slide.name})
        if match.has_moved or match.replaces or not result.is_viewable:
            result = result.with_row(source=slide.source)
        if not result.is_viewable:
            result = result.with_row(status="pending", cause=None)
        if result != stored.result or stored.is_stand_in:
            self._changed[match.name] = result

    def _supersede(self, books: Books, name: str) -> None:
        """Another slide now lies at this record's path. The record stays, unless it has no result and no case."""
        stored = books.records.read(name)
        member = books.roster.member(name)
        if stored.is_stand_in:
            return
        if stored.result.is_viewable or (member and member.place) or books.log.of_slide(name):
            source = stored.result.summary.source
            self._changed[name] = stored.result.with_row(source=source + SUPERSEDED)
            self._progress.note(f"{source} is no longer the slide that is listed as {name}. Both have a row.")
        else:
            self._changed[name] = None

    def _add_pending(self, books: Books, slides: Sequence[FoundSlide]) -> dict[FoundSlide, str]:
        """Give each of these new slides a pending record, and return their names."""
        if not slides:
            return {}
        names = dict(zip(slides, folder_names(slides, books.records.names(), self._is_free), strict=True))
        model_sha256 = self._request.settings.model_sha256
        for position, (slide, name) in enumerate(names.items(), books.records.last_position() + 1):
            row = Summary(slide=name, status="pending", source=slide.source, model_sha256=model_sha256)
            content = stamped_content(slide)
            self._changed[name] = SlideResult(summary=row, file_name=slide.name, position=position, content=content)
        return names

    def _is_free(self, name: str) -> bool:
        """Whether a slide's folder can go here without touching anyone's files."""
        folder = self._folder / name
        if not os.path.lexists(folder):
            return True
        return folder.is_dir() and not Output(folder, [SlideResult.FILE, *result_files(name)], {}, None).present

    def _save(self) -> None:
        known = {match.name for match in self._matches.values()}
        for name, result in self._changed.items():
            if result is None:
                _delete_record(self._folder / name)
            elif name in known:
                # A slide whose folder may not be written is refused when its turn comes.
                with suppress(PermissionError):
                    result.write(self._folder / name)
            else:
                result.write(self._folder / name)

    def _assign(self, books: Books, files: Round) -> dict[str, FoundSlide]:
        """Returns the slides that may need a job: those that arrived, and earlier ones whose place has changed."""
        arrived = {name: slide for slide, name in self.names.items()}
        earlier = files.earlier or {}
        # The table may now have a row for an earlier slide.
        without_case = sorted(books.roster.without_case()) if files.sources.table else []
        waiting = {name: earlier[name] for name in without_case if name in earlier}
        inputs = Inputs(
            arrived=arrived.keys() | waiting.keys(),
            present=arrived.keys() | earlier.keys(),
            named={self.names[slide] for slide in files.named if slide in self.names},
            is_watched=files.earlier is not None,
        )
        files.sources.assign(books, waiting | arrived, inputs)
        for before in books.roster.assigned:
            self._assigned.add(before.slide)
            now = books.roster.member(before.slide)
            if before.place is not None and now is not None and now.key.id != before.key.id:
                self._progress.note(f"{before.slide} is no longer in case {before.key.case}, but in {now.key.case}.")
        without_case = sorted(books.roster.without_case() & arrived.keys())
        if without_case and files.sources != Sources():
            self._progress.note(
                f"No case was found for {count(len(without_case), 'slide')}: {some(without_case)}. "
                "A slide with no case counts towards no stage."
            )
        return arrived | {each.slide: earlier[each.slide] for each in books.roster.assigned if each.slide in earlier}

    def _job(self, books: Books, name: str, slide: FoundSlide, files: Round) -> SlideJob | None:
        """None for a slide whose result stands, whatever the settings: a watcher's, or one with a new path or case."""
        match = self._matches.get(slide, Match(name))
        member = books.roster.member(name)
        assert member is not None
        is_scored = member.place is None or member.place.role != "stain"
        known = books.records.last_known(name)
        lacks_scores = is_scored and known is not None and known.summary.status == "unscored"
        is_only_recorded = match.has_moved or name in self._assigned or files.earlier is not None
        may_stand = is_only_recorded and not (self._request.overwrite or match.replaces)
        if may_stand and books.records.is_finished(name) and not lacks_scores:
            if any((self._folder / name).glob(".new-*")):
                finish_commit(books.records.read(name))
            return None
        stored = books.records.read(name)
        if stored.is_stand_in:
            return None
        if member.place is not None and not stored.result.is_viewable:
            result = stored.result.with_row(case=member.place.case, node=member.place.node)
            stored = StoredSlide(stored.folder, result)
        return SlideJob(slide, stored, match.replaces, is_scored)


def _is_lost_folder(books: Books, slide: FoundSlide) -> bool:
    """Whether an input is a folder that slides were scanned from, and that is now out of reach."""
    return not os.path.isfile(slide.path) and books.records.has_source_under(slide.path)  # noqa: PTH113 - never raises


def _set_aside(lost: StoredSlide) -> None:
    """Keep the files of a result whose record has gone, so that a new one can be made."""
    for name in result_files(lost.name):
        if (lost.folder / name).exists():
            (lost.folder / "replaced-lost").mkdir(exist_ok=True)
            (lost.folder / name).replace(lost.folder / "replaced-lost" / name)


def _delete_record(folder: Path) -> None:
    for name in (SlideResult.FILE, *UNFINISHED_FILES):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
