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
from sentinode.export.calibration import observe
from sentinode.export.editing import EditableGraph, attribute
from sentinode.export.equalise import equalise
from sentinode.export.rounding import input_covariances, round_compensating, round_keeping_sums
from sentinode.export.smoothing import quantisable_layers, smooth

_LAYERS = ("Conv", "MatMul")
# These only move values, so their inputs and output share one scale.
_MOVING = ("MaxPool", "Concat")
_READING = ("Add", "AveragePool", "BatchNormalization")
# What these make is no longer a convolution's feature maps, so it stays in float.
_LEAVING_MAPS = ("Conv", "Flatten", "Gemm", "MatMul", "Reshape", "Shape", "Squeeze", "Transpose")
# Without VNNI, x86 adds the products of two neighbouring input channels in 16 bits. No input can make them saturate
# if the two weights come to this at most: 255 x 128 < 2^15.
_LARGEST_CPU_PAIR = 128


class _Rounded(NamedTuple):
    """A layer's weights in INT8, each filter's scale, and the mean error that they add to its result."""

    weights: NDArray[np.int8]
    scale: Floats
    drift: Floats


class Quantiser:
    """Calibrates once, then writes any number of INT8 versions of a graph."""

    def __init__(self, model: onnx.ModelProto, pixels: Pixels, threads: int, *, careful: bool = False) -> None:
        """`careful` takes longer and errs less.

        It also evens out the channels between two convolutions, gives a CPU's weights all the range that is safe,
        and rounds them by how their inputs vary together.
        """
        self._model = smooth(equalise(model, pixels, threads, into_convolutions=careful), pixels, threads)
        self._rounded: dict[tuple[str, bool], _Rounded] = {}
        graph = EditableGraph(self._model)
        self.layers = quantisable_layers(graph)
        self._observed = observe(graph, _scale_groups(graph, set(self.layers), symmetric=False), pixels, threads)
        self._covariances = input_covariances(graph, self.layers, pixels, threads) if careful else None

    def quantise(self, *, symmetric: bool, coverage: float, in_float: Collection[str] = ()) -> onnx.ModelProto:
        """TensorRT needs `symmetric` activations. A CPU gains a bit from unsigned ones after a ReLU.

        A symmetric graph goes through `to_half` next, so its scales are numbers that FP16 holds.
        """
        graph = EditableGraph(self._model)
        layers = set(self.layers) - set(in_float)
        groups = _scale_groups(graph, layers, symmetric)
        steps: dict[frozenset[str], tuple[np.float32, np.integer]] = {}
        for group in set(groups.values()):
            members = [self._observed[name] for name in group]
            signed = symmetric or any(member.signed for member in members)
            # OpenVINO crashes on DenseNet if signed tensors are stored as unsigned with a zero point.
            origin = np.int8(0) if signed else np.uint8(0)
            patch_peaks = np.max([member.peaks.max(axis=1) for member in members], axis=0)
            scale = np.float32(max(np.quantile(patch_peaks, coverage), 1e-6) / (127 if signed else 255))
            if symmetric:
                # Quantising divides by the scale, so its inverse must fit in FP16 too.
                scale = np.float32(_exact_in_half(np.maximum(scale, np.finfo(np.float16).smallest_normal)))
            steps[group] = scale, origin
        nodes: list[NodeProto] = []
        for node in graph.nodes:
            if node.output[0] in layers:
                nodes.append(self._quantise_weights(graph, node, symmetric))
            for index, name in enumerate(node.input):
                if name in groups and (node.op_type not in _LAYERS or node.output[0] in layers):
                    node.input[index] = f"{name}.dequantised"
            nodes.append(node)
            if node.output[0] in groups:
                nodes += _quantise_and_back(graph, node.output[0], *steps[groups[node.output[0]]])
        return graph.model(nodes)

    def _quantise_weights(self, graph: EditableGraph, layer: NodeProto, symmetric: bool) -> NodeProto:
        """One scale for each filter. The bias stays in float, and takes up the mean of the rounding error."""
        key = layer.output[0], symmetric
        if key not in self._rounded:
            self._rounded[key] = self._round(graph, layer, symmetric)
        rounded, scale, drift = self._rounded[key]
        if layer.op_type == "Conv":
            graph.set_input(layer, 2, (graph.bias_of(layer) - drift).astype(np.float32))
        else:
            [add_bias] = graph.consumers[layer.output[0]]
            graph.set_input(add_bias, 1, (graph.constants[add_bias.input[1]] - drift).astype(np.float32))
        layer.input[1] = f"{layer.output[0]}.weights"
        node = helper.make_node("DequantizeLinear", [], [layer.input[1]], axis=0 if layer.op_type == "Conv" else 1)
        for index, value in enumerate((rounded, scale, np.zeros(len(scale), np.int8))):
            graph.set_input(node, index, value)
        return node

    def _round(self, graph: EditableGraph, layer: NodeProto, symmetric: bool) -> _Rounded:
        weights = graph.constants[layer.input[1]]
        if layer.op_type == "MatMul":
            weights = weights.T[:, :, None, None]
        groups = attribute(layer, "group", 1)
        by_pairs = self._covariances is not None and not symmetric and weights.shape[1] % 2 == 0
        largest = 127 if symmetric or by_pairs else _LARGEST_CPU_PAIR // 2
        peaks = _pair_sizes(weights) if by_pairs else np.abs(weights)
        scale = np.maximum(peaks.max(axis=(1, 2, 3), keepdims=True) / largest, 1e-12).astype(np.float32)
        if symmetric:
            scale = _exact_in_half(scale)
        if self._covariances is None:
            whole = round_keeping_sums(weights / scale).clip(-largest, largest)
        else:
            whole = round_compensating(weights / scale, self._covariances[layer.output[0]], groups, largest)
        if by_pairs:
            excess = np.maximum(_pair_sizes(whole) - _LARGEST_CPU_PAIR, 0)
            whole[:, ::2] -= np.sign(whole[:, ::2]) * excess
        rounded = whole.astype(np.int8)
        mean_input = np.repeat(self._observed[layer.input[0]].mean.reshape(groups, -1), len(weights) // groups, axis=0)
        drift = ((rounded * scale - weights).sum(axis=(2, 3)) * mean_input).sum(axis=1)
        return _Rounded(rounded[:, :, 0, 0].T if layer.op_type == "MatMul" else rounded, scale.ravel(), drift)


def _pair_sizes(weights: Floats) -> Floats:
    """For each two neighbouring input channels of [out,in,H,W], their largest result from inputs of 0 to 1."""
    first, second = weights[:, ::2], weights[:, 1::2]
    return np.asarray(np.max(np.abs([first, second, first + second]), axis=0))


def _quantise_and_back(graph: EditableGraph, tensor: str, scale: np.float32, origin: np.integer) -> list[NodeProto]:
    """The pair of nodes that makes `<tensor>.dequantised`."""
    step = [f"{tensor}.scale", f"{tensor}.zero"]
    graph.constants[step[0]] = np.asarray(scale)
    graph.constants[step[1]] = np.asarray(origin)
    return [
        helper.make_node("QuantizeLinear", [tensor, *step], [f"{tensor}.int8"]),
        helper.make_node("DequantizeLinear", [f"{tensor}.int8", *step], [f"{tensor}.dequantised"]),
    ]


def _exact_in_half(scales: Floats) -> Floats:
    """The scales, rounded up to numbers that FP16 holds exactly. None becomes zero."""
    with np.errstate(over="ignore"):
        nearest = np.asarray(scales).astype(np.float16)
    rounded_up = np.where(nearest < scales, np.nextafter(nearest, np.float16(np.inf)), nearest)
    return rounded_up.astype(np.float32)


def _scale_groups(graph: EditableGraph, layers: set[str], symmetric: bool) -> dict[str, frozenset[str]]:
    """The tensors to quantise, each with the set of those that must share its scale."""
    quantised: set[str] = set()
    # Tensors that an INT8 convolution makes, or that come from such tensors with no other convolution between.
    downstream = {node.output[0] for node in graph.nodes if node.op_type == "Conv" and node.output[0] in layers}
    for node in graph.nodes:
        follows = all(name in downstream or name in graph.constants for name in node.input)
        if follows and node.op_type not in _LEAVING_MAPS:
            downstream.add(node.output[0])
    feeding: set[str] = set()
    for node in reversed(graph.nodes):
        inputs = [name for name in node.input if name not in graph.constants]
        if node.output[0] in layers:
            quantised.add(node.input[0])
        elif node.op_type == "Conv" or node.output[0] not in feeding:
            continue
        elif node.op_type in _MOVING + _READING and downstream.issuperset(inputs):
            # TensorRT fuses an addition into a convolution whose result stays in float, if the other input is INT8.
            fused = None
            if symmetric and node.op_type == "Add":
                fused = next((name for name in inputs if name in layers), None)
            quantised.update(name for name in inputs if name != fused)
            if node.op_type in _MOVING:
                quantised.add(node.output[0])
        feeding.update(inputs)
    groups = {name: frozenset([name]) for name in quantised}
    for node in graph.nodes:
        ends = [*node.input, node.output[0]]
        if node.op_type in _MOVING and quantised.issuperset(ends):
            merged = frozenset().union(*(groups[name] for name in ends))
            groups.update(dict.fromkeys(merged, merged))
    return groups
