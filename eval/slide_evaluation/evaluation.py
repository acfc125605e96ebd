"""Evaluating a folder of scanned slides against pathologists' diagnoses or annotations."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Unpack

from sentinode.engine_options import EngineKeywords
from sentinode.errors import InputError, Refusal, UsageError, some
from sentinode.eval.patches.evaluation import METRICS, REPORT, SCORES, Evaluation
from sentinode.eval.slide_evaluation.case_figures import stage_figures, tumour_case_figures
from sentinode.eval.slide_evaluation.comparison import comparison_figures, read_rival, results_of
from sentinode.eval.slide_evaluation.figures import Outcome, slide_figures
from sentinode.eval.slide_evaluation.reference import DiagnosedSlide, Reference
from sentinode.eval.slide_evaluation.refit import refit_rule
from sentinode.eval.slide_evaluation.report import write_report, write_scores
from sentinode.eval.slide_evaluation.selection import Selection, fitted_slides, named_slides, select
from sentinode.formats.rule import FittedRule
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.slides.annotations.diagnoses import Diagnoses, match_diagnoses, read_diagnoses, shows_tumour
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.atomic import sha256_of
from sentinode.system.outputs import recorded_files, write_json


def evaluate_slides(
    bundle: str | Path,
    results: str | Path,
    annotations: str | Path | None = None,
    out: str | Path = "evaluation",
    *,
    labels: str | Path | None = None,
    tumour: Sequence[str] = (),
    not_tumour: Sequence[str] = (),
    unannotated_are_normal: bool = False,
    ignore_unmatched_annotations: bool = False,
    exclude: Sequence[str] = (),
    exclude_from_froc: Sequence[str] = (),
    against: str | Path | None = None,
    refit_specificity: float | None = None,
    sensitivity: float = 0.99,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **engine: Unpack[EngineKeywords],
) -> Evaluation:
    """Write `metrics.json`, `scores.csv` and `report.html`, from a table of `labels`, `annotations` or both.

    `against` is another folder of results, or a bundle that is to scan the same slides. With `refit_specificity`, also
    write `rule.json`: the rule that leaves that share of normal slides with no lesion, and keeps `sensitivity` of the
    cases with tumour out of `clear`.
    """
    _check_request(labels, annotations, unannotated_are_normal, refit_specificity, sensitivity)
    folder = Path(out)
    selection = select(bundle, results, exclude, progress)
    slides = selection.slides
    diagnoses = _diagnoses(labels, selection, progress)
    marks = None if annotations is None else Annotations(annotations, tumour, not_tumour)
    # A misnamed annotation does harm only where it makes its slide a normal one.
    is_lenient = ignore_unmatched_annotations or not unannotated_are_normal
    sources = {slide.name: Path(slide.result.summary.source) for slide in selection.every_slide}
    files, unmatched_files = marks.match(sources, progress, ignore_unmatched=is_lenient) if marks else ({}, [])
    partly_annotated = named_slides(exclude_from_froc, selection.every_slide, progress)
    reference = Reference(diagnoses, marks, files, unmatched_files, partly_annotated, unannotated_are_normal)

    by_name = {slide.name: slide for slide in selection.every_slide}
    fitted = fitted_slides(by_name, diagnoses.case_of, selection.manifest)
    unseen = [slide for slide in slides if slide.name not in fitted]
    unseen_cases = [case for case in selection.cases if not any(slide.name in fitted for slide in case.slides)]
    diagnosed, refused = reference.diagnose(unseen)
    refused += diagnoses.refused
    by_case = {
        "tumour_cases": tumour_case_figures(unseen, diagnoses),
        "stages": stage_figures(unseen_cases, diagnoses, selection.excluded),
    }

    refit = None
    if refit_specificity is not None:
        # A new rule owes nothing to the last one, so it may use that one's slides again.
        again, _ = reference.diagnose([slide for slide in slides if fitted.get(slide.name) == "rule"])
        refit = refit_rule(diagnosed + again, refit_specificity, sensitivity, progress)
    elif not any(by_case.values()) and all(slide.summary.probability is None for slide in diagnosed):
        raise _nothing_to_measure(results, fitted)

    rival = None
    if against is not None:
        other_results = results_of(against, diagnosed, folder, engine, overwrite, progress)
        rival = read_rival(other_results, diagnosed, diagnoses.case_of)
        refused += rival.refused

    compared = [slide.stored for slide in rival.slides.values()] if rival else []
    choices = [tumour, not_tumour, selection.excluded, selection.set_aside]
    first_scanned = selection.first_scanned
    made_with = first_scanned.settings.model_dump() | {
        "inputs_sha256": _inputs_sha256([*slides, *compared], reference, choices),
        "refit_specificity": refit_specificity,
        "sensitivity": sensitivity if refit else None,
    }
    names = [SCORES, REPORT, FittedRule.FILE] if refit else [SCORES, REPORT]
    with recorded_files(folder / METRICS, names, made_with, overwrite) as (scratches, record):
        outcomes = _outcomes(diagnosed, progress)
        record |= slide_figures(list(outcomes.values())) | by_case | _lists(diagnosed, reference, refused)
        record |= {
            "rule": first_scanned.settings.rule.model_dump(),
            "excluded": selection.excluded,
            "set_aside": selection.set_aside,
            "fitted_on": fitted,
            "comparison": comparison_figures(diagnosed, outcomes, rival) if rival else None,
            "refit": refit.figures if refit else None,
        }
        if refit:
            write_json(scratches[FittedRule.FILE], refit.fitted.model_dump())
        write_scores(scratches[SCORES], diagnosed, outcomes)
        write_report(scratches[REPORT], record, diagnosed, outcomes, is_current=first_scanned.result.quality_checked)
    return Evaluation(record, folder / REPORT, tuple(refused))


def _check_request(
    labels: str | Path | None,
    annotations: str | Path | None,
    unannotated_are_normal: bool,
    specificity: float | None,
    sensitivity: float,
) -> None:
    if labels is None and annotations is None:
        raise UsageError(
            f"Slides are evaluated against diagnoses or annotations. "
            f"Give {Setting('labels')}, {Setting('annotations')} or both."
        )
    if unannotated_are_normal and annotations is None:
        raise UsageError(f"{Setting('unannotated_are_normal', True)} needs {Setting('annotations')}.")
    if specificity is not None and not 0 < specificity <= 1:
        raise UsageError("The specificity is a share, above 0 and at most 1, such as 0.95.")
    if not 0 < sensitivity < 1:
        raise UsageError("The sensitivity is a share, above 0 and below 1, such as 0.99. No study can show 1.")


def _diagnoses(labels: str | Path | None, selection: Selection, progress: Progress) -> Diagnoses:
    if labels is None:
        return Diagnoses(slides={}, cases={}, case_of=selection.case_of, unmatched={}, refused=())
    diagnoses = match_diagnoses(read_diagnoses(labels), selection.every_slide, selection.case_of)
    if diagnoses.unmatched and not diagnoses.refused:
        progress.note(f"{labels} also has slides that the results lack: {some(diagnoses.unmatched)}.")
    return diagnoses


def _nothing_to_measure(results: str | Path, fitted: Collection[str]) -> InputError:
    if fitted:
        return InputError(
            f"The model or the rule was fitted on {some(fitted)}, or on their cases, and {results} has no other slide "
            "with a score and a diagnosis. Measure on slides of other cases."
        )
    return InputError(f"No slide or case in {results} has both a result and a diagnosis. See its slides.csv.")


def _inputs_sha256(slides: Sequence[StoredSlide], reference: Reference, choices: Sequence[Sequence[str]]) -> str:
    diagnoses = reference.diagnoses
    inputs = [
        [(slide.result.result_id, slide.result.summary.model_dump(exclude={"source"})) for slide in slides],
        sorted((name, sha256_of(file)) for name, file in reference.annotation_files.items()),
        [sorted(part.items()) for part in (diagnoses.slides, diagnoses.cases, diagnoses.case_of, diagnoses.unmatched)],
        [sorted(choice) for choice in (*choices, reference.partly_annotated)],
        reference.unannotated_are_normal,
    ]
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _outcomes(slides: Sequence[DiagnosedSlide], progress: Progress) -> dict[str, Outcome]:
    outcomes = {}
    for slide in slides:
        outcomes[slide.stored.name] = slide.outcome()
        progress.update("Matching lesions", len(outcomes), len(slides))
    return outcomes


def _lists(slides: Sequence[DiagnosedSlide], reference: Reference, refused: Sequence[Refusal]) -> dict[str, Any]:
    """The slides, labels and annotations that a reader of the figures must know about."""
    with_tumour = [slide.summary for slide in slides if slide.has_tumour]
    unmatched = reference.diagnoses.unmatched
    outside_froc = [slide.stored.name for slide in slides if slide.tumour is None]
    return {
        "missed_tumour_slides": [row.slide for row in with_tumour if row.verdict != "lesion"],
        "unscored_tumour_slides": [row.slide for row in with_tumour if row.probability is None],
        "partly_scanned": [slide.stored.name for slide in slides if slide.summary.status == "partial"],
        "excluded_from_froc": outside_froc if reference.annotations else [],
        "unmatched_labels": list(unmatched),
        "unmatched_tumour_labels": [name for name, label in unmatched.items() if shows_tumour(label)],
        "unmatched_annotations": [file.name for file in reference.unmatched_annotations],
        "refused": [refusal._asdict() for refusal in refused],
    }
