"""From the paths that a user names to slides."""

import os
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import openslide

from sentinode.data.files import find_images
from sentinode.data.sources import SLIDE_SUFFIXES
from sentinode.progress import SILENT, Progress

# OpenSlide reads only some of these. The others are listed so as to be refused aloud.
_OTHER_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".qptiff", ".avs", ".isyntax", ".vsi", ".kfb", ".sdpc")


@dataclass(frozen=True)
class FoundSlide:
    """Something that could be a slide. Opening it tells."""

    #: What `Slide` opens. It is absolute, and its links are not resolved.
    path: Path
    #: What people call it. It is not yet unique, or safe as a folder's name.
    name: str
    #: Every file that makes up the slide, in a stable order.
    files: tuple[Path, ...]


def find_slides(
    paths: str | Path | Sequence[str | Path], progress: Progress = SILENT, *, exclude: Path | None = None
) -> list[FoundSlide]:
    """Each slide once. A file is taken as it is, so that a wrong one is refused aloud; a folder is searched."""
    named = [paths] if isinstance(paths, str | Path) else paths
    files: list[Path] = []
    for path in (Path(os.path.abspath(path)) for path in named):  # noqa: PTH100 - keeps links' names
        files += _slides_in(path) if path.is_dir() else [path]
    if exclude:
        files = [path for path in files if not path.resolve().is_relative_to(exclude.resolve())]
    return [FoundSlide(path, path.stem.removesuffix(".ome"), (path,)) for path in dict.fromkeys(files)]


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
