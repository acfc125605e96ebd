"""Freeing a graph that was exported for one batch size.

The exporter has written that size into the targets of reshapes and resizes, and into constants such as a class token.
To find the batch's axis in each tensor, shapes are inferred again for a batch of twice the size: the axis that grows is
the batch's. Each node that names the size is rewritten as that inference reaches it.
"""

import math

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper

from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.graphs.onnx_files import MOST_SHAPE_VALUES, tensor_types

# Which input of a Resize holds its target's sizes.
_RESIZE_SIZES = 3


def with_free_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """The graph for any batch size. `model` has fixed shapes and folded constants. Check the result by running it."""
    return _Rewriter(model).rewritten()


def _shape(tensor: TypeProto) -> list[int]:
    return [dimension.dim_value for dimension in tensor.tensor_type.shape.dim]


def _is_resize_to_sizes(node: NodeProto) -> bool:
    """The other kind of resize is by factors, which suit any batch."""
    return node.op_type == "Resize" and len(node.input) > _RESIZE_SIZES and bool(node.input[_RESIZE_SIZES])


class _Rewriter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = EditableGraph(model)
        self._opset = model.opset_import[0].version
        #: Each tensor's shape at the exported batch size.
        self._exported = {name: _shape(tensor) for name, tensor in tensor_types(model).items()}
        #: Each tensor's type and shape at twice that size.
        self._doubled: dict[str, TypeProto] = {}
        #: Attention merges axes: [tokens,batch,C] becomes [tokens*batch,C]. For such a tensor this holds `tokens`,
        #: the size that precedes the batch inside its axis, so that the batch is found again when the axis is split.
        self._merged_before: dict[str, int] = {}
        self._input = model.graph.input[0].name
        self._batch = self._exported[self._input][0]
        self._double(self._input, axis=0)

    def rewritten(self) -> onnx.ModelProto:
        nodes = []
        for node in self._graph.nodes:
            if node.op_type in ("Reshape", "Squeeze"):
                self._free_reshape(node)
            elif _is_resize_to_sizes(node):
                nodes += self._free_resize(node)
            elif node.op_type == "Concat":
                nodes += self._free_concat(node)
            else:
                self._infer(node)
            nodes.append(node)
        return self._graph.model(nodes)

    def _double(self, tensor: str, axis: int | None) -> None:
        """Record that the tensor has its batch on `axis`, or on none."""
        shape = list(self._exported[tensor])
        if axis is not None:
            shape[axis] *= 2
        self._doubled[tensor] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)

    def _batch_axis(self, tensor: str) -> int | None:
        if tensor in self._graph.constants:
            return None
        pairs = zip(self._exported[tensor], _shape(self._doubled[tensor]), strict=True)
        for axis, (single, double) in enumerate(pairs):
            if single != double:
                return axis
        return None

    def _infer(self, node: NodeProto) -> None:
        """Infer the doubled types of the node's results."""
        types = {}
        values = {}
        for name in filter(None, node.input):
            constant = self._graph.constants.get(name)
            if constant is None:
                types[name] = self._doubled[name]
                continue
            types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(constant.dtype), constant.shape)
            if constant.size <= MOST_SHAPE_VALUES:
                values[name] = numpy_helper.from_array(constant, name)
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        self._doubled |= onnx.shape_inference.infer_node_outputs(schema, node, types, values)
        merged_before = max(self._merged_before.get(name, 1) for name in node.input)
        self._merged_before |= dict.fromkeys(node.output, merged_before)

    def _free_reshape(self, node: NodeProto) -> None:
        """Put -1 at the batch's axis of the target. A squeeze becomes a reshape, as it may drop a batch of one."""
        source = node.input[0]
        result = node.output[0]
        if not self._exported[result]:
            # One logit, squeezed to a bare number, gets its batch's axis back.
            self._exported[result] = [1]
        target = list(self._exported[result])
        source_axis = self._batch_axis(source)
        target_axis = None
        if source_axis is not None:
            # A reshape keeps the values' order, so the sizes before the batch have the same product on both sides.
            before_batch = math.prod(self._exported[source][:source_axis]) * self._merged_before.get(source, 1)
            target_axis = self._axis_after(before_batch, target)
            self._merged_before[result] = before_batch // math.prod(target[:target_axis])
            target[target_axis] = -1
        self._double(result, target_axis)
        node.op_type = "Reshape"
        node.ClearField("attribute")
        self._graph.set_input(node, 1, np.array(target, np.int64))

    def _axis_after(self, before_batch: int, shape: list[int]) -> int:
        """The batch's axis in `shape`, where the sizes that precede the batch multiply to `before_batch`."""
        preceding = [math.prod(shape[:axis]) for axis in range(len(shape))]
        for axis, size in enumerate(shape):
            if size == self._batch and preceding[axis] == before_batch:
                return axis
        # The batch is merged with another axis, and that is never the features' at the end.
        merged = [axis for axis in range(len(shape) - 1) if preceding[axis] <= before_batch]
        return merged[-1] if merged else 0

    def _free_resize(self, node: NodeProto) -> list[NodeProto]:
        """Returns the nodes that make its target's sizes. A resize of named axes leaves the batch alone already."""
        if attribute(node, "axes") is not None:
            self._infer(node)
            return []
        self._double(node.output[0], axis=0)
        sizes = self._shape_with_batch(f"{node.output[0]}.sizes", self._exported[node.output[0]], 0)
        node.input[_RESIZE_SIZES] = sizes[-1].output[0]
        return sizes

    def _free_concat(self, node: NodeProto) -> list[NodeProto]:
        """Returns the nodes that repeat each of its constants, such as a class token, for every patch."""
        axes = [self._batch_axis(name) for name in node.input]
        axis = next((axis for axis in axes if axis is not None), None)
        has_constant = any(name in self._graph.constants for name in node.input)
        if axis is None or not has_constant:
            self._infer(node)
            return []
        self._double(node.output[0], axis)
        nodes = []
        for index, name in enumerate(node.input):
            if name not in self._graph.constants:
                continue
            for_one = self._graph.constants[name].take([0], axis)
            repeated = f"{node.output[0]}.repeated{index}"
            nodes += self._shape_with_batch(f"{repeated}.shape", list(for_one.shape), axis)
            expand = helper.make_node("Expand", ["", nodes[-1].output[0]], [repeated])
            self._graph.set_input(expand, 0, for_one)
            nodes.append(expand)
            node.input[index] = repeated
        return nodes

    def _shape_with_batch(self, name: str, shape: list[int], axis: int) -> list[NodeProto]:
        """Nodes that make `shape`, with the batch's size at `axis`."""
        batch = helper.make_node("Shape", [self._input], [f"{name}.batch"], start=0, end=1)
        joined = helper.make_node("Concat", [], [name], axis=0)
        if axis:
            self._graph.set_input(joined, 0, np.array(shape[:axis], np.int64))
        joined.input.append(batch.output[0])
        self._graph.set_input(joined, len(joined.input), np.array(shape[axis + 1 :], np.int64))
        return [batch, joined]
