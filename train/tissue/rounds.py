"""One run of further training, whose patches are drawn anew for each epoch."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.torch import save
from torch import nn

from sentinode.arrays import Floats, Pixels
from sentinode.data import PatchSet
from sentinode.errors import InputError
from sentinode.formats.data import DataRecord
from sentinode.formats.run import Run, Stopping, TrainSettings
from sentinode.logits import probabilities
from sentinode.progress import OnlyUpdates, Progress
from sentinode.train.loop.epochs import fit
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Learner
from sentinode.train.networks.checkpoints import Checkpoint
from sentinode.train.networks.network import scoring_network
from sentinode.train.tissue.lessons import Known, Lessons, Portions
from sentinode.train.tissue.windows import Windows

_PATCHES_AT_ONCE = 4096


@dataclass(frozen=True)
class Plan:
    """How much a network learns, and how far it may move."""

    rounds: int
    portions: Portions
    #: Of the rate that the network was last trained at.
    rate_factor: float
    #: How far the result lies from the old weights towards the new. Part of the way, it keeps most of what both know
    #: (Wortsman et al., 2022).
    share_of_change: float = 1


def learn_from_tissue(
    checkpoint: Checkpoint,
    benign: Windows,
    tumour: Windows,
    known: PatchSet | None,
    plan: Plan,
    hardware: Hardware,
    progress: Progress,
) -> Checkpoint:
    """The checkpoint, trained further. `known` are labelled patches such as it first learned from, if any are at hand.

    It keeps the augmentations that it was trained with, so that it does not forget what they taught it.
    """
    positive = checkpoint.facts.positive
    assert positive is not None
    settings = _settings(checkpoint, plan)
    run = Run(settings=settings, data=DataRecord(path="", groups=None, facts=checkpoint.facts), trained_on="")
    network: nn.Module = scoring_network(checkpoint)
    hardware.place(network)
    held = None
    if known is not None:
        known = known.sample(plan.rounds * plan.portions.known)
        held = Known.of(known, known.truth == positive, _mirrored_scores(network, hardware, positive, known))
    lessons = Lessons(benign, tumour, held, np.random.default_rng(settings.seed))
    with TemporaryDirectory() as folder:
        for _ in range(plan.rounds):
            lesson = lessons.draw(plan.portions, partial(_scores, network, hardware, positive))
            targets = np.empty((len(lesson.targets), 2), np.float32)
            targets[:, positive], targets[:, 1 - positive] = lesson.targets, 1 - lesson.targets
            patches = PatchSet.from_array(lesson.pixels, targets.argmax(axis=1))
            # Each learner resumes from the one before. The loop always validates, and here that decides nothing.
            learner = Learner(Path(folder), run, targets, hardware, checkpoint)
            fit([learner], patches, patches[:2], hardware, OnlyUpdates(progress), one_epoch=True)
            if learner.run.status == "diverged":
                raise InputError(f"Training {checkpoint.folder} further diverged, so it cannot be adapted to slides.")
            network = learner.validated
    old = checkpoint.state()
    state = {
        name: old[name].lerp(value.cpu(), plan.share_of_change).contiguous() if value.is_floating_point() else old[name]
        for name, value in network.state_dict().items()
    }
    # The stored rate stays the one that suits the network, so that adapting again does not lower it again.
    recorded = settings.model_copy(update={"lr": checkpoint.settings.lr})
    return replace(checkpoint.with_weights(save(state)), settings=recorded, best_epoch=plan.rounds)


def _settings(checkpoint: Checkpoint, plan: Plan) -> TrainSettings:
    earlier = checkpoint.settings
    changes = {
        "weights": checkpoint.weights_sha256,
        "lr": plan.rate_factor * earlier.lr,
        "epochs": plan.rounds,
        "batch_size": 128,
        "schedule": "cosine",
        "warmup_epochs": 0.25,
        "stopping": Stopping(rule="fixed"),
        "teachers": (),
        "limit": None,
    }
    return earlier.model_copy(update=changes)


def _scores(network: nn.Module, hardware: Hardware, positive: int, pixels: Pixels) -> Floats:
    [logits] = hardware.logits([network], PatchSet.from_array(pixels))
    return probabilities(logits)[:, positive]


def _mirrored_scores(network: nn.Module, hardware: Hardware, positive: int, patches: PatchSet) -> Floats:
    """The mean for each patch and its mirror image, which teaches a little better than either."""
    parts = []
    for start in range(0, len(patches), _PATCHES_AT_ONCE):
        pixels = patches[start : start + _PATCHES_AT_ONCE].pixels()
        parts.append(sum(_scores(network, hardware, positive, view) for view in (pixels, pixels[:, ::-1])) / 2)
    return np.concatenate(parts)
