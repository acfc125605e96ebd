"""TensorRT 11 or TensorRT-RTX, through the same code. Precision comes from the graph."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sentinode.errors import UnavailableError, require
from sentinode.formats.bundle import INPUT
from sentinode.serve.runtimes.interface import Lane, Plan, Runtime
from sentinode.serve.runtimes.nvidia import find_gpu

_RTX = "tensorrt_rtx"


@cache
def library() -> tuple[Any, Any]:
    """The installed TensorRT module, and the one logger that must outlive all its objects."""
    name = _RTX if find_spec(_RTX) and not find_spec("tensorrt") else "tensorrt"
    require("tensorrt", name, "cuda")
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"{name} is installed but does not load ({error}). Install it again.") from None
    return trt, trt.Logger(trt.Logger.ERROR)


def build_engine(plan: Plan, *, for_this_gpu: bool) -> bytes:
    """A serialised engine for batches of 1 to the plan's. TensorRT-RTX can build a portable one with no GPU."""
    trt, logger = library()
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(plan.graph.read_bytes()):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise UnavailableError(f"TensorRT cannot read {plan.graph}: {errors}")
    config = builder.create_builder_config()
    # TF32 keeps ten bits, too few for FP32 to match the checkpoint.
    config.clear_flag(trt.BuilderFlag.TF32)
    if trt.__name__ == _RTX and for_this_gpu:
        config.num_compute_capabilities = 1
        _must(config.set_compute_capability(trt.ComputeCapability.CURRENT, 0), "target this GPU")
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT, (1, *plan.input_shape[1:]), plan.input_shape, plan.input_shape)
    _must(config.add_optimization_profile(profile) >= 0, "add the optimisation profile")
    return bytes(_must(builder.build_serialized_network(network, config), f"build an engine from {plan.graph}"))


def _must(result: Any, action: str) -> Any:
    """TensorRT reports failure by what it returns, and logs the cause."""
    if result is None or result is False:
        raise UnavailableError(f"TensorRT could not {action}. Its own message is above.")
    return result


class TensorRt(Runtime):
    name = "tensorrt"
    preferred = ("int8-symmetric", "fp16", "fp32")
    int8 = "int8-symmetric"
    batch_size = 256

    def __init__(self, gpu: int | None, threads: int) -> None:
        hardware = find_gpu(gpu or 0)
        trt, logger = library()
        from sentinode.serve.runtimes.cuda import Gpu

        self._gpu = Gpu(gpu or 0)
        self._gpu.make_current()
        try:
            self._runtime = trt.Runtime(logger)
            trt.Builder(logger)
        except (TypeError, RuntimeError):
            # The bindings turn a constructor's null into a TypeError.
            raise UnavailableError(
                f"TensorRT does not start on {hardware}. CUDA 13 needs driver 580 or newer."
            ) from None
        self.device = f"cuda:{gpu or 0}"
        self.identity = f"{trt.__name__} {trt.__version__} on {hardware}"
        # Enough for one lane to compute while the others read and copy.
        self.lanes = max(2, min(threads, 6))

    def build(self, plan: Plan) -> bytes:
        self._gpu.make_current()
        try:
            return build_engine(plan, for_this_gpu=True)
        except UnavailableError:
            if library()[0].__name__ != _RTX:
                raise
            # TensorRT-RTX has no target for some GPUs, such as the H100.
            return build_engine(plan, for_this_gpu=False)

    def load(self, plan: Plan, engine: bytes) -> Callable[[], Lane]:
        from sentinode.serve.runtimes.cuda import CudaLane

        trt, _ = library()
        self._gpu.make_current()
        loaded = _must(self._runtime.deserialize_cuda_engine(engine), f"load the engine of {plan.graph}")
        owners = [loaded, self._runtime]
        if rtx := trt.__name__ == _RTX:
            config = _must(loaded.create_runtime_config(), "configure the engine")
            # It compiles kernels as it runs, and lanes share them through this cache. It captures its own graphs.
            kernels = config.create_runtime_cache()
            _must(config.set_runtime_cache(kernels), "set its kernel cache")
            config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            owners = [config, kernels, *owners]

        def new_lane() -> Lane:
            self._gpu.make_current()
            context = loaded.create_execution_context(config) if rtx else loaded.create_execution_context()
            return CudaLane(self._gpu, _must(context, "make an execution context"), owners, plan, capture=not rtx)

        return new_lane
