"""Spoiling a uint8 [H,W,3] patch as another scanner might. `eval` and the model card measure with the same ones."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from sentinode.arrays import Pixels

#: Of red, green and blue. Training jitters stains, brightness, contrast, saturation and hue, but never tone curves.
_GAMMAS = (0.8, 1.0, 1.25)
#: The new value of each of the 256 levels, for one channel after another.
_TONE_CURVES = [round(255 * (level / 255) ** gamma) for gamma in _GAMMAS for level in range(256)]


def blurred(patch: Pixels, sigma_px: float) -> Pixels:
    """Under a Gaussian blur with this standard deviation."""
    smooth = gaussian_filter(patch, sigma_px, output=np.float32, mode="mirror", truncate=3, axes=(0, 1))
    return np.asarray(smooth.round(), np.uint8)


def compressed(patch: Pixels, quality: float) -> Pixels:
    """After a round through JPEG."""
    file = io.BytesIO()
    Image.fromarray(patch).save(file, "JPEG", quality=int(quality))
    return np.asarray(Image.open(file))


def colour_shifted(patch: Pixels) -> Pixels:
    """With other tone curves."""
    return np.asarray(Image.fromarray(patch).point(_TONE_CURVES))
