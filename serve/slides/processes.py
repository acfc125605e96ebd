"""Where slides are scanned: in this process, or several at once in workers, here or on a Ray cluster."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from sentinode.causes import Cause
from sentinode.errors import InputError, UsageError
from sentinode.formats.bundle import Bundle
from sentinode.formats.slide import SlideBatch
from sentinode.progress import Progress
from sentinode.serve.slides.job import Outcome, SlideJob, refuse, run_job
from sentinode.serve.slides.scoring.scanner import Scanner, open_scanner
from sentinode.serve.slides.settings import ScanRequest
from sentinode.settings import Setting
from sentinode.slides.results.stored import read_slide
from sentinode.system.cluster import Cluster
from sentinode.system.isolation import JobFailed
from sentinode.system.machine import Share, usable_cores, usable_memory
from sentinode.system.workers import LocalWorker, WorkerPool

#: Does the jobs, and gives each with its outcome, in any order.
RunJobs = Callable[[Sequence[SlideJob]], Iterable[tuple[SlideJob, Outcome]]]

MAX_JOBS = 256
# A quarter of a scan holds the GIL, so more threads than this would often wait for each other.
_CORES_A_JOB = 2
# Twice what a scan of a large slide takes, which leaves room for the rest of the machine's work.
_BYTES_A_JOB = 2**30
# Each process has its own CUDA context and buffers, and so many fit on the smallest card that runs.
_JOBS_A_GPU = 8
# A model of this size keeps every core or a GPU busy by itself, and copies of it would only take memory.
_LARGE_MODEL_BYTES = 200 * 2**20


def check_jobs(jobs: int | None) -> None:
    """Raise unless so many slides can be scanned at once."""
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise UsageError(f"{Setting('jobs')} must be from 1 to {MAX_JOBS}.")


def suitable_jobs(share: Share, bundle: Bundle, cores_a_job: int = _CORES_A_JOB) -> int:
    """How many slides to scan at once on a machine, or on a GPU's share of one."""
    model_bytes = sum(path.stat().st_size for path in bundle.folder.glob("model.fp32.*"))
    if model_bytes > _LARGE_MODEL_BYTES:
        return 1
    most = _JOBS_A_GPU if share.has_gpu else MAX_JOBS
    return max(1, min(share.cores // cores_a_job, share.memory_bytes // _BYTES_A_JOB, most))


@contextmanager
def on_this_machine(request: ScanRequest, bundle: Bundle, jobs: int | None, progress: Progress) -> Iterator[RunJobs]:
    """This process builds the engines, and scans a lone slide with every core. Workers share out a larger batch."""
    notes = _NewNotes(progress)
    with open_scanner(request, notes) as scanner, closing(WorkerPool(LocalWorker)) as pool:
        cores = request.engine.threads or usable_cores()
        most = jobs or suitable_jobs(Share(cores, usable_memory(), scanner.engine["device"] != "cpu"), bundle)
        # What `auto` came to here holds for the workers.
        for_workers = replace(request, usual_precision=scanner.engine["precision"])

        def run_jobs(batch: Sequence[SlideJob]) -> Iterable[tuple[SlideJob, Outcome]]:
            at_once = min(most, len(batch))
            if at_once <= 1:
                return ((job, run_job(job, request, scanner)) for job in batch)
            # With twice its share, a worker can use the cores that the others leave at the end of a batch.
            shares = 1 if request.engine.threads else 2
            threads = math.ceil(shares * cores / at_once)
            return _in_workers(pool, for_workers, threads, batch, lambda: at_once, notes)

        yield run_jobs


@contextmanager
def on_cluster(
    address: str, request: ScanRequest, bundle: Bundle, jobs: int | None, progress: Progress
) -> Iterator[RunJobs]:
    """Each machine, or each GPU's share of one, scans up to `jobs` slides at once."""
    notes = _NewNotes(progress)
    cluster = Cluster(address, use_gpus=request.engine.device != "cpu", threads=request.engine.threads)
    with cluster, closing(WorkerPool(cluster.start_worker)) as pool:
        most = jobs or suitable_jobs(cluster.share, bundle, request.engine.threads or _CORES_A_JOB)

        def run_jobs(batch: Sequence[SlideJob]) -> Iterable[tuple[SlideJob, Outcome]]:
            # Few slides get more cores each.
            parts = min(most, math.ceil(len(batch) / cluster.share_count()))
            if batch and parts != cluster.parts:
                pool.close()
                cluster.parts = parts
            return _in_workers(pool, request, cluster.threads, batch, cluster.room_for_workers, notes)

        yield run_jobs


class _NewNotes(Progress):
    """Every worker says what it runs on, and why not on its GPU. The user need hear that only once."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.note(text)

    def update(self, task: str, done: int, total: int) -> None:
        self._progress.update(task, done, total)


def _in_workers(
    pool: WorkerPool,
    request: ScanRequest,
    threads: int,
    batch: Sequence[SlideJob],
    at_once: Callable[[], int],
    progress: Progress,
) -> Iterator[tuple[SlideJob, Outcome]]:
    work = partial(_scan_in_worker, replace(request, engine=replace(request.engine, threads=threads)))
    for job, answer in pool.map(work, batch, at_once):
        if isinstance(answer, JobFailed):
            yield job, refuse(_as_stored_now(job), Cause.of("worker_failed", detail=answer))
            continue
        outcome, notes = answer
        for note in notes:
            progress.note(note)
        yield job, outcome


class _KeptScanner(Progress):
    """A worker's engines, which stay open from slide to slide, and what they have to tell the user."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._engines = ExitStack()
        self._scanner: Scanner | None = None
        self._threads: int | None = None

    def note(self, text: str) -> None:
        self.notes.append(text)

    def for_request(self, request: ScanRequest) -> Scanner:
        """A worker serves one command, whose requests differ only in their threads."""
        if self._scanner is None or request.engine.threads != self._threads:
            self._scanner = None
            self._engines.close()
            self._scanner = self._engines.enter_context(open_scanner(request, self))
            self._threads = request.engine.threads
        return self._scanner


_KEPT = _KeptScanner()


def _scan_in_worker(request: ScanRequest, job: SlideJob) -> tuple[Outcome, list[str]]:
    """The job's outcome, and the notes for the user."""
    results = job.stored.folder.parent
    if not SlideBatch.is_in(results):
        raise InputError(f"{results} is not there. Put {Setting('out')} on storage that all the machines share.")
    outcome = run_job(_as_stored_now(job), request, _KEPT.for_request(request))
    notes, _KEPT.notes = _KEPT.notes, []
    return outcome, notes


def _as_stored_now(job: SlideJob) -> SlideJob:
    """The job with its record read again. A worker that died may have written it."""
    stored = read_slide(job.stored.folder)
    row = job.stored.result.summary
    return replace(job, stored=replace(stored, result=stored.result.with_row(case=row.case, node=row.node)))
