"""Kaggle's submission file, from a compiled engine."""

from pathlib import Path

from sentinode.data.layouts.kaggle import SUBMISSION_COLUMNS, submission_patches
from sentinode.errors import InputError, some
from sentinode.serve import Predictor
from sentinode.system.outputs import recorded
from sentinode.tables import stream_table


def submit(predictor: Predictor, kaggle: str | Path, out: str | Path, *, overwrite: bool = False) -> int:
    """Write a probability for exactly the ids of `sample_submission.csv`, or nothing. Returns their number."""
    facts = predictor.manifest.data
    if facts.positive is None:
        raise InputError(f"A submission needs a model with two classes, and this one has {len(facts.classes)}.")
    patches = submission_patches(Path(kaggle))
    if facts.layout != "kaggle" and not facts.synthetic:
        predictor.progress.note(
            "Kaggle's test set includes PCam's validation split. If this model was chosen on that split, "
            "it has seen part of the test set, and its Kaggle score will be too high."
        )
    made_with = predictor.made_with | {"inputs_sha256": [patches.source.signature()]}
    with recorded(Path(out), made_with, overwrite) as (scratch, record):
        scores = predictor.predict(patches)
        if scores.refused:
            reasons = some(f"{source} {reason}" for source, reason in scores.refused)
            raise InputError(f"Kaggle needs every id, and {len(scores.refused)} could not be scored: {reasons}")
        stream_table(scratch, SUBMISSION_COLUMNS, zip(scores.ids.tolist(), scores.probability.tolist(), strict=True))
        record["rows"] = len(patches)
    return len(patches)
