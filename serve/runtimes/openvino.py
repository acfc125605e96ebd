"""OpenVINO on the CPU: one single-threaded stream for each core."""

import ctypes
import io
import os
from functools import cache
from typing import Any

import numpy as np
import openvino

from sentinode.arrays import Floats
from sentinode.errors import UnavailableError
from sentinode.machine import cpu_identity
from sentinode.serve.runtimes.interface import EnginePlan, Lane, Loaded, Runtime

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
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))
    return core


def cpu_config(threads: int) -> dict[str, str]:
    """The properties under which a graph runs as it is written."""
    return {
        # Left alone, newer CPUs compute in bfloat16, which no gate has judged.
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
        try:
            model = self._core.read_model(plan.graph.read_bytes())
            model.reshape(list(plan.input_shape))
            engine: bytes = self._core.compile_model(model, "CPU", self._config).export_model().getvalue()
        except RuntimeError as error:
            raise UnavailableError(f"OpenVINO cannot compile {plan.graph}: {error}") from None
        return engine

    def load(self, plan: EnginePlan, engine: bytes, kernels: bytes) -> Loaded:
        try:
            compiled = self._core.import_model(io.BytesIO(engine), "CPU", self._config)
        except RuntimeError as error:
            raise UnavailableError(f"OpenVINO cannot load the engine of {plan.graph}: {error}") from None
        return Loaded(lambda: _Lane(compiled.create_infer_request(), plan))


class _Lane(Lane):
    def __init__(self, request: Any, plan: EnginePlan) -> None:
        self._request, self._batch_size = request, plan.batch_size
        self.pixels = request.get_input_tensor().data
        self.pixels[:] = 0

    def run(self, count: int) -> Floats:
        self._request.infer(share_outputs=True)
        logits = self._request.get_output_tensor().data
        return np.array(logits[: count * len(logits) // self._batch_size])
