"""Making each variant of the FP32 graph, and putting it through the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from sentinode.arrays import Floats, Pixels
from sentinode.data import PatchSet
from sentinode.errors import check_choice
from sentinode.export.editing import EditableGraph
from sentinode.export.half import to_half
from sentinode.export.head import without_gemm_head
from sentinode.export.int8 import Quantiser, quantisable_layers
from sentinode.export.reference import Reference
from sentinode.formats.bundle import Variant
from sentinode.gate import MAX_FP32_LOGIT_ERROR, Gate
from sentinode.progress import Progress
from sentinode.scores import probabilities

#: Each precision's variants.
VARIANTS = {"fp32": ("fp32",), "fp16": ("fp16",), "int8": ("int8", "int8-symmetric")}
_CHUNK = 256
# The share of calibration patches whose strongest activation a scale must cover.
_COVERAGES = (0.9, 0.97, 0.995)
_LAYER_GROUPS = 12
_GROUPS_IN_FLOAT = (1, 2, 4, 6)


def variant_names(precisions: Sequence[str]) -> list[str]:
    """The variants of FP32 and of `precisions`."""
    for precision in precisions:
        check_choice("precision", precision, VARIANTS)
    return [name for precision in VARIANTS if precision in ("fp32", *precisions) for name in VARIANTS[precision]]


@dataclass(frozen=True)
class Passed:
    """A graph that passed the gate."""

    model: onnx.ModelProto
    variant: Variant


class Variants:
    """Each method gives a variant that passed, or the reason why none did."""

    def __init__(
        self, model: onnx.ModelProto, calibration: Pixels, probes: Pixels, threads: int, progress: Progress
    ) -> None:
        self._model, self._calibration, self._probes = model, calibration, probes
        self._threads, self._progress = threads, progress
        self._fp32_model = without_gemm_head(model)
        self._fp32 = Reference(self._fp32_model, threads)
        self._fp32_probes = self._fp32(probes)

    def make(self, name: str, gate: Gate, patches: PatchSet) -> Passed | str:
        """The variant `name`, judged on `patches`."""
        if name in VARIANTS["int8"] and not quantisable_layers(EditableGraph(self._model)):
            return "the network has no convolutions, and only those are quantised"
        failure = ""
        for model, run, float_layers in self._attempts(name):
            parts = []
            for start in range(0, len(patches), _CHUNK):
                parts.append(run(patches[start : start + _CHUNK].pixels()))
                self._progress.update(f"Gating {name}", min(start + _CHUNK, len(patches)), len(patches))
            judgement = gate.judge(np.concatenate(parts), exact=name == "fp32")
            if judgement.failure or judgement.figures is None:
                failure = str(judgement.failure)
                continue
            answers = run(self._probes)
            if not np.isfinite(answers).all():
                failure = "its output is not finite for the probes"
                continue
            tolerance = self._tolerance(name, answers)
            variant = Variant(
                gate=judgement.figures,
                probe_logits=answers.tolist(),
                probe_tolerance=tolerance,
                float_layers=float_layers,
            )
            return Passed(model, variant)
        return failure

    def _tolerance(self, name: str, answers: Floats) -> float:
        """Two right engines round differently, by about as much as the variant differs from FP32."""
        size = max(1.0, float(np.abs(answers).max()))
        if name == "fp32":
            return MAX_FP32_LOGIT_ERROR * size
        return 3 * float(np.abs(answers - self._fp32_probes).max()) + 0.02 * size

    def _attempts(self, name: str) -> Iterator[tuple[onnx.ModelProto, Reference, int]]:
        """Graphs to try, fastest first, each with the way to run it and its count of layers left in float."""
        if name == "fp32":
            yield self._fp32_model, self._fp32, 0
        elif name == "fp16":
            yield *self._in_half(self._model), 0
        else:
            for groups in (0, *_GROUPS_IN_FLOAT):
                in_float = [layer for group in (self._by_harm[:groups] if groups else []) for layer in group]
                if len(in_float) > len(self._quantiser.layers) * 0.6:
                    return
                symmetric = name == "int8-symmetric"
                model = self._quantiser.quantise(symmetric=symmetric, coverage=self._coverage, in_float=in_float)
                if symmetric:
                    # What INT8 leaves in float would get no tensor cores in FP32.
                    yield *self._in_half(model), len(in_float)
                else:
                    yield model, Reference(model, self._threads, for_cpu_int8=True), len(in_float)

    def _in_half(self, model: onnx.ModelProto) -> tuple[onnx.ModelProto, Reference]:
        """The graph with FP16 for its floats, and its emulation."""
        model = without_gemm_head(model)
        return to_half(model), Reference(to_half(model, emulated=True), self._threads)

    @cached_property
    def _quantiser(self) -> Quantiser:
        return Quantiser(self._model, self._calibration, self._threads)

    @cached_property
    def _wanted(self) -> Floats:
        return probabilities(self._fp32(self._calibration))

    def _harm(self, coverage: float, in_float: list[str]) -> float:
        """How far quantising moves the calibration patches' probabilities. The gate's patches have no say."""
        model = self._quantiser.quantise(symmetric=False, coverage=coverage, in_float=in_float)
        found = Reference(model, self._threads, for_cpu_int8=True)(self._calibration)
        return float(np.square(probabilities(found) - self._wanted).mean())

    @cached_property
    def _coverage(self) -> float:
        return min(_COVERAGES, key=lambda coverage: self._harm(coverage, []))

    @cached_property
    def _by_harm(self) -> list[list[str]]:
        """Runs of layers, first the one whose staying in float helps most."""
        self._progress.note("INT8 missed the gate. Looking for the layers that must stay in float.")
        layers = self._quantiser.layers
        groups = [group.tolist() for group in np.array_split(layers, min(_LAYER_GROUPS, len(layers)))]
        return sorted(groups, key=lambda group: self._harm(self._coverage, group))
