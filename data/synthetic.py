"""Drawn patches and slides that look a little like H&E. They serve the demo, the tests and the engines' check."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from sentinode.arrays import Pixels
from sentinode.data.layouts import SYNTHETIC_MARKER
from sentinode.system.atomic import replacing, write_file

#: The drawn cells have about the size of real ones at this spacing, which is PatchCamelyon's.
DRAWN_SPACING_UM = 0.972

_STROMA_RGB = (225, 170, 205)
_GLASS_RGB = (243, 243, 243)
_LYMPHOCYTE_RGB, _LYMPHOCYTE_RADIUS_PX = (75, 40, 125), 2.3
_TUMOUR_CELL_RGB, _TUMOUR_CELL_RADIUS_PX = (140, 85, 165), 5.5
_FEWEST_LYMPHOCYTES_PER_PX, _MOST_LYMPHOCYTES_PER_PX = 0.002, 0.012
_TUMOUR_CELLS_PER_PX = 0.005

_SLIDE_WIDTH_PX, _SLIDE_HEIGHT_PX = 2048, 1536
#: The middle of a drawn slide's lesion: x and y, in level-0 pixels.
LESION_CENTRE_LEVEL0 = (1300, 680)


class _Canvas:
    """Pink stroma to draw cells on. Its stain is off by a random colour, with the deviation `stain_spread`."""

    def __init__(
        self, rng: np.random.Generator, height: int, width: int, texture_shape: tuple[int, int], stain_spread: float
    ) -> None:
        self._rng = rng
        self._stain_shift = rng.normal(0, stain_spread, 3)
        texture = Image.fromarray(rng.normal(0, 14, texture_shape).astype(np.float32)).resize((width, height))
        stroma = np.array(_STROMA_RGB) + self._stain_shift + np.asarray(texture)[..., None] * (0.6, 1.4, 0.8)
        self.image = Image.fromarray(stroma.clip(0, 255).astype(np.uint8))

    def add_cells(self, centres: NDArray[np.float64], radius_px: float, colour: tuple[int, int, int]) -> None:
        """Draw a nucleus at each x and y of `centres`, [N,2]."""
        pen = ImageDraw.Draw(self.image)
        for centre in centres:
            radii = radius_px * self._rng.uniform(0.7, 1.3, 2)
            shade = colour + self._stain_shift + self._rng.normal(0, 12)
            fill = tuple(shade.clip(0, 255).astype(int).tolist())
            pen.ellipse([*(centre - radii), *(centre + radii)], fill)

    def photograph(self) -> Pixels:
        """The drawing with a scanner's slight blur and noise, uint8 [H,W,3]."""
        blurred = np.asarray(self.image.filter(ImageFilter.GaussianBlur(0.6)))
        noise = self._rng.normal(0, 4, blurred.shape)
        pixels: Pixels = (blurred + noise).clip(0, 255).astype(np.uint8)
        return pixels


def draw_patch(rng: np.random.Generator, tumour: bool, height: int = 96, width: int = 96) -> Pixels:
    """Pink stroma with small dark nuclei, uint8 [H,W,3]. A tumour adds large ones around the centre."""
    canvas = _Canvas(rng, height, width, texture_shape=(12, 12), stain_spread=10)
    size = np.array([width, height])
    lymphocytes = int(rng.uniform(_FEWEST_LYMPHOCYTES_PER_PX, _MOST_LYMPHOCYTES_PER_PX) * width * height)
    canvas.add_cells(rng.uniform(0, size, (lymphocytes, 2)), _LYMPHOCYTE_RADIUS_PX, _LYMPHOCYTE_RGB)
    if tumour:
        tumour_cells = rng.integers(8, 24)
        canvas.add_cells(rng.normal(size / 2, size / 6, (tumour_cells, 2)), _TUMOUR_CELL_RADIUS_PX, _TUMOUR_CELL_RGB)
    return canvas.photograph()


