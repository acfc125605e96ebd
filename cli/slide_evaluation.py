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
    Path | None, Option(help="For slides. Their diagnoses: a CSV of slide,label or case,stage, or one of CAMELYON's.")
]
Annotations = Annotated[
    Path | None, Option(help="For slides. A folder of ASAP .xml or QuPath .geojson files, each named after its slide.")
]
UnannotatedAreNormal = Annotated[
    bool, Option("--unannotated-are-normal", help="A slide with no label and no marked tumour has no tumour.")
]
IgnoreUnmatched = Annotated[
    bool,
    Option("--ignore-unmatched-annotations", help="Annotations that name no slide are of other slides, not misnamed."),
]
Exclude = Annotated[list[str] | None, Option(help="A slide to leave out of every figure. May be repeated.")]
ExcludeFromFroc = Annotated[list[str] | None, Option(help="A slide that is not wholly annotated. May be repeated.")]
Refit = Annotated[bool, Option("--refit", help="Also fit the lesion rule to these slides, and save it as rule.json.")]
Specificity = Annotated[float, Option(help="The share of normal slides that a refit leaves with no lesion.")]
Sensitivity = Annotated[float, Option(help="The share of cases with tumour that a refit keeps out of `clear`.")]

_LISTS = {
    "missed_tumour_slides": ("tumour slide", "missed"),
    "unscored_tumour_slides": ("tumour slide", "not scored"),
    "unmatched_tumour_labels": ("tumour label", "not among the results"),
    "set_aside": ("slide", "not measured, being no node's H&E, repeated or left out"),
    "fitted_on": ("slide", "left out, as the model or the rule was fitted on the same case"),
}


def show(evaluation: "Evaluation") -> None:
    """Print the figures, and exit with code 3 if some slide or label could not be used."""
    figures = evaluation.metrics
    if figures["slides"]:
        _show_slides(figures)
    for key, (noun, state) in _LISTS.items():
        if figures[key]:
            TERMINAL.say(f"{count(len(figures[key]), noun)} {state}: {some(figures[key])}")
    if figures["tumour_cases"]:
        TERMINAL.say(f"Cases with tumour in which a lesion was found: {_share(figures['tumour_cases'], 'sensitivity')}")
    if figures["stages"]:
        _show_stages(figures["stages"])
    if figures["comparison"]:
        _show_comparison(figures["comparison"])
    if figures["refit"]:
        from sentinode.formats.rule import FittedRule

        _show_refit(figures["refit"])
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


def _show_comparison(compared: dict[str, Any]) -> None:
    TERMINAL.say("The other model, on the slides that both have:")
    _show_slides(compared["other"])
    if compared["fitted_on"]:
        TERMINAL.say(f"Not compared, as it was fitted on the same case: {some(compared['fitted_on'])}")
    lead = figure(compared["lead"], "+.4f") + interval(compared["lead_interval"], "+.4f")
    TERMINAL.say(f"This model's slide AUC minus the other's: {lead}")
    differences = [f"{row['slide']} ({row['this']}, not {row['other']})" for row in compared["differences"]]
    TERMINAL.say(f"They differ on {count(len(differences), 'slide')}. {some(differences)}".strip())


def _show_refit(refit: dict[str, Any]) -> None:
    TERMINAL.say(f"With the rule refitted, cross-validated in {refit['folds']} folds:")
    _show_slides(refit)
    clear = refit["clear"]
    if refit["rule"]["clear"] is None:
        TERMINAL.say(
            f"`clear` stays uncalibrated. A sensitivity of {clear['sensitivity']:g} takes {clear['cases_needed']:,} "
            f"cases with a tumour slide that was judged whole. These {clear['cases']:,} can show "
            f"{clear['sensitivity_in_reach']:g}."
        )
        return
    TERMINAL.say(
        f"`clear` is calibrated on {count(clear['cases'], 'case')} with tumour, to a sensitivity of at least "
        f"{clear['sensitivity']:g} with {clear['confidence']:.0%} confidence."
    )
    TERMINAL.say(f"Normal slides that it clears: {_share(clear, 'normal_cleared')}")
