"""Adapting to patches. The model in use is kept unless cross-validation shows a real gain."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from sentinode import __version__
from sentinode.arrays import Floats
from sentinode.data.splitting.site import Site, open_site
from sentinode.errors import InputError
from sentinode.export import fitting
from sentinode.export.adapting import candidates
from sentinode.export.adapting.from_patches.comparison import Choice, Comparison, HeldOut
from sentinode.export.adapting.from_patches.site_report import SiteReport, report_without_figures, site_report
from sentinode.export.adapting.output import Adapted, write_once
from sentinode.export.card import model_card
from sentinode.export.fitting.quality_limits import fit_quality_limits
from sentinode.export.fitting.robustness import measure_robustness
from sentinode.export.graphs.gating import Graphs
from sentinode.export.writing import copy_bundle, write_bundle
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.seen import PatchHashes, SeenPatches
from sentinode.logits import decisions
from sentinode.progress import Progress
from sentinode.quality.judging import Quality, describe
from sentinode.settings import Setting
from sentinode.system.machine import usable_cores
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import Checkpoint, bundle_checkpoints, why_not_trainable
from sentinode.train.runs.tuning import fine_tune

_QUALITY_PATCHES = 1024
# Where a model calls this share of the normal patches tumour, they are taken to have been picked by its scores.
_PICKED_FALSE_CALLS = 0.98
# A model that is kept gets new quality limits only if its own put more than this share of the site's patches out.
_MOST_FLAGGED = 0.1


def adapt_to_patches(
    source: Bundle,
    data: str | Path,
    folder: Path,
    hardware: Hardware,
    threads: int | None,
    overwrite: bool,
    progress: Progress,
    *,
    groups: str | Path | None,
    positive: str | None,
    sensitivity: float | None,
) -> Adapted[SiteReport]:
    """Write to `folder` the best bundle for the site whose labelled patches are in `data`."""
    fitting.check_sensitivity(sensitivity, source.manifest.data.positive)
    seen = SeenPatches.read(source.folder, source.manifest)
    site = open_site(data, source.manifest.data, seen.train, groups, positive, progress)
    made_with = {
        "model_sha256": source.manifest.sha256,
        "patches_sha256": site.survey.fingerprint(),
        "folds_sha256": hashlib.sha256(b"".join(fold.tobytes() for fold in site.folds())).hexdigest(),
        "reviewed": site.reviewed,
        "slides": site.slide_count,
        "sensitivity": sensitivity,
    }
    adaptation = _Adaptation(source, seen, site, sensitivity, hardware, threads or usable_cores(), progress)
    bundle, report = write_once(folder, made_with, SiteReport, adaptation.write, overwrite, progress)
    return Adapted(bundle, report, site.survey.refused)


class _Adaptation:
    """One bundle and one site: the comparison of the candidates, and the making of the chosen one."""

    def __init__(
        self,
        source: Bundle,
        seen: SeenPatches,
        site: Site,
        sensitivity: float | None,
        hardware: Hardware,
        threads: int,
        progress: Progress,
    ) -> None:
        self._source = source
        self._manifest = source.manifest
        self._graphs = Graphs.of(source)
        self._site = site
        self._patches = site.patches
        self._seen = seen
        self._sensitivity = sensitivity
        self._hardware = hardware
        self._threads = threads
        self._progress = progress
        self._checkpoints = [] if why_not_trainable(source) else bundle_checkpoints(source)

    def write(self, folder: Path) -> tuple[Manifest, SiteReport]:
        """Write the bundle that the evidence calls for. Without evidence, that is a copy of the one in use."""
        warnings = self._warnings()
        unfitted = [] if self._sensitivity is None else ["The threshold was not fitted to the sensitivity asked for."]
        too_little = self._site.why_too_little()
        if too_little is not None:
            unchanged = f"The model is unchanged. The data is too little to tell: {too_little}."
            report = report_without_figures(self._site, unchanged, warnings + unfitted)
            return copy_bundle(self._source, folder), report

        comparison = self._compare()
        doubt = comparison.why_labels_are_doubtful()
        if self._picked_by_model:
            warnings.append(
                "These patches seem to have been picked by the model's own scores, so they cannot set a temperature, "
                "thresholds or quality limits, and they understate the model in use. Confirm any gain on other patches."
            )
        if doubt is not None or self._picked_by_model:
            warnings += unfitted
        if doubt is None:
            if self._picked_by_model:
                choice = comparison.best_by_ranking(self._manifest.threshold)
            else:
                choice = comparison.best()
            if choice != Choice.UNCHANGED or self._needs_new_limits():
                return self._write_choice(folder, comparison, choice, warnings)
        conclusion = None if doubt is None else f"The model is unchanged. {doubt}"
        threshold = self._manifest.threshold
        report = site_report(self._site, comparison, Choice.UNCHANGED, self._manifest, threshold, warnings, conclusion)
        return copy_bundle(self._source, folder), report

    def _warnings(self) -> list[str]:
        warnings = []
        if not self._checkpoints:
            warnings.append(f"The bundle can only be recalibrated: it {why_not_trainable(self._source)}")
        if self._site.slide_count is None:
            warnings.append(
                "Slide ids are unknown, so patches of one slide may be in several folds, "
                f"which flatters fine-tuning. Give them with {Setting('groups')}."
            )
        if self._site.already_learned:
            warnings.append(
                f"The model was trained on {self._site.already_learned:,} of the patches. They are left out."
            )
        return warnings

    @cached_property
    def _logits(self) -> Floats:
        """Of the model in use."""
        logits = self._graphs.scorer("fp32", self._threads)(self._patches.pixels())
        if not np.isfinite(logits).all():
            raise InputError(f"{self._source.folder} gives scores that are not finite for some of these patches.")
        return logits

    @cached_property
    def _picked_by_model(self) -> bool:
        """Whether these are the model's own findings. Calibrated to those, it would miss tumour everywhere else."""
        positive = self._manifest.data.positive
        if positive is None:
            return False
        called = decisions(self._logits[self._patches.truth != positive], positive) == positive
        return self._site.reviewed or bool(called.mean() >= _PICKED_FALSE_CALLS)

    def _needs_new_limits(self) -> bool:
        """Whether a model that is kept still needs another threshold, or other quality limits."""
        if self._picked_by_model:
            return False
        qualities = self._manifest.quality.judge(describe(self._patches.sample(_QUALITY_PATCHES).pixels()))
        flagged = ~np.isin(qualities, (Quality.OK, Quality.BACKGROUND))
        return self._sensitivity is not None or bool(flagged.mean() > _MOST_FLAGGED)

    def _compare(self) -> Comparison:
        folds = self._site.folds()
        held_out = {Choice.UNCHANGED: HeldOut(self._logits, self._logits)}
        if not self._picked_by_model:
            held_out[Choice.RECALIBRATED] = candidates.recalibrated_by_fold(self._logits, self._patches.truth, folds)
        if self._checkpoints:
            self._progress.note(f"Fine-tuning on {len(self._patches):,} patches, in {len(folds)} folds.")
            tuned = candidates.fine_tuned_by_fold(
                self._manifest, self._checkpoints, self._patches, folds, self._hardware, self._progress
            )
            if tuned is not None and self._picked_by_model:
                tuned = HeldOut(tuned.raw, self._calibration(tuned.raw)(tuned.raw))
            if tuned is not None:
                held_out[Choice.FINE_TUNED] = tuned
        return Comparison(self._patches, self._manifest.data.positive, held_out)

    def _calibration(self, raw: Floats) -> fitting.Calibration:
        """For a candidate's held-out logits. On picked patches it only keeps what the model in use finds."""
        manifest = self._manifest
        positive = manifest.data.positive
        if positive is None or not self._picked_by_model:
            return fitting.fit_calibration(raw, self._patches.truth)
        tumour = self._patches.truth == positive
        thresholds = [manifest.threshold, manifest.lesion_threshold or manifest.threshold]
        return fitting.keeping_hits(raw[tumour], self._logits[tumour], positive, thresholds)

    def _write_choice(
        self, folder: Path, comparison: Comparison, choice: Choice, warnings: list[str]
    ) -> tuple[Manifest, SiteReport]:
        held_out = comparison.candidates[choice]
        manifest = self._manifest
        graphs = self._graphs
        checkpoints: Sequence[Checkpoint] = self._checkpoints
        if choice != Choice.UNCHANGED or self._sensitivity is not None:
            manifest, new = self._refitted(choice, held_out)
            checkpoints = new.checkpoints
            variants = [*manifest.variants, *manifest.left_out]
            graphs = new.gated(variants, manifest, self._patches, self._threads, self._progress)
        for name in self._manifest.variants:
            if name not in graphs.passed:
                warnings.append(f"The new bundle has no {name} graph, and may be slower: {graphs.left_out[name]}.")

        score = graphs.scorer(graphs.fastest, self._threads)
        sample = self._patches.sample(_QUALITY_PATCHES)
        pixels = sample.pixels()
        limits = manifest.quality
        if not self._picked_by_model:
            limits = fit_quality_limits(pixels, pixels, sample.truth, score, manifest.multiply_adds)
        # `eval` refuses patches that a model has learned from, and notes those that only set its thresholds.
        hashes = PatchHashes.of(self._site.survey.digests)
        seen_here = SeenPatches(train=hashes) if choice == Choice.FINE_TUNED else SeenPatches(valid=hashes)
        manifest = manifest.model_copy(
            update={
                "made_by": f"sentinode {__version__}",
                "quality": limits,
                "variants": graphs.variants,
                "left_out": graphs.left_out,
                "adapted_from": (*manifest.adapted_from, self._manifest.sha256),
                "fitted_on": tuple(sorted({*manifest.fitted_on, *self._site.slide_fingerprints})),
            }
        )
        report = site_report(self._site, comparison, choice, self._manifest, manifest.threshold, warnings)
        robustness = measure_robustness(manifest, self._patches, score)
        card = model_card(manifest, robustness, site_report=report.markdown())
        weights = [checkpoint.weights for checkpoint in checkpoints]
        return write_bundle(folder, manifest, graphs, weights, card, self._seen | seen_here), report

    def _refitted(self, choice: Choice, held_out: HeldOut) -> tuple[Manifest, candidates.NewModel]:
        """The chosen model, fitted to all the patches. Its calibration and thresholds come from held-out scores."""
        manifest = self._manifest
        labels = self._patches.truth
        positive = manifest.data.positive
        calibration = fitting.Calibration(1, np.zeros(len(manifest.data.classes)))
        if choice != Choice.UNCHANGED:
            calibration = self._calibration(held_out.raw)
        checkpoints = self._checkpoints
        if choice == Choice.FINE_TUNED:
            self._progress.note("Fine-tuning on all the patches.")
            checkpoints = [fine_tune(checkpoint, self._patches, self._hardware) for checkpoint in checkpoints]
        members = manifest.members
        if checkpoints:
            new = candidates.from_weights(manifest, checkpoints, calibration, self._patches, self._hardware)
            members = tuple(
                member.model_copy(update={"weights_sha256": checkpoint.weights_sha256})
                for member, checkpoint in zip(members, new.checkpoints, strict=True)
            )
        else:
            new = candidates.from_graph(self._graphs.passed["fp32"].model, calibration, held_out.raw)

        temperature = round(manifest.temperature * calibration.temperature, 4)
        manifest = manifest.model_copy(update={"members": members, "temperature": temperature})
        if self._picked_by_model:
            return manifest, new
        # A bundle that was made to reach a sensitivity must still reach it.
        sensitivity = self._sensitivity or manifest.target_sensitivity
        logits = calibration(held_out.raw)
        changes = {
            "threshold": fitting.patch_threshold(logits, labels, positive, sensitivity),
            "target_sensitivity": sensitivity,
            "lesion_threshold": fitting.lesion_threshold(logits, labels, positive),
        }
        return manifest.model_copy(update=changes), new
