"""The FP16 graph, and its emulation for a machine that cannot compute in FP16."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from sentinode.export.wiring import Wiring, attribute


def to_half(model: onnx.ModelProto, *, emulated: bool = False) -> onnx.ModelProto:
    """FP16 up to the last convolution's activations. Pooling and the head stay in FP32.

    `emulated` gives a graph that computes in FP32 and rounds every weight and result as FP16 would.
    """
    wiring = Wiring(model)
    heads = _head_nodes(wiring)
    halved: set[str] = set()
    nodes: list[NodeProto] = []

    def cast(source: str, target: str, to: int) -> None:
        nodes.append(helper.make_node("Cast", [source], [target], to=to))

    for node in wiring.nodes:
        starts = node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT and not halved
        if node.output[0] in heads or node.op_type == "Shape" or not (starts or halved.intersection(node.input)):
            for index, name in enumerate(node.input):
                if name in halved and not emulated and node.op_type != "Shape":
                    node.input[index] = f"{node.output[0]}.float{index}"
                    cast(name, node.input[index], TensorProto.FLOAT)
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            if name in wiring.constants and wiring.constants[name].dtype == np.float32:
                with np.errstate(over="ignore"):
                    rounded = wiring.constants[name].astype(np.float16)
                wiring.set_input(node, index, rounded.astype(np.float32) if emulated else rounded)
        result = node.output[0]
        halved.add(result)
        nodes.append(node)
        if emulated:
            node.output[0] = f"{result}.exact"
            cast(node.output[0], f"{result}.half", TensorProto.FLOAT16)
            cast(f"{result}.half", result, TensorProto.FLOAT)
        elif starts:
            node.attribute[[found.name for found in node.attribute].index("to")].i = TensorProto.FLOAT16
    return wiring.model(nodes)


def _head_nodes(wiring: Wiring) -> set[str]:
    """The outputs of the last pooling of each member, and of all that follows it."""
    before_convolution: set[str] = set()
    for node in reversed(wiring.nodes):
        if node.op_type == "Conv" or node.output[0] in before_convolution:
            before_convolution.update(node.input)
    heads: set[str] = set()
    for node in wiring.nodes:
        pools = node.op_type in ("ReduceMean", "AveragePool") and node.output[0] not in before_convolution
        if pools or heads.intersection(node.input):
            heads.update(node.output)
    return heads
