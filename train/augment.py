"""Every augmentation, defined once, and the seeding that makes a patch's result independent of workers."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import albumentations as A
import cv2
import numpy as np

from sentinode.arrays import Pixels

# Optical density of haematoxylin, eosin and a residual, in red, green and blue (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_UNMIX = np.linalg.inv(_STAINS)
_DENSITY = (-np.log((np.arange(256) + 1) / 256)).astype(np.float32)


class StainJitter(A.ImageOnlyTransform):  # type: ignore[misc]
    """Scale and shift each stain's amount (Tellez et al., 2018).

    Unmixing, jitter and remixing are all linear in optical density, so they fold into one 3 x 4 matrix.
    """

    def __init__(self, scale: float, shift: float, p: float) -> None:
        super().__init__(p=p)
        self.scale, self.shift = scale, shift

    def get_params(self) -> dict[str, Any]:
        gain, offset = self.random_generator.uniform(-1, 1, (2, 3))
        mixing = _UNMIX * (1 + self.scale * gain) @ _STAINS
        return {"matrix": -np.column_stack([mixing.T, self.shift * offset @ _STAINS])}

    def apply(self, img: Pixels, matrix: Any, **params: Any) -> Any:
        light = cv2.exp(cv2.transform(cv2.LUT(img, _DENSITY), matrix))
        return cv2.convertScaleAbs(light, alpha=256, beta=-1)


def _affine(**ranges: Any) -> Any:
    return A.Affine(keep_ratio=False, **ranges)


AUGMENTATIONS: dict[str, Callable[[], list[Any]]] = {
    "mirror": lambda: [A.HorizontalFlip(p=0.5)],
    "flips": lambda: [A.HorizontalFlip(p=0.5), A.VerticalFlip(p=0.5)],
    "turns": lambda: [A.D4(p=1)],
    # Keras's zoom of 0.6 to 1.4 scales the sampling grid, so the picture scales by its inverse.
    "paper_warp": lambda: [
        _affine(
            rotate=(-180, 180),
            translate_percent=(-0.25, 0.25),
            scale=(1 / 1.4, 1 / 0.6),
            border_mode=cv2.BORDER_REPLICATE,
            p=1,
        )
    ],
    "small_warp": lambda: [_affine(rotate=(-15, 15), translate_percent=(-0.125, 0.125), p=1)],
    "centred_warp": lambda: [
        _affine(
            rotate=(-45, 45),
            translate_percent=(-0.04, 0.04),
            scale=(0.9, 1.1),
            border_mode=cv2.BORDER_REFLECT_101,
            p=0.5,
        )
    ],
    "stain": lambda: [StainJitter(scale=0.2, shift=0.05, p=0.8)],
    "colour": lambda: [A.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.3, hue=0.04, p=0.8)],
    "blur": lambda: [A.GaussianBlur(sigma_limit=(0.3, 1.2), p=0.15)],
    "jpeg": lambda: [A.ImageCompression(quality_range=(50, 95), p=0.25)],
}


class Augmenter:
    """Applies the named augmentations in turn."""

    def __init__(self, names: Sequence[str], seed: int) -> None:
        self._steps = [step for name in names for step in AUGMENTATIONS[name]()]
        self._seed = seed

    def __call__(self, pixels: Pixels, epoch: int, samples: Sequence[int]) -> None:
        """Augment uint8 [N,H,W,3] in place. Each patch's draws depend on the seed, epoch and sample alone."""
        for place, sample in enumerate(samples if self._steps else ()):
            numbers = np.random.default_rng((self._seed, epoch, sample))
            choices = random.Random(int(numbers.integers(2**62)))
            image = pixels[place]
            for step in self._steps:
                step.set_random_state(numbers, choices)
                image = step(image=image)["image"]
            pixels[place] = image
