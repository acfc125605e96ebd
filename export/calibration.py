"""What a graph's activations look like on real patches."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import helper

from sentinode.arrays import Floats, Pixels
from sentinode.export.editing import EditableGraph
from sentinode.export.reference import reference_session
from sentinode.formats.bundle import INPUT

_STATISTICS = ("Mean", "Min", "Max")


@dataclass(frozen=True)
class Activation:
    """One tensor [N,C,H,W], summarised."""

    #: [C]
    mean: Floats
    #: [N,C], of the magnitudes.
    peaks: Floats
    signed: bool


def observe(graph: EditableGraph, tensors: Iterable[str], pixels: Pixels, threads: int) -> dict[str, Activation]:
    """Run the graph on uint8 [N,H,W,3] and describe `tensors`."""
    names = list(tensors)
    nodes = list(graph.nodes)
    graph.constants["spatial_axes"] = np.array([2, 3])
    for name in names:
        for kind in _STATISTICS:
            nodes.append(helper.make_node(f"Reduce{kind}", [name, "spatial_axes"], [f"{name}.{kind}"], keepdims=0))
    outputs = [f"{name}.{kind}" for name in names for kind in _STATISTICS]
    session = reference_session(graph.model(nodes, also_output=outputs), threads)
    batches = [session.run(outputs, {INPUT: batch}) for batch in np.array_split(pixels, -(-len(pixels) // 4))]
    found = dict(zip(outputs, map(np.concatenate, zip(*batches, strict=True)), strict=True))
    return {
        name: Activation(
            mean=found[f"{name}.Mean"].mean(axis=0),
            peaks=np.maximum(found[f"{name}.Max"], -found[f"{name}.Min"]),
            signed=bool(found[f"{name}.Min"].min() < 0),
        )
        for name in names
    }
