"""Two ways to round a layer's weights to whole numbers, each so that the errors cancel in its result."""

from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto

from sentinode.arrays import Floats, Pixels
from sentinode.export.graphs.editing import EditableGraph, attribute
from sentinode.export.graphs.reference import reference_session
from sentinode.formats.bundle import INPUT

_BATCH = 32
# A filter's weights are rounded in blocks of at most this many, so that the cost grows only with their number.
_LARGEST_BLOCK = 576
_WINDOWS_A_PATCH = 24
# This share of the mean variance is added to each, since a few hundred patches show the covariances only roughly.
_DAMPING = 0.03


def round_keeping_sums(weights: Floats) -> Floats:
    """Round [out,in,H,W] so that each kernel keeps its sum. It needs no data: neighbouring inputs are alike."""
    kernels = weights.reshape(*weights.shape[:2], -1)
    floors = np.floor(kernels)
    count_to_round_up = np.round((kernels - floors).sum(axis=2, keepdims=True))
    # Sorting twice gives ranks. The weight with the largest fraction has rank 0, and is the first to be rounded up.
    ranks = (floors - kernels).argsort(axis=2).argsort(axis=2)
    return np.reshape(floors + (ranks < count_to_round_up), weights.shape)


def round_compensating(weights: Floats, covariances: Floats, groups: int, largest: int) -> Floats:
    """Round [out,in,H,W] one weight at a time. Those still to come make up for each error, as in GPTQ.

    `covariances` are the [blocks,size,size] of `input_covariances`.
    """
    blocks, size, _ = covariances.shape
    filters = len(weights) // groups
    by_group = np.ascontiguousarray(weights.reshape(groups, filters, -1).transpose(0, 2, 1))
    # In this shape, one step of the loop rounds a weight of every block and filter.
    exact = by_group.reshape(blocks, size, filters)
    shares = _error_shares(covariances)
    rounded = np.empty_like(exact)
    errors = np.empty_like(exact)
    for index in range(size):
        correction = shares[:, index : index + 1, :index] @ errors[:, :index]
        rounded[:, index] = np.round(exact[:, index] + correction[:, 0]).clip(-largest, largest)
        errors[:, index] = exact[:, index] - rounded[:, index]
    return rounded.reshape(groups, -1, filters).transpose(0, 2, 1).reshape(weights.shape)


def _error_shares(covariances: Floats) -> Floats:
    """[blocks,size,size]: row j says how much of each earlier weight's error weight j makes up for."""
    size = covariances.shape[1]
    mean_variances = np.diagonal(covariances, axis1=1, axis2=2).mean(axis=1)
    damped = covariances + (_DAMPING * mean_variances + 1e-12)[:, None, None] * np.eye(size)
    # Cholesky's factor is lower triangular. Reversing both axes, before and after, gives damped = upper @ upper.T.
    upper = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1]
    with_unit_diagonal = upper / np.diagonal(upper, axis1=1, axis2=2)[:, None]
    return np.asarray(with_unit_diagonal.transpose(0, 2, 1).astype(np.float32, order="C"))


def input_covariances(graph: EditableGraph, layers: Collection[str], pixels: Pixels, threads: int) -> dict[str, Floats]:
    """For each layer, the [blocks,size,size] covariances among the values that one filter reads, on uint8 [N,H,W,3]."""
    nodes = [node for node in graph.nodes if node.output[0] in layers]
    tensors = list({node.input[0] for node in nodes})
    session = reference_session(graph.model(also_output=tensors), threads)
    rng = np.random.default_rng(0)
    covariances: dict[str, Floats] = {}
    for start in range(0, len(pixels), _BATCH):
        batch = pixels[start : start + _BATCH]
        values = dict(zip(tensors, session.run(tensors, {INPUT: batch}), strict=True))
        for node in nodes:
            weights = graph.constants[node.input[1]]
            rows = _rows_read(node, weights, values[node.input[0]], _WINDOWS_A_PATCH * len(batch), rng)
            centred = rows - rows.mean(axis=0)
            # [blocks,size,rows]
            blocks = np.ascontiguousarray(centred.reshape(len(rows), -1, _block_size(weights)).transpose(1, 2, 0))
            covariances[node.output[0]] = covariances.get(node.output[0], 0) + blocks @ blocks.transpose(0, 2, 1)
    return covariances


def _block_size(weights: Floats) -> int:
    """How many weights are in a block: those of as many input channels as fit, and divide the filter evenly."""
    if weights.ndim == 2:
        channels = len(weights)
        kernel_size = 1
    else:
        channels = weights.shape[1]
        kernel_size = weights[0, 0].size
    most_channels = max(1, _LARGEST_BLOCK // kernel_size)
    return kernel_size * max(count for count in range(1, most_channels + 1) if channels % count == 0)


def _rows_read(layer: NodeProto, weights: Floats, inputs: Floats, count: int, rng: np.random.Generator) -> Floats:
    """At most `count` of the layer's windows, each as one row in the order of its weights."""
    windows = _windows(layer, weights, inputs)
    grid = windows.shape[:3]
    indices = rng.permutation(np.prod(grid))[:count]
    chosen: Floats = windows[np.unravel_index(indices, grid)]
    return chosen.reshape(len(indices), -1)


def _windows(layer: NodeProto, weights: Floats, inputs: Floats) -> Floats:
    """A view of what the kernel covers at each position: [N,rows,columns,in,kernel height,kernel width]."""
    if layer.op_type == "MatMul":
        return inputs.reshape(-1, 1, 1, len(weights))
    kernel_height, kernel_width = weights.shape[2:]
    top, left, bottom, right = attribute(layer, "pads", (0, 0, 0, 0))
    if attribute(layer, "auto_pad", b"").startswith(b"SAME"):
        top = bottom = kernel_height // 2
        left = right = kernel_width // 2
    padded = np.pad(inputs, ((0, 0), (0, 0), (top, bottom), (left, right)))
    row_gap, column_gap = attribute(layer, "dilations", (1, 1))
    row_step, column_step = attribute(layer, "strides", (1, 1))
    span = (row_gap * (kernel_height - 1) + 1, column_gap * (kernel_width - 1) + 1)
    at_every_pixel = sliding_window_view(padded, span, axis=(2, 3))
    windows = at_every_pixel[:, :, ::row_step, ::column_step, ::row_gap, ::column_gap]
    return windows.transpose(0, 2, 3, 1, 4, 5)
