"""The models that `adapt` chooses among: how each is cross-validated, and how the chosen one is made."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sentinode.arrays import Floats, Ints
from sentinode.data import PatchSet
from sentinode.export.adapting.from_patches.comparison import HeldOut
from sentinode.export.fitting import Calibration, fit_calibration
from sentinode.export.graphs.from_networks import to_onnx
from sentinode.export.graphs.gating import Graphs, gate_graphs
from sentinode.formats.bundle import OUTPUT, Manifest
from sentinode.progress import Progress
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import Checkpoint
from sentinode.train.networks.network import Ensemble, scoring_network
from sentinode.train.runs.tuning import fine_tune, with_offsets


@dataclass(frozen=True)
class NewModel:
    """A new FP32 graph, what it must answer for the site's patches, and the weights that it was made from, if any."""

    graph: onnx.ModelProto
    logits: Floats
    checkpoints: Sequence[Checkpoint]

    def gated(
        self, variants: Sequence[str], manifest: Manifest, patches: PatchSet, threads: int, progress: Progress
    ) -> Graphs:
        """Its graphs in those variants that agree with it on the site's patches."""
        return gate_graphs(
            self.graph,
            variants,
            facts=manifest.data,
            threshold=manifest.threshold,
            calibrate_on=patches,
            judge_on=patches,
            logits=self.logits,
            threads=threads,
            progress=progress,
        )


def recalibrated_by_fold(raw: Floats, labels: Ints, folds: Sequence[Ints]) -> HeldOut:
    """Each fold's logits, with the calibration that the other folds call for."""
    calibrated = np.empty_like(raw)
    for fold in folds:
        others = np.setdiff1d(np.arange(len(labels)), fold)
        calibrated[fold] = fit_calibration(raw[others], labels[others])(raw[fold])
    return HeldOut(raw, calibrated)


def fine_tuned_by_fold(
    manifest: Manifest,
    checkpoints: Sequence[Checkpoint],
    patches: PatchSet,
    folds: Sequence[Ints],
    hardware: Hardware,
    progress: Progress,
) -> HeldOut | None:
    """Each fold's logits from networks that were fine-tuned on the other folds, unless training diverged."""
    raw = np.empty((len(patches), len(manifest.data.classes)), np.float32)
    for done, fold in enumerate(folds):
        progress.update("Cross-validating", done, len(folds))
        others = patches[np.setdiff1d(np.arange(len(patches)), fold)]
        tuned = [fine_tune(checkpoint, others, hardware) for checkpoint in checkpoints]
        ensemble = _ensemble(tuned, manifest.views, manifest.temperature, hardware)
        [logits] = hardware.logits([ensemble], patches[fold])
        raw[fold] = logits
    progress.update("Cross-validating", len(folds), len(folds))
    return recalibrated_by_fold(raw, patches.truth, folds) if np.isfinite(raw).all() else None


def from_weights(
    manifest: Manifest,
    checkpoints: Sequence[Checkpoint],
    calibration: Calibration,
    patches: PatchSet,
    hardware: Hardware,
) -> NewModel:
    """The checkpoints' graph, with `calibration` on top of the manifest's. Its offsets go into the weights."""
    temperature = manifest.temperature * calibration.temperature
    checkpoints = [with_offsets(checkpoint, calibration.offsets * temperature) for checkpoint in checkpoints]
    hardware = hardware.exact()
    ensemble = _ensemble(checkpoints, manifest.views, temperature, hardware)
    [logits] = hardware.logits([ensemble], patches)
    graph = to_onnx(ensemble, manifest.data.shape, dense=manifest.dense_stride is not None)
    return NewModel(graph, logits, checkpoints)


def from_graph(model: onnx.ModelProto, calibration: Calibration, logits: Floats) -> NewModel:
    """A graph that answers `logits`, with `calibration` added to its end. It needs no weights."""
    calibrated = onnx.ModelProto()
    calibrated.CopyFrom(model)
    graph = calibrated.graph
    # A bundle may be recalibrated again, so the new names must differ from the last time's.
    raw, divisor, scaled, offsets = (f"{name}_{len(graph.node)}" for name in ("raw", "divisor", "scaled", "offsets"))
    last = next(node for node in graph.node if OUTPUT in node.output)
    last.output[0] = raw
    graph.initializer.append(numpy_helper.from_array(np.array(calibration.temperature, np.float32), divisor))
    graph.initializer.append(numpy_helper.from_array(calibration.offsets.astype(np.float32), offsets))
    graph.node.append(helper.make_node("Div", [raw, divisor], [scaled], scaled))
    graph.node.append(helper.make_node("Add", [scaled, offsets], [OUTPUT], f"add_{offsets}"))
    return NewModel(calibrated, calibration(logits), ())


def _ensemble(checkpoints: Sequence[Checkpoint], views: int, temperature: float, hardware: Hardware) -> Ensemble:
    ensemble = Ensemble([scoring_network(checkpoint) for checkpoint in checkpoints], views)
    ensemble.temperature = temperature
    hardware.place(ensemble)
    return ensemble
