"""A loaded engine, and the pool of lanes through which threads share it."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sentinode.arrays import Floats, Pixels
from sentinode.errors import UnavailableError
from sentinode.ordered import in_order
from sentinode.serve.runtimes.interface import Lane, Plan, Runtime


class Engine:
    """One graph on one runtime. Any number of threads may use it at once."""

    def __init__(self, runtime: Runtime, plan: Plan, built: bytes) -> None:
        self.runtime, self.plan = runtime, plan
        self._new_lane = runtime.load(plan, built)
        self._idle: queue.LifoQueue[Lane] = queue.LifoQueue()
        self._room = threading.Semaphore(runtime.lanes)
        self._making = threading.Lock()
        self._made, self._full = 0, False

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        """Borrow a lane. They are made as needed, so one patch pays for only one."""
        with self._room:
            try:
                lane = self._idle.get_nowait()
            except queue.Empty:
                lane = self._another_lane()
            try:
                yield lane
            finally:
                self._idle.put(lane)

    def _another_lane(self) -> Lane:
        """A new lane or, once the device has no room for more, the next to fall idle."""
        with self._making:
            if not self._full:
                try:
                    lane = self._new_lane()
                    self._made += 1
                    return lane
                except UnavailableError:
                    if not self._made:
                        raise
                    self._full = True
        return self._idle.get()

    def logits(self, pixels: Pixels) -> Floats:
        """Unchecked float32 logits for any number of inputs of the plan's shape."""

        def run(start: int) -> Floats:
            batch = pixels[start : start + self.plan.batch_size]
            with self.lane() as lane:
                lane.pixels[: len(batch)] = batch
                return lane.run(len(batch))

        starts = range(0, len(pixels), self.plan.batch_size)
        return np.concatenate(list(in_order(run, starts, min(self.runtime.lanes, len(starts)))))

    def close(self) -> None:
        """Free the idle lanes' buffers."""
        while not self._idle.empty():
            self._idle.get_nowait().close()
            self._made, self._full = self._made - 1, False
