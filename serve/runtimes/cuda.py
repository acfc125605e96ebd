"""A TensorRT lane: pinned buffers, a stream of its own, and a CUDA graph for a repeated batch size."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver

from sentinode.arrays import Floats
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import INPUT, OUTPUT
from sentinode.serve.runtimes.interface import EnginePlan, Lane

#: A capture costs about as much as a few runs, so a size has to repeat before it earns one.
RUNS_BEFORE_CAPTURE = 3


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

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Be current for a moment. Python may free a lane on a thread that is using another GPU."""
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def pinned_array(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """An array that the device can copy without the CPU. It is freed with its last view."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        address = _call(driver.cuMemHostAlloc, size, 0)
        memory = (ctypes.c_char * size).from_address(int(address))
        weakref.finalize(memory, self._free_pinned, address).atexit = False
        return np.frombuffer(memory, dtype).reshape(shape)

    def _free_pinned(self, address: Any) -> None:
        with self.borrowed():
            driver.cuMemFreeHost(address)


class CudaLane(Lane):
    """Copies in, computes and copies out on its own stream, so lanes overlap one another."""

    def __init__(
        self, gpu: Gpu, context: Any, owner: object, plan: EnginePlan, sizes: Sequence[int], *, capture: bool
    ) -> None:
        """`owner` must outlive the execution `context`. A batch is padded to the next of `sizes`."""
        self._gpu = gpu
        self._context = context
        self._owner = owner
        self._plan = plan
        self._sizes = sizes
        self._capture = capture
        #: The batch size that the context is set to, and how often it has run at that size.
        self._size = 0
        self._repeats = 0
        self._graph: Any = None
        self._cleanup = ExitStack()
        try:
            self._allocate()
        except UnavailableError:
            self.close()
            raise

    def _allocate(self) -> None:
        self._stream = _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._cleanup.callback(driver.cuStreamDestroy, self._stream)
        # Sleeping on an event, unlike spinning on the stream, leaves the core to the decoders.
        flags = driver.CUevent_flags
        self._done = _call(driver.cuEventCreate, flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING)
        self._cleanup.callback(driver.cuEventDestroy, self._done)
        plan = self._plan
        self.pixels = self._gpu.pinned_array(plan.input_shape, np.uint8)
        self._logits = self._gpu.pinned_array((plan.batch_size * plan.windows, plan.classes), np.float32)
        self._device_pixels = self._device_buffer(INPUT, self.pixels.nbytes)
        self._device_logits = self._device_buffer(OUTPUT, self._logits.nbytes)

    def _device_buffer(self, tensor: str, size: int) -> Any:
        address = _call(driver.cuMemAlloc, size)
        self._cleanup.callback(driver.cuMemFree, address)
        if not self._context.set_tensor_address(tensor, int(address)):
            raise UnavailableError(f"The engine has no tensor named {tensor}.")
        return address

    def run(self, count: int) -> Floats:
        self._gpu.make_current()
        size = min(size for size in self._sizes if size >= count)
        if size != self._size:
            self._resize(size)
        if self._capture and self._repeats == RUNS_BEFORE_CAPTURE:
            self._capture_graph()
        self._repeats += 1
        pixels = self.pixels[:count]
        logits = self._logits[: count * self._plan.windows]
        _call(driver.cuMemcpyHtoDAsync, self._device_pixels, pixels.ctypes.data, pixels.nbytes, self._stream)
        if self._graph is not None:
            _call(driver.cuGraphLaunch, self._graph, self._stream)
        elif not self._context.execute_async_v3(int(self._stream)):
            raise UnavailableError("TensorRT could not run the engine. Its own message is above.")
        _call(driver.cuMemcpyDtoHAsync, logits.ctypes.data, self._device_logits, logits.nbytes, self._stream)
        _call(driver.cuEventRecord, self._done, self._stream)
        _call(driver.cuEventSynchronize, self._done)
        return np.array(logits)

    def _resize(self, size: int) -> None:
        self._drop_graph()
        self._size = 0
        self._repeats = 0
        if not self._context.set_input_shape(INPUT, (size, *self._plan.input_shape[1:])):
            raise UnavailableError(f"The engine does not take a batch of {size}.")
        # Nothing else would stop the device from writing past the end of its buffer.
        given = tuple(self._context.get_tensor_shape(OUTPUT))
        wanted = (size * self._plan.windows, self._plan.classes)
        if given != wanted:
            raise UnavailableError(f"The engine would give logits of shape {given}, not {wanted}.")
        self._size = size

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
            driver.cuGraphExecDestroy(self._graph)
            self._graph = None

    def close(self) -> None:
        if self._context is None:
            return
        with self._gpu.borrowed():
            self._drop_graph()
            self._context = None
            self._cleanup.close()
