"""Many slides, here or on a Ray cluster, with a row for every one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from sentinode.atomic import real_path
from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import InputError, UsageError, some
from sentinode.formats.slide import ScanSettings, SlideBatch, Summary
from sentinode.isolation import JobFailed
from sentinode.progress import SILENT, Progress
from sentinode.serve.choice import find_bundle
from sentinode.serve.slides.cases import Cases, read_cases
from sentinode.serve.slides.catalogue import WriteIndex, open_catalogue
from sentinode.serve.slides.dense import can_run_densely
from sentinode.serve.slides.inputs import FoundSlide, find_slides
from sentinode.serve.slides.job import Outcome, SlideJob, refuse, run_job
from sentinode.serve.slides.reader import check_spacing
from sentinode.serve.slides.scanner import open_scanner
from sentinode.serve.slides.settings import ScanRequest, lesion_class, lesion_rule, model_spacing
from sentinode.serve.slides.stored import StoredSlide, read_slide
from sentinode.serve.slides.watch import Watch, keep_scanning

#: Does the jobs, and gives each with its outcome, in any order.
RunJobs = Callable[[Sequence[SlideJob]], Iterable[tuple[SlideJob, Outcome]]]


def scan_slides(
    bundle: str | Path,
    slides: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    cases: str | Path | None = None,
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
    what arrives, and returns no rows when it is stopped.
    """
    model = find_bundle(bundle)
    options = EngineOptions(**engine)
    folder = real_path(Path(out))
    paths = [slides] if isinstance(slides, str | Path) else list(slides)
    check_spacing("--mpp", spacing_um)
    if force_spacing and spacing_um is None:
        raise UsageError("--force-mpp needs --mpp.")
    label = lesion_class(model, positive)
    settings = ScanSettings.checked(
        model_sha256=model.manifest.sha256,
        model_spacing_um=model_spacing(model, model_spacing_um),
        positive=label,
        stride=stride,
        dense=dense and can_run_densely(model.manifest, stride),
        runtime=options.runtime,
        precision=options.precision,
        rule=lesion_rule(model, label, rule, threshold=threshold, smoothing_um=smoothing_um, min_area_mm2=min_area_mm2),
    )
    # On another machine, a shipped bundle is found by its name.
    where = str(Path(bundle).resolve() if Path(bundle).exists() else bundle)
    request = ScanRequest(where, settings, spacing_um, force_spacing, dense, options, overwrite, report)
    table = None if cases is None else read_cases(cases)
    found = [] if watch else find_slides(paths, progress, exclude=folder)
    if not found and not watch:
        raise InputError(f"No slide was found in {some(paths)}. Name slide files, or a folder that has them.")

    with _on_cluster(request, cluster, progress) if cluster else _here(request, progress) as run_jobs:
        scan = partial(_scan_batch, folder, request, run_jobs, index, progress)
        if watch:
            keep_scanning(watch, paths, folder, cases, lambda *batch: scan(*batch)[0], progress)
            return []
        rows, outcomes = scan(found, table)
    if outcomes and all(outcome.kept_because for outcome in outcomes):
        raise InputError(f"{rows[0].source} {rows[0].reason}")
    return rows


def _scan_batch(
    folder: Path,
    request: ScanRequest,
    run_jobs: RunJobs,
    index: WriteIndex | None,
    progress: Progress,
    found: Sequence[FoundSlide],
    cases: Cases | None,
) -> tuple[list[Summary], list[Outcome]]:
    """A row for each input, and the outcomes of those that are slides."""
    with open_catalogue(folder, index, progress) as catalogue:
        lost = catalogue.lost_folders(found)
        slides = [slide for slide in found if slide not in lost]
        jobs = catalogue.jobs_for(slides, request)
        catalogue.set_cases(cases, {job.stored.name for job in jobs})
        catalogue.save()
        jobs = [replace(job, stored=catalogue.record(job.stored.name)) for job in jobs]
        outcomes: dict[FoundSlide, Outcome] = {}
        try:
            progress.update("Slides", 0, len(jobs))
            for job, outcome in run_jobs(jobs):
                outcomes[job.found] = outcome
                catalogue.note(outcome.stored)
                progress.update("Slides", len(outcomes), len(jobs))
        finally:
            catalogue.write_views()
    return [_lost_folder(slide) if slide in lost else outcomes[slide].row for slide in found], list(outcomes.values())


def _lost_folder(folder: FoundSlide) -> Summary:
    """The row for a folder that is no longer there. The tables do not get it."""
    reason = "is out of reach. The results of the slides that it held stand."
    return Summary(slide=folder.name, status="refused", reason=reason, source=str(folder.path))


@contextmanager
def _here(request: ScanRequest, progress: Progress) -> Iterator[RunJobs]:
    with open_scanner(request, progress) as scanner:
        yield lambda jobs: ((job, run_job(job, request, scanner)) for job in jobs)


@contextmanager
def _on_cluster(request: ScanRequest, address: str, progress: Progress) -> Iterator[RunJobs]:
    from sentinode.cluster import Cluster

    with Cluster(address, use_gpus=request.engine.device != "cpu", threads=request.engine.threads) as ray:
        on_a_worker = replace(request.engine, threads=ray.threads)
        work = partial(_scan_alone, replace(request, engine=on_a_worker))
        told: set[str] = set()

        def run_jobs(jobs: Sequence[SlideJob]) -> Iterator[tuple[SlideJob, Outcome]]:
            for job, ended in ray.map(work, jobs):
                if isinstance(ended, JobFailed):
                    yield job, refuse(_as_stored_now(job), f"failed on its worker: {ended}.")
                    continue
                outcome, notes = ended
                # Every worker says what it runs on, and why not on its GPU.
                for note in notes:
                    if note not in told:
                        progress.note(note)
                told.update(notes)
                yield job, outcome

        yield run_jobs


class _KeptNotes(Progress):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


def _scan_alone(request: ScanRequest, job: SlideJob, _: Progress) -> tuple[Outcome, list[str]]:
    """On a worker: the job's outcome, and the notes for the user."""
    progress = _KeptNotes()
    results = job.stored.folder.parent
    if not SlideBatch.is_in(results):
        raise InputError(f"{results} is not there. Put --out on storage that all the machines share.")
    with open_scanner(request, progress) as scanner:
        return run_job(_as_stored_now(job), request, scanner), progress.notes


def _as_stored_now(job: SlideJob) -> SlideJob:
    """A worker that died may have got as far as the record."""
    return replace(job, stored=read_slide(job.stored.folder))
