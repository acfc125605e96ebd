"""Evaluating a bundle's compiled engine on labelled patches."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import metrics
from sentinode.atomic import write_file
from sentinode.data import PatchSet
from sentinode.data.matching import labelled_split
from sentinode.data.rescaling import Rescaling
from sentinode.data.survey import survey
from sentinode.errors import InputError, Refusal
from sentinode.eval.figures import figures
from sentinode.eval.robustness import robustness
from sentinode.formats.seen import SeenPatches
from sentinode.results import recorded_files
from sentinode.serve import Predictor, Scores
from sentinode.serve.scores import score_columns
from sentinode.tables import stream_table

METRICS, SCORES, REPORT = "metrics.json", "scores.csv", "report.html"
# Official splits can share a few patches, and are still used as they are.
_MAX_TRAINED_SHARE = 0.1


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
    from sentinode.eval.patch_report import patch_report

    folder, manifest = Path(out), predictor.manifest
    rescaling = Rescaling.to_model(manifest.data, spacing_um)
    given = labelled_split(manifest.data, data, split, groups=groups, positive=positive, progress=predictor.progress)
    if rescaling is not None:
        given = rescaling.applied_to(given)
    if against is not None:
        _check_comparable(predictor, against, split)
    inputs = str(Path(data).resolve()), given.source.signature(), given.ids.tolist(), given.truth.tolist()
    made_with = predictor.made_with | {
        "split": split,
        "inputs_sha256": hashlib.sha256(ascii(inputs).encode()).hexdigest(),
        "degrade": degrade,
        "by_slide": given.slides is not None,
        "against": against and against.made_with,
    }
    if spacing_um is not None:
        made_with["spacing_um"] = spacing_um
    with recorded_files(folder / METRICS, (SCORES, REPORT), made_with, overwrite) as (scratches, record):
        models = [predictor] if against is None else [predictor, against]
        overlaps = _overlaps(given, models, Path(data))
        scores = predictor.predict(given)
        if not len(scores.ids):
            raise InputError(f"No patch could be scored. {scores.refused[0].source} {scores.refused[0].reason}")
        patches = given[scores.places]
        found = figures(scores, patches) | {
            "robustness": robustness(predictor, patches, scores) if degrade else None,
            "comparison": against and _compare(scores, patches, against),
            "overlaps": overlaps,
            "synthetic": manifest.data.synthetic,
            "refused": [refusal._asdict() for refusal in scores.refused],
            "made_with": made_with,
        }
        names = [_name_of(model) for model in models]
        report = patch_report(found, scores, patches, data_name=Path(data).resolve().name, model_names=names)
        record.update(found)
        rows = (
            (*row, manifest.data.classes[label])
            for row, label in zip(scores.rows(), patches.truth.tolist(), strict=True)
        )
        stream_table(scratches[SCORES], [*score_columns(manifest), "label"], rows)
        write_file(scratches[REPORT], report)
    return Evaluation(record, folder / REPORT, scores.refused)


def _name_of(predictor: Predictor) -> str:
    return predictor.bundle.folder.resolve().name


def _overlaps(patches: PatchSet, predictors: list[Predictor], data: Path) -> list[str]:
    """Say where these patches are ones that a model has seen. More than a few training patches are refused."""
    found = survey(patches, predictors[0].manifest.data.shape, progress=predictors[0].progress)
    notes = []
    for predictor in predictors:
        name = _name_of(predictor)
        seen = SeenPatches.read(predictor.bundle.folder, predictor.manifest)
        for hashes, use in ((seen.train, "trained"), (seen.valid, "chosen")):
            share = hashes.share_of(found.digests)
            if not share:
                continue
            how_many = f"{'' if hashes.is_complete else 'about '}{round(share * len(found.digests)):,}"
            sentence = f"{name} was {use} on {how_many} of these {len(found.digests):,} patches"
            if use == "trained" and share > _MAX_TRAINED_SHARE:
                raise InputError(f"{data}: {sentence}. Evaluate it on other patches, or on its validation split.")
            notes.append(f"{sentence}, which flatters it.")
            predictors[0].progress.note(notes[-1])
    return notes


def _check_comparable(predictor: Predictor, against: Predictor, split: str) -> None:
    ours, theirs = predictor.manifest.data, against.manifest.data
    same_classes = ours.classes == theirs.classes if ours.positive is None else theirs.positive is not None
    if ours.shape != theirs.shape or not same_classes:
        raise InputError(f"{against.bundle.folder} takes other patches or classes, so the two cannot be compared.")
    if (split == "valid" or ours.options.resplit or theirs.options.resplit) and ours.fingerprint != theirs.fingerprint:
        raise InputError(f"{against.bundle.folder} was trained with another split, which may include these patches.")


def _compare(scores: Scores, patches: PatchSet, against: Predictor) -> dict[str, Any]:
    theirs = against.predict(patches)
    both = patches[theirs.places]
    logits = scores.logits[theirs.places]
    flipped = against.manifest.data.positive != scores.manifest.data.positive
    their_logits = np.flip(theirs.logits, axis=1) if flipped else theirs.logits
    auc, their_auc = metrics.auc(logits, both.truth), metrics.auc(their_logits, both.truth)
    return {
        "auc": their_auc,
        "lead": None if auc is None or their_auc is None else auc - their_auc,
        "lead_interval": metrics.auc_interval(logits, both.truth, both.slides, minus=their_logits),
    }
