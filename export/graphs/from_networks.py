"""From trained networks to one FP32 ONNX graph, with views, members and temperature inside it."""

import logging
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from sentinode.formats.bundle import INPUT, OUTPUT
from sentinode.images import PatchShape
from sentinode.train.networks.network import Ensemble, Network

OPSET = 20


class _Dense(nn.Module):
    """An unpadded network whose pooling slides, so that a larger input gives a row for each window."""

    def __init__(self, network: Network, temperature: float, example: Tensor) -> None:
        super().__init__()
        self.network = network
        self.temperature = temperature
        self.window = network.feature_maps(example).shape[2:]
        self.unread_rows = self._unread(example, axis=1)
        self.unread_columns = self._unread(example, axis=2)

    def _unread(self, patch: Tensor, axis: int) -> int:
        """How many of a patch's last rows or columns the strides never reach."""
        size = patch.shape[axis]
        for unread in range(size - 1):
            try:
                maps = self.network.feature_maps(patch.narrow(axis, 0, size - unread - 1))
            except RuntimeError:  # The patch has become smaller than a kernel.
                return unread
            if maps.shape[2:] != self.window:
                return unread
        return size - 1

    def forward(self, image: Tensor) -> Tensor:
        # Left in, a region's unread margin could give a row for a window that reaches past its edge.
        image = image.float()
        if self.unread_rows:
            image = image[:, : -self.unread_rows]
        if self.unread_columns:
            image = image[:, :, : -self.unread_columns]
        pooled = functional.avg_pool2d(self.network.feature_maps(image), self.window, stride=1)
        logits: Tensor = self.network.head(pooled.permute(0, 2, 3, 1).reshape(-1, pooled.shape[1]))
        return logits / self.temperature


def multiply_adds(ensemble: Ensemble, shape: PatchShape) -> int:
    """The work of scoring one patch."""
    device = next(ensemble.parameters()).device
    with FlopCounterMode(display=False) as counter:
        ensemble(torch.zeros((1, shape.height, shape.width, 3), device=device))
    return int(counter.get_total_flops()) // 2


def to_onnx(ensemble: Ensemble, shape: PatchShape, *, dense: bool) -> onnx.ModelProto:
    """The graph of `ensemble`. With `dense`, its height and width are left open too."""
    example = torch.zeros((2, shape.height, shape.width, 3), dtype=torch.uint8)
    ensemble.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    module: nn.Module = ensemble
    if dense:
        [network] = ensemble.members
        assert isinstance(network, Network)
        module = _Dense(network, ensemble.temperature, example).eval()
    model = traced(module, example, torch.export.Dim("batch"), input_names=[INPUT], output_names=[OUTPUT])
    graph = model.graph
    batch, height, width, _ = graph.input[0].type.tensor_type.shape.dim
    rows, _ = graph.output[0].type.tensor_type.shape.dim
    batch.dim_param = "batch"
    rows.dim_param = "windows" if dense else "batch"
    if dense:
        height.dim_param = "height"
        width.dim_param = "width"
    return model


def traced(module: nn.Module, example: Tensor, batch: Any, **names: Any) -> onnx.ModelProto:
    """The graph of any network, with `batch` as its input's first dimension."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module, (example,), dynamic_shapes=({0: batch},), opset_version=OPSET, dynamo=True, verbose=False, **names
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    del graph.value_info[:]
    # The exporter records source lines and local paths.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model
