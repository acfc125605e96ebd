"""A rewrite of an INT8 graph's first steps, which gives the same logits with less work in OpenVINO."""

from typing import Any

import numpy as np
from openvino import opset13 as ops

_FIRST_STEPS = ["Convert", "Transpose", "Multiply", "Add", "FakeQuantize"]
_CHANNELS_FIRST = [0, 3, 1, 2]


def normalise_before_transposing(model: Any) -> None:
    """Change an `openvino.Model` of fixed shape in place, if it starts as our INT8 graphs do.

    The graph puts the channels first and normalises them, and OpenVINO puts them last again to convolve in INT8.
    Once nothing lies between them, the two transpositions cancel.
    """
    [image] = model.get_parameters()
    steps = _chain_after(image, len(_FIRST_STEPS))
    if [step.get_type_name() for step in steps] != _FIRST_STEPS:
        return
    _convert, transpose, multiply, add, _quantise = steps
    order = _constant_of(transpose, shape=(4,))
    scale = _constant_of(multiply, shape=(1, 3, 1, 1))
    shift = _constant_of(add, shape=(1, 3, 1, 1))
    if order != _CHANNELS_FIRST or scale is None or shift is None:
        return

    count, height, width, channels = image.output(0).shape
    # Whole rows fill the processor's vectors, which three channels would not.
    rows = ops.convert(ops.reshape(image, [count, 1, height, width * channels], special_zero=False), "f32")
    rows = ops.multiply(rows, np.tile(scale, width).astype(np.float32))
    rows = ops.add(rows, np.tile(shift, width).astype(np.float32))
    normalised = ops.reshape(rows, [count, height, width, channels], special_zero=False)
    add.output(0).replace(ops.transpose(normalised, _CHANNELS_FIRST).output(0))


def _chain_after(node: Any, length: int) -> list[Any]:
    """Up to `length` nodes, each of which is the only reader of the one before."""
    chain: list[Any] = []
    while len(chain) < length:
        readers = list(node.output(0).get_target_inputs())
        if len(readers) != 1:
            break
        node = readers[0].get_node()
        chain.append(node)
    return chain


def _constant_of(node: Any, shape: tuple[int, ...]) -> list[float] | None:
    """The values of a node's second input, if that is a constant of this shape."""
    source = node.input_value(1).get_node()
    if source.get_type_name() != "Constant" or source.data.shape != shape:
        return None
    values: list[float] = source.data.ravel().tolist()
    return values
