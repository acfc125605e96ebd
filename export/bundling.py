"""Export: from finished runs to a bundle on disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import __version__, gate
from sentinode.atomic import real_path, sole_writer
from sentinode.errors import InputError, UsageError, check_choice
from sentinode.export import fitting
from sentinode.export.card import model_card
from sentinode.export.degradations import measure_robustness
from sentinode.export.gating import gate_graphs
from sentinode.export.graph import multiply_adds, to_onnx
from sentinode.export.quality_limits import fit_limits_on_samples
from sentinode.export.variants import VARIANTS, variant_names
from sentinode.export.writing import bundle_files, is_cut_short, write_bundle
from sentinode.formats.bundle import Bundle, Manifest, Member, RecordedSettings
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.seen import SeenPatches
from sentinode.formats.sweep import Sweep, folder_name
from sentinode.machine import usable_cores
from sentinode.progress import SILENT, Progress
from sentinode.results import Claim, Output
from sentinode.train.backbones import backbone_of
from sentinode.train.checkpoints import Checkpoint, Models, read_checkpoints
from sentinode.train.hardware import Hardware
from sentinode.train.members import check_together, shared_split
from sentinode.train.network import Ensemble, scoring_network

_MAX_GRAPH_BYTES = 2 * 10**9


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
    if any(isinstance(each.record, Manifest) and real_path(each.folder) == real_path(folder) for each in checkpoints):
        raise UsageError(f"{folder} is the bundle to export from. Name another folder with --out.")
    facts = checkpoints[0].facts
    if spacing_um is not None:
        facts = facts.model_copy(update={"spacing_um": DataOptions.checked(spacing_um=spacing_um).spacing_um})
    _check_request(facts, views, sensitivity)
    _check_size(checkpoints)
    members = tuple(map(_member, checkpoints))
    names = variant_names(precisions)
    request = made_with(members, facts, views, sensitivity, names, notes)
    with sole_writer(folder):
        done = None if overwrite else already_there(folder, request)
        if done is not None:
            if all(isinstance(each.record, Manifest) for each in checkpoints):
                _check_fitted_on(done, shared_split(checkpoints, data, groups, progress).seen)
            progress.note(f"{folder} already holds this bundle.")
            return done
        split = shared_split(checkpoints, data, groups, progress)
        valid = split.valid.sample(gate.MAX_PATCHES)
        # A bundle may be exported on data that numbers the same classes in another order.
        valid = replace(valid, labels=np.array(checkpoints[0].rows_for(split.record.facts))[valid.truth])
        ensemble = Ensemble([scoring_network(checkpoint, facts) for checkpoint in checkpoints], views)
        hardware = Hardware.choose(device, threads, progress=progress).exact()
        hardware.place(ensemble)
        [logits] = hardware.logits([ensemble], valid, "Scoring the checkpoint", progress)
        if not np.isfinite(logits).all():
            raise InputError("The checkpoint's logits are not finite, so it cannot be exported. Train it again.")
        ensemble.temperature = fitting.fit_temperature(logits, valid.truth)
        logits /= ensemble.temperature
        threshold = fitting.patch_threshold(logits, valid.truth, facts.positive, sensitivity)

        backbone = backbone_of(checkpoints[0].settings.backbone, checkpoints[0].settings.timm)
        dense_stride = backbone.dense_stride if len(members) * views == 1 else None
        progress.note("Writing the ONNX graph.")
        threads = threads or usable_cores()
        graphs = gate_graphs(
            to_onnx(ensemble, facts.shape, dense=dense_stride is not None),
            names,
            facts=facts,
            threshold=threshold,
            calibrate_on=split.train,
            judge_on=valid,
            logits=logits,
            threads=threads,
            progress=progress,
        )

        progress.note("Finding where the model fails.")
        score = graphs.scorer(graphs.fastest, threads)
        work = multiply_adds(ensemble, facts.shape)
        sources = [checkpoint.record for checkpoint in checkpoints if isinstance(checkpoint.record, Manifest)]
        manifest = Manifest(
            made_by=f"sentinode {__version__}",
            members=members,
            data=facts,
            views=8 if views == 8 else 1,
            multiply_adds=work,
            temperature=ensemble.temperature,
            threshold=threshold,
            target_sensitivity=sensitivity,
            lesion_threshold=fitting.lesion_threshold(logits, valid.truth, facts.positive),
            dense_stride=dense_stride,
            quality=fit_limits_on_samples(split.train, valid, score, work),
            notes=notes.strip(),
            variants={name: passed.variant for name, passed in graphs.passed.items()},
            left_out=graphs.left_out,
            files={},
            adapted_from=sources[0].adapted_from if sources else (),
        )
        card = model_card(manifest, logits, valid.truth, measure_robustness(manifest, valid, score))
        weights = [checkpoint.weights for checkpoint in checkpoints]
        return write_bundle(folder, manifest, graphs, weights, card, _seen_by(checkpoints, split.seen))


def export_each(sweep: str | Path, out: str | Path, best_per: str, **options: Any) -> list[Bundle]:
    """Export a sweep's best cell for each value of the setting `best_per`, into `out/<value>`."""
    winners = Sweep.read(Path(sweep)).winners(best_per)
    return [
        export(cell.folder(Path(sweep)), Path(out) / folder_name(value), **options) for value, cell in winners.items()
    ]


