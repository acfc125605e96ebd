"""Many slides, here or on a Ray cluster, with a row for every one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sentinode.atomic import sole_writer
from sentinode.errors import InputError, UsageError, check_choice
from sentinode.formats.bundle import Bundle
from sentinode.formats.slide import INDEX, TABLE, LesionRule, ScanSettings, SlideBatch, Summary
from sentinode.isolation import JobFailed
from sentinode.progress import SILENT, Progress
from sentinode.results import check_replaceable
from sentinode.serve.choice import find_bundle
from sentinode.serve.predictor import Predictor
from sentinode.serve.slides.extract import named_slides
from sentinode.serve.slides.outputs import own_record
from sentinode.serve.slides.reader import check_spacing
from sentinode.serve.slides.result import Scanned, SlideJob, scan_slide
from sentinode.serve.slides.windows import WindowScorer, can_run_densely
from sentinode.tables import write_table

# A threshold that rounds to 1 has no log-odds.
_MAX_THRESHOLD = 0.9999


def scan_slides(
    bundle: str | Path,
    slides: Sequence[str | Path],
    out: str | Path,
    *,
    stride: int = 32,
    spacing_um: float | None = None,
    model_spacing_um: float | None = None,
    positive: str | None = None,
    threshold: float | None = None,
    smoothing_um: float | None = None,
    min_area_mm2: float | None = None,
    dense: bool = True,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    report: Callable[[Scanned], None] | None = None,
    progress: Progress = SILENT,
) -> list[Summary]:
    """Scan slide files, or folders of them, into `out`, and return their rows. `report` is called for each slide."""
    model, folder = find_bundle(bundle), Path(out).resolve()
    check_spacing("--mpp", spacing_um)
    label, threshold = _class_and_threshold(model, positive, threshold)
    settings = ScanSettings.checked(
        model_sha256=model.manifest.sha256,
        model_spacing_um=_model_spacing(model, model_spacing_um),
        positive=label,
        stride=stride,
        dense=dense and can_run_densely(model.manifest, stride),
        runtime=runtime,
        precision=precision,
        rule=LesionRule.checked(threshold=threshold, smoothing_um=smoothing_um, min_area_mm2=min_area_mm2),
    )
    # On another machine, a shipped bundle is found by its name.
    where = str(Path(bundle).resolve() if Path(bundle).exists() else bundle)
    jobs = [
        SlideJob(source, folder / name, settings, spacing_um, where, device, threads, overwrite, report)
        for name, source in named_slides(slides).items()
    ]
    with sole_writer(folder):
        rows = _earlier_rows(folder, settings, jobs, overwrite)
        with _on_cluster(jobs, cluster) if cluster else _here(jobs, progress) as ended:
            rows |= {job.folder.name: job.summary(status="pending") for job in jobs}
            # An old table must never stand beside the new record.
            for name in (TABLE, INDEX):
                (folder / name).unlink(missing_ok=True)
            _write(folder, settings, rows)
            progress.update("Slides", 0, len(jobs))
            for done, summary in enumerate(ended, 1):
                rows[summary.slide] = summary
                _write(folder, settings, rows)
                progress.update("Slides", done, len(jobs))
    return [rows[job.folder.name] for job in jobs]


def _model_spacing(bundle: Bundle, given: float | None) -> float:
    facts = bundle.manifest.data
    check_spacing("--model-mpp", given)
    if facts.grey:
        raise InputError(f"{bundle.folder} takes grey images, and slides are in colour. Use a model of stained tissue.")
    if given and facts.spacing_um and given != facts.spacing_um:
        raise UsageError(f"{bundle.folder} was trained at {facts.spacing_um:g} um per pixel. Leave out --model-mpp.")
    if (spacing_um := given or facts.spacing_um) is None:
        raise InputError(
            f"{bundle.folder} does not record the microns per pixel of its training patches. Give them with "
            "--model-mpp (PatchCamelyon's are 0.972), or record them with `export --mpp`."
        )
    return spacing_um


def _class_and_threshold(bundle: Bundle, positive: str | None, threshold: float | None) -> tuple[int, float]:
    facts = bundle.manifest.data
    if positive is not None:
        check_choice("class", positive, facts.classes)
    label: int | None = facts.positive if positive is None else facts.classes.index(positive)
    if label is None:
        raise UsageError(f"{bundle.folder} has {len(facts.classes)} classes. Name the lesions' with --positive.")
    if threshold is not None:
        return label, threshold
    fitted = bundle.manifest.lesion_threshold if label == facts.positive else None
    if fitted is None:
        raise UsageError(f"{bundle.folder} has no lesion threshold for {facts.classes[label]!r}. Give --threshold.")
    return label, min(fitted, _MAX_THRESHOLD)


def _earlier_rows(
    folder: Path, settings: ScanSettings, jobs: Sequence[SlideJob], overwrite: bool
) -> dict[str, Summary]:
    """The slides that other commands scanned into `folder` with these settings. They stay in its table."""
    earlier = own_record(SlideBatch, folder, (TABLE, INDEX))
    for name in (TABLE, INDEX):
        check_replaceable(folder / name, folder / SlideBatch.FILE, settings.model_dump(), overwrite)
    if earlier is None or earlier.made_with != settings:
        return {}
    # A slide's name changes when a namesake joins it, and its old row would count it twice.
    names = {str(job.source): job.folder.name for job in jobs}
    kept = (row for row in earlier.slides if row.status != "refused")
    return {row.slide: row for row in kept if names.get(row.source, row.slide) == row.slide}


def _write(folder: Path, settings: ScanSettings, rows: dict[str, Summary]) -> None:
    SlideBatch(made_with=settings, slides=tuple(rows.values())).write(folder)
    table = ([*row.model_dump().values(), settings.model_sha256] for row in rows.values())
    write_table(folder / TABLE, [*Summary.model_fields, "model_sha256"], table)


@contextmanager
def _here(jobs: Sequence[SlideJob], progress: Progress) -> Iterator[Iterator[Summary]]:
    first, settings = jobs[0], jobs[0].settings
    with Predictor(
        first.bundle,
        runtime=settings.runtime,
        device=first.device,
        precision=settings.precision,
        threads=first.threads,
        progress=progress,
    ) as predictor:
        if predictor.manifest.sha256 != settings.model_sha256:
            raise InputError(f"{first.bundle} is another model here than where the scan was started.")
        with WindowScorer(predictor, settings.stride, dense=settings.dense) as scorer:
            yield (scan_slide(job, scorer) for job in jobs)


@contextmanager
def _on_cluster(jobs: Sequence[SlideJob], address: str) -> Iterator[Iterator[Summary]]:
    from sentinode.cluster import Cluster

    with Cluster(address, use_gpus=jobs[0].device != "cpu", threads=jobs[0].threads) as ray:
        yield (
            job.summary(status="refused", reason=f"failed on its worker: {ended}")
            if isinstance(ended, JobFailed)
            else ended
            for job, ended in ray.map(_scan_alone, [replace(job, threads=ray.threads) for job in jobs])
        )


def _scan_alone(job: SlideJob, progress: Progress) -> Summary:
    if not SlideBatch.is_in(job.folder.parent):
        raise InputError(f"{job.folder.parent} is not there. Put --out on storage that all the machines share.")
    with _here([job], progress) as ended:
        return next(ended)
