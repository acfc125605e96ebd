"""A classifier that was made elsewhere: reading it, learning what it takes and gives, and running it as it is."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, ValueInfoProto
from torch.nn import functional

from sentinode.arrays import Floats, Pixels
from sentinode.errors import InputError, some
from sentinode.export.graphs.editing import attribute
from sentinode.export.graphs.from_networks import traced
from sentinode.export.graphs.onnx_files import load_graph
from sentinode.export.graphs.reference import GRAPH_ERRORS, first_line, reference_session
from sentinode.formats.imported import Preprocessing
from sentinode.images import PatchShape
from sentinode.settings import Setting
from sentinode.system.ordered import in_order

_BATCH = 8
_ONLY_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_FINAL_ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
_FULL_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
# A mean of probabilities may be rounded this far past 0 or 1.
_ROUNDING = 1e-5
_QUANTISING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model in `path`, with any weights that lie in a file beside it."""
    if not path.is_file():
        raise InputError(f"{path} is a folder. Name an ONNX file." if path.is_dir() else f"{path} does not exist.")
    not_onnx = InputError(
        f"{path} is not an ONNX model, or is cut short. Export the model to ONNX or, for PyTorch, "
        "give the network itself to sentinode.export.import_model."
    )
    # No protobuf file is larger, so this one need not be read.
    if path.stat().st_size >= 2**31:
        raise not_onnx
    try:
        model = load_graph(path)
    except (DecodeError, ValueError, KeyError):
        raise not_onnx from None
    if not model.graph.node or not model.graph.output:
        raise not_onnx
    return model


def module_to_onnx(module: torch.nn.Module, height: int, width: int) -> onnx.ModelProto:
    """The graph of a network that takes float [N,3,H,W], in evaluation mode. The network itself is left as it is."""
    name = type(module).__name__
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    network = copy.deepcopy(module).cpu().float().eval()
    example = torch.zeros(2, 3, height, width)
    try:
        with torch.no_grad():
            network(example)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"{name} does not take float images of shape {list(example.shape)}: {first_line(error)} "
            f"If it was trained on resized patches, give their side with {Setting('resize_px')}."
        ) from None
    try:
        return traced(network, example, torch.export.Dim.AUTO)
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"PyTorch cannot export {name} to ONNX: {first_line(error.__cause__ or error)}") from error


@dataclass(frozen=True)
class ImageInput:
    """The tensor in which a model takes its images."""

    name: str
    #: None where the model takes any number.
    batch: int | None
    channels: int
    height: int
    width: int
    channels_last: bool

    @property
    def patch_dimensions(self) -> tuple[int, int, int]:
        """The tensor's shape, after the batch."""
        if self.channels_last:
            return self.height, self.width, self.channels
        return self.channels, self.height, self.width

    def of(self, pixels: Pixels, preprocessing: Preprocessing) -> Floats:
        """The input for uint8 [N,H,W,3], made as a training script would make it."""
        images = torch.from_numpy(pixels / np.float32(255)).permute(0, 3, 1, 2)
        if preprocessing.resize_px:
            images = functional.interpolate(images, (self.height, self.width), mode="bilinear")
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (preprocessing.mean, preprocessing.std))
        images = (images - mean) / std
        if preprocessing.bgr:
            images = images.flip(1)
        images = images[:, : self.channels]
        if self.channels_last:
            images = images.permute(0, 2, 3, 1)
        return np.ascontiguousarray(images.numpy())


class ForeignModel:
    """A graph cut down to one image input, and one output from before any last softmax or sigmoid."""

    def __init__(
        self, model: onnx.ModelProto, name: str, shape: PatchShape, resize_px: int | None, classes: int, threads: int
    ) -> None:
        self.name = name
        self._threads = threads
        _check_full_precision(model, name)
        self.input = _image_input(model, name, shape, resize_px)
        output = _output_with_scores(model, name, classes)
        #: The operator that was cut from the end, if any.
        self.activation, result = _before_activation(model, output)
        self.model = _with_only_output(model, result)
        blank = np.zeros((self.input.batch or 1, *self.input.patch_dimensions), np.float32)
        try:
            self._session = reference_session(self.model, 1)
            [answer] = self._session.run(None, {self.input.name: blank})
        except GRAPH_ERRORS as error:
            raise InputError(
                f"ONNX Runtime cannot run {name} on images of shape {list(blank.shape)}: {first_line(error)} "
                f"If it was trained on resized patches, give their side with {Setting('resize_px')}."
            ) from None
        #: How many numbers it gives for each patch.
        self.width = int(answer.size // len(blank))
        self._check_answer(answer, classes)
        if self.input.batch is not None:
            self._batch = self.input.batch
        else:
            self._batch = _BATCH if self._takes_batches() else 1

    def _check_answer(self, answer: Floats, classes: int) -> None:
        if answer.dtype != np.float32:
            raise InputError(f"{self.name} gives {answer.dtype}, not scores. Export it with float32 logits as output.")
        if self.width not in _widths_for(classes):
            raise InputError(
                f"{self.name} gives {self.width:,} numbers for each patch, and the data has {classes} classes. "
                "Import a classifier of those classes."
            )
        if self.activation == "Sigmoid" and self.width > 2:
            raise InputError(
                f"{self.name} ends in a sigmoid for each class, and a bundle's classes exclude each other."
            )

    def _takes_batches(self) -> bool:
        """Whether it scores each patch of a batch as it would alone. Some graphs only claim to."""
        images = np.random.default_rng(0).random((2, *self.input.patch_dimensions), np.float32)
        alone = np.concatenate([self._run(images[:1]), self._run(images[1:])])
        try:
            return bool(np.allclose(self._run(images), alone, rtol=1e-4, atol=1e-4))
        except GRAPH_ERRORS:
            return False

    def stays_in_unit_range(self, outputs: Floats) -> bool:
        """Whether its `outputs` lie from 0 to 1, and stay there for wild inputs, as a timid logit would not."""
        rng = np.random.default_rng(0)
        shape = (self._batch, *self.input.patch_dimensions)
        wild = [self._run(scale * rng.random(shape, np.float32)) for scale in (-1000, -10, 10, 1000)]
        values = np.concatenate([outputs, *wild])
        return not np.any((values < -_ROUNDING) | (values > 1 + _ROUNDING))

    def _run(self, images: Floats) -> Floats:
        [answer] = self._session.run(None, {self.input.name: images})
        return np.reshape(answer, (len(images), self.width))

    def outputs(self, pixels: Pixels, preprocessing: Preprocessing) -> Floats:
        """[N,width] for uint8 [N,H,W,3]."""

        def score(start: int) -> Floats:
            batch = pixels[start : start + self._batch]
            filled = np.resize(batch, (self.input.batch or len(batch), *batch.shape[1:]))
            return self._run(self.input.of(filled, preprocessing))[: len(batch)]

        return np.concatenate(list(in_order(score, range(0, len(pixels), self._batch), self._threads)))


def _widths_for(classes: int) -> tuple[int, ...]:
    return (1, 2) if classes == 2 else (classes,)


def _dimensions(tensor: ValueInfoProto) -> list[int | None]:
    """None stands for one that is left open."""
    return [each.dim_value if each.dim_value > 0 else None for each in tensor.type.tensor_type.shape.dim]


def _check_full_precision(model: onnx.ModelProto, name: str) -> None:
    is_quantised = any(node.op_type in _QUANTISING for node in model.graph.node)
    has_halves = any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer)
    if is_quantised or has_halves:
        raise InputError(
            f"{name} is already in FP16 or INT8. Import the FP32 model: those are made from it, and gated."
        )


