"""The figures of merit of scored, labelled patches."""

from collections import Counter
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.data import PatchSet
from sentinode.quality.judging import QUALITIES
from sentinode.serve import Scores


def patch_figures(scores: Scores, patches: PatchSet) -> dict[str, Any]:
    """`patches` are the ones that were scored. An undefined figure is None."""
    facts = scores.manifest.data
    positive = facts.positive
    labels = patches.truth
    decided = scores.decided
    auc = metrics.auc(scores.logits, labels)
    auc_undefined = None
    if auc is None:
        auc_undefined = f"AUC is undefined: every patch is labelled {facts.shown_classes[labels[0]]}."
    quality_counts = Counter(scores.quality)
    return {
        "patches": len(labels),
        "classes": facts.classes,
        "positive": None if positive is None else facts.classes[positive],
        "threshold": None if positive is None else scores.manifest.threshold,
        "auc": auc,
        "auc_undefined": auc_undefined,
        "auc_interval": metrics.auc_interval(scores.logits, labels, patches.slides),
        "interval_by": "patch" if patches.slides is None else "slide",
        "accuracy": float(np.mean(decided == labels)),
        "balanced_accuracy": metrics.recall(labels, decided),
        "sensitivity": None if positive is None else metrics.recall(labels, decided, positive),
        "specificity": None if positive is None else metrics.recall(labels, decided, 1 - positive),
        "calibration_error": metrics.calibration_error(scores.logits, labels, positive),
        "confusion": metrics.confusion(labels, decided, len(facts.classes)).tolist(),
        "quality": {quality: quality_counts[quality] for quality in QUALITIES},
    }
