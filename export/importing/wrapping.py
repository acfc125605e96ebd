"""From a foreign graph to a bundle's FP32 graph: uint8 patches in, a logit for each class out, and any batch size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import NodeProto, TensorProto, helper, version_converter

from sentinode.arrays import Floats, Pixels
from sentinode.errors import InputError, some
from sentinode.export.graphs.editing import EditableGraph
from sentinode.export.graphs.from_networks import OPSET
from sentinode.export.graphs.onnx_files import as_file, load_graph, weights_of, without_weights
from sentinode.export.graphs.reference import GRAPH_ERRORS, Reference, first_line, reference_session
from sentinode.export.importing.batching import with_free_batch
from sentinode.export.importing.foreign import ForeignModel, ImageInput
from sentinode.formats.bundle import INPUT, OUTPUT
from sentinode.formats.imported import Preprocessing
from sentinode.gate import is_exact
from sentinode.images import PatchShape

_IR_VERSION = 10
_CONTROL_FLOW = ("If", "Loop", "Scan")
# A shape that could not be inferred shows as a failed look-up.
_REWRITING_ERRORS: tuple[type[Exception], ...] = (*GRAPH_ERRORS, LookupError)
# Near 0 and 1, float32 leaves a probability so few digits that two runtimes would disagree on its logarithm.
# So the classes share this much more, which keeps the scores' order and moves none by more than this.
_PROBABILITY_MARGIN = 1e-4


@dataclass(frozen=True)
class Readout:
    """How a model's outputs become logits: each class's is one of the outputs, times a factor."""

    columns: Sequence[int]
    factors: Sequence[float]
    #: The outputs are probabilities, such as an ensemble's mean, so their logarithm is taken first.
    #: A lone probability is that of column 1, and column 0 is the rest.
    of_probabilities: bool = False

    @property
    def margin(self) -> np.float32:
        """What is added to each probability."""
        return np.float32(_PROBABILITY_MARGIN / len(self.columns))

    def __call__(self, outputs: Floats) -> Floats:
        if self.of_probabilities:
            shares = np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
            outputs = np.log(np.maximum(shares, 0) + self.margin)
        return outputs[:, self.columns] * np.array(self.factors, np.float32)


def bundle_graph(
    foreign: ForeignModel, preprocessing: Preprocessing, readout: Readout, shape: PatchShape, pixels: Pixels
) -> onnx.ModelProto:
    """The graph for a bundle. It is checked against the model as it came, on a batch of a few `pixels`."""
    expected = readout(foreign.outputs(pixels, preprocessing))
    cause = "its score for a patch depends on the rest of the batch, or on chance"
    try:
        for network in _networks_for_any_batch(foreign):
            model = _wrapped(network, foreign, preprocessing, readout, shape)
            if _gives(model, pixels, expected):
                return model
    except _REWRITING_ERRORS as error:
        cause = first_line(error).removesuffix(".")
    raise InputError(
        f"{foreign.name} could not be made to score a batch of any size: {cause}. "
        f"Export it again in evaluation mode, with a dynamic batch and opset {OPSET}."
    )


def _gives(model: onnx.ModelProto, pixels: Pixels, expected: Floats) -> bool:
    try:
        logits = Reference(model, 1)(pixels)
    except GRAPH_ERRORS:
        return False
    return logits.shape == expected.shape and is_exact(logits, expected)


def _networks_for_any_batch(foreign: ForeignModel) -> Iterator[onnx.ModelProto]:
    """Most graphs only need their input declared anew. The others have their batch's size written into them."""
    model = _at_our_opset(foreign.model)
    with suppress(*GRAPH_ERRORS):
        yield _simplified(model, foreign, batch="batch")
    yield with_free_batch(_simplified(model, foreign, batch=foreign.input.batch or 1))


def _at_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no opset older than ours, and no shapes but its input's."""
    converted = without_weights(model)
    converted.ir_version = max(converted.ir_version, _IR_VERSION)
    converted = onnx.inliner.inline_local_functions(converted) if converted.functions else converted
    if _standard_opset(converted).version < OPSET:
        converted = version_converter.convert_version(converted, OPSET)
    del converted.graph.value_info[:]
    converted.graph.output[0].ClearField("type")
    converted.graph.initializer.extend(weights_of(model))
    return converted


def _standard_opset(model: onnx.ModelProto) -> onnx.OperatorSetIdProto:
    standard: onnx.OperatorSetIdProto = next(opset for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    return standard


def _simplified(model: onnx.ModelProto, foreign: ForeignModel, batch: int | str) -> onnx.ModelProto:
    """With constants folded, and batch norms merged into their layers. The basic level keeps to standard operators."""
    del model.graph.input[:]
    dimensions = (batch, *foreign.input.patch_dimensions)
    model.graph.input.append(helper.make_tensor_value_info(foreign.input.name, TensorProto.FLOAT, dimensions))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "simplified.data")
    with as_file(model) as path:
        simplified_path = path.with_name("simplified.onnx")
        options.optimized_model_filepath = str(simplified_path)
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        simplified = load_graph(simplified_path)
    unusable = {
        node.op_type
        for node in simplified.graph.node
        if node.domain not in ("", "ai.onnx") or node.op_type in _CONTROL_FLOW
    }
    if unusable:
        raise InputError(
            f"{foreign.name} uses {some(sorted(unusable))}, and a bundle takes only ONNX's standard operators, with no "
            "branches or loops. Import the model as it was exported, before any runtime optimised it."
        )
    del simplified.graph.value_info[:]
    opset = helper.make_opsetid("", _standard_opset(simplified).version)
    del simplified.opset_import[:]
    simplified.opset_import.append(opset)
    return simplified