def draw_data_set(folder: Path, train: int, valid: int, test: int) -> None:
    """Write balanced class folders of drawn patches, marked as synthetic."""
    write_file(folder / SYNTHETIC_MARKER, "These patches are drawn. They are not tissue.\n")
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("valid", valid), ("test", test)):
        for number in range(count):
            tumour = number % 2 == 1
            # Drawn even if its file exists, so that the patches after it are the same.
            image = Image.fromarray(draw_patch(rng, tumour))
            path = folder / split / ("tumour" if tumour else "normal") / f"{split}_{number:04}.png"
            if not path.exists():
                with replacing(path) as scratch:
                    image.save(scratch, "PNG", compress_level=1)


def draw_node(rng: np.random.Generator, lesion_mm: float = 0) -> Pixels:
    """A lymph node on glass, uint8 [H,W,3], with a round lesion that is `lesion_mm` across."""
    height, width = _SLIDE_HEIGHT_PX, _SLIDE_WIDTH_PX
    canvas = _Canvas(rng, height, width, texture_shape=(height // 8, width // 8), stain_spread=0)
    canvas.add_cells(_scatter_lymphocytes(rng, height, width), _LYMPHOCYTE_RADIUS_PX, _LYMPHOCYTE_RGB)
    canvas.add_cells(_scatter_tumour_cells(rng, lesion_mm), _TUMOUR_CELL_RADIUS_PX, _TUMOUR_CELL_RGB)
    canvas.image.paste(_GLASS_RGB, mask=_glass_around_node(rng, height, width))
    return canvas.photograph()


def draw_slide(path: Path, seed: int, lesion_mm: float = 0) -> None:
    """Write a drawn node as a pyramidal TIFF, unless the file exists."""
    import tifffile

    if path.exists():
        return
    image = Image.fromarray(draw_node(np.random.default_rng(seed), lesion_mm))
    with replacing(path) as scratch, tifffile.TiffWriter(scratch) as file:
        for downsample in (1, 4):
            pixels_per_cm = 1e4 / (DRAWN_SPACING_UM * downsample)
            file.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                resolution=(pixels_per_cm, pixels_per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if downsample > 1 else None,
                description="This slide is drawn. It is not tissue.",
                metadata=None,
            )


def _scatter_lymphocytes(rng: np.random.Generator, height: int, width: int) -> NDArray[np.float64]:
    """Centres, [N,2], that are crowded in some places and sparse in others, within the range that patches have."""
    coarse = rng.uniform(_FEWEST_LYMPHOCYTES_PER_PX, _MOST_LYMPHOCYTES_PER_PX, (12, 16)).astype(np.float32)
    cells_per_px = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))
    y, x = np.nonzero(rng.random((height, width)) < cells_per_px)
    return np.column_stack([x, y]).astype(np.float64)


def _scatter_tumour_cells(rng: np.random.Generator, lesion_mm: float) -> NDArray[np.float64]:
    """Centres, [N,2], spread evenly over the lesion's disc."""
    radius_px = lesion_mm * 1000 / DRAWN_SPACING_UM / 2
    cells_in_square = round(_TUMOUR_CELLS_PER_PX * (2 * radius_px) ** 2)
    offsets = rng.uniform(-radius_px, radius_px, (cells_in_square, 2))
    in_disc = np.linalg.norm(offsets, axis=1) <= radius_px - _TUMOUR_CELL_RADIUS_PX
    centres: NDArray[np.float64] = offsets[in_disc] + LESION_CENTRE_LEVEL0
    return centres


def _glass_around_node(rng: np.random.Generator, height: int, width: int) -> Image.Image:
    """A mask of all that lies outside an uneven oval."""
    angles = np.linspace(0, 2 * np.pi, 360)
    radii = np.full_like(angles, 0.43)
    for lobes in (2, 3, 5):
        radii += 0.04 / lobes * np.sin(lobes * angles + rng.uniform(0, 2 * np.pi))
    x = width * (0.5 + radii * np.cos(angles))
    y = height * (0.5 + radii * np.sin(angles))
    mask = Image.new("1", (width, height), 1)
    ImageDraw.Draw(mask).polygon(list(zip(x, y, strict=True)), fill=0)
    return mask
