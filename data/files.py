"""Finding patch files in folders, and naming them."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sentinode.data.sources import SLIDE_SUFFIXES
from sentinode.errors import InputError

PATCH_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp")
# Pictures in other formats are listed too, so that they are refused aloud and not passed over.
_PICTURE_SUFFIXES = (*PATCH_SUFFIXES, *SLIDE_SUFFIXES, ".jfif", ".gif", ".jp2", ".heic", ".avif", ".jxl")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and archivers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def subfolders(folder: Path) -> list[Path]:
    """The folders directly in `folder`, by name."""
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not is_clutter(entry.name))


def find_images(
    folder: Path, *, nested: bool = True, also: tuple[str, ...] = (), _above: tuple[Path, ...] = ()
) -> list[str]:
    """The pictures under `folder`, and files ending in `also`, in order. Links are followed, but not in circles."""
    if (real := folder.resolve()) in _above:
        return []
    found, folders, suffixes = [], [], _PICTURE_SUFFIXES + also
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if entry.is_dir():
                    folders.append(entry.path)
                elif entry.name.lower().endswith(suffixes) and (entry.is_file() or entry.is_symlink()):
                    found.append(entry.path)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    found.sort()
    for below in sorted(folders) if nested else ():
        found += find_images(Path(below), also=also, _above=(*_above, real))
    return found


def without_suffix(name: str) -> str:
    """`name`, less any image extension, and with accents composed: macOS stores them apart."""
    name = unicodedata.normalize("NFC", name)
    return name.rpartition(".")[0] if name.lower().endswith(_PICTURE_SUFFIXES) else name


def ids_of(paths: Sequence[str]) -> list[str]:
    """Each file's name without its extension. Names that clash gain their folder, then their extension."""
    ids = [without_suffix(path.rpartition(os.sep)[2]) for path in paths]
    if len(set(ids)) == len(ids):
        return ids
    full = [os.path.abspath(path) for path in paths]  # noqa: PTH100 - links keep the name that the user sees
    skipped = len(os.path.commonpath([path.rpartition(os.sep)[0] or os.sep for path in full]).rstrip(os.sep)) + 1
    relative = [path[skipped:].replace(os.sep, "/") for path in full]
    for longer in ([without_suffix(name) for name in relative], relative, full):
        counts = Counter(ids)
        ids = [new if counts[old] > 1 else old for old, new in zip(ids, longer, strict=True)]
    return ids
