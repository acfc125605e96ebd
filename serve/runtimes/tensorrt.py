"""TensorRT 11 or TensorRT-RTX, through the same code. Precision comes from the graph."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sentinode.errors import UnavailableError, require
from sentinode.formats.bundle import INPUT
from sentinode.serve.runtimes.interface import ENGINES, EnginePlan, Lane, Loaded, Runtime
from sentinode.system.atomic import write_file
from sentinode.system.machine import cache_path
from sentinode.system.nvidia import Card, find_gpu

_RTX = "tensorrt_rtx"
# Each batch size costs a compilation or a capture, so a lane runs only a few, each this many times the next.
_SIZE_STEP = 4


@cache
def library() -> tuple[Any, Any]:
    """The installed TensorRT module, and the one logger that must outlive all its objects."""
    name = _RTX if find_spec(_RTX) and not find_spec("tensorrt") else "tensorrt"
    require("tensorrt", name, "cuda")
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"{name} is installed but does not load ({error}). Install it again.") from None
    major_version, _, _ = trt.__version__.partition(".")
    if name != _RTX and int(major_version) < 11:
        # Before 11, a network chooses its own precisions, and would run our FP16 graph in FP32.
        raise UnavailableError(f"TensorRT {trt.__version__} is too old. Run: pip install '.[tensorrt]'")
    return trt, trt.Logger(trt.Logger.ERROR)


def _is_rtx() -> bool:
    trt, _ = library()
    return bool(trt.__name__ == _RTX)


def build_engine(
    plan: EnginePlan, *, target: str | None = None, timings: Path | None = None, describe_layers: bool = False
) -> bytes:
    """A serialised engine for batches of 1 to the plan's.

    TensorRT-RTX needs no GPU for this. Its `target` is an architecture such as SM75, or else all from SM80 on.
    TensorRT chooses kernels by timing them, and keeps what it learns in the file `timings`.
    With `describe_layers`, a verbose logger is told each layer's types.
    """
    trt, logger = library()
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(os.fsencode(plan.graph)):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise UnavailableError(f"TensorRT cannot read {plan.graph}: {errors}")
    config = builder.create_builder_config()
    # TF32 keeps ten bits, too few for FP32 to match the checkpoint.
    config.clear_flag(trt.BuilderFlag.TF32)
    if describe_layers:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if target is not None:
        config.num_compute_capabilities = 1
        _must(config.set_compute_capability(getattr(trt.ComputeCapability, target), 0), f"target {target}")
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT, (1, *plan.input_shape[1:]), plan.input_shape, plan.input_shape)
    _must(config.add_optimization_profile(profile) >= 0, "add the optimisation profile")
    with _keeping_timings(config, timings) if timings else nullcontext():
        engine = builder.build_serialized_network(network, config)
    if engine is None and target == "SM75" and _has_fp32_matrix_product(network):
        raise UnavailableError(
            f"{plan.graph} has a matrix product in FP32, which TensorRT-RTX cannot run on an SM75 card such as a T4. "
            "If an earlier release exported it, export it again. Or else: pip install '.[tensorrt]'"
        )
    return bytes(_must(engine, f"build an engine from {plan.graph}"))


@contextmanager
def _keeping_timings(config: Any, path: Path) -> Iterator[None]:
    """Let a build start from the timings of earlier ones, and add its own. They only save time, so nothing fails."""
    earlier = b""
    with suppress(OSError):
        earlier = path.read_bytes()
    for content in (earlier, b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            break
    yield
    timings = config.get_timing_cache()
    if timings is not None:
        with suppress(OSError):
            write_file(path, bytes(timings.serialize()))


def _has_fp32_matrix_product(network: Any) -> bool:
    trt, _ = library()
    products = [layer for layer in network if layer.type == trt.LayerType.MATRIX_MULTIPLY]
    return any(layer.get_output(0).dtype == trt.float32 for layer in products)


def _must(result: Any, action: str) -> Any:
    """TensorRT reports failure by what it returns, and logs the cause."""
    if result is None or result is False:
        raise UnavailableError(f"TensorRT could not {action}. Its own message is above.")
    return result


def caveat_for(card: Card) -> str:
    """What to know if the installed library was not made for this card."""
    trt, _ = library()
    if not _is_rtx() or hasattr(trt.ComputeCapability, card.architecture):
        return ""
    return (
        f"TensorRT-RTX does not support the {card.name} ({card.architecture}), so it may fail or be slow. "
        "TensorRT does: pip install '.[tensorrt]'"
    )


class TensorRt(Runtime):
    name = "tensorrt"
    preferred = ("fp16", "int8-symmetric", "fp32")
    needs_timing = True
    int8 = "int8-symmetric"
    batch_size = 256

    def __init__(self, gpu: int | None, threads: int) -> None:
        index = gpu or 0
        self._card = find_gpu(index)
        # TensorRT-RTX starts under a driver that is too old, and fails only later.
        self._card.check_runs_cuda()
        trt, logger = library()
        self.caveat = caveat_for(self._card)
        from sentinode.serve.runtimes.cuda import RUNS_BEFORE_CAPTURE, Gpu

        try:
            self._gpu = Gpu(index)
            self._gpu.make_current()
            self._runtime = trt.Runtime(logger)
            trt.Builder(logger)
        except (TypeError, RuntimeError, UnavailableError) as error:
            # The bindings turn a constructor's null into a TypeError.
            cause = str(error).partition("\n")[0]
            raise UnavailableError(f"TensorRT does not start on {self._card}: {cause} {self.caveat}".strip()) from None
        self.device = f"cuda:{index}"
        self.identity = f"{trt.__name__} {trt.__version__} on {self._card}"
        self.settling_runs = RUNS_BEFORE_CAPTURE + 1
        # Enough for one lane to compute while the others read and copy.
        self.lanes = max(2, min(threads, 6))

    def compiled_sizes(self, plan: EnginePlan) -> list[int]:
        sizes = [plan.batch_size]
        while sizes[-1] > 1:
            sizes.append(max(1, sizes[-1] // _SIZE_STEP))
        return sizes

    def build(self, plan: EnginePlan) -> bytes:
        self._gpu.make_current()
        if not _is_rtx():
            # Timings hold only for one library on one card.
            name = hashlib.sha256(self.identity.encode()).hexdigest()[:16]
            return build_engine(plan, timings=cache_path(ENGINES) / f"tensorrt-{name}.timings")
        if not self.caveat:
            return build_engine(plan, target=self._card.architecture)
        try:
            return build_engine(plan, target="CURRENT")
        except UnavailableError:
            return build_engine(plan)

    def load(self, plan: EnginePlan, engine: bytes, kernels: bytes) -> Loaded:
        from sentinode.serve.runtimes.cuda import CudaLane

        self._gpu.make_current()
        loaded = DeserialisedEngine(self._runtime, plan, engine, kernels)
        sizes = self.compiled_sizes(plan)

        def new_lane() -> Lane:
            self._gpu.make_current()
            # TensorRT-RTX captures its own graphs.
            return CudaLane(self._gpu, loaded.new_context(), loaded, plan, sizes, capture=not _is_rtx())

        def compiled_kernels() -> bytes:
            self._gpu.make_current()
            return loaded.kernels()

        return Loaded(new_lane, compiled_kernels)


class DeserialisedEngine:
    """The TensorRT objects that must outlive an engine's execution contexts."""

    def __init__(self, runtime: Any, plan: EnginePlan, engine: bytes, kernels: bytes) -> None:
        self._runtime = runtime
        self._config: Any = None
        self._kernel_cache: Any = None
        self._engine = _must(runtime.deserialize_cuda_engine(engine), f"load the engine of {plan.graph}")
        if _is_rtx():
            self._configure_rtx(kernels)

    def _configure_rtx(self, kernels: bytes) -> None:
        """TensorRT-RTX compiles kernels as it runs, and lanes share them through a cache."""
        trt, _ = library()
        config = _must(self._engine.create_runtime_config(), "configure the engine")
        self._config = config
        self._kernel_cache = _must(config.create_runtime_cache(), "make a kernel cache")
        if kernels:
            _must(self._kernel_cache.deserialize(kernels), "load its cached kernels")
        _must(config.set_runtime_cache(self._kernel_cache), "set its kernel cache")
        # By default it runs a slow stand-in while it compiles, and that is what would be checked and timed.
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE

    def new_context(self) -> Any:
        """An execution context, for one lane."""
        arguments = [] if self._config is None else [self._config]
        return _must(self._engine.create_execution_context(*arguments), "make an execution context")

    def kernels(self) -> bytes:
        """What TensorRT-RTX has compiled so far."""
        if self._kernel_cache is None:
            return b""
        return bytes(_must(self._kernel_cache.serialize(), "save its kernels"))

    def __del__(self) -> None:
        # Each must go before the object that it uses.
        self._config = None
        self._kernel_cache = None
        self._engine = None