def _image_input(model: onnx.ModelProto, name: str, shape: PatchShape, resize_px: int | None) -> ImageInput:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [tensor for tensor in model.graph.input if tensor.name not in weights]
    if len(inputs) != 1:
        listed = some(tensor.name for tensor in inputs)
        raise InputError(f"{name} has {len(inputs)} inputs ({listed}). Export it with the image as its only input.")
    [tensor] = inputs
    dimensions = _dimensions(tensor)
    if tensor.type.tensor_type.elem_type != TensorProto.FLOAT:
        kind = TensorProto.DataType.Name(tensor.type.tensor_type.elem_type).lower()
        raise InputError(f"{name} takes {kind}. Export it with a float32 input.")
    if len(dimensions) != 4:
        raise InputError(f"{name} takes {len(dimensions)} dimensions, not images as [N,C,H,W] or [N,H,W,C].")

    batch, second, third, last = dimensions
    channels_last = last in (1, 3) and second not in (1, 3)
    channels, height, width = (last, second, third) if channels_last else (second, third, last)
    channels = channels or 3
    if channels != 3 and not (channels == 1 and shape.grey):
        raise InputError(f"{name} takes {channels}-channel images, and the data's patches are {shape}.")
    given_height, given_width = (resize_px, resize_px) if resize_px else (shape.height, shape.width)
    if (height or given_height, width or given_width) != (given_height, given_width):
        raise InputError(
            f"{name} takes images of {width} x {height} px, not {given_width} x {given_height}. If it was trained on "
            f"these patches resized, give {Setting('resize_px', height)}. Otherwise name data with patches of its size."
        )
    return ImageInput(tensor.name, batch, channels, given_height, given_width, channels_last)


def _output_with_scores(model: onnx.ModelProto, name: str, classes: int) -> str:
    """The only output or, where there are features or labels too, the only one that can hold the classes' scores."""
    outputs = list(model.graph.output)
    if len(outputs) == 1:
        return str(outputs[0].name)
    fitting = [
        output.name
        for output in outputs
        if output.type.tensor_type.elem_type == TensorProto.FLOAT
        and np.prod([size or 0 for size in _dimensions(output)[1:]]) in _widths_for(classes)
    ]
    # Logits and their softmax are one answer.
    if len({_before_activation(model, output)[1] for output in fitting}) != 1:
        raise InputError(
            f"{name} has {len(outputs)} outputs ({some(output.name for output in outputs)}), and it is unclear which "
            "holds the scores. Export it with its logits as the only output."
        )
    return str(fitting[0])


def _before_activation(model: onnx.ModelProto, tensor: str) -> tuple[str | None, str]:
    """The softmax or sigmoid that makes `tensor`, if one does, and the logits before it and any reshaping."""
    makers = {node.output[0]: node for node in model.graph.node}
    activation = None
    # Each node is passed once, so a damaged graph with a cycle ends too.
    while tensor in makers:
        node = makers.pop(tensor)
        if node.op_type in _FINAL_ACTIVATIONS and activation is None:
            activation = node.op_type
        elif node.op_type not in _ONLY_RESHAPING and not _is_cast_to_float(node):
            break
        tensor = node.input[0]
    return activation, tensor


def _is_cast_to_float(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and attribute(node, "to") in _FULL_FLOATS


def _with_only_output(model: onnx.ModelProto, tensor: str) -> onnx.ModelProto:
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    del cut.graph.output[:]
    cut.graph.output.append(onnx.helper.make_empty_tensor_value_info(tensor))
    return cut
