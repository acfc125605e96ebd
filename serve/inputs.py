"""From the paths that a user names to patch sets."""

import os
from collections.abc import Sequence
from pathlib import Path

from sentinode.data import PatchSet
from sentinode.data.files import find_images, ids_of
from sentinode.data.sources import Hdf5File, ImageFiles
from sentinode.errors import InputError, Refusal
from sentinode.images import PatchShape

_HDF5_SUFFIXES = (".h5", ".hdf5", ".h5.gz", ".hdf5.gz")
# A shell's `*` picks these up beside the images.
_NEVER_PATCHES = (".csv", ".json", ".txt", ".md", ".db", ".ini")


def open_inputs(paths: Sequence[str | Path], shape: PatchShape) -> tuple[list[PatchSet], list[Refusal]]:
    """One set of all the image files, then one for each HDF5 file; and the HDF5 files that are refused."""
    images: list[str] = []
    arrays: list[str] = []
    unnamed: list[str] = []
    for path in dict.fromkeys(Path(os.path.abspath(path)) for path in paths):  # noqa: PTH100 - keeps links' names
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if len(paths) > 1 and (path.name.startswith("._") or path.name.lower().endswith(_NEVER_PATCHES)):
            continue
        if path.is_dir():
            for name in find_images(path, also=_HDF5_SUFFIXES):
                (unnamed if name.lower().endswith(_HDF5_SUFFIXES) else images).append(name)
        else:
            (arrays if path.name.lower().endswith(_HDF5_SUFFIXES) else images).append(str(path))
    if not images and not arrays:
        raise InputError(f"No image was found in {', '.join(map(str, paths))}. An HDF5 file must be named itself.")
    images = list(dict.fromkeys(images))
    sets = [PatchSet.of(ImageFiles(images), ids_of(images))] if images else []
    refused = [
        Refusal(name, "is HDF5, which is scored only if it is named itself.") for name in unnamed if name not in arrays
    ]
    for name, label in zip(arrays, ids_of(arrays), strict=True):
        source = Hdf5File(Path(name))
        try:
            source.check(shape)
        except InputError as error:
            if len(paths) == 1:
                raise
            refused.append(Refusal(name, f"was left out. {error}"))
            continue
        prefix = f"{label}/" if images or len(arrays) > 1 else ""
        sets.append(PatchSet.of(source, [f"{prefix}{row}" for row in range(len(source))]))
    return sets, refused
