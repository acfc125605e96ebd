"""The one decoder of patch files. What it cannot turn into true 8-bit RGB, it refuses with the reason."""

import io
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from sentinode.arrays import Pixels
from sentinode.causes import FileError
from sentinode.errors import InputError

MAX_PATCH_BYTES = 32 << 20
MAX_PATCH_SIDE = 1024
_FORMATS = ("JPEG", "TIFF", "PNG", "BMP", "WEBP")
GREY_MODES = ("L", "LA", "I;16", "I;16B")
COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "PA")
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error)
#: Headers after which Pillow has found nothing but plain RGB bytes, as in Kaggle's TIFFs. Another file with
#: the very same header and length can only be laid out the same.
_RAW_HEADERS: set[tuple[bytes, "PatchShape"]] = set()
_MAX_HEADER_BYTES = 1024
_MAX_HEADERS = 4096
_FLOAT_SAMPLES = 3
_SEPARATE_PLANES = 2
SLIDE_HINT = "For a whole slide, use `sentinode slide`."


class PatchShape(NamedTuple):
    """A patch's size, and whether it is grey. Grey patches travel as three equal channels."""

    height: int
    width: int
    grey: bool = False

    def __str__(self) -> str:
        return f"{self.width} x {self.height} px"

    def check(self, given: "PatchShape") -> None:
        """Raise unless patches of the `given` shape suit a model made for this one."""
        if (given.height, given.width) != (self.height, self.width):
            if max(given.height, given.width) > MAX_PATCH_SIDE:
                raise InputError(f"is {given}, not {self}. {SLIDE_HINT}")
            raise FileError("wrong_patch_size", has=given, needs=self)
        if given.grey and not self.grey:
            raise InputError("is grey, but the model takes colour patches.")
        if self.grey and not given.grey:
            raise InputError("is in colour, but the model takes grey patches.")


def shape_of(content: bytes) -> PatchShape:
    """The shape that an image file's header declares."""
    with _open(content) as image:
        return PatchShape(image.height, image.width, image.mode in GREY_MODES)


def decode_patch(content: bytes, shape: PatchShape) -> Pixels:
    """The file's pixels as uint8 [H,W,3]. Raises `InputError` with the rest of a sentence about the file."""
    # Pillow's own overhead, under the GIL, would cost more than a small network's whole forward pass.
    start = len(content) - shape.height * shape.width * 3
    if start in range(_MAX_HEADER_BYTES) and (content[:start], shape) in _RAW_HEADERS:
        return np.frombuffer(content, np.uint8, offset=start).reshape(shape.height, shape.width, 3)
    if content.startswith(b"\xff\xd8") and not shape.grey:
        try:
            height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
            if (height, width, colour_space) == (shape.height, shape.width, "YCbCr"):
                pixels: Pixels = simplejpeg.decode_jpeg(content)
                return pixels
        except ValueError as error:
            raise InputError(f"is damaged or cut short ({error}).") from None
    return _decode_with_pillow(content, shape, start)


def _decode_with_pillow(content: bytes, shape: PatchShape, start: int) -> Pixels:
    with _open(content) as image:
        is_raw = start < _MAX_HEADER_BYTES and _is_raw_rgb(image, start)
        pixels = patch_of(image, shape)
    if is_raw and not shape.grey and len(_RAW_HEADERS) < _MAX_HEADERS:
        _RAW_HEADERS.add((content[:start], shape))
    return pixels


def _is_raw_rgb(image: Image.Image, start: int) -> bool:
    """Whether the file's bytes from `start` are its pixels. Ask before they are loaded."""
    if getattr(image, "tile", None) != [("raw", (0, 0, *image.size), start, ("RGB", 0, 1))]:
        return False
    try:
        # Pillow turns a TIFF as its orientation tag says, and then drops the tag.
        return bool(image.getexif().get(ExifTags.Base.Orientation, 1) == 1)
    except _DAMAGE as error:
        raise InputError(f"is damaged or cut short ({error}).") from None


def patch_of(image: Image.Image, shape: PatchShape) -> Pixels:
    """An open picture as uint8 [H,W,3], if it suits a model made for `shape`."""
    grey = image.mode in GREY_MODES
    # A grey picture is often saved with three channels, so a grey model has to look at the pixels.
    shape.check(PatchShape(image.height, image.width, grey or shape.grey))
    if not grey and image.mode not in COLOUR_MODES:
        kind = {"F": "floating-point", "I": "signed or 32-bit", "1": "1-bit"}.get(image.mode, image.mode)
        raise InputError(f"holds {kind} pixels. Save it as 8-bit RGB.")
    try:
        pixels = to_rgb(image)
    except _DAMAGE as error:
        raise InputError(f"is damaged or cut short ({error}).") from None
    if shape.grey:
        channels_are_equal = bool((pixels == pixels[..., :1]).all())
        shape.check(shape._replace(grey=channels_are_equal))
    return pixels


def _open(content: bytes) -> Image.Image:
    if not content:
        raise InputError("is empty.")
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"claims far too many pixels for a patch. {SLIDE_HINT}") from None
    except UnidentifiedImageError:
        raise InputError(_why_unidentified(content)) from None
    except _DAMAGE as error:
        raise InputError(f"is damaged or cut short ({error}).") from None


def _why_unidentified(content: bytes) -> str:
    if len(content) < 16 or not content.startswith((b"II*\0", b"MM\0*")):
        return "is not a readable TIFF, PNG, JPEG, BMP or WebP image."
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[:8])
    file = io.BytesIO(content)
    file.seek(tags.next)
    tags.load(file)
    if _FLOAT_SAMPLES in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()):
        return "holds floating-point pixels. Save it as 8-bit RGB."
    if TiffImagePlugin.STRIPBYTECOUNTS not in tags and TiffImagePlugin.TILEBYTECOUNTS not in tags:
        return "is damaged or cut short (its TIFF directory is incomplete)."
    return "is a TIFF whose samples are not plain RGB. Save it as 8-bit RGB."


def to_rgb(image: Image.Image) -> Pixels:
    """An open picture as uint8 [H,W,3], on white where it is transparent."""
    if getattr(image, "is_animated", False):
        raise InputError("holds several pages or frames. Save each as its own file.")
    deep = _is_16_bit(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if deep and np.asarray(image.convert("RGB")).max() < 64:
        raise InputError("is a 16-bit file with 8- to 14-bit values, so it reads as near black. Save it as 8-bit.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def resample(image: Image.Image, box: tuple[float, float, float, float], width: int, height: int) -> Pixels:
    """The picture inside `box` (left, top, right, bottom), as uint8 [height,width,3]."""
    left, top, right, bottom = box
    shrinking = min((right - left) / width, (bottom - top) / height)
    # When shrinking, Hamming is as sharp as bicubic at half the cost. When enlarging it is blocky.
    resampling = Image.Resampling.HAMMING if shrinking >= 1.5 else Image.Resampling.BICUBIC
    return np.array(image.resize((width, height), resampling, box))


def _is_16_bit(image: Image.Image) -> bool:
    """Pillow keeps the high byte of 16-bit colour without a word, so ask the header."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        deep = 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
        if deep and image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES:
            # Pillow would take the planes for 8-bit ones and return noise.
            raise InputError("is a 16-bit TIFF with separate planes. Save it interleaved, or as 8-bit RGB.")
        return deep
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
