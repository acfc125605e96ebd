"""One run in training: its network, its batches, its history and its files."""

import copy
import hashlib
import io
import json
import math
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sentinode import metrics
from sentinode.arrays import Floats, Ints
from sentinode.atomic import write_file
from sentinode.errors import InputError
from sentinode.formats.run import BEST_WEIGHTS, RESUME_STATE, Epoch, Run
from sentinode.scores import decisions
from sentinode.train.checkpoints import Checkpoint
from sentinode.train.events import EventFile
from sentinode.train.hardware import Hardware
from sentinode.train.network import starting_network
from sentinode.train.step import Step
from sentinode.train.stopping import Verdict, judge, scheduled_rate, stopping_rule, watched

_AVERAGE_EVERY_STEPS = 4
# The average remembers about this share of the steps so far, so it suits runs of any length.
_AVERAGED_SHARE = 0.1
_CHECK_EVERY_STEPS = 100

#: Gives a batch's targets, from its augmented pixels and its labels' [n,classes] probabilities.
Teach = Callable[[Tensor, Tensor], Tensor]


class Learner:
    """Fed an epoch's stream, it trains. It shares nothing with other learners but what it is fed."""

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
        self.folder, self.run, self._hardware = folder, run, hardware
        self._teach = teach
        self._network = starting_network(run.settings, run.data.facts, start_from)
        hardware.place(self._network)
        #: The network that is validated and kept.
        self.judged = copy.deepcopy(self._network) if run.settings.average_weights else self._network
        self._step = Step(self._network, run.settings, hardware)
        self._targets = torch.from_numpy(targets).to(hardware.device)
        self._stream = torch.cuda.Stream(hardware.device) if hardware.is_gpu else None
        self._held: tuple[Tensor, ...] = ()
        self._seen = self._steps = 0
        self._lr = 0.0
        self._verdict = Verdict(run.settings.batch_size)
        if (folder / RESUME_STATE).exists():
            self._resume()
        self._events = EventFile(folder, self.run.history)
        self._publish()

    @property
    def next_epoch(self) -> int:
        """The number of the epoch to train next, from 1."""
        return len(self.run.history) + 1

    def begin_epoch(self) -> None:
        """Take the batch size and rate that the history calls for."""
        self._verdict = self._judge(self.run.history)
        self._seen, self._held = 0, ()
        self._steps = self.run.history[-1].steps if self.run.history else 0
        entropy = np.random.SeedSequence(self.run.settings.seed, spawn_key=[self.next_epoch])
        self._step.generator.manual_seed(int(entropy.generate_state(1)[0]))
        self._step.loss_sum.zero_()
        self._network.train()

    def feed(self, inputs: Tensor, pixels: Tensor, samples: Tensor) -> None:
        """Take the stream's next chunk, and step on every batch that is now complete.

        `inputs` are what the network's frozen stages make of `pixels`.
        """
        held = [inputs, pixels, samples]
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())
            for values in held:
                values.record_stream(self._stream)
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            if self._held and len(self._held[0]):
                held = [torch.cat(parts) for parts in zip(self._held, held, strict=True)]
            size = self._next_size()
            while self.run.status == "running" and 0 < size <= len(held[0]):
                self._learn(*(values[:size] for values in held))
                held = [values[size:] for values in held]
                size = self._next_size()
            self._held = tuple(held)

    def _next_size(self) -> int:
        # Batch norm cannot train on one patch, so a last lone one joins the batch before it.
        left = len(self._targets) - self._seen
        return left if left <= self._verdict.batch_size + 1 else self._verdict.batch_size

    def _learn(self, inputs: Tensor, pixels: Tensor, samples: Tensor) -> None:
        start = len(self.run.history) + self._seen / len(self._targets)
        stop = len(self.run.history) + (self._seen + len(pixels)) / len(self._targets)
        self._lr = scheduled_rate(self.run.settings, start, stop) * self._verdict.rate_factor
        targets = self._targets[samples]
        if self._teach is not None:
            targets = self._teach(pixels, targets)
        self._step(inputs, targets, self._lr, usual_size=len(pixels) == self._verdict.batch_size)
        self._seen, self._steps = self._seen + len(pixels), self._steps + 1
        last = self._seen == len(self._targets)
        if self.judged is not self._network and (last or self._steps % _AVERAGE_EVERY_STEPS == 0):
            self._average()
        if self._steps % _CHECK_EVERY_STEPS == 0 and not self._step.loss_sum.isfinite():
            self._end("diverged")

    def _average(self) -> None:
        averaged, current = (
            [value for value in network.state_dict().values() if value.is_floating_point()]
            for network in (self.judged, self._network)
        )
        weight = min(1.0, _AVERAGE_EVERY_STEPS / (_AVERAGED_SHARE * self._steps))
        get_ema_multi_avg_fn(decay=1 - weight)(averaged, current, self._steps)

    def end_epoch(self, logits: Floats, labels: Ints, seconds: float) -> None:
        """Record the epoch from its validation logits, save, and decide whether to go on."""
        train_loss = float(self._step.loss_sum) / len(self._targets)
        if not (math.isfinite(train_loss) and np.isfinite(logits).all()):
            self._end("diverged")
            return
        epoch = Epoch(
            epoch=self.next_epoch,
            lr=self._lr,
            batch_size=self._verdict.batch_size,
            train_loss=train_loss,
            valid_loss=metrics.log_loss(logits, labels),
            valid_accuracy=float(np.mean(decisions(logits, self.run.data.facts.positive) == labels)),
            valid_auc=metrics.auc(logits, labels),
            steps=self._steps,
            seconds=seconds + (self.run.history[-1].seconds if self.run.history else 0),
        )
        history = (*self.run.history, epoch)
        verdict = self._judge(history)
        changes: dict[str, Any] = {"history": history, "best_epoch": verdict.best_epoch}
        weights = self.judged.serialised() if verdict.best_epoch == epoch.epoch else None
        if weights:
            changes["weights_sha256"] = hashlib.sha256(weights).hexdigest()
        if verdict.stop or epoch.epoch >= self.run.settings.epochs:
            changes["status"] = "finished"
        self.run = self.run.model_copy(update=changes)
        self._save_state()
        self._events.add(epoch)
        self._publish(weights)

    def _judge(self, history: tuple[Epoch, ...]) -> Verdict:
        rule = stopping_rule(self.run.settings)
        return judge(rule, self.run.settings.batch_size, [watched(rule, epoch) for epoch in history])

    def _end(self, status: str) -> None:
        self.run = self.run.model_copy(update={"status": status})
        self.run.write(self.folder)
        (self.folder / RESUME_STATE).unlink(missing_ok=True)

    def _save_state(self) -> None:
        """This one file commits an epoch. After a kill, the others are written again from it."""
        state: dict[str, Any] = {"run": json.dumps(self.run.model_dump()), "judged": self.judged.state_dict()}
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
        self.judged.load_state_dict(state["judged"])
        if self.run.status == "running":
            self._network.load_state_dict(state["network"])
            # The groups' options belong to this device, which may not be the one that saved.
            optimizer = self._step.optimizer
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state["optimizer"]})

    def _publish(self, weights: bytes | None = None) -> None:
        if self.run.best_epoch == len(self.run.history):
            write_file(self.folder / BEST_WEIGHTS, weights or self.judged.serialised())
        if self.run.status == "running":
            self.run.write(self.folder)
        else:
            self._end(self.run.status)
