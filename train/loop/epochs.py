"""The one training loop. It serves a single run, and a sweep's cells packed onto one stream."""

import time

import numpy as np
import torch

from sentinode.arrays import Floats, Ints
from sentinode.data import PatchSet
from sentinode.progress import Progress
from sentinode.train.loop.frozen import frozen_outputs, shared_logits
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Learner
from sentinode.train.loop.stopwatch import shares_of
from sentinode.train.loop.stream import Stream


def one_hot(labels: Ints, classes: int) -> Floats:
    """Float32 [N,classes] targets."""
    return np.eye(classes, dtype=np.float32)[labels]


def fit(
    learners: list[Learner],
    train: PatchSet,
    valid: PatchSet,
    hardware: Hardware,
    progress: Progress,
    *,
    one_epoch: bool = False,
) -> None:
    """Train until every learner has finished or diverged, or for `one_epoch`. They must share a `stream_key`."""
    first = learners[0].run
    stream = Stream(train, first.settings, hardware, first.data.facts.positive)
    running = _running(learners)
    while running:
        # After a kill some may be an epoch behind. They catch up first.
        epoch = min(learner.next_epoch for learner in running)
        last_epoch = max(learner.run.settings.epochs for learner in running)
        due = [learner for learner in running if learner.next_epoch == epoch]
        started = time.perf_counter()
        _train_epoch(due, stream, epoch, last_epoch, hardware, progress)
        due = _running(due)
        if due:
            all_logits = shared_logits([learner.validated for learner in due], valid, hardware, "Validating", progress)
            shares = shares_of(time.perf_counter() - started, [learner.stopwatch.seconds() for learner in due])
            for learner, logits, seconds in zip(due, all_logits, shares, strict=True):
                learner.end_epoch(logits, valid.truth, seconds)
                if learner.run.status != "diverged":
                    progress.note(_summary(learner))
        if one_epoch:
            return
        running = _running(learners)
        if not running and epoch < last_epoch:
            # Stopping early ends the task too. Otherwise the next fold's time left would count from this one's start.
            progress.update("Training", len(stream) * last_epoch, len(stream) * last_epoch)


def _train_epoch(
    learners: list[Learner], stream: Stream, epoch: int, last_epoch: int, hardware: Hardware, progress: Progress
) -> None:
    for learner in learners:
        learner.begin_epoch()
    done = len(stream) * (epoch - 1)
    for pixels, samples in stream.epoch(epoch):
        all_inputs = frozen_outputs([learner.validated for learner in learners], pixels, hardware)
        for learner, inputs in zip(learners, all_inputs, strict=True):
            learner.feed(inputs, pixels, samples)
        done += len(pixels)
        progress.update("Training", done, len(stream) * last_epoch)
        learners = _running(learners)
        if not learners:
            break
    if hardware.is_gpu:
        torch.cuda.synchronize()


def _running(learners: list[Learner]) -> list[Learner]:
    return [learner for learner in learners if learner.run.status == "running"]


def _summary(learner: Learner) -> str:
    last = learner.run.history[-1]
    auc = "undefined (one class)" if last.valid_auc is None else f"{last.valid_auc:.4f}"
    best = " (best)" if learner.run.best is last else ""
    return (
        f"{learner.folder.name}, epoch {last.epoch}: loss {last.train_loss:.4f}; validation AUC {auc}, "
        f"accuracy {last.valid_accuracy:.4f}{best}"
    )
