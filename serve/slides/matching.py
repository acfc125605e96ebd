"""Which stored record belongs to each file. A slide is known by its content, whatever its path or name."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.assignment import camelyon17_case
from sentinode.formats.slide import Content
from sentinode.serve.slides.settings import ScanRequest
from sentinode.slides.reading.content import begins_with, hashed_content, is_at, quickhash_of, stamped_content
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.results.stored import StoredSlide


class Match(NamedTuple):
    """A file's record."""

    stored: StoredSlide
    #: What the file holds now, as far as it was read. None if it is out of reach.
    content: Content | None
    #: Whether the record's own file is no longer where the record says.
    has_moved: bool = False
    #: Whether the file is a new version of the record's slide, and is to take its place.
    replaces: bool = False


class Matcher:
    """Gives each file a record of its own, or none if it is a new slide. No two files share one."""

    def __init__(self, records: Sequence[StoredSlide], request: ScanRequest) -> None:
        self._request = request
        self._taken: set[str] = set()
        self._by_source = {stored.result.summary.source: stored for stored in records}
        self._by_key: dict[object, list[StoredSlide]] = defaultdict(list)
        self._sizes: set[int | None] = set()
        for stored in records:
            content = stored.result.content
            if content is not None:
                self._by_key[_key_of(stored, content)].append(stored)
                if stored.result.is_scanned:
                    # Release 0.1.0 kept no size, so None stands for its results.
                    self._sizes.add(content.size_bytes)
        self._stamped = cache(stamped_content)
        self._hashed = cache(hashed_content)
        self._quickhash = cache(quickhash_of)
        self._records_of = cache(self._list_records)

    def match(self, slides: Sequence[FoundSlide]) -> dict[FoundSlide, Match]:
        """The record of each slide that has one.

        The surest test goes first, for every file, so that two files that swapped names keep their own records.
        """
        matches: dict[FoundSlide, Match] = {}
        for find_match in (self._unchanged, self._moved, self._new_version):
            for slide in slides:
                if slide in matches:
                    continue
                match = find_match(slide)
                if match is not None:
                    matches[slide] = match
                    self._taken.add(match.stored.name)
        return matches

    def unmatched_record_at(self, slide: FoundSlide) -> StoredSlide | None:
        """The record that names one of this slide's files, if no file has taken it."""
        for path in (slide.path, *slide.files):
            stored = self._by_source.get(str(path))
            if stored is not None and stored.name not in self._taken:
                return stored
        return None

    def _unchanged(self, slide: FoundSlide) -> Match | None:
        """The result for this path, unless the file is known to have changed."""
        stored = self.unmatched_record_at(slide)
        if stored is None or not stored.result.is_scanned:
            return None
        known = stored.result.content
        assert known is not None
        now = self._stamped(slide)
        if now is None or now.stamp == known.stamp:
            return Match(stored, None)
        now = self._hashed(slide)
        if now is None:
            return Match(stored, None)
        if _key_of(stored, known) in self._keys(slide):
            return Match(stored, now)
        return None

    def _moved(self, slide: FoundSlide) -> Match | None:
        """A record of this content whose file is gone, or of which this file is a copy of the same name."""
        for key in self._keys(slide):
            without_file, by_name = self._records_of(key)
            for stored in (*by_name.get(slide.name, ()), *without_file.values()):
                if stored.name in self._taken:
                    continue
                has_moved = without_file.pop(stored.name, None) is not None
                if stored.result.is_scanned:
                    content = self._hashed(slide) if has_moved else None
                    return Match(stored, content, has_moved)
                if has_moved and self.unmatched_record_at(slide) is None:
                    return Match(stored, self._stamped(slide), has_moved)
        return None

    def _new_version(self, slide: FoundSlide) -> Match | None:
        """The record for this path, if the file is a later state of its slide or nothing could be mixed up."""
        stored = self.unmatched_record_at(slide)
        if stored is None:
            return None
        result = stored.result
        now = self._stamped(slide)
        # A table gave the case to one file. Another file at the same path may be another patient's.
        case_is_safe = result.summary.case is None or camelyon17_case(slide.name) is not None
        if not result.is_scanned:
            is_unchanged = now is None or result.content is None or now.size_bytes == result.content.size_bytes
            return Match(stored, now) if is_unchanged or case_is_safe else None
        # With other settings, `overwrite` was given for their sake, and is no word on a changed file.
        was_asked_for = self._request.overwrite and result.settings == self._request.settings and case_is_safe
        if was_asked_for or self._is_completed(slide, stored):
            return Match(stored, None, replaces=True)
        return None

    def _is_completed(self, slide: FoundSlide, stored: StoredSlide) -> bool:
        """Whether the file is the record's slide, now that a copy has finished or been repaired."""
        known = stored.result.content
        now = self._hashed(slide)
        if known is None or now is None or not known.hashes:
            return False
        was_damaged = "unreadable" in stored.result.missed_mm2 and not stored.result.lesions
        if was_damaged and now.size_bytes == known.size_bytes:
            return True
        if len(known.hashes) == 1:
            return any(begins_with(file, known) for file in slide.files)
        unchanged_files = len(set(known.hashes) & set(now.hashes))
        return unchanged_files >= len(known.hashes) / 2

    def _keys(self, slide: FoundSlide) -> list[object]:
        """What the file's records could be filed under. It is read only if a result has its size."""
        now = self._stamped(slide)
        if now is None:
            return []
        keys: list[object] = []
        identified = self._hashed(slide) if now.size_bytes in self._sizes else None
        if identified is not None:
            keys.append(identified.hashes)
        if None in self._sizes:
            keys += [self._quickhash(slide), now.stamp]
        return [*keys, (now.size_bytes, now.modified_ns)]

    def _list_records(self, key: object) -> tuple[dict[str, StoredSlide], dict[str, list[StoredSlide]]]:
        """The free records of one content: those whose file is gone, by name; and all, by their files' names."""
        without_file: dict[str, StoredSlide] = {}
        by_name: dict[str, list[StoredSlide]] = defaultdict(list)
        for stored in self._by_key.get(key, ()):
            if stored.name not in self._taken:
                by_name[stored.result.file_name].append(stored)
                if _is_gone(stored):
                    without_file[stored.name] = stored
        return without_file, by_name


def _key_of(stored: StoredSlide, content: Content) -> object:
    """What a record is filed under. A slide that was never scanned has no hashes, but keeps its size and time."""
    if not stored.result.is_scanned:
        return content.size_bytes, content.modified_ns
    return content.hashes or content.quickhash or content.stamp


def _is_gone(stored: StoredSlide) -> bool:
    source = Path(stored.result.summary.source)
    content = stored.result.content
    assert content is not None
    return not is_at(source, content)
