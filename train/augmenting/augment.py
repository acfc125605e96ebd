"""Every augmentation, defined once, and the seeding that makes a patch's result independent of workers."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import albumentations as A
import cv2
import numpy as np

from sentinode.arrays import Mask, Pixels
from sentinode.train.augmenting.composites import Partners, Paste, add_artefact, blur_normal
from sentinode.train.augmenting.scanner_effects import Defocus, SensorNoise, StainJitter, StainStrength, UnsharpMask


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
    "wide_stain": lambda: [StainJitter(scale=0.3, shift=0.05, p=0.8), StainStrength(0.45, 1.5, p=0.25)],
    "colour": lambda: [A.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.3, hue=0.04, p=0.8)],
    "blur": lambda: [A.GaussianBlur(sigma_limit=(0.3, 1.2), p=0.15)],
    "defocus": lambda: [Defocus(least_px=0.4, most_px=3.2, p=0.3)],
    "sharpen": lambda: [UnsharpMask(p=0.12)],
    "noise": lambda: [SensorNoise(most_levels=14, p=0.15)],
    "jpeg": lambda: [A.ImageCompression(quality_range=(50, 95), p=0.25)],
}

#: These read the labels, so they need two classes of which one is tumour.
COMPOSITES = {
    "paste": Paste(ring_chance=0.2, centre_chance=0.08),
    "light_paste": Paste(ring_chance=0.06, centre_chance=0.02),
    "artefacts": add_artefact,
    "blurred_normals": blur_normal,
}


class Augmenter:
    """Applies the named augmentations in turn."""

    def __init__(self, names: Sequence[str], seed: int) -> None:
        self._steps: list[Any] = []
        for name in names:
            if name in COMPOSITES:
                self._steps.append(COMPOSITES[name])
            else:
                self._steps += AUGMENTATIONS[name]()
        self._seed = seed

    def __call__(self, pixels: Pixels, epoch: int, samples: Sequence[int], tumour: Mask | None = None) -> None:
        """Augment uint8 [N,H,W,3] in place. Each patch's draws depend on the seed, epoch and sample alone.

        Composites need to know which patches are `tumour`, and take their parts from these same patches.
        """
        if not self._steps:
            return
        partners = None if tumour is None else Partners(pixels.copy(), tumour)
        for row, sample in enumerate(samples):
            rng = np.random.default_rng((self._seed, epoch, sample))
            python_rng = random.Random(int(rng.integers(2**62)))
            image = pixels[row]
            for step in self._steps:
                if isinstance(step, A.BasicTransform):
                    step.set_random_state(rng, python_rng)
                    image = step(image=image)["image"]
                else:
                    assert partners is not None
                    image = step(image, partners.tumour[row], partners, rng)
            pixels[row] = image
