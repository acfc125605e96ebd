"""Reading a slide's record for the worklist. Spots are most of a record, and the worklist only counts them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict, ValidationError, with_config

from sentinode.cases.reviewed_slide import count_suspicious
from sentinode.formats.slide import SlideResult
from sentinode.slides.results.stored import StoredSlide, read_slide

#: A record with a few hundred lesions fits.
_MAX_QUICK_BYTES = 128 << 10


class ListedSlide(NamedTuple):
    """A slide without its spots, and how many of them are suspicious."""

    stored: StoredSlide
    suspicious_spots: int


@with_config(ConfigDict(extra="ignore"))
@dataclass(slots=True)
class _SpotKind:
    kind: str


class _ResultWithSpotKinds(SlideResult):
    spots: tuple[_SpotKind, ...] = ()  # type: ignore[assignment]


def list_slide(folder: Path) -> ListedSlide:
    """The slide whose results are in `folder`, as `read_slide` gives it but for its spots."""
    stored = _read_quickly(folder) or read_slide(folder)
    without_spots = stored.result.model_copy(update={"spots": ()})
    return ListedSlide(replace(stored, result=without_spots), count_suspicious(stored.result.spots))


def _read_quickly(folder: Path) -> StoredSlide | None:
    """None for a record that is long, damaged or of another format version, or whose folder has been renamed."""
    try:
        with (folder / SlideResult.FILE).open("rb") as file:
            result = _ResultWithSpotKinds.model_validate_json(file.read(_MAX_QUICK_BYTES))
    except (OSError, ValidationError):
        return None
    if result.format_version != SlideResult.newest_version() or result.summary.slide != folder.name:
        return None
    return StoredSlide(folder, result)
