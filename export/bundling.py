"""Export: from finished runs to a bundle on disk."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentinode import __version__, gate
from sentinode.arrays import Pixels
from sentinode.atomic import sole_writer, write_file
from sentinode.data import PatchSet
from sentinode.data.splits import Split
from sentinode.data.synthetic import draw_patch
from sentinode.errors import InputError, SentinodeError, UsageError, check_choice
from sentinode.export import fitting
from sentinode.export.card import model_card
from sentinode.export.graph import multiply_adds, to_onnx
from sentinode.export.variants import VARIANTS, Passed, Variants
from sentinode.formats.bundle import MODEL_CARD, PROBES, Bundle, Manifest, Member, graph_file
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.sweep import Sweep
from sentinode.machine import usable_cores
from sentinode.progress import SILENT, Progress
from sentinode.quality import QualityLimits, describe
from sentinode.train.backbones import BACKBONES
from sentinode.train.hardware import Hardware
from sentinode.train.members import load_members, split_of
from sentinode.train.network import Ensemble

_DESCRIBED_PATCHES = 4096
_CALIBRATION_PATCHES = 256
_PARITY_PATCHES = 256
_PROBES = 16


def export(
    runs: str | Path | Sequence[str | Path],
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
    """Write the bundle of a run, of a sweep's winner, or of several averaged. `notes` go into its model card."""
    folder = Path(out)
    records, networks = load_members(runs)
    facts = records[0].data.facts
    if spacing_um is not None:
        facts = facts.model_copy(update={"spacing_um": DataOptions.checked(spacing_um=spacing_um).spacing_um})
    _check_request(facts, views, sensitivity, precisions)
    members = tuple(
        Member(settings=run.settings, weights_sha256=str(run.weights_sha256), best_epoch=run.best_epoch or 0)
        for run in records
    )
    names = [name for precision, its in VARIANTS.items() if precision in ("fp32", *precisions) for name in its]
    with sole_writer(folder):
        if not overwrite and (
            done := _already_there(folder, (members, facts, views, sensitivity, set(names), notes.strip()))
        ):
            progress.note(f"{folder} already holds this bundle.")
            return done
        split = split_of(records[0], data, groups, progress)
        valid = split.valid.sample(gate.MAX_PATCHES)
        ensemble = Ensemble(networks, views)
        hardware = Hardware.choose(device, threads).exact()
        hardware.place(ensemble)
        [logits] = hardware.logits([ensemble], valid, "Scoring the checkpoint", progress)
        if not np.isfinite(logits).all():
            raise InputError("The checkpoint's logits are not finite, so it cannot be exported. Train it again.")
        ensemble.temperature = fitting.fit_temperature(logits, valid.truth)
        logits /= ensemble.temperature
        threshold = 0.5
        if sensitivity is not None and facts.positive is not None:
            threshold = fitting.threshold_for_sensitivity(logits, valid.truth, facts.positive, sensitivity)

        dense_stride = BACKBONES[members[0].settings.backbone].dense_stride if len(members) * views == 1 else None
        progress.note("Writing the ONNX graph.")
        model = to_onnx(ensemble, facts.shape, dense=dense_stride is not None)
        limits, calibration = _study_training_patches(split)
        probes = _probes(facts)
        maker = Variants(model, calibration, probes, threads or usable_cores(), progress)
        outcomes = {}
        for name in names:
            count = _PARITY_PATCHES if name == "fp32" else len(valid)
            places = np.unique(np.linspace(0, len(valid) - 1, count).astype(np.int64))
            judge = gate.Gate(logits[places], valid.truth[places], facts.positive, threshold)
            unfit = "drawn patches cannot judge it" if facts.synthetic else judge.cannot_judge()
            outcomes[name] = outcome = (name != "fp32" and unfit) or maker.make(name, judge, valid[places])
            if name == "fp32" and isinstance(outcome, str):
                raise SentinodeError(f"The FP32 graph does not match the checkpoint: {outcome}.")
            progress.note(f"{name} is left out: {outcome}." if isinstance(outcome, str) else f"{name} passed the gate.")

        passed = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Passed)}
        manifest = Manifest(
            made_by=f"sentinode {__version__}",
            members=members,
            data=facts,
            views=8 if views == 8 else 1,
            multiply_adds=multiply_adds(ensemble, facts.shape),
            temperature=ensemble.temperature,
            threshold=threshold,
            target_sensitivity=sensitivity,
            lesion_threshold=None
            if facts.positive is None
            else fitting.lesion_threshold(logits, valid.truth, facts.positive),
            dense_stride=dense_stride,
            quality=limits,
            sketches=split.sketches,
            notes=notes.strip(),
            variants={name: outcome.variant for name, outcome in passed.items()},
            left_out={name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)},
            files={},
        )
        np.save(stored_probes := io.BytesIO(), probes)
        files = {graph_file(name): outcome.model.SerializeToString() for name, outcome in passed.items()}
        files |= {PROBES: stored_probes.getvalue(), MODEL_CARD: model_card(manifest, logits, valid.truth).encode()}
        return _write(folder, manifest, files)


