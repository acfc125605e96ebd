"""What a graph's activations look like on real patches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import helper

from sentinode.arrays import Floats, Pixels
from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.graphs.reference import reference_session
from sentinode.formats.bundle import INPUT

_STATISTICS = ("Mean", "Min", "Max")
_BATCH = 4


@dataclass(frozen=True)
class Activation:
    """One tensor, summarised for each of its C channels."""

    #: [C] each.
    mean: Floats
    lowest: Floats
    highest: Floats
    #: [N,C], of the magnitudes. A row is a patch or, for a linear layer's input, a batch.
    peaks: Floats

    @property
    def signed(self) -> bool:
        """Whether any value is negative."""
        return bool(self.lowest.min() < 0)


def observe(graph: EditableGraph, tensors: Iterable[str], pixels: Pixels, threads: int) -> dict[str, Activation]:
    """Run the graph on uint8 [N,H,W,3] and describe `tensors`: maps [N,C,H,W], or linear layers' inputs [...,C]."""
    names = list(tensors)
    nodes = list(graph.nodes)
    graph.constants["spatial_axes"] = np.array([2, 3])
    graph.constants["row_axes"] = np.array([1])
    for name in names:
        source, axes = name, "spatial_axes"
        features = _features_read(graph, name)
        if features is not None:
            source, axes = f"{name}.rows", "row_axes"
            nodes.append(helper.make_node("Reshape", [name], [source]))
            graph.set_input(nodes[-1], 1, np.array([1, -1, features]))
        for kind in _STATISTICS:
            nodes.append(helper.make_node(f"Reduce{kind}", [source, axes], [f"{name}.{kind}"], keepdims=0))
    outputs = [f"{name}.{kind}" for name in names for kind in _STATISTICS]
    session = reference_session(graph.model(nodes, also_output=outputs), threads)
    batches = np.array_split(pixels, math.ceil(len(pixels) / _BATCH))
    answers = [session.run(outputs, {INPUT: batch}) for batch in batches]
    values = {output: np.concatenate([answer[index] for answer in answers]) for index, output in enumerate(outputs)}
    return {
        name: Activation(
            mean=values[f"{name}.Mean"].mean(axis=0),
            lowest=values[f"{name}.Min"].min(axis=0),
            highest=values[f"{name}.Max"].max(axis=0),
            peaks=np.maximum(values[f"{name}.Max"], -values[f"{name}.Min"]),
        )
        for name in names
    }


def _features_read(graph: EditableGraph, tensor: str) -> int | None:
    """The size of the tensor's last axis, if a linear layer reads it."""
    for node in graph.consumers[tensor]:
        if node.op_type in ("MatMul", "Gemm") and graph.has_constant_weights(node):
            return int(graph.constants[node.input[1]].shape[1 if attribute(node, "transB") else 0])
    return None
