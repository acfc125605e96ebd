"""Evaluating a bundle's compiled engine on labelled patches."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.data import PatchSet
from sentinode.data.sources.rescaling import Rescaling
from sentinode.data.splitting.labelled import labelled_split
from sentinode.data.survey import survey
from sentinode.errors import InputError, Refusal
from sentinode.eval.patches.figures import patch_figures
from sentinode.eval.patches.robustness import robustness
from sentinode.formats.seen import MAX_TRAINED_SHARE, SeenPatches
from sentinode.serve import Predictor, Scores
from sentinode.serve.scores import score_columns
from sentinode.system.atomic import write_file
from sentinode.system.outputs import recorded_files
from sentinode.tables import stream_table

METRICS, SCORES, REPORT = "metrics.json", "scores.csv", "report.html"


@dataclass(frozen=True)
class Evaluation:
    """The content of `metrics.json`, where the report is, and the files that could not be scored."""

    metrics: dict[str, Any]
    report: Path
    refused: tuple[Refusal, ...]


def evaluate(
    predictor: Predictor,
    data: str | Path,
    out: str | Path,
    *,
    split: str = "test",
    groups: str | Path | None = None,
    positive: str | None = None,
    spacing_um: float | None = None,
    against: Predictor | None = None,
    degrade: bool = True,
    overwrite: bool = False,
) -> Evaluation:
    """Write `metrics.json`, `scores.csv` and `report.html` to `out`. `against` is a second model to compare with.

    Given their `spacing_um`, the patches may be of any size, as in `Predictor.predict`.
    """
    from sentinode.eval.patches.report import patch_report

    folder = Path(out)
    facts = predictor.manifest.data
    rescaling = Rescaling.to_model(facts, spacing_um)
    patches = labelled_split(facts, data, split, groups=groups, positive=positive, progress=predictor.progress)
    if rescaling is not None:
        patches = rescaling.applied_to(patches)
    predictors = [predictor]
    if against is not None:
        _check_comparable(predictor, against, split)
        predictors.append(against)
    made_with = predictor.made_with | {
        "split": split,
        "inputs_sha256": _inputs_sha256(Path(data), patches),
        "degrade": degrade,
        "by_slide": patches.slides is not None,
        "against": against.made_with if against else None,
    }
    if spacing_um is not None:
        made_with["spacing_um"] = spacing_um

    with recorded_files(folder / METRICS, (SCORES, REPORT), made_with, overwrite) as (scratches, record):
        overlaps = _overlaps(patches, predictors, Path(data), split)
        scores = predictor.predict(patches)
        if not len(scores):
            raise InputError(f"No patch could be scored. {scores.refused[0].source} {scores.refused[0].reason}")
        scored = patches[scores.places]
        record |= patch_figures(scores, scored)
        record |= {
            "robustness": robustness(predictor, scored, scores) if degrade else None,
            "comparison": _compare(scores, scored, against) if against else None,
            "overlaps": overlaps,
            "synthetic": facts.synthetic,
            "refused": [refusal._asdict() for refusal in scores.refused],
        }
        _write_scores(scratches[SCORES], scores, scored)
        model_names = [_name_of(each) for each in predictors]
        report = patch_report(record, scores, scored, data_name=Path(data).resolve().name, model_names=model_names)
        write_file(scratches[REPORT], report)
    return Evaluation(record, folder / REPORT, scores.refused)


def _inputs_sha256(data: Path, patches: PatchSet) -> str:
    inputs = (str(data.resolve()), patches.source.signature(), patches.ids.tolist(), patches.truth.tolist())
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _write_scores(path: Path, scores: Scores, patches: PatchSet) -> None:
    classes = scores.manifest.data.classes
    labels = [classes[label] for label in patches.truth.tolist()]
    rows = ((*row, label) for row, label in zip(scores.rows(), labels, strict=True))
    stream_table(path, [*score_columns(scores.manifest), "label"], rows)


def _name_of(predictor: Predictor) -> str:
    return predictor.bundle.folder.resolve().name


def _overlaps(patches: PatchSet, predictors: list[Predictor], data: Path, split: str) -> list[str]:
    """A warning for each model that has seen some of these patches. More than a few training patches are refused."""
    progress = predictors[0].progress
    digests = survey(patches, predictors[0].manifest.data.shape, progress=progress).digests
    warnings = []
    for predictor in predictors:
        seen = SeenPatches.read(predictor.bundle.folder, predictor.manifest)
        for hashes, use in ((seen.train, "trained"), (seen.valid, "chosen")):
            share = hashes.share_of(digests)
            if not share:
                continue
            how_many = f"{round(share * len(digests)):,}"
            if not hashes.is_complete:
                how_many = f"about {how_many}"
            overlap = f"{_name_of(predictor)} was {use} on {how_many} of these {len(digests):,} patches"
            if use == "trained" and share > MAX_TRAINED_SHARE:
                alternative = "" if split == "valid" else ", or on its validation split"
                raise InputError(f"{data}: {overlap}. Evaluate it on other patches{alternative}.")
            warning = f"{overlap}, which flatters it."
            progress.note(warning)
            warnings.append(warning)
    return warnings


def _check_comparable(predictor: Predictor, against: Predictor, split: str) -> None:
    ours, theirs = predictor.manifest.data, against.manifest.data
    # Two classes are matched by which is positive, whatever their names.
    both_have_two_classes = ours.positive is not None and theirs.positive is not None
    classes_match = both_have_two_classes or ours.classes == theirs.classes
    if ours.shape != theirs.shape or not classes_match:
        raise InputError(f"{against.bundle.folder} takes other patches or classes, so the two cannot be compared.")
    depends_on_training_split = split == "valid" or ours.options.resplit or theirs.options.resplit
    if depends_on_training_split and ours.fingerprint != theirs.fingerprint:
        raise InputError(f"{against.bundle.folder} was trained with another split, which may include these patches.")


def _compare(scores: Scores, patches: PatchSet, against: Predictor) -> dict[str, Any]:
    """The other model's AUC, and this one's lead over it, on the patches that both scored."""
    their_scores = against.predict(patches)
    shared = patches[their_scores.places]
    our_logits = scores.logits[their_scores.places]
    their_logits = their_scores.logits
    if against.manifest.data.positive != scores.manifest.data.positive:
        their_logits = np.flip(their_logits, axis=1)
    our_auc = metrics.auc(our_logits, shared.truth)
    their_auc = metrics.auc(their_logits, shared.truth)
    return {
        "auc": their_auc,
        "lead": None if our_auc is None or their_auc is None else our_auc - their_auc,
        "lead_interval": metrics.auc_interval(our_logits, shared.truth, shared.slides, minus=their_logits),
    }
