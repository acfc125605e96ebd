"""Runs and sweeps' cells that release 0.1.0 began. Their records read as today's, but it had other defaults."""

from contextlib import suppress

from sentinode.data.splitting.splits import Split, split_again
from sentinode.errors import InputError
from sentinode.formats.data import DataRecord
from sentinode.formats.run import TrainSettings
from sentinode.formats.seen import SeenPatches
from sentinode.train.runs.recipes import RECIPES

_OLD_ROBUST = ("turns", "centred_warp", "stain", "colour", "blur", "jpeg")
_OLD_PATIENCE = 10


def as_begun(wanted: TrainSettings, stored: TrainSettings) -> TrainSettings:
    """`wanted`, with the old defaults where `stored` was begun under them."""
    if stored.augmentations == _OLD_ROBUST and wanted.augmentations == RECIPES["robust"]["augmentations"]:
        wanted = wanted.model_copy(update={"augmentations": _OLD_ROBUST})
    if stored.stopping.patience == _OLD_PATIENCE and wanted.stopping.patience is None:
        stopping = wanted.stopping.model_copy(update={"patience": _OLD_PATIENCE})
        wanted = wanted.model_copy(update={"stopping": stopping})
    return wanted


def seen_patches(recorded: DataRecord, split: Split) -> SeenPatches | None:
    """Such a run stored no hashes. Its patches may be where they were, or where those of `split` are."""
    if recorded.facts.fingerprint == split.record.facts.fingerprint:
        return split.seen
    for path in (recorded.path, split.record.path):
        with suppress(InputError, OSError):
            return split_again(recorded.facts, path, recorded.groups, cache=True).seen
    return None
