"""Which stored record belongs to each file. A slide is known by its content, whatever its path or name."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.assigning.sources import Sources
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.records import content_key
from sentinode.formats.slide import Content, SlideResult
from sentinode.serve.slides.settings import ScanRequest
from sentinode.slides.reading.content import begins_with, hashed_content, is_at, quickhash_of, stamped_content
from sentinode.slides.reading.inputs import FoundSlide

#: Different slides' files may begin with the same bytes, but not with this many.
_TELLING_BYTES = 512


class Match(NamedTuple):
    """A file's record."""

    name: str
    #: What the file holds now, as far as it was read. None if the record has that already, or it is out of reach.
    content: Content | None = None
    #: Whether the record's own file is no longer where the record says.
    has_moved: bool = False
    #: Whether the file is a new version of the record's slide, and is to take its place.
    replaces: bool = False


class Matcher:
    """Gives each file a record of its own, or none if it is a new slide. No two files share one."""

    def __init__(self, books: Books, sources: Sources, request: ScanRequest) -> None:
        self._books = books
        self._records = books.records
        self._sources = sources
        self._request = request
        self._taken: set[str] = set()
        self._stamped = cache(stamped_content)
        self._hashed = cache(hashed_content)
        self._quickhash = cache(quickhash_of)

    def match(self, slides: Sequence[FoundSlide]) -> dict[FoundSlide, Match]:
        """The record of each slide that has one.

        The surest test goes first, for every file, so that two files that swapped names keep their own records.
        """
        matches: dict[FoundSlide, Match] = {}
        files = [slide for slide in slides if slide.series is None]
        on_pacs = [slide for slide in slides if slide.series is not None]
        tests = [
            (self._same_series, on_pacs),
            (self._unchanged, files),
            (self._moved, files),
            (self._new_version, files),
        ]
        for find_match, candidates in tests:
            for slide in candidates:
                if slide in matches:
                    continue
                match = find_match(slide)
                if match is not None:
                    matches[slide] = match
                    self._taken.add(match.name)
        return matches

    def unmatched_record_at(self, slide: FoundSlide) -> str | None:
        """The record that names one of this slide's files, if no file has taken it."""
        for path in (slide.source, *slide.files):
            for name in self._records.named("source", path):
                if name not in self._taken:
                    return name
        return None

    def _same_series(self, slide: FoundSlide) -> Match | None:
        """A series' UID is never another slide's. Its result gives way once more of the series has come."""
        name = self.unmatched_record_at(slide)
        if name is None:
            return None
        assert slide.series is not None
        known = self._known(name)
        if known.result_id is None or known.content is None:
            return Match(name, slide.series.content)
        return Match(name, replaces=slide.series.instance_count > (known.content.instances or 0))

    def _unchanged(self, slide: FoundSlide) -> Match | None:
        """The result for this path, unless the file is known to have changed."""
        name = self.unmatched_record_at(slide)
        if name is None:
            return None
        known = self._known(name)
        if known.result_id is None or known.content is None:
            return None
        now = self._stamped(slide)
        if now is None or now.stamp == known.content.stamp or self._hashed(slide) is None:
            return Match(name)
        return Match(name, self._hashed(slide)) if content_key(known.content) in self._content_keys(slide) else None

    def _moved(self, slide: FoundSlide) -> Match | None:
        """A record of this content whose file is gone, or of which this file is a copy of the same name."""
        results = [self._known(name) for name in self._with_same_content(slide) if name not in self._taken]
        for known in sorted(results, key=lambda known: known.file_name != slide.name):
            name = known.summary.slide
            assert known.content is not None
            has_moved = not is_at(Path(known.summary.source), known.content)
            if known.result_id is None:
                if has_moved and self.unmatched_record_at(slide) is None:
                    return Match(name, self._stamped(slide), has_moved)
            elif has_moved:
                return Match(name, self._hashed(slide), has_moved)
            elif known.file_name == slide.name and not self._other_cases(slide, name):
                return Match(name)
        return None

    def _new_version(self, slide: FoundSlide) -> Match | None:
        """The record for this path, if the file is a later state of its slide or nothing could be mixed up."""
        name = self.unmatched_record_at(slide)
        if name is None:
            return None
        member = self._books.roster.member(name)
        assert member is not None
        known = self._known(name)
        now = self._stamped(slide)
        was_read = known.result_id is not None
        if not was_read and known.content is None:
            return Match(name, now)
        if not was_read and (now is None or now.stamp == getattr(known.content, "stamp", None)):
            return Match(name)
        if self._other_cases(slide, name):
            # Only its own bytes can show that it is the same slide. Its case is then disputed, like any other's.
            is_same = _length_copied(known) >= _TELLING_BYTES and self._has_grown(slide, known)
            return Match(name, None if was_read else now, replaces=was_read) if is_same else None
        if not was_read:
            # Its case has had no slide for it yet, so it takes any file that is said to be that slide.
            is_listed = member.place is None or bool(self._sources.cases_for(self._books, slide, member))
            is_same_size = now is not None and known.content is not None and now.size_bytes == known.content.size_bytes
            return Match(name, now) if is_listed or is_same_size or self._has_grown(slide, known) else None

        result = self._records.read(name).result
        # A table or a person gave the case to one file. Another file at the same path may be another patient's.
        is_named_by_file = member.source in (None, "pattern", "dicom", "camelyon17")
        # With other settings, `overwrite` was given for their sake, and is no word on a changed file.
        was_asked_for = self._request.overwrite and result.settings == self._request.settings and is_named_by_file
        if was_asked_for or self._has_grown(slide, known) or self._is_repaired(slide, result):
            return Match(name, replaces=True)
        return None

    def _other_cases(self, slide: FoundSlide, name: str) -> set[str]:
        """The cases that the file is said to be of, apart from the record's."""
        member = self._books.roster.member(name)
        if member is None or member.place is None:
            return set()
        return self._sources.cases_for(self._books, slide, member) - {member.key.id}

    def _has_grown(self, slide: FoundSlide, known: SlideResult) -> bool:
        """Whether the file is the record's slide, now that more of a copy has come."""
        now = self._hashed(slide)
        if known.content is None or now is None or not known.content.hashes:
            return False
        hashes = known.content.hashes
        if len(hashes) == 1:
            return any(begins_with(file, known.content) for file in slide.files)
        return len(set(hashes) & set(now.hashes)) >= len(hashes) / 2

    def _is_repaired(self, slide: FoundSlide, result: SlideResult) -> bool:
        """Only its size tells, so no lesion is given up for it."""
        now = self._stamped(slide)
        was_damaged = "unreadable" in result.missed_mm2 and not result.lesions
        return was_damaged and now is not None and now.size_bytes == getattr(result.content, "size_bytes", None)

    def _with_same_content(self, slide: FoundSlide) -> Iterator[str]:
        now = self._stamped(slide)
        if now is not None:
            for key in self._content_keys(slide):
                yield from self._records.named("content", key)
            yield from self._records.named("unread", (now.size_bytes, now.modified_ns))

    def _content_keys(self, slide: FoundSlide) -> list[str | None]:
        """What the file's results could be filed under. It is read only if a result has its size, or has none."""
        now = self._stamped(slide)
        if now is None:
            return []
        hashed = self._hashed(slide) if self._records.has("size", now.size_bytes) else None
        keys = [] if hashed is None else [hashed.sha256]
        return [*keys, self._quickhash(slide), now.stamp] if self._records.has("size", None) else keys

    def _known(self, name: str) -> SlideResult:
        known = self._records.last_known(name)
        assert known is not None
        return known


def _length_copied(known: SlideResult) -> int:
    """How many bytes of a record's file had come."""
    if known.content is None:
        return 0
    length, _ = known.content.before_zeros or (known.content.size_bytes, None)
    return length or 0
