"""Augmentations that build a patch from parts, for models that judge a window's central third.

None of them changes a patch's label. Each is given the label, and keeps to the changes that leave it true.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sentinode.arrays import Floats, Mask, Pixels


@dataclass(frozen=True)
class Partners:
    """The patches that parts may be taken from: uint8 [N,H,W,3], and which of them are tumour."""

    pixels: Pixels
    tumour: Mask

    def draw(self, rng: Generator, *, normal_only: bool) -> Pixels | None:
        """One of them, unless there is none of that kind."""
        rows = np.flatnonzero(~self.tumour) if normal_only else np.arange(len(self.pixels))
        return self.pixels[rows[rng.integers(len(rows))]] if len(rows) else None


@dataclass(frozen=True)
class Paste:
    """Replaces some of the ring with any tissue, or all but a small or thin part of the centre with normal tissue.

    The first teaches that tumour in the ring does not count, and the second that a little in the centre does.
    Both classes are treated alike, so that a seam says nothing about the label.
    """

    ring_chance: float
    centre_chance: float

    def __call__(self, image: Pixels, is_tumour: bool, partners: Partners, rng: Generator) -> Pixels:
        chance = rng.random()
        if chance >= self.ring_chance + self.centre_chance:
            return image
        keeps_centre = chance < self.ring_chance
        partner = partners.draw(rng, normal_only=not keeps_centre)
        if partner is None:
            return image
        depth = _around_centre(image, rng) if keeps_centre else _part_of_centre(image, rng)
        own_share = _soft_edge(depth, rng.uniform(1, 6))
        return np.asarray(cv2.blendLinear(image, partner, own_share, 1 - own_share))


def blur_normal(image: Pixels, is_tumour: bool, partners: Partners, rng: Generator) -> Pixels:
    """Blur some normal patches and no tumour, so that a patch which blur has made doubtful leans to normal."""
    if is_tumour or rng.random() >= 0.06:
        return image
    return np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(1.5, 4)))


def add_artefact(image: Pixels, is_tumour: bool, partners: Partners, rng: Generator) -> Pixels:
    """Add thin ink or a fold to any patch. Only a normal patch may lose its tissue, to glass, thick ink or blur."""
    # One draw picks at most one artefact: each has the chance between its limit and the one before.
    chance = rng.random()
    if chance < 0.015:
        return _inked(image, rng, most_density=1.2)
    if chance < 0.03:
        return _folded(image, partners, rng)
    if is_tumour:
        return image
    if chance < 0.045:
        return _glass(image, rng)
    if chance < 0.065:
        return _inked(_glass(image, rng), rng, most_density=4)
    if chance < 0.075:
        return _inked(image, rng, most_density=4)
    if chance < 0.09:
        return np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(3, 8)))
    return image


# A shape is a float32 [H,W] array of how deep inside it each pixel lies. Outside, the depth is negative.


def _axes(image: Pixels, angle: float) -> tuple[Floats, Floats]:
    """Each pixel's distance from the patch's middle, along a direction and across it."""
    height, width = image.shape[:2]
    y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    x = np.arange(width, dtype=np.float32)[None, :] - (width - 1) / 2
    cosine, sine = float(np.cos(angle)), float(np.sin(angle))
    return x * cosine + y * sine, y * cosine - x * sine


def _around_centre(image: Pixels, rng: Generator) -> Floats:
    """A shape with one to four straight edges that holds the whole centre."""
    half_centre = len(image) / 6
    first_angle = rng.uniform(0, 2 * np.pi)
    depths = []
    for edge in range(rng.integers(1, 5)):
        angle = first_angle + edge * np.pi / 2
        corner = half_centre * (abs(np.cos(angle)) + abs(np.sin(angle)))
        distance = float(corner + half_centre * rng.uniform(0.1, 0.8))
        along, _ = _axes(image, angle)
        depths.append(distance - along)
    return np.asarray(np.minimum.reduce(depths))


def _part_of_centre(image: Pixels, rng: Generator) -> Floats:
    """An ellipse over the centre: as small as a few cells, or as long as a strand under the capsule."""
    half_centre = len(image) / 6
    along, across = _axes(image, rng.uniform(0, 2 * np.pi))
    half_width = half_centre * rng.uniform(0.6, 1.4)
    half_length = half_width * rng.uniform(1, 5)
    offset = half_centre * rng.uniform(0, 0.5)
    return np.asarray(half_width * (1 - np.hypot(along / half_length, (across - offset) / half_width)))


def _stroke(image: Pixels, rng: Generator, half_width_px: float) -> Floats:
    """A gently curved band across the patch."""
    along, across = _axes(image, rng.uniform(0, 2 * np.pi))
    bend = rng.uniform(-0.5, 0.5) / len(image)
    offset = rng.uniform(0, len(image) / 3 + half_width_px / 2)
    return np.asarray(half_width_px - np.abs(across + bend * along**2 - offset))


def _soft_edge(depth: Floats, width_px: float) -> Floats:
    """1 inside a shape and 0 outside, changing over `width_px`."""
    return np.asarray(np.clip(depth / width_px + 0.5, 0, 1), np.float32)


def _darkened(image: Pixels, density: Floats) -> Pixels:
    return np.asarray(image * np.exp(-density), np.uint8)


def _glass(like: Pixels, rng: Generator) -> Pixels:
    """Faintly tinted glass, often with a scratch or the edge of a bubble, and with specks of dust."""
    colour = rng.uniform(200, 255) + rng.uniform(-6, 6, 3)
    glass = np.full(like.shape, colour.clip(0, 255), np.uint8)
    for _ in range(rng.integers(4)):
        middle = rng.integers(len(like), size=2).tolist()
        radius = int(rng.integers(1, 5))
        speck_colour = colour * rng.uniform(0.2, 0.9)
        cv2.circle(glass, middle, radius, speck_colour.tolist(), cv2.FILLED)
    if rng.random() < 0.5:
        stroke = _stroke(like, rng, half_width_px=rng.uniform(0.5, 4))
        line = _soft_edge(stroke, rng.uniform(1, 4))
        glass = _darkened(glass, line[..., None] * rng.uniform(0.2, 2.5))
    return glass


def _inked(image: Pixels, rng: Generator, most_density: float) -> Pixels:
    """One or two pen strokes of any colour. They lie on the coverslip, so their edges are out of focus."""
    for _ in range(rng.integers(1, 3)):
        stroke = _stroke(image, rng, len(image) * rng.uniform(0.1, 1))
        cover = _soft_edge(stroke, len(image) * rng.uniform(0.03, 0.6))
        colour = rng.random(3, np.float32) ** 2
        density = colour / colour.max() * rng.uniform(0.3, most_density)
        image = _darkened(image, cover[..., None] * density)
    return image


def _folded(image: Pixels, partners: Partners, rng: Generator) -> Pixels:
    """A band in which a second layer of normal tissue, a little out of focus, lies on the first."""
    layer = partners.draw(rng, normal_only=True)
    if layer is None:
        return image
    layer = np.asarray(cv2.GaussianBlur(layer, (0, 0), rng.uniform(0.5, 2)))
    density = -np.log((layer.astype(np.float32) + 1) / 256) * rng.uniform(0.6, 1.6)
    band = _stroke(image, rng, half_width_px=len(image) * rng.uniform(0.08, 0.4))
    cover = _soft_edge(band, rng.uniform(2, 8))
    return _darkened(image, cover[..., None] * density)
