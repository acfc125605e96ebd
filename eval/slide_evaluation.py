"""Evaluating a folder of scanned slides against pathologists' diagnoses or annotations."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentinode.atomic import sha256_of, write_file
from sentinode.errors import InputError, Refusal, UsageError, some
from sentinode.eval.evaluation import METRICS, REPORT, SCORES, Evaluation
from sentinode.eval.pages import render
from sentinode.eval.slide_figures import Outcome, slide_figures
from sentinode.eval.slide_labels import NORMAL, read_slide_labels
from sentinode.eval.slide_plots import slide_plots
from sentinode.eval.slide_reference import DiagnosedSlide, Reference, look_up
from sentinode.eval.slide_refit import FOLDS, Refit, refit_rule
from sentinode.eval.slide_stages import stage_figures
from sentinode.formats.rule import FittedRule
from sentinode.formats.slide import Summary
from sentinode.progress import SILENT, Progress
from sentinode.results import recorded_files, write_json
from sentinode.serve.choice import find_bundle
from sentinode.serve.slides.annotations import Annotations
from sentinode.serve.slides.cases import camelyon17_case
from sentinode.serve.slides.stored import StoredSlide, awaited_rows, read_results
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
        raise UsageError("Slides are evaluated against diagnoses or annotations. Give labels, annotations or both.")
    if refit_specificity is not None and not 0 < refit_specificity <= 1:
        raise UsageError("The specificity is a share, above 0 and at most 1, such as 0.95.")
    every_slide = read_results(results)
    excluded = _named(exclude, every_slide, progress)
    partly_annotated = _named(exclude_from_froc, every_slide, progress)
    slides = [slide for slide in every_slide if slide.name not in excluded]
    example = _check_alike(slides, results, bundle)
    reference = Reference(
        every_slide,
        None if labels is None else read_slide_labels(labels),
        None if annotations is None else Annotations(annotations, tumour, not_tumour),
        ignore_unmatched_annotations,
        progress,
    )
    diagnosed, refused = _diagnose(slides, reference, partly_annotated)
    scored = [slide for slide in diagnosed if _row(slide).probability is not None]
    unscored_tumour = [slide.stored.name for slide in diagnosed if slide.has_tumour and _row(slide).probability is None]
    stages = _stages(results, every_slide, excluded, reference)
    if not scored and not stages:
        raise InputError(f"No slide or case in {results} has both a result and a diagnosis. See its slides.csv.")

    choices = [tumour, not_tumour, excluded, partly_annotated]
    made_with = example.settings.model_dump() | {
        "inputs_sha256": _inputs_sha256(slides, reference, choices),
        "refit_specificity": refit_specificity,
    }
    folder = Path(out)
    files = [SCORES, REPORT] if refit_specificity is None else [SCORES, REPORT, FittedRule.FILE]
    with recorded_files(folder / METRICS, files, made_with, overwrite) as (scratches, record):
        record["refit"] = None
        if refit_specificity is not None:
            refit = refit_rule(scored, refit_specificity, progress)
            fitted = FittedRule(model_sha256=example.settings.model_sha256, rule=refit.rule)
            write_json(scratches[FittedRule.FILE], fitted.model_dump())
            record["refit"] = _refit_figures(refit, len(unscored_tumour))
        outcomes = _outcomes(scored, progress)
        record |= slide_figures(list(outcomes.values()), len(unscored_tumour))
        record |= {
            "rule": example.settings.rule.model_dump(),
            "stages": stages,
            "unscored_tumour_slides": unscored_tumour,
            "partly_scanned": [slide.stored.name for slide in scored if _row(slide).status == "partial"],
            "excluded": excluded,
            "excluded_from_froc": [name for name, outcome in outcomes.items() if annotations and outcome.hits is None],
            **_unmatched(reference),
            "refused": [refusal._asdict() for refusal in refused],
        }
        rows = [_score_row(slide, outcomes.get(slide.stored.name)) for slide in diagnosed]
        stream_table(scratches[SCORES], _COLUMNS, ([row[column] for column in _COLUMNS] for row in rows))
        write_file(scratches[REPORT], _report(record, rows, list(outcomes.values()), example))
    return Evaluation(record, folder / REPORT, tuple(refused))


def _row(slide: DiagnosedSlide) -> Summary:
    return slide.stored.result.summary


def _named(written_names: Sequence[str], slides: Sequence[StoredSlide], progress: Progress) -> list[str]:
    """The names in the results of the slides to exclude."""
    names = look_up(written_names, slides, "The slides to exclude")
    absent = [written for written in written_names if written not in names]
    if absent:
        progress.note(f"The results have no slide to exclude that is named {some(absent)}.")
    return sorted(set(names.values()))


def _check_alike(slides: Sequence[StoredSlide], results: str | Path, bundle: str | Path) -> StoredSlide:
    """Raise unless the bundle scanned all the slides in one way. Returns one of them."""
    scanned = [slide for slide in slides if slide.result.is_scanned]
    if not any(slide.result.summary.probability is not None for slide in scanned):
        raise InputError(f"No slide in {results} has a score. Its slides.csv says why.")
    model_sha256 = find_bundle(bundle).manifest.sha256
    strangers = [slide.name for slide in scanned if slide.settings.model_sha256 != model_sha256]
    if strangers:
        raise InputError(
            f"{results} has {count(len(strangers), 'slide')} scanned with another model than {bundle}: "
            f"{some(strangers)}. Name the bundle that scanned them, scan them again, or exclude them."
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
            kind = "is a tumour slide that was not scored" if slide and slide.has_tumour else "has no score"
            refused.append(Refusal(row.source or row.slide, f"{kind} ({row.status.replace('_', ' ')})."))
        elif slide is None and reference.diagnoses:
            refused.append(Refusal(row.source, "has no label, so it is in none of the slides' figures."))
    return diagnosed, refused


def _stages(
    results: str | Path, slides: Sequence[StoredSlide], excluded: Sequence[str], reference: Reference
) -> dict[str, Any] | None:
    if reference.labels is None:
        return None
    rows = []
    for slide in slides:
        row = slide.result.summary
        origin = camelyon17_case(slide.result.file_name)
        # Release 0.1.0 stored no cases.
        rows.append(row.model_copy(update=origin._asdict()) if row.case is None and origin else row)
    absent = [row for row in rows if row.slide in excluded]
    absent += awaited_rows(results, rows)
    cases_lacking = {row.case for row in absent if row.case}
    for written in reference.unmatched_labels:
        if origin := camelyon17_case(Path(written).stem):
            cases_lacking.add(origin.case)
    return stage_figures(rows, reference.diagnoses, reference.labels.stages, cases_lacking)


def _inputs_sha256(slides: Sequence[StoredSlide], reference: Reference, choices: Sequence[Sequence[str]]) -> str:
    inputs = [
        [(slide.result.result_id, slide.result.summary.model_dump(exclude={"source"})) for slide in slides],
        sorted((name, sha256_of(file)) for name, file in reference.annotation_files.items()),
        reference.labels and (sorted(reference.labels.slides.items()), sorted(reference.labels.stages.items())),
        [sorted(choice) for choice in choices],
    ]
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _outcomes(scored: Sequence[DiagnosedSlide], progress: Progress) -> dict[str, Outcome]:
    outcomes = {}
    for slide in scored:
        row = _row(slide)
        hits = slide.hits(slide.stored.result.lesions)
        outcomes[row.slide] = Outcome(slide.diagnosis, row.probability or 0, row.verdict, hits)
        progress.update("Matching lesions", len(outcomes), len(scored))
    return outcomes


def _refit_figures(refit: Refit, unscored_tumour_slides: int) -> dict[str, Any]:
    rule = refit.rule.model_dump()
    options = " ".join(f"--{name.replace('_', '-')} {value!r}" for name, value in rule.items())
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
    row = _row(slide).model_dump(include={"slide", "probability", "verdict", "status"})
    hits = outcome.hits if outcome else None
    return row | {
        "label": int(slide.has_tumour),
        "diagnosis": "normal" if slide.diagnosis == NORMAL else slide.diagnosis,
        "lesions": len(hits.lesions) if hits else None,
        "found": hits.found if hits else None,
        "false_positives": len(hits.false_positives) if hits else None,
    }


def _report(figures: dict[str, Any], rows: list[dict[str, Any]], outcomes: list[Outcome], example: StoredSlide) -> str:
    return render(
        "slide_evaluation.html",
        found=figures,
        rows=sorted(rows, key=_report_order),
        plots=slide_plots(outcomes),
        is_current=example.result.quality_checked,
    )


def _report_order(row: dict[str, Any]) -> tuple[bool, float]:
    """Tumour slides from the lowest score, then normal ones from the highest: each kind's errors come first."""
    if row["label"]:
        return False, -1 if row["probability"] is None else row["probability"]
    return True, -(row["probability"] or 0)
