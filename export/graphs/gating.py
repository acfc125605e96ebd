"""From one FP32 graph to the graphs of a bundle: every variant is made, and those that pass the gate are kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.data import PatchSet
from sentinode.data.synthetic import draw_patch
from sentinode.errors import SentinodeError
from sentinode.export.graphs.onnx_files import load_graph
from sentinode.export.graphs.reference import Reference, in_chunks
from sentinode.export.graphs.variants import Outcome, Passed, Variants
from sentinode.formats.bundle import Bundle, Variant, graph_file
from sentinode.formats.data import DataFacts
from sentinode.gate import Gate
from sentinode.progress import SILENT, Progress
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import describe

_DESCRIBED_PATCHES = 4096
_CALIBRATION_PATCHES = 256
_PARITY_PATCHES = 256
_PROBES = 16


@dataclass(frozen=True)
class Graphs:
    """The variants that passed, why the others did not, and the probes that their engines are checked on."""

    passed: dict[str, Passed]
    left_out: dict[str, str]
    probes: Pixels

    @classmethod
    def of(cls, bundle: Bundle) -> "Graphs":
        """The graphs that a bundle holds."""
        passed = {
            name: Passed(load_graph(bundle.folder / graph_file(name)), variant)
            for name, variant in bundle.manifest.variants.items()
        }
        return cls(passed, bundle.manifest.left_out, bundle.probes())

    @property
    def variants(self) -> dict[str, Variant]:
        """What a manifest records of those that passed."""
        return {name: passed.variant for name, passed in self.passed.items()}

    @property
    def fastest(self) -> str:
        """The variant that a CPU would serve."""
        return "int8" if "int8" in self.passed else "fp32"

    def scorer(self, name: str, threads: int) -> Reference:
        """A variant, as a function from pixels to logits."""
        return Reference(self.passed[name].model, threads, for_cpu_int8=name == "int8")


def gate_graphs(
    model: onnx.ModelProto,
    names: Sequence[str],
    *,
    facts: DataFacts,
    threshold: float,
    calibrate_on: PatchSet,
    judge_on: PatchSet,
    logits: Floats,
    threads: int,
    progress: Progress,
) -> Graphs:
    """Make the variants `names` of `model`. Each is held to `logits`, the right answers for the patches `judge_on`."""
    probes = _probes(facts)
    variants = Variants(model, _calibration_patches(calibrate_on), probes, threads, progress)
    passed = {}
    left_out = {}
    for name in names:
        count = _PARITY_PATCHES if name == "fp32" else len(judge_on)
        rows = _evenly_spaced(len(judge_on), count)
        gate = Gate(logits[rows], judge_on.truth[rows], facts.positive, threshold)
        obstacle = "drawn patches cannot judge it" if facts.synthetic else gate.cannot_judge()
        if name == "fp32" or obstacle is None:
            outcome = variants.make(name, gate, judge_on[rows])
        else:
            outcome = Outcome(failure=obstacle)
        if outcome.passed:
            passed[name] = outcome.passed
            progress.note(f"{name} passed the gate.")
        elif name == "fp32":
            raise SentinodeError(f"The FP32 graph does not match the model that it was made from: {outcome.failure}.")
        else:
            left_out[name] = outcome.failure
            progress.note(f"{name} is left out: {outcome.failure}.")
    return Graphs(passed, left_out, probes)


def _calibration_patches(patches: PatchSet) -> Pixels:
    """Patches that run evenly from the bluest stain to the reddest."""
    pool = patches.sample(_DESCRIBED_PATCHES)
    appearance = Appearance(*in_chunks(describe, pool, "Describing", SILENT).T)
    by_hue = np.argsort(appearance.red_hue - appearance.blue_hue)
    chosen = np.sort(by_hue[_evenly_spaced(len(pool), _CALIBRATION_PATCHES)])
    return pool[chosen].pixels()


def _evenly_spaced(total: int, count: int) -> Ints:
    """At most `count` rows of `total`, from the first to the last."""
    return np.unique(np.linspace(0, total - 1, count).astype(np.int64))


def _probes(facts: DataFacts) -> Pixels:
    rng = np.random.default_rng(0)
    drawn = np.stack([draw_patch(rng, bool(index % 2), facts.height, facts.width) for index in range(_PROBES)])
    return np.repeat(drawn[..., 1:2], 3, axis=3) if facts.grey else drawn