def _check_request(facts: DataFacts, views: int, sensitivity: float | None) -> None:
    check_choice("number of views", str(views), ("1", "8"))
    if views == 8 and facts.height != facts.width:
        raise UsageError(f"Eight views need square patches, and these are {facts.shape}.")
    fitting.check_sensitivity(sensitivity, facts.positive)


def _check_size(checkpoints: Sequence[Checkpoint]) -> None:
    size = sum(len(checkpoint.weights) for checkpoint in checkpoints)
    if size > _MAX_GRAPH_BYTES:
        raise UsageError(
            f"The weights come to {size / 1e9:.1f} GB, and an ONNX graph holds {_MAX_GRAPH_BYTES / 1e9:g}. "
            "Export fewer runs, or distil them and export the student."
        )


def _member(checkpoint: Checkpoint) -> Member:
    settings = RecordedSettings.model_validate(checkpoint.settings.model_dump(mode="json"))
    return Member(settings=settings, weights_sha256=checkpoint.weights_sha256, best_epoch=checkpoint.best_epoch)


def made_with(
    members: Sequence[Member], facts: DataFacts, views: int, sensitivity: float | None, names: Sequence[str], notes: str
) -> dict[str, Any]:
    """What makes two requests for a bundle the same. `names` are the variants to try."""
    return {
        "runs": tuple(members),
        "data": facts,
        "views": views,
        "sensitivity": sensitivity,
        "precision": set(names),
        "notes": notes.strip(),
    }


def already_there(folder: Path, request: dict[str, Any]) -> Bundle | None:
    """The bundle in `folder`, if it is whole and the one asked for. Another one is not ours to replace."""
    if is_cut_short(folder):
        return None
    claim = None
    if Manifest.is_in(folder):
        found = Manifest.read(folder)
        names = [*found.variants, *found.left_out]
        claim = Claim(made_with(found.members, found.data, found.views, found.target_sensitivity, names, found.notes))
    Output(folder, bundle_files(folder), request, claim).check_same(overwrite=False)
    try:
        return Bundle.open(folder)
    except InputError:
        return None


def _check_fitted_on(bundle: Bundle, wanted: SeenPatches) -> None:
    """A run names its own data. A bundle may be exported on any, and only the patches' hashes say on which."""
    fitted_on = SeenPatches.read(bundle.folder, bundle.manifest).valid
    if not np.isin(wanted.valid.hashes, fitted_on.hashes).all():
        raise InputError(f"{bundle.folder} holds a result that differs in: data. Change --out, or pass --overwrite.")


def _seen_by(checkpoints: Sequence[Checkpoint], split: SeenPatches) -> SeenPatches:
    """What the members have seen: the runs saw the split, and the bundles their own data."""
    seen = SeenPatches(valid=split.valid)
    for checkpoint in checkpoints:
        if isinstance(checkpoint.record, Manifest):
            seen |= SeenPatches.read(checkpoint.folder, checkpoint.record)
        else:
            seen |= split | SeenPatches.inherited_by(checkpoint.folder)
    return seen
