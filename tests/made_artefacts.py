"""What spoils a slide, applied to uint8 [N,H,W,3] patches: blur, noise, JPEG, pen and other stains."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
PENS = {"green": (60, 180, 130), "blue": (50, 80, 200), "black": (50, 50, 55), "red": (220, 50, 60)}


def _bytes(levels):
    return np.round(levels).clip(0, 255).astype(np.uint8)


def _density(pixels):
    return -np.log(np.maximum(pixels, 1).astype(np.float32) / 255)


def _convolved(pixels, kernel):
    return _bytes(ndimage.convolve(pixels.astype(np.float32), kernel[None, :, :, None] / kernel.sum()))


def gaussian_blur(pixels, sigma_px):
    return _bytes(ndimage.gaussian_filter(pixels.astype(np.float32), (0, sigma_px, sigma_px, 0)))


def disc_blur(pixels, radius_px):
    y, x = np.mgrid[-radius_px : radius_px + 1, -radius_px : radius_px + 1]
    return _convolved(pixels, np.clip(radius_px + 0.5 - np.hypot(x, y), 0, 1))


def motion_blur(pixels, length_px, degrees):
    reach = length_px // 2 + 1
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along = np.clip(length_px / 2 + 0.5 - abs(x * cos + y * sin), 0, 1)
    across = np.clip(1 - abs(y * cos - x * sin), 0, 1)
    return _convolved(pixels, along * across)


def noisy(pixels, grey_levels):
    return _bytes(pixels + grey_levels * np.random.default_rng(0).standard_normal(pixels.shape, np.float32))


def as_jpeg(pixels, quality=75):
    copies = []
    for patch in pixels:
        Image.fromarray(patch).save(packed := io.BytesIO(), "JPEG", quality=quality)
        copies.append(np.asarray(Image.open(packed)))
    return np.stack(copies)


def under_pen(pixels, colour):
    return _bytes(pixels * (np.array(colour, np.float32) / 255))


def with_stain_times(pixels, factor):
    return _bytes(255 * np.exp(-factor * _density(pixels)))


def as_grey(pixels):
    return np.repeat(pixels[..., 1:2], 3, axis=3)


def as_ihc(pixels, dab):
    """The patches' own haematoxylin, with `dab` times as much DAB as they have eosin."""
    amounts = (_density(pixels) @ np.linalg.inv(STAINS)).clip(0)
    return _bytes(255 * np.exp(-amounts[..., :1] * STAINS[0] - dab * amounts[..., 1:2] * STAINS[2]))


def as_fluorescence(pixels):
    """Nuclei that glow blue on black."""
    haematoxylin = _density(pixels) @ np.linalg.inv(STAINS)[:, :1]
    return _bytes(6 + haematoxylin.clip(0) * (0, 20, 130))


def glass(colour, count=4):
    return np.full((count, 96, 96, 3), colour, np.uint8)
