"""The figures of merit of diagnosed slides."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.cases.stages import NODE_CLASSES
from sentinode.eval.pages import VERDICT_ORDER
from sentinode.eval.slide_evaluation.froc import FALSE_POSITIVE_RATES, Hits, froc_curve, sensitivities
from sentinode.eval.slide_evaluation.labels import NORMAL, TUMOUR


class Outcome(NamedTuple):
    """What a rule made of a slide that has a score."""

    diagnosis: str
    probability: float
    verdict: str
    #: None where the slide does not count towards FROC.
    hits: Hits | None

    @property
    def has_tumour(self) -> bool:
        """By its diagnosis."""
        return self.diagnosis != NORMAL


def as_logits(probabilities: Sequence[float] | Floats) -> Floats:
    """[N,2] logits in the same order as the probabilities, which is all that an AUC depends on."""
    return np.column_stack([np.zeros(len(probabilities)), probabilities])


def unless_a_point(interval: tuple[float, float] | None) -> tuple[float, float] | None:
    """With no error among the slides, every resample agrees. That is no evidence that the figure is exact."""
    if interval is None or interval[0] == interval[1]:
        return None
    return interval


def scores_and_labels(outcomes: Sequence[Outcome]) -> tuple[Floats, Ints]:
    """[N] each: the slides' probabilities, and 1 for those with tumour."""
    scores = np.array([outcome.probability for outcome in outcomes])
    return scores, np.array([outcome.has_tumour for outcome in outcomes], np.int64)


def slide_figures(outcomes: Sequence[Outcome], unscored_tumour_slides: int) -> dict[str, Any]:
    """AUC, sensitivity, specificity and FROC. An undefined figure is None."""
    tumour = Counter(outcome.verdict for outcome in outcomes if outcome.has_tumour)
    normal = Counter(outcome.verdict for outcome in outcomes if not outcome.has_tumour)
    return {
        "slides": len(outcomes),
        "tumour_slides": tumour.total(),
        **_auc(outcomes),
        **_share("sensitivity", tumour["lesion"], tumour.total()),
        **_share("specificity", normal.total() - normal["lesion"], normal.total()),
        **_share("sensitivity_with_unscored", tumour["lesion"], tumour.total() + unscored_tumour_slides),
        "not_clear": {
            **_share("sensitivity", tumour.total() - tumour["clear"], tumour.total()),
            **_share("specificity", normal["clear"], normal.total()),
        },
        "verdicts": _verdicts(outcomes),
        **_froc([outcome.hits for outcome in outcomes if outcome.hits is not None]),
    }


def _share(name: str, hits: int, total: int) -> dict[str, Any]:
    return {
        name: hits / total if total else None,
        f"{name}_interval": metrics.share_interval(hits, total),
        f"{name}_counts": (hits, total),
    }


def _auc(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    scores, labels = scores_and_labels(outcomes)
    if labels.any() and not labels.all():
        logits = as_logits(scores)
        interval = unless_a_point(metrics.auc_interval(logits, labels))
        return {"auc": metrics.auc(logits, labels), "auc_undefined": None, "auc_interval": interval}
    if not outcomes:
        cause = "no slide has both a score and a diagnosis"
    elif labels.any():
        cause = "every scored slide has tumour"
    else:
        cause = "no scored slide has tumour"
    return {"auc": None, "auc_undefined": f"AUC is undefined: {cause}.", "auc_interval": None}


def _verdicts(outcomes: Sequence[Outcome]) -> dict[str, dict[str, int]]:
    """How many slides of each diagnosis got each verdict."""
    counts = Counter((outcome.diagnosis, outcome.verdict) for outcome in outcomes)
    present = {outcome.diagnosis for outcome in outcomes}
    table = {}
    for diagnosis in (TUMOUR, *reversed(NODE_CLASSES)):
        if diagnosis in present:
            table[diagnosis] = {verdict: counts[diagnosis, verdict] for verdict in VERDICT_ORDER}
    return table


def _froc(hits: list[Hits]) -> dict[str, Any]:
    false_positives = sum(len(slide.false_positives) for slide in hits)
    figures: dict[str, Any] = {
        "froc": None,
        "froc_sensitivities": None,
        "froc_slides": len(hits),
        "lesions": sum(len(slide.lesions) for slide in hits),
        "false_positives_per_slide": false_positives / len(hits) if hits else None,
    }
    curve = froc_curve(hits)
    if curve:
        shares = sensitivities(curve)
        figures["froc"] = float(np.mean(shares))
        figures["froc_sensitivities"] = dict(zip(map(str, FALSE_POSITIVE_RATES), shares, strict=True))
    return figures
