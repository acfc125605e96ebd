"""A model's figures on patches that are spoiled in one way at a time, more and more, until it fails."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from sentinode import metrics
from sentinode.arrays import Floats, Ints, Pixels
from sentinode.data import PatchSet
from sentinode.data.degradations import blurred, compressed
from sentinode.formats.bundle import Manifest
from sentinode.logits import decisions
from sentinode.train.augmenting.scanner_effects import blur_kernel, sharpened, with_density

#: A model has failed once its AUC or its balanced accuracy has fallen by this much.
FAILING_LOSS = 0.1
# The patches of one level may cost this many multiply-adds, so that a large network's export stays short.
_LEVEL_MULTIPLY_ADDS = 7e10
_MOST_PATCHES = 1000
_LEAST_PATCHES = 200


def _disc_blur(patch: Pixels, radius_px: float) -> Pixels:
    return np.asarray(cv2.filter2D(patch, -1, blur_kernel(radius_px / 2, radius_px / 2, 0, disc=True)))


def _noisy(patch: Pixels, grey_levels: float) -> Pixels:
    noise = np.random.default_rng(int(patch.sum())).standard_normal(patch.shape, np.float32)
    return np.asarray((patch + grey_levels * noise).round().clip(0, 255), np.uint8)


def _hue_turned(patch: Pixels, degrees: float) -> Pixels:
    rotation, _ = cv2.Rodrigues(np.full(3, np.radians(degrees) / np.sqrt(3)))
    return np.asarray(cv2.transform(patch, rotation))


@dataclass(frozen=True)
class Degradation:
    """One way to spoil a uint8 [H,W,3] patch, and its levels from mild to severe."""

    spoil: Callable[[Pixels, float], Pixels]
    levels: tuple[float, ...]
    needs_colour: bool = False

    def apply(self, pixels: Pixels, level: float) -> Pixels:
        """Spoiled copies of uint8 [N,H,W,3] patches."""
        return np.stack([self.spoil(patch, level) for patch in pixels])


DEGRADATIONS = {
    "Gaussian blur, deviation in px": Degradation(blurred, (1, 1.5, 2, 3, 5)),
    "Disc blur, radius in px": Degradation(_disc_blur, (2, 3, 4, 6, 10)),
    "Sharpening, amount": Degradation(sharpened, (1, 3, 6, 12, 24)),
    "Noise, deviation in grey levels": Degradation(_noisy, (10, 20, 40, 80)),
    "JPEG, quality": Degradation(compressed, (50, 25, 10, 5, 2)),
    "Faded stain, times the density": Degradation(with_density, (0.5, 0.25, 0.12, 0.06)),
    "Strong stain, times the density": Degradation(with_density, (1.5, 2.5, 4, 8)),
    "Hue turned, degrees": Degradation(_hue_turned, (15, 30, 60, 120, 180), needs_colour=True),
}


@dataclass(frozen=True)
class Figures:
    """How a model did at one level of one degradation."""

    degradation: str
    level: float | None
    auc: float
    balanced_accuracy: float
    sensitivity: float | None
    specificity: float | None

    def fails_beside(self, clean: "Figures") -> bool:
        """Whether too much has been lost since `clean`."""
        return max(clean.auc - self.auc, clean.balanced_accuracy - self.balanced_accuracy) >= FAILING_LOSS


@dataclass(frozen=True)
class Robustness:
    """The figures on some patches as they are, and at each level up to the first at which the model fails."""

    patches: int
    clean: Figures
    degraded: list[Figures]


def measure_robustness(manifest: Manifest, patches: PatchSet, score: Callable[[Pixels], Floats]) -> Robustness | None:
    """None where there are too few patches of two classes, or the model is too large to score enough of them."""
    sample = patches.sample(min(_MOST_PATCHES, int(_LEVEL_MULTIPLY_ADDS / manifest.multiply_adds)))
    if len(sample) < _LEAST_PATCHES or len(np.unique(sample.truth)) < 2:
        return None
    pixels = sample.pixels()
    clean = _figures("None", None, score(pixels), sample.truth, manifest)
    degraded = []
    for name, degradation in DEGRADATIONS.items():
        if degradation.needs_colour and manifest.data.grey:
            continue
        for level in degradation.levels:
            figures = _figures(name, level, score(degradation.apply(pixels, level)), sample.truth, manifest)
            degraded.append(figures)
            if figures.fails_beside(clean):
                break
    return Robustness(len(sample), clean, degraded)


def _figures(degradation: str, level: float | None, logits: Floats, labels: Ints, manifest: Manifest) -> Figures:
    positive = manifest.data.positive
    decided = decisions(logits, positive, manifest.threshold)
    auc = metrics.auc(logits, labels)
    balanced_accuracy = metrics.recall(labels, decided)
    assert auc is not None and balanced_accuracy is not None
    if positive is None:
        return Figures(degradation, level, auc, balanced_accuracy, None, None)
    sensitivity = metrics.recall(labels, decided, positive)
    specificity = metrics.recall(labels, decided, 1 - positive)
    return Figures(degradation, level, auc, balanced_accuracy, sensitivity, specificity)
