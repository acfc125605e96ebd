"""The report of an evaluation on patches."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sentinode import metrics
from sentinode.arrays import Ints, Mask
from sentinode.data import PatchSet
from sentinode.data.layouts import PCAM_SIDE
from sentinode.data_uris import image_uri
from sentinode.eval.curves import threshold_curves
from sentinode.eval.pages import render
from sentinode.eval.patches.robustness import MAX_PATCHES
from sentinode.eval.plots import ACCENT, plot_uri, plotting
from sentinode.images import PatchShape
from sentinode.logits import log_odds, probabilities
from sentinode.serve import Scores

_MISTAKES_SHOWN = 16
_CLASSES_PLOTTED = 12
_REFUSALS_LISTED = 100
_PCAM_SHAPE = PatchShape(PCAM_SIDE, PCAM_SIDE, grey=False)


class _Mistake(NamedTuple):
    """A patch that was given the wrong class."""

    id: str
    picture: str
    label: str
    decided: str
    #: Of the positive class or, where there is none, of the class that it was given.
    probability: float


def patch_report(
    figures: dict[str, Any], scores: Scores, patches: PatchSet, *, data_name: str, model_names: list[str]
) -> str:
    """One self-contained page. `model_names` are those of the model and of any that it was compared with."""
    facts = scores.manifest.data
    plots = {}
    if figures["auc"] is not None:
        plots = _curves(scores, patches.truth, figures)
    plots["Calibration"] = _calibration(scores, patches.truth)
    return render(
        "patches.html",
        figures=figures,
        manifest=scores.manifest,
        data_name=data_name,
        model_names=model_names,
        plots=plots,
        mistakes=_mistakes_by_kind(scores, patches),
        mark_centre=facts.positive is not None and facts.shape == _PCAM_SHAPE,
        most_degraded=MAX_PATCHES,
        most_refusals=_REFUSALS_LISTED,
    )


def _curves(scores: Scores, labels: Ints, figures: dict[str, Any]) -> dict[str, str]:
    facts = scores.manifest.data
    plotted_classes = np.unique(labels)[:_CLASSES_PLOTTED].tolist() if facts.positive is None else [facts.positive]
    colour = ACCENT if len(plotted_classes) == 1 else None
    with plotting() as roc, plotting() as precision_recall:
        for label in plotted_classes:
            curves = threshold_curves(log_odds(scores.logits, label), labels == label)
            roc.plot(curves.false_alarm_rate, curves.sensitivity, color=colour, label=facts.shown_classes[label])
            precision_recall.plot(curves.sensitivity, curves.precision, color=colour)
        if facts.positive is not None:
            roc.plot(1 - figures["specificity"], figures["sensitivity"], "o", color="black", label="at the threshold")
        roc.plot([0, 1], [0, 1], ":", color="grey")
        roc.legend(loc="lower right")
        roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        precision_recall.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))
        return {"ROC": plot_uri(roc), "Precision and recall": plot_uri(precision_recall)}


def _calibration(scores: Scores, labels: Ints) -> str:
    stated, observed, counts = metrics.reliability(scores.logits, labels, scores.manifest.data.positive)
    dot_areas = 8 + 120 * counts / counts.max()
    with plotting() as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.plot(stated, observed, color=ACCENT, linewidth=1)
        axes.scatter(stated, observed, s=dot_areas, c=ACCENT, zorder=3)
        axes.set(title="Calibration", xlabel="Stated probability (area: patches)", ylabel="Observed frequency")
        return plot_uri(axes)


def _mistakes_by_kind(scores: Scores, patches: PatchSet) -> dict[str, list[_Mistake]]:
    """The most confident mistakes, under their headings."""
    facts = scores.manifest.data
    is_wrong = scores.decided != patches.truth
    if facts.positive is None:
        return {"Mistakes": _most_confident(is_wrong, scores, patches)}
    positive = facts.shown_classes[facts.positive]
    negative = facts.shown_classes[1 - facts.positive]
    is_positive = patches.truth == facts.positive
    return {
        f"Missed: {positive}, called {negative}": _most_confident(is_wrong & is_positive, scores, patches),
        f"False alarms: {negative}, called {positive}": _most_confident(is_wrong & ~is_positive, scores, patches),
    }


def _most_confident(is_mistake: Mask, scores: Scores, patches: PatchSet) -> list[_Mistake]:
    """The mistakes in which the wrong class's logit leads the right one's by most."""
    facts = scores.manifest.data
    labels = patches.truth
    decided = scores.decided
    rows = np.flatnonzero(is_mistake)
    margins = scores.logits[rows, decided[rows]] - scores.logits[rows, labels[rows]]
    rows = rows[np.argsort(-margins, kind="stable")[:_MISTAKES_SHOWN]]
    pixels = np.zeros((len(rows), facts.height, facts.width, 3), np.uint8)
    patches.source.read(patches.rows[rows], pixels, facts.shape)

    mistakes = []
    for row, picture, chances in zip(rows, pixels, probabilities(scores.logits[rows]), strict=True):
        shown_class = decided[row] if facts.positive is None else facts.positive
        mistake = _Mistake(
            id=patches.ids[row],
            picture=image_uri(Image.fromarray(picture)),
            label=facts.shown_classes[labels[row]],
            decided=facts.shown_classes[decided[row]],
            probability=chances[shown_class],
        )
        mistakes.append(mistake)
    return mistakes
