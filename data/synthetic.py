"""Drawn patches that look a little like H&E. They serve the demo, the tests and the engines' check."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sentinode.arrays import Pixels
from sentinode.atomic import replacing, write_file
from sentinode.data.layouts import SYNTHETIC_MARKER


def draw_patch(rng: np.random.Generator, tumour: bool, height: int = 96, width: int = 96) -> Pixels:
    """Pink stroma with small dark nuclei, uint8 [H,W,3]. A tumour adds large ones around the centre."""
    stain = rng.normal(0, 10, 3)
    texture = Image.fromarray(rng.normal(0, 14, (12, 12)).astype(np.float32)).resize((width, height))
    stroma = np.array([225, 170, 205]) + stain + np.asarray(texture)[..., None] * (0.6, 1.4, 0.8)
    image = Image.fromarray(stroma.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    size = np.array([width, height])

    def nuclei(centres: np.typing.NDArray[np.float64], radius: float, colour: tuple[int, int, int]) -> None:
        for centre in centres:
            radii = radius * rng.uniform(0.7, 1.3, 2)
            fill = tuple((colour + stain + rng.normal(0, 12)).clip(0, 255).astype(int).tolist())
            pen.ellipse([*(centre - radii), *(centre + radii)], fill)

    nuclei(rng.uniform(0, size, (int(rng.uniform(0.002, 0.012) * width * height), 2)), 2.3, (75, 40, 125))
    if tumour:
        nuclei(rng.normal(size / 2, size / 6, (rng.integers(8, 24), 2)), 5.5, (140, 85, 165))
    grain = rng.normal(0, 4, (height, width, 3))
    pixels: Pixels = (np.asarray(image.filter(ImageFilter.GaussianBlur(0.6))) + grain).clip(0, 255).astype(np.uint8)
    return pixels


def draw_data_set(folder: Path, train: int, valid: int, test: int) -> None:
    """Write balanced class folders of drawn patches, marked as synthetic."""
    write_file(folder / SYNTHETIC_MARKER, "These patches are drawn. They are not tissue.\n")
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("valid", valid), ("test", test)):
        for number in range(count):
            image = Image.fromarray(draw_patch(rng, tumour=bool(number % 2)))
            path = folder / split / ("tumour" if number % 2 else "normal") / f"{split}_{number:04}.png"
            if not path.exists():
                with replacing(path) as scratch:
                    image.save(scratch, "PNG", compress_level=1)
