"""AUC on patches that have been degraded as another scanner might."""

from collections.abc import Callable
from functools import partial

from sentinode import metrics
from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.data.degradations import blurred, colour_shifted, compressed
from sentinode.serve import Predictor, Scores

MAX_PATCHES = 4096
DEGRADATIONS: dict[str, Callable[[Pixels], Pixels]] = {
    "blur": partial(blurred, sigma_px=1),
    "jpeg": partial(compressed, quality=50),
    "colour_shift": colour_shifted,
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


def _degrade_in_place(degradation: Callable[[Pixels], Pixels], pixels: Pixels) -> None:
    for patch in pixels:
        patch[:] = degradation(patch)
