"""Running a graph at export, to learn what it computes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from sentinode.arrays import Floats, Pixels
from sentinode.data import PatchSet
from sentinode.export.graphs.onnx_files import as_file
from sentinode.formats.bundle import INPUT
from sentinode.progress import Progress
from sentinode.serve.runtimes.openvino import cpu_config, shared_core
from sentinode.system.ordered import in_order

_BATCH = 8
_CHUNK = 256
#: What the libraries raise for a graph that they cannot take. ONNX Runtime's errors share no base.
GRAPH_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
    runtime_errors.Fail,
    runtime_errors.InvalidArgument,
    runtime_errors.InvalidGraph,
    runtime_errors.NotImplemented,
    runtime_errors.RuntimeException,
)


def first_line(error: BaseException) -> str:
    """The start of a library's message, as a sentence."""
    return " ".join(str(error).strip().partition("\n")[0].split())[:300].removesuffix(".") + "."


def in_chunks(work: Callable[[Pixels], Floats], patches: PatchSet, task: str, progress: Progress) -> Floats:
    """`work`'s row for each patch. Only a chunk's pixels are in memory at a time."""
    parts = []
    for start in range(0, len(patches), _CHUNK):
        parts.append(work(patches[start : start + _CHUNK].pixels()))
        progress.update(task, min(start + _CHUNK, len(patches)), len(patches))
    return np.concatenate(parts)


def reference_session(model: onnx.ModelProto, threads: int) -> Any:
    """An ONNX Runtime session that keeps every cast and computes quantised layers exactly, in float."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its errors are raised, so they need not be logged too.
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    with as_file(model) as path:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class Reference:
    """A graph as a function from uint8 [N,H,W,3] to logits."""

    def __init__(self, model: onnx.ModelProto, threads: int, *, for_cpu_int8: bool = False) -> None:
        self._model = model
        self._threads = threads
        # The CPU's variant runs on the integer kernels that will serve it.
        self._integer = for_cpu_int8
        self._runner: Any = None

    def __call__(self, pixels: Pixels) -> Floats:
        if self._runner is None:
            self._runner = self._compile(pixels) if self._integer else reference_session(self._model, 1)
        batches = [pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH)]
        return np.concatenate(list(in_order(self._run, batches, self._threads)))

    def _compile(self, pixels: Pixels) -> Any:
        core = shared_core()
        with as_file(self._model) as path:
            model = core.read_model(path)
        model.reshape([_BATCH, *pixels.shape[1:]])
        return core.compile_model(model, "CPU", cpu_config(self._threads))

    def _run(self, batch: Pixels) -> Any:
        if not self._integer:
            return self._runner.run(None, {INPUT: batch})[0]
        filled = np.resize(batch, (_BATCH, *batch.shape[1:]))
        logits = self._runner.create_infer_request().infer(filled)[0]
        return logits[: len(batch)]
