"""Evaluating a folder of scanned slides against pathologists' diagnoses or annotations."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentinode.cases.assignment import camelyon17_case
from sentinode.errors import InputError, Refusal, UsageError, some
from sentinode.eval.patches.evaluation import METRICS, REPORT, SCORES, Evaluation
from sentinode.eval.slide_evaluation.figures import Outcome, slide_figures
from sentinode.eval.slide_evaluation.labels import NORMAL, read_slide_labels
from sentinode.eval.slide_evaluation.reference import DiagnosedSlide, Reference, look_up
from sentinode.eval.slide_evaluation.refit import FOLDS, Refit, refit_rule
from sentinode.eval.slide_evaluation.report import slide_evaluation_report
from sentinode.eval.slide_evaluation.stage_agreement import stage_figures
from sentinode.formats.rule import FittedRule
from sentinode.formats.slide import Summary
from sentinode.progress import SILENT, Progress
from sentinode.serve.choice import find_bundle
from sentinode.settings import Setting
from sentinode.slides.annotations.pairing import Annotations
from sentinode.slides.results.stored import StoredSlide, awaited_rows, read_results
from sentinode.system.atomic import sha256_of, write_file
from sentinode.system.outputs import recorded_files, write_json
from sentinode.tables import stream_table
from sentinode.wording import count

_COLUMNS = ("slide", "probability", "label", "lesions", "found", "false_positives", "diagnosis", "verdict", "status")


def evaluate_slides(
    bundle: str | Path,
    results: str | Path,
    annotations: str | Path | None = None,
    out: str | Path = "evaluation",
    *,
    labels: str | Path | None = None,
    tumour: Sequence[str] = (),
    not_tumour: Sequence[str] = (),
    ignore_unmatched_annotations: bool = False,
    exclude: Sequence[str] = (),
    exclude_from_froc: Sequence[str] = (),
    refit_specificity: float | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Evaluation:
    """Write `metrics.json`, `scores.csv` and `report.html`, from a table of `labels`, `annotations` or both.

    With `refit_specificity`, also write `rule.json`: the rule that leaves that share of normal slides with no lesion.
    """
    if labels is None and annotations is None:
        raise UsageError(
            f"Slides are evaluated against diagnoses or annotations. "
            f"Give {Setting('labels')}, {Setting('annotations')} or both."
        )
    if refit_specificity is not None and not 0 < refit_specificity <= 1:
        raise UsageError("The specificity is a share, above 0 and at most 1, such as 0.95.")
    every_slide = read_results(results)
    excluded = _slides_to_exclude(exclude, every_slide, progress)
    partly_annotated = _slides_to_exclude(exclude_from_froc, every_slide, progress)
    slides = [slide for slide in every_slide if slide.name not in excluded]
    first_scanned = _check_alike(slides, results, bundle)
    settings = first_scanned.settings
    reference = Reference(
        every_slide,
        None if labels is None else read_slide_labels(labels),
        None if annotations is None else Annotations(annotations, tumour, not_tumour),
        ignore_unmatched_annotations,
        progress,
    )
    diagnosed, refused = _diagnose(slides, reference, partly_annotated)
    scored = [slide for slide in diagnosed if slide.summary.probability is not None]
    unscored = [slide for slide in diagnosed if slide.summary.probability is None]
    unscored_tumour = [slide.stored.name for slide in unscored if slide.has_tumour]
    stages = _stages(results, every_slide, excluded, reference)
    if not scored and not stages:
        raise InputError(f"No slide or case in {results} has both a result and a diagnosis. See its slides.csv.")

    choices = [tumour, not_tumour, excluded, partly_annotated]
    made_with = settings.model_dump() | {
        "inputs_sha256": _inputs_sha256(slides, reference, choices),
        "refit_specificity": refit_specificity,
    }
    folder = Path(out)
    files = [SCORES, REPORT] if refit_specificity is None else [SCORES, REPORT, FittedRule.FILE]
    with recorded_files(folder / METRICS, files, made_with, overwrite) as (scratches, record):
        record["refit"] = None
        if refit_specificity is not None:
            refit = refit_rule(scored, refit_specificity, progress)
            fitted = FittedRule(model_sha256=settings.model_sha256, rule=refit.rule)
            write_json(scratches[FittedRule.FILE], fitted.model_dump())
            record["refit"] = _refit_figures(refit, len(unscored_tumour))
        outcomes = _outcomes(scored, progress)
        partly_scanned = [slide.stored.name for slide in scored if slide.summary.status == "partial"]
        outside_froc = [slide.stored.name for slide in scored if slide.tumour is None]
        record |= slide_figures(list(outcomes.values()), len(unscored_tumour))
        record |= {
            "rule": settings.rule.model_dump(),
            "stages": stages,
            "unscored_tumour_slides": unscored_tumour,
            "partly_scanned": partly_scanned,
            "excluded": excluded,
            "excluded_from_froc": outside_froc if annotations else [],
            **_unmatched(reference),
            "refused": [refusal._asdict() for refusal in refused],
        }
        rows = [_score_row(slide, outcomes.get(slide.stored.name)) for slide in diagnosed]
        stream_table(scratches[SCORES], _COLUMNS, ([row[column] for column in _COLUMNS] for row in rows))
        is_current = first_scanned.result.quality_checked
        report = slide_evaluation_report(record, rows, list(outcomes.values()), is_current=is_current)
        write_file(scratches[REPORT], report)
    return Evaluation(record, folder / REPORT, tuple(refused))


def _slides_to_exclude(written_names: Sequence[str], slides: Sequence[StoredSlide], progress: Progress) -> list[str]:
    """The names in the results of the slides to exclude."""
    names = look_up(written_names, slides, "The slides to exclude")
    absent = [written for written in written_names if written not in names]
    if absent:
        progress.note(f"The results have no slide to exclude that is named {some(absent)}.")
    return sorted(set(names.values()))


def _check_alike(slides: Sequence[StoredSlide], results: str | Path, bundle: str | Path) -> StoredSlide:
    """Raise unless the bundle scanned all the slides in one way. Returns the first that was scanned."""
    scanned = [slide for slide in slides if slide.result.is_scanned]
    if not any(slide.result.summary.probability is not None for slide in scanned):
        raise InputError(f"No slide in {results} has a score. Its slides.csv says why.")
    model_sha256 = find_bundle(bundle).manifest.sha256
    by_other_models = [slide.name for slide in scanned if slide.settings.model_sha256 != model_sha256]
    if by_other_models:
        raise InputError(
            f"{results} has {count(len(by_other_models), 'slide')} scanned with another model than {bundle}: "
            f"{some(by_other_models)}. Name the bundle that scanned them, scan them again, or exclude them."
        )
    first = _how_scanned(scanned[0])
    for slide in scanned:
        differences = [name for name, value in _how_scanned(slide).items() if value != first[name]]
        if differences:
            raise InputError(
                f"{scanned[0].name} and {slide.name} were scanned with a different {' and '.join(differences)}, so "
                "their figures cannot be put together. Scan all the slides with the same settings, or exclude some."
            )
    return scanned[0]


def _how_scanned(slide: StoredSlide) -> dict[str, object]:
    return {
        "release": slide.result.quality_checked,
        "lesion rule": slide.settings.rule,
        "stride": slide.settings.stride,
        "positive class": slide.settings.positive,
        "model spacing": slide.settings.model_spacing_um,
    }


def _diagnose(
    slides: Sequence[StoredSlide], reference: Reference, partly_annotated: Sequence[str]
) -> tuple[list[DiagnosedSlide], list[Refusal]]:
    """The slides that have a diagnosis, and why some slides are not in the figures."""
    diagnosed, refused = [], []
    for stored in slides:
        row = stored.result.summary
        slide = reference.diagnose(stored, partly_annotated)
        if slide:
            diagnosed.append(slide)
        if row.probability is None:
            cause = "is a tumour slide that was not scored" if slide and slide.has_tumour else "has no score"
            status = row.status.replace("_", " ")
            reason = f"{cause} ({status})."
            if row.cause:
                reason += f" It {row.cause.for_page()}"
            refused.append(Refusal(row.source or row.slide, reason))
        elif slide is None and reference.diagnoses:
            refused.append(Refusal(row.source, "has no label, so it is in none of the slides' figures."))
    return diagnosed, refused


def _stages(
    results: str | Path, slides: Sequence[StoredSlide], excluded: Sequence[str], reference: Reference
) -> dict[str, Any] | None:
    if reference.labels is None:
        return None
    rows = [_row_with_case(slide) for slide in slides]
    absent = [row for row in rows if row.slide in excluded]
    absent += awaited_rows(results, rows)
    cases_lacking = {row.case for row in absent if row.case}
    for written in reference.unmatched_labels:
        origin = camelyon17_case(Path(written).stem)
        if origin:
            cases_lacking.add(origin.case)
    return stage_figures(rows, reference.diagnoses, reference.labels.stages, cases_lacking)


def _row_with_case(slide: StoredSlide) -> Summary:
    """Release 0.1.0 stored no cases, so those of its slides are taken from their names."""
    row = slide.result.summary
    origin = camelyon17_case(slide.result.file_name)
    if row.case is None and origin:
        return row.model_copy(update=origin._asdict())
    return row


def _inputs_sha256(slides: Sequence[StoredSlide], reference: Reference, choices: Sequence[Sequence[str]]) -> str:
    results = [(slide.result.result_id, slide.result.summary.model_dump(exclude={"source"})) for slide in slides]
    annotations = sorted((name, sha256_of(file)) for name, file in reference.annotation_files.items())
    labels = None
    if reference.labels is not None:
        labels = (sorted(reference.labels.slides.items()), sorted(reference.labels.stages.items()))
    inputs = [results, annotations, labels, [sorted(choice) for choice in choices]]
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _outcomes(scored: Sequence[DiagnosedSlide], progress: Progress) -> dict[str, Outcome]:
    outcomes = {}
    for slide in scored:
        row = slide.summary
        hits = slide.hits(slide.stored.result.lesions)
        outcomes[row.slide] = Outcome(slide.diagnosis, row.probability or 0, row.verdict, hits)
        progress.update("Matching lesions", len(outcomes), len(scored))
    return outcomes


def _refit_figures(refit: Refit, unscored_tumour_slides: int) -> dict[str, Any]:
    rule = refit.rule.model_dump()
    options = " ".join(f"{Setting(name).as_flag()} {value!r}" for name, value in rule.items())
    return slide_figures(refit.held_out, unscored_tumour_slides) | {"folds": FOLDS, "rule": rule, "options": options}


def _unmatched(reference: Reference) -> dict[str, list[str]]:
    """The labels and annotations that name none of the slides."""
    labels = reference.unmatched_labels
    return {
        "unmatched_labels": list(labels),
        "unmatched_tumour_labels": [name for name, label in labels.items() if label != NORMAL],
        "unmatched_annotations": [file.name for file in reference.unmatched_annotations],
    }


def _score_row(slide: DiagnosedSlide, outcome: Outcome | None) -> dict[str, Any]:
    """A row of `scores.csv`."""
    row = slide.summary.model_dump(include={"slide", "probability", "verdict", "status"})
    hits = outcome.hits if outcome else None
    return row | {
        "label": int(slide.has_tumour),
        "diagnosis": "normal" if slide.diagnosis == NORMAL else slide.diagnosis,
        "lesions": len(hits.lesions) if hits else None,
        "found": hits.detected if hits else None,
        "false_positives": len(hits.false_positives) if hits else None,
    }
