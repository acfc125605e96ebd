"""The FP16 graph, and its emulation for a machine that cannot compute in FP16."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.graphs.onnx_files import tensor_types

# After the last layer, one of these begins the head. A head with no pooling begins with its product's Unsqueeze.
_BEGINS_HEAD = ("ReduceMean", "AveragePool", "GlobalAveragePool", "Unsqueeze")
# Their later inputs are coordinates, which ONNX wants in FP32.
_ONLY_FIRST_INPUT = ("Resize",)


def to_half(model: onnx.ModelProto, *, emulated: bool = False) -> onnx.ModelProto:
    """FP16 up to the last layer's activations, INT8's scales included. Pooling and the head stay in FP32.

    `emulated` gives a graph that computes in FP32 and rounds every weight and result as FP16 would.
    """
    graph = EditableGraph(model)
    floats = _float_tensors(model)
    head = _head_tensors(graph) | {output.name for output in model.graph.output}
    halved: set[str] = set()
    nodes: list[NodeProto] = []
    for node in graph.nodes:
        is_cast = node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT
        computes_floats = is_cast or bool(floats.intersection(node.input))
        in_half = computes_floats and node.output[0] not in head
        if node.op_type == "Shape" or (node.op_type == "Cast" and not is_cast):
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            is_coordinates = index > 0 and node.op_type in _ONLY_FIRST_INPUT
            wants_half = in_half and not is_coordinates
            if name not in floats or wants_half == (name in halved):
                continue
            if name in graph.constants:
                with np.errstate(over="ignore"):
                    rounded = graph.constants[name].astype(np.float16)
                graph.set_input(node, index, rounded.astype(np.float32) if emulated else rounded)
            elif not emulated:
                node.input[index] = f"{node.output[0]}.cast{index}"
                nodes.append(_cast(name, node.input[index], TensorProto.FLOAT16 if wants_half else TensorProto.FLOAT))
        nodes.append(node)
        if not in_half:
            continue
        halved.update(floats.intersection(node.output))
        if emulated:
            nodes += _round_results(node, floats)
        elif is_cast:
            node.CopyFrom(_cast(node.input[0], node.output[0], TensorProto.FLOAT16))
    return graph.model(nodes)


def _cast(source: str, target: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], to=to)


def _round_results(node: NodeProto, floats: set[str]) -> list[NodeProto]:
    """Rename the node's float results, and return the casts that bring them back through FP16."""
    casts = []
    for index, result in enumerate(node.output):
        if result in floats:
            node.output[index] = f"{result}.exact"
            casts.append(_cast(f"{result}.exact", f"{result}.half", TensorProto.FLOAT16))
            casts.append(_cast(f"{result}.half", result, TensorProto.FLOAT))
    return casts


def _float_tensors(model: onnx.ModelProto) -> set[str]:
    """The names of the FP32 constants and results."""
    constants = {tensor.name for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT}
    types = tensor_types(model)
    return constants | {name for name in types if types[name].tensor_type.elem_type == TensorProto.FLOAT}


def _head_tensors(graph: EditableGraph) -> set[str]:
    """The result of the last pooling of each member, and of all that follows it."""
    body = graph.feeding_layers()
    head: set[str] = set()
    for node in graph.nodes:
        begins = node.op_type in _BEGINS_HEAD and node.output[0] not in body
        if begins or head.intersection(node.input):
            head.update(node.output)
    return head
