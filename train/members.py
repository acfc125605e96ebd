"""The data for checkpoints that are used again: an ensemble's members, a student's teachers, or a run's start."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sentinode.atomic import real_path, write_file
from sentinode.data import PatchSet
from sentinode.data.splits import Split, split_again, split_data
from sentinode.data.survey import survey
from sentinode.errors import InputError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.formats.data import DataOptions
from sentinode.formats.folds import Folds
from sentinode.formats.run import Run
from sentinode.formats.seen import INHERITED_PATCHES, PatchHashes, SeenPatches
from sentinode.progress import Progress
from sentinode.train.checkpoints import Checkpoint, TrainedModel, read_checkpoints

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


def check_start_unseen(weights: Path | None, split: Split, held_out: PatchSet, progress: Progress) -> None:
    """Raise if `weights`, where they are a run or a bundle, were trained on the patches that are to be `held_out`."""
    if weights is None or weights.is_file():
        return
    start = read_checkpoints(weights)[0]
    trained_on = _training_patches(start, split)
    if trained_on is None:
        progress.note(f"The data of {weights} has moved or changed, so it cannot be checked against these patches.")
        return
    share = trained_on.share_of(survey(held_out).digests)
    if share > _MAX_TRAINED_SHARE:
        raise InputError(
            f"{weights} was trained on about {share:.0%} of the patches that would be held out to judge the new model. "
            "Start from weights that have not seen them."
        )


def check_start_is_elsewhere(weights: Path | None, out: Path) -> None:
    """Raise if replacing what is in `out` would delete the run or bundle to start from."""
    if weights is None or weights.is_file():
        return
    is_own_fold = Folds.is_in(out) and real_path(weights).parent == real_path(out)
    if is_own_fold or real_path(weights) == real_path(out):
        raise UsageError(f"{weights} is the model to start from. Name another folder with --out.")


def inherit_patches(weights: Path | None, split: Split, run_folder: Path) -> None:
    """Keep in a new run's folder what its starting weights were trained on, so that it is never judged on that."""
    (run_folder / INHERITED_PATCHES).unlink(missing_ok=True)
    if weights is not None and weights.is_dir():
        trained_on = _training_patches(read_checkpoints(weights)[0], split)
        if trained_on is not None:
            write_file(run_folder / INHERITED_PATCHES, SeenPatches(train=trained_on).to_bytes())


def _training_patches(checkpoint: Checkpoint, split: Split) -> PatchHashes | None:
    """A bundle carries them. A run's are read from its data, which may be that of `split`."""
    if isinstance(checkpoint.record, Manifest):
        return SeenPatches.read(checkpoint.folder, checkpoint.record).train
    recorded = checkpoint.record.data
    inherited = SeenPatches.inherited_by(checkpoint.folder).train
    if recorded.facts.fingerprint == split.record.facts.fingerprint:
        return split.seen.train | inherited
    for path in (recorded.path, split.record.path):
        with suppress(InputError, OSError):
            return split_again(recorded.facts, path, recorded.groups, cache=True).seen.train | inherited
    return None


def _check_unseen(split: Split, manifest: Manifest, folder: Path) -> None:
    share = SeenPatches.read(folder, manifest).train.share_of(survey(split.valid).digests)
    if share > _MAX_TRAINED_SHARE:
        raise InputError(
            f"{folder} was trained on about {share:.0%} of the validation patches of {split.record.path}. "
            "Name data whose validation patches it has not seen."
        )
