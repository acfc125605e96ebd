"""What scanners and laboratories do to a picture: stain, focus, sharpening and noise."""

from typing import Any

import albumentations as A
import cv2
import numpy as np

from sentinode.arrays import Floats, Pixels

# Optical density of haematoxylin, eosin and a residual, in red, green and blue (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_UNMIX = np.linalg.inv(_STAINS)
#: The optical density of each of the 256 levels.
DENSITY = (-np.log((np.arange(256) + 1) / 256)).astype(np.float32)


class StainJitter(A.ImageOnlyTransform):  # type: ignore[misc]
    """Scale and shift each stain's amount (Tellez et al., 2018).

    Unmixing, jitter and remixing are all linear in optical density, so they fold into one 3 x 4 matrix.
    """

    def __init__(self, scale: float, shift: float, p: float) -> None:
        super().__init__(p=p)
        self.scale = scale
        self.shift = shift

    def get_params(self) -> dict[str, Any]:
        gain, offset = self.random_generator.uniform(-1, 1, (2, 3))
        mixing = _UNMIX * (1 + self.scale * gain) @ _STAINS
        return {"matrix": -np.column_stack([mixing.T, self.shift * offset @ _STAINS])}

    def apply(self, img: Pixels, matrix: Any, **params: Any) -> Any:
        light = cv2.exp(cv2.transform(cv2.LUT(img, DENSITY), matrix))
        return cv2.convertScaleAbs(light, alpha=256, beta=-1)


class StainStrength(A.ImageOnlyTransform):  # type: ignore[misc]
    """Multiply the optical density, as a faded slide or a thick section does."""

    def __init__(self, weakest: float, strongest: float, p: float) -> None:
        super().__init__(p=p)
        self.weakest = weakest
        self.strongest = strongest

    def get_params(self) -> dict[str, Any]:
        return {"strength": self.random_generator.uniform(self.weakest, self.strongest)}

    def apply(self, img: Pixels, strength: float, **params: Any) -> Any:
        return with_density(img, strength)


def with_density(image: Pixels, factor: float) -> Pixels:
    """The image with its optical density multiplied by `factor`."""
    levels = 256 * np.exp(-factor * DENSITY) - 1
    return np.asarray(cv2.LUT(image, levels.round().clip(0, 255).astype(np.uint8)))


class Defocus(A.ImageOnlyTransform):  # type: ignore[misc]
    """Blur with a Gaussian, with a lens's disc, or with either drawn out one way, as by a moving stage."""

    def __init__(self, least_px: float, most_px: float, p: float) -> None:
        """The limits are of the kernel's standard deviation along its longer axis."""
        super().__init__(p=p)
        self.least_px = least_px
        self.most_px = most_px

    def get_params(self) -> dict[str, Any]:
        rng = self.random_generator
        long_px = rng.uniform(self.least_px, self.most_px)
        short_px = long_px
        if rng.random() < 0.25:
            short_px *= rng.uniform(0.2, 1)
        angle = rng.uniform(0, np.pi)
        is_disc = rng.random() < 0.4
        return {"kernel": blur_kernel(long_px, short_px, angle, disc=is_disc)}

    def apply(self, img: Pixels, kernel: Floats, **params: Any) -> Any:
        return cv2.filter2D(img, -1, kernel)


def blur_kernel(long_px: float, short_px: float, angle: float, *, disc: bool) -> Floats:
    """A Gaussian or a disc with these standard deviations along `angle` and across it."""
    reach = int(np.ceil(2.5 * long_px))
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    along = x * np.cos(angle) + y * np.sin(angle)
    across = y * np.cos(angle) - x * np.sin(angle)
    deviations = np.hypot(along / long_px, across / short_px)
    # A disc's radius is two of its standard deviations. Its rim is softened over one pixel.
    weights = np.clip((2 - deviations) * long_px + 0.5, 0, 1) if disc else np.exp(-(deviations**2) / 2)
    kernel: Floats = (weights / weights.sum()).astype(np.float32)
    return kernel


class UnsharpMask(A.ImageOnlyTransform):  # type: ignore[misc]
    """Add back a multiple of the detail that a blur removes, as scanners' software does."""

    def get_params(self) -> dict[str, Any]:
        return {"sigma_px": self.random_generator.uniform(0.6, 2), "amount": self.random_generator.uniform(0.3, 1.5)}

    def apply(self, img: Pixels, sigma_px: float, amount: float, **params: Any) -> Any:
        return sharpened(img, amount, sigma_px)


def sharpened(image: Pixels, amount: float, sigma_px: float = 1) -> Pixels:
    """The image plus `amount` times what a Gaussian blur takes from it."""
    return np.asarray(cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), sigma_px), -amount, 0))


class SensorNoise(A.ImageOnlyTransform):  # type: ignore[misc]
    """Gaussian noise, in grey levels: either the same in all three colours, or each colour's own."""

    def __init__(self, most_levels: float, p: float) -> None:
        super().__init__(p=p)
        self.most_levels = most_levels

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        rng = self.random_generator
        height, width = params["shape"][:2]
        channels = 1 if rng.random() < 0.4 else 3
        noise = rng.standard_normal((height, width, channels), np.float32)
        return {"noise": noise * float(rng.uniform(1, self.most_levels))}

    def apply(self, img: Pixels, noise: Floats, **params: Any) -> Any:
        return (img + noise).round().clip(0, 255).astype(np.uint8)
