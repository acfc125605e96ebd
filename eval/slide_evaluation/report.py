"""What an evaluation on diagnosed slides writes for people: its page, and its table of slides."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sentinode.arrays import Floats
from sentinode.eval.curves import threshold_curves
from sentinode.eval.pages import render
from sentinode.eval.plots import ACCENT, plot_uri, plotting
from sentinode.eval.slide_evaluation.figures import Outcome, ranking
from sentinode.eval.slide_evaluation.froc import FALSE_POSITIVE_RATES, froc_curve, sensitivities
from sentinode.eval.slide_evaluation.reference import DiagnosedSlide
from sentinode.formats.slide import REPORT
from sentinode.system.atomic import real_path, write_file
from sentinode.tables import stream_table

_COLUMNS = ("slide", "probability", "label", "lesions", "found", "false_positives", "diagnosis", "verdict", "status")


def write_scores(path: Path, slides: Sequence[DiagnosedSlide], outcomes: Mapping[str, Outcome]) -> None:
    """Write `scores.csv`."""
    rows = [_row(slide, outcomes[slide.stored.name]) for slide in slides]
    stream_table(path, _COLUMNS, ([row[column] for column in _COLUMNS] for row in rows))


def write_report(
    path: Path,
    figures: dict[str, Any],
    slides: Sequence[DiagnosedSlide],
    outcomes: Mapping[str, Outcome],
    *,
    is_current: bool,
) -> None:
    """Write one page, with its plots inside it. Release 0.1.0's results are not current."""
    plots = {}
    if figures["auc"] is not None:
        plots["ROC"] = _roc_plot([outcome for outcome in outcomes.values() if outcome.is_scored])
    curve = froc_curve([outcome.spot_hits for outcome in outcomes.values() if outcome.spot_hits])
    if curve:
        plots["FROC"] = _froc_plot(curve)
    rows = _errors_first([_row(slide, outcomes[slide.stored.name]) for slide in slides])
    pages = {slide.stored.name: slide.stored.folder / REPORT for slide in slides}
    links = {name: _link(page, path.parent) for name, page in pages.items() if page.is_file()}
    page = render("slide_evaluation.html", figures=figures, rows=rows, plots=plots, links=links, is_current=is_current)
    write_file(path, page)


def _link(page: Path, folder: Path) -> str:
    """Relative, so that it holds when both folders are moved, or opened over a share."""
    try:
        relative = Path(os.path.relpath(real_path(page), real_path(folder)))
    except ValueError:
        # They are on different drives.
        return real_path(page).as_uri()
    return "./" + quote(os.fsencode(relative.as_posix()))


def _row(slide: DiagnosedSlide, outcome: Outcome) -> dict[str, Any]:
    row = slide.summary.model_dump(include={"slide", "probability", "verdict", "status"})
    hits = outcome.lesion_hits
    return row | {
        "label": int(slide.has_tumour),
        "diagnosis": slide.diagnosis if slide.has_tumour else "normal",
        "lesions": len(hits.lesions) if hits else None,
        "found": hits.detected if hits else None,
        "false_positives": len(hits.false_positives) if hits else None,
    }


def _errors_first(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Tumour slides with no score, then the others from the lowest score, then normal slides from the highest."""
    tumour = [row for row in rows if row["label"]]
    normal = [row for row in rows if not row["label"]]
    tumour.sort(key=lambda row: -1 if row["probability"] is None else row["probability"])
    normal.sort(key=lambda row: row["probability"] or 0, reverse=True)
    return tumour + normal


def _roc_plot(scored: Sequence[Outcome]) -> str:
    logits, labels, _ = ranking(scored)
    curves = threshold_curves(logits[:, 1], labels == 1)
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
