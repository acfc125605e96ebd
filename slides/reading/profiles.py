"""A slide's ICC profile, which says what colours its numbers stand for."""

import io
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from sentinode.arrays import Ints, Pixels

# The many variants of the sRGB profile differ by this much.
_SAME_COLOUR_LEVELS = 3
_THREE_BYTES = 0xFFFFFF
# So few that their numbers stay in the processor's cache.
_PIXELS_AT_ONCE = 1 << 16


class ToSrgb:
    """Turns a profile's colours into sRGB. Threads may share it.

    A slide has a thousand pixels for each of its colours, so each colour is worked out once and then looked up.
    """

    def __init__(self, transform: ImageCms.ImageCmsTransform) -> None:
        self._transform = transform
        # By a colour's three bytes: its three in sRGB, and a fourth that is 0 until they are known.
        self._table = np.zeros(_THREE_BYTES + 1, "<u4")

    def apply(self, pixels: Pixels) -> Pixels:
        """A new uint8 [H,W,3] array."""
        stored = pixels.reshape(-1, 3)
        turned = np.empty(pixels.size + 1, np.uint8)
        for start in range(0, len(stored), _PIXELS_AT_ONCE):
            part = stored[start : start + _PIXELS_AT_ONCE]
            colours = _as_words(np.append(part, np.uint8(0))).astype(np.intp)
            colours &= _THREE_BYTES
            # Each word's fourth byte is written over by the next pixel.
            _as_words(turned)[start : start + len(part)] = self._look_up(colours)
        return turned[:-1].reshape(pixels.shape)

    def _look_up(self, colours: Ints) -> NDArray[Any]:
        words = self._table.take(colours)
        if words.min() == 0:
            unknown = np.flatnonzero(words == 0)
            new = colours[unknown]
            image = Image.frombytes("RGB", (len(new), 1), new.astype("<u4").tobytes(), "raw", "RGBX")
            opaque = self._transform.apply(image).convert("RGBA")
            words[unknown] = self._table[new] = np.frombuffer(opaque.tobytes(), "<u4")
        return words


def _as_words(samples: Pixels) -> NDArray[Any]:
    """Each pixel of flat RGB `samples`, with the byte after it, as one number. The samples end in a spare byte."""
    return np.ndarray(len(samples) // 3, "<u4", samples, strides=(3,))


# A scanner gives all its slides the same profile, and a table takes 64 MB.
@lru_cache(maxsize=1)
def to_srgb(profile: bytes) -> ToSrgb | None:
    """None if the profile is sRGB already, or is not a readable RGB profile."""
    try:
        # Without lcms's one-pixel cache, threads can share the transform.
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            "RGB",
            "RGB",
            flags=ImageCms.Flags.NOCACHE,
        )
    except (OSError, ImageCms.PyCMSError):
        return None
    colours = np.array([list(product(range(40, 256, 40), repeat=3))], np.uint8)
    turned = np.asarray(transform.apply(Image.fromarray(colours)))
    largest_change = np.abs(turned.astype(int) - colours).max()
    return ToSrgb(transform) if largest_change > _SAME_COLOUR_LEVELS else None
