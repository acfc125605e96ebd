"""AUC on patches that have been degraded as another scanner might."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from sentinode import metrics
from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.serve import Predictor, Scores

MAX_PATCHES = 4096
# Training jitters stain amounts, brightness, contrast, saturation and hue, but never a channel's tone curve.
_TONE_CURVES = np.round(255 * (np.arange(256) / 255) ** np.array([[0.8], [1.0], [1.25]])).astype(int).ravel().tolist()


def _jpeg(image: Image.Image) -> Image.Image:
    image.save(packed := io.BytesIO(), "JPEG", quality=50)
    return Image.open(packed)


DEGRADATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "jpeg": _jpeg,
    "colour_shift": lambda image: image.point(_TONE_CURVES),
}


def robustness(predictor: Predictor, patches: PatchSet, clean: Scores) -> dict[str, float | None]:
    """AUC before and after each degradation, on the same sample of the scored `patches`."""
    places = patches.sample_places(MAX_PATCHES)
    sample = patches[places]
    found = {"clean": metrics.auc(clean.logits[places], sample.truth)}
    for name, degrade in DEGRADATIONS.items():
        if name == "colour_shift" and predictor.manifest.data.grey:
            continue

        def alter(pixels: Pixels, degrade: Callable[[Image.Image], Image.Image] = degrade) -> None:
            for patch in pixels:
                patch[:] = degrade(Image.fromarray(patch))

        scores = Scores.joined(predictor.manifest, list(predictor.stream([sample], alter)))
        found[name] = metrics.auc(scores.logits, sample.truth[scores.places])
    return found
