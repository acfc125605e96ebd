"""Many slides, here or on a Ray cluster, with a row for every one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from sentinode.cases.assignment import Cases, read_cases
from sentinode.causes import Cause
from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import InputError, UsageError
from sentinode.formats.rule import read_rule
from sentinode.formats.slide import ScanSettings, Summary
from sentinode.progress import SILENT, Progress
from sentinode.serve.engines.choice import find_bundle
from sentinode.serve.engines.regions import can_run_densely
from sentinode.serve.slides.catalogue import Catalogue, WriteIndex
from sentinode.serve.slides.job import Outcome, SlideJob
from sentinode.serve.slides.processes import RunJobs, check_jobs, on_cluster, on_this_machine
from sentinode.serve.slides.settings import (
    ScanRequest,
    fitted_slides,
    lesion_class,
    lesion_rule,
    model_spacing,
    portable_name,
    screen_settings,
    usual_precision,
)
from sentinode.serve.slides.watch import Watch, keep_scanning
from sentinode.settings import Setting
from sentinode.slides.reading.inputs import FoundSlide, find_some_slides, list_of_paths
from sentinode.slides.reading.slide import check_spacing
from sentinode.slides.results.stored import RecordCache, StoredSlide
from sentinode.system.atomic import real_path, sole_writer


def scan_slides(
    bundle: str | Path,
    slides: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    cases: str | Path | None = None,
    screen: str | Path | None = None,
    stride: int = 32,
    spacing_um: float | None = None,
    force_spacing: bool = False,
    model_spacing_um: float | None = None,
    positive: str | None = None,
    rule: str | Path | None = None,
    threshold: float | None = None,
    smoothing_um: float | None = None,
    min_area_mm2: float | None = None,
    dense: bool = True,
    jobs: int | None = 1,
    cluster: str | None = None,
    overwrite: bool = False,
    watch: Watch | None = None,
    report: Callable[[StoredSlide], None] | None = None,
    index: WriteIndex | None = None,
    progress: Progress = SILENT,
    **engine: Unpack[EngineKeywords],
) -> list[Summary]:
    """Scan slide files, or folders of them, into `out`, and return their rows.

    `report` is called for each slide, and `index` whenever the tables are rebuilt. With `watch`, it goes on scanning
    what arrives, and returns no rows when it is stopped. `jobs` slides are scanned at once, or with None as many as
    suit the machine. `report` then runs in their processes.
    """
    model = find_bundle(bundle)
    small = None if screen is None else find_bundle(screen)
    options = EngineOptions(**engine)
    folder = real_path(Path(out))
    paths = list_of_paths(slides)
    check_spacing("spacing_um", spacing_um)
    check_jobs(jobs)
    if force_spacing and spacing_um is None:
        raise UsageError(f"{Setting('force_spacing', True)} needs {Setting('spacing_um')}.")
    label = lesion_class(model, positive)
    screen_sha256 = None if small is None else small.manifest.sha256
    saved = None if rule is None else read_rule(rule, model.manifest.sha256, stride, screen_sha256)
    settings = ScanSettings.checked(
        model_sha256=model.manifest.sha256,
        model_spacing_um=model_spacing(model, model_spacing_um),
        positive=label,
        stride=stride,
        dense=dense and can_run_densely(model.manifest, stride),
        runtime=options.runtime,
        precision=options.precision,
        rule=lesion_rule(
            model, label, saved, threshold=threshold, smoothing_um=smoothing_um, min_area_mm2=min_area_mm2
        ),
    )
    if small is not None:
        settings = settings.model_copy(update={"screen": screen_settings(small, model, settings)})
    request = ScanRequest(
        bundle=portable_name(bundle),
        screen=None if screen is None else portable_name(screen),
        settings=settings,
        spacing_um=spacing_um,
        force_spacing=force_spacing,
        allow_dense=dense,
        engine=options,
        overwrite=overwrite,
        report=report,
        fitted=fitted_slides(model, small, saved),
        usual_precision=usual_precision(folder, settings.model_sha256),
    )
    case_table = None if cases is None else read_cases(cases)
    inputs = [] if watch else find_some_slides(paths, progress, exclude=folder)

    place = partial(on_cluster, cluster) if cluster else on_this_machine
    with place(request, model, jobs, progress) as run_jobs:
        batches = _Batches(folder, request, run_jobs, index, progress)
        if watch:
            keep_scanning(watch, paths, folder, cases, batches.rows_of, progress)
            return []
        rows, outcomes = batches.scan(inputs, case_table)
    if outcomes and all(outcome.kept_because for outcome in outcomes):
        raise InputError(f"{rows[0].source} {rows[0].reason}")
    return rows


@dataclass(frozen=True)
class _Batches:
    """Scans batch after batch into one folder, which is locked only during each."""

    folder: Path
    request: ScanRequest
    run_jobs: RunJobs
    index: WriteIndex | None
    progress: Progress
    records: RecordCache = field(default_factory=RecordCache)

    def scan(self, inputs: Sequence[FoundSlide], cases: Cases | None) -> tuple[list[Summary], list[Outcome]]:
        """A row for each input, and the outcomes of those that are slides."""
        with sole_writer(self.folder):
            catalogue = Catalogue(self.folder, self.records, self.index, self.progress)
            lost_folders = catalogue.lost_folders(inputs)
            slides = [slide for slide in inputs if slide not in lost_folders]
            jobs = catalogue.jobs_for(slides, self.request)
            catalogue.set_cases(cases, {job.stored.name for job in jobs})
            catalogue.save()
            # The records now have their cases.
            jobs = [replace(job, stored=catalogue.record(job.stored.name)) for job in jobs]
            outcomes = self._run(jobs, catalogue)
        rows = [_lost_folder(slide) if slide in lost_folders else outcomes[slide].row for slide in inputs]
        return rows, list(outcomes.values())

    def rows_of(self, inputs: Sequence[FoundSlide], cases: Cases | None) -> list[Summary]:
        """Scan, and return only the rows."""
        rows, _ = self.scan(inputs, cases)
        return rows

    def _run(self, jobs: Sequence[SlideJob], catalogue: Catalogue) -> dict[FoundSlide, Outcome]:
        outcomes: dict[FoundSlide, Outcome] = {}
        try:
            self.progress.update("Slides", 0, len(jobs))
            for job, outcome in self.run_jobs(jobs):
                outcomes[job.input] = outcome
                catalogue.take_in(outcome.stored)
                self.progress.update("Slides", len(outcomes), len(jobs))
        finally:
            catalogue.write_views()
        return outcomes


def _lost_folder(folder: FoundSlide) -> Summary:
    """The row for a folder that is no longer there. The tables do not get it."""
    return Summary(slide=folder.name, status="refused", cause=Cause("folder_out_of_reach"), source=str(folder.path))
