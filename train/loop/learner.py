"""One run in training: its network, its batches, its history and its files."""

import copy
import hashlib
import io
import json
import math
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.errors import InputError
from sentinode.formats.run import BEST_WEIGHTS, RESUME_STATE, Epoch, Run
from sentinode.logits import decisions
from sentinode.system.atomic import write_file
from sentinode.train.loop.events import EventFile
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.step import Step
from sentinode.train.loop.stopping import RuleState, replay, scheduled_rate, stopping_rule, watched
from sentinode.train.loop.stopwatch import Stopwatch
from sentinode.train.networks.checkpoints import Checkpoint
from sentinode.train.networks.network import starting_network

_AVERAGE_EVERY_STEPS = 4
# The average remembers about this share of the steps so far, so it suits runs of any length.
_AVERAGED_SHARE = 0.1
_CHECK_EVERY_STEPS = 100

#: Gives a batch's targets, from its augmented pixels and its labels' [n,classes] probabilities.
Teach = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class _Patches:
    """Some of an epoch's patches, on the device."""

    #: What the network's frozen stages make of `pixels`.
    inputs: Tensor
    pixels: Tensor
    #: Their indices in the training set.
    samples: Tensor

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, part: slice) -> "_Patches":
        return _Patches(self.inputs[part], self.pixels[part], self.samples[part])

    def followed_by(self, other: "_Patches") -> "_Patches":
        return _Patches(
            inputs=torch.cat([self.inputs, other.inputs]),
            pixels=torch.cat([self.pixels, other.pixels]),
            samples=torch.cat([self.samples, other.samples]),
        )


