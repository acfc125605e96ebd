"""The report of an evaluation on diagnosed slides."""

from collections.abc import Sequence
from typing import Any

from sentinode.arrays import Floats, Ints
from sentinode.eval.curves import threshold_curves
from sentinode.eval.pages import render
from sentinode.eval.plots import ACCENT, plot_uri, plotting
from sentinode.eval.slide_evaluation.figures import Outcome, scores_and_labels
from sentinode.eval.slide_evaluation.froc import FALSE_POSITIVE_RATES, froc_curve, sensitivities


def slide_evaluation_report(
    figures: dict[str, Any], rows: list[dict[str, Any]], outcomes: Sequence[Outcome], *, is_current: bool
) -> str:
    """One self-contained page. `rows` are those of `scores.csv`. Release 0.1.0's results are not current."""
    plots = {}
    if figures["auc"] is not None:
        plots["ROC"] = _roc_plot(*scores_and_labels(outcomes))
    curve = froc_curve([outcome.hits for outcome in outcomes if outcome.hits is not None])
    if curve:
        plots["FROC"] = _froc_plot(curve)
    return render(
        "slide_evaluation.html", figures=figures, rows=_errors_first(rows), plots=plots, is_current=is_current
    )


def _errors_first(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Tumour slides with no score, then the others from the lowest score, then normal slides from the highest."""
    tumour = [row for row in rows if row["label"]]
    normal = [row for row in rows if not row["label"]]
    tumour.sort(key=lambda row: -1 if row["probability"] is None else row["probability"])
    normal.sort(key=lambda row: row["probability"] or 0, reverse=True)
    return tumour + normal


def _roc_plot(scores: Floats, labels: Ints) -> str:
    curves = threshold_curves(scores, labels == 1)
    with plotting() as axes:
        axes.plot(curves.false_alarm_rate, curves.sensitivity, color=ACCENT)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(title="Slides: ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        return plot_uri(axes)


def _froc_plot(curve: tuple[Floats, Floats]) -> str:
    rates, sensitivity = curve
    highest_rate = max(FALSE_POSITIVE_RATES)
    # Past the last detection, the curve stays level.
    rates_drawn = [*rates, max(highest_rate, rates[-1])]
    sensitivity_drawn = [*sensitivity, sensitivity[-1]]
    with plotting() as axes:
        axes.plot(rates_drawn, sensitivity_drawn, color=ACCENT)
        axes.plot(FALSE_POSITIVE_RATES, sensitivities(curve), "o", color="black", markersize=3, clip_on=False)
        axes.set(title="Lesions: FROC", xlabel="False positives a slide", ylabel="Sensitivity")
        axes.set(xlim=(0, highest_rate), ylim=(0, 1.03))
        return plot_uri(axes)
