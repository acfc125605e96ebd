"""One slide, from its file to a finished folder of results."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinode.arrays import Floats
from sentinode.atomic import sole_writer
from sentinode.errors import InputError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.formats.slide import HEAT_MAP, REPORT, SCAN, Grid, ScanSettings, SlideResult, Summary
from sentinode.machine import usable_cores
from sentinode.quality import ColourDrift, describe
from sentinode.results import check_replaceable
from sentinode.serve.slides.lesions import Outlined, find_lesions, slide_probability, smoothed
from sentinode.serve.slides.outputs import own_record, result_files, write_outputs
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box, Slide
from sentinode.serve.slides.scan import Scan, scan_windows
from sentinode.serve.slides.tissue import Thumbnail
from sentinode.serve.slides.windows import WindowScorer

_COLOUR_SAMPLES = 48


@dataclass(frozen=True)
class Scanned:
    """What a report is drawn from, while the slide is still open."""

    folder: Path
    result: SlideResult
    settings: ScanSettings
    manifest: Manifest
    thumbnail: Thumbnail
    scan: Scan
    #: float32 [rows,columns] smoothed log-odds, with -inf where there is no score.
    smooth: Floats
    lesions: list[Outlined]


@dataclass(frozen=True)
class SlideJob:
    """One slide, and all that is needed to scan it on another machine."""

    source: Path
    folder: Path
    settings: ScanSettings
    spacing_um: float | None
    bundle: str
    device: str
    threads: int | None
    overwrite: bool
    report: Callable[[Scanned], None] | None

    def summary(self, **values: object) -> Summary:
        """This slide's row."""
        return Summary.model_validate({"slide": self.folder.name, "source": str(self.source), **values})


def scan_slide(job: SlideJob, scorer: WindowScorer) -> Summary:
    """Scan the slide, unless that is done already. What is wrong with it ends up in its row."""
    try:
        with Slide(job.source, job.spacing_um) as slide:
            slide.check_resolves(job.settings.model_spacing_um)
            plane = Plane(slide, job.settings.model_spacing_um)
            claim = SlideResult(
                made_with=job.settings.model_dump() | {"slide": slide.identity()},
                engine=scorer.made_with,
                grid=plane.grid(scorer.shape, scorer.stride),
                level=plane.level,
                summary=job.summary(status="pending"),
            )
            with sole_writer(job.folder):
                return _finished(job, claim) or _scan(job, claim, scorer, plane)
    except (InputError, UsageError) as error:
        return job.summary(status="refused", reason=str(error))


def _finished(job: SlideJob, claim: SlideResult) -> Summary | None:
    """The row of a result that is the one asked for. Raises if another is in the way."""
    files = result_files(job.folder)
    try:
        stored = own_record(SlideResult, job.folder, [SCAN, *(path.name for path in files)])
    except InputError as error:
        raise InputError(f"was not scanned: {error}") from None
    if stored is None:
        return None
    try:
        for path in files:
            check_replaceable(path, job.folder / SlideResult.FILE, claim.made_with, job.overwrite)
    except InputError:
        source = stored.summary.source
        held = "other settings, or an earlier version of it" if source == str(job.source) else f"another file, {source}"
        raise InputError(
            f"was not scanned: {job.folder} holds results of {held}. Change --out, or pass --overwrite to replace them."
        ) from None
    absent = {path.name for path in (job.folder / SCAN, *files) if not path.exists()}
    whole = absent <= (set() if job.report else {HEAT_MAP, REPORT})
    if whole and stored.made_with == claim.made_with and stored.summary.status in ("ok", "no_tissue"):
        return stored.summary
    return None


def _scan(job: SlideJob, claim: SlideResult, scorer: WindowScorer, plane: Plane) -> Summary:
    settings, grid, progress = job.settings, claim.grid, scorer.predictor.progress
    for path in result_files(job.folder):
        path.unlink(missing_ok=True)
    claim.write(job.folder)
    # A GPU needs more readers than it has lanes.
    threads = max(scorer.predictor.engine.runtime.lanes, job.threads or usable_cores())
    thumbnail = Thumbnail(plane, threads, progress)
    # The rule is left out, so that another rule finds the scores ready.
    key = json.dumps([claim.made_with | {"rule": None}, claim.engine], sort_keys=True)
    scan = scan_windows(scorer, plane, thumbnail.windows_on_tissue(grid), job.folder, key, threads, progress)
    if len(scan.cells) and scan.missed.all():
        raise InputError("is damaged: none of its tissue could be read. Copy it again.")
    if plane.slide.identity() != claim.made_with["slide"]:
        raise InputError("changed while it was being scanned. Run again once it is whole.")
    smooth = smoothed(scan.log_odds_map(grid, settings.positive), grid, settings.rule.smoothing_um)
    lesions = find_lesions(smooth, grid, settings.rule)
    result = claim.model_copy(
        update={
            "summary": _summarise(job, scan, grid, smooth, lesions),
            "lesions": tuple(each.lesion for each in lesions),
            "warnings": _warnings(scorer, plane, scan, grid),
        }
    )
    for warning in result.warnings:
        progress.note(f"{job.folder.name}: {warning}")
    write_outputs(job.folder, scan, grid, settings.positive, lesions)
    if job.report:
        job.report(Scanned(job.folder, result, settings, scorer.predictor.manifest, thumbnail, scan, smooth, lesions))
    result.write(job.folder)
    return result.summary


def _summarise(job: SlideJob, scan: Scan, grid: Grid, smooth: Floats, lesions: list[Outlined]) -> Summary:
    if not len(scan.cells):
        cause = "shows no tissue" if smooth.size else "is smaller than one window"
        return job.summary(status="no_tissue", windows=0, reason=f"{cause}. That is not a negative: look at the slide.")
    missed = int(scan.missed.sum())
    scored, missed_mm2 = len(scan.cells) - missed, missed * grid.cell_mm2
    largest = max((each.lesion for each in lesions), key=lambda lesion: lesion.diameter_mm, default=None)
    return job.summary(
        status="partial" if missed else "ok",
        probability=slide_probability(smooth, grid, job.settings.rule.min_area_mm2),
        category=largest.category if largest else "none",
        lesions=len(lesions),
        largest_mm=largest and largest.diameter_mm,
        windows=scored,
        scanned_mm2=round(scored * grid.cell_mm2, 6),
        missed_mm2=round(missed_mm2, 6),
        reason=f"has corrupt tiles, and {missed_mm2:.3g} mm2 was not scanned. Copy it again." if missed else None,
    )


def _warnings(scorer: WindowScorer, plane: Plane, scan: Scan, grid: Grid) -> tuple[str, ...]:
    """Whether the spacing is in doubt, and whether windows from all over the tissue are of a strange stain."""
    cells, (height, width, _) = scan.cells[~scan.missed], scorer.shape
    drift = ColourDrift(scorer.predictor.manifest.quality)
    for cell in cells[:: max(1, len(cells) // _COLOUR_SAMPLES)].tolist():
        row, column = divmod(cell, grid.columns)
        pixels, _ = plane.read(Box(column * scorer.stride, row * scorer.stride, width, height))
        drift.add(describe(pixels[np.newaxis]))
    return tuple(filter(None, [*plane.slide.warnings, drift.warning()]))