class Learner:
    """Trains one run on the chunks that the loop feeds it. Learners share those chunks, and nothing else."""

    def __init__(
        self,
        folder: Path,
        run: Run,
        targets: Floats,
        hardware: Hardware,
        start_from: Path | Checkpoint | None,
        teach: Teach | None = None,
    ) -> None:
        """`targets` are float32 [N,classes] probabilities. Any saved state in `folder` is resumed."""
        self.folder = folder
        self.run = run
        self._teach = teach
        self._network = starting_network(run.settings, run.data.facts, start_from)
        hardware.place(self._network)
        #: The network that is validated and saved: the one in training, or its moving average.
        self.validated = copy.deepcopy(self._network) if run.settings.average_weights else self._network
        self._step = Step(self._network, run.settings, hardware)
        self._targets = torch.from_numpy(targets).to(hardware.device)
        self._cuda_stream = torch.cuda.Stream(hardware.device) if hardware.is_gpu else None
        #: Of this epoch's steps.
        self.stopwatch = Stopwatch(on_gpu=hardware.is_gpu)
        self._leftover: _Patches | None = None
        self._patches_this_epoch = 0
        self._steps = 0
        self._lr = 0.0
        self._rule_state = RuleState(run.settings.batch_size)
        if (folder / RESUME_STATE).exists():
            self._resume()
        self._events = EventFile(folder, self.run.history)
        self._write_results()

    @property
    def next_epoch(self) -> int:
        """The number of the epoch to train next, from 1."""
        return len(self.run.history) + 1

    def begin_epoch(self) -> None:
        """Take the batch size and rate that the history calls for."""
        self._rule_state = self._replay_rule(self.run.history)
        self._patches_this_epoch = 0
        self._leftover = None
        self.stopwatch.reset()
        self._steps = self.run.history[-1].steps if self.run.history else 0
        entropy = np.random.SeedSequence(self.run.settings.seed, spawn_key=[self.next_epoch])
        self._step.generator.manual_seed(int(entropy.generate_state(1)[0]))
        self._step.loss_sum.zero_()
        self._network.train()

    def feed(self, inputs: Tensor, pixels: Tensor, samples: Tensor) -> None:
        """Take the stream's next chunk, and step on every batch that is now complete.

        `inputs` are what the network's frozen stages make of `pixels`.
        """
        if self._cuda_stream is not None:
            self._cuda_stream.wait_stream(torch.cuda.current_stream())
            for values in (inputs, pixels, samples):
                values.record_stream(self._cuda_stream)
        on_own_stream = nullcontext() if self._cuda_stream is None else torch.cuda.stream(self._cuda_stream)
        with on_own_stream, self.stopwatch.running():
            waiting = _Patches(inputs, pixels, samples)
            if self._leftover:
                waiting = self._leftover.followed_by(waiting)
            size = self._next_batch_size()
            while self.run.status == "running" and 0 < size <= len(waiting):
                self._learn(waiting[:size])
                waiting = waiting[size:]
                size = self._next_batch_size()
            self._leftover = waiting

    def _next_batch_size(self) -> int:
        left = len(self._targets) - self._patches_this_epoch
        # Batch norm cannot train on one patch, so a last lone one joins the batch before it.
        return left if left <= self._rule_state.batch_size + 1 else self._rule_state.batch_size

    def _learn(self, batch: _Patches) -> None:
        start = self._epochs_done()
        self._patches_this_epoch += len(batch)
        self._lr = scheduled_rate(self.run.settings, start, self._epochs_done()) * self._rule_state.rate_factor
        targets = self._targets[batch.samples]
        if self._teach is not None:
            targets = self._teach(batch.pixels, targets)
        self._step(batch.inputs, targets, self._lr, usual_size=len(batch) == self._rule_state.batch_size)
        self._steps += 1
        ends_epoch = self._patches_this_epoch == len(self._targets)
        if self.run.settings.average_weights and (ends_epoch or self._steps % _AVERAGE_EVERY_STEPS == 0):
            self._average()
        if self._steps % _CHECK_EVERY_STEPS == 0 and not self._step.loss_sum.isfinite():
            self._end("diverged")

    def _epochs_done(self) -> float:
        return len(self.run.history) + self._patches_this_epoch / len(self._targets)

    def _average(self) -> None:
        weight = min(1.0, _AVERAGE_EVERY_STEPS / (_AVERAGED_SHARE * self._steps))
        update = get_ema_multi_avg_fn(decay=1 - weight)
        update(_float_tensors(self.validated), _float_tensors(self._network), self._steps)

    def end_epoch(self, logits: Floats, labels: Ints, seconds: float) -> None:
        """Record the epoch from its validation logits, save, and decide whether to go on."""
        train_loss = float(self._step.loss_sum) / len(self._targets)
        if not (math.isfinite(train_loss) and np.isfinite(logits).all()):
            self._end("diverged")
            return
        epoch = Epoch(
            epoch=self.next_epoch,
            lr=self._lr,
            batch_size=self._rule_state.batch_size,
            train_loss=train_loss,
            valid_loss=metrics.log_loss(logits, labels),
            valid_accuracy=float(np.mean(decisions(logits, self.run.data.facts.positive) == labels)),
            valid_auc=metrics.auc(logits, labels),
            steps=self._steps,
            seconds=seconds + (self.run.history[-1].seconds if self.run.history else 0),
        )
        history = (*self.run.history, epoch)
        rule_state = self._replay_rule(history)
        changes: dict[str, Any] = {"history": history, "best_epoch": rule_state.best_epoch}
        weights = None
        if rule_state.best_epoch == epoch.epoch:
            weights = self.validated.serialised()
            changes["weights_sha256"] = hashlib.sha256(weights).hexdigest()
        if rule_state.stop or epoch.epoch >= self.run.settings.epochs:
            changes["status"] = "finished"
        self.run = self.run.model_copy(update=changes)
        self._save_state()
        self._events.add(epoch)
        self._write_results(weights)

    def _replay_rule(self, history: tuple[Epoch, ...]) -> RuleState:
        rule = stopping_rule(self.run.settings)
        return replay(rule, self.run.settings.batch_size, [watched(rule, epoch) for epoch in history])

    def _end(self, status: str) -> None:
        self.run = self.run.model_copy(update={"status": status})
        self.run.write(self.folder)
        (self.folder / RESUME_STATE).unlink(missing_ok=True)

    def _save_state(self) -> None:
        """This one file commits an epoch. After a kill, the others are written again from it."""
        state: dict[str, Any] = {"run": json.dumps(self.run.model_dump()), "judged": self.validated.state_dict()}
        if self.run.status == "running":
            state |= {"network": self._network.state_dict(), "optimizer": self._step.optimizer.state_dict()["state"]}
        content = io.BytesIO()
        torch.save(state, content)
        write_file(self.folder / RESUME_STATE, content.getvalue())

    def _resume(self) -> None:
        path = self.folder / RESUME_STATE
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise InputError(f"{path} is damaged. Delete it to train this run from the start.") from None
        self.run = Run.model_validate(json.loads(state["run"])).model_copy(update={"data": self.run.data})
        self.validated.load_state_dict(state["judged"])
        if self.run.status == "running":
            self._network.load_state_dict(state["network"])
            # The groups' options belong to this device, which may not be the one that saved.
            optimizer = self._step.optimizer
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state["optimizer"]})

    def _write_results(self, weights: bytes | None = None) -> None:
        """Write the record, and the weights if the last epoch is the best."""
        if self.run.best_epoch == len(self.run.history):
            write_file(self.folder / BEST_WEIGHTS, weights or self.validated.serialised())
        if self.run.status == "running":
            self.run.write(self.folder)
        else:
            self._end(self.run.status)


def _float_tensors(network: nn.Module) -> list[Tensor]:
    """Its weights and batch-norm statistics, without the counters."""
    return [value for value in network.state_dict().values() if value.is_floating_point()]
