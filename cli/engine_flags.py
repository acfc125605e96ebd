"""The four flags that choose an engine, declared once for every command that runs one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from sentinode.cli import options
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions

_FLAGS = {
    "runtime": Annotated[str, Option(help="auto, tensorrt, onnxruntime or openvino.")],
    "device": options.Device,
    "precision": Annotated[str, Option(help="auto, fp32, fp16 or int8.")],
    "threads": options.Threads,
}


def with_engine_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: with the four flags in place of its `engine` parameter, if it has one."""
    signature = inspect.signature(command)
    if "engine" not in signature.parameters:
        return command

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in _FLAGS}
        command(**arguments, engine=EngineOptions(**flags))

    parameters = []
    for parameter in signature.parameters.values():
        if parameter.name != "engine":
            parameters.append(parameter)
            continue
        for name, annotation in _FLAGS.items():
            default = getattr(FASTEST_ENGINE, name)
            parameters.append(parameter.replace(name=name, annotation=annotation, default=default))
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
