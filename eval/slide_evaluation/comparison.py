"""Two models, or two rules, on the same slides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.engine_options import EngineKeywords
from sentinode.errors import InputError, Refusal
from sentinode.eval.slide_evaluation.figures import Outcome, ranking, slide_figures, unless_a_point
from sentinode.eval.slide_evaluation.reference import DiagnosedSlide
from sentinode.eval.slide_evaluation.selection import fingerprint, first_of_alike, fitted_slides
from sentinode.formats.slide import ScanSettings, SlideBatch
from sentinode.progress import Progress
from sentinode.serve.slides.trial import scan_for_trial
from sentinode.slides.results.stored import StoredSlide, read_results

#: In the evaluation's folder, for the results of a bundle that is compared with.
_OTHER_RESULTS = "against"


@dataclass(frozen=True)
class Rival:
    """The other side's results."""

    settings: ScanSettings
    #: By the slides' names on our side.
    slides: dict[str, DiagnosedSlide]
    #: Our slides that it was fitted on.
    fitted: list[str]
    #: Our slides that it lacks.
    refused: list[Refusal]


def results_of(
    against: str | Path,
    slides: Sequence[DiagnosedSlide],
    out: Path,
    engine: EngineKeywords,
    overwrite: bool,
    progress: Progress,
) -> Path:
    """`against` if it is a folder of results. If it is a bundle, it scans the slides' files at the same stride."""
    if SlideBatch.is_in(Path(against)):
        return Path(against)
    scanned = [slide.stored for slide in slides if slide.stored.result.is_scanned]
    at_hand = [slide for slide in scanned if Path(slide.result.summary.source).exists()]
    if not at_hand:
        raise InputError(f"The slides' files have moved. Scan them with {against}, and compare with those results.")
    stride = at_hand[0].settings.stride
    scan_for_trial(
        against, at_hand, out / _OTHER_RESULTS, stride=stride, overwrite=overwrite, progress=progress, **engine
    )
    return out / _OTHER_RESULTS


def read_rival(results: Path, slides: Sequence[DiagnosedSlide], case_of: Mapping[str, str]) -> Rival:
    """Find `slides` among other results: by their content or, where one side has no record of that, by name."""
    others = read_results(results)
    by_content = {fingerprint(other): other for other in others if fingerprint(other)}
    by_name = {other.name: other for other in others}
    found: dict[str, StoredSlide] = {}
    refused = []
    for slide in slides:
        other = by_content.get(fingerprint(slide.stored))
        namesake = by_name.get(slide.stored.name)
        if other is None and namesake and not (fingerprint(namesake) and fingerprint(slide.stored)):
            other = namesake
        if other is not None:
            found[slide.stored.name] = other
        elif slide.summary.probability is not None:
            refused.append(Refusal(slide.summary.source, f"is not in {results}, so it is not in the comparison."))

    fitted = fitted_slides(found, case_of)
    compared = {name: other for name, other in found.items() if name not in fitted}
    if not compared:
        cause = "was fitted on all the slides that both have" if found else "has none of the diagnosed slides"
        raise InputError(f"{results} {cause}. Scan the same new slides with both models.")
    settings = first_of_alike(list(compared.values()), results).settings
    ours = {slide.stored.name: slide for slide in slides}
    theirs = {name: replace(ours[name], stored=other) for name, other in compared.items()}
    return Rival(settings, theirs, sorted(fitted), refused)


def comparison_figures(
    slides: Sequence[DiagnosedSlide], outcomes: Mapping[str, Outcome], rival: Rival
) -> dict[str, Any]:
    """Both sides' figures on the slides that they share, and the slides on which they differ."""
    ours = [outcomes[name] for name in rival.slides]
    theirs = [slide.outcome() for slide in rival.slides.values()]
    our_findings = {slide.stored.name: _finding(slide) for slide in slides}
    differences = []
    for name, other in rival.slides.items():
        our_finding, their_finding = our_findings[name], _finding(other)
        if our_finding != their_finding:
            differences.append(
                {"slide": name, "diagnosis": other.diagnosis, "this": our_finding, "other": their_finding}
            )
    return {
        "made_with": rival.settings.model_dump(),
        "this": slide_figures(ours),
        "other": slide_figures(theirs),
        **_lead(ours, theirs),
        "differences": differences,
        "fitted_on": rival.fitted,
    }


def _finding(slide: DiagnosedSlide) -> str:
    """The size class of its largest lesion or, with none, its verdict."""
    row = slide.summary
    return row.category if row.lesions and row.category else row.verdict


def _lead(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> dict[str, Any]:
    """Our AUC less theirs, on the slides that both scored. Its interval resamples both together."""
    pairs = [(our, their) for our, their in zip(ours, theirs, strict=True) if our.is_scored and their.is_scored]
    logits, labels, groups = ranking([our for our, _ in pairs])
    their_logits, _, _ = ranking([their for _, their in pairs])
    if len(np.unique(labels)) < 2:
        return {"lead": None, "lead_interval": None}
    return {
        "lead": (metrics.auc(logits, labels) or 0) - (metrics.auc(their_logits, labels) or 0),
        "lead_interval": unless_a_point(metrics.auc_interval(logits, labels, groups, minus=their_logits)),
    }
