"""A TensorRT lane: pinned buffers, a stream of its own, and a CUDA graph for a repeated batch size."""

import ctypes
import math
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver

from sentinode.arrays import Floats
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import INPUT, OUTPUT
from sentinode.serve.runtimes.interface import Lane, Plan

# A capture costs about as much as a few runs, so a size has to repeat before it earns one.
_RUNS_BEFORE_CAPTURE = 3


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise UnavailableError(f"CUDA failed in {function.__name__}: {status.name}. Check nvidia-smi.")
    return results[0] if results else None


class Gpu:
    """A GPU's primary context, the one that TensorRT uses."""

    def __init__(self, index: int) -> None:
        _call(driver.cuInit, 0)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, index))

    def make_current(self) -> None:
        """CUDA keeps a current context for each thread."""
        _call(driver.cuCtxSetCurrent, self._context)


class CudaLane(Lane):
    """Copies in, computes and copies out on its own stream, so lanes overlap one another."""

    def __init__(self, gpu: Gpu, context: Any, owners: list[Any], plan: Plan, *, capture: bool) -> None:
        """`owners` are the TensorRT objects that must outlive the execution `context`."""
        self._gpu, self._context, self._owners, self._plan, self._capture = (gpu, context, owners, plan, capture)
        self._count = self._repeats = 0
        self._graph: Any = None
        with ExitStack() as cleanup:
            self._stream = _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
            cleanup.callback(driver.cuStreamDestroy, self._stream)
            # Sleeping on an event, unlike spinning on the stream, leaves the core to the decoders.
            flags = driver.CUevent_flags
            self._done = _call(driver.cuEventCreate, flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING)
            cleanup.callback(driver.cuEventDestroy, self._done)
            self.pixels, self._device_pixels = self._buffers(cleanup, INPUT, plan.input_shape, np.uint8)
            logits_shape = (plan.batch_size * plan.windows, plan.classes)
            self._logits, self._device_logits = self._buffers(cleanup, OUTPUT, logits_shape, np.float32)
            self._cleanup = cleanup.pop_all()

    def _buffers(self, cleanup: ExitStack, name: str, shape: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
        """A pinned array and its twin on the device, which is bound to the tensor `name`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        host = _call(driver.cuMemHostAlloc, size, 0)
        cleanup.callback(driver.cuMemFreeHost, host)
        device = _call(driver.cuMemAlloc, size)
        cleanup.callback(driver.cuMemFree, device)
        if not self._context.set_tensor_address(name, int(device)):
            raise UnavailableError(f"The engine has no tensor named {name}.")
        return np.frombuffer((ctypes.c_char * size).from_address(int(host)), dtype).reshape(shape), device

    def run(self, count: int) -> Floats:
        self._gpu.make_current()
        if count != self._count:
            self._drop_graph()
            if not self._context.set_input_shape(INPUT, (count, *self._plan.input_shape[1:])):
                raise UnavailableError(f"The engine does not take a batch of {count}.")
            self._count, self._repeats = count, 0
        if self._capture and self._repeats == _RUNS_BEFORE_CAPTURE:
            self._capture_graph()
        self._repeats += 1
        pixels, logits = self.pixels[:count], self._logits[: count * self._plan.windows]
        _call(driver.cuMemcpyHtoDAsync, self._device_pixels, pixels.ctypes.data, pixels.nbytes, self._stream)
        if self._graph is not None:
            _call(driver.cuGraphLaunch, self._graph, self._stream)
        elif not self._context.execute_async_v3(int(self._stream)):
            raise UnavailableError("TensorRT could not run the engine. Its own message is above.")
        _call(driver.cuMemcpyDtoHAsync, logits.ctypes.data, self._device_logits, logits.nbytes, self._stream)
        _call(driver.cuEventRecord, self._done, self._stream)
        _call(driver.cuEventSynchronize, self._done)
        return np.array(logits)

    def _capture_graph(self) -> None:
        """An engine that cannot be captured goes on being launched kernel by kernel."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, self._stream, mode)
        enqueued = self._context.execute_async_v3(int(self._stream))
        status, graph = driver.cuStreamEndCapture(self._stream)
        if status == driver.CUresult.CUDA_SUCCESS:
            self._graph = _call(driver.cuGraphInstantiate, graph, 0) if enqueued else None
            _call(driver.cuGraphDestroy, graph)
        self._capture = self._graph is not None

    def _drop_graph(self) -> None:
        if self._graph is not None:
            _call(driver.cuGraphExecDestroy, self._graph)
            self._graph = None

    def close(self) -> None:
        self._gpu.make_current()
        self._drop_graph()
        del self._context, self.pixels, self._logits
        self._cleanup.close()
