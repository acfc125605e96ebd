"""A region saved as one picture: PNG, JPEG, BMP or WebP. Its dots per inch are for printing, and are ignored."""

import struct
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from sentinode.arrays import Pixels
from sentinode.causes import FileError
from sentinode.images import COLOUR_MODES, GREY_MODES, to_rgb
from sentinode.slides.reading.readers.interface import Pyramid, damaged, not_understood
from sentinode.slides.reading.readers.samples import Samples, decode_jpeg
from sentinode.slides.reading.readers.stored_bytes import ends_in_zeros
from sentinode.slides.reading.readers.tiles import MAX_TILE_PIXELS, TileCache, TiledLevel, check_decodable

_TILE_PX = 512


class FlatLevel(TiledLevel):
    """A picture in memory, handed out in tiles."""

    def __init__(self, pixels: Pixels, cache: TileCache, *, is_uncompressed: bool) -> None:
        height, width, _ = pixels.shape
        super().__init__((width, height), (_TILE_PX, _TILE_PX), cache)
        self._pixels = pixels
        self.is_uncompressed = is_uncompressed

    def stored_sizes(self) -> Sequence[int]:
        return [3 * _TILE_PX**2] * (self.columns * self.rows)

    def decode(self, number: int, reduction: int) -> Samples:
        row, column = divmod(number, self.columns)
        top, left = row * _TILE_PX, column * _TILE_PX
        return self._pixels[top : top + _TILE_PX, left : left + _TILE_PX]


def open_flat(path: Path, resources: ExitStack) -> Pyramid:
    """The picture as a slide of one level."""
    try:
        if ends_in_zeros(path):
            raise damaged("it ends in zeros")
        # Our own limit is lower than the one that Pillow warns of.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=("PNG", "JPEG", "BMP", "WEBP"))
        with image:
            check_decodable(image.size)
            if image.mode in (*GREY_MODES, "1"):
                raise FileError("grey")
            if image.mode not in COLOUR_MODES:
                raise FileError("colour_space", space=image.mode)
            # Pillow would decode a JPEG with corrupt data without a word.
            pixels = decode_jpeg(path.read_bytes(), 1) if image.format in ("JPEG", "MPO") else to_rgb(image)
            profile = image.info.get("icc_profile")
    except Image.DecompressionBombError:
        raise FileError("picture_too_large", limit=MAX_TILE_PIXELS) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise not_understood(error) from None
    cache = TileCache()
    resources.callback(cache.clear)
    level = FlatLevel(pixels, cache, is_uncompressed=image.format == "BMP")
    return Pyramid([[level]], None, icc_profile=profile)