def export_each(sweep: str | Path, out: str | Path, best_per: str, **options: Any) -> list[Bundle]:
    """Export a sweep's best cell for each value of the setting `best_per`, into `out/<value>`."""
    winners = Sweep.read(Path(sweep)).winners(best_per)
    return [export(cell.folder(Path(sweep)), Path(out) / value, **options) for value, cell in winners.items()]


def _check_request(facts: DataFacts, views: int, sensitivity: float | None, precisions: Sequence[str]) -> None:
    check_choice("number of views", str(views), ("1", "8"))
    for precision in precisions:
        check_choice("precision", precision, VARIANTS)
    if views == 8 and facts.height != facts.width:
        raise UsageError(f"Eight views need square patches, and these are {facts.shape}.")
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise UsageError("--sensitivity is a share, above 0 and at most 1, such as 0.95.")
    if sensitivity is not None and facts.positive is None:
        raise UsageError("--sensitivity needs a model with two classes.")


def _already_there(folder: Path, request: tuple[object, ...]) -> Bundle | None:
    """The bundle in `folder`, if it is whole and the one asked for. Another one is not ours to replace."""
    if not Manifest.is_in(folder):
        # The probes are written first, so without them these are not the remains of an export that was killed.
        if not (folder / PROBES).exists() and (strays := [*folder.glob(graph_file("*")), *folder.glob(MODEL_CARD)]):
            raise InputError(f"{strays[0]} exists. Change --out, or pass --overwrite.")
        return None
    found = Manifest.read(folder)
    tried = {*found.variants, *found.left_out}
    if (found.members, found.data, found.views, found.target_sensitivity, tried, found.notes) != request:
        raise InputError(f"{folder} holds a bundle of other runs or settings. Change --out, or pass --overwrite.")
    try:
        return Bundle.open(folder)
    except InputError:
        return None


def _study_training_patches(split: Split) -> tuple[QualityLimits, Pixels]:
    """Quality limits, and calibration patches that run evenly from the bluest stain to the reddest."""
    pool: PatchSet = split.train.sample(_DESCRIBED_PATCHES)
    described = np.concatenate([describe(pool[start : start + 256].pixels()) for start in range(0, len(pool), 256)])
    by_hue = np.argsort(described[:, 2] - described[:, 3])
    chosen = np.unique(by_hue[np.linspace(0, len(pool) - 1, _CALIBRATION_PATCHES).astype(np.int64)])
    return QualityLimits.fit(described), pool[chosen].pixels()


def _probes(facts: DataFacts) -> Pixels:
    rng = np.random.default_rng(0)
    drawn = np.stack([draw_patch(rng, bool(index % 2), facts.height, facts.width) for index in range(_PROBES)])
    return np.repeat(drawn[..., 1:2], 3, axis=3) if facts.grey else drawn


def _write(folder: Path, manifest: Manifest, files: dict[str, bytes]) -> Bundle:
    """Without its manifest a folder is no bundle, so that goes first and comes back last."""
    for name in (Manifest.FILE, *(graph_file(variant) for its in VARIANTS.values() for variant in its)):
        (folder / name).unlink(missing_ok=True)
    for name in (PROBES, *(files.keys() - {PROBES})):
        write_file(folder / name, files[name])
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest.model_copy(update={"files": hashes}).sealed().write(folder)
    return Bundle.open(folder)
