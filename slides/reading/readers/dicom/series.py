"""Which DICOM files of a folder make up one slide. Each level, the label and the overview is a file."""

import os
import struct
import time
import warnings
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sentinode.data.layouts.files import is_clutter
from sentinode.slides.reading.readers import DICOM_SUFFIXES, HEAD_BYTES, PYRAMID_SUFFIXES, is_dicom

if TYPE_CHECKING:
    from pydicom import Dataset

# pydicom warns of each value that bends the standard, and would print patients' details as it does.
warnings.filterwarnings("ignore", module="pydicom")

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
#: What pydicom raises for a header that is damaged. It parses a value only when that is asked for.
BAD_HEADER = (ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError, struct.error, zlib.error)
_LABEL_IN_IMAGE_TAG = 0x00480010
_IDENTIFIERS = ("AccessionNumber", "ContainerIdentifier", "PatientID")
# A folder's time of change is this coarse on some file systems.
_SETTLED_NS = 2_000_000_000
_MAX_REMEMBERED_FOLDERS = 64


class Identifiers(NamedTuple):
    """Whose slide a DICOM header says it is. Each is None where it is absent or empty."""

    accession_number: str | None = None
    container_id: str | None = None
    patient_id: str | None = None


@dataclass(frozen=True)
class Instance:
    """What the start of a DICOM file says of it."""

    series: str
    #: False for a report, a segmentation or another kind of examination.
    is_microscopy: bool
    #: The width of a level. It is 0 for a label or an overview.
    volume_width: int
    identifiers: Identifiers


class SeriesInFolder:
    """A folder's microscopy series. Each lists its finest level first, and its label and overview last."""

    def __init__(self, folder: Path, files: list[os.DirEntry[str]]) -> None:
        self._listed_ns = time.time_ns()
        self._folder_changed_ns = _changed_ns(folder)
        paths = [folder / entry.name for entry in files if may_be_dicom(entry.name)]
        #: None for a file that is not DICOM, or whose header is damaged.
        self.instances = {path: read_instance(path) for path in paths}
        self._unread = [path for path, instance in self.instances.items() if instance is None]
        members = defaultdict(list)
        for path, instance in self.instances.items():
            if instance is not None and instance.is_microscopy:
                members[instance.series].append((-instance.volume_width, path.is_symlink(), path))
        self.series = {}
        for uid, files_of_series in members.items():
            # The widest comes first, and a real file before a link to it.
            ordered = [path for _, _, path in sorted(files_of_series)]
            self.series[uid] = _without_links(ordered)
        has_other_slides = any(entry.name.lower().endswith(PYRAMID_SUFFIXES) for entry in files)
        self.holds_one_slide = len(self.series) == 1 and not has_other_slides

    def is_current(self, folder: Path) -> bool:
        """Whether no file has come, gone or become readable since it was listed."""
        changed_ns = _changed_ns(folder)
        if changed_ns is None or changed_ns != self._folder_changed_ns:
            return False
        if self._listed_ns - changed_ns < _SETTLED_NS:
            return False
        return not any(map(read_instance, self._unread))


_folders: dict[Path, SeriesInFolder] = {}


def list_series(folder: Path, files: list[os.DirEntry[str]]) -> SeriesInFolder:
    """The series among a folder's files. They are remembered, so that opening each does not list it again."""
    if len(_folders) >= _MAX_REMEMBERED_FOLDERS:
        _folders.clear()
    listed = SeriesInFolder(folder, files)
    _folders[folder] = listed
    return listed


def series_beside(path: Path) -> SeriesInFolder:
    """The series in the folder of `path`. Raises `OSError` if that cannot be listed."""
    folder = path.parent
    instance = read_instance(path)
    listed = _folders.get(folder)
    if listed is not None and listed.is_current(folder) and listed.instances.get(path, instance) == instance:
        return listed
    with os.scandir(folder) as entries:
        return list_series(folder, [entry for entry in entries if not is_clutter(entry.name)])


def series_of(path: Path) -> tuple[Path, ...]:
    """The files of the series that `path` belongs to, the finest level first."""
    instance = read_instance(path)
    if instance is not None:
        with suppress(OSError):
            listed = series_beside(path)
            files = listed.series.get(instance.series, ())
            # A file with an unusual suffix is not listed.
            return files if files and path in listed.instances else (path, *files)
    return (path,)


def _changed_ns(folder: Path) -> int | None:
    try:
        return folder.stat().st_mtime_ns
    except OSError:
        return None


def may_be_dicom(name: str) -> bool:
    """An archive names its files `IM000001`, or by a UID, whose last number looks like a suffix."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122 - a Path for each file slows listing
    return suffix in ("", ".dic", ".ima", *DICOM_SUFFIXES) or suffix[1:].isdigit()


def read_instance(path: Path) -> Instance | None:
    """None unless the file is DICOM with a readable header. An unchanged file is not read again."""
    try:
        status = path.stat()
        if not path.is_file():
            return None
        return _read_instance(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


def identifiers_of(path: Path) -> Identifiers:
    """From the start of the file alone. Other formats than DICOM have none."""
    instance = read_instance(path)
    return instance.identifiers if instance else Identifiers()


@lru_cache(maxsize=1 << 17)
def _read_instance(path: Path, *_version: int) -> Instance | None:
    """`_version` only keys the cache."""
    with path.open("rb") as file:
        if not is_dicom(file.read(HEAD_BYTES)):
            return None
        from pydicom.errors import BytesLengthException, InvalidDicomError
        from pydicom.filereader import read_partial

        file.seek(0)
        try:
            header = read_partial(file, stop_when=lambda tag, *_: tag > _LABEL_IN_IMAGE_TAG)
            kind = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
            is_microscopy = kind == WHOLE_SLIDE_CLASS or header.get("Modality") in ("SM", "GM")
            if not is_microscopy:
                return Instance("", False, 0, Identifiers())
            width = int(header.get("TotalPixelMatrixColumns") or 0) if is_volume(header) else 0
            identifiers = (str(header.get(name) or "").strip() or None for name in _IDENTIFIERS)
            return Instance(str(header.SeriesInstanceUID), True, width, Identifiers(*identifiers))
        except (*BAD_HEADER, BytesLengthException, InvalidDicomError):
            return None


def is_volume(header: "Dataset") -> bool:
    """Whether an instance is a level of the scan, and not a photograph of the label or of the glass."""
    image_type = header.get("ImageType") or ()
    if "VOLUME" in image_type:
        return True
    # Its third value names the kind. Orthanc's converter can leave it out.
    is_unsaid = isinstance(image_type, str) or len(image_type) < 3
    return is_unsaid and header.get("SpecimenLabelInImage") != "YES"


def _without_links(files: list[Path]) -> tuple[Path, ...]:
    """Each real file once."""
    if len(files) == 1:
        return tuple(files)
    by_target: dict[str, Path] = {}
    for path in files:
        by_target.setdefault(os.path.realpath(path), path)
    return tuple(by_target.values())
