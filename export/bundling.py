"""Export: from finished runs to a bundle on disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import gate
from sentinode.data import PatchSet
from sentinode.errors import InputError, UsageError, check_choice
from sentinode.export import fitting
from sentinode.export.assembly import SourceModel, assemble
from sentinode.export.graphs.from_networks import multiply_adds, to_onnx
from sentinode.export.graphs.variants import VARIANTS, variant_names
from sentinode.export.request import BundleRequest
from sentinode.export.writing import replacing_bundle, sole_bundle_writer, write_bundle
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.seen import SeenPatches
from sentinode.formats.sweep import Sweep, folder_name
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.atomic import real_path
from sentinode.system.machine import usable_cores
from sentinode.system.outputs import remedy
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.backbones import backbone_of
from sentinode.train.networks.checkpoints import Checkpoint, Models, read_checkpoints
from sentinode.train.networks.network import Ensemble, scoring_network
from sentinode.train.runs.members import check_together, leak_warning, leaked_validation, shared_split


def export(
    runs: Models,
    out: str | Path,
    *,
    data: str | Path | None = None,
    groups: str | Path | None = None,
    views: int = 1,
    sensitivity: float | None = None,
    spacing_um: float | None = None,
    precisions: Sequence[str] = tuple(VARIANTS),
    notes: str = "",
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Bundle:
    """Write the bundle of a run, a sweep's winner or a bundle, or of folds or several of those averaged."""
    folder = Path(out)
    checkpoints = read_checkpoints(runs)
    check_together(checkpoints)
    from_bundles = [checkpoint for checkpoint in checkpoints if isinstance(checkpoint.record, Manifest)]
    if any(real_path(checkpoint.folder) == real_path(folder) for checkpoint in from_bundles):
        raise UsageError(f"{folder} is the bundle to export from. Name another folder with {Setting('out')}.")
    facts = checkpoints[0].facts
    if spacing_um is not None:
        facts = facts.model_copy(update={"spacing_um": DataOptions.checked(spacing_um=spacing_um).spacing_um})
    _check_request(facts, views, sensitivity)
    members = tuple(checkpoint.as_member() for checkpoint in checkpoints)
    request = BundleRequest(members, facts, views, sensitivity, variant_names(precisions), notes)
    with sole_bundle_writer(folder):
        done = None if overwrite else request.already_in(folder)
        if done is not None:
            if len(from_bundles) == len(checkpoints):
                _check_fitted_on(done, shared_split(checkpoints, data, groups, progress).seen)
            progress.note(f"{folder} already holds this bundle.")
            return done
        split = shared_split(checkpoints, data, groups, progress)
        valid = checkpoints[0].renumbered(split.valid.sample(gate.MAX_PATCHES), split.record.facts)
        hardware = Hardware.choose(device, threads, progress=progress).exact()
        model = _source_model(checkpoints, request, valid, hardware, progress)
        seen = _seen_by(checkpoints, split.seen)
        model = replace(model, fitted_on=tuple(sorted(seen.slides)))
        is_leaked = leaked_validation(split, checkpoints)
        if is_leaked.any():
            model = replace(model, warnings=[leak_warning(is_leaked)])
            # They are the only validation patches that it has, so `eval` must take them, with its note.
            seen = replace(seen, train=seen.train.without(split.valid_digests[is_leaked]))
        parts = assemble(request, model, split.train, valid, threads or usable_cores(), progress)
        weights = [checkpoint.weights for checkpoint in checkpoints]
        with replacing_bundle(folder) as draft:
            write_bundle(draft, parts.manifest, parts.graphs, weights, parts.card, seen)
        return Bundle.open(folder)


def export_each(sweep: str | Path, out: str | Path, best_per: str, **options: Any) -> list[Bundle]:
    """Export a sweep's best cell for each value of the setting `best_per`, into `out/<value>`."""
    winners = Sweep.read(Path(sweep)).winners(best_per)
    return [
        export(cell.folder(Path(sweep)), Path(out) / folder_name(value), **options) for value, cell in winners.items()
    ]


def _source_model(
    checkpoints: Sequence[Checkpoint], request: BundleRequest, valid: PatchSet, hardware: Hardware, progress: Progress
) -> SourceModel:
    """The checkpoints' mean, with a temperature that is fitted on `valid`."""
    facts = request.facts
    ensemble = Ensemble([scoring_network(checkpoint, facts) for checkpoint in checkpoints], request.views)
    hardware.place(ensemble)
    [logits] = hardware.logits([ensemble], valid, "Scoring the checkpoint", progress)
    if not np.isfinite(logits).all():
        raise InputError("The checkpoint's logits are not finite, so it cannot be exported. Train it again.")
    ensemble.temperature = fitting.fit_temperature(logits, valid.truth)
    logits /= ensemble.temperature

    settings = checkpoints[0].settings
    is_one_pass = len(checkpoints) == 1 and request.views == 1
    dense_stride = backbone_of(settings.backbone, settings.timm).dense_stride if is_one_pass else None
    manifests = [checkpoint.record for checkpoint in checkpoints if isinstance(checkpoint.record, Manifest)]
    progress.note("Writing the ONNX graph.")
    return SourceModel(
        graph=to_onnx(ensemble, facts.shape, dense=dense_stride is not None),
        temperature=ensemble.temperature,
        multiply_adds=multiply_adds(ensemble, facts.shape),
        valid_logits=logits,
        lesion_threshold=fitting.lesion_threshold(logits, valid.truth, facts.positive),
        dense_stride=dense_stride,
        adapted_from=manifests[0].adapted_from if manifests else (),
    )


def _check_request(facts: DataFacts, views: int, sensitivity: float | None) -> None:
    check_choice("number of views", str(views), ("1", "8"))
    if views == 8 and facts.height != facts.width:
        raise UsageError(f"Eight views need square patches, and these are {facts.shape}.")
    fitting.check_sensitivity(sensitivity, facts.positive)


def _check_fitted_on(bundle: Bundle, wanted: SeenPatches) -> None:
    """A run names its own data. A bundle may be exported on any, and only the patches' hashes say on which."""
    fitted_on = SeenPatches.read(bundle.folder, bundle.manifest).valid
    if not np.isin(wanted.valid.hashes, fitted_on.hashes).all():
        raise InputError(f"{bundle.folder} holds a result that differs in: data. {remedy()}")


def _seen_by(checkpoints: Sequence[Checkpoint], split: SeenPatches) -> SeenPatches:
    """What the members have seen: the runs saw the split, and the bundles their own data."""
    seen = SeenPatches(valid=split.valid, slides=split.slides)
    for checkpoint in checkpoints:
        if isinstance(checkpoint.record, Manifest):
            seen |= SeenPatches.read(checkpoint.folder, checkpoint.record)
        else:
            seen |= split | SeenPatches.inherited_by(checkpoint.folder)
    return seen
