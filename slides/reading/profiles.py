"""A slide's ICC profile, which says what colours its numbers stand for."""

import io
from itertools import product

import numpy as np
from PIL import Image, ImageCms

# The many variants of the sRGB profile differ by this much.
_SAME_COLOUR_LEVELS = 3


def transform_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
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
    return transform if largest_change > _SAME_COLOUR_LEVELS else None
