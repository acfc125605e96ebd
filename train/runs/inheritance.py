"""The patches that a run inherits from its sources: the model that it starts from, and its teachers.

What a source learned from has leaked into the new run. So the run must not be validated, calibrated, gated or
evaluated on those patches.
"""

from collections.abc import Sequence
from pathlib import Path

from sentinode.arrays import Ints
from sentinode.data.splitting.splits import Split
from sentinode.errors import InputError
from sentinode.formats.bundle import Manifest
from sentinode.formats.seen import INHERITED_PATCHES, MAX_TRAINED_SHARE, SPLIT_PATCHES, SeenPatches
from sentinode.progress import SILENT, Progress
from sentinode.system.atomic import write_file
from sentinode.train.networks.checkpoints import TrainedModel
from sentinode.train.runs import migration


def patches_seen_by(models: Sequence[TrainedModel], split: Split, progress: Progress = SILENT) -> SeenPatches:
    """All that `models` have seen, with what they inherited. `split` is the data at hand, which may be theirs."""
    seen = SeenPatches()
    for model in models:
        if isinstance(model.record, Manifest):
            seen |= SeenPatches.read(model.folder, model.record)
            continue
        seen |= SeenPatches.inherited_by(model.folder)
        own = SeenPatches.in_split_of(model.folder) or migration.seen_patches(model.record.data, split)
        if own is None:
            progress.note(f"The data of {model.folder} has moved or changed, so overlap with it cannot be checked.")
        else:
            seen |= own
    return seen


def check_not_trained_on(
    held_out_digests: Ints, models: Sequence[TrainedModel], split: Split, progress: Progress = SILENT
) -> None:
    """Raise if one of `models` was trained on more than a few of the patches to hold out of `split`."""
    for model in models:
        share = patches_seen_by([model], split, progress).train.share_of(held_out_digests)
        if share > MAX_TRAINED_SHARE:
            raise InputError(
                f"{model.folder} was trained on about {share:.0%} of the patches that would be held out of "
                f"{split.record.path} for validation. Choose a model that has not seen them, or other data."
            )


def record_seen_patches(run_folder: Path, split: Split, sources: Sequence[TrainedModel]) -> None:
    """Store the hashes of a new run's own patches, and of those that it inherits from its `sources`."""
    write_file(run_folder / SPLIT_PATCHES, split.seen.to_bytes())
    if sources:
        write_file(run_folder / INHERITED_PATCHES, patches_seen_by(sources, split).to_bytes())
    else:
        (run_folder / INHERITED_PATCHES).unlink(missing_ok=True)
