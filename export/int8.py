"""INT8 graphs: where the quantise and dequantise pairs go, and with which scales.

Tensors stay in INT8 from one convolution to the next, through pooling, additions and concatenations.
The head stays in float.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import NodeProto, helper

from sentinode.arrays import Floats, Pixels
from sentinode.export.calibration import observe
from sentinode.export.equalise import equalise
from sentinode.export.wiring import Wiring, attribute

# These only move values, so their inputs and output share one scale.
_MOVING = ("MaxPool", "Concat")
_READING = ("Add", "AveragePool", "BatchNormalization")
# Without VNNI, x86 adds two products in 16 bits. At this size no input can make them saturate: 2 x 255 x 64 < 2^15.
_LARGEST_CPU_WEIGHT = 64


class Quantiser:
    """Calibrates once, then writes any number of INT8 versions of a graph."""

    def __init__(self, model: onnx.ModelProto, pixels: Pixels, threads: int) -> None:
        self._model = equalise(model, pixels, threads)
        wiring = Wiring(self._model)
        #: The convolutions, named by their outputs, from first to last.
        self.layers = [node.output[0] for node in wiring.nodes if node.op_type == "Conv"]
        self._observed = observe(wiring, _scale_groups(wiring, set(self.layers), symmetric=False), pixels, threads)

    def quantise(self, *, symmetric: bool, coverage: float, in_float: Collection[str] = ()) -> onnx.ModelProto:
        """TensorRT needs `symmetric` activations. A CPU gains a bit from unsigned ones after a ReLU."""
        wiring = Wiring(self._model)
        layers = set(self.layers) - set(in_float)
        groups = _scale_groups(wiring, layers, symmetric)
        steps: dict[frozenset[str], tuple[np.float32, np.integer]] = {}
        for group in set(groups.values()):
            members = [self._observed[name] for name in group]
            signed = symmetric or any(member.signed for member in members)
            # OpenVINO crashes on DenseNet if signed tensors are stored as unsigned with a zero point.
            origin = np.int8(0) if signed else np.uint8(0)
            limit = np.quantile(np.max([member.peaks.max(axis=1) for member in members], axis=0), coverage)
            steps[group] = np.float32(max(limit, 1e-6) / (127 if signed else 255)), origin
        nodes: list[NodeProto] = []
        for node in wiring.nodes:
            if node.output[0] in layers:
                nodes.append(self._quantise_weights(wiring, node, 127 if symmetric else _LARGEST_CPU_WEIGHT))
            for index, name in enumerate(node.input):
                if name in groups and (node.op_type != "Conv" or node.output[0] in layers):
                    node.input[index] = f"{name}.dequantised"
            nodes.append(node)
            if (name := node.output[0]) in groups:
                scale, zero = f"{name}.scale", f"{name}.zero"
                wiring.constants[scale], wiring.constants[zero] = map(np.asarray, steps[groups[name]])
                nodes.append(helper.make_node("QuantizeLinear", [name, scale, zero], [f"{name}.int8"]))
                nodes.append(
                    helper.make_node("DequantizeLinear", [f"{name}.int8", scale, zero], [f"{name}.dequantised"])
                )
        return wiring.model(nodes)

    def _quantise_weights(self, wiring: Wiring, layer: NodeProto, largest: int) -> NodeProto:
        """One scale for each filter. The bias stays in float, and takes up the mean of the rounding error."""
        weights = wiring.constants[layer.input[1]]
        scale = np.maximum(np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / largest, 1e-12).astype(np.float32)
        rounded = _round_kernels(weights / scale).clip(-largest, largest).astype(np.int8)
        groups = attribute(layer, "group", 1)
        mean_input = np.repeat(self._observed[layer.input[0]].mean.reshape(groups, -1), len(weights) // groups, axis=0)
        drift = ((rounded * scale - weights).sum(axis=(2, 3)) * mean_input).sum(axis=1)
        wiring.set_input(layer, 2, (wiring.bias_of(layer) - drift).astype(np.float32))
        layer.input[1] = f"{layer.output[0]}.weights"
        node = helper.make_node("DequantizeLinear", [], [layer.input[1]], axis=0)
        for index, value in enumerate((rounded, scale.ravel(), np.zeros(len(weights), np.int8))):
            wiring.set_input(node, index, value)
        return node


def _round_kernels(weights: Floats) -> Floats:
    """Round [out,in,H,W] so that each kernel keeps its sum. Neighbouring inputs are alike, so the errors cancel."""
    kernels = weights.reshape(*weights.shape[:2], -1)
    floors = np.floor(kernels)
    rounded_up = np.round((kernels - floors).sum(axis=2, keepdims=True))
    nearness = (floors - kernels).argsort(axis=2).argsort(axis=2)
    return np.reshape(floors + (nearness < rounded_up), weights.shape)


def _scale_groups(wiring: Wiring, layers: set[str], symmetric: bool) -> dict[str, frozenset[str]]:
    """The tensors to quantise, each with the set of those that must share its scale."""
    quantised: set[str] = set()
    # Tensors that an INT8 convolution makes, or that come from such tensors with no other convolution between.
    downstream = set(layers)
    for node in wiring.nodes:
        if node.op_type != "Conv" and all(name in downstream or name in wiring.constants for name in node.input):
            downstream.add(node.output[0])
    feeding: set[str] = set()
    for node in reversed(wiring.nodes):
        inputs = [name for name in node.input if name not in wiring.constants]
        if node.output[0] in layers:
            quantised.add(node.input[0])
        elif node.op_type == "Conv" or node.output[0] not in feeding:
            continue
        elif node.op_type in _MOVING + _READING and downstream.issuperset(inputs):
            # TensorRT fuses an addition into the convolution before it only if that branch stays in float.
            fused = symmetric and node.op_type == "Add"
            quantised.update(name for name in inputs if not (fused and name in layers))
            if node.op_type in _MOVING:
                quantised.add(node.output[0])
        feeding.update(inputs)
    groups = {name: frozenset([name]) for name in quantised}
    for node in wiring.nodes:
        if node.op_type in _MOVING and quantised.issuperset(ends := [*node.input, node.output[0]]):
            merged = frozenset().union(*(groups[name] for name in ends))
            groups.update(dict.fromkeys(merged, merged))
    return groups
