"""Rescaling channels, with no change to the result, so that those of one tensor can share INT8's scale.

Each channel is divided in the convolution that makes it, and multiplied back in the layers that read it. DenseNet
needs this for its concatenations, which have not been through a batch norm yet. A batch norm stays in float, so it can
multiply back any factor, and the channels before it are made fully even. A convolution's weights are quantised too,
and large factors would make them uneven in turn, so the channels before it are evened only in part.
"""

import numpy as np
import onnx
from onnx import NodeProto

from sentinode.arrays import Floats, Pixels
from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.int8.calibration import observe

# Dividing a channel before one of these is the same as dividing it after.
_COMMUTING = ("Relu", "MaxPool", "AveragePool", "Concat")
_NORMS = ("BatchNormalization",)
# The power of its peak that a channel is divided by. 1 would make all peaks equal.
_STRENGTH_BEFORE_CONVOLUTIONS = 0.5


def equalise(
    model: onnx.ModelProto, pixels: Pixels, threads: int, *, into_convolutions: bool = False
) -> onnx.ModelProto:
    """The same function, with even channels where only batch norms read them, or those and convolutions."""
    graph = EditableGraph(model)
    readers = (*_NORMS, "Conv") if into_convolutions else _NORMS
    # For each convolution's result to rescale, the tensor to measure its channels in.
    measured_in = {}
    for node in graph.nodes:
        result = node.output[0]
        if node.op_type == "Conv" and graph.has_constant_weights(node) and _only_read_by(graph, result, readers):
            measured_in[result] = _after_activation_and_pooling(graph, result)
    if not measured_in:
        return model
    before_norms = {tensor for tensor in measured_in if _only_read_by(graph, tensor, _NORMS)}
    observed = observe(graph, measured_in.values(), pixels, threads)

    # What each channel of a tensor has been divided by.
    divisors: dict[str, Floats] = {}
    for node in graph.nodes:
        result = node.output[0]
        if node.op_type == "Conv" and node.input[0] in divisors:
            scale_input_channels(graph, node, divisors[node.input[0]])
        if result in measured_in:
            divisor = _divisor(observed[measured_in[result]].peaks, result in before_norms)
            graph.set_input(node, 2, graph.bias_of(node) / divisor)
            graph.set_input(node, 1, graph.constants[node.input[1]] / divisor[:, None, None, None])
            divisors[result] = divisor
        elif node.op_type in _COMMUTING and any(name in divisors for name in node.input):
            if not all(name in divisors for name in node.input):
                # Rescaled channels would be joined to others, whose readers could not tell them apart.
                return model
            divisors[result] = np.concatenate([divisors[name] for name in node.input])
        elif node.op_type in _NORMS and node.input[0] in divisors:
            _scale_back(graph, node, divisors[node.input[0]])
    return graph.model()


def scale_input_channels(graph: EditableGraph, convolution: NodeProto, factors: Floats) -> None:
    """Multiply the weights that read each input channel by its factor."""
    weights = graph.constants[convolution.input[1]]
    by_filter = for_each_filter(factors, len(weights), attribute(convolution, "group", 1))
    graph.set_input(convolution, 1, weights * by_filter[:, :, None, None])


def for_each_filter(by_channel: Floats, filters: int, groups: int) -> Floats:
    """From a value for each input channel to [filters,channels of a group]: those of the channels that each reads."""
    return np.repeat(by_channel.reshape(groups, -1), filters // groups, axis=0)


def _divisor(peaks: Floats, before_norms: bool) -> Floats:
    """[C], from each patch's peaks [N,C]."""
    peak: Floats = np.quantile(peaks, 0.9, axis=0) if before_norms else peaks.max(axis=0)
    # A channel that is nearly dead here must not be magnified without bound.
    peak = np.maximum(peak, peak.max() * 1e-3) + 1e-12
    return peak if before_norms else np.asarray(peak**_STRENGTH_BEFORE_CONVOLUTIONS)


def _only_read_by(graph: EditableGraph, tensor: str, readers: tuple[str, ...]) -> bool:
    """Whether every way from `tensor` keeps its channels apart, and ends in one of `readers`."""
    for node in graph.consumers[tensor]:
        if node.op_type in readers and graph.has_constant_weights(node):
            continue
        keeps_channels = node.op_type in _COMMUTING and attribute(node, "axis", 1) in (1, -3)
        if not (keeps_channels and _only_read_by(graph, node.output[0], readers)):
            return False
    return bool(graph.consumers[tensor])


def _after_activation_and_pooling(graph: EditableGraph, tensor: str) -> str:
    """The form in which a convolution's result is quantised."""
    readers = graph.consumers[tensor]
    if len(readers) == 1 and readers[0].op_type in ("Relu", "MaxPool", "AveragePool"):
        return _after_activation_and_pooling(graph, readers[0].output[0])
    return tensor


def _scale_back(graph: EditableGraph, norm: NodeProto, divisor: Floats) -> None:
    gain = graph.constants[norm.input[1]]
    mean = graph.constants[norm.input[3]]
    graph.set_input(norm, 1, gain * divisor)
    graph.set_input(norm, 3, mean / divisor)
