"""The table of runtimes, and the choice among them."""

from collections.abc import Iterator
from importlib import import_module

from sentinode.errors import UnavailableError, UsageError, check_choice
from sentinode.machine import parse_device
from sentinode.serve.runtimes.interface import Runtime

#: Name, device kind and class, fastest first. Each is imported only when it is tried.
RUNTIMES = (
    ("tensorrt", "cuda", "TensorRt"),
    ("onnxruntime", "cuda", "OnnxRuntime"),
    ("openvino", "cpu", "OpenVino"),
    ("onnxruntime", "cpu", "OnnxRuntime"),
)


def try_runtimes(runtime: str, device: str, threads: int) -> Iterator[tuple[str, str, Runtime | str]]:
    """For each runtime that fits the request: its name, its device kind, and itself or why it cannot run."""
    check_choice("runtime", runtime, ["auto", *dict.fromkeys(row[0] for row in RUNTIMES)])
    wanted, index = parse_device(device)
    rows = [row for row in RUNTIMES if runtime in ("auto", row[0]) and wanted in ("auto", row[1])]
    if not rows:
        raise UsageError(f"{runtime} does not run on {wanted}. Leave out --runtime or --device.")
    for name, kind, class_name in rows:
        try:
            found = getattr(import_module(f"{__name__}.{name}"), class_name)(index if kind == "cuda" else None, threads)
        except UnavailableError as error:
            found = str(error)
        yield name, kind, found
