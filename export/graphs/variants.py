"""Making each variant of the FP32 graph, and putting it through the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from sentinode.arrays import Floats, Pixels
from sentinode.data import PatchSet
from sentinode.errors import check_choice
from sentinode.export.graphs.half import to_half
from sentinode.export.graphs.head import without_gemm_head
from sentinode.export.graphs.onnx_files import tensor_types
from sentinode.export.graphs.reference import GRAPH_ERRORS, Reference, first_line, in_chunks
from sentinode.export.int8.search import Int8Search
from sentinode.formats.bundle import Variant
from sentinode.gate import MAX_FP32_LOGIT_ERROR, Gate
from sentinode.progress import Progress

#: Each precision's variants.
VARIANTS = {"fp32": ("fp32",), "fp16": ("fp16",), "int8": ("int8", "int8-symmetric")}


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


@dataclass(frozen=True)
class Outcome:
    """A variant that passed the gate, or why none did."""

    passed: Passed | None = None
    failure: str = ""


@dataclass(frozen=True)
class _Attempt:
    """A graph to try, the way to run it here, and how many of its layers INT8 has left in float."""

    model: onnx.ModelProto
    run: Reference
    float_layers: int = 0


class Variants:
    """Makes the variants of one graph. What is learned for one INT8 variant serves the other."""

    def __init__(
        self, model: onnx.ModelProto, calibration: Pixels, probes: Pixels, threads: int, progress: Progress
    ) -> None:
        self._model = model
        self._probes = probes
        self._threads = threads
        self._progress = progress
        self._fp32_model = without_gemm_head(model)
        self._fp32 = Reference(self._fp32_model, threads)
        self._fp32_probes = self._fp32(probes)
        self._int8 = Int8Search(model, self._fp32, calibration, threads, progress)

    def make(self, name: str, gate: Gate, patches: PatchSet) -> Outcome:
        """The variant `name`, judged on `patches`."""
        outcome = Outcome(failure="the network has no convolutions or linear layers before its head")
        try:
            for attempt in self._attempts(name):
                outcome = self._judge(name, attempt, gate, patches)
                if outcome.passed:
                    break
        except GRAPH_ERRORS as error:
            # A graph of another maker's may hold an operator that has no form in this precision.
            return Outcome(failure=f"its graph cannot be made or run: {first_line(error).removesuffix('.')}")
        return outcome

    def _judge(self, name: str, attempt: _Attempt, gate: Gate, patches: PatchSet) -> Outcome:
        logits = in_chunks(attempt.run, patches, f"Gating {name}", self._progress)
        judgement = gate.judge(logits, exact=name == "fp32")
        if judgement.failure or judgement.figures is None:
            return Outcome(failure=str(judgement.failure))
        answers = attempt.run(self._probes)
        if not np.isfinite(answers).all():
            return Outcome(failure="its output is not finite for the probes")
        variant = Variant(
            gate=judgement.figures,
            probe_logits=answers.tolist(),
            probe_tolerance=self._tolerance(name, answers),
            float_layers=attempt.float_layers,
        )
        return Outcome(Passed(attempt.model, variant))

    def _tolerance(self, name: str, answers: Floats) -> float:
        """Two right engines round differently, by about as much as the variant differs from FP32."""
        size = max(1.0, float(np.abs(answers).max()))
        if name == "fp32":
            return MAX_FP32_LOGIT_ERROR * size
        return 3 * float(np.abs(answers - self._fp32_probes).max()) + 0.02 * size

    def _attempts(self, name: str) -> Iterator[_Attempt]:
        """Graphs to try, fastest first."""
        if name == "fp32":
            yield _Attempt(self._fp32_model, self._fp32)
        elif name == "fp16":
            yield self._in_half(self._model)
        else:
            for model, float_layers in self._int8.graphs(symmetric=name == "int8-symmetric"):
                if name == "int8-symmetric":
                    # What INT8 leaves in float would get no tensor cores in FP32.
                    yield self._in_half(model, float_layers)
                else:
                    yield _Attempt(model, Reference(model, self._threads, for_cpu_int8=True), float_layers)

    def _in_half(self, model: onnx.ModelProto, float_layers: int = 0) -> _Attempt:
        """The graph with FP16 for its floats, run by emulation."""
        model = without_gemm_head(model)
        half = to_half(model)
        # Only the emulation runs here, so the graph's own types are checked.
        tensor_types(half, strict=True)
        return _Attempt(half, Reference(to_half(model, emulated=True), self._threads), float_layers)
