"""`sentinode eval`, where its data is what `sentinode slide` wrote: its options, and what it prints."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sentinode.cli.terminal import TERMINAL
from sentinode.errors import some
from sentinode.wording import count, figure, interval

if TYPE_CHECKING:
    from sentinode.eval import Evaluation

Labels = Annotated[
    Path | None,
    Option(help="For slides. Their diagnoses: a CSV of slide,label, or CAMELYON's reference.csv or stage labels."),
]
Annotations = Annotated[
    Path | None, Option(help="For slides. A folder of ASAP .xml or QuPath .geojson files, each named after its slide.")
]
IgnoreUnmatched = Annotated[
    bool,
    Option("--ignore-unmatched-annotations", help="Annotations that name no slide are of other slides, not misnamed."),
]
Exclude = Annotated[list[str] | None, Option(help="A slide to leave out of every figure. May be repeated.")]
ExcludeFromFroc = Annotated[list[str] | None, Option(help="A slide that is not wholly annotated. May be repeated.")]
Refit = Annotated[bool, Option("--refit", help="Also fit the lesion rule to these slides, and save it as rule.json.")]
Specificity = Annotated[float, Option(help="The share of normal slides that a refit leaves with no lesion.")]


def show(evaluation: "Evaluation") -> None:
    """Print the figures, and exit with code 3 if some slide is not in them."""
    figures = evaluation.metrics
    if figures["slides"]:
        _show_slides(figures)
    for key, state in (("unscored_tumour_slides", "not scored"), ("unmatched_tumour_labels", "not among the results")):
        if figures[key]:
            TERMINAL.say(f"{count(len(figures[key]), 'tumour slide')} {state}: {some(figures[key])}")
    if figures["stages"]:
        _show_stages(figures["stages"])
    if figures["refit"]:
        from sentinode.formats.rule import FittedRule

        TERMINAL.say(f"With the rule refitted, cross-validated in {figures['refit']['folds']} folds:")
        _show_slides(figures["refit"])
        TERMINAL.say(f"Scan with: --rule {shlex.quote(str(evaluation.report.with_name(FittedRule.FILE)))}")
    TERMINAL.say(f"Report: {evaluation.report}")
    TERMINAL.finish(evaluation.refused)


def _show_slides(figures: dict[str, Any]) -> None:
    slides = f"{count(figures['slides'], 'slide')}, {figures['tumour_slides']} with tumour"
    auc = f"Slide AUC {figure(figures['auc'])}{interval(figures['auc_interval'])} on {slides}"
    TERMINAL.say(figures["auc_undefined"] or auc)
    for flagged, shares in (("a lesion", figures), ("not clear", figures["not_clear"])):
        TERMINAL.say(f"Sensitivity, {flagged}: {_share(shares, 'sensitivity')}")
        TERMINAL.say(f"Specificity, {flagged}: {_share(shares, 'specificity')}")
    if figures["sensitivity_with_unscored_counts"] != figures["sensitivity_counts"]:
        TERMINAL.say(f"Sensitivity with unscored slides as missed: {_share(figures, 'sensitivity_with_unscored')}")
    if figures["froc_slides"]:
        TERMINAL.say(f"FROC {figure(figures['froc'])} on {count(figures['lesions'], 'lesion')}")


def _share(figures: dict[str, Any], name: str) -> str:
    hits, total = figures[f"{name}_counts"]
    return f"{figure(figures[name], '.1%')}, {hits} of {total}{interval(figures[f'{name}_interval'], '.1%')}"


def _show_stages(stages: dict[str, Any]) -> None:
    kappa = figure(stages["kappa"], ".3f") + interval(stages["kappa_interval"], ".3f")
    agreement = f"{stages['exact']} exact, {stages['too_low']} too low, {stages['too_high']} too high"
    TERMINAL.say(f"Stages: quadratic weighted kappa {kappa} on {count(stages['cases'], 'case')}: {agreement}")
    if stages["left_out"]:
        cases = some(f"{case['case']} ({case['stage']}; {case['cause']})" for case in stages["left_out"])
        TERMINAL.say(f"{count(len(stages['left_out']), 'case')} left out of kappa: {cases}")
