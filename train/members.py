"""The data for checkpoints that are used together: an ensemble's members, or a student's teachers."""

from collections.abc import Sequence
from pathlib import Path

from sentinode.data.splits import Split, split_again, split_data
from sentinode.data.survey import survey
from sentinode.errors import InputError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.formats.data import DataOptions
from sentinode.formats.run import Run
from sentinode.formats.seen import SeenPatches
from sentinode.progress import Progress
from sentinode.train.checkpoints import TrainedModel

# Official splits can share a few patches, and are still used as they are.
_MAX_TRAINED_SHARE = 0.1


def check_together(checkpoints: Sequence[TrainedModel]) -> None:
    """Raise unless they score the same patches and classes, and the runs among them share a split."""
    runs = [checkpoint for checkpoint in checkpoints if isinstance(checkpoint.record, Run)]
    for run in runs:
        first = runs[0]
        if (run.facts.fingerprint, run.facts.positive) != (first.facts.fingerprint, first.facts.positive):
            raise InputError(
                f"{run.folder} and {first.folder} differ in their split or classes, so one could be validated on the "
                "other's training patches. Train them on the same data."
            )
    for checkpoint in checkpoints:
        checkpoint.check_scores(checkpoints[0].facts)


def shared_split(
    checkpoints: Sequence[TrainedModel], data: str | Path | None, groups: str | Path | None, progress: Progress
) -> Split:
    """The runs' own split, from where its data was or from `data`. Bundles alone take any `data` that fits them."""
    runs = [checkpoint.record for checkpoint in checkpoints if isinstance(checkpoint.record, Run)]
    if runs:
        recorded = runs[0].data
        if data is None and not Path(recorded.path).exists():
            raise InputError(f"The run's data is no longer at {recorded.path}. Say where it is with --data.")
        split = split_again(
            recorded.facts, data or recorded.path, groups or recorded.groups, cache=True, progress=progress
        )
    elif data is None:
        raise UsageError("A bundle does not say where its data is. Name labelled patches with --data.")
    else:
        facts = checkpoints[0].facts
        split = split_data(
            data, DataOptions(valid_fraction=facts.options.valid_fraction), groups=groups, progress=progress
        )
    for checkpoint in checkpoints:
        if isinstance(checkpoint.record, Manifest):
            checkpoint.check_scores(split.record.facts)
            checkpoint.facts.check_spacing(split.record.facts.spacing_um, Path(split.record.path))
            _check_unseen(split, checkpoint.record, checkpoint.folder)
    return split


def _check_unseen(split: Split, manifest: Manifest, folder: Path) -> None:
    share = SeenPatches.read(folder, manifest).train.share_of(survey(split.valid).digests)
    if share > _MAX_TRAINED_SHARE:
        raise InputError(
            f"{folder} was trained on about {share:.0%} of the validation patches of {split.record.path}. "
            "Name data whose validation patches it has not seen."
        )
