"""Looking up and editing the nodes and constants of an ONNX graph.

The edits are no shorter with onnx-ir, and converting to it and back takes twice as long for DenseNet's 617 nodes.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

_LAYERS = ("Conv", "Gemm", "MatMul")


class EditableGraph:
    """An editable copy of a model. The lookups describe it as it was when copied."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.nodes = [NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
        self.constants: dict[str, NDArray[Any]] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)

    def set_input(self, node: NodeProto, index: int, value: NDArray[Any]) -> None:
        """Give `node` a constant of its own, since the exporter shares equal ones among nodes."""
        name = f"{node.output[0]}.input{index}"
        self.constants[name] = value
        node.input.extend([""] * (index + 1 - len(node.input)))
        node.input[index] = name

    def has_constant_weights(self, layer: NodeProto) -> bool:
        """Whether all of a node's inputs but its first are stored in the graph."""
        return all(name in self.constants for name in layer.input[1:] if name)

    def bias_of(self, convolution: NodeProto) -> NDArray[Any]:
        """Its bias, which is zero where it has none."""
        filters = len(self.constants[convolution.input[1]])
        if len(convolution.input) > 2 and convolution.input[2]:
            return self.constants[convolution.input[2]]
        return np.zeros(filters, np.float32)

    def feeding_layers(self) -> set[str]:
        """The tensors from which a later convolution or matrix product is computed."""
        feeding: set[str] = set()
        for node in reversed(self.nodes):
            if node.op_type in _LAYERS or feeding.intersection(node.output):
                feeding.update(node.input)
        return feeding

    def model(self, nodes: Iterable[NodeProto] | None = None, also_output: Iterable[str] = ()) -> onnx.ModelProto:
        """The model with `nodes`, less whatever no output needs."""
        source = self._model.graph
        outputs = [*source.output, *map(helper.make_empty_tensor_value_info, also_output)]
        needed = {output.name for output in outputs}
        kept = []
        for node in reversed(self.nodes if nodes is None else list(nodes)):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(node.input)
        graph = helper.make_graph(kept[::-1], source.name, list(source.input), outputs)
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        # The weights come last, since each helper copies what it is given.
        for name, value in self.constants.items():
            if name in needed:
                model.graph.initializer.add().CopyFrom(numpy_helper.from_array(value, name))
        return model


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """A node's attribute."""
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)
