"""Following a folder of results while a scan adds to it."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sentinode.cases.listing import ListedSlide, list_slide
from sentinode.cases.reviewed_case import CaseKey
from sentinode.errors import InputError
from sentinode.formats.slide import SlideBatch, SlideResult
from sentinode.slides.results.stored import Stamp, StoredSlide, awaited_rows, earlier_slides, stamp_of


def may_be_slide(name: str) -> bool:
    """Whether something of this name in a folder of results could be a slide's folder."""
    return not name.startswith(".") and name != "lost+found"


class ResultsFolder:
    """The slides' records, each read again only when its file has changed. Threads need a lock, except for `stamps`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        #: Without their spots, which are most of a record's size.
        self.slides: dict[str, StoredSlide] = {}
        self.suspicious_spots: dict[str, int] = {}
        self.cases: dict[CaseKey, set[str]] = defaultdict(set)
        #: The cases whose slides have changed. Whoever deals with them empties it.
        self.changed: set[CaseKey] = set()
        self._stamps: dict[str, Stamp] = {}
        self._batch_stamp: Stamp | None = None
        #: The slides that have a row but no folder.
        self._folderless: set[str] = set()

    def stamps(self, names: Iterable[str] | None = None) -> dict[str, Stamp | None]:
        """The stamps of these slides' records, or of all that are in the folder or were."""
        if names is None:
            try:
                names = {*os.listdir(self.path), *list(self._stamps)}  # noqa: PTH208 - only the names are needed
            except OSError as error:
                raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None
        return {name: stamp_of(f"{self.path}/{name}/{SlideResult.FILE}") for name in names if may_be_slide(name)}

    def update(self, stamps: dict[str, Stamp | None]) -> None:
        """Read the records whose stamps have changed."""
        for name, stamp in stamps.items():
            if stamp == self._stamps.get(name):
                continue
            self._folderless.discard(name)
            if stamp is None:
                del self._stamps[name]
                self._remove(name)
            else:
                self._stamps[name] = stamp
                self._add(name, self._read(name))
        batch_stamp = stamp_of(self.path / SlideBatch.FILE)
        if self.changed or batch_stamp != self._batch_stamp:
            self._update_folderless()
            self._batch_stamp = batch_stamp

    def _read(self, name: str) -> ListedSlide:
        """A slide whose record has become unreadable stays in the case that it was in."""
        listed = list_slide(self.path / name)
        if not (listed.stored.is_stand_in and name in self.slides):
            return listed
        known = self.slides[name].result.summary
        result = listed.stored.result.with_row(case=known.case, node=known.node)
        return listed._replace(stored=replace(listed.stored, result=result))

    def _update_folderless(self) -> None:
        """A slide that a case still waits for keeps the case from being taken for complete."""
        slides = {slide.name: slide for slide in earlier_slides(self.path)}
        rows = [self.slides[name].result.summary for name in self._stamps]
        for row in awaited_rows(self.path, rows):
            slides[row.slide] = StoredSlide(self.path / row.slide, SlideResult(summary=row, file_name=row.slide))
        slides = {name: slide for name, slide in slides.items() if name not in self._stamps}

        for name in self._folderless - set(slides):
            self._remove(name)
        for name, slide in slides.items():
            if slide != self.slides.get(name):
                self._add(name, ListedSlide(slide, suspicious_spots=0))
        self._folderless = set(slides)

    def _add(self, name: str, listed: ListedSlide) -> None:
        """It replaces any slide of that name in one step, since tiles are served with no lock."""
        self._leave_case(name)
        self.slides[name] = listed.stored
        self.suspicious_spots[name] = listed.suspicious_spots
        key = CaseKey.of(listed.stored.result.summary)
        self.cases[key].add(name)
        self.changed.add(key)

    def _remove(self, name: str) -> None:
        self._leave_case(name)
        self.slides.pop(name, None)

    def _leave_case(self, name: str) -> None:
        if name not in self.slides:
            return
        key = CaseKey.of(self.slides[name].result.summary)
        self.cases[key].discard(name)
        if not self.cases[key]:
            del self.cases[key]
        self.changed.add(key)
