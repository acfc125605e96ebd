"""The figures of merit of scored, labelled patches."""

from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.data import PatchSet
from sentinode.quality import QUALITIES
from sentinode.serve import Scores


def figures(scores: Scores, patches: PatchSet) -> dict[str, Any]:
    """`patches` are the ones that were scored. An undefined figure is None."""
    facts, labels, decided = scores.manifest.data, patches.truth, scores.decided
    positive = facts.positive
    auc = metrics.auc(scores.logits, labels)
    only = facts.shown_classes[labels[0]]
    flags = np.bincount(scores.manifest.quality.judge(scores.described), minlength=len(QUALITIES))
    return {
        "patches": len(labels),
        "classes": facts.classes,
        "positive": None if positive is None else facts.classes[positive],
        "threshold": None if positive is None else scores.manifest.threshold,
        "auc": auc,
        "auc_undefined": f"AUC is undefined: every patch is labelled {only}." if auc is None else None,
        "auc_interval": metrics.auc_interval(scores.logits, labels, patches.slides),
        "interval_by": "patch" if patches.slides is None else "slide",
        "accuracy": float(np.mean(decided == labels)),
        "balanced_accuracy": metrics.recall(labels, decided),
        "sensitivity": None if positive is None else metrics.recall(labels, decided, positive),
        "specificity": None if positive is None else metrics.recall(labels, decided, 1 - positive),
        "calibration_error": metrics.calibration_error(scores.logits, labels, positive),
        "confusion": metrics.confusion(labels, decided, len(facts.classes)).tolist(),
        "quality": dict(zip(QUALITIES, flags.tolist(), strict=True)),
    }
