"""Putting one slide's stain on another's tissue, so that a stain says nothing about the label."""

import cv2
import numpy as np
from scipy.linalg import sqrtm

from sentinode.arrays import Floats, Pixels
from sentinode.train.augmenting.scanner_effects import DENSITY

# Pixels that are paler than this, summed over the colours, are glass or fat, and say little of the stain.
_LEAST_DENSITY = 0.6
# Two stains hardly use the third direction of colour, and matching what is left there would only amplify noise.
_NOISE = 1e-3


def stain_of(patches: Pixels) -> Floats:
    """[3,3]: the second moments of the optical densities in uint8 [N,H,W,3]."""
    densities = DENSITY[patches[:, ::4, ::4].reshape(-1, 3)].astype(np.float64)
    stained = densities[densities.sum(axis=1) > _LEAST_DENSITY]
    return np.asarray(stained.T @ stained / max(1, len(stained)) + _NOISE * np.eye(3))


def mixing_between(source: Floats, target: Floats) -> Floats:
    """[3,3]: the least change of densities that turns one stain into another (Olkin and Pukelsheim, 1982)."""
    root = sqrtm(source)
    inverse = np.linalg.inv(root)
    return np.asarray(np.real(inverse @ sqrtm(root @ target @ root) @ inverse))


def restained(patch: Pixels, mixing: Floats) -> Pixels:
    """uint8 [H,W,3], with its densities mixed. Glass stays glass."""
    light = cv2.exp(cv2.transform(cv2.LUT(patch, DENSITY), -mixing))
    return np.asarray(cv2.convertScaleAbs(light, alpha=256, beta=-1))
