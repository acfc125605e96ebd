"""Knowing a slide by its bytes, wherever its files lie."""

import hashlib
import os
from pathlib import Path

import xxhash

from sentinode.data.sources import ImageFiles
from sentinode.errors import InputError
from sentinode.formats.slide import Content
from sentinode.slides.reading.inputs import FoundSlide, find_slides
from sentinode.slides.reading.pacs.server import is_on_pacs, series_at

_BLOCK_BYTES = 1 << 20
# Formats pad their last field with fewer zeros than this.
_SECTOR_BYTES = 512


def stamped_content(slide: FoundSlide) -> Content | None:
    """The slide's stamp, size and time, without reading its files. None if they are not there."""
    if slide.series is not None:
        return slide.series.content
    try:
        stats = [file.stat() for file in slide.files]
    except OSError:
        return None
    if not stats or not all(file.is_file() for file in slide.files):
        return None
    return Content(
        stamp=ImageFiles([str(file.resolve()) for file in slide.files]).signature(),
        size_bytes=sum(stat.st_size for stat in stats),
        modified_ns=max(stat.st_mtime_ns for stat in stats),
    )


def content_now(slide: FoundSlide) -> Content | None:
    """As `stamped_content`, but a PACS is asked again."""
    if slide.series is None:
        return stamped_content(slide)
    series = series_at(slide.source)
    return None if series is None else series.content


def hashed_content(slide: FoundSlide) -> Content | None:
    """The slide's content with its hashes, or None if its files cannot be read.

    Every byte counts. A sample would miss a repaired tile, or take one patient's glass for another's.
    """
    content = stamped_content(slide)
    if content is None:
        return None
    try:
        if slide.series is not None:
            return content.model_copy(update={"hashes": _hashes_of_levels(slide.source)})
        hashes = tuple(sorted(map(_hash_of, slide.files)))
        before_zeros = _before_zeros(slide.files[0]) if len(slide.files) == 1 else None
        return content.model_copy(update={"hashes": hashes, "before_zeros": before_zeros})
    except (InputError, OSError):
        return None


def fingerprint_at(path: Path) -> str | None:
    """The `Content.sha256` of the slide whose file this is, or None if it cannot be read."""
    if is_on_pacs(path):
        series = series_at(path)
        return None if series is None else Content(stamp="", hashes=_hashes_of_levels(path)).sha256
    [slide] = find_slides(path)
    content = hashed_content(slide)
    return None if content is None else content.sha256


def _hashes_of_levels(address: str | Path) -> tuple[str, ...]:
    """DICOM never changes an instance, so its UID stands for its bytes."""
    from sentinode.slides.reading.pacs.frames import levels_at

    uids = (level.header.SOPInstanceUID for level in levels_at(address))
    return tuple(sorted(xxhash.xxh3_128_hexdigest(uid.encode()) for uid in uids))


def _hash_of(path: Path) -> str:
    """XXH3, since SHA-256 would take a tenth as long as the whole scan."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _before_zeros(path: Path) -> tuple[int, str] | None:
    """Windows gives a copy its full length at once, and fills it in from the start."""
    with path.open("rb") as file:
        size = length = file.seek(0, os.SEEK_END)
        while length:
            start = file.seek(max(0, length - _BLOCK_BYTES))
            length = start + len(file.read(length - start).rstrip(b"\0"))
            if length > start:
                break
    digest = _hash_of_start(path, length) if size - length >= _SECTOR_BYTES else None
    return None if digest is None else (length, digest)


def _hash_of_start(path: Path, length: int) -> str | None:
    """None if the file is shorter."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while length:
            block = file.read(min(length, _BLOCK_BYTES))
            if not block:
                return None
            digest.update(block)
            length -= len(block)
    return digest.hexdigest()


def begins_with(path: Path, content: Content) -> bool:
    """Whether the file begins with all that had come of the one file that `content` was taken from."""
    length, digest = content.before_zeros or (content.size_bytes or 0, content.hashes[0])
    try:
        return _hash_of_start(path, length) == digest
    except OSError:
        return False


def quickhash_of(slide: FoundSlide) -> str | None:
    """The hash by which release 0.1.0's results know their slides."""
    import openslide

    try:
        with openslide.OpenSlide(slide.path) as handle:
            return handle.properties.get(openslide.PROPERTY_NAME_QUICKHASH1)
    except (openslide.OpenSlideError, OSError, UnicodeError):
        return None


def is_same(slide: FoundSlide, content: Content) -> bool:
    """Whether `slide` is the slide that `content` was taken from."""
    now = stamped_content(slide)
    if now is None:
        return False
    if now.stamp == content.stamp:
        return True
    if content.quickhash:
        return quickhash_of(slide) == content.quickhash
    if now.size_bytes != content.size_bytes:
        return False
    now = hashed_content(slide)
    return now is not None and now.hashes == content.hashes


def is_at(path: Path, content: Content) -> bool:
    """Whether the slide that `content` was taken from lies at `path`. Raises if its PACS cannot be asked."""
    if is_on_pacs(path):
        series = series_at(path)
        return series is not None and (
            series.content.stamp == content.stamp or _hashes_of_levels(path) == content.hashes
        )
    try:
        return path.is_file() and any(is_same(slide, content) for slide in find_slides(path))
    except (InputError, OSError):
        return False
