"""AUC on patches that have been degraded as another scanner might."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageFilter

from sentinode import metrics
from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.serve import Predictor, Scores

MAX_PATCHES = 4096
#: Of red, green and blue. Training jitters stains, brightness, contrast, saturation and hue, but never tone curves.
_GAMMAS = (0.8, 1.0, 1.25)
#: The new value of each of the 256 levels, for one channel after another.
_TONE_CURVES = [round(255 * (level / 255) ** gamma) for gamma in _GAMMAS for level in range(256)]

Degradation = Callable[[Image.Image], Image.Image]


def _jpeg(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=50)
    return Image.open(file)


DEGRADATIONS: dict[str, Degradation] = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "jpeg": _jpeg,
    "colour_shift": lambda image: image.point(_TONE_CURVES),
}


def robustness(predictor: Predictor, patches: PatchSet, clean: Scores) -> dict[str, float | None]:
    """AUC before and after each degradation, on the same sample of the scored `patches`."""
    rows = patches.sample_places(MAX_PATCHES)
    sample = patches[rows]
    aucs = {"clean": metrics.auc(clean.logits[rows], sample.truth)}
    for name, degradation in DEGRADATIONS.items():
        if name == "colour_shift" and predictor.manifest.data.grey:
            continue
        batches = predictor.stream([sample], partial(_degrade_in_place, degradation))
        scores = Scores.joined(predictor.manifest, list(batches))
        aucs[name] = metrics.auc(scores.logits, sample.truth[scores.places])
    return aucs


def _degrade_in_place(degradation: Degradation, pixels: Pixels) -> None:
    for patch in pixels:
        patch[:] = np.asarray(degradation(Image.fromarray(patch)))
