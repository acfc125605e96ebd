"""ONNX graphs of any size. One protobuf file holds 2 GB, so a larger graph's weights go in a file beside it."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

import onnx
import onnx_ir
from onnx import TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from sentinode.errors import InputError
from sentinode.formats.bundle import EXTERNAL_DATA

MAX_FILE_BYTES = 2 * 10**9
#: Larger constants are weights, whose values decide no shape.
MOST_SHAPE_VALUES = 64


def save_graph(model: onnx.ModelProto, path: Path) -> None:
    """Write `model` as one file if it fits, and otherwise with external data."""
    if sum(map(_bytes_in, model.graph.initializer)) <= MAX_FILE_BYTES:
        path.write_bytes(model.SerializeToString())
    else:
        # `onnx.save` would take the weights out of `model`.
        onnx_ir.save(onnx_ir.from_proto(model), path, external_data=path.name + EXTERNAL_DATA)


def _bytes_in(tensor: TensorProto) -> int:
    return int(math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


@contextmanager
def as_file(model: onnx.ModelProto) -> Iterator[Path]:
    """The graph in a temporary folder of its own. Runtimes take a large one in no other way."""
    with tempfile.TemporaryDirectory(prefix="sentinode-") as folder:
        path = Path(folder) / "model.onnx"
        save_graph(model, path)
        yield path


def load_graph(path: Path) -> onnx.ModelProto:
    """The graph with its weights. Unlike `onnx.load` it follows links, of which the hub's cache is made."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    in_nodes = [attribute.t for node in model.graph.node for attribute in node.attribute]
    for tensor in filter(uses_external_data, [*model.graph.initializer, *in_nodes]):
        tensor.raw_data = _external_bytes(tensor, path)
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


def _external_bytes(tensor: TensorProto, graph: Path) -> bytes:
    place = ExternalDataInfo(tensor)
    name = PurePath(place.location)
    is_inside = not name.is_absolute() and ".." not in name.parts
    start = place.offset or 0
    length = _bytes_in(tensor)
    # Where the graph is a link, its weights lie beside the real file or else beside the link.
    for file in (graph.resolve().parent / name, graph.parent / name):
        if is_inside and file.is_file() and file.stat().st_size >= start + length:
            with file.open("rb") as data:
                data.seek(start)
                return data.read(length)
    raise InputError(f"{graph} keeps its weights in another file, {name}, which must lie whole beside it.")


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that takes its weights as inputs. ONNX's own tools serialise what they get, and need no weights."""
    graph = model.graph
    weights = weights_of(model)
    names = {tensor.name for tensor in weights}
    inputs = [tensor for tensor in graph.input if tensor.name not in names]
    inputs += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in weights]
    constants = [tensor for tensor in graph.initializer if tensor.name not in names]
    light = helper.make_graph(graph.node, graph.name, inputs, graph.output, constants)
    return helper.make_model(
        light, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )


def weights_of(model: onnx.ModelProto) -> list[TensorProto]:
    """The constants that `without_weights` leaves out."""
    return [tensor for tensor in model.graph.initializer if math.prod(tensor.dims) > MOST_SHAPE_VALUES]


def tensor_types(model: onnx.ModelProto, *, strict: bool = False) -> dict[str, onnx.TypeProto]:
    """The inferred type and shape of each input, weight and result. With `strict`, a contradiction is an error."""
    graph = onnx.shape_inference.infer_shapes(without_weights(model), check_type=strict, strict_mode=strict).graph
    return {tensor.name: tensor.type for tensor in (*graph.input, *graph.value_info, *graph.output)}
