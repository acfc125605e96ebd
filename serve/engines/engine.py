"""A loaded engine, and the pool of lanes through which threads share it."""

import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np

from sentinode.arrays import Floats, Pixels
from sentinode.errors import UnavailableError
from sentinode.serve.runtimes.interface import EnginePlan, Lane, Runtime
from sentinode.system.ordered import in_order


class Engine:
    """One graph on one runtime. Any number of threads may use it at once."""

    def __init__(self, runtime: Runtime, plan: EnginePlan, built: bytes, kernels: bytes = b"") -> None:
        self.runtime = runtime
        self.plan = plan
        #: Why `auto` came to this engine on the CPU although the machine has a GPU. Otherwise it is empty.
        self.why_gpu_unused = ""
        self._loaded = runtime.load(plan, built, kernels)
        self._idle: queue.LifoQueue[Lane] = queue.LifoQueue()
        self._free_slots = threading.Semaphore(runtime.lanes)
        self._adding_lane = threading.Lock()
        self._lane_count = 0
        self._device_is_full = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        """Borrow a lane. They are made as needed, so one patch pays for only one."""
        with self._free_slots:
            try:
                lane = self._idle.get_nowait()
            except queue.Empty:
                lane = self._new_lane() or self._idle.get()
            try:
                yield lane
            finally:
                self._idle.put(lane)

    @contextmanager
    def every_lane(self) -> Iterator[list[Lane]]:
        """Borrow all the lanes that the runtime wants and the device has room for."""
        while self._lane_count < self.runtime.lanes and not self._device_is_full:
            lane = self._new_lane()
            if lane is not None:
                self._idle.put(lane)
        with ExitStack() as borrowed:
            yield [borrowed.enter_context(self.lane()) for _ in range(self._lane_count)]

    def _new_lane(self) -> Lane | None:
        """None once the device has no room for more."""
        with self._adding_lane:
            if self._device_is_full:
                return None
            try:
                lane = self._loaded.new_lane()
            except UnavailableError:
                if not self._lane_count:
                    raise
                self._device_is_full = True
                return None
            self._lane_count += 1
            return lane

    def kernels(self) -> bytes:
        """What the runtime has compiled while the engine ran."""
        return self._loaded.kernels()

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
        """Free the idle lanes' buffers. Any other lane is freed with the engine."""
        while not self._idle.empty():
            self._idle.get_nowait().close()
            self._lane_count -= 1
            self._device_is_full = False
