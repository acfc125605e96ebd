"""From what a user hands to the predictor to patch sets."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sentinode.data import PatchSet
from sentinode.data.layouts.files import find_images, ids_of
from sentinode.data.sources import ImageFiles
from sentinode.data.sources.hdf5 import HDF5_SUFFIXES, Hdf5File
from sentinode.data.sources.pictures import Picture, Pictures, is_one_patch
from sentinode.data.sources.rescaling import Rescaling
from sentinode.errors import InputError, Refusal, UsageError, local_path, some
from sentinode.images import PatchShape

Paths = str | Path | Iterable[str | Path]
Patches = Picture | Iterable[Picture] | PatchSet | Paths

# A shell's `*` picks these up beside the images.
_NEVER_PATCHES = (".csv", ".json", ".txt", ".md", ".db", ".ini")


def open_patches(
    patches: Patches, shape: PatchShape, rescaling: Rescaling | None
) -> tuple[list[PatchSet], list[Refusal]]:
    """The sets to score, for a model of `shape`, and the files that are refused whole."""
    if isinstance(patches, np.ndarray) and not is_one_patch(patches):
        if patches.shape == (3, shape.height, shape.width) and not shape.grey:
            raise InputError(f"The patch has shape {patches.shape}. Put its colours last: transpose(1, 2, 0).")
        patches = PatchSet.from_array(patches)
    if isinstance(patches, PatchSet):
        return [_rescaled(patches, rescaling)], []
    if isinstance(patches, np.ndarray | Image.Image):
        source = Pictures([patches], shape, rescaling)
        if source.reasons:
            raise InputError(f"The patch {source.reasons[0]}")
        return [PatchSet.of(source, ["0"])], []

    is_list = isinstance(patches, Iterable) and not isinstance(patches, str)
    items = list(patches) if is_list else [patches]  # type: ignore[arg-type]
    if not items:
        raise InputError("The list of patches is empty.")
    paths = [item for item in items if isinstance(item, str | Path)]
    if len(paths) == len(items):
        return open_inputs(paths, shape, rescaling)
    pictures = [item for item in items if isinstance(item, np.ndarray | Image.Image)]
    if len(pictures) == len(items):
        ids = [str(row) for row in range(len(pictures))]
        return [PatchSet.of(Pictures(pictures, shape, rescaling), ids)], []
    kinds = sorted({type(item).__name__ for item in items})
    raise UsageError(f"Give either paths, or patches as PIL images or uint8 arrays. These are: {some(kinds)}.")


def open_inputs(
    paths: Sequence[str | Path], shape: PatchShape, rescaling: Rescaling | None = None
) -> tuple[list[PatchSet], list[Refusal]]:
    """One set of all the image files, then one for each HDF5 file; and the HDF5 files that are refused."""
    images, arrays, refused = _find_files(paths)
    sets = []
    if images:
        sets.append(_rescaled(PatchSet.of(ImageFiles(images), ids_of(images)), rescaling))
    is_only_file = not images and len(arrays) == 1
    for name, label in zip(arrays, ids_of(arrays), strict=True):
        source = Hdf5File(Path(name))
        prefix = "" if is_only_file else f"{label}/"
        try:
            if rescaling is None:
                source.check(shape)
            ids = [f"{prefix}{row}" for row in range(len(source))]
            sets.append(_rescaled(PatchSet.of(source, ids), rescaling))
        except InputError as error:
            if is_only_file:
                raise
            refused.append(Refusal(name, f"was left out. {error}"))
        # A cohort can have more files than a process may hold open.
        source.release()
    return sets, refused


def _rescaled(patches: PatchSet, rescaling: Rescaling | None) -> PatchSet:
    return patches if rescaling is None else rescaling.applied_to(patches)


def _find_files(paths: Sequence[str | Path]) -> tuple[list[str], list[str], list[Refusal]]:
    """The image files, the HDF5 files, and those HDF5 files that lie among a folder's images and may repeat them."""
    files: list[str] = []
    among_images: list[str] = []
    for path in dict.fromkeys(Path(os.path.abspath(local_path(path))) for path in paths):  # noqa: PTH100 - keeps links' names
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if len(paths) > 1 and (path.name.startswith("._") or path.name.lower().endswith(_NEVER_PATCHES)):
            continue
        if not path.is_dir():
            files.append(str(path))
            continue
        images, arrays = _by_kind(find_images(path, also=HDF5_SUFFIXES))
        files += images or arrays
        if images:
            among_images += arrays
    if not files:
        raise InputError(f"No image or HDF5 file was found in {some(paths)}.")
    images, arrays = _by_kind(list(dict.fromkeys(files)))
    reason = "is HDF5 among image files, where it is scored only if it is named itself."
    return images, arrays, [Refusal(name, reason) for name in among_images if name not in arrays]


def _by_kind(names: list[str]) -> tuple[list[str], list[str]]:
    images: list[str] = []
    arrays: list[str] = []
    for name in names:
        if name.lower().endswith(HDF5_SUFFIXES):
            arrays.append(name)
        else:
            images.append(name)
    return images, arrays
