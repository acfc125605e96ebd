"""The gate: what a variant must keep of its reference's answers."""

from dataclasses import dataclass

import numpy as np

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.formats.bundle import GateFigures
from sentinode.logits import decisions

MAX_FP32_LOGIT_ERROR = 1e-3
#: An imported model's logits may be the logarithms of probabilities, and float32 leaves tiny ones few digits.
MAX_FP32_PROBABILITY_ERROR = 1e-5
MAX_AUC_LOSS = 0.002
MAX_SENSITIVITY_LOSS = 0.01
MIN_AGREEMENT = 0.98
MIN_PATCHES = 200
MIN_PATCHES_A_SIDE = 20
#: More would add time, and little certainty.
MAX_PATCHES = 8192


@dataclass(frozen=True)
class Judgement:
    """A variant's figures, where its output was finite, and why it does not pass, if it does not."""

    figures: GateFigures | None
    failure: str | None = None


class Gate:
    """Judges variants against reference logits [N,classes] on labelled patches."""

    def __init__(self, reference: Floats, labels: Ints, positive: int | None, threshold: float) -> None:
        self._reference = reference
        self._labels = labels
        self._positive = positive
        self._threshold = threshold
        self._decided = decisions(reference, positive, threshold)

    def cannot_judge(self) -> str | None:
        """Why these patches could not show a reduced-precision variant to be wrong, if they could not."""
        if len(self._labels) < MIN_PATCHES:
            return f"{len(self._labels)} patches are too few to judge it; it takes {MIN_PATCHES}"
        for what, classes in (("labels", self._labels), ("reference's decisions", self._decided)):
            outside_largest_class = len(classes) - np.bincount(classes).max()
            if outside_largest_class < MIN_PATCHES_A_SIDE:
                return f"the {what} fall almost all on one side; judging takes {MIN_PATCHES_A_SIDE} on the other"
        return None

    def judge(self, logits: Floats, *, exact: bool = False) -> Judgement:
        """Compare a variant's logits with the reference's. FP32 is held to be `exact`."""
        broken = int((~np.isfinite(logits).all(axis=1)).sum())
        if broken:
            return Judgement(None, f"its output is not finite for {broken} of {len(logits)} patches")
        decided = decisions(logits, self._positive, self._threshold)
        figures = GateFigures(
            patches=len(logits),
            max_logit_error=float(np.abs(logits - self._reference).max()),
            agreement=float(np.mean(decided == self._decided)),
            auc=metrics.auc(logits, self._labels),
            reference_auc=metrics.auc(self._reference, self._labels),
            sensitivity=metrics.recall(self._labels, decided, self._positive),
            reference_sensitivity=metrics.recall(self._labels, self._decided, self._positive),
        )
        if not exact:
            return Judgement(figures, _loss(figures))
        inexact = f"its logits are off by {figures.max_logit_error:.2g} (limit {MAX_FP32_LOGIT_ERROR})"
        return Judgement(figures, None if is_exact(logits, self._reference) else inexact)


def is_exact(logits: Floats, reference: Floats) -> bool:
    """Whether each logit is its reference's, or so far below 0 that the two stand for the same tiny probability."""
    errors = np.abs(logits - reference)
    probability_errors = errors * np.exp(np.maximum(logits, reference).clip(max=0))
    return bool(np.all((errors <= MAX_FP32_LOGIT_ERROR) | (probability_errors <= MAX_FP32_PROBABILITY_ERROR)))


def _loss(figures: GateFigures) -> str | None:
    auc_lost = -(figures.auc_change or 0)
    if auc_lost > MAX_AUC_LOSS:
        return f"it loses {auc_lost:.4f} of AUC (limit {MAX_AUC_LOSS})"
    # Rounded, so that a loss of exactly the limit passes.
    sensitivity_lost = round((figures.reference_sensitivity or 0) - (figures.sensitivity or 0), 12)
    if sensitivity_lost > MAX_SENSITIVITY_LOSS:
        return f"it loses {sensitivity_lost:.4f} of sensitivity (limit {MAX_SENSITIVITY_LOSS})"
    if figures.agreement < MIN_AGREEMENT:
        return f"it matches only {figures.agreement:.2%} of the decisions (limit {MIN_AGREEMENT:.0%})"
    return None
