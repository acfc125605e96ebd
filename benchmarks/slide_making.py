"""Large JPEG pyramids for the benchmarks, made in seconds by repeating encoded tiles of real patches."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from environments import ROOT
from PIL import Image

from sentinode.data import open_data

sys.path.append(str(ROOT))
from tests.made_slides import GLASS, TILE, jpeg, mosaic, write_level

PATCH_SPACING_UM = 0.972
# The size, the part that is tissue, the spacing and the number of levels.
SLIDES = {
    "40x": ((65_536, 49_152), (49_152, 49_152), 0.243, 4),
    "20x": ((28_672, 24_576), (24_576, 20_480), 0.5, 3),
    "20x-whole-factor": ((28_672, 24_576), (24_576, 20_480), 0.486, 3),
    "20x-one-level": ((28_672, 24_576), (24_576, 20_480), 0.5, 1),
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
    pattern = Image.fromarray(mosaic(plan, *(real[real.truth == label].pixels() for label in (0, 1))))
    pattern_level0 = pattern.width * round(PATCH_SPACING_UM / spacing_um)
    glass = jpeg(Image.new("RGB", (TILE, TILE), (GLASS,) * 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(levels):
            factor = 4**level
            side = pattern_level0 // factor
            image = pattern.resize((side, side)) if side > pattern.width else pattern.reduce(pattern.width // side)
            repeats = np.lcm(image.width, TILE) // image.width
            image = Image.fromarray(np.tile(np.asarray(image), (repeats, repeats, 1)))
            corners = range(0, image.width, TILE)
            bank = {(x, y): jpeg(image.crop((x, y, x + TILE, y + TILE))) for x, y in product(corners, corners)}
            width, height = (side // factor for side in size)
            tiles = (
                bank[x % image.width, y % image.width] if x * factor < tissue[0] and y * factor < tissue[1] else glass
                for y, x in product(range(0, height, TILE), range(0, width, TILE))
            )
            resolution = (1e4 / spacing_um / factor,) * 2
            write_level(file, level, (width, height), tiles, "jpeg", resolution=resolution, resolutionunit="CENTIMETER")
    return path


def kept_slide(folder: Path, name: str, patches: Path) -> Path:
    """One of `SLIDES`, which is made unless the folder has it."""
    path = folder / f"{name}.tif"
    return path if path.exists() else make_slide(path, patches, *SLIDES[name])
