"""ONNX Runtime, on CUDA or on the CPU. It has no engine of its own to cache."""

from importlib import metadata
from typing import Any

import numpy as np

from sentinode.arrays import Floats
from sentinode.errors import UnavailableError, require
from sentinode.formats.bundle import INPUT
from sentinode.serve.runtimes.interface import EnginePlan, Lane, Loaded, Runtime
from sentinode.system.machine import cpu_identity
from sentinode.system.nvidia import find_gpu


def installed_builds() -> list[str]:
    """Which of the two distributions, that overwrite each other's files, are installed."""
    return [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    int8 = "int8"

    def __init__(self, gpu: int | None, threads: int) -> None:
        hardware = cpu_identity()
        if gpu is not None:
            card = find_gpu(gpu)
            card.check_runs_cuda()
            hardware = str(card)
        require("cpu" if gpu is None else "cuda", "onnxruntime")
        if len(installed_builds()) > 1:
            raise UnavailableError(
                "onnxruntime and onnxruntime-gpu have overwritten each other. "
                "Run `pip uninstall onnxruntime onnxruntime-gpu`, then install one."
            )
        import onnxruntime

        self._library = onnxruntime
        self.identity = f"ONNX Runtime {onnxruntime.__version__} on {hardware}"
        self._gpu = gpu
        if gpu is None:
            # Each lane runs on the thread that filled it, so cores never wait for each other.
            self.lanes = threads
            self.device = "cpu"
            self.preferred = ("int8", "fp32")
            self.batch_size = 8
            return
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            raise UnavailableError("This ONNX Runtime has no CUDA. Uninstall it, then: pip install '.[cuda]'")
        onnxruntime.preload_dlls()
        self.device = f"cuda:{gpu}"
        # Its CUDA provider only simulates INT8.
        self.preferred = ("fp16", "fp32")
        self.batch_size = 256
        self.lanes = max(2, min(threads, 4))
        self.needs_timing = True
        # A convolution remembers only its last shape, and rebuilds its cuDNN plan for any other.
        self.pads_batches = True

    def build(self, plan: EnginePlan) -> bytes:
        return b""

    def load(self, plan: EnginePlan, engine: bytes, kernels: bytes) -> Loaded:
        options = self._library.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        provider = ("CPUExecutionProvider", {}) if self._gpu is None else cuda_provider(self._gpu, plan)
        provider_name, _ = provider
        try:
            session = self._library.InferenceSession(plan.graph, options, [provider], enable_fallback=0)
        except Exception as error:  # noqa: BLE001 - its errors share no narrower base
            raise UnavailableError(f"ONNX Runtime cannot load {plan.graph}: {error}") from None
        if session.get_providers()[0] != provider_name:
            raise UnavailableError("ONNX Runtime could not start CUDA; it needs CUDA 13 and cuDNN 9.")
        return Loaded(lambda: _Lane(session, plan, padded=self.pads_batches))


def cuda_provider(gpu: int, plan: EnginePlan) -> tuple[str, dict[str, Any]]:
    """The CUDA provider's name and options."""
    # Switching TF32 off also takes the tensor cores from FP16, so only the FP32 graph does that.
    options = {"device_id": gpu, "use_tf32": 0 if plan.exact else 1, "cudnn_conv_algo_search": "HEURISTIC"}
    return "CUDAExecutionProvider", options


class _Lane(Lane):
    def __init__(self, session: Any, plan: EnginePlan, *, padded: bool) -> None:
        self._session = session
        self._padded = padded
        self._windows = plan.windows
        self.pixels = np.zeros(plan.input_shape, np.uint8)

    def run(self, count: int) -> Floats:
        batch = self.pixels if self._padded else self.pixels[:count]
        try:
            logits: Floats = self._session.run(None, {INPUT: batch})[0]
        except Exception as error:  # noqa: BLE001 - its errors share no narrower base
            raise UnavailableError(f"ONNX Runtime could not run the graph: {error}") from None
        return logits[: count * self._windows]
