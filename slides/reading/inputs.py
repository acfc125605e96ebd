"""From the paths that a user names to slides: each real file or series once."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sentinode.data.layouts.files import walk
from sentinode.errors import InputError, local_path, some
from sentinode.formats.slide import HEAT_MAP, OVERVIEW, SlideResult
from sentinode.progress import SILENT, Progress
from sentinode.slides.reading.pacs.server import Series
from sentinode.slides.reading.readers import (
    DICOM_SUFFIXES,
    FLAT_SUFFIXES,
    HEAD_BYTES,
    PACKED_SUFFIXES,
    PYRAMID_SUFFIXES,
    UNSUPPORTED_FORMATS,
    is_dicom,
    is_tiff,
)
from sentinode.slides.reading.readers.dicom.series import (
    Identifiers,
    SeriesInFolder,
    identifiers_of,
    list_series,
    may_be_dicom,
    read_instance,
    series_beside,
    series_of,
)

_SUFFIXES = (*PYRAMID_SUFFIXES, *UNSUPPORTED_FORMATS, *FLAT_SUFFIXES, *DICOM_SUFFIXES)
_SUFFIX = re.compile(r"(\.ome)?(" + "|".join(map(re.escape, _SUFFIXES)) + ")$", re.IGNORECASE)
# Scanners leave these beside their slides. A label shows a patient's name, and must not reach a report.
_PHOTOGRAPH = re.compile(r"(^|[\W_])(label|macro|overview|preview|thumb|thumbnail)$", re.IGNORECASE)
# What scanners and archives call a series' files: 0, IM000001, level_2, or a UID.
_EXPORTED_NAME = re.compile(r"(i|im|img|image|dcm|instance|level|volume)?[\d._-]*", re.IGNORECASE)
# Compressed whole, a slide cannot be read in place. It counts as one, so that it gets a refused row.
_PACKED = tuple(suffix + packing for suffix in (*PYRAMID_SUFFIXES, ".dcm") for packing in PACKED_SUFFIXES)
_MAX_INDEX_BYTES = 1 << 20


@dataclass(frozen=True)
class FoundSlide:
    """Something that could be a slide. Opening it tells."""

    #: What `Slide` opens: for a DICOM series, its finest level. It is absolute, and its links are not resolved.
    path: Path
    #: What people call it. It is not yet unique, or safe as a folder's name.
    name: str
    #: Every file that makes up the slide, in a stable order.
    files: tuple[Path, ...]
    #: For a slide on a PACS. It has no files, and its path is its address.
    series: Series | None = None

    @classmethod
    def on_pacs(cls, series: Series) -> "FoundSlide":
        """The slide that a PACS lists."""
        return cls(Path(series.address), series.name, (), series)

    @property
    def source(self) -> str:
        """Where its result says that it is."""
        return str(self.path) if self.series is None else self.series.address

    @property
    def identifiers(self) -> Identifiers:
        """Whose slide its file says it is. The slide is not opened."""
        return identifiers_of(self.path) if self.series is None else self.series.identifiers


def find_slides(
    paths: str | Path | Sequence[str | Path], progress: Progress = SILENT, *, exclude: Path | None = None
) -> list[FoundSlide]:
    """Each slide once. A folder is searched. A named file always counts, so that a wrong one gets a refused row.

    `exclude` is the results folder. The pictures in its subfolders are our own.
    """
    by_target: dict[str, FoundSlide] = {}
    real_folders: dict[Path, str] = {}
    for named_path in list_of_paths(paths):
        path = Path(os.path.abspath(local_path(named_path)))  # noqa: PTH100 - keeps links' names
        is_folder = os.path.isdir(path) and path.suffix != ".zarr"  # noqa: PTH112 - a Path raises if it may not look
        slides = _slides_under(path, exclude, progress) if is_folder else [_named_slide(path)]
        for slide in slides:
            target = _real_path(slide.path, real_folders)
            # The file's own name outranks a link's.
            if target not in by_target or target == str(slide.path):
                by_target[target] = slide
    return list(by_target.values())


def find_some_slides(
    paths: str | Path | Sequence[str | Path], progress: Progress, *, exclude: Path | None = None
) -> list[FoundSlide]:
    """As `find_slides`, but it raises if there is none."""
    slides = find_slides(paths, progress, exclude=exclude)
    if not slides:
        raise InputError(
            f"No slide was found in {some(list_of_paths(paths))}. Name slide files, or a folder that has them."
        )
    return slides


def slide_name(file_name: str) -> str:
    """What people call the slide in this file: `node` for node.ome.tif. Accents are composed."""
    return unicodedata.normalize("NFC", _SUFFIX.sub("", file_name))


def folded(name: str) -> str:
    """The name as file systems that ignore case and the spelling of accents see it."""
    return unicodedata.normalize("NFC", name).casefold()


def list_of_paths(paths: str | Path | Sequence[str | Path]) -> list[str | Path]:
    """One path, or several, as a list."""
    return [paths] if isinstance(paths, str | Path) else list(paths)


def _real_path(path: Path, real_folders: dict[Path, str]) -> str:
    """`os.path.realpath`, with each folder resolved only once."""
    if os.path.islink(path):  # noqa: PTH114 - a Path raises if it may not look
        return os.path.realpath(path)
    folder = path.parent
    if folder not in real_folders:
        real_folders[folder] = os.path.realpath(folder)
    return os.path.join(real_folders[folder], path.name)  # noqa: PTH118 - a Path for each file slows listing


def _named_slide(path: Path) -> FoundSlide:
    instance = None if path.name.lower().endswith(PYRAMID_SUFFIXES) else read_instance(path)
    if instance is not None and instance.is_microscopy:
        with suppress(OSError):
            return _series_slide(series_of(path), series_beside(path))
    return _file_slide(path)


def _series_slide(files: tuple[Path, ...], folder: SeriesInFolder) -> FoundSlide:
    finest = files[0]
    has_own_name = len(files) == 1 and not _EXPORTED_NAME.fullmatch(slide_name(finest.name))
    name = finest.parent.name if folder.holds_one_slide and not has_own_name else finest.name
    return FoundSlide(finest, slide_name(name), files)


def _file_slide(path: Path) -> FoundSlide:
    return FoundSlide(path, slide_name(path.name), (path, *_parts_of(path)))


def _parts_of(path: Path) -> list[Path]:
    """The other files of a format that is spread over several."""
    suffix = path.suffix.lower()
    with suppress(OSError):
        if suffix == ".mrxs":
            return sorted(part for part in path.with_suffix("").iterdir() if part.suffix.lower() in (".dat", ".ini"))
        if suffix in (".vms", ".vmu") and path.is_file():
            # Hamamatsu's index has lines such as ImageFile(1,0)=node(1,0).jpg.
            with path.open("rb") as file:
                values = re.findall(rb"^\w*(?:File|Image)[^=\n]*=([^/\r\n]+)", file.read(_MAX_INDEX_BYTES), re.M)
            return sorted({path.parent / os.fsdecode(value.strip()) for value in values})
    return []


def _slides_under(root: Path, results: Path | None, progress: Progress) -> Iterator[FoundSlide]:
    results_prefix = os.path.realpath(results) + os.sep if results else None
    if results_prefix and (os.path.realpath(root) + os.sep).startswith(results_prefix):
        # The user keeps slides among the results, so only pictures with our names are ours.
        results_prefix = None
    # The files that belong to a slide which another file stands for.
    parts: set[Path] = set()
    photographs = []
    for listing in walk(root, enter=lambda folder: not folder.endswith(".zarr")):
        folder = listing.folder
        if listing.error is not None:
            yield FoundSlide(folder, folder.name, (folder,))
            continue
        slides = _slides_among(folder, listing.files)
        parts.update(part for slide in slides for part in slide.files[1:])
        has_pyramids = any(not _is_flat(slide) for slide in slides)
        for slide in slides:
            if slide.path in parts:
                continue
            if not _is_flat(slide):
                yield slide
            elif _is_result(slide.path, results_prefix):
                continue
            elif has_pyramids and _PHOTOGRAPH.search(slide.name):
                photographs.append(slide.path)
            else:
                yield slide
    if photographs:
        progress.note(f"Left out {len(photographs)} labels or overviews beside slides, such as {photographs[0]}.")


def _slides_among(folder: Path, files: list[os.DirEntry[str]]) -> list[FoundSlide]:
    """The slides directly in a folder, by name."""
    slides = []
    maybe_dicom = []
    for entry in files:
        if may_be_dicom(entry.name):
            maybe_dicom.append(folder / entry.name)
        elif entry.name.lower().endswith(_SUFFIXES + _PACKED):
            slides.append(_file_slide(folder / entry.name))
    if maybe_dicom:
        listed = list_series(folder, files)
        slides += [_series_slide(series, listed) for series in listed.series.values()]
        slides += [_file_slide(path) for path in maybe_dicom if not listed.instances[path] and _could_be_slide(path)]
    return sorted(slides, key=lambda slide: slide.path.name)


def _could_be_slide(path: Path) -> bool:
    """For a file whose name says little, and which is not sound DICOM."""
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    try:
        if not path.is_file():
            # A link to nothing may be a lost mount. A link to itself raises.
            return path.is_symlink() and not path.resolve().exists()
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except PermissionError:
        return True
    except (OSError, RuntimeError):
        return False
    return is_dicom(head) or is_tiff(head)


def _is_flat(slide: FoundSlide) -> bool:
    return slide.path.name.lower().endswith(FLAT_SUFFIXES)


def _is_result(picture: Path, results_prefix: str | None) -> bool:
    """Whether a scan drew this picture, for these results or for earlier ones."""
    # A result that was replaced lies in a subfolder of the slide's.
    if picture.name in (HEAT_MAP, OVERVIEW) and any(map(SlideResult.is_in, picture.parents[:2])):
        return True
    return results_prefix is not None and os.path.realpath(picture.parent).startswith(results_prefix)
