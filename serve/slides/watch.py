"""Scanning what a scanner drops in a folder, once each file or series has stopped changing."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sentinode.errors import InputError
from sentinode.formats.slide import Summary
from sentinode.progress import SILENT, Progress
from sentinode.serve.slides.cases import Cases, read_cases
from sentinode.serve.slides.content import glance
from sentinode.serve.slides.inputs import FoundSlide, find_slides

ScanBatch = Callable[[Sequence[FoundSlide], Cases | None], list[Summary]]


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


class Inbox:
    """Remembers what each slide's files looked like, and since when."""

    def __init__(self, paths: Sequence[str | Path], results: Path, settle_s: float) -> None:
        self._paths = paths
        self._results = results
        self._settle_s = settle_s
        self._seen: dict[FoundSlide, tuple[str, float]] = {}
        self._handled: dict[FoundSlide, str] = {}

    def settled(self) -> list[FoundSlide]:
        """The slides that have stopped changing, and have not been handled as they are now."""
        seen = {}
        for found in find_slides(self._paths, SILENT, exclude=self._results):
            content = glance(found)
            if content is not None:
                stamp, since = self._seen.get(found, ("", 0.0))
                seen[found] = (stamp, since) if stamp == content.stamp else (content.stamp, time.monotonic())
        self._seen = seen
        self._handled = {found: stamp for found, stamp in self._handled.items() if found in seen}
        deadline = time.monotonic() - self._settle_s
        return [
            found for found, (stamp, since) in seen.items() if since <= deadline and self._handled.get(found) != stamp
        ]

    def forget_handled(self) -> None:
        """Let every slide come up again."""
        self._handled = {}

    def mark_handled(self, slides: Sequence[FoundSlide]) -> None:
        """These come up again only if their files change."""
        self._handled |= {found: self._seen[found][0] for found in slides}


def keep_scanning(
    watch: Watch,
    paths: Sequence[str | Path],
    results: Path,
    cases_file: str | Path | None,
    scan: ScanBatch,
    progress: Progress,
) -> None:
    """Scan what arrives until the watch is stopped. A fault is told once, and the slides are tried again."""
    named = [*paths, *([] if cases_file is None else [cases_file])]
    missing = [path for path in named if not Path(path).exists()]
    if missing:
        raise InputError(f"{missing[0]} does not exist, so it cannot be watched.")
    inbox = Inbox(paths, results, watch.settle_s)
    cases: Cases | None = None
    scan([], None)
    progress.note("Watching for slides. Stop with Ctrl-C.")
    faults: set[str] = set()
    while not watch.stop.is_set():
        started = time.monotonic()
        earlier_cases, earlier_faults, faults = cases, faults, set()
        try:
            # A bad table of cases must not hold up the slides.
            cases = None if cases_file is None else read_cases(cases_file)
        except (InputError, OSError) as error:
            faults.add(str(error))
        if cases != earlier_cases:
            # A corrected row moves a slide to another case only if the slide is among the inputs.
            inbox.forget_handled()
        slides = inbox.settled()
        # Looking through a large inbox is kept to a tenth of the time.
        pause_s = max(watch.poll_s, 10 * (time.monotonic() - started))
        if slides or cases != earlier_cases:
            try:
                watch.on_rows(_scan_with_or_without_cases(scan, slides, cases, faults))
                inbox.mark_handled(slides)
            except (InputError, OSError) as error:
                faults.add(str(error))
        for fault in faults - earlier_faults:
            progress.note(f"Still watching, after this: {fault}")
        watch.stop.wait(pause_s)


def _scan_with_or_without_cases(
    scan: ScanBatch, slides: Sequence[FoundSlide], cases: Cases | None, faults: set[str]
) -> list[Summary]:
    """A new namesake can make the table ambiguous. The slides are then scanned with no case."""
    try:
        return scan(slides, cases)
    except InputError as error:
        faults.add(str(error))
        return scan(slides, None)
