"""The report of an evaluation on patches."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from sentinode import metrics
from sentinode.arrays import Ints
from sentinode.data import PatchSet
from sentinode.data.layouts import PCAM_SIDE
from sentinode.eval.pages import picture_uri, render
from sentinode.eval.plots import ACCENT, plot_uri, plotting
from sentinode.scores import log_odds, probabilities
from sentinode.serve import Scores

_MISTAKES_SHOWN = 16
_CLASSES_PLOTTED = 12


def patch_report(
    found: dict[str, Any], scores: Scores, patches: PatchSet, *, data_name: str, model_names: list[str]
) -> str:
    """One self-contained page. `model_names` are those of the model and of any that it was compared with."""
    labels, facts = patches.truth, scores.manifest.data
    plots = {} if found["auc"] is None else _curves(scores, labels, found)
    plots["Calibration"] = _calibration(scores, labels)
    return render(
        "patches.html",
        found=found,
        manifest=scores.manifest,
        data_name=data_name,
        model_names=model_names,
        plots=plots,
        mistakes=_mistakes(scores, patches),
        mark_centre=facts.positive is not None and facts.shape == (PCAM_SIDE, PCAM_SIDE, False),
    )


def _curves(scores: Scores, labels: Ints, found: dict[str, Any]) -> dict[str, str]:
    facts = scores.manifest.data
    plotted = np.unique(labels)[:_CLASSES_PLOTTED].tolist() if facts.positive is None else [facts.positive]
    colour = ACCENT if len(plotted) == 1 else None
    with plotting() as roc, plotting() as precision_recall:
        for label in plotted:
            member, odds = labels == label, log_odds(scores.logits, label)
            false_alarms, sensitivity, _ = roc_curve(member, odds)
            roc.plot(false_alarms, sensitivity, color=colour, label=facts.shown_classes[label])
            precision, recall, _ = precision_recall_curve(member, odds, drop_intermediate=True)
            precision_recall.plot(recall, precision, color=colour)
        if facts.positive is not None:
            roc.plot(1 - found["specificity"], found["sensitivity"], "o", color="black", label="at the threshold")
        roc.plot([0, 1], [0, 1], ":", color="grey")
        roc.legend(loc="lower right")
        roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        precision_recall.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))
        return {"ROC": plot_uri(roc), "Precision and recall": plot_uri(precision_recall)}


def _calibration(scores: Scores, labels: Ints) -> str:
    stated, observed, counts = metrics.reliability(scores.logits, labels, scores.manifest.data.positive)
    with plotting() as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.plot(stated, observed, color=ACCENT, linewidth=1)
        axes.scatter(stated, observed, 8 + 120 * counts / counts.max(), ACCENT, zorder=3)
        axes.set(title="Calibration", xlabel="Stated probability (area: patches)", ylabel="Observed frequency")
        return plot_uri(axes)


def _mistakes(scores: Scores, patches: PatchSet) -> dict[str, list[dict[str, Any]]]:
    """The wrong decisions that were made with the most confidence, by kind."""
    facts, labels, decided = scores.manifest.data, patches.truth, scores.decided
    names = facts.shown_classes
    wrong = decided != labels
    kinds = {"Mistakes": wrong}
    if facts.positive is not None:
        positive, negative = names[facts.positive], names[1 - facts.positive]
        kinds = {
            f"Missed: {positive}, called {negative}": wrong & (labels == facts.positive),
            f"False alarms: {negative}, called {positive}": wrong & (labels != facts.positive),
        }
    everyone = np.arange(len(labels))
    margin = scores.logits[everyone, decided] - scores.logits[everyone, labels]
    shown = {}
    for kind, member in kinds.items():
        places = np.flatnonzero(member)[np.argsort(-margin[member], kind="stable")[:_MISTAKES_SHOWN]]
        pixels = np.zeros((len(places), facts.height, facts.width, 3), np.uint8)
        patches.source.read(patches.rows[places], pixels, facts.shape)
        shown[kind] = [
            {
                "id": patches.ids[place],
                "picture": picture_uri(picture),
                "label": names[labels[place]],
                "decided": names[decided[place]],
                "probability": chances[decided[place] if facts.positive is None else facts.positive],
            }
            for place, picture, chances in zip(places, pixels, probabilities(scores.logits[places]), strict=True)
        ]
    return shown
