"""A model card's arguments for `timm.create_model`. A run stores its layers by name, since it stores JSON.

Nothing in the text is executed: a bundle or a config.json from elsewhere can name only layers of PyTorch and timm.
"""

import ast
import operator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from torch import nn

from sentinode.errors import UsageError

#: Our own value of `global_pool`: the class token, joined to the mean of the patch tokens.
TOKEN_AND_MEAN = "token+avg"

_LIBRARIES = ("torch.nn", "timm.layers")
_SHORT_FOR = {"nn": "torch.nn", "layers": "timm.layers", "": "timm.layers"}
_OPERATORS: dict[type[ast.operator], Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
# The name, the weights and the head are our business, and the graph has one input size.
_NOT_PASSED_ON = ("pretrained", "model_name", "num_classes", "dynamic_img_size")
# timm has names of its own for these, such as silu.
_NAMED_BY_TIMM = ("act_layer", "norm_layer")


def as_stored(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments as JSON: a layer becomes its name, and text such as 2.66667*2 a number."""
    return {key: _as_json(value) for key, value in arguments.items()}


def _as_json(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(SyntaxError, ValueError, ZeroDivisionError):
            return _number(ast.parse(value, mode="eval").body)
    if isinstance(value, tuple):
        return list(value)
    return _name_of(value) if callable(value) else value


def _number(node: ast.expr) -> Any:
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_number(node.left), _number(node.right))
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    raise ValueError


def _name_of(layer: Any) -> str:
    for library in _LIBRARIES:
        for name, known in vars(import_module(library)).items():
            if known is layer:
                return f"{library}.{name}"
    if isinstance(layer, partial) and not layer.args:
        terms = [_name_of(layer.func), *(f"{key}={value!r}" for key, value in layer.keywords.items())]
        return f"partial({', '.join(terms)})"
    raise UsageError(f"{layer!r} is no layer of torch.nn or timm.layers, so a run could not build it again.")


def as_built(stored: dict[str, Any]) -> dict[str, Any]:
    """The arguments as timm takes them."""
    arguments = {key: value for key, value in stored.items() if key not in _NOT_PASSED_ON}
    if arguments.get("global_pool") == TOKEN_AND_MEAN:
        arguments["global_pool"] = "token"
    if arguments.get("global_pool") == "":
        del arguments["global_pool"]
    for key, value in arguments.items():
        if key.endswith("_layer") and isinstance(value, str) and not _is_timms_name(key, value):
            arguments[key] = _layer(key, value)
    return arguments


def _is_timms_name(key: str, text: str) -> bool:
    return not text or (text.isidentifier() and (key in _NAMED_BY_TIMM or text.islower()))


def _layer(key: str, text: str) -> Any:
    """From text such as torch.nn.SiLU, SwiGLUPacked or partial(nn.LayerNorm, eps=1e-6)."""
    try:
        node = ast.parse(text, mode="eval").body
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("partial", "functools.partial"):
            [layer] = node.args
            options = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
            return partial(_named(ast.unparse(layer)), **options)
        return _named(text)
    except (SyntaxError, ValueError, AttributeError):
        raise UsageError(f"{key}={text} names no layer of torch.nn or timm.layers, such as torch.nn.SiLU.") from None


def _named(text: str) -> Any:
    library, _, name = text.rpartition(".")
    library = _SHORT_FOR.get(library, library)
    layer = getattr(import_module(library), name) if library in _LIBRARIES else None
    # SwiGLUPacked is a class with some of its arguments filled in.
    kind = layer.func if isinstance(layer, partial) else layer
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ValueError
    return layer
