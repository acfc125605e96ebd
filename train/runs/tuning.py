"""Brief further training of a checkpoint, on a few hundred patches from one site."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import save

from sentinode.arrays import Floats, Ints
from sentinode.data import PatchSet
from sentinode.formats.data import DataRecord
from sentinode.formats.run import Run, Stopping
from sentinode.progress import SILENT
from sentinode.train.loop.epochs import fit, one_hot
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Learner
from sentinode.train.networks.backbones import backbone_of
from sentinode.train.networks.checkpoints import Checkpoint

_PASSES = 10
_MOST_DRAWS = 12_000
_BATCH_SIZE = 32
# Of the backbone's rate for AdamW.
_RATE_FACTOR = 0.05


def fine_tune(checkpoint: Checkpoint, patches: PatchSet, hardware: Hardware) -> Checkpoint:
    """The checkpoint after about ten passes over `patches`, which refit its batch-norm statistics too.

    It keeps the augmentations that it was trained with, so that it does not forget what they taught it.
    """
    draws = patches[_balanced_draws(patches.truth, min(_PASSES * len(patches), _MOST_DRAWS))]
    backbone = backbone_of(checkpoint.settings.backbone, checkpoint.settings.timm)
    # All the passes make one epoch, so no patches are needed to choose an epoch on.
    settings = checkpoint.settings.model_copy(
        update={
            "optimizer": "adamw",
            "lr": _RATE_FACTOR * backbone.adamw_lr,
            "weight_decay": 0,
            "batch_size": _BATCH_SIZE,
            "epochs": 1,
            "schedule": "cosine",
            "warmup_epochs": 0.15,
            "average_weights": False,
            "train_blocks": None,
            "stopping": Stopping(rule="fixed"),
        }
    )
    run = Run(settings=settings, data=DataRecord(path="", groups=None, facts=checkpoint.facts), trained_on="")
    targets = one_hot(draws.truth, len(checkpoint.facts.classes))
    with TemporaryDirectory() as folder:
        learner = Learner(Path(folder), run, targets, hardware, checkpoint)
        # The loop always validates. With one epoch, that decides nothing.
        fit([learner], draws, draws[:2], hardware, SILENT)
    return checkpoint.with_weights(learner.validated.serialised())


def with_offsets(checkpoint: Checkpoint, offsets: Floats) -> Checkpoint:
    """The checkpoint with an offset added to each class's logit."""
    state = checkpoint.state()
    state["head.bias"] += torch.from_numpy(offsets).float()
    return checkpoint.with_weights(save(state))


def _balanced_draws(labels: Ints, count: int) -> Ints:
    """About `count` rows, as many of each class, with every row of a class about equally often."""
    classes = np.unique(labels)
    rng = np.random.default_rng(0)
    shuffled = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    return np.concatenate([np.resize(rows, count // len(classes)) for rows in shuffled])