class _Chain:
    """Nodes in a row, each of which works on the result of the one before."""

    def __init__(self, graph: EditableGraph, source: str, prefix: str) -> None:
        self._graph = graph
        self._source = source
        self._prefix = prefix
        self.nodes: list[NodeProto] = []

    def add(self, operator: str, *constants: Any, **attributes: Any) -> None:
        """None stands for an input that is left out."""
        source = self.nodes[-1].output[0] if self.nodes else self._source
        node = helper.make_node(operator, [source], [f"{self._prefix}.{len(self.nodes)}"], **attributes)
        for index, constant in enumerate(constants, start=1):
            if constant is not None:
                self._graph.set_input(node, index, np.asarray(constant))
        self.nodes.append(node)

    def ending_in(self, name: str) -> list[NodeProto]:
        self.nodes[-1].output[0] = name
        return self.nodes


def _wrapped(
    model: onnx.ModelProto, foreign: ForeignModel, preprocessing: Preprocessing, readout: Readout, shape: PatchShape
) -> onnx.ModelProto:
    """The network between its preprocessing and its readout. `model` may be gigabytes, so it is edited in place."""
    _give_plain_names(model.graph)
    network_input = model.graph.input[0].name
    network_output = model.graph.output[0].name
    image = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ("batch", shape.height, shape.width, 3))
    model.graph.input[0].CopyFrom(image)
    logits = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ("batch", len(readout.columns)))
    model.graph.output[0].CopyFrom(logits)
    graph = EditableGraph(model)
    before = _preprocessing_nodes(graph, foreign.input, preprocessing).ending_in(network_input)
    after = _readout_nodes(graph, network_output, foreign.width, readout).ending_in(OUTPUT)
    nodes = [*before, *graph.nodes, *after]
    for node in nodes:
        node.name = node.output[0]
    return graph.model(nodes)


def _give_plain_names(graph: onnx.GraphProto) -> None:
    """Number the tensors, and drop the source lines and paths that exporters record."""
    graph.name = "imported"
    names = {"": ""}

    def numbered(name: str) -> str:
        return names.setdefault(name, f"tensor{len(names)}")

    tensors: list[Any] = [*graph.input, *graph.initializer, *graph.output]
    for tensor in tensors:
        tensor.name = numbered(tensor.name)
    for node in graph.node:
        node.input[:] = [numbered(name) for name in node.input]
        node.output[:] = [numbered(name) for name in node.output]
        for field in ("metadata_props", "doc_string", "domain"):
            node.ClearField(field)


def _preprocessing_nodes(graph: EditableGraph, image: ImageInput, preprocessing: Preprocessing) -> _Chain:
    order = [2, 1, 0] if preprocessing.bgr else [0, 1, 2]
    channels = order[: image.channels]
    mean = np.array(preprocessing.mean)[channels].reshape(1, -1, 1, 1)
    std = np.array(preprocessing.std)[channels].reshape(1, -1, 1, 1)
    chain = _Chain(graph, INPUT, "preprocessing")
    # TensorRT takes uint8 only into a cast, so that comes first.
    chain.add("Cast", to=TensorProto.FLOAT)
    chain.add("Transpose", perm=(0, 3, 1, 2))
    if channels != [0, 1, 2]:
        chain.add("Gather", np.array(channels, np.int64), axis=1)
    if preprocessing.resize_px:
        chain.add("Resize", None, None, np.array([image.height, image.width], np.int64), axes=(2, 3), mode="linear")
    chain.add("Mul", (1 / (255 * std)).astype(np.float32))
    chain.add("Add", (-mean / std).astype(np.float32))
    if image.channels_last:
        chain.add("Transpose", perm=(0, 2, 3, 1))
    return chain


def _readout_nodes(graph: EditableGraph, outputs: str, width: int, readout: Readout) -> _Chain:
    chain = _Chain(graph, outputs, "readout")
    chain.add("Reshape", np.array([-1, width], np.int64))
    if readout.of_probabilities:
        if width == 1:
            chain.add("Mul", np.array([[-1, 1]], np.float32))
            chain.add("Add", np.array([[1, 0]], np.float32))
            width = 2
        chain.add("Max", np.float32(0))
        chain.add("Add", readout.margin)
        chain.add("Log")
    if list(readout.columns) != list(range(width)):
        chain.add("Gather", np.array(readout.columns, np.int64), axis=1)
    if set(readout.factors) != {1}:
        chain.add("Mul", np.array([readout.factors], np.float32))
    return chain


def graph_multiply_adds(model: onnx.ModelProto, patch: Pixels) -> int:
    """The work of scoring one patch, uint8 [H,W,3], in the graph's convolutions and matrix products."""
    graph = EditableGraph(model)
    layers = [node for node in graph.nodes if node.op_type in ("Conv", "Gemm", "MatMul")]
    tensors = list({name for node in layers for name in (*node.input[:2], node.output[0])} - graph.constants.keys())
    session = reference_session(graph.model(also_output=tensors), 1)
    values = graph.constants | dict(zip(tensors, session.run(tensors, {INPUT: patch[None]}), strict=True))
    work = 0
    for node in layers:
        inputs, weights = (values[name] for name in node.input[:2])
        for_each_result = math.prod(weights.shape[1:]) if node.op_type == "Conv" else inputs.shape[-1]
        work += values[node.output[0]].size * for_each_result
    return max(1, work)
