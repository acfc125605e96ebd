"""Evening out the channels that a layer reads, with no change to the result, where no convolution can absorb it.

After a layer norm, a GELU or a SiLU, a few channels are far larger than the rest, and would take all of INT8's range.
Each channel is divided by a factor of its own, and the layer's weights are multiplied by it, as in SmoothQuant.
"""

import numpy as np
import onnx
from onnx import NodeProto, helper

from sentinode.arrays import Floats, Pixels
from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.int8.calibration import Activation, observe
from sentinode.export.int8.equalise import scale_input_channels

# What these make may stay in INT8 from one convolution to the next, which a product in between would prevent.
_KEPT_IN_INT8 = ("Relu", "MaxPool", "AveragePool", "Concat", "Add", "Conv")
# The share of the unevenness that is taken from the activations. The weights get it.
_STRENGTH = 0.5
_SMALLEST_SHARE = 1e-3


def quantisable_layers(graph: EditableGraph) -> list[str]:
    """The 2-D convolutions and the linear layers before the head, named by their outputs, from first to last."""
    body = graph.feeding_layers()
    layers = []
    for node in graph.nodes:
        if node.op_type not in ("Conv", "MatMul", "Gemm") or not graph.has_constant_weights(node):
            continue
        dimensions = graph.constants[node.input[1]].ndim
        is_convolution = node.op_type == "Conv" and dimensions == 4
        is_linear = dimensions == 2 and node.output[0] in body and not attribute(node, "transA")
        if is_convolution or is_linear:
            layers.append(node.output[0])
    return layers


def smooth(model: onnx.ModelProto, pixels: Pixels, threads: int) -> onnx.ModelProto:
    """The same function, with even inputs to its linear layers, and to convolutions after other activations than ReLU.

    Every linear layer before the head becomes a MatMul and an Add.
    """
    graph = EditableGraph(model)
    layers = set(quantisable_layers(graph))
    made_by = {node.output[0]: node.op_type for node in graph.nodes}
    smoothed = [
        node
        for node in graph.nodes
        if node.output[0] in layers and (node.op_type != "Conv" or made_by.get(node.input[0]) not in _KEPT_IN_INT8)
    ]
    if not smoothed:
        return model
    observed = observe(graph, {node.input[0] for node in smoothed}, pixels, threads)
    results = {node.output[0] for node in smoothed}
    nodes = []
    for node in graph.nodes:
        if node.output[0] not in results:
            nodes.append(node)
        elif node.op_type == "Conv":
            nodes += _smooth_convolution(graph, node, observed[node.input[0]])
        else:
            nodes += _smooth_linear(graph, node, observed[node.input[0]])
    return graph.model(nodes)


def _factors(peaks: Floats, weight_peaks: Floats, strength: float) -> Floats:
    """[C] divisors, after which the largest channel peaks at 1."""
    peaks = np.maximum(peaks, peaks.max() * _SMALLEST_SHARE) + 1e-12
    weight_peaks = np.maximum(weight_peaks, weight_peaks.max() * _SMALLEST_SHARE) + 1e-12
    factors = peaks**strength / weight_peaks ** (1 - strength)
    return np.asarray(factors * (peaks / factors).max(), np.float32)


def _smooth_convolution(graph: EditableGraph, layer: NodeProto, inputs: Activation) -> list[NodeProto]:
    weights = graph.constants[layer.input[1]]
    # A filter that reads one channel has a scale of its own, so it takes any factor at no cost.
    strength = 1 if weights.shape[1] == 1 else _STRENGTH
    by_group = np.abs(weights).reshape(attribute(layer, "group", 1), -1, *weights.shape[1:])
    factors = _factors(inputs.peaks.max(axis=0), by_group.max(axis=(1, 3, 4)).ravel(), strength)
    divide = helper.make_node("Mul", [layer.input[0]], [f"{layer.output[0]}.smoothed"])
    graph.set_input(divide, 1, 1 / factors.reshape(1, -1, 1, 1))
    layer.input[0] = divide.output[0]
    scale_input_channels(graph, layer, factors)
    return [divide, layer]


def _smooth_linear(graph: EditableGraph, layer: NodeProto, inputs: Activation) -> list[NodeProto]:
    """With no padding to mind, each channel is also centred, so a GELU's one-sided values use both signs."""
    result = layer.output[0]
    weights = graph.constants[layer.input[1]] * np.float32(attribute(layer, "alpha", 1.0))
    if attribute(layer, "transB"):
        weights = weights.T
    centres = (inputs.highest + inputs.lowest) / 2
    factors = _factors(inputs.highest - centres, np.abs(weights).max(axis=1), _STRENGTH)
    bias = centres @ weights
    if len(layer.input) > 2 and layer.input[2]:
        bias = bias + graph.constants[layer.input[2]].ravel() * np.float32(attribute(layer, "beta", 1.0))

    centre = helper.make_node("Sub", [layer.input[0]], [f"{result}.centred"])
    divide = helper.make_node("Mul", centre.output, [f"{result}.smoothed"])
    product = helper.make_node("MatMul", divide.output, [f"{result}.product"], layer.name)
    add_bias = helper.make_node("Add", product.output, [result])
    graph.set_input(centre, 1, centres)
    graph.set_input(divide, 1, 1 / factors)
    graph.set_input(product, 1, weights * factors[:, None])
    graph.set_input(add_bias, 1, bias)
    return [centre, divide, product, add_bias]
