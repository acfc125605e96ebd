"""Rescaling channels, with no change to the result, so that DenseNet's concatenations can hold INT8.

Those tensors have not been through a batch norm yet, and their channels differ too much to share one scale.
Each is divided by its own peak in the convolution that makes it, and multiplied back in the norms that read it.
"""

import numpy as np
import onnx
from onnx import NodeProto

from sentinode.arrays import Floats, Pixels
from sentinode.export.calibration import observe
from sentinode.export.editing import EditableGraph

_COMMUTING = ("Relu", "MaxPool", "AveragePool", "Concat")


def equalise(model: onnx.ModelProto, pixels: Pixels, threads: int) -> onnx.ModelProto:
    """The same function, with every convolution that only batch norms read scaled to a peak of about 1."""
    graph = EditableGraph(model)
    scaled = {
        node.output[0]: _stored(graph, node.output[0])
        for node in graph.nodes
        if node.op_type == "Conv" and graph.has_constant_weights(node) and _only_norms_read(graph, node.output[0])
    }
    if not scaled:
        return model
    observed = observe(graph, scaled.values(), pixels, threads)
    peaks: dict[str, Floats] = {}
    for node in graph.nodes:
        result = node.output[0]
        if result in scaled:
            peak = np.quantile(observed[scaled[result]].peaks, 0.9, axis=0)
            peaks[result] = peak = np.maximum(peak, peak.max() * 1e-3) + 1e-12
            graph.set_input(node, 2, graph.bias_of(node) / peak)
            graph.set_input(node, 1, graph.constants[node.input[1]] / peak[:, None, None, None])
        elif node.op_type in _COMMUTING and peaks.keys() & set(node.input):
            if not peaks.keys() >= set(node.input):
                # Rescaled channels would be joined to others, whose norms could not tell them apart.
                return model
            peaks[result] = np.concatenate([peaks[name] for name in node.input])
        elif node.op_type == "BatchNormalization" and node.input[0] in peaks:
            _scale_back(graph, node, peaks[node.input[0]])
    return graph.model()


def _only_norms_read(graph: EditableGraph, tensor: str) -> bool:
    return all(
        node.op_type == "BatchNormalization" or (node.op_type in _COMMUTING and _only_norms_read(graph, node.output[0]))
        for node in graph.consumers[tensor]
    )


def _stored(graph: EditableGraph, tensor: str) -> str:
    """The form in which a convolution's result is kept: after any activation and pooling."""
    readers = graph.consumers[tensor]
    passes_on = len(readers) == 1 and readers[0].op_type in ("Relu", "MaxPool", "AveragePool")
    return _stored(graph, readers[0].output[0]) if passes_on else tensor


def _scale_back(graph: EditableGraph, norm: NodeProto, peak: Floats) -> None:
    gain, _, mean, _ = (graph.constants[name] for name in norm.input[1:5])
    graph.set_input(norm, 1, gain * peak)
    graph.set_input(norm, 3, mean / peak)
