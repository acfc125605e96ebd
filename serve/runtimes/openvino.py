"""OpenVINO on the CPU: one single-threaded stream for each core."""

import io
import math
import os
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import openvino

from sentinode.arrays import Floats
from sentinode.errors import UnavailableError
from sentinode.serve.engines.lifetimes import never_free
from sentinode.serve.runtimes.interface import EnginePlan, Lane, Loaded, Runtime
from sentinode.serve.runtimes.openvino_input import normalise_before_transposing
from sentinode.system.machine import cpu_identity

#: A larger batch runs in parts. Their maps stay in the processor's cache, and idle cores share them.
_MAX_PART_SIZE = 16

# The first use of a tensor's data fills a table in the bindings. Two threads that do so at once can deadlock.
openvino.Tensor(openvino.Type.u8, [1]).data[:] = 0


def shared_core() -> Any:
    """The process's one `openvino.Core`. A forked child gets its own."""
    return _core_of(os.getpid())


@cache
def _core_of(process: int) -> Any:
    # Each core swaps in a stack for signal handlers, and frees it with itself. Freed out of order, two of them leave
    # a dead one in place, and the next Ctrl-C or SIGTERM is a segmentation fault. So ours is never freed.
    core = openvino.Core()
    never_free(core)
    return core


def cpu_config(threads: int) -> dict[str, str]:
    """The properties under which a graph runs as it is written."""
    return {
        # Left alone, newer CPUs compute in bfloat16, which the gate has not checked.
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "NUM_STREAMS": str(threads),
        "INFERENCE_NUM_THREADS": str(threads),
        "ENABLE_CPU_PINNING": "NO",
    }


class OpenVino(Runtime):
    name = "openvino"
    device = "cpu"
    preferred = ("int8", "fp32")
    int8 = "int8"
    batch_size = 16
    pads_batches = True

    def __init__(self, gpu: int | None, threads: int) -> None:
        self.identity = f"OpenVINO {openvino.get_version()} on {cpu_identity()}"
        self.lanes = threads + 1
        self._core = shared_core()
        self._config = cpu_config(threads)

    def build(self, plan: EnginePlan) -> bytes:
        part_count = math.ceil(plan.batch_size / _MAX_PART_SIZE)
        part_size = math.ceil(plan.batch_size / part_count)
        try:
            model = self._core.read_model(plan.graph)
            model.reshape([part_size, plan.height, plan.width, 3])
            normalise_before_transposing(model)
            engine: bytes = self._core.compile_model(model, "CPU", self._config).export_model().getvalue()
        except RuntimeError as error:
            raise UnavailableError(f"OpenVINO cannot compile {plan.graph}: {error}") from None
        return engine

    def load(self, plan: EnginePlan, engine: bytes, kernels: bytes) -> Loaded:
        try:
            compiled = self._core.import_model(io.BytesIO(engine), "CPU", self._config)
        except RuntimeError as error:
            raise UnavailableError(f"OpenVINO cannot load the engine of {plan.graph}: {error}") from None
        return Loaded(lambda: _Lane(compiled, plan))


class _Lane(Lane):
    """One inference request for each part of a batch. Each reads its own stretch of `pixels`."""

    def __init__(self, compiled: Any, plan: EnginePlan) -> None:
        self._windows = plan.windows
        self._part_size = compiled.input().shape[0]
        part_count = math.ceil(plan.batch_size / self._part_size)
        padded = np.zeros((part_count * self._part_size, plan.height, plan.width, 3), np.uint8)
        self.pixels = padded[: plan.batch_size]
        self._requests = []
        for part in np.split(padded, part_count):
            request = compiled.create_infer_request()
            request.set_input_tensor(openvino.Tensor(part, shared_memory=True))
            self._requests.append(request)

    def run(self, count: int) -> Floats:
        requests = self._requests[: math.ceil(count / self._part_size)]
        # A Ctrl-C must not leave a request running: it would refuse the next batch.
        with ExitStack() as running:
            for request in requests[:-1]:
                running.callback(request.wait)
                request.start_async()
            requests[-1].infer(share_outputs=True)
        logits = np.concatenate([request.get_output_tensor().data for request in requests])
        return logits[: count * self._windows]
