"""The one training loop. It serves a single run, and a sweep's cells packed onto one stream."""

import time

import numpy as np
import torch

from sentinode.arrays import Floats, Ints
from sentinode.data import PatchSet
from sentinode.progress import Progress
from sentinode.train.frozen import frozen_outputs, shared_logits
from sentinode.train.hardware import Hardware
from sentinode.train.learner import Learner
from sentinode.train.stream import Stream


def one_hot(labels: Ints, classes: int) -> Floats:
    """Float32 [N,classes] targets."""
    return np.eye(classes, dtype=np.float32)[labels]


def fit(learners: list[Learner], train: PatchSet, valid: PatchSet, hardware: Hardware, progress: Progress) -> None:
    """Train until every learner has finished or diverged. They must share a `stream_key`."""
    first = learners[0].run
    stream = Stream(train, first.settings, hardware, first.data.facts.positive)
    while running := _running(learners):
        # After a kill some may be an epoch behind. They catch up first.
        epoch = min(learner.next_epoch for learner in running)
        active = [learner for learner in running if learner.next_epoch == epoch]
        total = len(train) * max(learner.run.settings.epochs for learner in running)
        done = len(train) * (epoch - 1)
        started = time.perf_counter()

        for learner in active:
            learner.begin_epoch()
        own_seconds = dict.fromkeys(active, 0.0)
        for pixels, samples in stream.epoch(epoch):
            all_inputs = frozen_outputs([learner.judged for learner in active], pixels, hardware)
            for learner, inputs in zip(active, all_inputs, strict=True):
                fed = time.perf_counter()
                learner.feed(inputs, pixels, samples)
                own_seconds[learner] += time.perf_counter() - fed
            done += len(pixels)
            progress.update("Training", done, total)
            active = _running(active)
            if not active:
                break
        if not active:
            continue
        if hardware.is_gpu:
            torch.cuda.synchronize()

        all_logits = shared_logits([learner.judged for learner in active], valid, hardware, "Validating", progress)
        shared_seconds = (time.perf_counter() - started - sum(own_seconds.values())) / len(active)
        for learner, logits in zip(active, all_logits, strict=True):
            learner.end_epoch(logits, valid.truth, own_seconds[learner] + shared_seconds)
            if len(learner.run.history) == epoch:
                progress.note(_summary(learner))


def _running(learners: list[Learner]) -> list[Learner]:
    return [learner for learner in learners if learner.run.status == "running"]


def _summary(learner: Learner) -> str:
    last = learner.run.history[-1]
    auc = "undefined (one class)" if last.valid_auc is None else f"{last.valid_auc:.4f}"
    return (
        f"{learner.folder.name}, epoch {last.epoch}: loss {last.train_loss:.4f}; validation AUC {auc}, "
        f"accuracy {last.valid_accuracy:.4f}{' (best)' if learner.run.best is last else ''}"
    )
