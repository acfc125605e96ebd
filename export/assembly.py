"""The steps that `export` and `import` share: from one FP32 graph to a bundle's graphs, manifest and card."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from sentinode import __version__
from sentinode.arrays import Floats
from sentinode.data import PatchSet
from sentinode.export import fitting
from sentinode.export.card import model_card
from sentinode.export.fitting.quality_limits import fit_limits_on_samples
from sentinode.export.fitting.robustness import measure_robustness
from sentinode.export.graphs.gating import Graphs, gate_graphs
from sentinode.export.request import BundleRequest
from sentinode.formats.bundle import Manifest
from sentinode.progress import Progress


@dataclass(frozen=True)
class SourceModel:
    """The model to make a bundle of."""

    #: In FP32, with the temperature inside it.
    graph: onnx.ModelProto
    temperature: float
    multiply_adds: int
    #: What the graph must answer for the validation patches, [N,classes].
    valid_logits: Floats
    lesion_threshold: float | None
    dense_stride: int | None = None
    adapted_from: tuple[str, ...] = ()
    fitted_on: tuple[str, ...] = ()
    #: Paragraphs for the top of the model card, after the user's notes.
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Assembled:
    """All of a bundle but its weights and its list of seen patches."""

    manifest: Manifest
    graphs: Graphs
    card: str


def assemble(
    request: BundleRequest, model: SourceModel, train: PatchSet, valid: PatchSet, threads: int, progress: Progress
) -> Assembled:
    """Make and gate the variants, and measure where the model fails. INT8 is calibrated on `train`."""
    facts = request.facts
    logits = model.valid_logits
    threshold = fitting.patch_threshold(logits, valid.truth, facts.positive, request.sensitivity)
    graphs = gate_graphs(
        model.graph,
        request.variants,
        facts=facts,
        threshold=threshold,
        calibrate_on=train,
        judge_on=valid,
        logits=logits,
        threads=threads,
        progress=progress,
    )

    progress.note("Finding where the model fails.")
    score = graphs.scorer(graphs.fastest, threads)
    manifest = Manifest(
        made_by=f"sentinode {__version__}",
        members=request.members,
        data=facts,
        views=request.views,
        multiply_adds=model.multiply_adds,
        temperature=model.temperature,
        threshold=threshold,
        target_sensitivity=request.sensitivity,
        lesion_threshold=model.lesion_threshold,
        dense_stride=model.dense_stride,
        quality=fit_limits_on_samples(train, valid, score, model.multiply_adds),
        notes=request.notes.strip(),
        variants=graphs.variants,
        left_out=graphs.left_out,
        files={},
        adapted_from=model.adapted_from,
        fitted_on=model.fitted_on,
    )
    card_notes = "\n\n".join([manifest.notes, *model.warnings]).strip()
    robustness = measure_robustness(manifest, valid, score)
    card = model_card(manifest.model_copy(update={"notes": card_notes}), robustness, (logits, valid.truth))
    return Assembled(manifest, graphs, card)
