"""The curves in a report on diagnosed slides."""

from collections.abc import Sequence

from sklearn.metrics import roc_curve

from sentinode.eval.froc import FALSE_POSITIVE_RATES, froc_curve, sensitivities
from sentinode.eval.plots import ACCENT, plot_uri, plotting
from sentinode.eval.slide_figures import Outcome, scores_and_labels


def slide_plots(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The ROC and the FROC curve, where each is defined, as an image's `src` by its name."""
    plots = {}
    scores, labels = scores_and_labels(outcomes)
    if labels.any() and not labels.all():
        false_alarms, found, _ = roc_curve(labels, scores)
        with plotting() as axes:
            axes.plot(false_alarms, found, color=ACCENT)
            axes.plot([0, 1], [0, 1], ":", color="grey")
            axes.set(title="Slides: ROC", xlabel="1 - specificity", ylabel="Sensitivity")
            plots["ROC"] = plot_uri(axes)

    curve = froc_curve([outcome.hits for outcome in outcomes if outcome.hits is not None])
    if curve:
        rates, found = curve
        most = FALSE_POSITIVE_RATES[-1]
        with plotting() as axes:
            axes.plot([*rates, max(most, rates[-1])], [*found, found[-1]], color=ACCENT)
            axes.plot(FALSE_POSITIVE_RATES, sensitivities(curve), "o", color="black", markersize=3, clip_on=False)
            axes.set(title="Lesions: FROC", xlabel="False positives a slide", ylabel="Sensitivity")
            axes.set(xlim=(0, most), ylim=(0, 1.03))
            plots["FROC"] = plot_uri(axes)
    return plots
