"""From the paths that a user names to slides, each with a name that is safe as a folder's."""

import os
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import openslide

from sentinode.data.files import find_images, ids_of
from sentinode.data.sources import SLIDE_SUFFIXES
from sentinode.errors import InputError, some
from sentinode.formats.slide import INDEX, LESIONS, TABLE, WINDOWS, SlideBatch

# A slide's name is also that of its folder, and of a CSV file in it.
_TAKEN = (TABLE, INDEX, SlideBatch.FILE, Path(WINDOWS).stem, Path(LESIONS).stem)
_MAX_NAME_BYTES = 200
# OpenSlide reads only some of these. The others are listed so as to be refused aloud.
_OTHER_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".qptiff", ".avs", ".isyntax", ".vsi", ".kfb", ".sdpc")


def find_slides(paths: Sequence[str | Path]) -> dict[str, Path]:
    """The slides by name. A file is taken as it is, so that a wrong one is refused aloud; a folder is searched."""
    files: list[Path] = []
    for path in (Path(os.path.abspath(path)) for path in paths):  # noqa: PTH100 - keeps links' names
        files += _slides_in(path) if path.is_dir() else [path]
    if not (files := list(dict.fromkeys(files))):
        raise InputError(f"No slide was found in {some(paths)}. Name slide files, or a folder that has them.")
    slides, taken = {}, set(_TAKEN)
    for path, label in zip(files, ids_of([str(path) for path in files]), strict=True):
        stem = label.replace("/", "-").lstrip(".").encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
        names = (f"{stem or 'slide'}{f'-{number}' if number > 1 else ''}" for number in count(1))
        name = next(name for name in names if folded(name) not in taken)
        taken.add(folded(name))
        slides[name] = path
    return slides


def folded(name: str) -> str:
    """The name as file systems that ignore case and the spelling of accents see it."""
    return unicodedata.normalize("NFC", name).casefold()


def _slides_in(folder: Path) -> list[Path]:
    by_series: dict[object, Path] = {}
    for name in find_images(folder, also=_OTHER_SUFFIXES):
        if name.lower().endswith(SLIDE_SUFFIXES + _OTHER_SUFFIXES):
            by_series.setdefault(_series(Path(name)), Path(name))
    return list(by_series.values())


def _series(path: Path) -> object:
    """Each level of a DICOM slide is a file, and any of them opens the whole."""
    if path.suffix.lower() == ".dcm":
        with suppress(openslide.OpenSlideError, UnicodeError), openslide.OpenSlide(path) as slide:
            return path.parent, slide.properties.get("dicom.SeriesInstanceUID", path.name)
    return path
