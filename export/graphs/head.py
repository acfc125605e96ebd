"""Writing the head so that every GPU can run it."""

import numpy as np
import onnx
from onnx import helper

from sentinode.export.graphs.editing import EditableGraph, attribute


def without_gemm_head(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function, with each last linear layer written as a product and a sum.

    The head stays in FP32 in every variant, and TensorRT-RTX has no FP32 Gemm for Turing cards such as the T4.
    """
    graph = EditableGraph(model)
    body = graph.feeding_layers()
    nodes = []
    for node in graph.nodes:
        is_head = node.op_type == "Gemm" and node.output[0] not in body
        if is_head and graph.has_constant_weights(node) and not attribute(node, "transA"):
            nodes += _product_and_sum(graph, node)
        else:
            nodes.append(node)
    return graph.model(nodes)


def _product_and_sum(graph: EditableGraph, gemm: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Nodes that multiply features [N,1,F] by weights [1,classes,F], sum over F and add the bias."""
    result = gemm.output[0]
    weights = graph.constants[gemm.input[1]] * attribute(gemm, "alpha", 1.0)
    if not attribute(gemm, "transB"):
        weights = weights.T
    unsqueeze = helper.make_node("Unsqueeze", [gemm.input[0]], [f"{result}.features"])
    multiply = helper.make_node("Mul", unsqueeze.output, [f"{result}.products"])
    # OpenVINO 2026.5 mixes up a batch's rows if the sum drops the axis itself.
    total = helper.make_node("ReduceSum", multiply.output, [f"{result}.sums"], keepdims=1)
    squeeze = helper.make_node("Squeeze", total.output, [f"{result}.unbiased"])
    add_bias = helper.make_node("Add", squeeze.output, [result])
    graph.set_input(unsqueeze, 1, np.array([1]))
    graph.set_input(multiply, 1, weights[None])
    graph.set_input(total, 1, np.array([2]))
    graph.set_input(squeeze, 1, np.array([2]))
    has_bias = len(gemm.input) > 2 and gemm.input[2]
    bias = graph.constants[gemm.input[2]] if has_bias else np.zeros(len(weights), weights.dtype)
    graph.set_input(add_bias, 1, bias * attribute(gemm, "beta", 1.0))
    return [unsqueeze, multiply, total, squeeze, add_bias]
