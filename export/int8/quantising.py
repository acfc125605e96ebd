"""INT8 graphs: where the quantise and dequantise pairs go, and with which scales.

Tensors stay in INT8 from one convolution to the next, through pooling, additions and concatenations.
A transformer's linear layers take INT8, and its attention and residual stream stay in float. So does the head.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from sentinode.arrays import Floats, Pixels
from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.int8.calibration import observe
from sentinode.export.int8.equalise import equalise, for_each_filter
from sentinode.export.int8.rounding import input_covariances, round_compensating, round_keeping_sums
from sentinode.export.int8.smoothing import quantisable_layers, smooth

_LAYERS = ("Conv", "MatMul")
# These only move values, so their inputs and output share one scale.
_MOVING = ("MaxPool", "Concat")
# These compute on INT8 inputs, each with its own scale.
_READING = ("Add", "AveragePool", "BatchNormalization")
# What these make is no longer a convolution's feature maps, so it stays in float.
_LEAVING_MAPS = ("Conv", "Flatten", "Gemm", "MatMul", "Reshape", "Shape", "Squeeze", "Transpose")
# Without VNNI, x86 adds the products of two neighbouring input channels in 16 bits. If the two weights come to this at
# most, no input can overflow that sum: 255 x 128 < 2^15.
_LARGEST_CPU_PAIR = 128


class _Rounded(NamedTuple):
    """A layer's weights in INT8, each filter's scale, and the mean error that they add to its result."""

    weights: NDArray[np.int8]
    scale: Floats
    mean_error: Floats


class _Step(NamedTuple):
    """How a tensor is quantised. The zero point's type says whether it is signed."""

    scale: np.float32
    zero_point: np.integer


class Quantiser:
    """Calibrates once, then writes any number of INT8 versions of a graph."""

    def __init__(self, model: onnx.ModelProto, pixels: Pixels, threads: int, *, careful: bool = False) -> None:
        """`careful` takes longer and errs less.

        It also evens out the channels between two convolutions, gives a CPU's weights all the range that is safe,
        and rounds them by how their inputs vary together.
        """
        equalised = equalise(model, pixels, threads, into_convolutions=careful)
        self._model = smooth(equalised, pixels, threads)
        self._rounded: dict[tuple[str, bool], _Rounded] = {}
        graph = EditableGraph(self._model)
        self.layers = quantisable_layers(graph)
        tensors = _scale_groups(graph, set(self.layers), symmetric=False).keys()
        self._observed = observe(graph, tensors, pixels, threads)
        self._covariances = input_covariances(graph, self.layers, pixels, threads) if careful else None

    def quantise(self, *, symmetric: bool, coverage: float, in_float: Collection[str] = ()) -> onnx.ModelProto:
        """TensorRT needs `symmetric` activations. A CPU gains a bit from unsigned ones after a ReLU.

        `coverage` is the share of calibration patches whose strongest activation each scale must reach.
        A symmetric graph goes through `to_half` next, so its scales are numbers that FP16 holds.
        """
        graph = EditableGraph(self._model)
        layers = set(self.layers) - set(in_float)
        groups = _scale_groups(graph, layers, symmetric)
        steps = {group: self._step_of(group, symmetric, coverage) for group in set(groups.values())}
        nodes: list[NodeProto] = []
        for node in graph.nodes:
            result = node.output[0]
            if result in layers:
                nodes.append(self._quantise_weights(graph, node, symmetric))
            is_float_layer = node.op_type in _LAYERS and result not in layers
            for index, name in enumerate(node.input):
                if name in groups and not is_float_layer:
                    node.input[index] = f"{name}.dequantised"
            nodes.append(node)
            if result in groups:
                nodes += _quantise_and_back(graph, result, steps[groups[result]])
        return graph.model(nodes)

    def _step_of(self, tensors: Collection[str], symmetric: bool, coverage: float) -> _Step:
        """The one scale and zero point that `tensors` share."""
        activations = [self._observed[name] for name in tensors]
        signed = symmetric or any(activation.signed for activation in activations)
        # OpenVINO crashes on DenseNet if signed tensors are stored as unsigned with a zero point.
        zero_point = np.int8(0) if signed else np.uint8(0)
        largest = 127 if signed else 255
        patch_peaks = np.max([activation.peaks.max(axis=1) for activation in activations], axis=0)
        peak = max(np.quantile(patch_peaks, coverage), 1e-6)
        scale = np.float32(peak / largest)
        if symmetric:
            # Quantising divides by the scale, so its inverse must fit in FP16 too.
            scale = np.float32(_exact_in_half(np.maximum(scale, np.finfo(np.float16).smallest_normal)))
        return _Step(scale, zero_point)

    def _quantise_weights(self, graph: EditableGraph, layer: NodeProto, symmetric: bool) -> NodeProto:
        """The node that makes the layer's weights from INT8, with one scale for each filter.

        The bias stays in float, and takes up the mean of the rounding error.
        """
        key = layer.output[0], symmetric
        if key not in self._rounded:
            self._rounded[key] = self._round(graph, layer, symmetric)
        rounded = self._rounded[key]
        if layer.op_type == "Conv":
            filter_axis = 0
            graph.set_input(layer, 2, (graph.bias_of(layer) - rounded.mean_error).astype(np.float32))
        else:
            filter_axis = 1
            [add_bias] = graph.consumers[layer.output[0]]
            graph.set_input(add_bias, 1, (graph.constants[add_bias.input[1]] - rounded.mean_error).astype(np.float32))
        layer.input[1] = f"{layer.output[0]}.weights"
        node = helper.make_node("DequantizeLinear", [], [layer.input[1]], axis=filter_axis)
        zero_points = np.zeros(len(rounded.scale), np.int8)
        for index, value in enumerate((rounded.weights, rounded.scale, zero_points)):
            graph.set_input(node, index, value)
        return node

    def _round(self, graph: EditableGraph, layer: NodeProto, symmetric: bool) -> _Rounded:
        weights = graph.constants[layer.input[1]]
        if layer.op_type == "MatMul":
            # A linear layer's [in,out] is rounded as a 1 x 1 convolution's [out,in,1,1].
            weights = weights.T[:, :, None, None]
        groups = attribute(layer, "group", 1)
        # A CPU's pairs must not overflow. Either each pair is limited or, more simply, each weight gets half the range.
        limits_pairs = self._covariances is not None and not symmetric and weights.shape[1] % 2 == 0
        largest = 127 if symmetric or limits_pairs else _LARGEST_CPU_PAIR // 2
        peaks = _pair_sizes(weights) if limits_pairs else np.abs(weights)
        scale = np.maximum(peaks.max(axis=(1, 2, 3), keepdims=True) / largest, 1e-12).astype(np.float32)
        if symmetric:
            scale = _exact_in_half(scale)

        if self._covariances is None:
            whole = round_keeping_sums(weights / scale).clip(-largest, largest)
        else:
            whole = round_compensating(weights / scale, self._covariances[layer.output[0]], groups, largest)
        if limits_pairs:
            # Rounding may have taken a pair over the limit. Its first weight gives that back.
            excess = np.maximum(_pair_sizes(whole) - _LARGEST_CPU_PAIR, 0)
            whole[:, ::2] -= np.sign(whole[:, ::2]) * excess
        rounded = whole.astype(np.int8)

        # A filter's mean error is the sum of each of its kernels' errors, times that kernel's mean input.
        mean_inputs = for_each_filter(self._observed[layer.input[0]].mean, len(weights), groups)
        errors = rounded * scale - weights
        mean_error = (errors.sum(axis=(2, 3)) * mean_inputs).sum(axis=1)
        if layer.op_type == "MatMul":
            rounded = rounded[:, :, 0, 0].T
        return _Rounded(rounded, scale.ravel(), mean_error)


