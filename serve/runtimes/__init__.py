"""The table of runtimes, and starting those that fit a request."""

from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Attempt:
    """A runtime that started, or why it did not."""

    name: str
    #: `cuda` or `cpu`.
    kind: str
    runtime: Runtime | None = None
    failure: str = ""


def try_runtimes(runtime: str, device: str, threads: int) -> Iterator[Attempt]:
    """Start each runtime that fits the request, as the caller comes to it."""
    check_choice("runtime", runtime, ["auto", *dict.fromkeys(row[0] for row in RUNTIMES)])
    wanted, index = parse_device(device)
    rows = [row for row in RUNTIMES if runtime in ("auto", row[0]) and wanted in ("auto", row[1])]
    if not rows:
        raise UsageError(f"{runtime} does not run on {wanted}. Leave out --runtime or --device.")
    for name, kind, class_name in rows:
        runtime_class = getattr(import_module(f"{__name__}.{name}"), class_name)
        try:
            attempt = Attempt(name, kind, runtime_class(index if kind == "cuda" else None, threads))
        except UnavailableError as error:
            attempt = Attempt(name, kind, failure=str(error))
        yield attempt
