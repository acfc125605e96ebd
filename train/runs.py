"""Starting, continuing and refusing to overwrite a run."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sentinode.atomic import sha256_of, sole_writer
from sentinode.data.splits import Split, split_data
from sentinode.errors import InputError, Refusal, UnavailableError, UsageError, some
from sentinode.formats.data import DataOptions
from sentinode.formats.folds import OUT_OF_FOLD, Folds
from sentinode.formats.run import BEST_WEIGHTS, EVENTS, RESUME_STATE, Run, TrainSettings
from sentinode.formats.seen import INHERITED_PATCHES
from sentinode.progress import SILENT, Progress
from sentinode.results import Claim, Output
from sentinode.train.augment import COMPOSITES
from sentinode.train.backbones import backbone_of
from sentinode.train.hardware import Hardware
from sentinode.train.learner import Learner, Teach
from sentinode.train.loop import fit, one_hot
from sentinode.train.members import check_start_is_elsewhere, check_start_unseen, inherit_patches
from sentinode.train.network import starting_network, starting_weights
from sentinode.train.recipes import as_begun, resolve, weights_path
from sentinode.train.stopping import why_rule_cannot_act

_RUN_FILES = (Run.FILE, RESUME_STATE, BEST_WEIGHTS)


@dataclass(frozen=True)
class Trained:
    """A run's record, and the files that could not be read and were left out."""

    run: Run
    refused: tuple[Refusal, ...]


def train(
    data: str | Path,
    out: str | Path,
    *,
    groups: str | Path | None = None,
    options: DataOptions | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **settings: Any,
) -> Trained:
    """Train on `data` into the folder `out`, or continue the run there. `settings` are `TrainSettings` fields."""
    resolved = resolve(**settings)
    hardware = Hardware.choose(device, threads, workers, progress)
    split = split_data(data, options, groups=groups, progress=progress)
    return train_run(Path(out), resolved, split, hardware, weights_path(settings.get("weights")), overwrite, progress)


def train_run(
    folder: Path,
    settings: TrainSettings,
    split: Split,
    hardware: Hardware,
    weights: Path | None,
    overwrite: bool,
    progress: Progress,
    teach: Teach | None = None,
) -> Trained:
    """Bring the run in `folder` to its end."""
    check_start_is_elsewhere(weights, folder)
    run = new_run(settings, split, str(hardware))
    patches, valid = split.train.sample(settings.limit), split.valid.sample(settings.limit)
    with sole_writer(folder):
        try:
            found = existing_run(folder, run)
        except InputError:
            if not overwrite:
                raise
            # Whatever can still be refused is refused before anything is deleted.
            check_start_unseen(weights, split, valid, SILENT)
            starting_network(settings, run.data.facts, starting_weights(settings, weights))
            remove_folds(folder)
            remove_run(folder)
            found = None
        if found and found.status != "running":
            progress.note(f"{folder} has already ended.")
            return Trained(found, split.refused)
        if found is None:
            check_start_unseen(weights, split, valid, progress)
            inherit_patches(weights, split, folder)
        targets = one_hot(patches.truth, len(run.data.facts.classes))
        learner = Learner(folder, run, targets, hardware, starting_weights(settings, weights), teach)
        _announce(learner, len(patches), hardware, progress)
        try:
            fit([learner], patches, valid, hardware, progress)
        except torch.OutOfMemoryError:
            raise UnavailableError("The GPU ran out of memory. Lower --batch-size.") from None
    return Trained(learner.run, split.refused)


def _announce(learner: Learner, patches: int, hardware: Hardware, progress: Progress) -> None:
    settings, facts = learner.run.settings, learner.run.data.facts
    progress.note(f"Training {settings.backbone} on {patches:,} patches from epoch {learner.next_epoch} ({hardware}).")
    positive = "" if facts.positive is None else f"; the positive one is {facts.classes[facts.positive]}"
    progress.note(f"The classes are {some(facts.classes)}{positive}.")
    if settings.timm is not None and settings.input_size is None:
        height, width = learner.judged.resized_to or (facts.height, facts.width)
        progress.note(
            f"The network takes each patch at {width} x {height} px, and was designed for "
            f"{settings.timm.trained_size[1]} x {settings.timm.trained_size[0]}. See --input-size."
        )
    idle_rule = why_rule_cannot_act(settings)
    if idle_rule is not None:
        progress.note(idle_rule)


def new_run(settings: TrainSettings, split: Split, trained_on: str) -> Run:
    """The record of a run that has not begun."""
    shape, least = split.record.facts.shape, backbone_of(settings.backbone, settings.timm).min_side
    if min(shape.height, shape.width) < least:
        raise UsageError(
            f"{settings.backbone} needs at least {least} px, and the patches are {shape}. Try resnet18_small."
        )
    composites = [name for name in settings.augmentations if name in COMPOSITES]
    if composites and split.record.facts.positive is None:
        raise UsageError(
            f"The augmentation {composites[0]} needs two classes, one of them tumour. Use --recipe robust."
        )
    return Run(settings=settings, data=split.record, trained_on=trained_on)


def existing_run(folder: Path, wanted: Run) -> Run | None:
    """The run in `folder`, unless there is none or its weights are gone. It must match `wanted`."""
    if Folds.is_in(folder):
        raise InputError(f"{folder} holds folds. Give their number with --folds, change --out, or pass --overwrite.")
    found = Run.read(folder) if Run.is_in(folder) else None
    settings = as_begun(wanted.settings, found.settings) if found else wanted.settings
    claim = Claim(dict(found.settings, data=found.data.facts)) if found else None
    Output(folder, _RUN_FILES, dict(settings, data=wanted.data.facts), claim).check_same(overwrite=False)
    if found is None:
        return None
    if found.status == "running":
        return found
    # A kill just after the run's end leaves this behind.
    (folder / RESUME_STATE).unlink(missing_ok=True)
    if found.best and not (folder / BEST_WEIGHTS).exists():
        return None
    if found.best and sha256_of(folder / BEST_WEIGHTS) != found.weights_sha256:
        raise InputError(f"{folder / BEST_WEIGHTS} has changed since training. Restore it, or pass --overwrite.")
    return found


def remove_run(folder: Path) -> None:
    """Delete a run's own files, and nothing else."""
    for name in (*_RUN_FILES, EVENTS, INHERITED_PATCHES):
        (folder / name).unlink(missing_ok=True)


def remove_folds(folder: Path) -> None:
    """Delete a cross-validation's own files, if there is one, and nothing else."""
    if not Folds.is_in(folder):
        return
    for run_folder in Folds.read(folder).folders(folder):
        remove_run(run_folder)
        with suppress(OSError):
            run_folder.rmdir()
    for name in (OUT_OF_FOLD, Folds.FILE):
        (folder / name).unlink(missing_ok=True)
