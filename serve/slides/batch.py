"""Many slides, here or on a Ray cluster, with a row for every one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Unpack

from sentinode.cases.assigning.patterns import NamePattern
from sentinode.cases.assigning.sources import Sources
from sentinode.cases.assigning.table import CaseTable, read_cases
from sentinode.cases.assigning.table_faults import note_faults
from sentinode.cases.casebook import PATIENT_WAIT_S, Casebook
from sentinode.cases.ledger.whereabouts import warn_of_a_share
from sentinode.cases.views import Views, WriteIndex
from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import InputError, UsageError
from sentinode.formats.rule import read_rule
from sentinode.formats.slide import ScanSettings, SlideBatch, Summary
from sentinode.progress import SILENT, Pace, Progress
from sentinode.serve.engines.choice import find_bundle
from sentinode.serve.engines.regions import can_run_densely
from sentinode.serve.slides.catalogue import Catalogue, Round, open_casebook
from sentinode.serve.slides.job import Outcome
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
from sentinode.slides.reading.pacs.server import Pacs, connect
from sentinode.slides.reading.slide import check_spacing
from sentinode.slides.results.pulse import Pulse
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.atomic import real_path, sole_writer
from sentinode.system.remote import Remote


def scan_slides(
    bundle: str | Path,
    slides: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    pacs: str | None = None,
    pacs_login: str | None = None,
    cases: str | Path | None = None,
    name_pattern: str | None = None,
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

    With no `slides`, those are scanned that the DICOMweb server at `pacs` lists, which may end in a query.

    `report` is called for each slide, and `index` whenever the tables are rebuilt. With `watch`, it goes on scanning
    what arrives, and returns no rows when it is stopped. `jobs` slides are scanned at once, or with None as many as
    suit the machine. `report` then runs in their processes.
    """
    model = find_bundle(bundle)
    small = None if screen is None else find_bundle(screen)
    options = EngineOptions(**engine)
    folder = real_path(Path(out))
    paths = list_of_paths(slides)
    if bool(paths) == (pacs is not None):
        raise UsageError(f"Name the slides' files or folders, or else their server with {Setting('pacs')}.")
    remote = None if pacs is None else Remote.at(pacs, pacs_login, "PACS")
    server = None if remote is None else connect(remote)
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
        pacs=remote,
    )
    pattern = None if name_pattern is None else NamePattern(name_pattern)
    table = None if cases is None or watch else read_cases(cases)
    if table is not None and table.fault is not None:
        _show_fault(table, folder, index, report, progress)
        raise InputError(table.fault)
    inputs = [] if watch else _some_slides(paths, server, folder, progress)
    warn_of_a_share(folder, progress)

    place = partial(on_cluster, cluster) if cluster else on_this_machine
    with place(request, model, jobs, progress) as run_jobs:
        pulse = Pulse(folder) if watch else None
        batches = _Batches(folder, request, pattern, run_jobs, index, progress, pulse)
        if watch and pulse:
            keep_scanning(watch, paths, folder, cases, batches.scan_arrivals, progress, pulse, server)
            return []
        catalogue, outcomes = batches.scan(Round(inputs, Sources(table, pattern), _named_files(inputs, paths)))
    rows = [catalogue.row_of(slide, outcomes.get(slide)) for slide in inputs if slide not in catalogue.erased]
    if len(outcomes) == len(catalogue.names) > 0 and all(outcome.kept_because for outcome in outcomes.values()):
        raise InputError(f"{rows[0].source} {rows[0].reason}")
    return rows


def _some_slides(paths: Sequence[str | Path], pacs: Pacs | None, results: Path, progress: Progress) -> list[FoundSlide]:
    if pacs is None:
        return find_some_slides(paths, progress, exclude=results)
    slides = [FoundSlide.on_pacs(series) for series in pacs.slides()]
    if not slides:
        raise InputError(f"The PACS at {pacs.url} has no slide that fits the query.")
    return slides


def _named_files(inputs: Sequence[FoundSlide], paths: Sequence[str | Path]) -> list[FoundSlide]:
    """The slides that were named one by one. A DICOM slide is named by its own folder too."""
    named = {Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100 - keeps links' names
    own_folders = {
        slide: slide.path.parent for slide in inputs if slide.path.stem != slide.name == slide.path.parent.name
    }
    return [slide for slide in inputs if not named.isdisjoint(slide.files) or own_folders.get(slide) in named]


def _show_fault(
    table: CaseTable,
    folder: Path,
    index: WriteIndex | None,
    report: Callable[[StoredSlide], None] | None,
    progress: Progress,
) -> None:
    """Put a table that cannot be read on the worklist, if there is one, and the table is not just misspelled."""
    if table.path.exists() and SlideBatch.is_in(folder):
        casebook = Casebook(folder)
        with casebook.changing(PATIENT_WAIT_S) as books:
            note_faults(books, table)
        Views(casebook, index, report, progress).write()


@dataclass(frozen=True)
class _Batches:
    """Scans batch after batch into one folder, which is locked only during each."""

    folder: Path
    request: ScanRequest
    pattern: NamePattern | None
    run_jobs: RunJobs
    index: WriteIndex | None
    progress: Progress
    pulse: Pulse | None
    #: The record of each file that a watcher has taken in.
    watched: dict[FoundSlide, str] = field(default_factory=dict)

    def scan(self, files: Round) -> tuple[Catalogue, dict[FoundSlide, Outcome]]:
        """The files' records, and the outcomes of those that needed a job."""
        outcomes: dict[FoundSlide, Outcome] = {}
        with sole_writer(self.folder):
            casebook = open_casebook(self.folder)
            views = Views(casebook, self.index, self.request.report, self.progress)
            catalogue = Catalogue(casebook, self.request, self.progress)
            jobs = catalogue.take_in(files)
            pace = Pace()
            try:
                if jobs:
                    pace.now(views.write)
                self.progress.update("Slides", 0, len(jobs))
                for job, outcome in self.run_jobs(jobs):
                    outcomes[job.input] = outcome
                    if self.pulse is not None:
                        self.pulse.beat(done=outcome.row.status)
                    with casebook.changing(PATIENT_WAIT_S) as books:
                        books.take_in([job.stored.name])
                    if len(outcomes) < len(jobs):
                        pace.now_and_then(views.write)
                    self.progress.update("Slides", len(outcomes), len(jobs))
            finally:
                views.write()
        return catalogue, outcomes

    def scan_arrivals(
        self, arrived: Sequence[FoundSlide], earlier: Sequence[FoundSlide], table: CaseTable | None
    ) -> list[Summary]:
        """One round of a watcher. Returns the rows of the slides that were scanned or refused."""
        records = {self.watched[slide]: slide for slide in earlier if slide in self.watched}
        catalogue, outcomes = self.scan(Round(arrived, Sources(table, self.pattern), earlier=records))
        catalogue.names |= {slide: name for name, slide in records.items() if slide not in catalogue.erased}
        self.watched.clear()
        self.watched.update(catalogue.names)
        return [catalogue.row_of(slide, outcome) for slide, outcome in outcomes.items()]
