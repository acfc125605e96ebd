"""The results and the decisions together, kept up to date for the threads that answer requests."""

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sentinode.cases.actions import Action, entry_for
from sentinode.cases.entries import Entry
from sentinode.cases.folder import ResultsFolder, may_be_slide
from sentinode.cases.log import FILE, DecisionLog
from sentinode.cases.reviewed_case import CaseKey, CaseReview
from sentinode.cases.reviewed_slide import SlideReview, count_suspicious
from sentinode.causes import cause_of
from sentinode.errors import InputError, SentinodeError, local_path
from sentinode.formats.slide import SlideBatch, SlideResult, Spot
from sentinode.review.worklist import WorklistRow, worklist_row
from sentinode.slides.reading.inputs import folded
from sentinode.slides.results.stored import StoredSlide, read_slide

#: How many slides keep their spots and outlines in memory.
_SLIDES_IN_USE = 48
_REFRESH_EVERY_S = 1.0
_MAX_WAIT_S = 10.0


class NotFoundError(SentinodeError):
    """The results have no such case, slide or picture."""


class Workstation:
    """A folder of results under review. Threads may share it."""

    def __init__(self, results: Path) -> None:
        _check_is_results(results)
        self._lock = threading.RLock()
        self._folder = ResultsFolder(results)
        self._log = DecisionLog(results)
        self._rows: dict[CaseKey, WorklistRow] = {}
        #: The last entry that the rows have taken in.
        self._last_entry: Entry | None = None
        #: By name, least recently used first: the slide as the folder lists it, and with all its record.
        self._in_use: OrderedDict[str, tuple[StoredSlide, StoredSlide]] = OrderedDict()
        #: Why the folder could not be followed, the last time that it was tried.
        self.problem: str | None = None
        self.refresh()

    def refresh(self) -> None:
        """Look through the whole folder for results that have come, changed or gone."""
        stamps = self._folder.stamps()
        with self._lock:
            self._log.catch_up()
            self._folder.update(stamps)
            self._update_rows()

    def follow(self, stopping: threading.Event) -> None:
        """Refresh every second until `stopping` is set; less often where that would take over a tenth of the time."""
        wait_s = _REFRESH_EVERY_S
        while not stopping.wait(wait_s):
            started = time.monotonic()
            try:
                self.refresh()
                self.problem = None
            except (SentinodeError, OSError) as error:
                self.problem = cause_of(error).for_page()
            spent_s = time.monotonic() - started
            wait_s = max(_REFRESH_EVERY_S, min(10 * spent_s, _MAX_WAIT_S))

    def worklist(self) -> list[WorklistRow]:
        """A row for each case, and for each slide that has no case."""
        with self._lock:
            self._log.catch_up()
            self._update_rows()
            return list(self._rows.values())

    def case(self, case: str | None, slide: str | None) -> CaseReview:
        """The case of this name, or else the one that this slide is in, as it stands now."""
        with self._lock:
            self._log.catch_up()
            return self._current_case(case, slide)

    def slide(self, name: str) -> SlideReview:
        """A slide as it stands now."""
        return self.case(None, name).slide(name)

    def cases(self, *, with_spots: bool) -> Iterator[CaseReview]:
        """Every case, in the order of their names. With spots, each record is read again."""
        self.refresh()
        with self._lock:
            keys = sorted(self._folder.cases, key=lambda key: _natural_order(key.name))
        for key in keys:
            with self._lock:
                if key not in self._folder.cases:
                    continue
                case = self._review(key, with_spots=with_spots)
            yield case

    def entries(self) -> list[Entry]:
        """The whole log."""
        with self._lock:
            self._log.catch_up()
            return list(self._log.entries)

    def stored(self, name: str) -> StoredSlide:
        """A slide's result, less its spots. It takes no lock, so tiles never wait for a decision to be saved."""
        stored = self._folder.slides.get(name)
        if stored is None:
            raise NotFoundError("The results have no slide of that name.")
        return stored

    def record(self, action: Action) -> Entry:
        """Save what a reviewer did. Once this returns, it is on the disk."""
        if action.kind == "sign_off":
            # A slide may have joined the case within the last second.
            self.refresh()

        def make_entry(number: int) -> Entry:
            return entry_for(action, self._current_case(action.case, action.slide), number)

        with self._lock:
            return self._log.add(action.key, make_entry)

    def _current_case(self, case: str | None, slide: str | None) -> CaseReview:
        names = self._folder.cases[self._key(case, slide)]
        self._folder.update(self._folder.stamps(names))
        return self._review(self._key(case, slide), with_spots=True)

    def _key(self, case: str | None, slide: str | None) -> CaseKey:
        key = CaseKey(case, slide=None)
        if case is None:
            key = CaseKey.of(self.stored(slide or "").result.summary)
        if key not in self._folder.cases:
            raise NotFoundError("The results have no case of that name.")
        return key

    def _review(self, key: CaseKey, *, with_spots: bool) -> CaseReview:
        results = [self._folder.slides[name] for name in self._folder.cases[key]]
        results.sort(key=lambda stored: (_natural_order(stored.result.summary.node or ""), _natural_order(stored.name)))
        slides = [self._slide_review(stored, with_spots) for stored in results]
        entries = slides[0].entries if key.case is None else list(self._log.by_case.get(key.case, ()))
        return CaseReview(key, slides, entries)

    def _slide_review(self, listed: StoredSlide, with_spots: bool) -> SlideReview:
        if not (with_spots and listed.result.is_scanned):
            return SlideReview(listed, self._entries_about(listed), (), self._folder.suspicious_spots[listed.name])
        stored = self._whole(listed)
        spots: Sequence[Spot] = ()
        # Release 0.1.0's spots are found in its scores. If those are damaged, the viewer says so.
        with suppress(InputError):
            spots = stored.spots if stored.result.is_scanned else ()
        return SlideReview(stored, self._entries_about(stored), spots, count_suspicious(spots))

    def _whole(self, listed: StoredSlide) -> StoredSlide:
        """The slide with all its record. A `StoredSlide` keeps what it reads, so only the latest few are kept."""
        listed_before, whole = self._in_use.pop(listed.name, (None, None))
        if whole is None or listed_before is not listed:
            whole = read_slide(listed.folder)
        self._in_use[listed.name] = (listed, whole)
        if len(self._in_use) > _SLIDES_IN_USE:
            self._in_use.popitem(last=False)
        return whole

    def _entries_about(self, stored: StoredSlide) -> list[Entry]:
        """Those under its name, and under any that it had before."""
        former_names = {name for name in self._other_names(stored.result) if name not in self._folder.slides}
        entries: list[Entry] = []
        for name in {stored.name, *former_names}:
            entries += self._log.by_slide.get(name, ())
        return sorted(entries, key=lambda entry: entry.number)

    def _other_names(self, result: SlideResult) -> Iterator[str]:
        """Its folder may have been renamed, or a table of cases may have spelled it otherwise while it was awaited."""
        content_sha256 = result.content.sha256 if result.content else None
        for identity in (result.result_id, content_sha256):
            if identity:
                yield from self._log.slide_names.get(identity, ())
        if result.summary.case in self._log.by_case:
            spellings = {folded(result.file_name), folded(Path(result.summary.source).name)}
            for entry in self._log.by_case[result.summary.case]:
                if entry.slide and entry.result_id is None and folded(entry.slide) in spellings:
                    yield entry.slide

    def _update_rows(self) -> None:
        for key in self._folder.changed | self._cases_with_new_entries():
            if key in self._folder.cases:
                self._rows[key] = worklist_row(self._review(key, with_spots=False))
            else:
                self._rows.pop(key, None)
        self._folder.changed.clear()

    def _cases_with_new_entries(self) -> set[CaseKey]:
        entries = self._log.entries
        last_entry = self._last_entry
        self._last_entry = entries[-1] if entries else None
        keys: set[CaseKey] = set()
        for entry in reversed(entries):
            if entry is last_entry:
                return keys
            keys.add(CaseKey(entry.case, None) if entry.case is not None else CaseKey(None, entry.slide))
        # The log is new, or was read again from its start.
        return keys if last_entry is None else set(self._folder.cases)


def _check_is_results(results: Path) -> None:
    """An empty folder will do, since a scan that starts at the same time may not have written yet."""
    remedy = "Name the folder that `sentinode slide` wrote"
    if not local_path(results).is_dir():
        cause = "it is a file" if results.exists() else "it does not exist"
        raise InputError(f"{results} is not a {SlideBatch.KIND}: {cause}. {remedy}.")
    below = [path for path in results.iterdir() if may_be_slide(path.name)]
    is_ours = SlideBatch.is_in(results) or (results / FILE).exists() or any(map(SlideResult.is_in, below))
    if below and not is_ours:
        if SlideResult.is_in(results):
            remedy = "Name the folder above it"
        raise InputError(f"{results} is not a {SlideBatch.KIND}: it has no {SlideBatch.FILE}. {remedy}.")


def _natural_order(name: str) -> str:
    """A key that puts node 2 before node 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
