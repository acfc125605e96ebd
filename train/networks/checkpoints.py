"""Trained weights and what they were trained with, from a run, a sweep's winner or a bundle."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.torch import load
from torch import Tensor

from sentinode.data import PatchSet
from sentinode.errors import InputError, UsageError, some
from sentinode.formats.bundle import Bundle, Manifest, Member, RecordedSettings, bundle_folder, weights_file
from sentinode.formats.data import DataFacts
from sentinode.formats.folds import Folds
from sentinode.formats.imported import is_imported
from sentinode.formats.run import BEST_WEIGHTS, Run, TrainSettings
from sentinode.formats.sweep import Sweep
from sentinode.settings import Setting
from sentinode.system.atomic import sha256_of
from sentinode.train.networks.backbones import BACKBONES

Models = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class TrainedModel:
    """A model, and the data that it is for."""

    folder: Path
    facts: DataFacts
    weights_sha256: str
    #: The record of the folder that it came from.
    record: Run | Manifest

    def rows_for(self, facts: DataFacts) -> list[int] | None:
        """Which of this network's outputs stands for each of `facts`' classes, if they are the same classes."""
        if facts.positive is not None and self.facts.positive is not None:
            # Two classes match by which is positive, whatever their names.
            return [0, 1] if facts.positive == self.facts.positive else [1, 0]
        if set(facts.classes) == set(self.facts.classes):
            return [self.facts.classes.index(name) for name in facts.classes]
        return None

    def renumbered(self, patches: PatchSet, facts: DataFacts) -> PatchSet:
        """The patches, with this network's number for each class. `facts` may have the classes in another order."""
        return replace(patches, labels=np.array(self.rows_for(facts))[patches.truth])

    def check_scores(self, facts: DataFacts) -> None:
        """Raise unless this network scores the patches and classes that `facts` describes."""
        if self.rows_for(facts) is None or self.facts.shape != facts.shape:
            raise InputError(
                f"{self.folder} takes patches of {self.facts.shape} in the classes {some(self.facts.classes)}, "
                f"not of {facts.shape} in {some(facts.classes)}."
            )


@dataclass(frozen=True)
class Checkpoint(TrainedModel):
    """One network's weights, as a safetensors file's bytes."""

    settings: TrainSettings
    weights: bytes
    best_epoch: int

    def state(self, facts: DataFacts | None = None) -> dict[str, Tensor]:
        """The state dict, with the head's rows in the order of `facts`' classes. For other classes, it has no head."""
        state = load(self.weights)
        rows = self.rows_for(facts or self.facts)
        for name in ("head.weight", "head.bias"):
            if rows is None:
                del state[name]
            else:
                state[name] = state[name][rows]
        return state

    def as_member(self) -> Member:
        """What a bundle's manifest records of it."""
        settings = RecordedSettings.model_validate(self.settings.model_dump(mode="json"))
        return Member(settings=settings, weights_sha256=self.weights_sha256, best_epoch=self.best_epoch)

    def with_weights(self, weights: bytes) -> "Checkpoint":
        """The same network with other weights."""
        return replace(self, weights=weights, weights_sha256=hashlib.sha256(weights).hexdigest())


def read_checkpoints(models: Models) -> list[Checkpoint]:
    """The checkpoint of each run, the winner of each sweep, every one of a folder's folds, and a bundle's members."""
    names = [models] if isinstance(models, str | Path) else models
    if not names:
        raise UsageError("Name at least one run.")
    checkpoints = []
    for folder in map(bundle_folder, names):
        if Sweep.is_in(folder):
            checkpoints.append(run_checkpoint(Sweep.read(folder).winner().folder(folder)))
        elif Folds.is_in(folder):
            checkpoints += map(run_checkpoint, Folds.read(folder).finished_folders(folder))
        elif Manifest.is_in(folder) and not Run.is_in(folder):
            checkpoints += bundle_checkpoints(Bundle.open(folder))
        else:
            checkpoints.append(run_checkpoint(folder))
    return checkpoints


def start_checkpoints(weights: Path | None) -> list[Checkpoint]:
    """The checkpoints of the run or bundle to start from. A file of weights for the base, or no file, gives none."""
    if weights is None or weights.is_file():
        return []
    return read_checkpoints(weights)


def run_checkpoint(folder: Path) -> Checkpoint:
    """A finished run's best epoch."""
    run = Run.read(folder)
    if run.status == "running":
        raise InputError(f"{folder} has not finished. Run its command again to continue it.")
    if run.best is None:
        raise InputError(
            f"{folder} diverged in its first epoch, so it has no weights. Train with a lower {Setting('lr')}."
        )
    path = folder / BEST_WEIGHTS
    if not path.is_file() or sha256_of(path) != run.weights_sha256:
        raise InputError(f"{path} is missing or changed since training. Restore it, or train again.")
    return Checkpoint(
        folder=folder,
        facts=run.data.facts,
        weights_sha256=run.weights_sha256,
        record=run,
        settings=run.settings,
        weights=path.read_bytes(),
        best_epoch=run.best.epoch,
    )


def bundle_checkpoints(bundle: Bundle) -> list[Checkpoint]:
    """The members of a bundle that can be trained further."""
    reason = why_not_trainable(bundle)
    if reason is not None:
        raise InputError(f"{bundle.folder} {reason}")
    manifest = bundle.manifest
    checkpoints = []
    for number, member in enumerate(manifest.members):
        settings = member.settings.for_training()
        assert settings is not None
        checkpoint = Checkpoint(
            folder=bundle.folder,
            facts=manifest.data,
            weights_sha256=member.weights_sha256,
            record=manifest,
            settings=settings,
            weights=(bundle.folder / weights_file(number)).read_bytes(),
            best_epoch=member.best_epoch,
        )
        checkpoints.append(checkpoint)
    return checkpoints


def why_not_trainable(bundle: Bundle) -> str | None:
    """Why this release can only score with `bundle`, and the remedy: words to follow the bundle's name."""
    if is_imported(bundle.manifest):
        return "was imported, so it has no weights to train from. It can teach a student, with `sentinode distill`."
    if weights_file(0) not in bundle.manifest.files:
        return (
            f"carries no weights to train from. "
            f"Export its run again with {Setting('overwrite', True)} to get a bundle that does."
        )
    for member in bundle.manifest.members:
        settings = member.settings.for_training()
        if settings is None or (settings.timm is None and settings.backbone not in BACKBONES):
            return "was trained with settings that this release does not know. Upgrade Sentinode."
    return None
