"""Starting, continuing and refusing to overwrite a run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sentinode.data.splitting.splits import Split, split_data
from sentinode.errors import InputError, Refusal, UnavailableError, UsageError, some
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.folds import OUT_OF_FOLD, Folds
from sentinode.formats.run import BEST_WEIGHTS, EVENTS, RESUME_STATE, Run, TrainSettings
from sentinode.formats.seen import INHERITED_PATCHES, SPLIT_PATCHES
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.atomic import real_path, sha256_of, sole_writer
from sentinode.system.outputs import Claim, Output
from sentinode.train.augmenting.augment import COMPOSITES
from sentinode.train.loop.epochs import fit, one_hot
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Learner
from sentinode.train.loop.stopping import why_rule_cannot_act
from sentinode.train.networks.backbones import backbone_of
from sentinode.train.networks.checkpoints import TrainedModel, start_checkpoints
from sentinode.train.networks.network import starting_network, starting_weights
from sentinode.train.runs.inheritance import check_not_trained_on, record_seen_patches
from sentinode.train.runs.migration import as_begun
from sentinode.train.runs.recipes import resolve, weights_path
from sentinode.train.runs.teachers import teaching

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
    weights = weights_path(settings.get("weights"))
    return train_run(Path(out), resolved, split, hardware, weights, overwrite=overwrite, progress=progress)


def train_run(
    folder: Path,
    settings: TrainSettings,
    split: Split,
    hardware: Hardware,
    weights: Path | None,
    *,
    teachers: Sequence[TrainedModel] = (),
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Trained:
    """Bring the run in `folder` to its end. `weights` is the user's file, run or bundle to start from."""
    starts = start_checkpoints(weights)
    sources = [*starts, *teachers]
    check_sources_are_elsewhere(sources, folder)
    run = new_run(settings, split, str(hardware))
    facts = run.data.facts
    teach = teaching(teachers, facts, hardware, progress) if teachers else None
    with sole_writer(folder):
        try:
            stored = existing_run(folder, run)
        except InputError:
            if not overwrite:
                raise
            # Whatever can still be refused is refused before anything is deleted.
            check_not_trained_on(split.valid_digests, starts, split)
            starting_network(settings, facts, starting_weights(settings, weights))
            remove_folds(folder)
            remove_run(folder)
            stored = None
        if stored is None:
            check_not_trained_on(split.valid_digests, starts, split, progress)
            record_seen_patches(folder, split, sources)
        elif stored.status != "running":
            progress.note(f"{folder} has already ended.")
            return Trained(stored, split.refused)

        patches = split.train.sample(settings.limit)
        targets = one_hot(patches.truth, len(facts.classes))
        learner = Learner(folder, run, targets, hardware, starting_weights(settings, weights), teach)
        _announce(learner, len(patches), hardware, progress)
        try:
            fit([learner], patches, split.valid.sample(settings.limit), hardware, progress)
        except torch.OutOfMemoryError:
            raise UnavailableError(f"The GPU ran out of memory. Lower {Setting('batch_size')}.") from None
    return Trained(learner.run, split.refused)


def check_sources_are_elsewhere(sources: Sequence[TrainedModel], out: Path) -> None:
    """Raise if replacing what is in `out` would delete the model to start from, or a teacher."""
    for source in sources:
        folder = real_path(source.folder)
        is_a_fold_there = Folds.is_in(out) and folder.parent == real_path(out)
        if is_a_fold_there or folder == real_path(out):
            raise UsageError(
                f"{source.folder} is a model to start from or to learn from. Name another folder with {Setting('out')}."
            )


def _announce(learner: Learner, patches: int, hardware: Hardware, progress: Progress) -> None:
    settings = learner.run.settings
    facts = learner.run.data.facts
    progress.note(f"Training {settings.backbone} on {patches:,} patches from epoch {learner.next_epoch} ({hardware}).")
    positive = "" if facts.positive is None else f"; the positive one is {facts.classes[facts.positive]}"
    progress.note(f"The classes are {some(facts.classes)}{positive}.")
    if settings.timm is not None and settings.input_size is None:
        height, width = learner.validated.resized_to or (facts.height, facts.width)
        designed_height, designed_width = settings.timm.trained_size
        progress.note(
            f"The network takes each patch at {width} x {height} px, and was designed for "
            f"{designed_width} x {designed_height}. Choose another size with {Setting('input_size')}."
        )
    warning = why_rule_cannot_act(settings)
    if warning is not None:
        progress.note(warning)


def new_run(settings: TrainSettings, split: Split, trained_on: str = "") -> Run:
    """The record of a run that has not begun."""
    check_suits_data(settings, split.record.facts)
    return Run(settings=settings, data=split.record, trained_on=trained_on)


def check_suits_data(settings: TrainSettings, facts: DataFacts) -> None:
    """Raise unless the backbone takes patches of this size, and the augmentations take these classes."""
    shape = facts.shape
    min_side = backbone_of(settings.backbone, settings.timm).min_side
    if min(shape.height, shape.width) < min_side:
        raise UsageError(
            f"{settings.backbone} needs at least {min_side} px, and the patches are {shape}. Try resnet18_small."
        )
    composites = [name for name in settings.augmentations if name in COMPOSITES]
    if composites and facts.positive is None:
        raise UsageError(
            f"The augmentation {composites[0]} needs two classes, one of them tumour. "
            f"Use {Setting('recipe', 'robust')}."
        )


def existing_run(folder: Path, wanted: Run) -> Run | None:
    """The run in `folder`, unless there is none or its weights are gone. It must match `wanted`."""
    if Folds.is_in(folder):
        raise InputError(
            f"{folder} holds folds. To continue them, cross-validate with the same {Setting('folds')}. "
            f"Otherwise change {Setting('out')}, or pass {Setting('overwrite', True)}."
        )
    if not Run.is_in(folder):
        Output(folder, _RUN_FILES, made_with={}, claim=None).check_same(overwrite=False)
        return None
    stored = Run.read(folder)
    made_with = dict(as_begun(wanted.settings, stored.settings), data=wanted.data.facts)
    claim = Claim(dict(stored.settings, data=stored.data.facts))
    Output(folder, _RUN_FILES, made_with, claim).check_same(overwrite=False)
    if stored.status == "running":
        return stored
    # A kill just after the run's end leaves this behind.
    (folder / RESUME_STATE).unlink(missing_ok=True)
    weights_file = folder / BEST_WEIGHTS
    if stored.best and not weights_file.exists():
        return None
    if stored.best and sha256_of(weights_file) != stored.weights_sha256:
        raise InputError(
            f"{weights_file} has changed since training. Restore it, or pass {Setting('overwrite', True)}."
        )
    return stored


def remove_run(folder: Path) -> None:
    """Delete a run's own files, and nothing else."""
    for name in (*_RUN_FILES, EVENTS, SPLIT_PATCHES, INHERITED_PATCHES):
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
