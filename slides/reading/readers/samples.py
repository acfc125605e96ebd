"""From a tile's bytes to its samples, and from samples of any layout to 8-bit RGB."""

import math
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from sentinode.arrays import Pixels
from sentinode.slides.reading.readers.interface import WHITE

#: uint8 or uint16 [height,width,channels], as the file stores them.
Samples = NDArray[Any]

_JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
# Adobe's marker for "these samples are not YCbCr". A marker of the tile's own overrules it.
_JPEG_IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_NEUTRAL_CHROMA = 128
_MAX_CHROMA_SWING = 25


def decode_jpeg(content: bytes, reduction: int, *, tables: bytes | None = None, rgb: bool = False) -> Samples:
    """An 8-bit JPEG tile, shrunk by 1, 2, 4 or 8 inside the decoder. Raises `ValueError` for any flaw in it.

    `tables` are those that a TIFF stores once for all its tiles. `rgb` is what the file's header claims.
    """
    if not content.startswith(_JPEG_START):
        raise ValueError("the tile is not a JPEG")
    if tables:
        content = tables[: -len(JPEG_END)] + content.removeprefix(_JPEG_START)
    height, width, colours, subsampling = simplejpeg.decode_jpeg_header(content)
    # Only YCbCr is ever subsampled, whatever the header claims.
    if rgb and subsampling == "444":
        content = _JPEG_START + _JPEG_IS_RGB + content.removeprefix(_JPEG_START)
    samples: Samples = simplejpeg.decode_jpeg(
        content,
        "GRAY" if colours == "Gray" else "RGB",
        min_height=math.ceil(height / reduction),
        min_width=math.ceil(width / reduction),
    )
    return samples


def looks_like_ycbcr(samples: Samples) -> bool:
    """Whether [N,3] 8-bit samples are YCbCr, which headers often get wrong for JPEG 2000.

    In stained tissue and glass, Cb stays near 128 and varies far less than Y. Green varies at least as much as red.
    """
    luma_or_red, blue_chroma_or_green, _ = samples.astype(np.float32).T
    swing = np.sqrt(np.mean((blue_chroma_or_green - _NEUTRAL_CHROMA) ** 2))
    varies_far_less = blue_chroma_or_green.std() < luma_or_red.std() / 2 + 1
    return bool(swing < _MAX_CHROMA_SWING and varies_far_less)


def to_8_bits(samples: Samples) -> Pixels:
    """The high byte of 16-bit samples."""
    return samples if samples.dtype == np.uint8 else (samples >> 8).astype(np.uint8)


def from_ycbcr(samples: Pixels) -> Pixels:
    """RGB for full-range YCbCr."""
    height, width, _ = samples.shape
    return np.asarray(Image.frombytes("YCbCr", (width, height), samples.tobytes()).convert("RGB"))


def on_white(rgba: Image.Image) -> Pixels:
    """What was never scanned is transparent. It is glass, and dropping the alpha would make it black."""
    if rgba.tobytes("raw", "A") == b"\xff" * (rgba.width * rgba.height):
        return np.frombuffer(rgba.tobytes("raw", "RGB"), np.uint8).reshape(rgba.height, rgba.width, 3)
    glass = Image.new("RGB", rgba.size, (WHITE,) * 3)
    glass.paste(rgba, mask=rgba)
    return np.array(glass)


def shrunk(pixels: Pixels, factor: int) -> Pixels:
    """The mean of each square of `factor` pixels."""
    return pixels if factor == 1 else np.asarray(Image.fromarray(pixels).reduce(factor))
