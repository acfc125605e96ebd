"""Which INT8 graphs to put before the gate, and in which order. Only the calibration patches have a say."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from sentinode.arrays import Floats, Pixels
from sentinode.export.graphs.editing import EditableGraph
from sentinode.export.graphs.reference import Reference
from sentinode.export.int8.quantising import Quantiser
from sentinode.export.int8.smoothing import quantisable_layers
from sentinode.formats.bundle import OUTPUT
from sentinode.logits import probabilities
from sentinode.progress import Progress

# The share of calibration patches whose strongest activation a scale must cover.
_COVERAGES = (0.9, 0.97, 0.995)
_LAYER_GROUPS = 12
_GROUPS_IN_FLOAT = (1, 2, 4, 6)
_MOST_SHARE_IN_FLOAT = 0.6


class Int8Search:
    """A graph that is quick to make, then a careful one, then that with more and more layers in float."""

    def __init__(
        self, model: onnx.ModelProto, fp32: Reference, calibration: Pixels, threads: int, progress: Progress
    ) -> None:
        self._model = model
        self._fp32 = fp32
        self._calibration = calibration
        self._threads = threads
        self._progress = progress

    def graphs(self, *, symmetric: bool) -> Iterator[tuple[onnx.ModelProto, int]]:
        """Each graph, with its count of layers in float."""
        if not quantisable_layers(EditableGraph(self._model)):
            return
        quantiser, coverage = self._quick
        yield quantiser.quantise(symmetric=symmetric, coverage=coverage), 0

        quantiser, coverage = self._careful
        yield self._centred(quantiser.quantise(symmetric=symmetric, coverage=coverage), symmetric), 0

        for groups in _GROUPS_IN_FLOAT:
            in_float = [layer for group in self._by_harm[:groups] for layer in group]
            if len(in_float) > len(quantiser.layers) * _MOST_SHARE_IN_FLOAT:
                return
            model = quantiser.quantise(symmetric=symmetric, coverage=coverage, in_float=in_float)
            yield self._centred(model, symmetric), len(in_float)

    @cached_property
    def _quick(self) -> tuple[Quantiser, float]:
        return self._with_best_coverage(Quantiser(self._model, self._calibration, self._threads))

    @cached_property
    def _careful(self) -> tuple[Quantiser, float]:
        self._progress.note("INT8 missed the gate. Quantising with more care.")
        return self._with_best_coverage(Quantiser(self._model, self._calibration, self._threads, careful=True))

    @cached_property
    def _by_harm(self) -> list[list[str]]:
        """Runs of layers, first the one whose staying in float helps most."""
        self._progress.note("INT8 missed the gate again. Looking for the layers that must stay in float.")
        quantiser, coverage = self._careful
        groups = np.array_split(quantiser.layers, min(_LAYER_GROUPS, len(quantiser.layers)))
        return sorted((group.tolist() for group in groups), key=lambda group: self._harm(quantiser, coverage, group))

    @cached_property
    def _wanted(self) -> Floats:
        return self._fp32(self._calibration)

    def _with_best_coverage(self, quantiser: Quantiser) -> tuple[Quantiser, float]:
        return quantiser, min(_COVERAGES, key=lambda coverage: self._harm(quantiser, coverage, []))

    def _harm(self, quantiser: Quantiser, coverage: float, in_float: list[str]) -> float:
        """How far quantising moves the calibration patches' probabilities."""
        model = quantiser.quantise(symmetric=False, coverage=coverage, in_float=in_float)
        logits = Reference(model, self._threads, for_cpu_int8=True)(self._calibration)
        return float(np.square(probabilities(logits) - probabilities(self._wanted)).mean())

    def _centred(self, model: onnx.ModelProto, symmetric: bool) -> onnx.ModelProto:
        """The graph, less the usual error of its logits. A shift of them all would move decisions one way."""
        logits = Reference(model, self._threads, for_cpu_int8=not symmetric)(self._calibration)
        graph = EditableGraph(model)
        last = next(node for node in graph.nodes if OUTPUT in node.output)
        last.output[0] = f"{OUTPUT}.uncentred"
        graph.constants[f"{OUTPUT}.offsets"] = np.median(self._wanted - logits, axis=0)
        centre = helper.make_node("Add", [last.output[0], f"{OUTPUT}.offsets"], [OUTPUT])
        return graph.model([*graph.nodes, centre])
