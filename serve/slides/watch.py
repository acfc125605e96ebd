"""Scanning what a scanner drops in a folder, once each file or series has stopped changing."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.assigning.table import CaseTable, read_cases
from sentinode.causes import Cause
from sentinode.errors import InputError, UnavailableError
from sentinode.formats.slide import Summary
from sentinode.progress import SILENT, Progress
from sentinode.slides.reading.content import stamped_content
from sentinode.slides.reading.inputs import FoundSlide, find_slides
from sentinode.slides.reading.pacs.server import Pacs
from sentinode.slides.results.pulse import Pulse
from sentinode.slides.results.stored import Stamp, stamp_of

#: Given the slides that have arrived, those that arrived earlier, and the table.
ScanRound = Callable[[Sequence[FoundSlide], Sequence[FoundSlide], CaseTable | None], list[Summary]]


@dataclass(frozen=True)
class Watch:
    """How to watch."""

    #: How long a slide's files must stay the same before it is scanned.
    settle_s: float = 5.0
    poll_s: float = 1.0
    #: Set it to end the watch, once the slides in hand are done.
    stop: threading.Event = field(default_factory=threading.Event)
    #: Called with the rows of each group of slides.
    on_rows: Callable[[list[Summary]], None] = lambda rows: None
    #: How long to wait before a slide is tried again, whose PACS failed.
    retry_s: float = 60.0


class _Sighting(NamedTuple):
    """What a slide's files look like, and since when."""

    stamp: str
    since: float


class Inbox:
    """The watched files and folders, or the PACS."""

    def __init__(self, paths: Sequence[str | Path], results: Path, settle_s: float, pacs: Pacs | None = None) -> None:
        self._pacs = pacs
        self._paths = paths
        self._results = results
        self._settle_s = settle_s
        self._seen: dict[FoundSlide, _Sighting] = {}
        self._handled: dict[FoundSlide, str] = {}

    def settled(self) -> list[FoundSlide]:
        """The slides that have stopped changing, and have not been handled as they are now."""
        seen = {}
        for slide in self._slides():
            content = stamped_content(slide)
            if content is None:
                continue
            sighting = self._seen.get(slide)
            if sighting is None or sighting.stamp != content.stamp:
                sighting = _Sighting(content.stamp, time.monotonic())
            seen[slide] = sighting
        self._seen = seen
        self._handled = {slide: stamp for slide, stamp in self._handled.items() if slide in seen}

        deadline = time.monotonic() - self._settle_s
        unchanged = [slide for slide, sighting in seen.items() if sighting.since <= deadline]
        return [slide for slide in unchanged if self._handled.get(slide) != seen[slide].stamp]

    def handled(self) -> list[FoundSlide]:
        """The slides that have been handled, and are still as they were then."""
        return [slide for slide, stamp in self._handled.items() if self._seen[slide].stamp == stamp]

    def mark_handled(self, slides: Sequence[FoundSlide]) -> None:
        """These come up again only if their files change."""
        self._handled |= {slide: self._seen[slide].stamp for slide in slides}

    def try_again(self, slides: Sequence[FoundSlide], after_s: float) -> None:
        """These come up again after a while, changed or not."""
        for slide in slides:
            del self._handled[slide]
            self._seen[slide] = self._seen[slide]._replace(since=time.monotonic() + after_s)

    def _slides(self) -> list[FoundSlide]:
        if self._pacs is None:
            return find_slides(self._paths, SILENT, exclude=self._results)
        return [FoundSlide.on_pacs(series) for series in self._pacs.slides()]


class _WatchedTable:
    """The table of cases, read again when it has changed."""

    def __init__(self, path: str | Path | None, settle_s: float) -> None:
        self._path = path
        self._settle_s = settle_s
        self._seen = None if path is None else stamp_of(path)
        self._read: Stamp | None = self._seen
        self._changing_since: float | None = None
        self.table = None if path is None else read_cases(path)

    def is_being_saved(self) -> bool:
        """Whether it has changed since the last look. One that never rests is read all the same."""
        if self._path is None:
            return False
        before, self._seen = self._seen, stamp_of(self._path)
        if self._seen != before:
            self._changing_since = self._changing_since or time.monotonic()
            if time.monotonic() - self._changing_since < self._settle_s:
                return True
        self._changing_since = None
        if self._seen != self._read:
            self._read, self.table = self._seen, read_cases(self._path)
        return False


def keep_scanning(
    watch: Watch,
    paths: Sequence[str | Path],
    results: Path,
    cases_file: str | Path | None,
    scan: ScanRound,
    progress: Progress,
    pulse: Pulse,
    pacs: Pacs | None,
) -> None:
    """Scan what arrives until the watch is stopped. A fault is reported once, and the slides are tried again."""
    for path in (*paths, cases_file):
        if path is not None and not Path(path).exists():
            raise InputError(f"{path} does not exist, so it cannot be watched.")
    inbox = Inbox(paths, results, watch.settle_s, pacs)
    cases = _WatchedTable(cases_file, watch.settle_s)
    # This checks the results folder, and writes its tables and index.
    scan([], [], None)
    progress.note("Watching for slides. Stop with Ctrl-C.")
    applied: CaseTable | None = None
    faults: set[str] = set()
    while not watch.stop.is_set():
        started = time.monotonic()
        try:
            slides = inbox.settled()
        except UnavailableError as error:
            if str(error) not in faults:
                progress.note(f"Still watching, after this: {error}")
            faults = {str(error)}
            pulse.beat(is_failing=True)
            watch.stop.wait(watch.poll_s)
            continue
        # Looking through a large inbox is kept to a tenth of the time.
        pause_s = max(watch.poll_s, 10 * (time.monotonic() - started))
        is_failing = False
        if not cases.is_being_saved() and (slides or cases.table is not applied):
            earlier_faults, faults = faults, set(cases.table.faults if cases.table else ())
            try:
                rows = scan(slides, inbox.handled(), cases.table)
                # If reporting them fails, as it does on a closed pipe, the slides are done all the same.
                inbox.mark_handled(slides)
                failed = {row.source for row in rows if _pacs_failed(row.cause)}
                inbox.try_again([slide for slide in slides if slide.source in failed], watch.retry_s)
                applied = cases.table
                if rows:
                    watch.on_rows(rows)
            except (InputError, UnavailableError, OSError) as error:
                faults.add(str(error))
                is_failing = True
            for fault in sorted(faults - earlier_faults):
                progress.note(f"Still watching, after this: {fault}")
        pulse.beat(is_failing=is_failing)
        watch.stop.wait(pause_s)


def _pacs_failed(cause: Cause | None) -> bool:
    root = None if cause is None else cause.values.get("because", cause)
    return isinstance(root, Cause) and root.code == "pacs_failed"
