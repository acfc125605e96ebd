"""Large JPEG pyramids for the benchmarks, made in seconds by repeating encoded tiles of real patches."""

import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from environments import ROOT
from PIL import Image

from sentinode.data import open_data

sys.path.append(str(ROOT))
from tests.made_slides import GLASS, TILE, jpeg, mosaic, write_level

PATCH_SPACING_UM = 0.972


class Layout(NamedTuple):
    size: tuple[int, int]
    #: The width and height of the part that is tissue.
    tissue: tuple[int, int]
    spacing_um: float
    levels: int


SLIDES = {
    "40x": Layout((65_536, 49_152), (49_152, 49_152), 0.243, 4),
    "40x-resampled": Layout((65_536, 49_152), (49_152, 49_152), 0.2527, 4),
    "20x": Layout((28_672, 24_576), (24_576, 20_480), 0.5, 3),
    "20x-whole-factor": Layout((28_672, 24_576), (24_576, 20_480), 0.486, 3),
    "20x-one-level": Layout((28_672, 24_576), (24_576, 20_480), 0.5, 1),
}


def make_slide(
    path: Path,
    patches: Path,
    size: tuple[int, int],
    tissue: tuple[int, int],
    spacing_um: float = 0.243,
    levels: int = 4,
) -> Path:
    """A slide of glass, with `tissue` pixels in its corner. 256 real patches repeat, and 16 of them are a lesion.

    Each level is a quarter as wide as the one before.
    """
    real = open_data(patches).splits["train"].sample(1024)
    plan = np.ones((16, 16), int)
    plan[6:10, 6:10] = 2
    normal = real[real.truth == 0].pixels()
    tumour = real[real.truth == 1].pixels()
    pattern = Image.fromarray(mosaic(plan, normal, tumour))
    pattern_level0 = pattern.width * round(PATCH_SPACING_UM / spacing_um)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(levels):
            factor = 4**level
            encoded = encoded_tiles(pattern, pattern_level0 // factor)
            level_size = tuple(side // factor for side in size)
            tiles = repeated_tiles(encoded, level_size, [side / factor for side in tissue])
            resolution = (1e4 / spacing_um / factor,) * 2
            write_level(file, level, level_size, tiles, "jpeg", resolution=resolution, resolutionunit="CENTIMETER")
    return path


def encoded_tiles(pattern: Image.Image, side: int) -> list[list[bytes]]:
    """Rows of JPEG tiles of the pattern at this size. It is repeated until it ends where a tile does."""
    image = pattern.resize((side, side)) if side > pattern.width else pattern.reduce(pattern.width // side)
    repeats = np.lcm(image.width, TILE) // image.width
    image = Image.fromarray(np.tile(np.asarray(image), (repeats, repeats, 1)))
    corners = range(0, image.width, TILE)
    return [[jpeg(image.crop((x, y, x + TILE, y + TILE))) for x in corners] for y in corners]


def repeated_tiles(encoded: list[list[bytes]], size: Sequence[int], tissue: Sequence[float]) -> Iterator[bytes]:
    """A level's tiles, row by row."""
    glass = jpeg(Image.new("RGB", (TILE, TILE), (GLASS,) * 3))
    width, height = size
    tissue_width, tissue_height = tissue
    for y, x in product(range(0, height, TILE), range(0, width, TILE)):
        if x < tissue_width and y < tissue_height:
            yield encoded[y // TILE % len(encoded)][x // TILE % len(encoded)]
        else:
            yield glass


def kept_slide(folder: Path, name: str, patches: Path) -> Path:
    """One of `SLIDES`, which is made unless the folder has it."""
    path = folder / f"{name}.tif"
    return path if path.exists() else make_slide(path, patches, *SLIDES[name])
