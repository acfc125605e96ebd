"""Evaluating scanned slides against pathologists' annotations: slide AUC and FROC."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from sklearn.metrics import roc_curve

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.atomic import sha256_of, sole_writer, write_file
from sentinode.errors import InputError, Refusal, UsageError
from sentinode.eval.evaluation import METRICS, REPORT, SCORES, Evaluation
from sentinode.eval.froc import FALSE_POSITIVE_RATES, Hits, Truth, froc_curve, sensitivities
from sentinode.eval.pages import render
from sentinode.eval.plots import ACCENT, plot_uri, plotting
from sentinode.eval.slide_refit import Refit, slide_auc
from sentinode.formats.slide import LesionRule, ScanSettings, SlideBatch, SlideResult
from sentinode.progress import SILENT, Progress
from sentinode.results import check_replaceable, write_json
from sentinode.serve.choice import find_bundle
from sentinode.serve.slides.annotations import Annotations
from sentinode.serve.slides.lesions import find_lesions, smoothed
from sentinode.serve.slides.scan import Scan
from sentinode.tables import write_table


@dataclass(frozen=True)
class _Case:
    folder: Path
    result: SlideResult
    tumour: shapely.Geometry

    def truth(self) -> Truth:
        return Truth(self.tumour, self.result.grid.spacing_um)

    def odds(self, settings: ScanSettings) -> Floats:
        return Scan.read(self.folder).log_odds_map(self.result.grid, settings.positive)


def evaluate_slides(
    bundle: str | Path,
    results: str | Path,
    annotations: str | Path,
    out: str | Path,
    *,
    tumour: Sequence[str] = (),
    not_tumour: Sequence[str] = (),
    refit_specificity: float | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Evaluation:
    """Write `metrics.json`, `scores.csv` and `report.html`. As in CAMELYON16, a slide with no annotation is normal.

    With `refit_specificity`, also fit the lesion rule under which that share of the normal slides have no lesion.
    """
    folder, batch = Path(out), SlideBatch.read(Path(results))
    settings = batch.made_with
    if refit_specificity is not None and not 0 < refit_specificity <= 1:
        raise UsageError("--specificity is a share, above 0 and at most 1, such as 0.95.")
    if find_bundle(bundle).manifest.sha256 != settings.model_sha256:
        raise InputError(f"{results} was scanned with another model than {bundle}. Name the bundle that scanned it.")
    marks = Annotations(annotations, tumour, not_tumour)
    files, strays = marks.match({row.slide: Path(row.source) for row in batch.slides}, progress)
    cases, refused = _cases(Path(results), batch, marks, files)
    labels = np.array([not case.tumour.is_empty for case in cases], np.int64)
    inputs = [batch.slides, sorted((name, sha256_of(file)) for name, file in files.items()), *tumour, 0, *not_tumour]
    made_with = settings.model_dump() | {
        "inputs_sha256": hashlib.sha256(ascii(inputs).encode()).hexdigest(),
        "refit_specificity": refit_specificity,
    }
    with sole_writer(folder):
        for name in (METRICS, SCORES, REPORT):
            check_replaceable(folder / name, folder / METRICS, made_with, overwrite)
        refitted = _refit(cases, labels, settings, refit_specificity, progress) if refit_specificity else None
        hits = []
        for case in cases:
            hits.append(case.truth().hits(case.result.lesions))
            progress.update("Matching lesions", len(hits), len(cases))
        scores = [case.result.summary.probability or 0.0 for case in cases]
        found = _figures(scores, labels, hits, settings.rule) | {
            "refit": refitted,
            "partly_scanned": [case.folder.name for case in cases if case.result.summary.status == "partial"],
            "unmatched_annotations": [file.name for file in strays],
            "refused": [refusal._asdict() for refusal in refused],
            "made_with": made_with,
        }
        rows = [
            (
                case.folder.name,
                score,
                label,
                len(hit.lesions),
                int(np.isfinite(hit.lesions).sum()),
                len(hit.false_positives),
            )
            for case, score, label, hit in zip(cases, scores, labels.tolist(), hits, strict=True)
        ]
        page = render("slide_evaluation.html", found=found, rows=rows, plots=_plots(scores, labels, hits))
        # The record comes first, so that a rerun after a kill knows the other two for its own.
        for name in (SCORES, REPORT):
            (folder / name).unlink(missing_ok=True)
        write_json(folder / METRICS, found)
        write_table(folder / SCORES, ("slide", "probability", "label", "lesions", "found", "false_positives"), rows)
        write_file(folder / REPORT, page)
    return Evaluation(found, folder / REPORT, tuple(refused))


def _cases(
    results: Path, batch: SlideBatch, marks: Annotations, files: dict[str, Path]
) -> tuple[list[_Case], list[Refusal]]:
    cases, refused = [], []
    for row in batch.slides:
        if row.probability is None:
            refused.append(Refusal(row.source, f"has no score ({row.status}), so it is in none of the figures."))
            continue
        result = SlideResult.read(results / row.slide)
        if result.summary != row:
            raise InputError(f"{results / row.slide} is not the result that the table lists. Run the scan again.")
        marked = marks.tumour(files[row.slide], result.grid.bounds_level0) if row.slide in files else shapely.Polygon()
        cases.append(_Case(results / row.slide, result, marked))
    if not cases:
        raise InputError(f"No slide in {results} has a score. Its slides.csv says why.")
    return cases, refused


def _figures(scores: list[float], labels: Ints, hits: list[Hits], rule: LesionRule) -> dict[str, Any]:
    auc, curve = slide_auc(scores, labels), froc_curve(hits)
    decided = (np.array(scores) >= rule.threshold).astype(np.int64)
    return {
        "slides": len(labels),
        "tumour_slides": int(labels.sum()),
        "auc": auc,
        "auc_undefined": f"AUC is undefined: {'every' if labels[0] else 'no'} slide has tumour."
        if auc is None
        else None,
        "auc_interval": metrics.auc_interval(np.column_stack([np.zeros(len(labels)), scores]), labels),
        "sensitivity": metrics.recall(labels, decided, 1),
        "specificity": metrics.recall(labels, decided, 0),
        "lesions": sum(len(hit.lesions) for hit in hits),
        "froc": curve and float(np.mean(sensitivities(curve))),
        "froc_sensitivities": curve and dict(zip(map(str, FALSE_POSITIVE_RATES), sensitivities(curve), strict=True)),
        "false_positives_per_slide": sum(len(hit.false_positives) for hit in hits) / len(hits),
        "rule": rule.model_dump(),
    }


def _refit(
    cases: list[_Case], labels: Ints, settings: ScanSettings, specificity: float, progress: Progress
) -> dict[str, Any]:
    if len(set(labels.tolist())) < 2:
        raise InputError("A refit needs slides with tumour and slides without. Scan both into one folder.")
    refit = Refit(settings.rule)
    for done, case in enumerate(cases, 1):
        refit.add(case.odds(settings), case.result.grid)
        progress.update("Refitting", done, len(cases))
    rule, scores = refit.best(labels, specificity)
    hits = []
    for case in cases:
        grid = case.result.grid
        found = find_lesions(smoothed(case.odds(settings), grid, rule.smoothing_um), grid, rule)
        hits.append(case.truth().hits([each.lesion for each in found]))
    options = " ".join(f"--{name.replace('_', '-')} {value!r}" for name, value in rule.model_dump().items())
    return _figures(scores, labels, hits, rule) | {"options": options}


def _plots(scores: list[float], labels: Ints, hits: list[Hits]) -> dict[str, str]:
    plots = {}
    if len(set(labels.tolist())) == 2:
        with plotting() as axes:
            axes.plot(*roc_curve(labels, scores)[:2], color=ACCENT)
            axes.plot([0, 1], [0, 1], ":", color="grey")
            axes.set(title="Slides: ROC", xlabel="1 - specificity", ylabel="Sensitivity")
            plots["ROC"] = plot_uri(axes)
    if curve := froc_curve(hits):
        with plotting() as axes:
            (rates, found), most = curve, FALSE_POSITIVE_RATES[-1]
            axes.plot([*rates, max(most, rates[-1])], [*found, found[-1]], color=ACCENT)
            axes.plot(FALSE_POSITIVE_RATES, sensitivities(curve), "o", color="black", markersize=3, clip_on=False)
            axes.set(title="Lesions: FROC", xlabel="False positives a slide", ylabel="Sensitivity")
            axes.set(xlim=(0, most), ylim=(0, 1.03))
            plots["FROC"] = plot_uri(axes)
    return plots
