"""The table of runtimes, and starting those that fit a request."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

from sentinode.errors import UnavailableError, UsageError, check_choice
from sentinode.serve.runtimes.interface import Runtime
from sentinode.settings import Setting
from sentinode.system.machine import parse_device


class _Row(NamedTuple):
    #: Also the name of its module.
    name: str
    #: `cuda` or `cpu`.
    kind: str
    class_name: str


#: Fastest first. Each is imported only when it is tried.
RUNTIMES = (
    _Row("tensorrt", "cuda", "TensorRt"),
    _Row("onnxruntime", "cuda", "OnnxRuntime"),
    _Row("openvino", "cpu", "OpenVino"),
    _Row("onnxruntime", "cpu", "OnnxRuntime"),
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
    check_choice("runtime", runtime, ["auto", *dict.fromkeys(row.name for row in RUNTIMES)])
    wanted_kind, gpu = parse_device(device)
    rows = [row for row in RUNTIMES if runtime in ("auto", row.name) and wanted_kind in ("auto", row.kind)]
    if not rows:
        raise UsageError(
            f"{runtime} does not run on {wanted_kind}. Leave out {Setting('runtime')} or {Setting('device')}."
        )
    for name, kind, class_name in rows:
        runtime_class = getattr(import_module(f"{__name__}.{name}"), class_name)
        try:
            attempt = Attempt(name, kind, runtime_class(gpu if kind == "cuda" else None, threads))
        except UnavailableError as error:
            attempt = Attempt(name, kind, failure=str(error))
        yield attempt
