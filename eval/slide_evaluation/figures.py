"""The figures of merit of diagnosed slides."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.cases.stages import NODE_CLASSES
from sentinode.eval.pages import VERDICT_ORDER
from sentinode.eval.slide_evaluation.froc import FALSE_POSITIVE_RATES, Hits, froc_curve, sensitivities
from sentinode.slides.annotations.diagnoses import NORMAL, TUMOUR

#: Beside the verdicts, in the table that counts them.
_NOT_SCORED = "not_scored"


class Outcome(NamedTuple):
    """What a rule made of a slide."""

    #: As in `DiagnosedSlide`.
    group: str
    diagnosis: str
    probability: float | None
    verdict: str
    #: Of its lesions, and of all its spots. Both are None where the slide does not count towards FROC.
    lesion_hits: Hits | None = None
    spot_hits: Hits | None = None

    @property
    def has_tumour(self) -> bool:
        """By its diagnosis."""
        return self.diagnosis != NORMAL

    @property
    def is_scored(self) -> bool:
        """Whether any of its tissue was judged."""
        return self.probability is not None


def as_logits(probabilities: Sequence[float] | Floats) -> Floats:
    """[N,2] logits in the same order as the probabilities, which is all that an AUC depends on."""
    return np.column_stack([np.zeros(len(probabilities)), probabilities])


def unless_a_point(interval: tuple[float, float] | None) -> tuple[float, float] | None:
    """Where slides or errors are few, every resample may agree. That is no evidence that the figure is exact."""
    if interval is None or interval[0] == interval[1]:
        return None
    return interval


def ranking(scored: Sequence[Outcome]) -> tuple[Floats, Ints, NDArray[np.str_]]:
    """The slides' [N,2] logits, [N] labels with 1 for tumour, and [N] groups."""
    logits = as_logits([outcome.probability or 0 for outcome in scored])
    labels = np.array([outcome.has_tumour for outcome in scored], np.int64)
    return logits, labels, np.array([outcome.group for outcome in scored])


def slide_figures(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """AUC, sensitivity, specificity and FROC. An undefined figure is None."""
    scored = [outcome for outcome in outcomes if outcome.is_scored]
    tumour = Counter(outcome.verdict for outcome in scored if outcome.has_tumour)
    normal = Counter(outcome.verdict for outcome in scored if not outcome.has_tumour)
    return {
        "slides": len(scored),
        "tumour_slides": tumour.total(),
        **_auc(scored),
        **share("sensitivity", tumour["lesion"], tumour.total()),
        **share("specificity", normal.total() - normal["lesion"], normal.total()),
        **share("sensitivity_with_unscored", tumour["lesion"], sum(outcome.has_tumour for outcome in outcomes)),
        "not_clear": {
            **share("sensitivity", tumour.total() - tumour["clear"], tumour.total()),
            **share("specificity", normal["clear"], normal.total()),
        },
        "verdicts": _verdicts(outcomes),
        **_froc(outcomes),
    }


def share(name: str, hits: int, total: int) -> dict[str, Any]:
    """A share, its interval and its counts, under keys that start with `name`."""
    return {
        name: hits / total if total else None,
        f"{name}_interval": metrics.share_interval(hits, total),
        f"{name}_counts": (hits, total),
    }


def _auc(scored: Sequence[Outcome]) -> dict[str, Any]:
    logits, labels, groups = ranking(scored)
    if labels.any() and not labels.all():
        interval = unless_a_point(metrics.auc_interval(logits, labels, groups))
        return {"auc": metrics.auc(logits, labels), "auc_undefined": None, "auc_interval": interval}
    if not scored:
        cause = "no slide has both a score and a diagnosis"
    elif labels.any():
        cause = "every scored slide has tumour"
    else:
        cause = "no scored slide is known to have tumour"
    return {"auc": None, "auc_undefined": f"AUC is undefined: {cause}.", "auc_interval": None}


def _verdicts(outcomes: Sequence[Outcome]) -> dict[str, dict[str, int]]:
    """How many slides of each diagnosis got each verdict, or no score."""
    counts = Counter((each.diagnosis, each.verdict if each.is_scored else _NOT_SCORED) for each in outcomes)
    present = {outcome.diagnosis for outcome in outcomes}
    table = {}
    for diagnosis in (TUMOUR, *reversed(NODE_CLASSES)):
        if diagnosis in present:
            table[diagnosis] = {verdict: counts[diagnosis, verdict] for verdict in (*VERDICT_ORDER, _NOT_SCORED)}
    return table


def _froc(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """FROC ranks all the spots, so the rule's threshold matters only to the count of false lesions."""
    hits = [outcome.lesion_hits for outcome in outcomes if outcome.lesion_hits]
    false_positives = sum(len(slide.false_positives) for slide in hits)
    figures: dict[str, Any] = {
        "froc": None,
        "froc_sensitivities": None,
        "froc_slides": len(hits),
        "lesions": sum(len(slide.lesions) for slide in hits),
        "false_positives_per_slide": false_positives / len(hits) if hits else None,
    }
    curve = froc_curve([outcome.spot_hits for outcome in outcomes if outcome.spot_hits])
    if curve:
        shares = sensitivities(curve)
        figures["froc"] = float(np.mean(shares))
        figures["froc_sensitivities"] = dict(zip(map(str, FALSE_POSITIVE_RATES), shares, strict=True))
    return figures
