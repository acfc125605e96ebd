"""Writing a slide's patches as PNG files, a group at a time. The caller must be the folder's sole writer."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from sentinode.arrays import Pixels
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import describe
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box
from sentinode.slides.reading.zeros import has_block_of_zeros

_MIN_TISSUE_SHARE = 0.05


def write_patches(plane: Plane, boxes: dict[Path, Box]) -> list[Path]:
    """Write each box's pixels, unless its file exists, and return the paths that now have a patch.

    A box that is glass or cannot be read gets no file.
    """
    missing = {path: box for path, box in boxes.items() if not path.exists()}
    patches = _without_glass(_read(plane, missing))
    _save(patches)
    return [path for path in boxes if path in patches or path not in missing]


def delete_unfinished(folder: Path) -> None:
    """Delete the scratch files that a killed command left."""
    for scratch in folder.glob(".*.png.partial"):
        scratch.unlink()


def _read(plane: Plane, boxes: dict[Path, Box]) -> dict[Path, Pixels]:
    patches = {}
    for path, box in boxes.items():
        pixels, holes = plane.read(box)
        has_lost_data = plane.is_uncompressed and has_block_of_zeros(pixels)
        if not holes and not has_lost_data:
            patches[path] = pixels
    return patches


def _without_glass(patches: dict[Path, Pixels]) -> dict[Path, Pixels]:
    if not patches:
        return {}
    appearance = Appearance(*describe(np.stack(list(patches.values()))).T)
    is_tissue = appearance.tissue >= _MIN_TISSUE_SHARE
    return {path: patches[path] for path, keep in zip(patches, is_tissue, strict=True) if keep}


def _save(patches: dict[Path, Pixels]) -> None:
    """Each file is whole or absent, as with `replacing`. Flushing only after all are written waits far less."""
    scratches = {path: path.with_name(f".{path.name}.partial") for path in patches}
    for path, scratch in scratches.items():
        scratch.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(patches[path]).save(scratch, "PNG", compress_level=1)
    for scratch in scratches.values():
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
    for path, scratch in scratches.items():
        scratch.replace(path)
