"""Adapting to slides. The model in use is kept unless, on cases left out, a new one loses no tumour and cries less."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from sentinode.cases.labels import read_reviews
from sentinode.data import PatchSet
from sentinode.data.splitting.splits import split_data
from sentinode.errors import InputError, Refusal, UsageError
from sentinode.export.adapting.from_slides.candidate import Candidate, gate_patches
from sentinode.export.adapting.from_slides.evidence import (
    KnownSlide,
    case_folds,
    fingerprint,
    known_slides,
    why_too_little,
)
from sentinode.export.adapting.from_slides.gathering import TOO_SURE, Tissue, gather
from sentinode.export.adapting.from_slides.judging import SlideFigures, findings_at, keeping_threshold, scanned_by
from sentinode.export.adapting.from_slides.report import SlidesReport, page_path, write_page
from sentinode.export.adapting.output import Adapted, write_once
from sentinode.export.writing import copy_bundle
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.seen import SeenPatches
from sentinode.progress import SILENT, OnlyUpdates, Progress
from sentinode.serve.slides.settings import lesion_class, lesion_rule, model_spacing, patch_threshold_behind
from sentinode.settings import Setting
from sentinode.slides.results.stored import StoredSlide, read_results
from sentinode.system.machine import usable_cores
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import Checkpoint, bundle_checkpoints
from sentinode.train.tissue.lessons import Portions
from sentinode.train.tissue.rounds import Plan, learn_from_tissue
from sentinode.wording import count

_FOLDS = 2
_PORTIONS = Portions(benign=7000, tumour=4000, known=8000, restained_known=2000)
# With no patches to remind it, the network forgets what it knew unless it is held near its old weights.
_PLAN = Plan(3, _PORTIONS, rate_factor=0.25, share_of_change=0.45)
_PLAN_WITH_PATCHES = Plan(3, _PORTIONS, rate_factor=0.5, share_of_change=0.9)


def adapt_to_slides(
    source: Bundle,
    results: Path,
    folder: Path,
    hardware: Hardware,
    threads: int | None,
    overwrite: bool,
    progress: Progress,
    *,
    labels: str | Path | None,
    annotations: str | Path | None,
    patches: str | Path | None,
) -> Adapted[SlidesReport]:
    """Write the bundle to `folder` and, if a model was tried, a page of what changed beside it."""
    checkpoints = bundle_checkpoints(source)
    if source.manifest.data.positive is None:
        raise InputError(f"{source.folder} has no positive class, so it cannot learn from slides. Adapt it to patches.")
    reviews = read_reviews(results)
    if labels is None and not reviews.signed:
        raise UsageError(f"{results} has no signed case. Give the slides' diagnoses with {Setting('labels')}.")
    slides, refused = known_slides(read_results(results), labels, annotations, reviews, progress)
    seen = SeenPatches.read(source.folder, source.manifest)
    made_with = {"model_sha256": source.manifest.sha256, "diagnosed slides": fingerprint(slides), "patches": None}
    known = None
    if patches is not None:
        split = split_data(patches, progress=progress)
        checkpoints[0].check_scores(split.record.facts)
        known = checkpoints[0].renumbered(split.train, split.record.facts)
        seen |= SeenPatches(train=split.seen.train)
        made_with["patches"] = split.record.facts.fingerprint
        refused += split.refused
    with TemporaryDirectory() as scratch:
        threads = threads or usable_cores()
        trial = _Trial(source, checkpoints, known, seen, hardware, threads, Path(scratch), progress, refused)
        write = partial(trial.write, slides, page_path(folder))
        bundle, report = write_once(folder, made_with, SlidesReport, write, overwrite, progress)
    return Adapted(bundle, report, tuple(refused))


@dataclass(frozen=True)
class _Trial:
    """The making of a new model, and its trial against the one in use."""

    source: Bundle
    checkpoints: Sequence[Checkpoint]
    known: PatchSet | None
    seen: SeenPatches
    hardware: Hardware
    threads: int
    scratch: Path
    progress: Progress
    #: It gains the slides that cannot be opened.
    refused: list[Refusal]

    def write(self, slides: list[KnownSlide], page: Path, draft: Path) -> tuple[Manifest, SlidesReport]:
        """Write into `draft` the bundle that the evidence calls for."""
        manifest = self.source.manifest
        old_threshold = lesion_rule(self.source, lesion_class(self.source, None), None).threshold
        # The results may be another model's, whose mistakes are not this one's.
        scans = self._scan(self.source, slides)
        slides = [replace(slide, stored=scans[slide.name]) for slide in slides]
        if lack := self._why_too_little(slides):
            return self._unchanged(draft, lack)
        tissue = gather(slides, manifest.data, model_spacing(self.source, None), self.progress)
        self.refused.extend(tissue.refused)
        slides = tissue.slides
        folds = case_folds(slides, set(tissue.tumour.cases), _FOLDS)
        if lack := self._why_too_little(slides) or tissue.why_too_little(folds):
            return self._unchanged(draft, lack)

        old = findings_at(old_threshold, scans)
        held_out: dict[str, StoredSlide] = {}
        for number, cases in enumerate(folds, 1):
            self.progress.note(f"Learning without fold {number} of {len(folds)}, and scanning that fold.")
            bundle = self._as_bundle(self._learn(tissue, cases, ["fp32"]), f"fold-{number}")
            held_out |= self._scan(bundle, [slide for slide in slides if slide.case in cases])
        self.progress.note("Learning from all the cases, and scanning the positive slides.")
        candidate = self._learn(tissue, set(), [*manifest.variants, *manifest.left_out])
        must_find = [slide for slide in slides if slide.has_tumour and old[slide.name].lesions]
        final = self._scan(self._as_bundle(candidate, "final"), must_find)

        threshold = keeping_threshold(old_threshold, [*final.values(), *(held_out[name] for name in final)])
        new, found_by_final = findings_at(threshold, held_out), findings_at(threshold, final)
        lost = [slide for slide in must_find if not (new[slide.name].lesions and found_by_final[slide.name].lesions)]
        unseen = self._unseen(slides)
        before, after = SlideFigures.of(unseen, old), SlideFigures.of(unseen, new)
        report = SlidesReport.of_trial(before, after, len(lost), threshold, _doubts(slides))
        write_page(page, report, slides, old, new, lost)
        if not report.is_changed:
            return copy_bundle(self.source, draft), report
        changes = {
            "lesion_threshold": patch_threshold_behind(threshold),
            "adapted_from": (*manifest.adapted_from, manifest.sha256),
            "fitted_on": tuple(sorted({*manifest.fitted_on, *filter(None, (slide.sha256 for slide in slides))})),
        }
        return candidate.write(draft, self.seen, report.markdown(), **changes).manifest, report

    def _unseen(self, slides: Sequence[KnownSlide]) -> list[KnownSlide]:
        """Only these can show a gain. The cases that the model in use has learned from must still keep their tumour."""
        learned = {slide.case for slide in slides if slide.sha256 in self.source.manifest.fitted_on}
        return [slide for slide in slides if slide.case not in learned]

    def _why_too_little(self, slides: Sequence[KnownSlide]) -> str | None:
        unseen = self._unseen(slides)
        lack = why_too_little(unseen)
        if lack is None or len(unseen) == len(slides):
            return lack
        learned = count(len(slides) - len(unseen), "slide")
        return f"It has learned from the cases of {learned}, which do not count. {lack}"

    def _unchanged(self, draft: Path, reason: str) -> tuple[Manifest, SlidesReport]:
        return copy_bundle(self.source, draft), SlidesReport(conclusion=f"The model is unchanged. {reason}")

    def _learn(self, tissue: Tissue, left_out: set[str], variants: Sequence[str]) -> Candidate:
        benign, tumour = tissue.benign.without(left_out), tissue.tumour.without(left_out)
        plan = _PLAN if self.known is None else _PLAN_WITH_PATCHES
        checkpoints = [
            learn_from_tissue(checkpoint, benign, tumour, self.known, plan, self.hardware, self.progress)
            for checkpoint in self.checkpoints
        ]
        patches = gate_patches(benign, tumour, lesion_class(self.source, None))
        progress = self.progress if len(variants) > 1 else SILENT
        return Candidate.of(self.source.manifest, checkpoints, patches, variants, self.hardware, self.threads, progress)

    def _as_bundle(self, candidate: Candidate, name: str) -> Bundle:
        return candidate.write(self.scratch / name, self.seen, "A candidate.")

    def _scan(self, bundle: Bundle, slides: Sequence[KnownSlide]) -> dict[str, StoredSlide]:
        return scanned_by(bundle, slides, Path(mkdtemp(dir=self.scratch)), self.threads, OnlyUpdates(self.progress))


def _doubts(slides: Sequence[KnownSlide]) -> tuple[str, ...]:
    doubts = []
    if doubted := sum(not slide.has_tumour and slide.score >= TOO_SURE for slide in slides):
        doubts.append(
            f"The model is all but sure of a lesion in {count(doubted, 'negative slide')}. Those lesions were not "
            "learned as benign. Have them looked at again."
        )
    if alone := sum(slide.case == slide.name for slide in slides):
        doubts.append(
            f"Each slide with no case, here {alone:,}, was taken for a case of its own. If some are of one patient, "
            "the new model's figures flatter it: add a `case` column to the diagnoses."
        )
    return tuple(doubts)
