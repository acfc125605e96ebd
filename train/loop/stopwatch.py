"""The seconds that each of the learners on one stream is charged for an epoch."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch


class Stopwatch:
    """Adds up the time of a learner's steps. A GPU does them long after they were launched, so there it times them."""

    def __init__(self, *, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self.reset()

    def reset(self) -> None:
        """Start again from nothing."""
        self._cpu_seconds = 0.0
        self._gpu_marks: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Time the block's work, on the current CUDA stream if there is one. It never waits for the device."""
        if self._on_gpu:
            start = _mark()
            yield
            self._gpu_marks.append((start, _mark()))
        else:
            started = time.perf_counter()
            yield
            self._cpu_seconds += time.perf_counter() - started

    def seconds(self) -> float:
        """The total. It waits for the device to finish."""
        if self._on_gpu:
            torch.cuda.synchronize()
        milliseconds: float = sum(start.elapsed_time(end) for start, end in self._gpu_marks)
        return self._cpu_seconds + milliseconds / 1000


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def shares_of(epoch_seconds: float, own_seconds: Sequence[float]) -> list[float]:
    """Divide an epoch among learners whose own steps took these times.

    Augmenting, frozen stages and validating serve them all, so each gets an equal share of those. On a GPU their steps
    overlap and slow each other, so that their times may add up to more than the epoch's. They are then scaled down.
    """
    all_steps = sum(own_seconds)
    if all_steps > epoch_seconds:
        return [own * epoch_seconds / all_steps for own in own_seconds]
    return [own + (epoch_seconds - all_steps) / len(own_seconds) for own in own_seconds]
