import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from sentinode.errors import InputError
from sentinode.images import PatchShape, decode_patch
from tests.made import drawn

SHAPE = PatchShape(96, 96)
# Few enough colours for a palette to hold them exactly.
PATCH = np.asarray(Image.fromarray(drawn(1)[0][0]).quantize(200).convert("RGB"))
DEEP = PATCH.astype(np.uint16)


def pillow(pixels, kind, mode=None, **options):
    image = Image.fromarray(pixels)
    image = image.quantize(256, dither=Image.Dither.NONE) if mode == "P" else image.convert(mode or image.mode)
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(content := io.BytesIO(), pixels, **{"photometric": "rgb"} | options)
    return content.getvalue()


def png16(pixels):
    return cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()


def png_claiming(side):
    content = bytearray(pillow(PATCH, "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


SAME = {
    "tiff": pillow(PATCH, "TIFF"),
    "png": pillow(PATCH, "PNG"),
    "bmp": pillow(PATCH, "BMP"),
    "webp": pillow(PATCH, "WEBP", lossless=True),
    "opaque rgba": pillow(PATCH, "PNG", "RGBA"),
    "opaque rgba tiff": pillow(PATCH, "TIFF", "RGBA"),
    "palette": pillow(PATCH, "PNG", "P"),
    "lzw": pillow(PATCH, "TIFF", compression="tiff_lzw"),
    "planar": tiff(PATCH.transpose(2, 0, 1), planarconfig="separate"),
    "tiled": tiff(PATCH, tile=(64, 64)),
    "strips": tiff(PATCH, rowsperstrip=7),
    "big-endian": tiff(PATCH, byteorder=">"),
    "16-bit tiff": tiff(DEEP * 257),
    "16-bit big-endian tiff": tiff(DEEP * 257, byteorder=">"),
    "16-bit deflated tiff": tiff(DEEP * 257, compression="zlib"),
    "16-bit png": png16(DEEP * 257),
}
REFUSED = {
    "grey": (pillow(PATCH, "PNG", "L"), "is grey"),
    "grey jpeg": (pillow(PATCH, "JPEG", "L"), "is grey"),
    "float": (tiff(PATCH.astype(np.float32)), "floating-point"),
    "cmyk": (pillow(PATCH, "TIFF", "CMYK"), "CMYK"),
    "cmyk jpeg": (pillow(PATCH, "JPEG", "CMYK"), "CMYK"),
    "8 bits in 16": (tiff(DEEP), "near black"),
    "12 bits in 16": (png16(DEEP * 16), "near black"),
    "16-bit planes": (tiff((DEEP * 257).transpose(2, 0, 1), planarconfig="separate"), "separate planes"),
    "other size": (pillow(PATCH[:64], "PNG"), "is 96 x 64 px, not 96 x 96 px"),
    "other size jpeg": (pillow(PATCH[:64], "JPEG"), "is 96 x 64 px, not 96 x 96 px"),
    "slide-sized": (png_claiming(5000), "sentinode slide"),
    "bomb": (png_claiming(60000), "too many pixels"),
    "empty": (b"", "empty"),
    "text": (b"id,label\n" * 9, "not a readable"),
    "stack": (tiff(np.stack([PATCH, PATCH])), "several pages"),
}


@pytest.mark.parametrize("name", SAME)
def test_every_lossless_form_gives_the_same_pixels(name):
    np.testing.assert_array_equal(decode_patch(SAME[name], SHAPE), PATCH)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0, "quality": 95}])
def test_jpeg_gives_pillows_pixels(options):
    content = pillow(PATCH, "JPEG", **options)
    np.testing.assert_array_equal(decode_patch(content, SHAPE), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_true_rgb_is_refused_with_its_cause(name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause):
        decode_patch(content, SHAPE)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("content", [*SAME.values(), pillow(PATCH, "JPEG")], ids=[*SAME, "jpeg"])
def test_a_file_cut_anywhere_is_refused(content):
    for length in (3, 9, 40, 130, len(content) // 2, len(content) * 8 // 10):
        with pytest.raises(InputError):
            decode_patch(content[:length], SHAPE)


def test_files_that_share_a_header_each_give_their_own_pixels():
    for patch in drawn(3)[0]:
        np.testing.assert_array_equal(decode_patch(tiff(patch), SHAPE), patch)
    with pytest.raises(InputError, match="not 192 x 48"):
        decode_patch(tiff(patch), PatchShape(48, 192))


def test_a_turned_tiff_gives_the_same_pixels_every_time():
    content = pillow(PATCH, "TIFF", tiffinfo={274: 2})
    for _ in range(2):
        np.testing.assert_array_equal(decode_patch(content, SHAPE), PATCH[:, ::-1])


def test_a_tiff_whose_offsets_are_fractions_is_refused():
    content = pillow(PATCH, "TIFF").replace(struct.pack("<HH", 273, 4), struct.pack("<HH", 273, 5), 1)
    with pytest.raises(InputError, match="damaged"):
        decode_patch(content, SHAPE)


def test_a_jpeg_with_a_hole_is_refused():
    content = pillow(PATCH, "JPEG")
    with pytest.raises(InputError, match="damaged"):
        decode_patch(content[:1000] + content[1500:], SHAPE)


def test_transparency_is_composited_on_white():
    alpha = np.full((96, 96, 1), 255, np.uint8)
    alpha[:10], alpha[10:20] = 0, 128
    pixels = decode_patch(pillow(np.dstack([PATCH, alpha]), "PNG"), SHAPE)
    np.testing.assert_allclose(pixels, PATCH * (alpha / 255) + (255 - alpha), atol=1)


def test_a_grey_model_takes_grey_however_it_is_saved_and_refuses_colour():
    grey, shape = PATCH[..., 1], PatchShape(96, 96, grey=True)
    for content in (pillow(grey, "PNG"), pillow(grey, "PNG", "RGB"), pillow(grey.astype(np.uint16) * 257, "PNG")):
        np.testing.assert_array_equal(decode_patch(content, shape), np.dstack([grey] * 3))
    with pytest.raises(InputError, match="in colour"):
        decode_patch(SAME["png"], shape)