def _pair_sizes(weights: Floats) -> Floats:
    """For each two neighbouring input channels of [out,in,H,W], their largest result from inputs of 0 to 1."""
    first = weights[:, ::2]
    second = weights[:, 1::2]
    return np.asarray(np.max(np.abs([first, second, first + second]), axis=0))


def _quantise_and_back(graph: EditableGraph, tensor: str, step: _Step) -> list[NodeProto]:
    """The pair of nodes that makes `<tensor>.dequantised`."""
    scale = f"{tensor}.scale"
    zero_point = f"{tensor}.zero"
    graph.constants[scale] = np.asarray(step.scale)
    graph.constants[zero_point] = np.asarray(step.zero_point)
    return [
        helper.make_node("QuantizeLinear", [tensor, scale, zero_point], [f"{tensor}.int8"]),
        helper.make_node("DequantizeLinear", [f"{tensor}.int8", scale, zero_point], [f"{tensor}.dequantised"]),
    ]


def _exact_in_half(scales: Floats) -> Floats:
    """The scales, rounded up to numbers that FP16 holds exactly. None becomes zero."""
    with np.errstate(over="ignore"):
        nearest = np.asarray(scales).astype(np.float16)
    rounded_up = np.where(nearest < scales, np.nextafter(nearest, np.float16(np.inf)), nearest)
    return rounded_up.astype(np.float32)


def _scale_groups(graph: EditableGraph, layers: set[str], symmetric: bool) -> dict[str, frozenset[str]]:
    """The tensors to quantise, each with the set of those that must share its scale."""
    quantised = _tensors_to_quantise(graph, layers, symmetric)
    groups = {name: frozenset([name]) for name in quantised}
    for node in graph.nodes:
        tensors = [*node.input, node.output[0]]
        if node.op_type in _MOVING and quantised.issuperset(tensors):
            merged = frozenset().union(*(groups[name] for name in tensors))
            groups.update(dict.fromkeys(merged, merged))
    return groups


def _tensors_to_quantise(graph: EditableGraph, layers: set[str], symmetric: bool) -> set[str]:
    """The inputs of `layers`, and those of the nodes that lie between two INT8 convolutions."""
    after_int8 = _after_int8_convolutions(graph, layers)
    # Tensors that lead to an INT8 layer, with no float convolution on the way.
    before_int8: set[str] = set()
    quantised: set[str] = set()
    for node in reversed(graph.nodes):
        result = node.output[0]
        inputs = [name for name in node.input if name not in graph.constants]
        if result in layers:
            quantised.add(node.input[0])
        elif node.op_type == "Conv" or result not in before_int8:
            continue
        elif node.op_type in _MOVING + _READING and after_int8.issuperset(inputs):
            # TensorRT fuses an addition into a convolution whose result stays in float, if the other input is INT8.
            fused = None
            if symmetric and node.op_type == "Add":
                fused = next((name for name in inputs if name in layers), None)
            quantised.update(name for name in inputs if name != fused)
            if node.op_type in _MOVING:
                quantised.add(result)
        before_int8.update(inputs)
    return quantised


def _after_int8_convolutions(graph: EditableGraph, layers: set[str]) -> set[str]:
    """Tensors that an INT8 convolution makes, or that come from such tensors with no other convolution between."""
    tensors = {node.output[0] for node in graph.nodes if node.op_type == "Conv" and node.output[0] in layers}
    for node in graph.nodes:
        reads_only_those = all(name in tensors or name in graph.constants for name in node.input)
        if reads_only_those and node.op_type not in _LEAVING_MAPS:
            tensors.add(node.output[0])
    return tensors
