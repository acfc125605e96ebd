"""Walking folders, finding the patch files in them, and naming those."""

import os
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from sentinode.data.sources import SLIDE_SUFFIXES
from sentinode.errors import InputError

PATCH_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp")
# Pictures in other formats are listed too, so that they are refused with a reason and not ignored.
_PICTURE_SUFFIXES = (*PATCH_SUFFIXES, *SLIDE_SUFFIXES, ".jfif", ".gif", ".jp2", ".heic", ".avif", ".jxl")
_CLUTTER = ("__MACOSX", "@eaDir", "#recycle", "#snapshot", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and archivers leave behind."""
    return name.startswith(".") or name in _CLUTTER


def subfolders(folder: Path) -> list[Path]:
    """The folders directly in `folder`, by name."""
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if _is_folder(entry) and not is_clutter(entry.name))


class Listing(NamedTuple):
    """One folder of a walk."""

    folder: Path
    #: Sorted by name. They include the subfolders that were not entered, and no clutter.
    files: list[os.DirEntry[str]]
    #: Why the folder could not be listed.
    error: OSError | None = None


def walk(root: Path, enter: Callable[[str], bool] = lambda name: True) -> list[Listing]:
    """`root` and each real folder under it, once and in order. Links are followed last, so a folder keeps its name."""
    listings = []
    seen = set()
    waiting = deque([(root, os.path.realpath(root))])
    while waiting:
        folder, real = waiting.popleft()
        if real in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as scanned:
                entries = sorted((entry for entry in scanned if not is_clutter(entry.name)), key=attrgetter("name"))
        except OSError as error:
            listings.append(Listing(folder, [], error))
            continue
        files = []
        for entry in entries:
            if not _is_folder(entry) or not enter(entry.name):
                files.append(entry)
            elif entry.is_symlink():
                waiting.append((folder / entry.name, os.path.realpath(entry.path)))
            else:
                waiting.appendleft((folder / entry.name, os.path.join(real, entry.name)))  # noqa: PTH118 - quicker
        listings.append(Listing(folder, files))
    return sorted(listings, key=lambda listing: listing.folder.parts)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """A link to itself is no folder, and no reason to stop."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def find_images(folder: Path, *, nested: bool = True, also: tuple[str, ...] = ()) -> list[str]:
    """The pictures under `folder`, and files ending in `also`, in order."""
    paths = []
    suffixes = _PICTURE_SUFFIXES + also
    for listing in walk(folder, enter=lambda name: nested):
        if listing.error is not None:
            raise InputError(f"{listing.folder} cannot be listed: {listing.error.strerror}.")
        for entry in listing.files:
            if entry.name.lower().endswith(suffixes) and (entry.is_symlink() or entry.is_file()):
                paths.append(entry.path)
    return paths


def without_suffix(name: str) -> str:
    """`name`, less any image extension, and with accents composed: macOS stores them apart."""
    name = unicodedata.normalize("NFC", name)
    return name.rpartition(".")[0] if name.lower().endswith(_PICTURE_SUFFIXES) else name


def ids_of(paths: Sequence[str]) -> list[str]:
    """Each file's name without its extension. Names that clash gain their folder, then their extension."""
    ids = [without_suffix(path.rpartition(os.sep)[2]) for path in paths]
    if len(set(ids)) == len(ids):
        return ids
    absolute = [os.path.abspath(path) for path in paths]  # noqa: PTH100 - links keep the name that the user sees
    common_folder = os.path.commonpath([os.path.dirname(path) for path in absolute])  # noqa: PTH120 - quicker
    prefix = common_folder.rstrip(os.sep) + os.sep
    relative = [path.removeprefix(prefix).replace(os.sep, "/") for path in absolute]
    with_folder = [without_suffix(name) for name in relative]
    for longer_ids in (with_folder, relative, absolute):
        counts = Counter(ids)
        ids = [longer if counts[id_] > 1 else id_ for id_, longer in zip(ids, longer_ids, strict=True)]
    return ids
